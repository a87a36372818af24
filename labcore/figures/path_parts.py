"""Pieces that the figures of the training path share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from labcore.figures.description import Cell, Points
from labcore.figures.parts.axes import grid
from labcore.figures.parts.notes import measured_on, run_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.scales import Array

Measure = Literal["loss", "accuracy"]
KEYS = {"loss": "losses", "accuracy": "accuracies"}
LABELS = {"loss": "Loss", "accuracy": "Accuracy (%)"}
NEUTRAL = "#8C8C8C"


def stored(run: PlottedRun, name: str) -> Array:
    return numbers(run.record["result"][name])


def on_path(run: PlottedRun, name: str) -> Array:
    return numbers(run.record["result"]["path"][name])


def path_details(run: PlottedRun) -> dict[str, Any]:
    """CSV columns for a mark with a value at each point of the path."""
    return {
        "step": on_path(run, "step"),
        "training_task": on_path(run, "task"),
        "measured_on": measured_on(run.record),
    }


def stacked_cells(runs: int, depth: int) -> list[list[Cell]]:
    """For each run, `depth` cells one above the other."""
    return [
        [replace(cell, row=depth * cell.row + level) for level in range(depth)]
        for cell in grid(runs, 3)
    ]


def checkpoint_name(task: int) -> str:
    return f"after task {task}" if task else "start"


def holes(run: PlottedRun) -> tuple[Points, ...]:
    i, j = np.nonzero(~np.isfinite(stored(run, "losses")))
    x, y = stored(run, "x")[i], stored(run, "y")[j]
    return (Points(x=x, y=y, symbol="cross", label="Loss not finite"),) if len(i) else ()


def plane_notes(runs: Sequence[PlottedRun]) -> tuple[str, ...]:
    notes = [(run, measured_on(run.record)) for run in runs]
    notes += [(run, warning) for run in runs for warning in _warnings(run)]
    return run_notes(notes, len(runs))


def _warnings(run: PlottedRun) -> list[str]:
    losses, warnings = stored(run, "losses"), []
    if count := np.count_nonzero(~np.isfinite(losses)):
        warnings.append(f"The loss is not finite at {count} of {losses.size} points (crosses).")
    if skipped := run.record["result"]["skipped_snapshots"]:
        warnings.append(f"Snapshots left out as damaged or of another shape: {skipped}.")
    if on_path(run, "checkpoint").all():
        warnings.append(
            "The run has no snapshots from within these tasks (see train.snapshots), so the path "
            "only joins the checkpoints."
        )
    if not run.record["complete"]:
        warnings.append(f"A coarse preview of {losses.shape[0]} × {losses.shape[1]} points.")
    return warnings
