"""Keeping a page's choices in its URL."""

import streamlit as st


def remember(name: str, value: str, default: str) -> None:
    """A default is left out, so that the URL stays short."""
    if value == default:
        st.query_params.pop(name, None)
    else:
        st.query_params[name] = value
