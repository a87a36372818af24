"""Loss and accuracy on the straight line between two checkpoints, with the barrier."""

from dataclasses import replace

import numpy as np

from labcore.figures.description import Axis, Figure, Line, Mark, Panel, Points
from labcore.figures.palette import ALERT, NEUTRAL, task_colour
from labcore.figures.parts.axes import crosses, grid, stacked_cells, task_label, task_line_width
from labcore.figures.parts.notes import (
    holes_note,
    range_finding,
    run_notes,
    stored_text,
    what_was_measured,
)
from labcore.figures.plotted_run import (
    MEASURE_LABELS,
    AnalysedRun,
    Measure,
    heights,
    number,
    numbers,
)
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import value_text
from labcore.store.schema.analyses import InterpolationResult, LineCurves


@of_analysis(
    "interpolation",
    kind="interpolation",
    command="surface --plane line",
    variant_of="surface",
    label="Line between checkpoints",
    description="Each task's loss and accuracy between two checkpoints, with the barrier.",
    order=70,
)
def interpolation(runs: list[AnalysedRun[InterpolationResult]]) -> Figure:
    alone = len(runs) == 1
    places = [grid(2, 2)] if alone else stacked_cells(len(runs), 2)
    tasks = max(run.task_count for run in runs)
    panels = []
    for run, (first, second) in zip(runs, places, strict=True):
        loss = (*_curves(run, "loss", tasks), *_barrier(run))
        accuracy = _curves(run, "accuracy", tasks)
        labels = {key: text if first.column == 0 else "" for key, text in MEASURE_LABELS.items()}
        percent = Axis(labels["accuracy"], limits=(-3, 103))
        height, title = Axis(labels["loss"], share="loss"), run.style.label
        panels.append(Panel(loss, _axis(run, alone), height, title=title, cell=first))
        panels.append(Panel(accuracy, _axis(run, True), percent, cell=second))
    return Figure(
        title="Line between checkpoints",
        caption="The weights move in a straight line from one checkpoint (0) to another (1). The "
        "barrier is the most that the loss over all tasks rises above the dashed chord between "
        "its ends: near 0, no ridge parts the two. A task whose loss climbs from left to right is "
        "one that the second checkpoint does worse.",
        panels=panels,
        heights=(280,) if alone else (210, 150),
        finding=range_finding("The barrier in loss", runs, lambda run: run.result.barrier),
        cautions=run_notes(runs, lambda run: holes_note(numbers(run.result.losses))),
        notes=run_notes(runs, what_was_measured, _statement),
    )


def _checkpoint_name(task: int) -> str:
    return f"after task {task}" if task else "start"


def _axis(run: AnalysedRun[InterpolationResult], labelled: bool) -> Axis:
    result = run.result
    start = _checkpoint_name(result.from_task)
    start += f" of …{result.from_run[-6:]}" if result.from_run else ""
    label = f"0: {start}; 1: {_checkpoint_name(result.to_task)}" if labelled else ""
    return Axis(label, "x", limits=(-0.03, 1.03), share="line", numbered=labelled)


def _curves(
    run: AnalysedRun[InterpolationResult], measure: Measure, tasks: int
) -> tuple[Line, ...]:
    result = run.result

    def curve(curves: LineCurves, task: int | str) -> Line:
        barrier = curves.barrier if measure == "loss" else curves.accuracy_barrier
        return Line(
            x=numbers(result.x),
            y=heights(measure, curves.losses, curves.accuracies),
            quantity=measure,
            run=run.style,
            details=run.details(task=task, barrier=number(barrier)),
        )

    shown, lines = [entry.task for entry in result.tasks], []
    width = task_line_width(1.5, len(shown))
    for entry in result.tasks:
        colour, label = task_colour(entry.task, tasks), task_label(entry.task, shown)
        lines.append(replace(curve(entry, entry.task), width=width, colour=colour, label=label))
    return (*lines, replace(curve(result, "all"), width=3, label="All tasks"))


def _barrier(run: AnalysedRun[InterpolationResult]) -> tuple[Mark, ...]:
    x, losses = numbers(run.result.x), numbers(run.result.losses)
    if len(lost := x[~np.isfinite(losses)]):
        return tuple(crosses(lost, np.zeros_like(lost)))
    chord = Line(
        x=x[[0, -1]], y=losses[[0, -1]], colour=NEUTRAL, dash="dash", width=1.4, label="Chord"
    )
    height, at = number(run.result.barrier), number(run.result.barrier_at)
    if not height > 0:
        return (chord,)
    top, name = np.interp(at, x, losses), f"barrier {value_text(height)}"
    return (
        chord,
        Line(x=numbers([at, at]), y=numbers([top - height, top]), width=1.2),
        Points(x=numbers([at]), y=numbers([top]), colour=ALERT, names=(name,)),
    )


def _statement(run: AnalysedRun[InterpolationResult]) -> str:
    result = run.result
    length = f"The line is {stored_text(result.length)} long."
    if result.barrier is None or result.barrier_at is None:
        return f"The barrier is unknown. {length}"
    if not result.barrier > 0:
        return f"Barrier 0: the loss never rises above the chord. {length}"
    return f"Barrier {value_text(result.barrier)}, at {result.barrier_at:.3g}. {length}"
