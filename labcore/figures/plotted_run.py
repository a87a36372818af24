"""A run as figures read it: its folder, its style, its history and a stored analysis."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Literal, TypedDict, TypeVar, cast

import numpy as np
from pydantic import ValidationError

from labcore.figures.palette import RUN_COLOURS, Dash, RunStyle, run_styles
from labcore.figures.scales import Array
from labcore.store.derived.phases import Epochs
from labcore.store.events import History
from labcore.store.run import RunFolder
from labcore.store.schema.analyses import AnalysisRecord
from labcore.store.schema.base import Number, Stored
from labcore.store.schema.events import TaskEnd, TaskStart

Report = TypeVar("Report", bound=Stored)
Result = TypeVar("Result", bound=Stored, covariant=True)
Details = dict[str, object]
"""A mark's further CSV columns: one value, or an array with a value for each point."""
Measure = Literal["loss", "accuracy"]
MEASURE_LABELS = {"loss": "Loss", "accuracy": "Accuracy (%)"}


class Look(TypedDict):
    """The arguments that give a mark its legend entry, colour and dash."""

    run: RunStyle | None
    label: str
    colour: str
    dash: Dash


LONE_LOOK = Look(run=None, label="", colour=RUN_COLOURS[0], dash="solid")
"""Of numbers that belong to no run."""


@dataclass(frozen=True, eq=False)
class PlottedRun:
    folder: RunFolder
    style: RunStyle
    history: History

    @property
    def look(self) -> Look:
        style = self.style
        return Look(run=style, label=style.label, colour=style.colour, dash=style.dash)

    def has_series(self, name: str) -> bool:
        return len(self.history.series(name)[0]) > 0

    def series(self, name: str) -> tuple[Array, Array]:
        steps, values = self.history.series(name)
        return steps.astype(np.float64), values

    def reports(self, model: type[Report]) -> dict[int, Report]:
        """What the method reported at each task's end, in order of task.

        Any method may report anything, so the reports that do not fit `model` are left out.
        """
        fitting = {}
        for end in self.history.events(TaskEnd):
            with suppress(ValidationError):
                fitting[end.task] = model.model_validate(end.method)
        return dict(sorted(fitting.items()))

    def ended_tasks(self) -> list[int]:
        return sorted({end.task for end in self.history.events(TaskEnd)})

    def task_starts(self) -> list[int]:
        """The steps taken before each task that has begun, from task 1 on."""
        starts = {start.task: start.step for start in self.history.events(TaskStart)}
        return [starts[task] for task in sorted(starts)] or [0]

    def tasks_of(self, steps: Array) -> Array:
        return np.searchsorted(self.task_starts(), steps, side="left").astype(np.float64)

    @cached_property
    def epochs(self) -> Epochs:
        return Epochs(self.folder, self.history)

    @cached_property
    def task_count(self) -> int:
        """Tasks to come included, so that a live figure keeps its shape."""
        return max(len(self.folder.manifest.tasks), len(self.task_starts()), *self.ended_tasks())

    @property
    def last_step(self) -> int:
        steps = self.history.series("loss")[0]
        return int(steps[-1]) if len(steps) else 0

    @property
    def planned_steps(self) -> int:
        return sum(task.steps for task in self.folder.manifest.tasks) or self.last_step


@dataclass(frozen=True, eq=False)
class AnalysedRun(PlottedRun, Generic[Result]):
    """A run with the record of the analysis to draw."""

    record: AnalysisRecord

    @property
    def result(self) -> Result:
        return cast(Result, self.record.result)  # the record's kind has decided its type

    @property
    def measured_on(self) -> str:
        return self.record.measured_on.text

    def details(self, **columns: object) -> Details:
        """These CSV columns, and the one that says what was measured."""
        return columns | {"measured_on": self.measured_on}


def plotted_runs(folders: Sequence[RunFolder]) -> list[PlottedRun]:
    pairs = zip(folders, run_styles(folders), strict=True)
    runs = [PlottedRun(folder, style, folder.history()) for folder, style in pairs]
    for folder in folders:
        folder.reread_manifest()  # after the log, so that it covers every task logged
    return runs


def numbers(values: object) -> Array:
    """Stored numbers as an array, with NaN for null and for whatever else is not finite."""
    array = np.array(values, dtype=np.float64)
    return np.where(np.isinf(array), np.nan, array)


def number(value: Number) -> float:
    """A stored number, with NaN for null."""
    return float(numbers(value))


def heights(measure: Measure, losses: object, accuracies: object) -> Array:
    """Whichever of two stored lists or grids holds this measure."""
    return numbers(losses if measure == "loss" else accuracies)
