"""The C-Flat++ gate: its threshold against the gradient's norm, and which steps were sharp."""

from dataclasses import replace
from typing import Any

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Bars, Cell, Figure, Line, Panel, Strip
from labcore.figures.parts import divergence_notes, step_axis, suits_log, task_axis, task_boundaries
from labcore.figures.scales import Array, task_ticks
from labcore.figures.sources import Source, numbers, of_training

_MOST_BARS = 20


@registry.register(
    "figure",
    "gate",
    label="C-Flat++ gate",
    description="The gate's threshold against the gradient's norm, and which steps were C-Flat's.",
    order=30,
)
@of_training(
    lambda source: source.has_series("fired"),
    needs="the decisions of a gate",
    cure="Train with the step 'cflat++' or 'hybrid'.",
)
def gate(sources: list[Source]) -> Figure:
    log = suits_log([source.series("grad_norm_sq")[1] for source in sources])
    panels = []
    for index, source in enumerate(sources):
        cell = Cell(2 * index, 0, columns=4, column_span=3)
        panels.append(_threshold_panel(sources, source, cell, log))
        steps, fired = source.series("fired")
        details = {"task": source.tasks_of(steps)}
        strip = Strip(x=steps, happened=fired, quantity="fired", details=details, **source.look)
        x = step_axis(sources, labelled=source is sources[-1])
        y = Axis(limits=(0, 1), ticks=((0.5, "Fired"),))
        panels.append(Panel((strip,), x, y, cell=replace(cell, row=cell.row + 1)))

    tasks = max(source.task_count for source in sources)
    rates = Panel(
        tuple(_rates(source, crowded=tasks * len(sources) > _MOST_BARS) for source in sources),
        replace(task_axis("Task", "task", 1, tasks), ticks=task_ticks(1, tasks, most=7)),
        Axis("Steps that fired (%)"),
        title="Firing rate",
        cell=Cell(0, 3, columns=4, row_span=2 * min(len(sources), 2)),
    )
    gated = [source for source in sources if _has_gate(source)]
    caption = [
        "The strip marks the costly C-Flat steps among the plain ones, and the firing rate is "
        "their share of each task's steps."
    ]
    if gated:
        caption.append(
            "The gate fires where the gradient's norm, or its square as the axis says, reaches "
            "the threshold."
        )
    if len(gated) < len(sources):
        caption.append("Where there is no threshold, the steps were chosen beforehand.")
    return Figure(
        title="C-Flat++ gate" if gated else "C-Flat steps",
        caption=" ".join(caption),
        panels=(*panels, rates),
        row_heights=({1: 220, 2: 150}.get(len(sources), 110), 16) * len(sources),
        notes=divergence_notes(sources),
    )


def _has_gate(source: Source) -> bool:
    return source.has_series("threshold") or source.has_series("norm_threshold")


def _threshold_panel(sources: list[Source], source: Source, cell: Cell, log: bool) -> Panel:
    def line(quantity: str, steps: Array, values: Array, **look: Any) -> Line:
        details = {"task": source.tasks_of(steps)}
        return Line(
            x=steps, y=values, quantity=quantity, details=details, **{**source.look, **look}
        )

    steps, squares = source.series("grad_norm_sq")
    if source.has_series("norm_threshold"):
        threshold, watched = "norm_threshold", line("grad_norm", steps, np.sqrt(squares), width=1.2)
        y = Axis("Norm", log=log, share="unsquared norm")
    else:
        threshold, watched = "threshold", line("grad_norm_sq", steps, squares, width=1.2)
        y = Axis("Squared norm", log=log, share="norm")
    marks = (*task_boundaries([source]), watched)
    if _has_gate(source):
        look: dict[str, Any] = {"label": "Threshold", "colour": None, "dash": "solid", "width": 1.6}
        steps, heights = source.series(threshold)
        marks = (*marks, line(threshold, steps, heights, **look))
    return Panel(marks, step_axis(sources, labelled=False), y, title=source.style.label, cell=cell)


def _rates(source: Source, crowded: bool) -> Bars | Line:
    steps, fired = source.series("fired")
    tasks = source.tasks_of(steps)
    begun = np.unique(tasks)
    rates = numbers([100 * fired[tasks == task].mean() for task in begun])
    content = {"x": begun, "y": rates, "quantity": "firing_rate_percent", **source.look}
    return Line(markers=True, **content) if crowded else Bars(**content)
