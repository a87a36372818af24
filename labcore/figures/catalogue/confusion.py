"""The confusion matrix with its tasks' blocks, and each class's accuracy."""

from collections.abc import Iterator

import numpy as np

from labcore.figures.description import Axis, Bars, Cell, Figure, Line, Mark, Panel
from labcore.figures.palette import ALERT, shorten
from labcore.figures.parts.axes import grid, heat_map, stacked_cells
from labcore.figures.parts.notes import for_each, run_notes, what_was_measured
from labcore.figures.plotted_run import AnalysedRun, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import ColourScale, task_ticks
from labcore.store.schema.events import Evaluation
from labcore.store.schema.representations import ConfusionResult

Run = AnalysedRun[ConfusionResult]
# It darkens early, since one class's errors are spread over many cells.
_BLUES = ("#FFFFFF", "#9ECAE1", "#6BAED6", "#4292C6", "#2171B5", "#135FA7", "#08478D", "#08306B")
_SCALE = ColourScale("Share of the class (%)", 0, 100, colours=_BLUES)
_MOST_NAMED = 20
_MOST_SQUARES = 25  # more would hide the diagonal


@of_analysis(
    "confusion",
    kind="confusion",
    command="measure confusion",
    label="Confusion",
    description="Which class each class is taken for, and the accuracy of each.",
    order=77,
)
def confusion(runs: list[Run]) -> Figure:
    alone = len(runs) == 1
    places = [grid(2, 2)] if alone else stacked_cells(len(runs), 2)
    panels = [
        panel
        for run, (first, second) in zip(runs, places, strict=True)
        for panel in (_matrix(run, first), _accuracies(run, second))
    ]
    squares = ", and a square outlines each task's" * any(p.marks_of(Line) for p in panels)
    return Figure(
        title="Confusion",
        caption="A row shows what one class's samples were taken for, so the diagonal is right. "
        f"Classes stand in the order learnt{squares}. "
        "Dark columns at the right mean that the head favours the newest classes.",
        panels=panels,
        heights=(380,) if alone else (270, 110),
        finding=_finding(runs),
        cautions=run_notes(runs, _disagreement),
        notes=run_notes(runs, what_was_measured, _told),
    )


def _class_axis(run: Run, label: str, column: str, downward: bool = False) -> Axis:
    names = run.result.classes
    ticks = task_ticks(0, len(names) - 1)
    if len(names) <= _MOST_NAMED:
        ticks = tuple((row, shorten(name, 16)) for row, name in enumerate(names))
    low, high = -0.5, len(names) - 0.5
    return Axis(label, column, limits=(high, low) if downward else (low, high), ticks=ticks)


def _matrix(run: Run, cell: Cell) -> Panel:
    counts, names = numbers(run.result.counts), np.array(run.result.classes)
    totals = counts.sum(1, keepdims=True)
    shares = 100 * counts / np.where(totals > 0, totals, np.nan)
    predicted, true = np.meshgrid(names, names, indexing="ij")
    cells = heat_map(
        shares.T,
        _SCALE,
        "share",
        first=(0, 0),
        run=run.style,
        decimals=0 if len(names) <= _MOST_NAMED else None,
        details=run.details(count=counts.T, true_name=true, predicted_name=predicted),
    )
    x = _class_axis(run, "Predicted class", "predicted")
    y = _class_axis(run, "True class", "true", downward=True)
    return Panel((cells, *_blocks(run)), x, y, title=run.style.label, cell=cell)


def _blocks(run: Run) -> Iterator[Mark]:
    """A square for each unbroken stretch of a task's classes, unless all tasks have the same."""
    owned = {tuple(task.classes) for task in run.result.tasks if task.classes}
    for classes in sorted(owned) if 1 < len(owned) <= _MOST_SQUARES else ():
        for rows in np.split(classes, np.flatnonzero(np.diff(classes) != 1) + 1):
            low, high = rows[0] - 0.5, rows[-1] + 0.5
            x, y = numbers([[low, high, high, low, low], [low, low, high, high, low]])
            yield Line(x=x, y=y, width=0.9, colour=ALERT)


def _accuracies(run: Run, cell: Cell) -> Panel:
    result = run.result
    bars = Bars(
        x=np.arange(float(len(result.classes))),
        y=numbers(result.class_accuracy),
        colour=run.style.colour,
        run=run.style,
        quantity="class_accuracy",
        details=run.details(true_name=np.array(result.classes)),
    )
    up = Axis("Accuracy (%)", limits=(0, 110), ticks=tuple((v, str(v)) for v in (0, 50, 100)))
    return Panel([bars], _class_axis(run, "Class", "true"), up, cell=cell)


def _finding(runs: list[Run]) -> str:
    if all(map(_has_new_classes, runs)):
        return (
            f"Of the old tasks' errors, the newest task's classes take {for_each(runs, _newest)}, "
            f"where an even spread would give them {for_each(runs, _even)}."
        )
    return f"The commonest error is {for_each(runs, _commonest)}."


def _has_new_classes(run: Run) -> bool:
    *old, newest = run.result.tasks
    apart = set(newest.classes).isdisjoint(row for task in old for row in task.classes)
    return apart and any(task.errors for task in old) and not run.result.task_aware


def _newest(run: Run) -> str:
    old = run.result.tasks[:-1]
    return f"{sum(task.errors_to_newest for task in old) / sum(task.errors for task in old):.0%}"


def _even(run: Run) -> str:
    return f"{len(run.result.tasks[-1].classes) / max(len(run.result.classes) - 1, 1):.0%}"


def _commonest(run: Run) -> str:
    counts, names = numbers(run.result.counts), run.result.classes
    errors = counts - np.diag(np.diag(counts))
    if not errors.any():
        return "none"
    true, predicted = divmod(int(errors.argmax()), len(names))
    return (
        f"class {names[true]} taken for {names[predicted]} "
        f"({errors[true, predicted]:,.0f} of its {counts[true].sum():,.0f} samples)"
    )


def _told(run: Run) -> str:
    told = "Each sample is predicted among its own task's classes, as the run was told the task."
    return told * run.result.task_aware


def _disagreement(run: Run) -> str:
    """Where the run's own accuracy matrix has other numbers for the same tasks."""
    on, rows = run.record.measured_on, run.result.tasks
    latest = {event.task: event.accuracy for event in run.history.events(Evaluation)}
    recorded = dict(enumerate(latest.get(on.checkpoint or 0, []), start=1))
    if on.split != "test" or on.epoch or not all(r.samples and r.task in recorded for r in rows):
        return run.result.caveat
    here = numbers([100 * (1 - row.errors / row.samples) for row in rows])
    there = numbers([recorded[row.task] for row in rows])
    if np.allclose(here, there, atol=0.05):
        return ""
    partly = sum(task.test_size for task in run.folder.manifest.tasks[: on.checkpoint]) > on.samples
    cause = run.result.caveat or "These are not all of its test samples." * partly
    return (
        f"The run's own accuracy on these tasks averages {there.mean():.1f}%, and that of this "
        f"matrix {here.mean():.1f}%. {cause}"
    ).rstrip()
