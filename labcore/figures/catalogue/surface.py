"""The loss or accuracy on a plane through a checkpoint, in 3-D and as contours."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from labcore import registry
from labcore.figures.description import (
    Axis,
    Cell,
    Contours,
    Figure,
    Line,
    Mark,
    Panel,
    Points,
    Region,
    Surface,
)
from labcore.figures.palette import ALERT
from labcore.figures.parts.axes import grid
from labcore.figures.parts.notes import measured_on
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.reliefs import HeightOptions, Relief, axis_label, surface_notes
from labcore.figures.scales import ColourScale, finite_range, tick_text
from labcore.settings import setting

# Beyond this ratio of losses, even steps of colour would paint the whole basin alike.
_LOG_RATIO = 8
# Heights of the 3-D row and of the contours' row, by the number of columns.
_HEIGHTS = {2: (360, 320), 3: (260, 235)}
# More translucent fills than these would mix into one colour.
_MOST_FILLED = 3
# Fixed, since a run with little accuracy to lose would pull fitted levels down into the noise.
_ACCURACY_DROPS = (3.0, 10.0)


class SurfaceOptions(HeightOptions):
    layout: Literal["side-by-side", "overlay"] = setting(
        "side-by-side",
        "side-by-side gives each run its own panels. overlay puts all runs in one scene, each "
        "in its own colour.",
    )


@registry.register(
    "figure",
    "surface",
    label="Loss surface",
    description="The loss or accuracy on a plane through a checkpoint, in 3-D and as contours.",
    settings=SurfaceOptions,
    order=80,
)
@of_analysis("surface")
def surface(runs: list[PlottedRun], options: SurfaceOptions) -> Figure:
    reliefs = [Relief.of(run, options) for run in runs]
    heights = [np.append(relief.values, relief.centre) for relief in reliefs]
    low, high, log = options.range_of(heights)
    steep = options.height == "loss" and 0 < _LOG_RATIO * low < high
    scale = ColourScale(options.label, low, high, log=log or steep)
    limits = (low if log else min(low, 0), high if options.height == "loss" else 100)
    axes = (
        Axis(axis_label(runs, "x"), "x", limits=finite_range(r.x for r in reliefs)),
        Axis(axis_label(runs, "y"), "y", limits=finite_range(r.y for r in reliefs)),
        Axis(options.label, log=log, limits=limits),
    )
    arrange = _overlay if options.layout == "overlay" else _side_by_side
    panels, row_heights, key = arrange(reliefs, scale, axes, options)
    shape = "wide, shallow bowl" if options.height == "loss" else "broad plateau"
    warnings = [(relief.run, text) for relief in reliefs for text in _warnings(relief, scale)]
    notes = surface_notes(runs, warnings)
    if options.layout == "overlay":  # an image has no caption, and needs the levels
        notes, key = (*notes, key), "Of runs that start equally well, wider contours are flatter."
    return Figure(
        title=f"{options.height.capitalize()} surface",
        caption=f"The {options.height} as the weights move from the checkpoint (the dot) along "
        f"two directions; each run has its own. A {shape} is a flat minimum: the weights can "
        "move far at little cost. A dot on a slope is not at a minimum, as happens once earlier "
        f"tasks are forgotten. {key}",
        panels=tuple(panels),
        row_heights=row_heights,
        notes=notes,
    )


Arrangement = tuple[list[Panel], tuple[int, ...], str]
"""Panels, their rows' heights, and a sentence on how to read them."""


def _side_by_side(
    reliefs: list[Relief], scale: ColourScale, axes: tuple[Axis, ...], options: HeightOptions
) -> Arrangement:
    if len(reliefs) == 1:
        places = [(Cell(0, 0, 2), Cell(0, 1, 2))]
        heights: tuple[int, ...] = (380,)
    else:
        cells = grid(len(reliefs), 3)
        places = [(replace(c, row=2 * c.row), replace(c, row=2 * c.row + 1)) for c in cells]
        heights = _HEIGHTS[cells[0].columns] * (cells[-1].row + 1)
    panels = []
    for relief, (solid_cell, flat_cell) in zip(reliefs, places, strict=True):
        style, result = relief.run.style, relief.run.record["result"]
        x, y = (replace(axis, label=result[f"{axis.column}_label"]) for axis in axes[:2])
        dot: dict[str, Any] = {"label": "Checkpoint", "colour": ALERT}
        solid = _solid(relief, scale, {"run": style}, dot)
        panels.append(Panel(solid, x, y, axes[2], title=style.label, cell=solid_cell))
        details = {"measured_on": measured_on(relief.run.record)}
        exported: dict[str, Any] = {"quantity": options.height, "details": details}
        contours = Contours(**relief.grid, scale=scale, run=style, **exported)
        flat = (contours, *_edges(relief, x, None), Points(x=np.zeros(1), y=np.zeros(1), **dot))
        panels.append(Panel(flat, x, y, cell=flat_cell, equal_aspect=True))
    height, colour = ("logarithmic " if log else "" for log in (axes[2].log, scale.log))
    key = f"All panels share one {height}scale of height and one {colour}scale of colour."
    return panels, heights, key


def _overlay(
    reliefs: list[Relief], scale: ColourScale, axes: tuple[Axis, ...], options: HeightOptions
) -> Arrangement:
    sign = 1 if options.height == "loss" else -1
    costs = [replace(relief, values=sign * (relief.values - relief.centre)) for relief in reliefs]
    levels = _common_levels(costs) if sign > 0 else _ACCURACY_DROPS
    solid: list[Mark] = []
    flat: list[Mark] = []
    for relief, cost in zip(reliefs, costs, strict=True):
        look = relief.run.look
        solid += _solid(relief, scale, look, look)
        filled = len(reliefs) <= _MOST_FILLED
        flat.append(
            Region(
                **cost.grid,
                **look,
                levels=levels,
                filled=filled,
                quantity="loss_rise" if sign > 0 else "accuracy_drop",
                details={
                    options.height: relief.values.ravel(),
                    "measured_on": measured_on(relief.run.record),
                },
            )
        )
        flat += _edges(relief, axes[0], look["colour"])
    flat.append(Points(x=np.zeros(1), y=np.zeros(1), label="Checkpoint"))
    # Surfaces first, so that they stand for their runs in the legend.
    solid.sort(key=lambda mark: not isinstance(mark, Surface))
    x, y, z = axes
    panels = [
        Panel(tuple(solid), x, y, z, cell=Cell(0, 0, 2)),
        Panel(tuple(flat), x, y, cell=Cell(0, 1, 2), equal_aspect=True),
    ]
    steps = " and ".join(map(tick_text, levels))
    change = f"loss is {steps} above" if sign > 0 else f"accuracy is {steps} points below"
    return panels, (420,), f"Contours mark where a run's {change} that of its own checkpoint."


def _common_levels(costs: list[Relief]) -> tuple[float, ...]:
    """Two round levels that even the flattest run reaches within its grid."""
    reaches = []
    for cost in costs:
        worse = cost.values[np.isfinite(cost.values) & (cost.values > 0)]
        if worse.size:
            reaches.append(float(np.median(worse)))
    return tuple(float(f"{share * min(reaches, default=1):.1g}") for share in (0.25, 1))


def _solid(
    relief: Relief, scale: ColourScale, look: dict[str, Any], dot: dict[str, Any]
) -> tuple[Mark, ...]:
    floor = scale.low if scale.log else -np.inf
    values, centre = (np.maximum(v, floor) for v in (relief.values, numbers([relief.centre])))
    return (
        Surface(x=relief.x, y=relief.y, values=values, scale=scale, **look),
        Points(x=np.zeros(1), y=np.zeros(1), z=centre, **dot),
    )


def _edges(relief: Relief, x_axis: Axis, colour: str | None) -> list[Mark]:
    """Where the numbers end: crosses on holes, and a frame round a grid smaller than the axes."""
    marks: list[Mark] = []
    i, j = np.nonzero(~np.isfinite(relief.values))
    if len(i):
        holes: dict[str, Any] = {"x": relief.x[i], "y": relief.y[j]}
        marks.append(Points(**holes, symbol="cross", label="Loss not finite", colour=colour))
    if x_axis.limits and relief.x[-1] < x_axis.limits[1]:
        x, y = relief.x[[0, -1, -1, 0, 0]], relief.y[[0, 0, -1, -1, 0]]
        label = "Edge of the measured area"
        marks.append(Line(x=x, y=y, width=1, dash="dot", label=label, colour=colour))
    return marks


def _warnings(relief: Relief, scale: ColourScale) -> list[str]:
    warnings, size = [], relief.values.size
    if holes := np.count_nonzero(~np.isfinite(relief.values)):
        warnings.append(f"The loss is not finite at {holes} of {size} points (crosses).")
    if scale.log and (zeros := np.count_nonzero(relief.values == 0)):
        warnings.append(f"The loss is 0 at {zeros} of {size} points, drawn at the scale's floor.")
    return warnings
