"""The Hessian's spectral density, on a logarithmic axis."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from labcore.figures.description import Axis, Band, Boundaries, Figure, Line, Panel
from labcore.figures.parts.axes import grid
from labcore.figures.parts.notes import (
    percent_text,
    range_finding,
    run_notes,
    stored_text,
    what_was_measured,
)
from labcore.figures.plotted_run import LONE_LOOK, AnalysedRun, Details, Look, number, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import Array, finite_range, require_drawable, value_text
from labcore.settings import Choice, setting, validate
from labcore.store.schema.analyses import SpectrumResult

_POINTS_PER_WIDTH = 4
_MARGIN_WIDTHS = 7
# The axis ends at this share of the peak that a lone eigenvalue makes.
_FLOOR = 0.02
_MOST_ROWS = 6


class SpectrumOptions(Choice):
    smoothing: float = setting(
        0.5,
        "The width of the bell drawn for each eigenvalue, in percent of the spectrum's range.",
        ge=0.1,
        le=10,
        label="Smoothing (%)",
    )


class _Spectrum(NamedTuple):
    nodes: Array
    weights: Array
    look: Look
    details: Details


@of_analysis(
    "spectrum",
    kind="spectrum",
    command="hessian --density",
    label="Spectral density",
    description="How all the Hessian's eigenvalues are spread, on a logarithmic axis.",
    settings=SpectrumOptions,
    order=72,
)
def spectrum(runs: list[AnalysedRun[SpectrumResult]], options: SpectrumOptions) -> Figure:
    spectra = []
    for run in runs:
        result = run.result
        details = run.details(resolution=result.resolution, negative_mass=result.negative_mass)
        spectra.append(_Spectrum(numbers(result.nodes), numbers(result.weights), run.look, details))
    figure = _densities(spectra, 1 / max(run.result.parameters for run in runs), options)
    return replace(
        figure,
        finding=range_finding(
            "The upper end of the spectrum", runs, lambda run: numbers(run.result.nodes).max()
        ),
        notes=(*run_notes(runs, what_was_measured, _resolution), *figure.notes),
    )


def lone_spectrum(nodes: Array, weights: Array, smoothing: float) -> Figure:
    """The figure `spectrum` of a density that belongs to no run."""
    options = validate(SpectrumOptions, {"name": "spectrum", "smoothing": smoothing})
    lone_weight = max(min(weights[0], weights[-1]), 1e-12)  # both ends are to show
    return _densities([_Spectrum(nodes, weights, LONE_LOOK, {})], lone_weight, options)


def _densities(spectra: list[_Spectrum], lone_weight: float, options: SpectrumOptions) -> Figure:
    """`lone_weight` is that of a single eigenvalue."""
    low, high = finite_range([np.zeros(1), *(each.nodes for each in spectra)])
    require_drawable(low, high)
    width = options.smoothing / 100 * (high - low)
    limits = (low - _MARGIN_WIDTHS * width, high + _MARGIN_WIDTHS * width)
    x = np.linspace(*limits, round(_POINTS_PER_WIDTH * (limits[1] - limits[0]) / width))
    peak = 1 / (width * math.sqrt(2 * math.pi))
    floor = _FLOOR * peak * lone_weight

    panels, stacked = [], len(spectra) <= _MOST_ROWS
    cells = grid(len(spectra), 1 if stacked else 3)
    for index, ((nodes, weights, look, own), cell) in enumerate(zip(spectra, cells, strict=True)):
        title = "" if stacked else look["label"]
        look = look if stacked else look | {"label": "", "dash": "solid"}
        y, details = smoothed(nodes, weights, x, width), {"smoothing_width": width} | own
        marks = (
            Boundaries(x=(0.0,)),
            Band(x=x, low=np.full_like(x, floor), high=np.maximum(y, floor), **look),
            Line(x=x, y=y, width=1.5, quantity="density", details=details, **look),
        )
        last = index + cell.columns >= len(spectra)
        label = "Eigenvalue" if last else ""
        across = Axis(label, "eigenvalue", limits=limits, share="eigenvalue", numbered=last)
        upward = Axis("" if cell.column else "Density", log=True, limits=(floor, 3 * peak))
        panels.append(Panel(marks, across, upward, title=title, cell=cell))

    return Figure(
        title="Spectral density",
        caption="How many directions have each curvature, on a logarithmic scale. The peak at zero "
        "holds the many flat directions, and the bumps far to the right are the few sharp ones. "
        "Left of zero the loss curves downwards. Fine ripples come from the method.",
        panels=panels,
        heights=(max(110, 300 // len(spectra)),),
        notes=(f"Smoothed with a Gaussian of σ = {value_text(width)}.",),
    )


def smoothed(nodes: Array, weights: Array, x: Array, width: float) -> Array:
    total = np.zeros_like(x)
    for node, weight in zip(nodes, weights, strict=True):
        near = slice(*np.searchsorted(x, (node - 9 * width, node + 9 * width)))
        total[near] += weight * np.exp(-0.5 * ((x[near] - node) / width) ** 2)
    return total / (width * math.sqrt(2 * math.pi))


def _resolution(run: AnalysedRun[SpectrumResult]) -> Iterator[str]:
    result = run.result
    match run.record.request:
        case {"probes": int(asked)} if asked != result.probes:
            count = f"{result.probes} of {asked} probes"
        case _:
            count = "1 probe" if result.probes == 1 else f"{result.probes} probes"
    yield f"{count} of {result.iterations} Lanczos steps."
    yield (
        f"Roughly {percent_text(result.negative_mass)} of the eigenvalues lie below "
        f"{stored_text(-number(result.resolution))}; nearer to zero their sign is not resolved."
    )
