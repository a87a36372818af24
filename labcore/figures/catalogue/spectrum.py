"""The Hessian's spectral density, on a logarithmic axis."""

import math
from collections.abc import Iterator

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Band, Boundaries, Cell, Figure, Line, Panel
from labcore.figures.parts.notes import measured_on, run_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import Array, finite_range, value_text
from labcore.settings import Choice, setting

_POINTS_PER_WIDTH = 4
_MARGIN_WIDTHS = 7
# The axis ends at this share of the peak that a lone eigenvalue makes.
_FLOOR = 0.02


class SpectrumOptions(Choice):
    smoothing: float = setting(
        0.5,
        "The width of the bell drawn for each eigenvalue, in percent of the spectrum's range.",
        ge=0.1,
        le=10,
        label="Smoothing (%)",
    )


@registry.register(
    "figure",
    "spectrum",
    label="Spectral density",
    description="How all the Hessian's eigenvalues are spread, on a logarithmic axis.",
    settings=SpectrumOptions,
    order=72,
)
@of_analysis("spectrum", "hessian --density")
def spectrum(runs: list[PlottedRun], options: SpectrumOptions) -> Figure:
    results = [run.record["result"] for run in runs]
    low, high = finite_range([np.zeros(1), *(numbers(result["nodes"]) for result in results)])
    width = options.smoothing / 100 * (high - low)
    limits = (low - _MARGIN_WIDTHS * width, high + _MARGIN_WIDTHS * width)
    x = np.linspace(*limits, round(_POINTS_PER_WIDTH * (limits[1] - limits[0]) / width))
    peak = 1 / (width * math.sqrt(2 * math.pi))
    floor = _FLOOR * peak / max(result["parameters"] for result in results)

    panels = []
    for row, (run, result) in enumerate(zip(runs, results, strict=True)):
        y = smoothed(numbers(result["nodes"]), numbers(result["weights"]), x, width)
        details = {
            "smoothing_width": width,
            "resolution": result["resolution"],
            "negative_mass": result["negative_mass"],
            "measured_on": measured_on(run.record),
        }
        marks = (
            Boundaries(x=(0.0,)),
            Band(x=x, low=np.full_like(x, floor), high=np.maximum(y, floor), **run.look),
            Line(x=x, y=y, width=1.5, quantity="density", details=details, **run.look),
        )
        last = row == len(runs) - 1
        label = "Eigenvalue" if last else ""
        across = Axis(label, "eigenvalue", limits=limits, share="eigenvalue", numbered=last)
        upward = Axis("Density", log=True, limits=(floor, 3 * peak))
        panels.append(Panel(marks, across, upward, cell=Cell(row)))

    notes = run_notes(((run, measured_on(run.record)) for run in runs), len(runs))
    notes += run_notes(((s, text) for s in runs for text in _findings(s)), len(runs))
    return Figure(
        title="Spectral density",
        caption="How many directions have each curvature, on a logarithmic scale. The peak at zero "
        "holds the many flat directions, and the bumps far to the right are the few sharp ones. "
        "Left of zero the loss curves downwards. Fine ripples come from the method.",
        panels=tuple(panels),
        row_heights=(max(110, 300 // len(runs)),) * len(runs),
        notes=(*notes, f"Smoothed with a Gaussian of σ = {value_text(width)}."),
    )


def smoothed(nodes: Array, weights: Array, x: Array, width: float) -> Array:
    total = np.zeros_like(x)
    for node, weight in zip(nodes, weights, strict=True):
        near = slice(*np.searchsorted(x, (node - 9 * width, node + 9 * width)))
        total[near] += weight * np.exp(-0.5 * ((x[near] - node) / width) ** 2)
    return total / (width * math.sqrt(2 * math.pi))


def _findings(run: PlottedRun) -> Iterator[str]:
    result, request = run.record["result"], run.record["request"]
    probes, asked = result["probes"], request["probes"]
    count = str(probes) if probes == asked else f"{probes} of {asked}"
    yield f"{count} {'probe' if asked == 1 else 'probes'} of {result['iterations']} Lanczos steps."
    share = value_text(float(f"{100 * result['negative_mass']:.2g}"))
    yield (
        f"Roughly {share}% of the eigenvalues lie below {value_text(-result['resolution'])}; "
        "nearer to zero their sign is not resolved."
    )
