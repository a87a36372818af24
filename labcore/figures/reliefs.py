"""What the figures of a stored surface share: its heights, their options and their notes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from labcore.errors import UserError
from labcore.figures.parts.notes import eigenvalue_name, measured_on, run_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.scales import Array, finite_range, tick_text, value_text
from labcore.settings import Choice, setting


class HeightOptions(Choice):
    height: Literal["loss", "accuracy"] = setting(
        "loss",
        "What to draw as height. A good model sits in a valley of loss, on a hill of accuracy.",
    )
    log: bool = setting(
        False,
        "Draw the loss on a logarithmic scale, which opens up the floor of a steep bowl. "
        "Accuracy stays linear.",
        label="Log scale",
    )

    @property
    def label(self) -> str:
        return "Loss" if self.height == "loss" else "Accuracy (%)"

    @property
    def key(self) -> str:
        return "losses" if self.height == "loss" else "accuracies"

    def range_of(self, arrays: Sequence[Array]) -> tuple[float, float, bool]:
        """The least and greatest height, and whether the scale between them is logarithmic."""
        positive = [array[np.isfinite(array) & (array > 0)] for array in arrays]
        log = self.log and self.height == "loss" and any(map(len, positive))
        return *finite_range(positive if log else arrays), log


@dataclass(frozen=True, eq=False)
class Relief:
    """One run's heights on its grid."""

    run: PlottedRun
    x: Array
    y: Array
    values: Array
    centre: float

    @classmethod
    def of(cls, run: PlottedRun, options: HeightOptions) -> "Relief":
        x, y, values = (numbers(stored(run, key)) for key in ("x", "y", options.key))
        between = np.interp(0, x, [np.interp(0, y, row) for row in values])
        centre = run.record["result"].get(f"centre_{options.height}", between)
        return cls(run, x, y, values, float(numbers(centre)))

    @property
    def grid(self) -> dict[str, Any]:
        return {"x": self.x, "y": self.y, "values": self.values}


def stored(run: PlottedRun, key: str) -> Any:
    if key not in run.record["result"]:
        raise UserError(
            f"The stored surface of run {run.folder.id} has no {key}. "
            f"Measure it again with 'flatlab surface {run.folder.id}'."
        )
    return run.record["result"][key]


def axis_label(runs: Sequence[PlottedRun], letter: str) -> str:
    labels = {stored(run, f"{letter}_label") for run in runs}
    ordinal = "first" if letter == "x" else "second"
    return labels.pop() if len(labels) == 1 else f"along the {ordinal} direction"


def surface_notes(runs: Sequence[PlottedRun], own: list[tuple[PlottedRun, str]]) -> tuple[str, ...]:
    """What was measured, `own` notes, and whatever stands in the way of a comparison."""
    notes = [(run, measured_on(run.record)) for run in runs]
    notes += [(run, text) for run in runs for text in _about_plane(run)]
    notes += own
    for run in runs:
        if not run.record["complete"]:
            count = len(stored(run, "x"))
            notes.append((run, f"A coarse preview of {count} × {count} points."))
    return (*run_notes(notes, len(runs)), *_mismatches(runs))


def _about_plane(run: PlottedRun) -> list[str]:
    result = run.record["result"]
    if "seed" in result:
        return [
            f"Filter-normalised random directions, seed {result['seed']}: at distance 1, each "
            "filter has moved by its own length."
        ]
    if result.get("converged", True):
        return []
    pairs = zip(result.get("axes", ()), numbers(result.get("residuals", ())), strict=True)
    residuals = ", ".join(f"{value_text(r)} for {eigenvalue_name(rank)}" for rank, r in pairs)
    detail = f" (relative residual {residuals})" if residuals else ""
    return [f"The eigenvectors did not converge{detail}, so the plane is only approximate."]


def _mismatches(runs: Sequence[PlottedRun]) -> list[str]:
    notes = []
    radii = [stored(run, "x")[-1] for run in runs]
    if len(set(radii)) > 1:
        each = (f"{s.style.label} {tick_text(r)}" for s, r in zip(runs, radii, strict=True))
        notes.append(
            f"Each run is drawn out to its own radius, on common axes: {', '.join(each)}. "
            "Give a number as the radius to measure them all equally far."
        )
    if len({stored(run, "plane") for run in runs}) > 1:
        notes.append("Eigen and random planes have different units, so widths do not compare.")
    return notes
