"""A figure at its printed size, with its files and the command that draws it."""

import base64
import struct
from dataclasses import replace
from functools import partial

import streamlit as st

from labcore import registry
from labcore.errors import UserError
from labcore.figures.description import Figure
from labcore.figures.export.files import render
from labcore.figures.export.request import ExportRequest, drawable_figures
from labcore.figures.print_style import PrintStyle
from labcore.sharing.bundle import bundle
from labcore.store.run import RunFolder
from labcore.ui.downloads import figure_options, file_links
from labcore.ui.print_form import choose_records, choose_style
from labcore.ui.purpose import state_purpose
from labcore.ui.run_picker import pick_runs
from labcore.ui.text import literal

MOST_RUNS = 1000
PREVIEW_DPI = 240
# One and a half times the printed size, for every width, so that fonts can be compared.
SHOWN_PIXELS_PER_INCH = 144


def choose_figure(runs: list[RunFolder]) -> ExportRequest:
    able = drawable_figures(runs)
    if not able:
        st.info("These runs have nothing to draw yet.")
        st.stop()
    asked = st.query_params.get("figure", "")
    if asked and asked not in able:
        st.warning(literal(f"These runs have no data for the figure '{asked}'."))
    first = next(name for name in (asked, "surface", "accuracy", *able) if name in able)
    labels = {name: registry.get("figure", name).label for name in able}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = st.selectbox(
            "Figure", list(able), list(able).index(first), labels.__getitem__, key="print/figure"
        )
        options = figure_options(registry.get("figure", name))
    st.query_params["figure"] = name
    if lacking := [run.name for run in runs if run not in able[name]]:
        st.caption(literal(f"Not measured, and so left out: {'; '.join(lacking)}."))
    return ExportRequest(name, able[name], choose_records(name, able[name]), options)


def preview(figure: Figure, style: PrintStyle) -> None:
    image = render(figure, "png", style.model_copy(update={"dpi": PREVIEW_DPI}))
    width, height = (pixels / PREVIEW_DPI for pixels in struct.unpack(">II", image[16:24]))
    look = (
        f"width: {width * SHOWN_PIXELS_PER_INCH + 24:.0f}px; max-width: 100%; padding: 12px; "
        "box-sizing: border-box; background: white; outline: 1px solid #8886"
    )
    source = f"data:image/png;base64,{base64.b64encode(image).decode()}"
    st.html(f'<img alt="Preview of the printed figure" style="{look}" src="{source}">')
    st.caption(
        f"{width:.2f} × {height:.2f} in ({25.4 * width:.0f} × {25.4 * height:.0f} mm). Include it "
        f"unscaled, and its labels are {style.font_size:g} pt."
    )


def offer(order: ExportRequest, figure: Figure) -> None:
    files = {
        format.upper(): (partial(render, figure, format, order.style), f"{order.name}.{format}")
        for format in ("pdf", "svg", "png")
    }
    file_links({**files, "Bundle (zip)": (partial(bundle, order), f"{order.name}.zip")}, "print")


state_purpose("Any figure at the size and in the fonts of a paper.")
chosen = pick_runs("print-runs", most=MOST_RUNS)
form, sheet = st.columns([1, 2.2], gap="medium")
try:
    with form:
        order = choose_figure(chosen)
        drawn = order.figure()
        order = replace(order, style=choose_style(drawn))
    with sheet:
        buttons = st.container()
        preview(drawn, order.style)
        with buttons:
            offer(order, drawn)
        st.code(order.command(f"{order.name}.pdf"), language="bash", wrap_lines=True)
except UserError as error:
    sheet.error(literal(str(error)))
