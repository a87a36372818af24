"""Test accuracy: of each task over training, and the accuracy matrix."""

from dataclasses import replace

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Figure, HeatMap, Line, Panel
from labcore.figures.parts import (
    diverged_cells,
    divergence_notes,
    grid,
    step_axis,
    task_axis,
    task_boundaries,
)
from labcore.figures.scales import Array, ColourScale
from labcore.figures.sources import Source, numbers, of_training

_MOST_TASK_PANELS = 10
_MOST_MARKERS = 12
_SCALE = ColourScale("Accuracy (%)", 0, 100)
_PERCENT = Axis(
    "Accuracy (%)",
    limits=(-4, 104),
    share="accuracy",
    ticks=tuple((value, str(value)) for value in range(0, 101, 25)),
)


@registry.register(
    "figure",
    "accuracy",
    label="Accuracy",
    description="Each task's test accuracy over training, and the accuracy matrix.",
    order=50,
)
@of_training(
    lambda source: bool(source.history.events("evaluation")),
    needs="evaluations",
    cure="Wait until the first task has been evaluated.",
)
def accuracy(sources: list[Source]) -> Figure:
    tasks = max(source.task_count for source in sources)
    if tasks <= _MOST_TASK_PANELS:
        curves, reading = _panel_per_task(sources, tasks), "Each upper panel follows one task's"
        heights = (150,) * (curves[-1].cell.row + 1)
    else:
        curves = [_all_tasks_panel(sources)]
        reading = "Bold lines are the mean over the tasks seen; each faint line is one task's"
        heights = (240,)

    cells = grid(len(sources), 3 if tasks <= _MOST_TASK_PANELS else 2, first_row=len(heights))
    matrices = []
    for source, cell in zip(sources, cells, strict=True):
        count = source.task_count
        places = np.arange(1.0, count + 1)
        heat_map = HeatMap(
            x=places,
            y=places,
            values=accuracy_matrix(source).T,
            scale=_SCALE,
            quantity="accuracy_matrix",
            run=source.style,
        )
        x = task_axis("Tested on task", "task", 1, count)
        y = task_axis("After task", "after_task", 1, count, downward=True)
        marks = (heat_map, *diverged_cells(_never_reached(source), "Diverged"))
        matrices.append(Panel(marks, x, y, title=source.style.label, cell=cell))
    matrix_height = int(np.clip(22 * tasks, 170, 380))
    return Figure(
        title="Accuracy",
        caption=f"{reading} test accuracy, and a fall after its own training is forgetting. In a "
        "matrix, the diagonal is each task just learnt, and reading down a column shows what is "
        "left of it.",
        panels=(*curves, *matrices),
        row_heights=heights + (matrix_height,) * (cells[-1].row - cells[0].row + 1),
        notes=divergence_notes(sources),
    )


def accuracy_matrix(source: Source) -> Array:
    """Indexed by the task just ended and the task tested; NaN where there is no number."""
    ended = {event["task"] for event in source.history.events("task_end")}
    latest = {event["task"]: event["accuracy"] for event in source.history.events("evaluation")}
    matrix = np.full((source.task_count, source.task_count), np.nan)
    for task in ended & latest.keys():
        matrix[task - 1, : len(latest[task])] = numbers(latest[task])
    return matrix


def _never_reached(source: Source) -> list[tuple[int, int]]:
    """The matrix's cells that a diverged run will not fill: the task tested, and that ended."""
    if source.run.status != "diverged":
        return []
    lost = range(len(source.history.events("task_end")) + 1, source.task_count + 1)
    return [(tested, ended) for ended in lost for tested in range(1, ended + 1)]


def _task_line(source: Source, task: int) -> Line:
    evaluations = source.history.events("evaluation")
    events = [event for event in evaluations if len(event["accuracy"]) >= task]
    scored = {
        name: numbers([event[name][task - 1] for event in events])
        for name in ("accuracy", "class_incremental", "task_incremental")
    }
    return Line(
        x=numbers([event["step"] for event in events]),
        y=scored.pop("accuracy"),
        quantity="accuracy",
        width=1.8,
        markers=len(evaluations) <= _MOST_MARKERS,
        details={"task": task, **scored},
        **source.look,
    )


def _panel_per_task(sources: list[Source], tasks: int) -> list[Panel]:
    cells = grid(tasks, 5)
    boundaries = task_boundaries(sources)
    return [
        Panel(
            (*boundaries, *(_task_line(source, task) for source in sources)),
            step_axis(sources, labelled=task + cell.columns > tasks),
            replace(_PERCENT, label="", numbered=False) if cell.column else _PERCENT,
            title=f"Task {task}",
            cell=cell,
        )
        for task, cell in enumerate(cells, 1)
    ]


def _all_tasks_panel(sources: list[Source]) -> Panel:
    faint = [
        replace(_task_line(source, task), width=1, opacity=0.25, markers=False)
        for source in sources
        for task in range(1, len(source.task_starts()) + 1)
    ]
    means = []
    for source in sources:
        events = [event for event in source.history.events("evaluation") if event["accuracy"]]
        steps = numbers([event["step"] for event in events])
        mean = numbers([numbers(event["accuracy"]).mean() for event in events])
        markers = len(events) <= _MOST_MARKERS
        means.append(Line(x=steps, y=mean, quantity="task_mean", markers=markers, **source.look))
    marks = (*task_boundaries(sources, named=True), *faint, *means)
    return Panel(marks, step_axis(sources), _PERCENT)
