"""What an analysis is given, a subject and a request, and the stages that it gives back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn

from labcore.data.sampling import Sample, SplitName
from labcore.errors import UserError
from labcore.settings import Settings, setting
from labcore.store.results import Analyses
from labcore.store.schema.analyses import VARIANT_KEYS, MeasuredOn
from labcore.store.schema.base import Stored, Table

StateDict = Mapping[str, Tensor]


class PathSnapshot(NamedTuple):
    step: int
    weights: StateDict | None
    """None if they are damaged."""
    rounded: bool


class Classes(NamedTuple):
    """The classes at the end of a task."""

    names: list[str]
    """Of all those seen, by their outputs."""
    own: range
    restrict: Callable[[Tensor, Tensor], Tensor]
    """From logits and labels to the logits that the run chose among."""
    task_aware: bool


class Subject(Protocol):
    """A model that was trained on tasks in turn, with a checkpoint after each, and its samples.

    Checkpoints go by the task that they follow; 0 is the initialisation. Making a subject and
    asking for its identities must be cheap, since pages do so to look for a stored result. A
    subclass inherits defaults from `first_checkpoint` on.
    """

    id: str
    analyses: Analyses
    """Where results and eigenvectors are kept."""
    makes_batches: bool = True
    """Whether `sample` heeds its `batch_size`."""

    @property
    def seed(self) -> int:
        """The seed of the solvers' random vectors."""

    @property
    def threads(self) -> int:
        """The CPU threads to measure with, whose count changes rounding."""

    def finished_task(self, task: int | None = None) -> int:
        """Gives `task`, by default the last, or raises a UserError if it has no checkpoint."""

    def model_at(self, task: int) -> nn.Module:
        """Gives a new copy of the model after `task`, on the device to measure on."""

    def step_at(self, task: int) -> int:
        """Gives the number of steps taken by the end of `task`."""

    def sample(
        self, checkpoint: int, tasks: Sequence[int], split: SplitName, count: int, batch_size: int
    ) -> Sample:
        """Gives `count` samples of `tasks`, the same every time, and the loss at `checkpoint`."""

    def checkpoint_identity(self, task: int) -> Any:
        """Gives a JSON value that changes with the weights or the architecture."""

    def data_identity(self) -> Any:
        """Gives a JSON value that changes with the samples, their loss or the seed."""

    @property
    def first_checkpoint(self) -> int:
        """1 if the weights from before training were not kept."""
        return 0

    def classes(self, task: int) -> Classes | None:
        """Gives None where only the samples and the model's outputs can tell."""
        return None

    def snapshots(self, task: int) -> Iterable[PathSnapshot]:
        """Gives the weights that were kept from within `task`."""
        return []

    def snapshots_identity(self, tasks: range) -> Any:
        """Gives a JSON value that changes with the snapshots within `tasks`."""
        return {}

    def at_epoch(self, task: int, epoch: int) -> "Subject":
        """Gives the same subject with the weights after `epoch` as the checkpoint of `task`."""
        raise UserError(f"{self.id} has no weights from within its tasks. Leave epoch out.")

    def other_run(self, reference: str) -> "Subject":
        """Gives another run of the same model and data, which draws this one's samples."""
        raise UserError(f"{self.id} cannot be set beside another run. Leave from_run empty.")


class Request(Settings):
    """The keys that every analysis takes."""

    task: int = setting(1, "Measure the weights as they were after this task.", ge=1, le=10_000)
    split: SplitName = setting(
        "train",
        "Which samples to measure on: training samples, test samples, or those in the method's "
        "memory at this checkpoint.",
        advanced=True,
    )
    samples: int = setting(
        1024, "How many fixed samples, balanced over the tasks.", advanced=True, ge=8, le=65_536
    )

    def to_table(self) -> Table:
        return self.model_dump(exclude={k for k in VARIANT_KEYS if not getattr(self, k, None)})

    def narrowed(self, subject: Subject) -> Subject:
        """Gives the subject whose checkpoint of `task` holds the weights to measure."""
        return subject

    def sharing_tasks(self, subject: Subject) -> int:
        """Gives the number of tasks among which the samples are shared."""
        return self.task

    def identity(self, subject: Subject) -> Table:
        """Gives all that the answer depends on. Extend it where that includes other checkpoints.

        Stored results are found by its hash, so a change to it loses them.
        """
        identity = {
            "model": subject.checkpoint_identity(self.task),
            "data": subject.data_identity(),
            "request": self.to_table(),
        }
        # Results stored without this mark were measured on the first tasks alone.
        return identity | ({"spread": True} if self.sharing_tasks(subject) > self.samples else {})


class StreamRequest(Request):
    """The keys of an analysis that reads every checkpoint up to that of `task`."""

    def identity(self, subject: Subject) -> Table:
        earlier = range(subject.first_checkpoint, self.task)
        return super().identity(subject) | {"from": list(map(subject.checkpoint_identity, earlier))}


class PerTaskRequest(Request):
    """The keys of an analysis that takes `samples` of each task."""

    def sharing_tasks(self, subject: Subject) -> int:
        return 1


@dataclass(frozen=True)
class AnalysisStage:
    """One of the ever finer results that an analysis yields. Only the last is complete."""

    result: Stored
    measured_on: MeasuredOn
    complete: bool = True
