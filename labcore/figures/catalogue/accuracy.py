"""Test accuracy: of each task over training, and the accuracy matrix."""

from dataclasses import replace

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Figure, HeatMap, Line, Panel
from labcore.figures.parts.axes import diverged_cells, grid, step_axis, task_axis, task_boundaries
from labcore.figures.parts.notes import divergence_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.scales import Array, ColourScale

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
    lambda run: bool(run.history.events("evaluation")),
    needs="evaluations",
    hint="Wait until the first task has been evaluated.",
)
def accuracy(runs: list[PlottedRun]) -> Figure:
    tasks = max(run.task_count for run in runs)
    if tasks <= _MOST_TASK_PANELS:
        curves, reading = _panel_per_task(runs, tasks), "Each upper panel follows one task's"
        heights = (150,) * (curves[-1].cell.row + 1)
    else:
        curves = [_all_tasks_panel(runs)]
        reading = "Bold lines are the mean over the tasks seen; each faint line is one task's"
        heights = (240,)

    cells = grid(len(runs), 3 if tasks <= _MOST_TASK_PANELS else 2, first_row=len(heights))
    matrices = []
    for run, cell in zip(runs, cells, strict=True):
        count = run.task_count
        places = np.arange(1.0, count + 1)
        heat_map = HeatMap(
            x=places,
            y=places,
            values=accuracy_matrix(run).T,
            scale=_SCALE,
            quantity="accuracy_matrix",
            run=run.style,
        )
        x = task_axis("Tested on task", "task", 1, count)
        y = task_axis("After task", "after_task", 1, count, downward=True)
        marks = (heat_map, *diverged_cells(_never_reached(run), "Diverged"))
        matrices.append(Panel(marks, x, y, title=run.style.label, cell=cell))
    matrix_height = int(np.clip(22 * tasks, 170, 380))
    return Figure(
        title="Accuracy",
        caption=f"{reading} test accuracy, and a fall after its own training is forgetting. In a "
        "matrix, the diagonal is each task just learnt, and reading down a column shows what is "
        "left of it.",
        panels=(*curves, *matrices),
        row_heights=heights + (matrix_height,) * (cells[-1].row - cells[0].row + 1),
        notes=divergence_notes(runs),
    )


def accuracy_matrix(run: PlottedRun) -> Array:
    """Indexed by the task just ended and the task tested; NaN where there is no number."""
    ended = {event["task"] for event in run.history.events("task_end")}
    latest = {event["task"]: event["accuracy"] for event in run.history.events("evaluation")}
    matrix = np.full((run.task_count, run.task_count), np.nan)
    for task in ended & latest.keys():
        matrix[task - 1, : len(latest[task])] = numbers(latest[task])
    return matrix


def _never_reached(run: PlottedRun) -> list[tuple[int, int]]:
    """The matrix's cells that a diverged run will not fill: the task tested, and that ended."""
    if run.folder.status != "diverged":
        return []
    lost = range(len(run.history.events("task_end")) + 1, run.task_count + 1)
    return [(tested, ended) for ended in lost for tested in range(1, ended + 1)]


def _task_line(run: PlottedRun, task: int) -> Line:
    evaluations = run.history.events("evaluation")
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
        **run.look,
    )


def _panel_per_task(runs: list[PlottedRun], tasks: int) -> list[Panel]:
    cells = grid(tasks, 5)
    boundaries = task_boundaries(runs)
    return [
        Panel(
            (*boundaries, *(_task_line(run, task) for run in runs)),
            step_axis(runs, labelled=task + cell.columns > tasks),
            replace(_PERCENT, label="", numbered=False) if cell.column else _PERCENT,
            title=f"Task {task}",
            cell=cell,
        )
        for task, cell in enumerate(cells, 1)
    ]


def _all_tasks_panel(runs: list[PlottedRun]) -> Panel:
    faint = [
        replace(_task_line(run, task), width=1, opacity=0.25, markers=False)
        for run in runs
        for task in range(1, len(run.task_starts()) + 1)
    ]
    means = []
    for run in runs:
        events = [event for event in run.history.events("evaluation") if event["accuracy"]]
        steps = numbers([event["step"] for event in events])
        mean = numbers([numbers(event["accuracy"]).mean() for event in events])
        markers = len(events) <= _MOST_MARKERS
        means.append(Line(x=steps, y=mean, quantity="task_mean", markers=markers, **run.look))
    marks = (*task_boundaries(runs, named=True), *faint, *means)
    return Panel(marks, step_axis(runs), _PERCENT)
