"""What surrounds every page: its layout, and messages in place of tracebacks."""

import streamlit as st

from labcore.errors import UserError
from labcore.paths import ASSETS
from labcore.ui.text import literal

_STYLE = """<style>
[data-testid="stMainBlockContainer"] { padding: 3.75rem 2.5rem 4rem; max-width: 1500px; }
/* Streamlit dims whatever is being refreshed, which on a live page is a flicker. */
[data-stale="true"] { opacity: 1 !important; transition: none !important; }
[data-testid="stStatusWidget"] { visibility: hidden; }
</style>"""


def frame() -> None:
    st.set_page_config(page_icon=str(ASSETS / "icon.svg"), layout="wide")
    st.logo(str(ASSETS / "logo.svg"), size="large")
    st.html(_STYLE)


def show_error(error: Exception) -> bool:
    """Streamlit has already logged the traceback."""
    if isinstance(error, UserError):
        st.error(literal(str(error)))
    else:
        cause = f"{type(error).__name__}: {error}"
        st.error(literal(f"This page failed ({cause}). The details are in the lab's terminal."))
    return True
