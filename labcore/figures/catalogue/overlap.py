"""How far the tasks' sharpest directions and gradients coincide, pair by pair."""

from collections.abc import Iterator

import numpy as np

from labcore.figures.description import Cell, Figure, Panel
from labcore.figures.parts.axes import heat_map, stacked_cells, task_axis
from labcore.figures.parts.notes import (
    count_range,
    for_each,
    run_notes,
    stored_text,
    subscripted,
    what_was_measured,
)
from labcore.figures.plotted_run import AnalysedRun, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import ColourScale
from labcore.store.schema.analyses import OverlapResult

_SHARE = ColourScale("Overlap or share", 0, 1)
_COSINE = ColourScale(
    "Cosine", -1, 1, colours=("#B35806", "#FDB863", "#F7F7F7", "#92C5DE", "#0571B0")
)
# Each table's field, its title, its axes' labels and its scale.
_TABLES = (
    ("overlaps", "Overlap", "Task", "Task", _SHARE),
    ("gradient_shares", "Gradient's share", "Gradient of task", "Directions of task", _SHARE),
    ("cosines", "Gradients' cosine", "Task", "Task", _COSINE),
)
_MOST_NUMBERED = 10
# Below this overlap of a task with itself, its directions are more of the sample than of the task.
_NOISY = 0.5


@of_analysis(
    "overlap",
    kind="overlap",
    command="measure overlap",
    label="Overlap of tasks",
    description="For each pair of tasks, how far their sharp directions and gradients coincide.",
    order=76,
)
def overlap(runs: list[AnalysedRun[OverlapResult]]) -> Figure:
    alone = len(runs) == 1
    places = [[Cell(0, column, 3) for column in range(3)]] if alone else stacked_cells(len(runs), 3)
    panels = []
    for run, cells in zip(runs, places, strict=True):
        count = len(run.result.tasks)
        for (key, title, across, down, scale), cell in zip(_TABLES, cells, strict=True):
            table = heat_map(
                numbers(getattr(run.result, key)).T,
                scale,
                key,
                run=run.style,
                decimals=2 if count <= _MOST_NUMBERED else None,
                details=run.details(),
            )
            x = task_axis(across, "other_task", 1, count)
            y = task_axis(down, "task", 1, count, downward=True)
            named = f"{title}: {run.style.label}" if cell is cells[0] and not alone else title
            panels.append(Panel([table], x, y, title=named, cell=cell))
    top = count_range(run.result.top for run in runs)
    return Figure(
        title="Overlap of tasks",
        caption="The overlap is 1 where two tasks' losses are sharp in the same directions, and 0 "
        "where those are at right angles. A gradient with a large share in another task's sharp "
        "directions soon raises that task's loss, and so does a negative cosine. Each diagonal "
        "compares two disjoint samples of one task, and shows what noise allows.",
        panels=panels,
        heights=(230 if alone else 190,),
        finding=f"The mean overlap of two tasks' top {top} directions is {for_each(runs, _mean)}.",
        cautions=run_notes(runs, _doubts),
        notes=run_notes(runs, what_was_measured, _chance),
    )


def _mean(run: AnalysedRun[OverlapResult]) -> str:
    overlaps = numbers(run.result.overlaps)
    between = overlaps[np.triu_indices(len(overlaps), 1)]
    if not len(between):
        return "still to be measured"
    return (
        f"{stored_text(between.mean())} (within a task, {stored_text(overlaps.diagonal().mean())})"
    )


def _chance(run: AnalysedRun[OverlapResult]) -> str:
    return f"Random directions would have an overlap of {stored_text(run.result.random_overlap)}."


def _doubts(run: AnalysedRun[OverlapResult]) -> Iterator[str]:
    result = run.result

    def tasks_where(flags: object) -> str:
        tasks = [str(task) for task in np.array(result.tasks)[np.array(flags, dtype=bool)]]
        if len(tasks) > _MOST_NUMBERED:
            return f"{len(tasks)} of {len(result.tasks)} tasks"
        return f"task{'s' * (len(tasks) > 1)} {', '.join(tasks)}" if tasks else ""

    if close := tasks_where(np.logical_not(result.separated)):
        last, following = (subscripted("λ", result.top + more) for more in (0, 1))
        yield (
            f"{last} ≈ {following} for {close}, so which directions are the sharpest is ill "
            "defined there. Try another top."
        )
    if noisy := tasks_where(numbers(result.overlaps).diagonal() < _NOISY):
        yield f"A task overlaps itself by less than {_NOISY} for {noisy}. Raise samples."
    if unsure := tasks_where(np.logical_not(result.converged)):
        yield f"The eigenvectors of {unsure} did not converge."
    if np.isnan(numbers(result.cosines)).any():
        yield "A blank cell is of a gradient that is zero, and so has no direction."
