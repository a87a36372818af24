"""Stability against plasticity: accuracy on the old tasks, and on the one just learnt."""

import numpy as np

from labcore import registry
from labcore.figures.catalogue.accuracy import accuracy_matrix
from labcore.figures.description import Axis, Cell, Figure, Line, Panel
from labcore.figures.parts.axes import task_axis
from labcore.figures.parts.notes import divergence_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training


@registry.register(
    "figure",
    "old-and-new",
    label="Old against new",
    description="Accuracy on the old tasks and on the new one, after each task.",
    order=55,
)
@of_training(
    lambda run: len(run.history.events("task_end")) > 1,
    needs="old tasks",
    hint="Wait until the second task has ended.",
)
def old_and_new(runs: list[PlottedRun]) -> Figure:
    x = task_axis("After task", "after_task", 2, max(run.task_count for run in runs))
    y = Axis("Accuracy (%)", limits=(-4, 104), share="accuracy")
    old, new = zip(*map(_lines, runs), strict=True)
    return Figure(
        title="Old against new",
        caption="A method that does well on the earlier tasks is stable, and one that does well "
        "on the task just learnt is plastic. Most gain one at the cost of the other.",
        panels=(
            Panel(old, x, y, title="All earlier tasks", cell=Cell(0, 0, 2)),
            Panel(new, x, y, title="The task just learnt", cell=Cell(0, 1, 2)),
        ),
        row_heights=(200,),
        notes=divergence_notes(runs),
    )


def _lines(run: PlottedRun) -> tuple[Line, Line]:
    matrix = accuracy_matrix(run)
    sizes = numbers([task.get("test_size", 1) for task in run.folder.manifest["tasks"]])
    after = np.arange(2, len(run.history.events("task_end")) + 1)
    old = [np.average(matrix[t - 1, : t - 1], weights=sizes[: t - 1]) for t in after]
    shared = {"x": numbers(after), "markers": True, **run.look}
    return (
        Line(y=numbers(old), quantity="old_task_accuracy", **shared),
        Line(y=matrix[after - 1, after - 1], quantity="new_task_accuracy", **shared),
    )
