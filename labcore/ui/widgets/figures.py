"""A figure on a page: a card with its options and downloads, around a chart that updates in place.

`st.plotly_chart` remounts whenever its figure changes, which flickers and loses the zoom, the
legend's state and the camera. The component in `chart.js` calls `Plotly.react` instead.
"""

import html
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import streamlit as st
from streamlit.components.v2.types import ComponentRenderer

from labcore import registry
from labcore.comparison.groups import Group
from labcore.figures import player
from labcore.figures.build import build_figure, draw_figure
from labcore.figures.description import Figure
from labcore.figures.export.files import formats_of, render
from labcore.figures.export.request import ExportRequest
from labcore.figures.records import Records, keys_of
from labcore.figures.render.screen import themed_json
from labcore.figures.tile import as_tile, enlarged
from labcore.registry import Declaration
from labcore.settings import parameters
from labcore.sharing.bundle import bundle
from labcore.store.run import RunFolder
from labcore.ui.server.routes import script_url
from labcore.ui.widgets.downloads import file_links
from labcore.ui.widgets.fields import Fields
from labcore.ui.widgets.messages import literal, showing_errors

OnClick = Callable[[float, float], None]
_ENLARGED_HEIGHT = 470
_WARNING = ":orange[:material/warning:]"


def runs_figure(
    name: str,
    runs: list[RunFolder],
    records: Records | None = None,
    shrink: Callable[..., Any] | None = None,
) -> None:
    """The card of a figure of these runs' training, or of an analysis's `records` of them."""
    build = partial(build_figure, name, runs, records)
    figure_card(registry.get("figure", name), build, runs, records or (), shrink=shrink)


def groups_figure(
    declaration: Declaration,
    groups: list[Group],
    runs: list[RunFolder],
    fixed: Mapping[str, Any] | None = None,
) -> None:
    """The card of a figure that compares the `groups` which a page has made of its `runs`."""
    if "over" in declaration.settings.model_fields:  # so that its exports pool as the page has
        fixed = {**(fixed or {}), "over": list(groups[0].over if groups else ())}
    figure_card(declaration, partial(draw_figure, declaration, groups), runs, fixed=fixed)


def figure_card(
    declaration: Declaration,
    build: Callable[[dict[str, Any]], Figure],
    runs: Sequence[RunFolder] = (),
    records: Records = (),
    fixed: Mapping[str, Any] | None = None,
    on_click: OnClick | None = None,
    shrink: Callable[..., Any] | None = None,
) -> None:
    """Draws the title, options, downloads, chart and caption. `build` takes the options.

    Given the `runs` and `records` that `build` draws, it also offers a bundle and the print page.
    The options in `fixed` are the page's to set, and get no widget. With `shrink` the card is an
    enlarged tile, and has a button that calls it.
    """
    name = declaration.name
    with st.container(border=True, gap="xsmall", key=f"figure-{name}"), showing_errors():
        with st.container(horizontal=True, vertical_alignment="center"):
            title = st.container(width="stretch")
            options = figure_options(declaration, fixed)
            buttons = st.container(width="content")
            if shrink:
                icon = ":material/close_fullscreen:"
                st.button("All charts", "shrink", on_click=shrink, type="tertiary", icon=icon)
        figure = build(options)
        title.markdown(f"**{literal(figure.title)}**")
        with buttons, st.popover("Download", type="tertiary", key=f"download-{name}"):
            _downloads(figure, ExportRequest(name, runs, records, options), name)
        if figure.finding:
            st.markdown(literal(figure.finding))
        chart(enlarged(figure, _ENLARGED_HEIGHT) if shrink else figure, name, on_click)
        for caution in figure.cautions:
            st.markdown(f"{_WARNING} {literal(caution)}")
        with st.expander("How to read it", type="compact"):
            st.caption(_paragraphs(figure.caption, *figure.notes))


def runs_tile(
    name: str,
    runs: list[RunFolder],
    size: tuple[int, int],
    enlarge: Callable[[], None],
    key: str,
    fixed: Mapping[str, Any],
) -> None:
    """A figure of training in about `size` pixels. Its downloads are of the whole figure.

    `key` tells apart the tiles of one figure, which differ in their `fixed` options.
    """
    with st.container(border=True, gap=None, key=f"figure-{key}"), showing_errors():
        with st.container(horizontal=True, vertical_alignment="center", wrap=False, gap="small"):
            title = st.container(horizontal=True, wrap=False, gap="xsmall")
            options = _view_switch(registry.get("figure", name)) | dict(fixed)
            figure = build_figure(name, runs, options=options)
            with st.popover(":material/download:", type="tertiary", key=f"download-{key}"):
                _downloads(figure, ExportRequest(name, runs, (), options), key)
            icon = ":material/open_in_full:"
            st.button(icon, f"enlarge-{key}", "Enlarge", enlarge, type="tertiary")
        tile = as_tile(figure, *size)
        reading = _paragraphs(figure.caption, *figure.notes)
        title.markdown(f"**{literal(tile.title)}**", help=reading, width="content")
        if figure.cautions:
            title.markdown(
                f"{_WARNING} Caution", help=_paragraphs(*figure.cautions), width="content"
            )
        chart(tile, key)


def _view_switch(declaration: Declaration) -> dict[str, Any]:
    """The figure's options: its `view`, if it has one, as chosen here, and the others' defaults."""
    options = {each.key: each.default for each in parameters(declaration.settings)}
    for each in parameters(declaration.settings):
        if each.key == "view":
            options["view"] = Fields("tile").switch(f"{declaration.name}-figure.view", each)
    return options


def _paragraphs(*texts: str) -> str:
    return "  \n".join(map(literal, texts))


def _downloads(figure: Figure, request: ExportRequest, key: str) -> None:
    name = request.name
    files = {f.upper(): (partial(render, figure, f), f"{name}.{f}") for f in formats_of(figure)}
    file_links(files, key)
    if request.runs:
        _print_links(request, key)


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


def _print_links(request: ExportRequest, key: str) -> None:
    query: dict[str, Any] = {
        "figure": request.name,
        "run": [run.id for run in request.runs],
        "record": keys_of(request.records),
    }
    for option in parameters(registry.get("figure", request.name).settings):
        if (value := request.options[option.key]) != option.default:
            query[f"{request.name}-figure.{option.key}"] = json.dumps(value, ensure_ascii=False)
    url = html.escape(f"print?{urlencode(query, doseq=True)}")
    zipped = {"Bundle (zip)": (partial(bundle, request), f"{request.name}.zip")}
    file_links(zipped, f"{key}-bundle", end=f'<a href="{url}">For print…</a>')


def chart(figure: Figure, key: str, on_click: OnClick | None = None) -> None:
    """Draws the figure in a div that has `data-chart=key`. The server needs its `file_routes`.

    `on_click` gets a click's x and y on the axes, before the page runs again.
    """
    data = {"key": key, "script": script_url(), "content": themed_json(figure)}
    # Streamlit reserves the double underscore in components' keys.
    name = f"chart-{key}".replace("__", "_-_")
    if on_click is None:
        _component()(key=name, data=data)
        return

    def report() -> None:
        if place := st.session_state[name].get("clicked"):
            on_click(*place)

    _component()(key=name, data={**data, "clickable": True}, on_clicked_change=report)


def preload_plotly() -> None:
    """Has the browser load Plotly now, so that a first chart need not wait for it."""
    st.html("<style>.st-key-chart-loader { display: none; }</style>")
    _component()(key="chart-loader", data={"script": script_url()})


@cache
def _component() -> ComponentRenderer:
    script = player.source("frames.js", "chart.js", Path(__file__).with_name("chart.js"))
    return st.components.v2.component("flatlab_chart", js=script, isolate_styles=False)
