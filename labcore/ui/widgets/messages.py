"""What a page says to its user: names shown as they are, and errors."""

import re
import string
from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from labcore.errors import UserError
from labcore.out_of_memory import RAN_OUT, is_out_of_memory, refusing_out_of_memory

# Invisible, and allows no line break.
_WORD_JOINER = "\u2060"
# Streamlit looks for these after Markdown's escapes are gone: emoji and icon codes, bare links,
# addresses, and arrows or dashes that it would prettify.
_FOUND_AFTER_ESCAPES = re.compile(
    r"""(?<=:)(?=[a-z_+/-]|\d\w*:)
      | (?<=www)(?=\.) | (?<=\S)(?=@)
      | (?<=[<>~-])(?=[-=>]+(?:\s|$))""",
    re.IGNORECASE | re.VERBOSE,
)
_ESCAPES = {ord(character): f"\\{character}" for character in string.punctuation}


def literal(text: str) -> str:
    """Markdown that shows `text` as it is, and links to or fetches nothing."""
    lines = (_FOUND_AFTER_ESCAPES.sub(_WORD_JOINER, line.strip()) for line in text.splitlines())
    return "  \n".join(line.translate(_ESCAPES) for line in lines)


@contextmanager
def showing_errors(place: DeltaGenerator | None = None) -> Iterator[None]:
    """Shows a UserError of the block as a message, and lets the rest of the page go on."""
    try:
        with refusing_out_of_memory():
            yield
    except UserError as error:
        (place or st).error(literal(str(error)))


def show_page_error(error: Exception) -> bool:
    """Shows a message in place of the traceback, which Streamlit has already logged."""
    if isinstance(error, UserError):
        st.error(literal(str(error)))
    elif is_out_of_memory(error):
        st.error(f"{RAN_OUT}. Free some of it, or show fewer runs at once.")
    else:
        cause = f"{type(error).__name__}: {error}"
        st.error(literal(f"This page failed ({cause}). The details are in the lab's terminal."))
    return True
