"""How much of each layer's input space a projection method holds, and how firmly."""

from typing import Any

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Cell, Figure, HeatMap, Line, Panel
from labcore.figures.parts.axes import layer_axis, step_axis, task_axis, task_boundaries
from labcore.figures.parts.notes import divergence_notes, run_notes
from labcore.figures.plotted_run import PlottedRun
from labcore.figures.recipe import of_training
from labcore.figures.scales import Array, ColourScale

_SHARE = ColourScale("Basis (% of inputs)", 0, 100)
_MEAN, _LEAST = "importance/mean", "importance/least"


def _reports(run: PlottedRun) -> dict[int, dict[str, Any]]:
    """By task: the size and the number of inputs of each layer's basis."""
    reports = {end["task"]: end.get("method") or {} for end in run.history.events("task_end")}
    return {task: report["basis"] for task, report in reports.items() if report.get("basis")}


@registry.register(
    "figure",
    "basis",
    label="Projection bases",
    description="Each layer's basis against its input dimension, and the learned importances.",
    order=41,
)
@of_training(
    lambda run: bool(_reports(run)),
    needs="bases",
    hint="The method 'gpm' and its variants make them at each task's end.",
)
def basis(runs: list[PlottedRun]) -> Figure:
    tasks = max(run.task_count for run in runs)
    learned = [run for run in runs if run.has_series(_MEAN)]
    panels, heights = [], []
    for row, run in enumerate(runs):
        inputs, sizes = _table(run, tasks)
        label = "After task" if run is runs[-1] else ""
        panels.append(
            Panel(
                (_heat_map(run, inputs, sizes),),
                task_axis(label, "after_task", 1, tasks),
                layer_axis("Layer (inputs)", inputs),
                title=run.style.label,
                cell=Cell(row, 1, 2) if run in learned else Cell(row),
            )
        )
        heights.append(max(240 // len(runs), 80, min(22 * len(inputs), 280)))
        if run in learned:
            panels.append(
                Panel(
                    (*task_boundaries([run]), *_importances(run)),
                    step_axis(learned, labelled=run is learned[-1]),
                    Axis("Importance Λ", share="importance"),
                    title=run.style.label,
                    cell=Cell(row, 0, 2),
                )
            )
    caption = (
        "A layer learns only in the input directions outside its basis, so one near 100% has "
        "little room for new tasks. Layers count from the input."
    )
    if learned:
        caption += (
            " A direction whose importance Λ falls below 1 is partly free again. Λ restarts at 1 "
            "with each task."
        )
    return Figure(
        title="Projection bases",
        caption=caption,
        panels=tuple(panels),
        row_heights=tuple(heights),
        notes=run_notes(((s, _full_layers(s)) for s in runs), len(runs)) + divergence_notes(runs),
    )


def _table(run: PlottedRun, tasks: int) -> tuple[Array, Array]:
    """Each layer's number of inputs, and its basis size by task and layer."""
    reports = _reports(run)
    layers = {name: own["inputs"] for report in reports.values() for name, own in report.items()}
    sizes = np.full((tasks, len(layers)), np.nan)
    for task, report in reports.items():
        sizes[task - 1] = [report[name]["size"] if name in report else np.nan for name in layers]
    return np.array(list(layers.values()), dtype=np.float64), sizes


def _heat_map(run: PlottedRun, inputs: Array, sizes: Array) -> HeatMap:
    task, layer = np.nonzero(np.isfinite(sizes))
    return HeatMap(
        x=np.arange(1.0, len(sizes) + 1),
        y=np.arange(1.0, len(inputs) + 1),
        values=100 * sizes / inputs,
        scale=_SHARE,
        decimals=1,
        quantity="basis_percent",
        run=run.style,
        details={"size": sizes[task, layer], "inputs": inputs[layer]},
    )


def _importances(run: PlottedRun) -> list[Line]:
    (steps, mean), (_, least) = run.series(_MEAN), run.series(_LEAST)
    run = run.style
    return [
        Line(x=steps, y=mean, quantity="mean_importance", run=run, label="Mean Λ"),
        Line(x=steps, y=least, quantity="least_importance", run=run, label="Least Λ", dash="dash"),
    ]


def _full_layers(run: PlottedRun) -> str:
    *_, latest = _reports(run).values()
    full = [str(n) for n, own in enumerate(latest.values(), 1) if own["size"] == own["inputs"]]
    return f"No free direction is left in layer {', '.join(full)}." if full else ""
