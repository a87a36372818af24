"""A run as figures read it: its folder, its style, its history and a record."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from labcore.figures.palette import RunStyle, run_styles
from labcore.figures.scales import Array
from labcore.store.events import History
from labcore.store.results import AnalysisRecord
from labcore.store.run import RunFolder


@dataclass(frozen=True)
class PlottedRun:
    folder: RunFolder
    style: RunStyle
    history: History
    record: AnalysisRecord = field(default_factory=dict)

    def with_record(self, record: AnalysisRecord) -> "PlottedRun":
        return replace(self, record=record)

    @property
    def look(self) -> dict[str, Any]:
        """The arguments that give a mark this run's legend entry, colour and dash."""
        style = self.style
        return {"run": style, "label": style.label, "colour": style.colour, "dash": style.dash}

    def has_series(self, name: str) -> bool:
        return len(self.history.series(name)[0]) > 0

    def series(self, name: str) -> tuple[Array, Array]:
        steps, values = self.history.series(name)
        return steps.astype(np.float64), values

    def task_starts(self) -> list[int]:
        """The steps taken before each task that has begun, from task 1 on."""
        starts = {event["task"]: event["step"] for event in self.history.events("task_start")}
        return [starts[task] for task in sorted(starts)] or [0]

    def tasks_of(self, steps: Array) -> Array:
        return np.searchsorted(self.task_starts(), steps, side="left").astype(np.float64)

    @property
    def task_count(self) -> int:
        """Tasks to come included, so that a live figure keeps its shape."""
        return max(len(self.folder.manifest.get("tasks", [])), len(self.task_starts()))

    @property
    def last_step(self) -> int:
        steps = self.history.series("loss")[0]
        return int(steps[-1]) if len(steps) else 0

    @property
    def planned_steps(self) -> int:
        planned = sum(task["steps"] for task in self.folder.manifest.get("tasks", []))
        return planned or self.last_step


def plotted_runs(runs: Sequence[RunFolder]) -> list[PlottedRun]:
    pairs = zip(runs, run_styles(runs), strict=True)
    sources = [PlottedRun(run, style, run.history()) for run, style in pairs]
    for run in runs:
        run.reread_manifest()  # after the log, so that it covers every task logged
    return sources


def numbers(values: Any) -> Array:
    """Stored numbers as an array, with NaN for null."""
    return np.array(values, dtype=np.float64)
