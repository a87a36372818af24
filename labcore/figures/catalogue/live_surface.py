"""The loss around the weights during training, with a frame for each probe."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from labcore.figures.description import (
    Axis,
    Contours,
    Figure,
    Frame,
    Mark,
    Panel,
    Points,
    Surface3D,
)
from labcore.figures.palette import ALERT
from labcore.figures.parts.axes import grid
from labcore.figures.parts.frames import FrameOptions
from labcore.figures.parts.notes import divergence_notes, run_notes, stored_text
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.scales import Array, ColourScale, finite_range, tick_text
from labcore.settings import setting
from labcore.store.schema.events import Probe, ProbeSurface

_MOST_COLUMNS = 6
# The share of frames, at either end, that the scale need not suit: one wild frame would hide
# the differences between all the others.
_OUTLYING = 0.1


class LiveSurfaceOptions(FrameOptions):
    view: Literal["contours", "3-D"] = setting("contours", "How each surface is drawn.")


@dataclass(frozen=True, eq=False)
class _Reading:
    """A probe's surface as arrays."""

    probe: Probe
    curvatures: Array
    coordinates: Array
    losses: Array
    rise: Array
    """The loss less its lowest value on the grid."""

    @classmethod
    def of(cls, probe: Probe, surface: ProbeSurface) -> "_Reading":
        losses = numbers(surface.losses)
        lowest = np.fmin.reduce(losses, axis=None)
        axes = numbers(surface.curvatures), numbers(surface.coordinates)
        return cls(probe, *axes, losses, losses - lowest)

    @property
    def greatest_rise(self) -> float:
        return float(np.fmax.reduce(self.rise, axis=None))


@of_training(
    "live-surface",
    label="Live landscape",
    description="The loss along the Hessian's top two eigenvectors, at each probe of training.",
    settings=LiveSurfaceOptions,
    order=5,
    applies=lambda run: any(probe.surface for probe in run.history.events(Probe)),
    needs="surfaces measured during training",
    hint="Train with probe.surface = true, and wait for the first probe.",
)
def live_surface(runs: list[PlottedRun], options: LiveSurfaceOptions) -> Figure:
    readings = {
        run: [_Reading.of(p, p.surface) for p in run.history.events(Probe) if p.surface]
        for run in runs
    }
    every = [reading for own in readings.values() for reading in own]
    scale = _common_scale(every)
    reach = finite_range(reading.coordinates for reading in every)
    solid = options.view == "3-D"
    weights = Points(x=np.zeros(1), y=np.zeros(1), colour=ALERT)
    panels = [
        Panel(
            () if solid else (weights,),
            Axis("A" if solid else "Direction A", "x", limits=reach),
            Axis(
                "B" if solid else "" if cell.column else "Direction B",
                "y",
                limits=reach,
                numbered=solid or not cell.column,
            ),
            Axis("Loss rise", limits=(0, scale.high)) if solid else None,
            title=run.style.label,
            cell=cell,
            equal_aspect=not solid,
            frames=options.with_printed(
                run, [_frame(run, r, scale, solid) for r in readings[run]], len(runs)
            ),
        )
        for run, cell in zip(runs, grid(len(runs), _MOST_COLUMNS), strict=True)
    ]
    return Figure(
        title="Live landscape",
        caption="The loss as the weights (the dot) move along the two directions in which it "
        "curves most, less its lowest value in the picture. A wide, dark basin is flat, and a "
        "narrow one with bright walls is sharp. Each run has its own directions, and all runs and "
        "steps share one logarithmic scale of colour.",
        panels=panels,
        heights=(260,),
        cautions=_cautions(readings),
        notes=_notes(readings, scale),
    )


def _common_scale(readings: list[_Reading]) -> ColourScale:
    """From well below the flat frames' walls to the top of the sharp ones'.

    The ends are round, so that colours seldom change their meaning as frames arrive.
    """
    walls = [wall for reading in readings if (wall := reading.greatest_rise) > 0] or [1.0]
    flat, sharp = np.quantile(walls, (_OUTLYING, 1 - _OUTLYING), method="nearest")
    high = _half_decade(math.ceil(2 * math.log10(sharp)))
    low = _half_decade(math.floor(2 * math.log10(flat)) - 3)
    return ColourScale("Loss above lowest", max(low, high / 1e4), high, log=True)


def _half_decade(count: int) -> float:
    """1, 3, 10, 30 and so on, from a count of 0."""
    return float(f"{3 if count % 2 else 1}e{min(count // 2, 300)}")


def _frame(run: PlottedRun, reading: _Reading, scale: ColourScale, solid: bool) -> Frame:
    probe, places = reading.probe, reading.coordinates
    top = probe.eigenvalues[0] if probe.eigenvalues else None
    field = (Surface3D if solid else Contours)(
        x=places,
        y=places,
        values=np.minimum(reading.rise, scale.high) if solid else reading.rise,
        scale=scale,
        quantity="capped_loss_rise" if solid else "loss_rise",
        run=run.style,
        details={
            "task": probe.task,
            "loss": reading.losses.ravel(),
            "x_eigenvalue": float(reading.curvatures[0]),
            "y_eigenvalue": float(reading.curvatures[1]),
            "converged": probe.converged,
            "measured_on": probe.measured_on.text,
        },
    )
    marks: list[Mark] = [field]
    if solid:
        middle = np.argmin(np.abs(places))
        height = field.values[middle, [middle]]
        marks.append(Points(x=np.zeros(1), y=np.zeros(1), z=height, colour=ALERT))
    doubt = "" if probe.converged else " (unconverged)"
    when = f"Step {probe.step:,}" if run.last_step else f"Task {probe.task}"
    return Frame(probe.step, marks, f"{when} · λ₁ {stored_text(top)}{doubt}")


def _cautions(readings: dict[PlottedRun, list[_Reading]]) -> tuple[str, ...]:
    cautions = divergence_notes(list(readings))
    if len({own[-1].probe.measured_on.samples for own in readings.values()}) > 1:
        cautions += (
            "These runs were probed on different numbers of samples, and fewer tend to look "
            "sharper. To compare them, give probe.samples one number.",
        )
    return cautions


def _notes(readings: dict[PlottedRun, list[_Reading]], scale: ColourScale) -> tuple[str, ...]:
    def of_frames(run: PlottedRun) -> list[str]:
        own = readings[run]
        counts = {
            "The eigenvectors did not converge in {}, whose plane is approximate.": sum(
                not reading.probe.converged for reading in own
            ),
            f"The loss rises past the scale's top, {tick_text(scale.high)}, in {{}}.": sum(
                reading.greatest_rise > scale.high for reading in own
            ),
            "The loss is not finite at some points (blank) of {}.": sum(
                bool(np.isnan(reading.losses).any()) for reading in own
            ),
        }
        return [text.format(f"{n} of {len(own)} frames") for text, n in counts.items() if n]

    def latest(run: PlottedRun) -> str:
        return f"Latest probe. {readings[run][-1].probe.measured_on.text}"

    return (
        *run_notes(list(readings), latest, of_frames),
        "A and B are the top two eigenvectors on the tasks seen so far. Each axis follows its "
        "vector from frame to frame, so either may be the sharper, whose eigenvalue is λ₁.",
    )
