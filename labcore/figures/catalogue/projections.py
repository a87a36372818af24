"""The directions that projection methods hold in each layer: GPM's bases, CoSO's subspaces."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Annotated

import numpy as np
from pydantic import Field

from labcore.figures.description import Axis, Cell, Figure, HeatMap, Line, Mark, Panel, Points
from labcore.figures.palette import task_colour
from labcore.figures.parts.axes import (
    heat_map,
    layer_axis,
    step_axis,
    task_axis,
    task_boundaries,
    task_label,
)
from labcore.figures.parts.notes import divergence_notes, run_notes
from labcore.figures.plotted_run import Look, PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.scales import Array, ColourScale
from labcore.store.schema.base import Count, Number, Stored

_SHARE = ColourScale("Basis (% of inputs)", 0, 100)
_MEAN, _LEAST = "importance/mean", "importance/least"
_REMOVED = "subspace/removed"
# Smaller shares of a sketch's energy would stretch the axis to show rounding.
_LEAST_PERCENT = 1e-4
_FULL = "No free direction is left in"


class _Held(Stored):
    """How many of a layer's directions a method holds."""

    rank: Count
    dimension: Annotated[Count, Field(ge=1)]


class _Basis(_Held):
    rank: Count = Field(alias="size")
    dimension: Count = Field(alias="inputs", ge=1)


class _Subspace(_Held):
    added: Count
    spectrum: list[Number]
    """Each direction's share of the energy of the task's sketch."""


class _BasisReport(Stored):
    layers: dict[str, _Basis] = Field(alias="basis", min_length=1)


class _SubspaceReport(Stored):
    layers: dict[str, _Subspace] = Field(alias="subspaces", min_length=1)


@of_training(
    "basis",
    label="Projection bases",
    description="Each layer's basis against its input dimension, and the learned importances.",
    order=41,
    applies=lambda run: bool(run.reports(_BasisReport)),
    series=(_MEAN, _LEAST),
    needs="bases",
    hint="The method 'gpm' and its variants make them at each task's end.",
    instrument=True,
)
def basis(runs: list[PlottedRun]) -> Figure:
    tasks = max(run.task_count for run in runs)
    learned = [run for run in runs if run.has_series(_MEAN)]
    panels, row_heights = [], []
    for row, run in enumerate(runs):
        inputs, sizes = _ranks(run.reports(_BasisReport), tasks)
        label = "After task" if run is runs[-1] else ""
        panels.append(
            Panel(
                (_basis_map(run, inputs, sizes),),
                task_axis(label, "after_task", 1, tasks),
                layer_axis("Layer (inputs)", inputs),
                title=run.style.label,
                cell=Cell(row, 1, 2) if run in learned else Cell(row),
            )
        )
        row_heights.append(max(240 // len(runs), 80, min(22 * len(inputs), 280)))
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
        panels=panels,
        heights=row_heights,
        notes=run_notes(runs, _basis_warning) + divergence_notes(runs),
        tile=[[panel] for panel in panels if panel.marks_of(HeatMap)],
    )


def _ranks(
    reports: Mapping[int, _BasisReport | _SubspaceReport], tasks: int
) -> tuple[Array, Array]:
    """Each layer's dimension, from the input on, and its rank by task and layer."""
    layers = {name: held for report in reports.values() for name, held in report.layers.items()}
    ranks = np.full((tasks, len(layers)), np.nan)
    for task, report in reports.items():
        own = report.layers
        ranks[task - 1] = [own[name].rank if name in own else np.nan for name in layers]
    return numbers([held.dimension for held in layers.values()]), ranks


def _basis_map(run: PlottedRun, inputs: Array, sizes: Array) -> HeatMap:
    task, layer = np.nonzero(np.isfinite(sizes))
    details = {"size": sizes[task, layer], "inputs": inputs[layer]}
    return heat_map(100 * sizes / inputs, _SHARE, "basis_percent", run=run.style, details=details)


def _importances(run: PlottedRun) -> list[Line]:
    (steps, mean), (least_steps, least) = run.series(_MEAN), run.series(_LEAST)
    line = partial(Line, run=run.style)
    return [
        line(x=steps, y=mean, quantity="mean_importance", label="Mean Λ"),
        line(x=least_steps, y=least, quantity="least_importance", label="Least Λ", dash="dash"),
    ]


def _basis_warning(run: PlottedRun) -> str:
    *_, latest = run.reports(_BasisReport).values()
    return _of_layers(_FULL, (own.rank == own.dimension for own in latest.layers.values()))


def _of_layers(statement: str, holds: Iterable[bool]) -> str:
    """The statement, ended by the numbers of the layers of which it holds; empty if of none."""
    layers = [str(layer) for layer, true in enumerate(holds, 1) if true]
    return f"{statement} layer {', '.join(layers)}." if layers else ""


@of_training(
    "subspaces",
    label="CoSO's subspaces",
    description="The history's rank in each layer, the share of the gradient that it removes, and "
    "the spectrum of each task's sketch.",
    order=43,
    applies=lambda run: run.has_series(_REMOVED),
    series=(_REMOVED,),
    needs="a history of gradient directions",
    hint="The method 'coso' keeps one, if its backbone trains.",
    instrument=True,
)
def subspaces(runs: list[PlottedRun]) -> Figure:
    tasks = max(run.task_count for run in runs)
    reports = [report for run in runs for report in run.reports(_SubspaceReport).values()]
    layers = [layer for report in reports for layer in report.layers.values()]
    scale = ColourScale("History's rank", 0, max([1, *(layer.rank for layer in layers)]))
    longest = max([2, *(len(layer.spectrum) for layer in layers)])
    panels, row_heights = [], []
    for row, run in enumerate(runs):
        is_last, (steps, removed) = run is runs[-1], run.series(_REMOVED)
        dimensions, ranks = _ranks(run.reports(_SubspaceReport), tasks)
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
                (_rank_map(run, dimensions, ranks, scale),) if len(dimensions) else (),
                task_axis("After task" if is_last else "", "after_task", 1, tasks),
                layer_axis("Layer (dimension)", dimensions),
                title="History's rank",
                cell=Cell(row, 2, 3),
            ),
        ]
        row_heights.append(max(240 // len(runs), 120, min(20 * len(dimensions), 260)))
    return Figure(
        title="CoSO's subspaces",
        caption="Removed: the share of the gradient's energy that lies in the history; "
        "near 100%, little is left to learn with. Spectrum: how each task's sketch spreads its "
        "energy, as a mean over layers; on average, the directions up to the dot join the history. "
        "Rank: how many directions each layer has given up. Layers count from the input.",
        panels=panels,
        heights=row_heights,
        notes=run_notes(runs, _subspace_warnings) + divergence_notes(runs),
        tile=[[removed] for removed in panels[::3]],
    )


def _spectra(run: PlottedRun, tasks: int) -> list[Mark]:
    marks: list[Mark] = []
    for task, report in run.reports(_SubspaceReport).items():
        layers = report.layers.values()
        table = list(zip_longest(*(layer.spectrum for layer in layers), fillvalue=0))
        percent = 100 * numbers(table).reshape(-1, len(layers)).mean(axis=1)
        if not (percent > _LEAST_PERCENT).any():
            continue
        x, added = np.arange(1.0, len(percent) + 1), np.mean([own.added for own in layers])
        label, colour = task_label(task, range(1, tasks + 1)), task_colour(task, tasks)
        look = Look(run=run.style, label=label, colour=colour, dash="solid")
        shown, details = percent > 0, {"task": task}
        curve = Line(x=x[shown], y=percent[shown], width=1.4, details=details, **look)
        marks += [
            replace(curve, quantity="sketch_energy_percent"),
            Points(x=np.array([added]), y=np.interp([added], x, percent), details=details, **look),
        ]
    return marks


def _rank_map(run: PlottedRun, dimensions: Array, ranks: Array, scale: ColourScale) -> HeatMap:
    details = {"dimension": dimensions.astype(int)[np.nonzero(np.isfinite(ranks))[1]]}
    return heat_map(ranks, scale, "history_rank", decimals=0, run=run.style, details=details)


def _subspace_warnings(run: PlottedRun) -> Iterator[str]:
    """Of the latest task: layers that are full, and layers that its sketch does not protect."""
    if reports := run.reports(_SubspaceReport):
        task = max(reports)
        layers = reports[task].layers.values()
        yield _of_layers(_FULL, (own.rank == own.dimension for own in layers))
        bare = (own.rank < own.dimension and bool(own.spectrum) and not own.added for own in layers)
        yield _of_layers(f"Task {task} added no direction to", bare)
