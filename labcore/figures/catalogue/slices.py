"""The loss or accuracy along each axis of a surface, for all runs at once."""

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Cell, Figure, Line, Mark, Panel, Points
from labcore.figures.parts.notes import measured_on
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.reliefs import HeightOptions, axis_label, stored, surface_notes
from labcore.figures.scales import Array, finite_range

_PARABOLA = "Parabola from the eigenvalue"


@registry.register(
    "figure",
    "slices",
    label="Slices",
    description="The loss along each axis of the surface, beside the eigenvalue's parabola.",
    settings=HeightOptions,
    order=81,
)
@of_analysis("surface")
def slices(runs: list[PlottedRun], options: HeightOptions) -> Figure:
    steps = [numbers(stored(run, "slices")["steps"]) for run in runs]
    heights = [numbers(stored(run, "slices")[options.key]) for run in runs]
    low, high, log = options.range_of(heights)
    limits = (low / 1.15, high * 1.15) if log else (min(low, 0), high * 1.05)
    if options.height == "accuracy":
        limits = (0, 102)

    panels = []
    for side, letter in enumerate("xy"):
        lines: list[Mark] = []
        parabolas: list[Mark] = []
        holes: list[Mark] = []
        for run, x, both in zip(runs, steps, heights, strict=True):
            details = {
                "direction": stored(run, f"{letter}_label"),
                "measured_on": measured_on(run.record),
            }
            y, style = both[side], run.style
            lines.append(Line(x=x, y=y, quantity=options.height, details=details, **run.look))
            if options.height == "loss" and "eigenvalues" in run.record["result"]:
                parabolas.append(_parabola(run, side, x, details))
            if len(lost := x[~np.isfinite(y)]):
                top, label = np.full(len(lost), high), "Loss not finite"
                holes.append(
                    Points(x=lost, y=top, symbol="cross", label=label, colour=style.colour)
                )
        if parabolas:  # a blank line comes first, to give the legend a neutral key
            parabolas.insert(
                0, Line(x=np.zeros(2), y=np.full(2, np.nan), dash="dot", label=_PARABOLA)
            )
        across = Axis(axis_label(runs, letter), "step", limits=finite_range(steps), share="step")
        upward = Axis("" if side else options.label, log=log, limits=limits, share="height")
        panels.append(Panel((*lines, *parabolas, *holes), across, upward, cell=Cell(0, side, 2)))

    warnings = [
        (run, text)
        for run, values in zip(runs, heights, strict=True)
        for text in _warnings(values, log)
    ]
    caption = (
        f"The {options.height} as the weights move from the checkpoint, at 0, along one "
        "direction at a time. The wider the curve, the flatter the minimum."
    )
    if parabolas:
        caption += (
            " Dotted: what the slope and the eigenvalue at the checkpoint predict. Where a curve "
            "leaves its parabola, the Hessian no longer describes the loss."
        )
    return Figure(
        title=f"Slices of the {options.height} surface",
        caption=caption,
        panels=tuple(panels),
        row_heights=(280,),
        notes=surface_notes(runs, warnings),
    )


def _parabola(run: PlottedRun, side: int, x: Array, details: dict[str, str]) -> Line:
    slope, eigenvalue = (numbers(stored(run, key))[side] for key in ("slopes", "eigenvalues"))
    return Line(
        x=x,
        y=numbers(stored(run, "centre_loss")) + slope * x + eigenvalue * x**2 / 2,
        width=1.3,
        dash="dot",
        colour=run.style.colour,
        run=run.style,
        label=_PARABOLA,
        quantity="parabola",
        details={**details, "eigenvalue": eigenvalue, "converged": stored(run, "converged")},
    )


def _warnings(values: Array, log: bool) -> list[str]:
    warnings = []
    if holes := np.count_nonzero(~np.isfinite(values)):
        warnings.append(f"The loss is not finite at {holes} of {values.size} points (crosses).")
    if log and (zeros := np.count_nonzero(values == 0)):
        warnings.append(f"The loss is 0 at {zeros} points, which a logarithmic axis leaves out.")
    return warnings
