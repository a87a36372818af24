"""The lines of `events.jsonl`."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, FiniteFloat, model_validator

from labcore.store.schema.analyses import Curvature, MeasuredOn
from labcore.store.schema.base import (
    Count,
    Number,
    Percent,
    PluginText,
    Stored,
    TaskNumber,
    require_same_length,
)


class Event(Stored):
    type: ClassVar[str]


class TaskEvent(Event):
    task: Annotated[TaskNumber, Field(ge=1)]
    step: Count
    """The steps taken so far."""


class TaskStart(TaskEvent):
    type = "task_start"


class PhaseStart(TaskEvent):
    type = "phase_start"
    name: PluginText
    epoch_steps: Count | None = None
    """The steps in each of its epochs, where that is known."""


class Steps(TaskEvent):
    """A block of consecutive steps, of which `step` is the last."""

    type = "steps"
    first: Count
    values: dict[PluginText, list[int | float | bool | None]]


class SplitAccuracies(Stored):
    """In percent, with a value for each task seen. `accuracy` is the kind the scenario scores."""

    accuracy: Annotated[list[Percent], Field(min_length=1)]
    class_incremental: list[Percent]
    task_incremental: list[Percent]
    other_classifiers: dict[PluginText, list[Percent]] = {}

    @model_validator(mode="after")
    def _cover_the_same_tasks(self) -> Self:
        kinds = self.class_incremental, self.task_incremental, *self.other_classifiers.values()
        require_same_length(self.accuracy, *kinds)
        return self


class Accuracies(SplitAccuracies):
    """On the test split, and on the validation split if there is one."""

    validation: SplitAccuracies | None = None


class Evaluation(Accuracies, TaskEvent):
    type = "evaluation"
    gradient_passes: Count

    @model_validator(mode="after")
    def _cover_the_tasks_seen(self) -> Self:
        if any(len(split.accuracy) != self.task for split in (self, self.validation or self)):
            raise ValueError("it must have an accuracy for each task seen")
        return self


class StabilityReading(Stored):
    """Accuracies on a fixed sample of each task seen, in percent, with each sample's size."""

    accuracy: Annotated[list[Percent], Field(min_length=1)]
    samples: list[Count]


class Stability(StabilityReading, TaskEvent):
    """A task's first is before its first step, and its last is at its end."""

    type = "stability"

    @model_validator(mode="after")
    def _cover_the_tasks_seen(self) -> Self:
        if not len(self.accuracy) == len(self.samples) == self.task:
            raise ValueError("it must have an accuracy and a sample size for each task seen")
        return self


class ProbeSurface(Stored):
    """The loss around the weights, on the plane of a probe's top two eigenvectors."""

    coordinates: Annotated[list[float], Field(min_length=2)]
    """Distances from the weights, along either axis."""
    losses: list[list[Number]]
    """`[i][j]` is at `coordinates[i]` along the first axis and `coordinates[j]` along the other."""
    curvatures: Annotated[list[Number], Field(min_length=2, max_length=2)]
    """Each axis's eigenvalue. An axis follows its vector, so the first may be the smaller."""

    @model_validator(mode="after")
    def _is_square(self) -> Self:
        require_same_length(self.coordinates, self.losses, *self.losses)
        return self


class ProbeReading(Curvature):
    products: Count
    warm_start: bool
    measured_on: MeasuredOn
    surface: ProbeSurface | None = None


class Probe(ProbeReading, TaskEvent):
    type = "probe"


ClassNumber = Annotated[int, Field(ge=0, lt=10_000)]
"""A class's place in the order of arrival."""
Corner = Annotated[list[FiniteFloat], Field(min_length=2, max_length=2)]


class PlaneSamples(Stored):
    x: list[FiniteFloat]
    y: list[FiniteFloat]
    classes: list[ClassNumber]

    @model_validator(mode="after")
    def _are_whole(self) -> Self:
        require_same_length(self.x, self.y, self.classes)
        return self


class ClassGrid(Stored):
    """The class predicted at `side` × `side` points from `low` to `high`, in the data's units."""

    low: Corner
    high: Corner
    side: Annotated[int, Field(ge=2, le=256)]
    classes: list[ClassNumber]
    """Each stands for its number of `repeats` points in turn. The second feature varies fastest."""
    repeats: list[Count]
    samples: PlaneSamples | None = None
    """Some of a task's training samples, which come with its first grid."""

    @model_validator(mode="after")
    def _fills_the_grid(self) -> Self:
        require_same_length(self.classes, self.repeats)
        if sum(self.repeats) != self.side**2:
            raise ValueError("it must have a class for each point of its grid")
        return self


class DecisionMap(ClassGrid, TaskEvent):
    type = "decision_map"


class Footprint(Stored):
    parameters: Count
    stored_bytes: Count
    """All that is kept but the network: remembered samples, bases, teachers and the like."""


def _as_table(report: Any) -> dict[Any, Any]:
    """A plugin's `end_task` may return nothing, or a bare value."""
    if isinstance(report, dict):
        return report
    return {} if report is None else {"value": report}


class TaskEnd(Footprint, TaskEvent):
    type = "task_end"
    method: Annotated[dict[Any, Any], BeforeValidator(_as_table)] = {}
    """What the method reports. Its keys are the method's own."""


class Note(Event):
    """One about resuming has no task or step."""

    type = "note"
    task: TaskNumber | None = None
    step: Count | None = None
    text: PluginText


class Unreadable(Event):
    """Never stored: it stands for a damaged line, which readers pass over."""

    type = "damaged"
    offset: Count


EVENT_TYPES: dict[str, type[Event]] = {
    event.type: event
    for event in (
        *(TaskStart, PhaseStart, Steps, TaskEnd, Note),
        *(Evaluation, Stability, Probe, DecisionMap),
    )
}
