"""Axes, grids of panels, and the marks of tasks, of tables and of missing values."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from labcore.figures.description import Axis, Boundaries, Cell, Figure, HeatMap, Line, Points
from labcore.figures.plotted_run import PlottedRun
from labcore.figures.scales import Array, ColourScale, round_step, sampled_tasks, task_ticks

# A task narrower than this share of the axis has no room for its name.
_NAMED_SHARE = 0.09
_MOST_NAMED_TASKS = 10
_SAMPLED_NAMES = 6
_MOST_RULED_TASKS = 25
_MOST_FAINT_LINES = 200


def step_axis(runs: Sequence[PlottedRun], *, labelled: bool = True) -> Axis:
    last = max(run.last_step for run in runs)
    # The slack keeps a marker on the last step whole.
    limits = (0, 1.015 * last) if last else None
    return Axis("Step" if labelled else "", "step", limits=limits, share="step", numbered=labelled)


def task_axis(label: str, column: str, first: int, last: int, *, downward: bool = False) -> Axis:
    low, high = first - 0.5, last + 0.5
    limits = (high, low) if downward else (low, high)
    return Axis(label, column, limits=limits, ticks=task_ticks(first, last))


def layer_axis(label: str, sizes: Sequence[float] | Array) -> Axis:
    """Downward from the input, with each layer's size after its number."""
    ticks = task_ticks(1, len(sizes)) if len(sizes) else ()
    named = tuple((at, f"{text} ({sizes[int(at) - 1]:,.0f})") for at, text in ticks)
    return Axis(label, "layer", limits=(max(len(sizes), 1) + 0.5, 0.5), ticks=named)


def tasks_agree(runs: Sequence[PlottedRun], starts: Sequence[list[int]]) -> bool:
    """Whether the runs' tasks start at the same steps, as far as each run has come."""
    return _agree([[*own, run.last_step] for run, own in zip(runs, starts, strict=True)])


def _agree(edges: Sequence[list[float]]) -> bool:
    longest = max(edges, key=len, default=[])
    return all(
        own == longest[: len(own)] and (len(own) == len(longest) - 1 or last <= longest[len(own)])
        for *own, last in edges
    )


def task_boundaries(runs: Sequence[PlottedRun], *, named: bool = False) -> tuple[Boundaries, ...]:
    edges: list[list[float]] = [[*run.task_starts(), run.last_step] for run in runs]
    return boundaries_at(runs, edges, range(1, max(map(len, edges))), named)


def boundaries_at(
    runs: Sequence[PlottedRun], edges: Sequence[list[float]], tasks: Sequence[int], named: bool
) -> tuple[Boundaries, ...]:
    """Neutral, except that where runs disagree a boundary of one run alone has its colour.

    A run's `edges` are where each of its tasks starts, and then where it has come to. Of many
    tasks, only those with round numbers have a rule, at their end.
    """
    shown, step = {*tasks}, rule_step(len(tasks))
    rules = [
        [
            x
            for before, x in enumerate(own[1:-1], 1)
            if {before, before + 1} & shown and before % step == 0
        ]
        for own in edges
    ]
    if not _agree(edges):
        owners = Counter(x for own in rules for x in own)
        lone = (
            Boundaries(x=tuple(x for x in own if owners[x] == 1), colour=run.style.colour)
            for run, own in zip(runs, rules, strict=True)
        )
        return (Boundaries(x=tuple(x for x in owners if owners[x] > 1), every=step), *lone)
    *starts, _ = max(edges, key=len)
    every = enumerate(pairwise([*starts, max(own[-1] for own in edges)]), 1)
    spans = [(task, start, end) for task, (start, end) in every if task in shown]
    names = tuple(
        ((start + end) / 2, f"Task {task}")
        for task, start, end in spans
        if named and end - start > _NAMED_SHARE * (spans[-1][2] - spans[0][1])
    )
    if named and step > 1:
        names = tuple((end, f"Task {task}") for task, _, end in spans[:-1] if task % step == 0)
    longest = max(rules, key=len)
    return (Boundaries(x=tuple(longest), names=names, every=step),)


def rule_step(tasks: int) -> int:
    """The tasks from one vertical rule to the next."""
    return 1 if tasks <= _MOST_RULED_TASKS else round_step(tasks, 7)


def rules_note(figure: Figure) -> tuple[str, ...]:
    steps = {mark.every for panel in figure.panels for mark in panel.marks_of(Boundaries)} - {1}
    every = " or ".join(map(str, sorted(steps)))
    return (f"A dotted line stands after every {every} tasks.",) if steps else ()


def task_label(task: int, tasks: Sequence[int]) -> str:
    """The task's legend entry. Of many tasks, only a few that are evenly spread have one."""
    most = len(tasks) if len(tasks) <= _MOST_NAMED_TASKS else _SAMPLED_NAMES
    named = (tasks[place - 1] for place in sampled_tasks(len(tasks), most))
    return f"Task {task}" if task in named else ""


def task_line_width(usual: float, tasks: int) -> float:
    """Thinner where there is a line for each of many tasks."""
    return usual if tasks <= _MOST_RULED_TASKS else usual / 2


def faint_lines(lines: Sequence[Line], opacity: float) -> list[Line]:
    """The lines behind a mean: fainter the more they are, and not drawn if they would be a fog."""
    opacity *= min(40 / max(len(lines), 1), 1) ** 0.5 * (len(lines) <= _MOST_FAINT_LINES)
    return [replace(line, width=1, opacity=opacity, markers=False) for line in lines]


def grid(count: int, most_columns: int, first_row: int = 0) -> list[Cell]:
    """Cells for `count` panels, in rows as even as they can be."""
    columns = math.ceil(count / math.ceil(count / most_columns))
    return [Cell(first_row + index // columns, index % columns, columns) for index in range(count)]


def stacked_cells(runs: int, depth: int) -> list[list[Cell]]:
    """For each run, `depth` cells one above the other."""
    return [
        [replace(cell, row=depth * cell.row + level) for level in range(depth)]
        for cell in grid(runs, 3)
    ]


def suits_log(arrays: Sequence[Array]) -> bool:
    return any((array > 0).any() for array in arrays) and not any((a < 0).any() for a in arrays)


def heat_map(
    values: Array, scale: ColourScale, quantity: str, first: tuple[int, int] = (1, 1), **mark: Any
) -> HeatMap:
    """A table whose cells are numbered from `first`, along x and along y."""
    x, y = (
        start + np.arange(float(count)) for start, count in zip(first, values.shape, strict=True)
    )
    return HeatMap(x=x, y=y, values=values, scale=scale, quantity=quantity, **mark)


def diverged_cells(places: Sequence[tuple[int, int]], label: str) -> list[Points]:
    """Crosses on a heat map, where blank cells would look like numbers still to come."""
    if not places:
        return []
    x, y = np.array(places, dtype=np.float64).T
    return [Points(x=x, y=y, symbol="cross", label=label)]


def crosses(x: Array, y: Array, colour: str | None = None) -> list[Points]:
    """Marks the places where the loss is not finite, if there are any."""
    mark = Points(x=x, y=y, symbol="cross", label="Loss not finite", colour=colour)
    return [mark] if len(x) else []


def holes(x: Array, y: Array, values: Array, colour: str | None = None) -> list[Points]:
    """Crosses where a grid has no value."""
    i, j = np.nonzero(~np.isfinite(values))
    return crosses(x[i], y[j], colour)
