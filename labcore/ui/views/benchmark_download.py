"""Bringing a data set into the store from a page: the offer of a benchmark, and the progress."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import streamlit as st

from labcore.data.catalogue.obtain import BENCHMARKS, is_absent, obtain
from labcore.data.readers import limits
from labcore.data.readers.raw import Progress
from labcore.errors import UserError
from labcore.ui.widgets.messages import literal, showing_errors

FIELDS = {
    "--label": "Label column",
    "--drop": "Columns to drop",
    "--one-hot": "Columns to one-hot",
    "--drop-incomplete": "Drop incomplete rows",
    "--image-column": "Image column",
    "--sheet": "Sheet",
    "--ignore": "Files to leave out",
    "--size": "Image size",
    "--replace": "Replace a data set of this name",
    "--from": "I have its files",
}
"""What a page calls each flag of `flatlab data`."""
_FLAG = re.compile(rf"(?<![\w-])({'|'.join(FIELDS)})(?![\w-])")


def download_offer(name: str) -> bool:
    """Offers to fetch a benchmark that is not on this machine, and reruns the page once it is.

    For any other data set it draws nothing, and returns False.
    """
    if not is_absent(name):
        return False
    benchmark, size = BENCHMARKS[name], None
    with st.container(border=True):
        lead = f"**{literal(benchmark.label)} is not stored yet.**"
        if benchmark.download_bytes:
            st.markdown(f"{lead} It is downloaded once, from {literal(benchmark.hosts())}.")
            label = f"Download {limits.in_units(benchmark.download_bytes)}"
            downloading = st.button(label, type="primary", key=f"download-{name}")
        else:
            st.markdown(f"{lead} Flatlab does not download it, but reads your copy.")
            downloading = False
        outcome = st.container()
        with st.expander(FIELDS["--from"], not benchmark.download_bytes, type="compact"):
            st.caption(literal(benchmark.layout))
            typed = st.text_input("Folder on the lab's machine that has it", key=f"folder-{name}")
            reading = st.button("Read from the folder", key=f"read-{name}")
        if benchmark.default_size:
            size = size_field(f"Empty: {benchmark.default_size}.", key=f"size-{name}")
    if reading and not typed.strip():
        outcome.error("Type the folder's path first.")
    elif reading or downloading:
        with outcome, showing_errors(), importing() as progress:
            obtain(
                name, folder=typed_path(typed) if reading else None, size=size, progress=progress
            )
            st.rerun()
    return True


@contextmanager
def importing() -> Iterator[Progress]:
    """Shows the progress of the block's import, and puts its error in the page's words."""
    bar, shown = st.progress(0.0, "Reading"), ("", 0)

    def show(doing: str, done: int, total: int) -> None:
        nonlocal shown
        now = (doing, min(100, 100 * done // max(total, 1)))
        if now != shown:
            shown = now
            bar.progress(now[1], literal(doing))

    try:
        yield show
    except UserError as error:
        raise UserError(without_flags(str(error))) from None
    finally:
        bar.empty()


def without_flags(message: str) -> str:
    """The readers' errors and notes name flags, and a page has fields in their place."""
    return _FLAG.sub(lambda flag: f"“{FIELDS[flag[0]]}”", message)


def size_field(when_empty: str, key: str) -> int | None:
    help = f"Images are stored as squares of this side. {when_empty}"
    label = FIELDS["--size"]
    return st.number_input(label, 4, limits.LARGEST_SIDE, value=None, help=help, key=key)


def typed_path(text: str) -> Path:
    return Path(text.strip().strip('"')).expanduser()  # Windows' "Copy as path" adds quotes
