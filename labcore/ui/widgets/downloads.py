"""Buttons that save a file.

They are links that stay the same from rerun to rerun. `st.download_button` revokes its callable at
each rerun, so on a page that reruns every second it loses clicks.
"""

import html
from collections.abc import Callable, Mapping

import streamlit as st

from labcore.figures.export.files import Download
from labcore.ui.server.routes import download_url

_STYLE = """<style>
.flatlab-downloads { display: flex; gap: 0.5rem; }
.flatlab-downloads a {
  flex: 1; padding: 0.35rem 0.75rem; text-align: center; white-space: nowrap; font-size: 0.875rem;
  color: inherit; text-decoration: none; border: 1px solid #8886; border-radius: 0.5rem;
}
.flatlab-downloads a:hover, .flatlab-downloads a:focus-visible { background: #8882; }
</style>"""


def file_link(label: str, make: Callable[[], bytes], file_name: str, key: str) -> None:
    """A button that saves a file. `make` runs on a click, in a thread that has no session."""
    file_links({label: (make, file_name)}, key)


def file_links(
    files: Mapping[str, tuple[Callable[[], bytes], str]], key: str, end: str = ""
) -> None:
    """A row of such buttons, by label. `end` is the HTML of a further link."""
    links = ""
    for number, (label, (make, file_name)) in enumerate(files.items()):
        held = st.session_state.setdefault(f"file-{key}-{number}", Download(make, file_name))
        held.make, held.file_name = make, file_name
        links += f'<a role="button" href="{download_url(held)}" download>{html.escape(label)}</a>'
    st.html(f'<div class="flatlab-downloads">{_STYLE}{links}{end}</div>')
