"""A figure on a page, with its downloads."""

import html
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import urlencode

import streamlit as st

from labcore import registry
from labcore.errors import UserError
from labcore.figures.description import Figure
from labcore.figures.export.downloads import Download
from labcore.figures.export.files import FORMATS, render
from labcore.figures.export.request import ExportRequest
from labcore.registry import Declaration
from labcore.settings import parameters
from labcore.sharing.bundle import bundle
from labcore.store.results import AnalysisRecord
from labcore.store.run import RunFolder
from labcore.ui.chart import OnClick, chart, download_url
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
    _row([_link(label, *file, f"{key}-{n}") for n, (label, file) in enumerate(files.items())])


def _link(label: str, make: Callable[[], bytes], file_name: str, key: str) -> str:
    offer = st.session_state.setdefault(f"offer-{key}", Download(make, file_name))
    offer.make, offer.file_name = make, file_name
    return f'<a role="button" href="{download_url(offer)}" download>{html.escape(label)}</a>'


def _row(links: list[str]) -> None:
    st.html(f'<div class="flatlab-downloads">{_STYLE}{"".join(links)}</div>')


def figure_card(
    declaration: Declaration,
    build: Callable[..., Figure],
    runs: Sequence[RunFolder] = (),
    records: Sequence[AnalysisRecord] = (),
    fixed: Mapping[str, Any] | None = None,
    on_click: OnClick | None = None,
) -> None:
    """Title, options and downloads, the chart, and how to read it. `build` takes the `options`.

    Given the `runs` and `records` that `build` draws, it also offers a bundle and the print page.
    The options in `fixed` are the page's to set, and get no widget.
    """
    name = declaration.name
    with st.container(border=True, gap="xsmall", key=f"figure-{name}"):
        with st.container(horizontal=True, vertical_alignment="center"):
            title = st.container(width="stretch")
            options = figure_options(declaration, fixed)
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
            if runs:
                _for_print(ExportRequest(name, runs, records, options))
        chart(figure, name, on_click)
        st.caption("  \n".join(map(literal, (figure.caption, *figure.notes))))


def _for_print(order: ExportRequest) -> None:
    query: dict[str, Any] = {
        "figure": order.name,
        "run": [run.id for run in order.runs],
        "record": [record["key"] for record in order.records],
    }
    for option in parameters(registry.get("figure", order.name).settings):
        if (value := order.options[option.key]) != option.default:
            query[f"{order.name}-figure.{option.key}"] = json.dumps(value, ensure_ascii=False)
    url = html.escape(f"/print?{urlencode(query, doseq=True)}")
    zipped = _link("Bundle (zip)", partial(bundle, order), f"{order.name}.zip", order.name)
    _row([zipped, f'<a href="{url}">For print…</a>'])


def figure_options(
    declaration: Declaration, fixed: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    name, fixed = declaration.name, fixed or {}
    free = [each for each in parameters(declaration.settings) if each.key not in fixed]
    declared = {f"{name}-figure.{each.key}": each for each in free}
    if not declared:
        return dict(fixed)
    with st.popover("Options", type="tertiary", key=f"options-{name}"):
        values = Fields("figure").group(declared, {}, columns=1)
    return {declared[key].key: value for key, value in values.items()} | dict(fixed)
