"""What the figures of a plane or a line through weight space share: a loss or accuracy on it."""

from typing import Literal

import numpy as np

from labcore.figures.description import Points
from labcore.figures.plotted_run import AnalysedRun, numbers
from labcore.figures.scales import Array
from labcore.store.schema.analyses import Grid

Measure = Literal["loss", "accuracy"]
MEASURE_LABELS = {"loss": "Loss", "accuracy": "Accuracy (%)"}
NEUTRAL = "#8C8C8C"


def heights(measure: Measure, losses: object, accuracies: object) -> Array:
    """Whichever of two stored lists or grids holds this measure."""
    return numbers(losses if measure == "loss" else accuracies)


def crosses(x: Array, y: Array, colour: str | None = None) -> list[Points]:
    """Marks the places where the loss is not finite, if there are any."""
    mark = Points(x=x, y=y, symbol="cross", label="Loss not finite", colour=colour)
    return [mark] if len(x) else []


def holes(x: Array, y: Array, values: Array, colour: str | None = None) -> list[Points]:
    """Crosses where a grid has no value."""
    i, j = np.nonzero(~np.isfinite(values))
    return crosses(x[i], y[j], colour)


def holes_note(values: Array) -> str:
    count = np.count_nonzero(~np.isfinite(values))
    return f"The loss is not finite at {count} of {values.size} points (crosses)." if count else ""


def preview_note(run: AnalysedRun[Grid]) -> str:
    size = f"{len(run.result.x)} × {len(run.result.y)}"
    return "" if run.record.complete else f"A coarse preview of {size} points."
