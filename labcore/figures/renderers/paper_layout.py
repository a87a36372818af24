"""Where panels go on a page of a fixed width, given the measured room that their text takes.

Lengths are in points from the top left.
"""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from labcore.errors import UserError
from labcore.figures.description import Figure, HeatMap, Panel
from labcore.figures.layout import Box
from labcore.figures.renderers.paper_text import sized

EDGE = 1.5
"""Kept clear all round, for viewers whose glyphs come out a little wider."""
_POINTS_PER_PIXEL_OF_HEIGHT = 0.5
_LEAST_SHARE_OF_HEIGHT = 0.3


class Room(NamedTuple):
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
    taken: Room
    """By the legend, the colour bars and the notes."""


def place(figure: Figure, rooms: list[Room], page: Page) -> tuple[list[Box], float]:
    """The panels' boxes and the page's height."""
    pairs = list(zip(figure.panels, rooms, strict=True))
    spans = _across(pairs, page)
    rows = range(len(figure.row_heights))
    above = [max((r.top for p, r in pairs if p.cell.row == row), default=0) for row in rows]
    below = [max((r.bottom for p, r in pairs if p.cell.end_row == n + 1), default=0) for n in rows]
    heights = [_row_height(figure, row, [width for _, width in spans]) for row in rows]
    gap = sized(6)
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


def _across(pairs: list[tuple[Panel, Room]], page: Page) -> list[tuple[float, float]]:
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
        gap = before + sized(6) + max((its.right for its in inner), default=0)
        pitch = (right - left + gap) / cell.columns
        start, width = left + cell.column * pitch, cell.column_span * pitch - gap
        if panel.z is not None:
            spare = before if cell.column else left - EDGE
            start, width = start - spare + room.left, width + spare - room.left - room.right
        if width < sized(14):
            raise UserError(
                "The text leaves no room for the panels. Make the figure wider, choose a smaller "
                "font, or shorten the labels."
            )
        spans.append((start, width))
    return spans


def _row_height(figure: Figure, row: int, widths: list[float]) -> float:
    """As designed, but no taller than suits the panels' width."""
    designed = sized(_POINTS_PER_PIXEL_OF_HEIGHT * figure.row_heights[row])
    within = [
        (panel, width)
        for panel, width in zip(figure.panels, widths, strict=True)
        if (panel.cell.row, panel.cell.row_span) == (row, 1)
    ]
    return min(designed, max((_tallest(*pair) for pair in within), default=designed))


def _tallest(panel: Panel, width: float) -> float:
    if panel.z is not None or panel.equal_aspect:
        return width
    is_matrix = any(isinstance(mark, HeatMap) for mark in panel.marks)
    shapely = 0.9 * width if is_matrix else max(0.55 * width, min(0.8 * width, sized(70)))
    return max(shapely, sized(48), sized(11) * len(panel.y.ticks or ()))
