"""Test accuracy: of each task over training, as a matrix, and on old tasks against the new."""

from dataclasses import replace
from functools import partial

import numpy as np

from labcore.figures.description import Axis, Cell, Figure, Line, Panel
from labcore.figures.parts.axes import (
    diverged_cells,
    faint_lines,
    grid,
    heat_map,
    task_axis,
)
from labcore.figures.parts.clock import Clock
from labcore.figures.parts.notes import divergence_notes
from labcore.figures.parts.time_axis import UnitOptions, along_time
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.scales import Array, ColourScale
from labcore.store.derived.scores import has_one_class_task
from labcore.store.schema.events import Evaluation
from labcore.store.schema.run import Status

_MOST_TASK_PANELS = 10
_MOST_MARKERS = 12
_SCALE = ColourScale("Accuracy (%)", 0, 100)
_PERCENT = Axis(
    "Accuracy (%)",
    limits=(-4, 104),
    share="accuracy",
    ticks=tuple((value, str(value)) for value in range(0, 101, 25)),
)


@of_training(
    "accuracy",
    label="Accuracy",
    description="Each task's test accuracy over training, and the accuracy matrix.",
    settings=UnitOptions,
    order=50,
    applies=lambda run: bool(run.history.events(Evaluation)),
    needs="evaluations",
    hint="Wait until the first task has been evaluated.",
)
@along_time
def accuracy(runs: list[PlottedRun], options: UnitOptions) -> Figure:
    tasks = max(run.task_count for run in runs)
    overall = _all_tasks_panel(runs)
    if tasks <= _MOST_TASK_PANELS:
        curves, reading = _panel_per_task(runs, tasks), "Each upper panel follows one task's"
        row_heights = (150,) * (curves[-1].cell.row + 1)
    else:
        curves = [overall]
        reading = "Bold lines are the mean over the tasks seen; each faint line is one task's"
        if not overall.marks_of(Line)[0].opacity:
            reading = "Each line is the mean, over the tasks seen, of the"
        row_heights = (240,)

    large = tasks > _MOST_TASK_PANELS and len(runs) <= 4
    cells = grid(len(runs), 2 if large else 3, first_row=len(row_heights))
    matrices = []
    for run, cell in zip(runs, cells, strict=True):
        count = run.task_count
        matrix = heat_map(_accuracy_matrix(run).T, _SCALE, "accuracy_matrix", run=run.style)
        x = task_axis("Tested on task", "task", 1, count)
        y = task_axis("After task", "after_task", 1, count, downward=True)
        marks = (matrix, *diverged_cells(_never_reached(run), "Diverged"))
        matrices.append(Panel(marks, x, y, title=run.style.label, cell=cell))
    matrix_height = int(np.clip(22 * tasks, 170, 380 if large else 220))
    return Figure(
        title="Accuracy",
        caption=f"{reading} test accuracy, and a fall after its own training is forgetting. In a "
        "matrix, the diagonal is each task just learnt, and reading down a column shows what is "
        "left of it.",
        panels=(*curves, *matrices),
        heights=row_heights + (matrix_height,) * len({cell.row for cell in cells}),
        notes=divergence_notes(runs),
        tile=[[_means_only(overall) if len(runs) > 1 else overall]],
    )


def _accuracy_matrix(run: PlottedRun) -> Array:
    """Indexed by the task just ended and the task tested; NaN where there is no number."""
    latest = {event.task: event.accuracy for event in run.history.events(Evaluation)}
    matrix = np.full((run.task_count, run.task_count), np.nan)
    for task in latest.keys() & run.ended_tasks():
        matrix[task - 1, :task] = latest[task]
    return matrix


def _never_reached(run: PlottedRun) -> list[tuple[int, int]]:
    """The matrix's cells that a diverged run will not fill: the task tested, and that ended."""
    if run.folder.status is not Status.DIVERGED:
        return []
    lost = range(len(run.ended_tasks()) + 1, run.task_count + 1)
    return [(tested, ended) for ended in lost for tested in range(1, ended + 1)]


def _task_line(run: PlottedRun, task: int, clock: Clock) -> Line:
    evaluations = run.history.events(Evaluation)
    events = [event for event in evaluations if event.task >= task]
    kinds = ["class_incremental"]
    if not has_one_class_task(run.folder.manifest.tasks):
        kinds.append("task_incremental")
    return Line(
        x=clock.of(run, events),
        y=numbers([event.accuracy[task - 1] for event in events]),
        quantity="accuracy",
        width=1.8,
        markers=len(evaluations) <= _MOST_MARKERS,
        details={
            "task": task,
            **{kind: numbers([getattr(e, kind)[task - 1] for e in events]) for kind in kinds},
        },
        **run.look,
    )


def _panel_per_task(runs: list[PlottedRun], tasks: int) -> list[Panel]:
    cells, clock = grid(tasks, 5), Clock(runs)
    boundaries = clock.boundaries()
    return [
        Panel(
            (*boundaries, *(_task_line(run, task, clock) for run in runs)),
            clock.axis(labelled=task + cell.columns > tasks),
            replace(_PERCENT, label="", numbered=False) if cell.column else _PERCENT,
            title=f"Task {task}",
            cell=cell,
        )
        for task, cell in enumerate(cells, 1)
    ]


def _all_tasks_panel(runs: list[PlottedRun]) -> Panel:
    clock = Clock(runs)
    each = [
        _task_line(run, task, clock)
        for run in runs
        for task in range(1, len(run.task_starts()) + 1)
    ]
    bold = []
    for run in runs:
        events = run.history.events(Evaluation)
        steps = clock.of(run, events)
        mean = numbers([numbers(event.accuracy).mean() for event in events])
        markers = len(events) <= _MOST_MARKERS
        bold.append(Line(x=steps, y=mean, quantity="task_mean", markers=markers, **run.look))
    marks = (*clock.boundaries(named=True), *faint_lines(each, 0.25), *bold)
    return Panel(marks, clock.axis(), _PERCENT)


def _means_only(panel: Panel) -> Panel:
    marks = [mark for mark in panel.marks if mark.quantity != "accuracy"]
    return replace(panel, marks=marks, y=replace(panel.y, label="Mean of tasks seen (%)"))


@of_training(
    "old-and-new",
    label="Old against new",
    description="Accuracy on the old tasks and on the new one, after each task.",
    order=55,
    applies=lambda run: len(run.ended_tasks()) > 1,
    needs="old tasks",
    hint="Wait until the second task has ended.",
)
def old_and_new(runs: list[PlottedRun]) -> Figure:
    x = task_axis("After task", "after_task", 2, max(run.task_count for run in runs))
    y = Axis("Accuracy (%)", limits=(-4, 104), share="accuracy")
    old, new = zip(*map(_old_and_new_lines, runs), strict=True)
    return Figure(
        title="Old against new",
        caption="A method that does well on the earlier tasks is stable, and one that does well "
        "on the task just learnt is plastic. Most gain one at the cost of the other.",
        panels=(
            Panel(old, x, y, title="All earlier tasks", cell=Cell(0, 0, 2)),
            Panel(new, x, y, title="The task just learnt", cell=Cell(0, 1, 2)),
        ),
        heights=(200,),
        notes=divergence_notes(runs),
    )


def _old_and_new_lines(run: PlottedRun) -> tuple[Line, Line]:
    matrix, sizes = _accuracy_matrix(run), [task.test_size for task in run.folder.manifest.tasks]

    def old_accuracy(after: int) -> float:
        """Over the old tasks' samples, so it is unknown without the number that each has."""
        weights = sizes[: after - 1]
        if len(weights) < after - 1 or not any(weights):
            return np.nan
        return np.average(matrix[after - 1, : after - 1], weights=numbers(weights))

    ended = [task for task in run.ended_tasks() if task > 1]
    line = partial(Line, x=numbers(ended), markers=True, **run.look)
    return (
        line(y=numbers([old_accuracy(task) for task in ended]), quantity="old_task_accuracy"),
        line(y=numbers([matrix[t - 1, t - 1] for t in ended]), quantity="new_task_accuracy"),
    )
