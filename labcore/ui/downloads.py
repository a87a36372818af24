"""A figure on a page, with its downloads."""

import html
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import streamlit as st

from labcore.errors import UserError
from labcore.figures.description import Figure
from labcore.figures.export import FORMATS, render
from labcore.figures.offers import Offer
from labcore.registry import Declaration
from labcore.settings import parameters
from labcore.store.results import Record
from labcore.store.run import RunFolder
from labcore.ui.chart import chart, download_url
from labcore.ui.fields import Fields
from labcore.ui.text import literal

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


def file_links(files: Mapping[str, tuple[Callable[[], bytes], str]], key: str) -> None:
    """A row of such buttons, by label.

    They are links that stay the same from rerun to rerun. `st.download_button` revokes its
    callable at each rerun, so on a page that reruns every second it loses clicks.
    """
    links = []
    for place, (label, (make, file_name)) in enumerate(files.items()):
        offer = st.session_state.setdefault(f"offer-{key}-{place}", Offer(make, file_name))
        offer.make, offer.file_name = make, file_name
        url = download_url(offer)
        links.append(f'<a role="button" href="{url}" download>{html.escape(label)}</a>')
    st.html(f'<div class="flatlab-downloads">{_STYLE}{"".join(links)}</div>')


def figure_card(
    declaration: Declaration,
    build: Callable[..., Figure],
    runs: Sequence[RunFolder] = (),
    records: Sequence[Record] = (),
) -> None:
    """Title, options and downloads, the chart, and how to read it. `build` takes the `options`.

    Given the `runs` and `records` that `build` draws, it also offers a bundle and the print page.
    """
    name = declaration.name
    with st.container(border=True, gap="xsmall", key=f"figure-{name}"):
        with st.container(horizontal=True, vertical_alignment="center"):
            title = st.container(width="stretch")
            options = _options(declaration)
            buttons = st.container(width="content")
        try:
            figure = build(options=options)
        except UserError as error:
            st.error(literal(str(error)))
            return
        title.markdown(f"**{literal(figure.title)}**")
        with buttons, st.popover("Download", type="tertiary", key=f"download-{name}"):
            files = {f.upper(): (partial(render, figure, f), f"{name}.{f}") for f in FORMATS}
            file_links(files, name)
        chart(figure, name)
        st.caption("  \n".join(map(literal, (figure.caption, *figure.notes))))


def _options(declaration: Declaration) -> dict[str, Any]:
    name = declaration.name
    declared = {f"{name}-figure.{each.key}": each for each in parameters(declaration.settings)}
    if not declared:
        return {}
    with st.popover("Options", type="tertiary", key=f"options-{name}"):
        values = Fields("figure").group(declared, {}, columns=1)
    return {declared[key].key: value for key, value in values.items()}
