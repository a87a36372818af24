"""Loss and accuracy on the straight line between two checkpoints, with the barrier."""

from typing import Any

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Cell, Figure, Line, Mark, Panel, Points
from labcore.figures.palette import ALERT, task_colour
from labcore.figures.parts.notes import measured_on, run_notes
from labcore.figures.path_parts import (
    KEYS,
    LABELS,
    NEUTRAL,
    Measure,
    checkpoint_name,
    stacked_cells,
    stored,
)
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import value_text

_MOST_NAMED_TASKS = 10


@registry.register(
    "figure",
    "interpolation",
    label="Line between checkpoints",
    description="Each task's loss and accuracy between two checkpoints, with the barrier.",
    order=70,
)
@of_analysis("interpolation", "surface --plane line", variant_of="surface")
def interpolation(runs: list[PlottedRun]) -> Figure:
    if len(runs) == 1:
        places = [[Cell(0, 0, 2), Cell(0, 1, 2)]]
        heights: tuple[int, ...] = (280,)
    else:
        places = stacked_cells(len(runs), 2)
        heights = (210, 150) * (places[-1][0].row // 2 + 1)
    tasks = max(run.task_count for run in runs)
    panels = []
    for run, (first, second) in zip(runs, places, strict=True):
        loss = (*_curves(run, "loss", tasks), *_barrier(run))
        accuracy = _curves(run, "accuracy", tasks)
        beside = first.row == second.row
        labels = {key: text if first.column == 0 else "" for key, text in LABELS.items()}
        percent = Axis(labels["accuracy"], limits=(-3, 103))
        height, title = Axis(labels["loss"], share="loss"), run.style.label
        panels.append(Panel(loss, _axis(run, beside), height, title=title, cell=first))
        panels.append(Panel(accuracy, _axis(run, True), percent, cell=second))
    notes = [(run, _statement(run)) for run in runs]
    notes += [(run, measured_on(run.record)) for run in runs]
    return Figure(
        title="Line between checkpoints",
        caption="The weights move in a straight line from one checkpoint (0) to another (1). The "
        "barrier is the most that the loss over all tasks rises above the dashed chord between "
        "its ends: near 0, no ridge parts the two. A task whose loss climbs from left to right is "
        "one that the second checkpoint does worse.",
        panels=tuple(panels),
        row_heights=heights,
        notes=run_notes(notes, len(runs)),
    )


def _axis(run: PlottedRun, labelled: bool) -> Axis:
    result = run.record["result"]
    start = checkpoint_name(result["from_task"])
    start += f" of …{result['from_run'][-6:]}" if result["from_run"] else ""
    label = f"0: {start}; 1: {checkpoint_name(result['to_task'])}" if labelled else ""
    return Axis(label, "x", limits=(-0.03, 1.03), share="line", numbered=labelled)


def _curves(run: PlottedRun, measure: Measure, tasks: int) -> tuple[Line, ...]:
    result = run.record["result"]
    barrier_key = "barrier" if measure == "loss" else "accuracy_barrier"

    def curve(entry: dict[str, Any], **look: Any) -> Line:
        details = {
            "task": entry.get("task", "all"),
            "barrier": float(numbers(entry[barrier_key])),
            "measured_on": measured_on(run.record),
        }
        x, y = stored(run, "x"), numbers(entry[KEYS[measure]])
        return Line(x=x, y=y, quantity=measure, run=run.style, details=details, **look)

    entries, lines = result["tasks"], []
    for entry in entries:
        task = entry["task"]
        named = len(entries) <= _MOST_NAMED_TASKS or entry in (entries[0], entries[-1])
        label = f"Task {task}" if named else ""
        lines.append(curve(entry, width=1.5, colour=task_colour(task, tasks), label=label))
    return (*lines, curve(result, width=3, label="All tasks"))


def _barrier(run: PlottedRun) -> tuple[Mark, ...]:
    x, losses = stored(run, "x"), stored(run, "losses")
    if len(lost := x[~np.isfinite(losses)]):
        return (Points(x=lost, y=np.zeros_like(lost), symbol="cross", label="Loss not finite"),)
    chord = Line(
        x=x[[0, -1]], y=losses[[0, -1]], colour=NEUTRAL, dash="dash", width=1.4, label="Chord"
    )
    height, at = (run.record["result"][key] for key in ("barrier", "barrier_at"))
    if not height > 0:
        return (chord,)
    top, name = np.interp(at, x, losses), f"barrier {value_text(height)}"
    return (
        chord,
        Line(x=numbers([at, at]), y=numbers([top - height, top]), width=1.2),
        Points(x=numbers([at]), y=numbers([top]), colour=ALERT, names=(name,)),
    )


def _statement(run: PlottedRun) -> str:
    result, losses = run.record["result"], stored(run, "losses")
    if count := np.count_nonzero(~np.isfinite(losses)):
        return f"The loss is not finite at {count} of {losses.size} points: the barrier is unknown."
    length = f"The line is {value_text(result['length'])} long."
    if not result["barrier"] > 0:
        return f"Barrier 0: the loss never rises above the chord. {length}"
    return f"Barrier {value_text(result['barrier'])}, at {result['barrier_at']:.3g}. {length}"
