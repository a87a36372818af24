"""What the figures of a stored surface share: its heights, their options and their notes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from labcore.errors import UserError
from labcore.figures.parts import eigenvalue_name, measured_on, run_notes
from labcore.figures.scales import Array, finite_range, tick_text, value_text
from labcore.figures.sources import Source, numbers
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

    source: Source
    x: Array
    y: Array
    values: Array
    centre: float

    @classmethod
    def of(cls, source: Source, options: HeightOptions) -> "Relief":
        x, y, values = (numbers(stored(source, key)) for key in ("x", "y", options.key))
        between = np.interp(0, x, [np.interp(0, y, row) for row in values])
        centre = source.record["result"].get(f"centre_{options.height}", between)
        return cls(source, x, y, values, float(numbers(centre)))

    @property
    def grid(self) -> dict[str, Any]:
        return {"x": self.x, "y": self.y, "values": self.values}


def stored(source: Source, key: str) -> Any:
    if key not in source.record["result"]:
        raise UserError(
            f"The stored surface of run {source.run.id} has no {key}. "
            f"Measure it again with 'flatlab surface {source.run.id}'."
        )
    return source.record["result"][key]


def axis_label(sources: Sequence[Source], letter: str) -> str:
    labels = {stored(source, f"{letter}_label") for source in sources}
    ordinal = "first" if letter == "x" else "second"
    return labels.pop() if len(labels) == 1 else f"along the {ordinal} direction"


def surface_notes(sources: Sequence[Source], own: list[tuple[Source, str]]) -> tuple[str, ...]:
    """What was measured, `own` notes, and whatever stands in the way of a comparison."""
    notes = [(source, measured_on(source.record)) for source in sources]
    notes += [(source, text) for source in sources for text in _about_plane(source)]
    notes += own
    for source in sources:
        if not source.record["complete"]:
            count = len(stored(source, "x"))
            notes.append((source, f"A coarse preview of {count} × {count} points."))
    return (*run_notes(notes, len(sources)), *_mismatches(sources))


def _about_plane(source: Source) -> list[str]:
    result = source.record["result"]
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


def _mismatches(sources: Sequence[Source]) -> list[str]:
    notes = []
    radii = [stored(source, "x")[-1] for source in sources]
    if len(set(radii)) > 1:
        each = (f"{s.style.label} {tick_text(r)}" for s, r in zip(sources, radii, strict=True))
        notes.append(
            f"Each run is drawn out to its own radius, on common axes: {', '.join(each)}. "
            "Give a number as the radius to measure them all equally far."
        )
    if len({stored(source, "plane") for source in sources}) > 1:
        notes.append("Eigen and random planes have different units, so widths do not compare.")
    return notes
