"""A figure as PDF, SVG or PNG, drawn by Matplotlib at the size of a printed page."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import Any

import matplotlib.figure
import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.transforms import offset_copy

from labcore.errors import UserError
from labcore.figures.description import HALF_WIDTH, Figure, Panel
from labcore.figures.print_style import (
    COLUMN_INCHES,
    DEFAULT_STYLE,
    PrintStyle,
    apply_style,
    replaceable_texts,
)
from labcore.figures.render.geometry import Box
from labcore.figures.render.paper_axes import (
    TICK_SIZE,
    TITLE_SIZE,
    add_axes,
    drop_touching_ticks,
    finish_axes,
)
from labcore.figures.render.paper_layout import EDGE, PaperLayout
from labcore.figures.render.paper_marks import INK, MUTED, annotate_marks, draw_mark, legend_key
from labcore.figures.render.paper_rows import wrap_panels
from labcore.figures.render.paper_runs import has_many_runs, pack_runs
from labcore.figures.render.paper_strip import as_strip
from labcore.figures.render.paper_text import (
    DESIGN_SIZE,
    families_for,
    in_pixels,
    scaled,
    text_width,
    wrapped,
)

_MOST_PIXELS = 100_000_000
_PAGE_INCHES = 9
_TOO_TALL = (
    "These panels do not fit a page. Export fewer runs at a time, or make the figure wider or its "
    "font smaller."
)
_RC_PARAMS: dict[str, Any] = {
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
}
# Without a date, the same runs give the same bytes.
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
# Matplotlib's settings and font objects belong to the process, and downloads run in threads.
_LOCK = threading.Lock()


def to_image(figure: Figure, format: str, style: PrintStyle = DEFAULT_STYLE) -> bytes:
    content = io.BytesIO()
    figure = as_strip(apply_style(figure, style))
    with paper_settings(figure, style):
        drawing, _ = draw_panels(figure, style)
        if format == "png" and drawing.get_size_inches().prod() * style.dpi**2 > _MOST_PIXELS:
            raise UserError("The PNG would exceed 100 million pixels. Choose a lower dpi.")
        metadata = {"Title": figure.title, **_UNDATED[format]}
        drawing.savefig(content, format=format, dpi=style.dpi, metadata=metadata)
    return content.getvalue()


def to_matplotlib(figure: Figure, style: PrintStyle = DEFAULT_STYLE) -> matplotlib.figure.Figure:
    figure = as_strip(apply_style(figure, style))
    with paper_settings(figure, style):
        return draw_panels(figure, style)[0]


@contextmanager
def paper_settings(figure: Figure, style: PrintStyle) -> Iterator[None]:
    """Lock Matplotlib and set it to the style's fonts and sizes, ignoring the user's settings."""
    notes = [frame.note for panel in figure.panels for frame in panel.frames]
    text = "".join([*replaceable_texts(figure), *notes, *figure.remarks, figure.caption])
    scale = style.font_size / DESIGN_SIZE
    ticks = {"labelsize": TICK_SIZE * scale, "major.size": 2.2 * scale, "major.pad": 2 * scale}
    ticks |= {"major.width": 0.5, "minor.size": 1.2, "minor.width": 0.35}
    with _LOCK:
        styled = {
            "font.family": families_for(text, style.font),
            "font.size": style.font_size,
            "axes.titlesize": TITLE_SIZE * scale,
            **{f"{letter}tick.{key}": size for letter in "xy" for key, size in ticks.items()},
        }
        with matplotlib.style.context(["default", _RC_PARAMS | styled]):
            yield


def draw_panels(figure: Figure, style: PrintStyle) -> tuple[Any, list[tuple[Panel, Any]]]:
    """The Matplotlib figure, and each panel with its axes. It needs `paper_settings`."""
    width, height = style.inches("one-column" if figure.width <= HALF_WIDTH else "two-columns")
    drawing = matplotlib.figure.Figure(figsize=(width, width), dpi=144)
    FigureCanvasAgg(drawing)  # attaches itself, and measures the text
    many = has_many_runs(figure)
    arranged = (pack_runs if many else wrap_panels)(figure, in_pixels(72 * width))
    axes = add_axes(drawing, arranged.panels)
    panels = list(zip(arranged.panels, axes, strict=True))
    for panel, own in panels:
        for mark in panel.marks:
            draw_mark(own, mark, panel)
    # Only now is the range of a shared axis known.
    for panel, own in panels:
        finish_axes(own, panel, style)

    header = _add_header(drawing, figure, style, 72 * width)
    footer = _add_footer(drawing, figure, style, 72 * width)
    # A figure that is wider than a page's text is meant for a larger sheet.
    page = 72 * _PAGE_INCHES * max(width / COLUMN_INCHES["two-columns"], 1) if many else inf
    layout = PaperLayout(drawing, arranged, axes, header, footer)
    boxes = layout.solve(height and 72 * height, page)
    if not height and layout.height > page + 1 and _TOO_TALL not in figure.cautions:
        return draw_panels(replace(figure, cautions=(*figure.cautions, _TOO_TALL)), style)
    for (panel, own), box in zip(panels, boxes, strict=True):
        if panel.z is not None:
            drop_touching_ticks(own)
        annotate_marks(own, panel, Box(0, 0, in_pixels(box.width), in_pixels(box.height)))
    return drawing, panels


def _add_header(drawing: Any, figure: Figure, style: PrintStyle, width: float) -> float:
    """Write the title and the legend, and return the height that they take, in points."""
    taken = 0.0
    if style.title and figure.title:
        title = wrapped(figure.title, width - 2 * EDGE, scaled(9))
        look = {"size": scaled(9), "ha": "center", "va": "top"}
        taken += _height(drawing.text(0.5, 1, title, transform=_below(drawing, EDGE), **look))
    if style.legend and figure.legend():
        taken += _height(_add_legend(drawing, figure, width, _below(drawing, EDGE + taken)))
    return taken


def _add_footer(drawing: Any, figure: Figure, style: PrintStyle, width: float) -> float:
    """Write the notes and, above them, the caption, and return the height that they take."""
    taken = 0.0
    blocks = (
        (style.notes, figure.remarks, 5.5, MUTED),
        (style.caption, (figure.caption,), 6.5, INK),
    )
    for wanted, texts, size, colour in blocks:
        if wanted and any(texts):
            lines = "\n".join(wrapped(text, width - 3 * EDGE, scaled(size)) for text in texts)
            at = offset_copy(drawing.transFigure, drawing, EDGE, EDGE + taken, "points")
            look = {"size": scaled(size), "color": colour, "linespacing": 1.3, "va": "bottom"}
            taken += _height(drawing.text(0, 0, lines, transform=at, **look))
    return taken


def _add_legend(drawing: Any, figure: Figure, width: float, anchor: Any) -> Any:
    """Add the legend, in as few rows as fit the page."""
    entries, size = figure.legend(), scaled(7)
    key, gap, room = 2.5 * size, 1.2 * size, width - 2 * EDGE
    labels = [wrapped(label, room - key, size) for label in entries]
    widths = [key + text_width(label, size) for label in labels]

    def total(columns: int) -> float:
        # Matplotlib fills column by column, and the first ones take the remainder.
        rows, longer = divmod(len(widths), columns)
        starts = [column * rows + min(column, longer) for column in range(columns + 1)]
        each = (max(widths[starts[n] : starts[n + 1]]) for n in range(columns))
        return sum(each) + gap * (columns - 1)

    legend = drawing.legend(
        [legend_key(mark) for mark in entries.values()],
        [""] * len(labels),
        loc="upper center",
        bbox_to_anchor=(0.5, 1),
        bbox_transform=anchor,
        ncols=max(n for n in range(1, len(labels) + 1) if n == 1 or total(n) <= room),
        frameon=False,
        borderaxespad=0,
        borderpad=0,
        labelspacing=0.3,
        columnspacing=1.2,
        handletextpad=0.5,
    )
    # Set afterwards, because a legend may drop labels that begin with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    return legend


def _below(drawing: Any, points: float) -> Any:
    return offset_copy(drawing.transFigure, drawing, y=-points, units="points")


def _height(artist: Any) -> float:
    """Its height in points, with the gap to what comes next."""
    return artist.get_window_extent().height * 72 / artist.figure.dpi + scaled(3)
