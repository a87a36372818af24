"""A Plotly chart that updates in place.

`st.plotly_chart` remounts whenever its figure changes, which flickers and loses the zoom, the
legend's state and the camera. This component calls `Plotly.react` instead.
"""

from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from mimetypes import guess_type
from pathlib import Path
from urllib.parse import quote

import streamlit as st
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from streamlit.components.v2.types import ComponentRenderer

from labcore.errors import UserError
from labcore.figures.description import Figure
from labcore.figures.export.downloads import Download, find_download
from labcore.figures.render.screen import plotly_script, themed_json

_PREFIX = "/flatlab"
OnClick = Callable[[float, float], None]


def chart(figure: Figure, key: str, on_click: OnClick | None = None) -> None:
    """Needs `plotly_route()` among the app's routes. The plot's div has `data-chart=key`.

    `on_click` gets a click's x and y on the axes, before the page runs again.
    """
    data = {"key": key, "script": _script_url(), "content": themed_json(figure)}
    # Streamlit reserves the double underscore in components' keys.
    name = f"chart-{key}".replace("__", "_-_")
    if on_click is None:
        _component()(key=name, data=data)
        return

    def report() -> None:
        if place := st.session_state[name].get("clicked"):
            on_click(*place)

    _component()(key=name, data={**data, "clickable": True}, on_clicked_change=report)


def prepare_for_charts() -> None:
    """Has the browser load Plotly now, so that a first chart need not wait for it."""
    st.html("<style>.st-key-chart-loader { display: none; }</style>")
    _component()(key="chart-loader", data={"script": _script_url()})


def plotly_route() -> Mount:
    """Serves what charts need from the server: the installed plotly.js, and their downloads."""
    script = Route(_script_url().removeprefix(_PREFIX), _serve_script)
    return Mount(_PREFIX, routes=[script, Route("/download/{token}", _serve_download)])


def download_url(offer: Download) -> str:
    return f"{_PREFIX}/download/{offer.token}"


@cache
def _script_url() -> str:
    return f"{_PREFIX}/plotly-{version('plotly')}.min.js"


def _serve_script(request: Request) -> Response:
    headers = {"Cache-Control": "public, max-age=31536000, immutable"}
    return FileResponse(plotly_script(), media_type="text/javascript", headers=headers)


def _serve_download(request: Request) -> Response:
    """Not a coroutine, so that Starlette draws in a thread and the pages stay live."""
    offer = find_download(request.path_params["token"])
    if offer is None:
        return PlainTextResponse("This download has expired. Reload the page.", status_code=404)
    try:
        content = offer.make()
    except UserError as error:
        return PlainTextResponse(str(error), status_code=409)
    file_name = quote(offer.file_name, safe="")
    disposition = f"attachment; filename*=utf-8''{file_name}"
    headers = {"Content-Disposition": disposition, "Cache-Control": "no-store"}
    media_type = guess_type(offer.file_name)[0] or "application/octet-stream"
    return Response(content, media_type=media_type, headers=headers)


@cache
def _component() -> ComponentRenderer:
    script = Path(__file__).with_suffix(".js").read_text("utf-8")
    return st.components.v2.component("flatlab_chart", js=script, isolate_styles=False)
