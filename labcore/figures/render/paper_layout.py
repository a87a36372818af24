"""Where panels and colour bars go on a page of a fixed width, found by measuring their text.

Lengths are in points from the top left. Matplotlib's constrained layout is no substitute: rows with
different numbers of columns collapse or lose their common edges, and scenes come out smaller.
"""

from math import ceil, inf
from typing import Any, NamedTuple

from matplotlib.transforms import Bbox

from labcore.errors import UserError
from labcore.figures.description import HALF_WIDTH, Figure, HeatMap, Panel
from labcore.figures.render.geometry import Box, colour_bar_places
from labcore.figures.render.paper_axes import (
    add_colour_bar,
    fit_colour_bar,
    fit_text,
    place_scene_text,
)
from labcore.figures.render.paper_text import in_pixels, scaled
from labcore.figures.scales import ColourScale

EDGE = 1.5
"""Kept clear all round, for viewers whose glyphs come out a little wider."""
_POINTS_PER_PIXEL_OF_HEIGHT = 0.5
_LEAST_SHARE_OF_HEIGHT = 0.3
_LEAST_SHARE_TO_FIT = 0.55
_MOST_ROUNDS = 5
_TOLERANCE = 0.5


class Margins(NamedTuple):
    """How far text reaches beyond a box."""

    left: float = 0
    top: float = 0
    right: float = 0
    bottom: float = 0


class PaperLayout:
    """Moves a drawing's axes, and sets its height, until its text and its panels fit each other."""

    def __init__(
        self, drawing: Any, figure: Figure, axes: list[Any], header: float, footer: float
    ) -> None:
        """`axes` are the panels'. `header` and `footer` are the heights taken above and below."""
        self.drawing, self.figure, self.axes = drawing, figure, axes
        self.header, self.footer = header, footer
        self.width = 72 * drawing.get_figwidth()
        self.bars_below = in_pixels(self.width) < HALF_WIDTH
        self.bars = {
            scale: add_colour_bar(drawing, scale, horizontal=self.bars_below)
            for scale in figure.colour_scales()
        }
        # First guesses, which each round replaces with what it finds.
        self.margins = [Margins(left=scaled(18) * (panel.z is None)) for panel in figure.panels]
        self.bar_spacing = scaled(36)
        self.bar_lanes = 1

    def solve(self, height: float | None, tallest: float = inf) -> list[Box]:
        """The panels' final boxes.

        A `height` of None takes what the panels need, or `tallest` if they can shrink to that.
        """
        self._place(height=None, tallest=inf)
        for _ in range(_MOST_ROUNDS):
            before = self.boxes
            self._fit_text()
            self._place(height, tallest)
            pairs = zip(before, self.boxes, strict=True)
            change = max(abs(a.width - b.width) + abs(a.height - b.height) for a, b in pairs)
            if change < _TOLERANCE:
                break
        return self.boxes

    def _fit_text(self) -> None:
        """Fit ticks and labels to the boxes, and measure the margins that they then need."""
        placed = list(zip(self.figure.panels, self.axes, self.boxes, strict=True))
        # The narrowest last, since panels that share an axis share its ticks.
        for panel, axes, box in sorted(placed, key=lambda each: -each[2].width):
            fit_text(axes, panel, box, self.width)
        self.margins = [self._measure(axes, box, panel) for panel, axes, box in placed]
        reaches = []
        for scale, box in self.bar_boxes.items():
            fit_colour_bar(self.bars[scale], scale, box.width if self.bars_below else box.height)
            margins = self._measure(self.bars[scale].ax, box)
            reaches.append(margins.bottom if self.bars_below else margins.right)
        self.bar_spacing = scaled(13) + max(reaches, default=0)

    def _measure(self, axes: Any, box: Box, panel: Panel | None = None) -> Margins:
        parts, least_top = [axes.xaxis, axes.yaxis], 1.0
        if panel and panel.has_task_names:
            least_top = scaled(8)
        if panel and panel.title and panel.heads_row:  # it may reach over its neighbours
            least_top = 4 + scaled(8.5) * len(axes.get_title().splitlines())
        elif axes.get_title():
            parts.append(axes.title)
        if axes.name == "3d":
            place_scene_text(axes)
            parts.append(axes.zaxis)
        axes.apply_aspect()
        renderer = self.drawing.canvas.get_renderer()
        extents = [part.get_tightbbox(renderer) for part in parts]
        reach = Bbox.union([axes.bbox, *(extent for extent in extents if extent is not None)])
        left, low, right, high = (edge * 72 / self.drawing.dpi for edge in reach.extents)
        # A marker on the edge of a panel reaches beyond it.
        return Margins(
            max(box.left - left, 1),
            max(box.top - (self.height - high), least_top),
            max(right - box.right, 1),
            max(self.height - low - box.bottom, 1),
        )

    def _place(self, height: float | None, tallest: float) -> None:
        """Move the panels and colour bars to where the margins leave room for them."""
        below = self.bar_spacing * len(self.bars) if self.bars_below else 0
        beside = self.bar_spacing * self.bar_lanes if self.bars and not self.bars_below else 0
        pairs = list(zip(self.figure.panels, self.margins, strict=True))
        columns = _place_across(pairs, end=self.width - EDGE - beside)
        heights = _row_heights(self.figure, [width for _, width in columns])
        tops, bottoms, self.height = _place_down(
            pairs, heights, self.header, self.footer + below, height, tallest
        )
        self.boxes = []
        for panel, (left, width) in zip(self.figure.panels, columns, strict=True):
            top, bottom = tops[panel.cell.row], bottoms[panel.cell.end_row - 1]
            self.boxes.append(Box(left, top, width, bottom - top))

        self.drawing.set_size_inches(self.width / 72, self.height / 72)
        for axes, box in zip(self.axes, self.boxes, strict=True):
            self._move(axes, box)
        self.bar_boxes = self._place_bars_below() if self.bars_below else self._place_bars_beside()
        for scale, box in self.bar_boxes.items():
            self._move(self.bars[scale].ax, box)

    def _place_bars_below(self) -> dict[ColourScale, Box]:
        top = self.height - EDGE - self.footer - self.bar_spacing * len(self.bars) + scaled(7)
        return {
            scale: Box(0.2 * self.width, top + n * self.bar_spacing, 0.6 * self.width, scaled(6))
            for n, scale in enumerate(self.bars)
        }

    def _place_bars_beside(self) -> dict[ColourScale, Box]:
        places = colour_bar_places(self.figure, self.boxes, longest=scaled(140))
        self.bar_lanes = 1 + max((at.lane for at in places.values()), default=0)
        left = self.width - EDGE - self.bar_spacing * self.bar_lanes + scaled(7)
        return {
            scale: Box(left + at.lane * self.bar_spacing, at.top, scaled(6), at.length)
            for scale, at in places.items()
        }

    def _move(self, axes: Any, box: Box) -> None:
        across, up = self.width, self.height
        axes.set_position(
            (box.left / across, 1 - box.bottom / up, box.width / across, box.height / up)
        )


def _place_across(pairs: list[tuple[Panel, Margins]], end: float) -> list[tuple[float, float]]:
    """Each panel's left edge and width. Flat panels line up; a scene fits itself into its cell."""
    flat = [(panel.cell, margins) for panel, margins in pairs if panel.z is None]
    left = EDGE + max((margins.left for cell, margins in flat if not cell.column), default=0)
    last = [margins for cell, margins in flat if cell.column + cell.column_span == cell.columns]
    right = end - max((margins.right for margins in last), default=0)
    spans = []
    for panel, margins in pairs:
        cell = panel.cell
        alike = [(other, its) for other, its in flat if other.columns == cell.columns]
        before = max((its.left for other, its in alike if other.column), default=0)
        inner = (its for other, its in alike if other.column + other.column_span < other.columns)
        gap = before + scaled(6) + max((its.right for its in inner), default=0)
        pitch = (right - left + gap) / cell.columns
        start, width = left + cell.column * pitch, cell.column_span * pitch - gap
        if panel.z is not None:
            spare = before if cell.column else left - EDGE
            start = start - spare + margins.left
            width = width + spare - margins.left - margins.right
        if width < scaled(14):
            raise UserError(
                "The text leaves no room for the panels. Make the figure wider, choose a smaller "
                "font, or shorten the labels."
            )
        spans.append((start, width))
    return spans


def _place_down(
    pairs: list[tuple[Panel, Margins]],
    heights: list[float],
    header: float,
    footer: float,
    page_height: float | None,
    tallest: float,
) -> tuple[list[float], list[float], float]:
    """Each row's top and bottom, and the page's height. Rows stretch to fill a given one."""
    rows = range(len(heights))
    above = [max((m.top for p, m in pairs if p.cell.row == n), default=0) for n in rows]
    below = [max((m.bottom for p, m in pairs if p.cell.end_row == n + 1), default=0) for n in rows]
    gap = scaled(6)
    fixed = header + footer + sum(above + below) + gap * rows[-1] + 2 * EDGE
    stretch = ((page_height or tallest) - fixed) / sum(heights)
    if page_height is None and not _LEAST_SHARE_TO_FIT <= stretch < 1:
        stretch = 1.0
    if stretch < _LEAST_SHARE_OF_HEIGHT:
        least = ceil((fixed + _LEAST_SHARE_OF_HEIGHT * sum(heights)) / 7.2) / 10
        raise UserError(
            f"This figure needs a height of about {least:g}in or more. Make it taller or wider, "
            "choose a smaller font, or leave out the notes."
        )

    tops, bottoms, reached = [], [], EDGE + header
    for row in rows:
        tops.append(reached + above[row])
        bottoms.append(tops[-1] + stretch * heights[row])
        reached = bottoms[-1] + below[row] + gap
    return tops, bottoms, fixed + stretch * sum(heights)


def _row_heights(figure: Figure, widths: list[float]) -> list[float]:
    """The rows' heights as designed, but no taller than suits their panels' widths."""
    heights = []
    for row, pixels in enumerate(figure.row_heights):
        designed = scaled(_POINTS_PER_PIXEL_OF_HEIGHT * pixels)
        limits = [
            _tallest(panel, width)
            for panel, width in zip(figure.panels, widths, strict=True)
            if (panel.cell.row, panel.cell.row_span) == (row, 1)
        ]
        heights.append(min(designed, max(limits, default=designed)))
    return heights


def _tallest(panel: Panel, width: float) -> float:
    if panel.z is not None or panel.equal_aspect:
        return width
    if panel.marks_of(HeatMap):
        by_width = 0.9 * width
    else:
        by_width = max(0.55 * width, min(0.8 * width, scaled(70)))
    return max(by_width, scaled(48), scaled(11) * len(panel.y.ticks or ()))
