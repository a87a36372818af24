"""How often a step's gradient conflicted with the old tasks', and was projected."""

import numpy as np

from labcore import registry
from labcore.figures.catalogue.per_step import running_mean
from labcore.figures.description import HALF_WIDTH, Axis, Figure, Line, Panel
from labcore.figures.parts.axes import step_axis, task_boundaries
from labcore.figures.parts.notes import divergence_notes
from labcore.figures.plotted_run import PlottedRun
from labcore.figures.recipe import of_training


@registry.register(
    "figure",
    "projected-steps",
    label="Projected steps",
    description="The share of steps whose gradient would have raised an old task's loss.",
    order=45,
)
@of_training(
    lambda run: run.has_series("projected"),
    needs="a record of projected steps",
    hint="The methods 'gem' and 'a-gem' keep one from the second task on.",
)
def projected_steps(runs: list[PlottedRun]) -> Figure:
    window = int(np.clip(max(run.planned_steps for run in runs) // 20, 5, 201)) | 1
    lines = []
    for run in runs:
        steps, projected = run.series("projected")
        tasks = run.tasks_of(steps)
        lines.append(
            Line(
                x=steps,
                y=100 * running_mean(projected, tasks, window),
                quantity=f"projected_percent_of_{window}",
                details={"task": tasks},
                **run.look,
            )
        )
    marks = (*task_boundaries(runs, named=True), *lines)
    return Figure(
        title="Projected steps",
        caption="A step is projected when its gradient would raise the loss on remembered samples. "
        "A high share means that the new task keeps pulling against the old ones. Lines are "
        f"running means of {window} steps that restart at each dotted task boundary.",
        panels=(Panel(marks, step_axis(runs), Axis("Steps projected (%)", limits=(-3, 112))),),
        row_heights=(250,),
        notes=divergence_notes(runs),
        width=HALF_WIDTH,
    )
