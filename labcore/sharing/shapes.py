"""What the pages rely on in a run's files. Keys beyond these are let through."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator, model_validator

from labcore.sharing.members import CHECKPOINT

Count = Annotated[int, Field(ge=0, le=2**53)]
Positive = Annotated[int, Field(ge=1, le=2**53)]
Task = Annotated[int, Field(ge=0, le=9999)]
Number = float | None
Text = Annotated[str, Field(max_length=100_000)]
# May be absent, but not null.
_OPTIONAL: Any = None


class Shape(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class Named(Shape):
    name: Text


class Data(Named):
    scenario: Text


class Config(Shape):
    model_config = ConfigDict(extra="allow", allow_inf_nan=True)
    __pydantic_extra__: dict[str, JsonValue]

    seed: Count
    device: Text
    data: Data
    model: Named
    method: Named
    step: Named
    optimizer: Named
    train: dict[str, JsonValue]
    probe: dict[str, JsonValue]


class PlannedTask(Shape):
    classes: list[Text]
    name: Text | None = None
    test_size: Count
    validation_size: Count = 0
    steps: Count


class Fork(Shape):
    parent: Annotated[str, Field(pattern=r"^\w[\w .-]{0,199}$")]  # a folder is looked up by it
    checkpoint: Annotated[str, Field(pattern=f"^{CHECKPOINT}$")]
    task: Task
    step: Count
    changes: dict[str, Annotated[list[Any], Field(min_length=2, max_length=2)]]


class Manifest(Shape):
    created: str
    versions: dict[str, Text] = {}
    device: Text = ""
    data_fingerprint: Text = ""
    tasks: Annotated[list[PlannedTask], Field(max_length=9999)] = []
    fork: Fork | None = None

    @field_validator("created")
    @classmethod
    def _is_a_time(cls, text: str) -> str:
        time = datetime.fromisoformat(text)
        earliest, latest = (datetime(year, 1, 1, tzinfo=UTC) for year in (1971, 3000))
        if time.tzinfo is None or not earliest < time < latest:
            raise ValueError("it must be a time of our day, with its zone")
        return text


class Label(Shape):
    name: Text
    colour: Count


class Progress(Shape):
    step: Count
    total_steps: Positive
    task: Task
    tasks: Task
    seconds_left: Annotated[float, Field(ge=0, le=1e12)] | None


class Scores(Shape):
    accuracy_matrix: list[list[float]]
    last_accuracy: Number
    average_accuracy: Number
    forgetting: Number
    backward_transfer: Number
    old_task_accuracy: Number
    new_task_accuracy: Number

    @model_validator(mode="after")
    def _follow_from_the_matrix(self) -> Self:
        rows = self.accuracy_matrix
        if any(len(row) != seen for seen, row in enumerate(rows, start=1)):
            raise ValueError("row N of the accuracy matrix must have N values")
        if rows and None in (self.last_accuracy, self.average_accuracy):
            raise ValueError("an accuracy is missing")
        if self.forgetting is not None and self.backward_transfer is None:
            raise ValueError("the backward transfer is missing")
        return self


class SplitScores(Scores):
    class_incremental: Scores
    task_incremental: Scores
    other_classifiers: dict[str, Scores] = {}

    @model_validator(mode="after")
    def _cover_the_same_tasks(self) -> Self:
        kinds = self.class_incremental, self.task_incremental, *self.other_classifiers.values()
        if any(len(kind.accuracy_matrix) != len(self.accuracy_matrix) for kind in kinds):
            raise ValueError("its accuracy matrices differ in size")
        return self


class Results(SplitScores):
    validation: SplitScores = _OPTIONAL
    forward_transfer: Number
    classifier: Text
    steps: Count
    gradient_passes: Count
    gate_rate: float
    step_seconds: float
    images_per_second: Number
    parameters: Count = 0
    stored_bytes: Count = 0
    weights_sha256: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _shadow_nothing(cls, table: Any) -> Any:
        """A summary lays the results over these."""
        if isinstance(table, dict) and table.keys() & {"id", "name", "status", "message", "fork"}:
            raise ValueError("they hold a key that is not a result")
        return table

    @model_validator(mode="after")
    def _are_complete(self) -> Self:
        if self.forgetting is not None and self.forward_transfer is None:
            raise ValueError("the forward transfer is missing")
        if self.validation and len(self.validation.accuracy_matrix) != len(self.accuracy_matrix):
            raise ValueError("its accuracy matrices differ in size")
        return self


class State(Shape):
    status: Literal["queued", "running", "paused", "interrupted", "failed", "diverged", "finished"]
    message: Text
    progress: Progress = _OPTIONAL
    results: Results = _OPTIONAL


class Header(Shape):
    file_sha256: Text
    weights_sha256: Text
    task: Task
    step: Count
    events_offset: Count
    spec: dict[str, Any]
    state: dict[str, Any]


class MeasuredOn(Shape):
    text: Text


class Record(Shape):
    kind: Text
    key: Text
    request: dict[str, Any]
    measured_on: MeasuredOn
    result: dict[str, Any]
    complete: bool
    time: float


class Event(Shape):
    task: Task
    step: Count


class Steps(Shape):
    first: Count
    values: dict[str, list[Number]]


class Evaluation(Event):
    accuracy: list[Number]
    class_incremental: list[Number]
    task_incremental: list[Number]


class Probe(Event):
    eigenvalues: list[Number]
    trace: Number
    measured_on: MeasuredOn


class Note(Shape):
    text: Text


EVENT_SHAPES: dict[str, type[Shape]] = {
    "task_start": Event,
    "phase_start": Event,
    "task_end": Event,
    "steps": Steps,
    "evaluation": Evaluation,
    "probe": Probe,
    "note": Note,
}


class PackedStudy(Shape):
    id: Text
    name: Text
    run_ids: list[Text]
    options: dict[str, JsonValue]


class ArchiveManifest(Shape):
    runs: list[Text]
    study: PackedStudy | None = None
