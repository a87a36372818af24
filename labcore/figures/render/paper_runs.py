"""The panels of many runs, set closely so that they fit a page."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from labcore.figures.description import FEW_RUNS, Axis, Cell, Figure, Panel
from labcore.figures.palette import RunStyle
from labcore.figures.render.paper_rows import Stack, wrap_panels

# In the description's pixels.
_LEAST_COLUMN_WIDTH = 125
_OWN_LABEL_WIDTH = 60
_LETTER_WIDTH = 7
_LETTERS_OF_A_NUMBER = 4
_TEXT_OF_A_ROW = 70
_MOST_LOOSE_HEIGHT = 1000
_ROWS_ON_A_PAGE = 6
_FEWEST_COLUMNS = 4


def has_many_runs(figure: Figure) -> bool:
    """Whether more than a few runs have panels of their own."""
    return len(_by_run(figure)[1]) > FEW_RUNS


def pack_runs(figure: Figure, width: float) -> Figure:
    """A column of panels for each run, below those of all runs, on a page `width` pixels wide.

    A title, label or scale that a whole row has is written once.
    """
    common, stacks = _by_run(figure)
    is_short = sum(row + _TEXT_OF_A_ROW for row in figure.row_heights) <= _MOST_LOOSE_HEIGHT
    if is_short or len(set(map(len, stacks))) > 1:
        return wrap_panels(figure, width)
    panels, heights = _common_rows(figure, common, width)
    levels = [_with_labels(level) for level in zip(*stacks, strict=True)]
    wanted = max(ceil(len(stacks) / max(_ROWS_ON_A_PAGE // len(levels), 1)), _FEWEST_COLUMNS)
    least = _LEAST_COLUMN_WIDTH + max(map(_own_text_width, levels))
    bands = ceil(len(stacks) / min(wanted, max(width // least, 1)))
    columns = ceil(len(stacks) / bands)
    for first in range(0, len(stacks), columns):
        rows = [level[first : first + columns] for level in levels]
        for row, below in zip(rows, [*rows[1:], None], strict=True):
            heights.append(max(figure.row_heights[panel.cell.row] for panel in row))
            for column, panel in enumerate(_said_once(row, below, leads=row is rows[0])):
                panels.append(replace(panel, cell=Cell(len(heights) - 1, column, columns)))
    return replace(figure, panels=panels, heights=heights)


def _by_run(figure: Figure) -> tuple[list[Panel], list[Stack]]:
    """The panels of several runs, and each run's own. A panel of none goes with the one before."""
    owned: dict[RunStyle | None, Stack] = defaultdict(list)
    owner = None
    for panel in sorted(figure.panels, key=lambda panel: (panel.cell.row, panel.cell.column)):
        if runs := {mark.run for mark in panel.marks if mark.run}:
            owner = runs.pop() if len(runs) == 1 else None
        owned[owner].append(panel)
    return owned.pop(None, []), list(owned.values())


def _common_rows(
    figure: Figure, common: list[Panel], width: float
) -> tuple[list[Panel], list[int]]:
    """Their panels and heights. One that stood beside the runs' rows gets a row to itself."""
    if not common:
        return [], []
    panels = [p if p.cell.row_span == 1 else replace(p, cell=Cell(p.cell.row)) for p in common]
    wrapped = wrap_panels(replace(figure, panels=panels), width)
    return list(wrapped.panels), list(wrapped.row_heights)


def _with_labels(level: Sequence[Panel]) -> list[Panel]:
    """Like panels of all the runs, each with the labels that it had left to a neighbour."""

    def whole(axis: Axis, twins: list[Axis]) -> Axis:
        label = axis.label or next((twin.label for twin in twins if twin.label), "")
        return replace(axis, label=label, numbered=any(twin.numbered for twin in twins))

    across, up = [panel.x for panel in level], [panel.y for panel in level]
    return [replace(panel, x=whole(panel.x, across), y=whole(panel.y, up)) for panel in level]


def _own_text_width(level: Sequence[Panel]) -> int:
    """The room for labels and names that differ from run to run, and so stand beside each panel."""
    ticks = {panel.y.ticks or () for panel in level}
    letters = max(len(text) for own in ticks for _, text in own) if len(ticks) > 1 else 0
    names = _LETTER_WIDTH * max(letters - _LETTERS_OF_A_NUMBER, 0)
    return names + _OWN_LABEL_WIDTH * (not _has_one_label(level))


def _said_once(row: list[Panel], below: list[Panel] | None, leads: bool) -> list[Panel]:
    """The row without what repeats. The row that `leads` keeps its titles, which name the runs."""
    one_title = not leads and len({panel.title for panel in row}) == 1
    one_scale = all(_repeats(panel.y, row[0].y) for panel in row)
    panels = []
    for column, panel in enumerate(row):
        x, y, z = panel.x, panel.y, panel.z
        if z is not None:
            if column and (x, y, z) == (row[0].x, row[0].y, row[0].z):
                x, y, z = map(_bare, (x, y, z))
        else:
            if below and _repeats(x, below[column].x):
                x = _bare(x)
            if column and _has_one_label(row):
                y = _bare(y) if one_scale else replace(y, label="")
        title = "" if one_title and column else panel.title
        panels.append(replace(panel, x=x, y=y, z=z, title=title, heads_row=one_title))
    return panels


def _has_one_label(panels: Sequence[Panel]) -> bool:
    return len({panel.y.label for panel in panels}) == 1


def _repeats(axis: Axis, other: Axis) -> bool:
    return axis == other and bool(axis.share or axis.limits)


def _bare(axis: Axis) -> Axis:
    return replace(axis, label="", numbered=False)
