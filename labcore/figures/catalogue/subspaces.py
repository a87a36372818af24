"""A history of gradient directions: its rank, what it takes from the gradient, and its sketches."""

from itertools import zip_longest
from typing import Any

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Cell, Figure, HeatMap, Line, Mark, Panel, Points
from labcore.figures.palette import task_colour
from labcore.figures.parts.axes import layer_axis, step_axis, task_axis, task_boundaries
from labcore.figures.parts.notes import divergence_notes, run_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.scales import ColourScale, task_ticks

_REMOVED = "subspace/removed"
# Smaller shares of a sketch's energy would stretch the axis to show rounding.
_LEAST_PERCENT = 1e-4


def _reports(run: PlottedRun) -> dict[int, list[dict[str, Any]]]:
    """By task and layer: the history's `rank`, the number `added`, `dimension` and `spectrum`."""
    ends = {end["task"]: end.get("method") or {} for end in run.history.events("task_end")}
    return {
        task: [*end["subspaces"].values()] for task, end in ends.items() if end.get("subspaces")
    }


@registry.register(
    "figure",
    "subspaces",
    label="CoSO's subspaces",
    description="The history's rank in each layer, the share of the gradient that it removes, and "
    "the spectrum of each task's sketch.",
    order=43,
)
@of_training(
    lambda run: run.has_series(_REMOVED),
    needs="a history of gradient directions",
    hint="The method 'coso' keeps one, if its backbone trains.",
)
def subspaces(runs: list[PlottedRun]) -> Figure:
    tasks = max(run.task_count for run in runs)
    layers = [layer for s in runs for report in _reports(s).values() for layer in report]
    scale = ColourScale("History's rank", 0, max([1, *(layer["rank"] for layer in layers)]))
    longest = max([2, *(len(layer["spectrum"]) for layer in layers)])
    panels, heights = [], []
    for row, run in enumerate(runs):
        is_last, (steps, removed) = run is runs[-1], run.series(_REMOVED)
        dimensions = [layer["dimension"] for layer in next(iter(_reports(run).values()), [])]
        line = Line(
            x=steps,
            y=100 * removed,
            quantity="removed_percent",
            run=run.style,
            colour=run.style.colour,
            width=1.2,
        )
        spectra = _spectra(run, tasks)
        panels += [
            Panel(
                (*task_boundaries([run]), line),
                step_axis(runs, labelled=is_last),
                Axis("Removed (%)", limits=(-3, 103)),
                title=run.style.label,
                cell=Cell(row, 0, 3),
            ),
            Panel(
                spectra,
                Axis("Direction" if is_last else "", "direction", limits=(0, longest + 1)),
                Axis("Energy (%)", log=True, limits=(_LEAST_PERCENT, 100)),
                title="Sketch's spectrum" if spectra else "No sketch",
                cell=Cell(row, 1, 3),
            ),
            Panel(
                _ranks(run, tasks, dimensions, scale),
                task_axis("After task" if is_last else "", "after_task", 1, tasks),
                layer_axis("Layer (dimension)", dimensions),
                title="History's rank",
                cell=Cell(row, 2, 3),
            ),
        ]
        heights.append(max(240 // len(runs), 120, min(20 * len(dimensions), 260)))
    return Figure(
        title="CoSO's subspaces",
        caption="Removed: the share of the gradient's energy that lies in the history; "
        "near 100%, little is left to learn with. Spectrum: how each task's sketch spreads its "
        "energy, as a mean over layers; on average, the directions up to the dot join the history. "
        "Rank: how many directions each layer has given up. Layers count from the input.",
        panels=tuple(panels),
        row_heights=tuple(heights),
        notes=run_notes(((s, text) for s in runs for text in _warnings(s)), len(runs))
        + divergence_notes(runs),
    )


def _spectra(run: PlottedRun, tasks: int) -> tuple[Mark, ...]:
    in_legend = {1, *dict(task_ticks(1, tasks))}
    marks: list[Mark] = []
    for task, layers in _reports(run).items():
        table = list(zip_longest(*(layer["spectrum"] for layer in layers), fillvalue=0))
        percent = np.array([100 * numbers(shares).mean() for shares in table])
        if not (percent > _LEAST_PERCENT).any():
            continue
        x, added = np.arange(1.0, len(percent) + 1), np.mean([own["added"] for own in layers])
        style: dict[str, Any] = {
            "run": run.style,
            "label": f"Task {task}" if task in in_legend else "",
            "colour": task_colour(task, tasks),
            "details": {"task": task},
        }
        shown = percent > 0
        marks.append(
            Line(x=x[shown], y=percent[shown], quantity="sketch_energy_percent", width=1.4, **style)
        )
        marks.append(Points(x=np.array([added]), y=np.interp([added], x, percent), **style))
    return tuple(marks)


def _ranks(
    run: PlottedRun, tasks: int, dimensions: list[int], scale: ColourScale
) -> tuple[Mark, ...]:
    if not dimensions:
        return ()
    ranks = np.full((tasks, len(dimensions)), np.nan)
    for task, layers in _reports(run).items():
        ranks[task - 1] = [layer["rank"] for layer in layers]
    heat_map = HeatMap(
        x=np.arange(1.0, tasks + 1),
        y=np.arange(1.0, len(dimensions) + 1),
        values=ranks,
        scale=scale,
        decimals=0,
        quantity="history_rank",
        run=run.style,
        details={"dimension": np.array(dimensions)[np.nonzero(np.isfinite(ranks))[1]]},
    )
    return (heat_map,)


def _warnings(run: PlottedRun) -> list[str]:
    """Of the latest task: layers that are full, and layers that its sketch does not protect."""
    reports = _reports(run)
    task, full, bare = max(reports, default=0), [], []
    for number, layer in enumerate(reports.get(task, []), 1):
        if layer["rank"] == layer["dimension"]:
            full.append(str(number))
        elif layer["spectrum"] and not layer["added"]:
            bare.append(str(number))
    return [
        f"No free direction is left in layer {', '.join(full)}." if full else "",
        f"Task {task} added no direction to layer {', '.join(bare)}." if bare else "",
    ]
