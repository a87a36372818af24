"""What a figure is drawn from: runs with their histories, and what it needs of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from labcore.figures.description import Figure
from labcore.figures.palette import RunStyle, run_styles
from labcore.figures.scales import Array
from labcore.store.events import History
from labcore.store.results import Record
from labcore.store.run import RunFolder


@dataclass(frozen=True)
class Source:
    run: RunFolder
    style: RunStyle
    history: History
    record: Record = field(default_factory=dict)

    def with_record(self, record: Record) -> "Source":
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
        return max(len(self.run.manifest.get("tasks", [])), len(self.task_starts()))

    @property
    def last_step(self) -> int:
        steps = self.history.series("loss")[0]
        return int(steps[-1]) if len(steps) else 0

    @property
    def planned_steps(self) -> int:
        planned = sum(task["steps"] for task in self.run.manifest.get("tasks", []))
        return planned or self.last_step


def read_sources(runs: Sequence[RunFolder]) -> list[Source]:
    pairs = zip(runs, run_styles(runs), strict=True)
    sources = [Source(run, style, run.history()) for run, style in pairs]
    for run in runs:
        run.reread_manifest()  # after the log, so that it covers every task logged
    return sources


def numbers(values: Any) -> Array:
    """Stored numbers as an array, with NaN for null."""
    return np.array(values, dtype=np.float64)


Draw = Callable[..., Figure]
"""Gets the sources; and its options too, if the figure is declared with `settings`."""


@dataclass(frozen=True)
class Recipe:
    """What the registry holds for a figure."""

    draw: Draw
    analysis: str = ""
    """The kind of record that it draws; empty for a figure of training."""
    applies: Callable[[Source], bool] = lambda source: True
    fewest: int = 1
    """How many of the runs it must apply to."""
    needs: str = ""
    cure: str = ""
    command: str = ""
    """The command and flags that make its analysis, such as `hessian --density`."""
    variant_of: str = ""
    """A figure whose name also draws this one, if this one's analysis is the newer."""
    grouped: bool = False
    """Whether it gets groups of seeds in place of sources."""


def of_training(
    applies: Callable[[Source], bool], *, needs: str, cure: str, fewest: int = 1
) -> Callable[[Draw], Recipe]:
    """The function gets the runs for which `applies` holds. `needs` and `cure` explain if none."""
    return lambda draw: Recipe(draw, applies=applies, fewest=fewest, needs=needs, cure=cure)


def of_analysis(kind: str, command: str = "", variant_of: str = "") -> Callable[[Draw], Recipe]:
    """The function gets runs that each carry a record of this kind."""
    return lambda draw: Recipe(draw, analysis=kind, command=command or kind, variant_of=variant_of)


def of_groups(draw: Draw) -> Recipe:
    """The function gets the runs grouped by what differs, and its options. It is never live."""
    return Recipe(draw, applies=lambda source: False, grouped=True)
