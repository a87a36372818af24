"""Sending runs to a colleague, and taking theirs in."""

from collections.abc import Sequence

import streamlit as st

from labcore.store.run import RunFolder
from labcore.store.studies import Study


def share_menu(runs: Sequence[RunFolder], name: str, key: str, study: Study | None = None) -> None:
    st.popover("Share", key=f"share-{key}", disabled=True)


def import_box() -> None:
    st.popover("Import", disabled=True)
