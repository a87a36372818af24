"""COLD's queues: within a run, and against accuracy and forgetting across runs."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from labcore.comparison.groups import Group, group_runs
from labcore.comparison.sweeps import is_number, slices, values_of
from labcore.figures.description import Axis, Cell, Figure, Line, Mark, Panel, Points
from labcore.figures.palette import shorten, task_colour
from labcore.figures.parts.axes import (
    grid,
    heat_map,
    step_axis,
    task_axis,
    task_boundaries,
    task_label,
    task_line_width,
)
from labcore.figures.parts.groups import means_finding, numbered_look, spans_decades
from labcore.figures.parts.notes import count_range, divergence_notes, range_finding
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.scales import Array, ColourScale, finite_range, tick_text
from labcore.settings import Choice, setting
from labcore.store.schema.base import Number, Stored
from labcore.store.schema.run import Status

_QUEUE_SERIES = re.compile(r"queue/([1-9][0-9]{0,3})")
_PREFERRED_KEY = "method.V"


class _QueueReport(Stored):
    queues: Annotated[list[Number], Field(min_length=1)]
    """A length for each past task."""


class QueueOptions(Choice):
    lines: bool = setting(
        True, "Draw each step's weights too. Off, the runs' tables stand side by side."
    )


def _past_tasks(run: PlottedRun) -> list[int]:
    matches = map(_QUEUE_SERIES.fullmatch, run.history.series_names())
    return sorted(int(match[1]) for match in matches if match)


@of_training(
    "queues",
    label="COLD's queues",
    description="The weight of each past task, step by step and after each task.",
    settings=QueueOptions,
    order=40,
    applies=lambda run: bool(_past_tasks(run) or run.reports(_QueueReport)),
    series=("queue/[0-9]*",),
    needs="queues",
    hint="The methods 'cold' and 'cold-oracle' keep them from the second task on.",
    instrument=True,
)
def queues(runs: list[PlottedRun], options: QueueOptions) -> Figure:
    tasks = max(2, *(run.task_count for run in runs))
    tables = [_final_lengths(run, tasks) for run in runs]
    scale = ColourScale("Queue Q", 0, finite_range([*tables, np.zeros(1)])[1])
    after = task_axis("After task", "after_task", 2, tasks)
    past = task_axis("Past task", "past_task", 1, tasks - 1, downward=True)
    ends = {
        run: heat_map(table, scale, "queue_at_task_end", (2, 1), decimals=2, run=run.style)
        for run, table in zip(runs, tables, strict=True)
    }
    longest = {run: float(np.nanmax(ends[run].values, initial=0)) for run in runs}
    figure = Figure(
        title="COLD's queues",
        caption="A past task's queue Q grows while its loss stays above its reference, and is "
        "updated at each task's end on the whole memory. Queues that keep growing mean forgetting "
        "that is not being repaid.",
        panels=[
            Panel([ends[run]], after, past, title=run.style.label, cell=cell)
            for run, cell in zip(runs, grid(len(runs), 3), strict=True)
        ],
        heights=({1: 240, 2: 180}.get(len(runs), 140),),
        notes=divergence_notes(runs),
    )
    if not options.lines:
        return replace(figure, finding=range_finding("The longest queue", runs, longest.get))

    panels = []
    for row, run in enumerate(runs):
        is_last, wide = run is runs[-1], Cell(row, 0, columns=3, column_span=2)
        lines = (*task_boundaries([run]), *_queue_lines(run, tasks))
        x, y = step_axis(runs, labelled=is_last), Axis("Weight q", share="queue")
        panels.append(Panel(lines, x, y, title=run.style.label, cell=wide))
        x = after if is_last else replace(after, label="", numbered=False)
        panels.append(
            Panel([ends[run]], x, past, title="Queue at each task's end", cell=Cell(row, 2, 3))
        )
    return replace(
        figure,
        caption=f"{figure.caption} The lines are the weight q that the task gets in each step: by "
        "default its queue as estimated from that step's batch, so a line need not end on the "
        "table's number.",
        panels=panels,
        tile=[[lines] for lines in panels[::2]],
    )


def _final_lengths(run: PlottedRun, tasks: int) -> Array:
    """Indexed by the task just ended, from 2, and the past task, from 1."""
    table = np.full((tasks - 1, tasks - 1), np.nan)
    for task, report in run.reports(_QueueReport).items():
        earlier = numbers(report.queues[: task - 1])
        table[task - 2, : len(earlier)] = earlier
    return table


def _queue_lines(run: PlottedRun, tasks: int) -> Iterator[Line]:
    for task in _past_tasks(run):
        steps, values = run.series(f"queue/{task}")
        yield Line(
            x=steps,
            y=values,
            quantity="queue",
            run=run.style,
            label=task_label(task, range(1, tasks)),
            colour=task_colour(task, tasks - 1),
            width=task_line_width(1.4, tasks),
            details={"past_task": task},
        )


@of_training(
    "frontier",
    label="Accuracy against forgetting",
    description="What a sweep of V, or of any other key, does to accuracy, forgetting and queues.",
    order=39,
    applies=lambda run: bool(run.reports(_QueueReport)) and run.folder.status is Status.FINISHED,
    needs="finished runs with queues",
    hint="The preset 'cold-frontier' trains several.",
    fewest=2,
)
def frontier(runs: list[PlottedRun]) -> Figure:
    groups = group_runs(run.folder for run in runs)
    validated = all(run.folder.state().results.validation for run in runs)
    by_id = {run.folder.id: _scores(run, validated) for run in runs}
    scores = {group: numbers([by_id[folder.id] for folder in group.runs]) for group in groups}
    # A point is a group of seeds, and the points of a curve differ in `along` alone.
    along = _axis_key(groups)
    curves, _ = slices(groups, [along] if along else [])

    trade_off: list[Mark] = []
    lengths: list[Mark] = []
    for index, (name, members) in enumerate(curves.items()):
        places = {group: group.config[along] if along else index for group in members}
        members = sorted(members, key=places.__getitem__)
        x = numbers([places[group] for group in members])
        forgetting, accuracy, queue = np.array([scores[group].mean(0) for group in members]).T
        across, up, queue_error = np.array([_deviation(scores[group]) for group in members]).T
        look = numbered_look(index, name)
        details = {"curve": name, "runs": numbers([len(group.runs) for group in members])}
        names = [
            f"{_key_name(along)} = {tick_text(at)}" if along else shorten(name, 30) for at in x
        ]
        trade_off += [
            Line(
                x=forgetting,
                y=accuracy,
                error=up if np.isfinite(up).any() else None,
                quantity="last_accuracy",
                details=details | {"forgetting_error": across} | ({along: x} if along else {}),
                **look,
            ),
            *(
                Line(x=numbers([f - e, f + e]), y=numbers([a, a]), width=1, colour=look["colour"])
                for f, a, e in zip(forgetting, accuracy, across, strict=True)
                if e > 0
            ),
            Points(x=forgetting, y=accuracy, names=tuple(names), **look),
        ]
        lengths.append(
            Line(
                x=x,
                y=queue,
                error=queue_error if np.isfinite(queue_error).any() else None,
                markers=True,
                quantity="mean_queue",
                details=details,
                **look,
            )
        )

    lost, swept = (
        Axis("Forgetting (points)", "forgetting"),
        _swept_axis(along, groups, list(curves)),
    )
    split = "validation" if validated else "test"
    return Figure(
        title="Accuracy against forgetting",
        caption="Up and to the left is better. The mean queue is over every past task at every "
        "task's end. A larger V favours the new task, so it should lengthen the queues and move "
        "a point to the right.",
        panels=(
            Panel(trade_off, lost, Axis("Last accuracy (%)"), cell=Cell(0, 0, 2)),
            Panel(lengths, swept, Axis("Mean queue"), cell=Cell(0, 1, 2)),
        ),
        heights=(300,),
        finding=means_finding(groups, "forgetting", "Forgetting runs", split),
        notes=(f"Scores on the {split} split. {_averaging(groups)}", *_repeats(groups)),
    )


def _axis_key(groups: list[Group]) -> str:
    """A number that every group has and that differs between them; empty if there is none."""
    keys = [
        key
        for key in groups[0].config
        if all(key in group.config and is_number(group.config[key]) for group in groups)
        and len(values_of(groups, key)) > 1
    ]
    return _PREFERRED_KEY if _PREFERRED_KEY in keys else next(iter(keys), "")


def _key_name(key: str) -> str:
    return key.partition(".")[2]


def _swept_axis(along: str, groups: list[Group], curves: list[str]) -> Axis:
    if not along:
        ticks = tuple((place, shorten(name, 20)) for place, name in enumerate(curves))
        return Axis(limits=(-0.5, len(curves) - 0.5), ticks=ticks)
    return Axis(_key_name(along), along, log=spans_decades(values_of(groups, along)))


def _scores(run: PlottedRun, validated: bool) -> tuple[Number, Number, float]:
    """Its forgetting, its last accuracy and its mean queue."""
    results = run.folder.state().results
    scores = results.validation if validated and results.validation else results
    lengths = [length for report in run.reports(_QueueReport).values() for length in report.queues]
    return scores.forgetting, scores.last_accuracy, numbers(lengths).mean()


def _deviation(scores: Array) -> Array:
    return scores.std(0, ddof=1) if len(scores) > 1 else np.full(scores.shape[1], np.nan)


def _averaging(groups: list[Group]) -> str:
    many = count_range(len(group.runs) for group in groups)
    if many == "1":
        return "Each point is one run."
    return f"A point is the mean of {many} runs that differ only in seed, ± a standard deviation."


def _repeats(groups: list[Group]) -> tuple[str, ...]:
    count = sum(len(group.repeats) for group in groups)
    return (f"Runs left out as repeats of another's settings and seed: {count}.",) if count else ()
