"""The C-Flat++ gate: its threshold against the gradient's norm, and which steps were sharp."""

from dataclasses import replace
from typing import Any

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Bars, Cell, Figure, Line, Panel, Strip
from labcore.figures.parts.axes import step_axis, suits_log, task_axis, task_boundaries
from labcore.figures.parts.notes import divergence_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.scales import Array, task_ticks

_MOST_BARS = 20


@registry.register(
    "figure",
    "gate",
    label="C-Flat++ gate",
    description="The gate's threshold against the gradient's norm, and which steps were C-Flat's.",
    order=30,
)
@of_training(
    lambda run: run.has_series("fired"),
    needs="the decisions of a gate",
    hint="Train with the step 'cflat++' or 'hybrid'.",
)
def gate(runs: list[PlottedRun]) -> Figure:
    log = suits_log([run.series("grad_norm_sq")[1] for run in runs])
    panels = []
    for index, run in enumerate(runs):
        cell = Cell(2 * index, 0, columns=4, column_span=3)
        panels.append(_threshold_panel(runs, run, cell, log))
        steps, fired = run.series("fired")
        details = {"task": run.tasks_of(steps)}
        strip = Strip(x=steps, happened=fired, quantity="fired", details=details, **run.look)
        x = step_axis(runs, labelled=run is runs[-1])
        y = Axis(limits=(0, 1), ticks=((0.5, "Fired"),))
        panels.append(Panel((strip,), x, y, cell=replace(cell, row=cell.row + 1)))

    tasks = max(run.task_count for run in runs)
    rates = Panel(
        tuple(_rates(run, crowded=tasks * len(runs) > _MOST_BARS) for run in runs),
        replace(task_axis("Task", "task", 1, tasks), ticks=task_ticks(1, tasks, most=7)),
        Axis("Steps that fired (%)"),
        title="Firing rate",
        cell=Cell(0, 3, columns=4, row_span=2 * min(len(runs), 2)),
    )
    gated = [run for run in runs if _has_gate(run)]
    caption = [
        "The strip marks the costly C-Flat steps among the plain ones, and the firing rate is "
        "their share of each task's steps."
    ]
    if gated:
        caption.append(
            "The gate fires where the gradient's norm, or its square as the axis says, reaches "
            "the threshold."
        )
    if len(gated) < len(runs):
        caption.append("Where there is no threshold, the steps were chosen beforehand.")
    return Figure(
        title="C-Flat++ gate" if gated else "C-Flat steps",
        caption=" ".join(caption),
        panels=(*panels, rates),
        row_heights=({1: 220, 2: 150}.get(len(runs), 110), 16) * len(runs),
        notes=divergence_notes(runs),
    )


def _has_gate(run: PlottedRun) -> bool:
    return run.has_series("threshold") or run.has_series("norm_threshold")


def _threshold_panel(runs: list[PlottedRun], run: PlottedRun, cell: Cell, log: bool) -> Panel:
    def line(quantity: str, steps: Array, values: Array, **look: Any) -> Line:
        details = {"task": run.tasks_of(steps)}
        return Line(x=steps, y=values, quantity=quantity, details=details, **{**run.look, **look})

    steps, squares = run.series("grad_norm_sq")
    if run.has_series("norm_threshold"):
        threshold, watched = "norm_threshold", line("grad_norm", steps, np.sqrt(squares), width=1.2)
        y = Axis("Norm", log=log, share="unsquared norm")
    else:
        threshold, watched = "threshold", line("grad_norm_sq", steps, squares, width=1.2)
        y = Axis("Squared norm", log=log, share="norm")
    marks = (*task_boundaries([run]), watched)
    if _has_gate(run):
        look: dict[str, Any] = {"label": "Threshold", "colour": None, "dash": "solid", "width": 1.6}
        steps, heights = run.series(threshold)
        marks = (*marks, line(threshold, steps, heights, **look))
    return Panel(marks, step_axis(runs, labelled=False), y, title=run.style.label, cell=cell)


def _rates(run: PlottedRun, crowded: bool) -> Bars | Line:
    steps, fired = run.series("fired")
    tasks = run.tasks_of(steps)
    begun = np.unique(tasks)
    rates = numbers([100 * fired[tasks == task].mean() for task in begun])
    content = {"x": begun, "y": rates, "quantity": "firing_rate_percent", **run.look}
    return Line(markers=True, **content) if crowded else Bars(**content)
