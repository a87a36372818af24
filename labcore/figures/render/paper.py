"""A figure as PDF, SVG or PNG, drawn by Matplotlib at the size of a printed page."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.figure
import matplotlib.style

from labcore.errors import UserError
from labcore.figures.description import Figure
from labcore.figures.print_style import DEFAULT_STYLE, PrintStyle, apply_style, replaceable_texts
from labcore.figures.render.paper_axes import TICK_SIZE, TITLE_SIZE
from labcore.figures.render.paper_layout import PaperLayout
from labcore.figures.render.paper_marks import INK
from labcore.figures.render.paper_text import DESIGN_SIZE, families_for

_MOST_PIXELS = 100_000_000
_STYLE: dict[str, Any] = {
    "axes.titlepad": 4,
    "axes.labelpad": 3,
    "axes.linewidth": 0.5,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#E8E8E8",
    "grid.linewidth": 0.4,
    "hatch.linewidth": 0.6,
    "text.color": INK,
    "text.parse_math": False,
    "text.hinting": "no_hinting",  # so that text measures the same in every format
    "pdf.fonttype": 42,
    "svg.hashsalt": "flatlab",
    **{
        f"{letter}tick.{name}": value
        for letter in "xy"
        for name, value in {
            "major.width": 0.5,
            "minor.size": 1.2,
            "minor.width": 0.35,
        }.items()
    },
}
# Without a date, the same runs give the same bytes.
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
# Matplotlib's settings and font objects belong to the process, and downloads run in threads.
_DRAWING = threading.Lock()


def to_image(figure: Figure, format: str, style: PrintStyle = DEFAULT_STYLE) -> bytes:
    content = io.BytesIO()
    figure = apply_style(figure, style)
    with _settings(figure, style):
        drawing = PaperLayout(figure, style).drawing
        if format == "png" and drawing.get_size_inches().prod() * style.dpi**2 > _MOST_PIXELS:
            raise UserError("The PNG would exceed 100 million pixels. Choose a lower dpi.")
        metadata = {"Title": figure.title, **_UNDATED[format]}
        drawing.savefig(content, format=format, dpi=style.dpi, metadata=metadata)
    return content.getvalue()


def to_matplotlib(figure: Figure, style: PrintStyle = DEFAULT_STYLE) -> matplotlib.figure.Figure:
    figure = apply_style(figure, style)
    with _settings(figure, style):
        return PaperLayout(figure, style).drawing


@contextmanager
def _settings(figure: Figure, style: PrintStyle) -> Iterator[None]:
    text = "".join([*replaceable_texts(figure), *figure.notes, figure.caption])
    scale = style.font_size / DESIGN_SIZE
    ticks = {"labelsize": TICK_SIZE, "major.size": 2.2, "major.pad": 2}
    with _DRAWING:
        fonts = {
            "font.family": families_for(text, style.font),
            "font.size": style.font_size,
            "axes.titlesize": TITLE_SIZE * scale,
            **{
                f"{letter}tick.{key}": size * scale
                for letter in "xy"
                for key, size in ticks.items()
            },
        }
        with matplotlib.style.context(["default", _STYLE | fonts]):
            yield
