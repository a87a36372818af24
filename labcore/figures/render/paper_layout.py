"""x"""

from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import matplotlib.figure
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.transforms import Bbox, offset_copy

from labcore.errors import UserError
from labcore.figures.description import HALF_WIDTH, Figure, HeatMap, Panel
from labcore.figures.print_style import PrintStyle
from labcore.figures.render.geometry import Box, colour_bar_places
from labcore.figures.render.paper_axes import add_axes, drop_touching_ticks, finish_axes, fit_text
from labcore.figures.render.paper_marks import (
    INK,
    MUTED,
    POINTS_PER_PIXEL,
    annotate_marks,
    colour_map,
    draw_mark,
    legend_key,
)
from labcore.figures.render.paper_rows import wrap_panels
from labcore.figures.render.paper_text import scaled, text_width, wrapped
from labcore.figures.scales import ColourScale

EDGE = 1.5
"""Kept clear all round, for viewers whose glyphs come out a little wider."""
_POINTS_PER_PIXEL_OF_HEIGHT = 0.5
_LEAST_SHARE_OF_HEIGHT = 0.3
# Text is fitted to the boxes and the boxes to the text, so they take turns.
_MOST_FITTINGS = 5
_SETTLED_POINTS = 0.5


class Margins(NamedTuple):
    """How far text reaches beyond a box."""

    left: float = 0
    top: float = 0
    right: float = 0
    bottom: float = 0


@dataclass(frozen=True)
class Page:
    width: float
    height: float | None
    """None takes what the panels need."""
    taken: Margins
    """By the legend, the colour bars and the notes."""


class PaperLayout:
    """Lengths are in points from the top left."""

    def __init__(self, figure: Figure, style: PrintStyle) -> None:
        width, height = style.inches("one-column" if figure.width <= HALF_WIDTH else "two-columns")
        self.width, self.asked_height = 72 * width, height and 72 * height
        pixels = self.width / scaled(POINTS_PER_PIXEL)
        self.figure = wrap_panels(figure, pixels)
        self.drawing = matplotlib.figure.Figure(figsize=(width, width), dpi=144)
        self.canvas = FigureCanvasAgg(self.drawing)
        leaders: dict[tuple[str, str], Any] = {}
        self.panels = [(p, add_axes(self.drawing, p, leaders)) for p in self.figure.panels]
        for panel, axes in self.panels:
            for mark in panel.marks:
                draw_mark(axes, mark, panel)
        # Only now is the range of a shared axis known.
        for panel, axes in self.panels:
            finish_axes(axes, panel, style)
        self.lying = pixels < HALF_WIDTH  # a narrow page has its colour bars below
        self.bars = {s: add_colour_bar(self.drawing, s, self.lying) for s in figure.colour_scales()}
        self.head = add_head(self.drawing, figure, style, self.width)
        self.foot = add_foot(self.drawing, figure, style, self.width)
        self.rooms = [Margins(left=scaled(18) * (panel.z is None)) for panel, _ in self.panels]
        self.bar_pitch = scaled(36)
        self.lanes = 1
        self._settle()

    def _settle(self) -> None:
        self._place(height=None)
        for _ in range(_MOST_FITTINGS):
            before = self.boxes
            self._fit()
            self._place(self.asked_height)
            pairs = zip(before, self.boxes, strict=True)
            if max(abs(a.width - b.width) + abs(a.height - b.height) for a, b in pairs) < (
                _SETTLED_POINTS
            ):
                break
        for (panel, axes), box in zip(self.panels, self.boxes, strict=True):
            if panel.z is not None:
                self._place_scene_text(axes)
                drop_touching_ticks(axes)
            pixel = scaled(POINTS_PER_PIXEL)
            annotate_marks(axes, panel, Box(0, 0, box.width / pixel, box.height / pixel))

    def _place(self, height: float | None) -> None:
        lying = self.bar_pitch * len(self.bars) if self.lying else 0
        standing = self.bar_pitch * self.lanes if self.bars and not self.lying else 0
        page = Page(self.width, height, Margins(0, self.head, standing, self.foot + lying))
        self.boxes, self.height = place(self.figure, self.rooms, page)
        self.drawing.set_size_inches(self.width / 72, self.height / 72)
        for (_, axes), box in zip(self.panels, self.boxes, strict=True):
            self._move(axes, box)
        self.bar_boxes = self._lying_bars() if self.lying else self._standing_bars()
        for scale, box in self.bar_boxes.items():
            self._move(self.bars[scale].ax, box)

    def _lying_bars(self) -> dict[ColourScale, Box]:
        top = self.height - EDGE - self.foot - self.bar_pitch * len(self.bars) + scaled(7)
        return {
            scale: Box(0.2 * self.width, top + n * self.bar_pitch, 0.6 * self.width, scaled(6))
            for n, scale in enumerate(self.bars)
        }

    def _standing_bars(self) -> dict[ColourScale, Box]:
        places = colour_bar_places(self.figure, self.boxes, longest=scaled(140))
        self.lanes = 1 + max((at.lane for at in places.values()), default=0)
        left = self.width - EDGE - self.bar_pitch * self.lanes + scaled(7)
        return {
            scale: Box(left + at.lane * self.bar_pitch, at.top, scaled(6), at.length)
            for scale, at in places.items()
        }

    def _move(self, axes: Any, box: Box) -> None:
        across, up = self.width, self.height
        axes.set_position(
            (box.left / across, 1 - box.bottom / up, box.width / across, box.height / up)
        )

    def _fit(self) -> None:
        placed = list(zip(self.panels, self.boxes, strict=True))
        # The narrowest last, since panels that share an axis share its ticks.
        for (panel, axes), box in sorted(placed, key=lambda pair: -pair[1].width):
            fit_text(axes, panel, box, self.width)
        self.rooms = [self._room(axes, box, panel.has_task_names) for (panel, axes), box in placed]
        reaches = []
        for scale, box in self.bar_boxes.items():
            fit_colour_bar(self.bars[scale], scale, box.width if self.lying else box.height)
            room = self._room(self.bars[scale].ax, box, headed=False)
            reaches.append(room.bottom if self.lying else room.right)
        self.bar_pitch = scaled(13) + max(reaches, default=0)

    def _place_scene_text(self, axes: Any) -> None:
        """Matplotlib places it only as it draws. The meshes are slow, and can wait."""
        for mesh in axes.collections:
            mesh.set_visible(False)
        axes.draw(self.canvas.get_renderer())
        for mesh in axes.collections:
            mesh.set_visible(True)

    def _room(self, axes: Any, box: Box, headed: bool) -> Margins:
        renderer = self.canvas.get_renderer()
        parts = [axes.xaxis, axes.yaxis, *([axes.title] if axes.get_title() else [])]
        if axes.name == "3d":
            self._place_scene_text(axes)
            parts.append(axes.zaxis)
        axes.apply_aspect()
        extents = [part.get_tightbbox(renderer) for part in parts]
        reach = Bbox.union([axes.bbox, *(extent for extent in extents if extent is not None)])
        left, low, right, high = (edge * 72 / self.drawing.dpi for edge in reach.extents)
        # A marker on the edge of a panel reaches beyond it.
        return Margins(
            max(box.left - left, 1),
            max(box.top - (self.height - high), scaled(8) if headed else 1),
            max(right - box.right, 1),
            max(self.height - low - box.bottom, 1),
        )


def place(figure: Figure, rooms: list[Margins], page: Page) -> tuple[list[Box], float]:
    """The panels' boxes and the page's height."""
    pairs = list(zip(figure.panels, rooms, strict=True))
    spans = _across(pairs, page)
    rows = range(len(figure.row_heights))
    above = [max((r.top for p, r in pairs if p.cell.row == row), default=0) for row in rows]
    below = [max((r.bottom for p, r in pairs if p.cell.end_row == n + 1), default=0) for n in rows]
    heights = [_row_height(figure, row, [width for _, width in spans]) for row in rows]
    gap = scaled(6)
    fixed = page.taken.top + page.taken.bottom + sum(above + below) + gap * rows[-1] + 2 * EDGE
    stretch = 1.0 if page.height is None else (page.height - fixed) / sum(heights)
    if stretch < _LEAST_SHARE_OF_HEIGHT:
        least = ceil((fixed + _LEAST_SHARE_OF_HEIGHT * sum(heights)) / 7.2) / 10
        raise UserError(
            f"This figure needs a height of about {least:g}in or more. Make it taller or wider, "
            "choose a smaller font, or leave out the notes."
        )

    tops, bottoms, reached = [], [], EDGE + page.taken.top
    for row in rows:
        tops.append(reached + above[row])
        bottoms.append(tops[-1] + stretch * heights[row])
        reached = bottoms[-1] + below[row] + gap
    boxes = [
        Box(left, tops[p.cell.row], width, bottoms[p.cell.end_row - 1] - tops[p.cell.row])
        for p, (left, width) in zip(figure.panels, spans, strict=True)
    ]
    return boxes, fixed + stretch * sum(heights)


def _across(pairs: list[tuple[Panel, Margins]], page: Page) -> list[tuple[float, float]]:
    """Left edges and widths. Flat panels line up; a scene takes its own room within its cell."""
    flat = [(panel.cell, room) for panel, room in pairs if panel.z is None]
    left = EDGE + max((room.left for cell, room in flat if not cell.column), default=0)
    last = [room for cell, room in flat if cell.column + cell.column_span == cell.columns]
    margin = max((room.right for room in last), default=0)
    right = page.width - EDGE - page.taken.right - margin
    spans = []
    for panel, room in pairs:
        cell = panel.cell
        alike = [(other, its) for other, its in flat if other.columns == cell.columns]
        before = max((its.left for other, its in alike if other.column), default=0)
        inner = (its for other, its in alike if other.column + other.column_span < other.columns)
        gap = before + scaled(6) + max((its.right for its in inner), default=0)
        pitch = (right - left + gap) / cell.columns
        start, width = left + cell.column * pitch, cell.column_span * pitch - gap
        if panel.z is not None:
            spare = before if cell.column else left - EDGE
            start, width = start - spare + room.left, width + spare - room.left - room.right
        if width < scaled(14):
            raise UserError(
                "The text leaves no room for the panels. Make the figure wider, choose a smaller "
                "font, or shorten the labels."
            )
        spans.append((start, width))
    return spans


def _row_height(figure: Figure, row: int, widths: list[float]) -> float:
    """As designed, but no taller than suits the panels' width."""
    designed = scaled(_POINTS_PER_PIXEL_OF_HEIGHT * figure.row_heights[row])
    within = [
        (panel, width)
        for panel, width in zip(figure.panels, widths, strict=True)
        if (panel.cell.row, panel.cell.row_span) == (row, 1)
    ]
    return min(designed, max((_tallest(*pair) for pair in within), default=designed))


def _tallest(panel: Panel, width: float) -> float:
    if panel.z is not None or panel.equal_aspect:
        return width
    is_matrix = panel.marks_of(HeatMap)
    shapely = 0.9 * width if is_matrix else max(0.55 * width, min(0.8 * width, scaled(70)))
    return max(shapely, scaled(48), scaled(11) * len(panel.y.ticks or ()))


def add_head(sheet: Any, figure: Figure, style: PrintStyle, width: float) -> float:
    """Returns the height taken, in points."""
    taken = 0.0
    if style.title and figure.title:
        title = wrapped(figure.title, width - 2 * EDGE, scaled(9))
        look = {"size": scaled(9), "ha": "center", "va": "top"}
        taken += _height(sheet.text(0.5, 1, title, transform=_below(sheet, EDGE), **look))
    if style.legend and figure.legend():
        taken += _height(_add_legend(sheet, figure, width, _below(sheet, EDGE + taken)))
    return taken


def add_foot(sheet: Any, figure: Figure, style: PrintStyle, width: float) -> float:
    """From the bottom up. Returns the height taken, in points."""
    taken = 0.0
    blocks = ((style.notes, figure.notes, 5.5, MUTED), (style.caption, (figure.caption,), 6.5, INK))
    for wanted, texts, size, colour in blocks:
        if wanted and any(texts):
            lines = "\n".join(wrapped(text, width - 3 * EDGE, scaled(size)) for text in texts)
            at = offset_copy(sheet.transFigure, sheet, EDGE, EDGE + taken, "points")
            look = {"size": scaled(size), "color": colour, "linespacing": 1.3, "va": "bottom"}
            taken += _height(sheet.text(0, 0, lines, transform=at, **look))
    return taken


def add_colour_bar(sheet: Any, scale: ColourScale, lying: bool) -> Any:
    bar = sheet.colorbar(
        ScalarMappable(Normalize(0, 1), colour_map(scale)),
        cax=sheet.add_axes((0, 0, 1, 1)),
        orientation="horizontal" if lying else "vertical",
    )
    bar.outline.set_visible(False)
    bar.solids.set(rasterized=False, edgecolor="face")
    return bar


def fit_colour_bar(bar: Any, scale: ColourScale, length: float) -> None:
    positions, texts = scale.ticks()
    widest = max((text_width(text, scaled(6.5)) for text in texts), default=0)
    needed = widest + scaled(2) if bar.orientation == "horizontal" else scaled(7.5)
    kept: list[int] = []
    for index, position in enumerate(positions):
        if not kept or (position - positions[kept[-1]]) * length >= needed:
            kept.append(index)
    bar.set_ticks(positions[kept], labels=[texts[index] for index in kept])
    bar.set_label(wrapped(scale.label, length + scaled(8), scaled(7)))


def _below(sheet: Any, points: float) -> Any:
    return offset_copy(sheet.transFigure, sheet, y=-points, units="points")


def _height(artist: Any) -> float:
    """With the gap to what comes next."""
    return artist.get_window_extent().height * 72 / artist.figure.dpi + scaled(3)


def _add_legend(sheet: Any, figure: Figure, width: float, anchor: Any) -> Any:
    """In as few rows as fit the page."""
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

    legend = sheet.legend(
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
