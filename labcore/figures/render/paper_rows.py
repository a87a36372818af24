"""Panels moved to further rows, where a narrow page has no room for them side by side."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import groupby
from math import ceil

from labcore.figures.description import Axis, Cell, Field, Figure, Panel

Stack = list[Panel]
"""Panels one above the other, which stay together."""


def wrap_panels(figure: Figure, width: float) -> Figure:
    """The figure rearranged for a page `width` wide, in the description's pixels."""
    panels: list[Panel] = []
    heights: list[int] = []
    for group in _row_groups(figure):
        stacks = _stacks(group)
        if all(_width_share(stack) * width >= _least_width(stack) for stack in stacks):
            first = min(panel.cell.row for panel in group)
            panels += [_moved(panel, len(heights) - first) for panel in group]
            heights += figure.row_heights[first : max(panel.cell.end_row for panel in group)]
            continue
        for line, columns in _lines(stacks, width):
            own = [[_height(panel, figure) for panel in stack] for stack in line]
            for column, stack in enumerate(line):
                for row, panel in enumerate(stack):
                    x = with_labels(panel, "x", figure) if panel is stack[-1] else panel.x
                    y = with_labels(panel, "y", figure) if column == 0 else panel.y
                    cell = Cell(len(heights) + row, column, columns)
                    panels.append(replace(panel, x=x, y=y, cell=cell))
            heights += map(max, zip(*own, strict=True))
    return replace(figure, panels=panels, heights=heights)


def _row_groups(figure: Figure) -> list[list[Panel]]:
    """The panels, cut between those rows that do not belong together."""
    groups: list[list[Panel]] = []
    by_row = sorted(figure.panels, key=lambda panel: panel.cell.row)
    for row, starting in groupby(by_row, key=lambda panel: panel.cell.row):
        panels = list(starting)
        above = [panel for panel in groups[-1] if panel.cell.end_row >= row] if groups else []
        spanned = any(panel.cell.end_row > row for panel in above)
        alone = len(panels) == 1
        if spanned or all(any(_continues(a, panel, alone) for a in above) for panel in panels):
            groups[-1] += panels
        else:
            groups.append(panels)
    # The order of drawing, and so of the legend, stays.
    return [sorted(group, key=figure.panels.index) for group in groups]


def _continues(upper: Panel, lower: Panel, alone: bool) -> bool:
    """Whether `lower` belongs in a stack under `upper`. `alone`: its row has no other panel."""
    if _extent(upper) != _extent(lower):
        return False
    return not lower.title or (alone and bool(lower.x.share) and lower.x.share == upper.x.share)


def _extent(panel: Panel) -> tuple[Fraction, Fraction]:
    """Its left edge and width, as shares of the row."""
    cell = panel.cell
    return Fraction(cell.column, cell.columns), Fraction(cell.column_span, cell.columns)


def _width_share(stack: Stack) -> Fraction:
    return _extent(stack[0])[1]


def _stacks(group: list[Panel]) -> list[Stack]:
    ordered = sorted(group, key=lambda panel: (_extent(panel), panel.cell.row))
    return [list(stack) for _, stack in groupby(ordered, key=_extent)]


def _is_picture(panel: Panel) -> bool:
    return panel.equal_aspect or bool(panel.marks_of(Field))


def _least_width(stack: Stack) -> int:
    """The least width for a stack, with its axis's numbers and label."""
    if any(map(_is_picture, stack)):
        return 160
    if not any(panel.y.numbered for panel in stack):
        return 110
    few_places = all(panel.x.ticks is not None and len(panel.x.ticks) <= 3 for panel in stack)
    return 135 if few_places else 200


def _lines(stacks: list[Stack], width: float) -> list[tuple[list[Stack], int]]:
    """Stacks to set side by side, and the number of columns to cut their rows into."""
    pairs = all(len(stack) == 2 and all(map(_is_picture, stack)) for stack in stacks)
    if pairs and width >= 2 * max(map(_least_width, stacks)):
        return [([[upper], [lower]], 2) for upper, lower in stacks]  # a run to a row
    lines, wide = [], 2 * min(map(_width_share, stacks))
    for _, similar in groupby(stacks, key=lambda stack: (_width_share(stack) >= wide, len(stack))):
        alike = list(similar)
        most = max(n for n in range(1, len(alike) + 1) if n == 1 or _fit(alike[:n], width))
        columns = ceil(len(alike) / ceil(len(alike) / most))
        lines += [(alike[at : at + columns], columns) for at in range(0, len(alike), columns)]
    return lines


def _fit(stacks: Sequence[Stack], width: float) -> bool:
    # Whichever comes first in a line has numbers, so the others decide.
    return len(stacks) * max(map(_least_width, stacks[1:])) <= width


def _height(panel: Panel, figure: Figure) -> int:
    return max(figure.row_heights[panel.cell.row : panel.cell.end_row])


def _moved(panel: Panel, rows: int) -> Panel:
    return replace(panel, cell=replace(panel.cell, row=panel.cell.row + rows))


def with_labels(panel: Panel, letter: str, figure: Figure) -> Axis:
    """The axis with the numbers and label that it had left to a neighbour."""
    axis: Axis = getattr(panel, letter)
    if axis.numbered and not (axis.share or axis.column):
        return axis
    twins = (getattr(other, letter) for other in figure.panels)
    same = (axis.share, axis.column, axis.limits)
    labels = (t.label for t in twins if t.label and (t.share, t.column, t.limits) == same)
    return replace(axis, numbered=True, label=axis.label or next(labels, ""))
