"""The files at the top of a run's folder, and its checkpoints' headers."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from labcore.store.schema.base import Count, Number, Percent, PluginText, Stored, Table, TaskNumber

CHECKPOINT_NAME = r"(?:task-[0-9]{4,5}|step-[0-9]{10})"
EPOCH_NAME = r"epoch-[0-9]{4,5}-[0-9]{6}"
Changes = dict[str, Annotated[list[Any], Field(min_length=2, max_length=2)]]
"""Each dotted key's old and new value. None stands for a key that is not set."""


class _Named(Stored):
    name: str


class _Data(_Named):
    scenario: str


class ConfigOutline(Stored):
    """What any reader may rely on in `config.toml`. Parsing all of it takes the registry and torch.

    An emptied file is valid TOML, and would otherwise be taken for the default experiment.
    """

    seed: Count
    device: str
    data: _Data
    model: _Named
    method: _Named
    step: _Named
    optimizer: _Named
    train: Table
    probe: Table


class PlannedTask(Stored):
    classes: list[str]
    name: str | None = None
    """The domain or angle, if the scenario has one."""
    test_size: Count
    validation_size: Count = 0
    outputs: Count | None = None
    """The classes that are predicted among, where that includes some which are still to come."""
    steps: Count


class Fork(Stored):
    """Where a run branched off another, and what changed there."""

    parent: str
    checkpoint: Annotated[str, Field(pattern=f"^{CHECKPOINT_NAME}$")]
    task: TaskNumber
    step: Count
    events_offset: Count
    changes: Changes
    earlier: "Fork | None" = None
    """The last fork in the checkpoint's own past."""


class Tracking(Stored):
    """Marks a run that was trained outside the lab, which can neither resume nor fork it."""

    sources: list[TaskNumber]
    """For each task, the first one that has the same batches."""
    signatures: dict[str, float] = {}
    """Of each task's first batch, under a name such as `test-0002`."""


class Manifest(Stored):
    """`manifest.json`. The trainer fills in the versions, device, fingerprint and tasks."""

    format: int
    created: str
    labels: dict[str, str] = {}
    """The declared label of each choice, by its dotted key, so that naming needs no registry."""
    versions: dict[str, str] = {}
    device: str | None = None
    data_fingerprint: str | None = None
    plugin_code: dict[str, Annotated[list[str], Field(min_length=1)]] = {}
    """For each part that a plugin gave, a digest of each version that has trained the run."""
    tasks_fingerprint: str | None = None
    """Of what a plugin's scenario made of the data."""
    model_outputs: list[Number] | None = None
    """What a plugin's model gives for fixed weights and inputs."""
    tasks: Annotated[list[PlannedTask], Field(max_length=10_000)] = []
    initial_accuracies: list[Percent] = []
    """Of every task at the initialisation, for the forward transfer."""
    fork: Fork | None = None
    tracked: Tracking | None = None
    imported: str | None = None
    """For a run that came in an archive: a digest of its files."""

    @field_validator("created")
    @classmethod
    def _is_a_time(cls, text: str) -> str:
        time = datetime.fromisoformat(text)
        if time.tzinfo is None or not 1970 <= time.year < 3000:
            raise ValueError("it must be a time of our day, with its zone")
        return text

    def trained_only_by(self, plugin_code: dict[str, str]) -> bool:
        """True also if it records no code: before training, or if the first release trained it."""
        versions = {name: [code] for name, code in plugin_code.items()}
        return self.plugin_code in (versions, {})


class Label(Stored):
    """`label.json`, a file of its own so that renaming never races with the trainer's writes."""

    name: str
    colour: Count


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    INTERRUPTED = "interrupted"
    FAILED = "failed"
    DIVERGED = "diverged"
    FINISHED = "finished"

    @property
    def active(self) -> bool:
        return self in (Status.QUEUED, Status.RUNNING)

    @property
    def resumable(self) -> bool:
        return self in (Status.PAUSED, Status.INTERRUPTED, Status.FAILED)

    @property
    def ended(self) -> bool:
        """No training is left. A run that diverged would do so again."""
        return self in (Status.FINISHED, Status.DIVERGED)


class Encoding(Stored):
    """The samples that have been through the frozen layers, before training."""

    done: Count
    total: Count


class Progress(Stored):
    step: Count
    total_steps: Count
    task: TaskNumber
    tasks: TaskNumber
    # A method may take more steps than it planned, which makes the estimate negative.
    seconds_left: Annotated[float, AfterValidator(lambda left: min(max(left, 0.0), 1e12))] | None
    encoding: Encoding | None = None


class Scores(Stored):
    """An accuracy matrix and the figures that sum it up, all in percent."""

    accuracy_matrix: list[list[Percent]] = []
    """`[after][task]`: a row for each finished task, as long as the tasks seen by then."""
    last_accuracy: Number = None
    average_accuracy: Number = None
    forgetting: Number = None
    backward_transfer: Number = None
    new_task_accuracy: Number = None
    old_task_accuracy: Number = None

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

    def with_matrix(self, matrix: list[list[float]]) -> Self:
        """Unchecked, since checking would go over every row again."""
        return self.model_copy(update={"accuracy_matrix": matrix})


class SplitScores(Scores):
    """On one split: the scenario's own scores, and both kinds of accuracy under their names."""

    class_incremental: Scores = Field(default_factory=Scores)
    task_incremental: Scores = Field(default_factory=Scores)
    """Empty if a task has only one class."""
    other_classifiers: dict[str, Scores] = {}

    @model_validator(mode="after")
    def _cover_the_same_tasks(self) -> Self:
        told = [self.task_incremental] if self.task_incremental.accuracy_matrix else []
        kinds = self.class_incremental, *told, *self.other_classifiers.values()
        if any(len(kind.accuracy_matrix) != len(self.accuracy_matrix) for kind in kinds):
            raise ValueError("its accuracy matrices differ in size")
        return self


class Results(SplitScores):
    """The test split's scores and the run's cost so far. The defaults are those before any step."""

    validation: SplitScores | None = None
    forward_transfer: Number = None
    min_accuracy: Number = None
    """The mean over old tasks of their lowest accuracy since they were learnt."""
    online_accuracy: Number = None
    """The mean over tasks of the accuracy on each batch before it was trained on."""
    classifier: PluginText = ""
    parameters: Count | None = None
    stored_bytes: Count | None = None
    steps: Count = 0
    gradient_passes: Count = 0
    gate_rate: float = 0.0
    step_seconds: float = 0.0
    images_per_second: Number = None
    weights_sha256: str | None = None
    warnings: list[str] | None = None
    """None in a run of the first release. Ask `RunFolder.warnings`, which covers those too."""
    matrix_rows: TaskNumber = 0
    """The rows that its matrices have in `accuracies.jsonl`. Format 1 holds the matrices here."""

    @model_validator(mode="after")
    def _are_complete(self) -> Self:
        if self.validation and len(self.validation.accuracy_matrix) != len(self.accuracy_matrix):
            raise ValueError("its accuracy matrices differ in size")
        return self

    def without_matrices(self) -> Self:
        """As `state.json` keeps them, in a size that does not depend on the number of tasks."""
        own: Table = {"accuracy_matrix": True}
        split = own | {"class_incremental": own, "task_incremental": own}
        split["other_classifiers"] = {"__all__": own}
        table = self.model_dump(exclude_unset=True, exclude=split | {"validation": split})
        return self.model_validate(table | {"matrix_rows": len(self.accuracy_matrix)})


class State(Stored):
    """`state.json`."""

    status: Annotated[Status, Field(strict=False)]
    message: str
    progress: Progress | None = None
    results: Results = Field(default_factory=Results)
    updated: Number = None
    owners: list[str] = []
    """Those who queued the run. If all of them are gone, nobody is going to train it."""

    @property
    def share_done(self) -> float:
        if self.status.ended:
            return 1.0
        progress = self.progress
        if progress and progress.encoding:
            return min(progress.encoding.done / max(progress.encoding.total, 1), 1.0)
        if progress and not progress.total_steps:
            return max(progress.task - 1, 0) / max(progress.tasks, 1)
        return min(progress.step / progress.total_steps, 1.0) if progress else 0.0


class CheckpointHeader(Stored):
    """`checkpoints/NAME.json`, which vouches for the tensors beside it."""

    task: TaskNumber
    step: Count
    events_offset: Count
    """The length of the log when it was saved."""
    spec: Table
    weights_sha256: str
    state: Table
    file_sha256: str
    thinned_from: str | None = None
    """Once the trainer's state has been dropped: the checksum of the whole file."""
