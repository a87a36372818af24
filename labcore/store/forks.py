"""Forks in the store: the places where a run can branch, and the copy of its past."""

from contextlib import suppress
from dataclasses import dataclass

from labcore.config.dotted import value_words
from labcore.errors import UserError
from labcore.store.checkpoints import DamagedCheckpoint, task_name
from labcore.store.files import write_bytes
from labcore.store.path_files import PathFiles
from labcore.store.run import RunFolder
from labcore.store.schema.run import Changes, CheckpointHeader, Fork


class ThinnedCheckpoint(UserError):
    pass


@dataclass(frozen=True)
class ForkPoint:
    """A checkpoint. `task` is the task that it ends or lies within; 0 is the initialisation."""

    checkpoint: str
    task: int
    step: int
    events_offset: int

    @classmethod
    def of(cls, fork: Fork) -> "ForkPoint":
        return cls(fork.checkpoint, fork.task, fork.step, fork.events_offset)

    @property
    def within_task(self) -> bool:
        return self.checkpoint != task_name(self.task)

    @property
    def words(self) -> str:
        if self.within_task:
            return f"at step {self.step:,}, within task {self.task}"
        return f"after task {self.task}" if self.task else "at the initialisation"


def fork_points(run: RunFolder) -> list[ForkPoint]:
    """The whole checkpoints that have training left after them, oldest first."""
    run.reread_manifest()
    last = task_name(len(run.manifest.tasks) or -1)
    points = []
    for name in reversed(run.checkpoints.newest_first()):
        with suppress(DamagedCheckpoint, ThinnedCheckpoint):
            points += [] if name == last else [point_at(run, name)]
    return points


def point_at(run: RunFolder, checkpoint: str) -> ForkPoint:
    header = run.checkpoints.header(checkpoint)
    _refuse_thinned(run, header)
    return ForkPoint(checkpoint, header.task, header.step, header.events_offset)


def _refuse_thinned(run: RunFolder, header: CheckpointHeader) -> None:
    if header.thinned_from:
        raise ThinnedCheckpoint(
            f"Run {run.id} cannot be forked after task {header.task}: to save disk space, that "
            "checkpoint keeps only its weights. Fork from one of the last tasks, or from task 0 "
            "with a larger train.checkpoint_mib to keep them all."
        )


def copy_past(parent: RunFolder, point: ForkPoint, fork: RunFolder) -> None:
    """Only reads the parent, and only what no later training changes."""
    header, tensors = parent.checkpoints.read(point.checkpoint)
    _refuse_thinned(parent, header)
    fork.checkpoints.put(point.checkpoint, header, tensors)
    for task in range(point.task):
        parent.checkpoints.copy(task_name(task), fork.checkpoints)
    for name in parent.checkpoints.names("epoch"):
        with suppress(DamagedCheckpoint):
            if parent.checkpoints.header(name).events_offset <= point.events_offset:
                parent.checkpoints.copy(name, fork.checkpoints)
    log = b""
    with suppress(FileNotFoundError), parent.events_path.open("rb") as file:
        log = file.read(point.events_offset)
    if len(log) < point.events_offset:
        raise UserError(
            f"The history of run {parent.id} ends before checkpoint {point.checkpoint}. Restore "
            "its events.jsonl from a copy, or fork from an earlier task."
        )
    write_bytes(fork.events_path, log)
    for snapshot in PathFiles(parent).files():
        if snapshot.step <= point.step:
            content = snapshot.path.read_bytes()
            PathFiles(fork).write(snapshot.task, snapshot.step, content, snapshot.rounded)


def notable(changes: Changes) -> Changes:
    """Without the keys that only come or go with another step or optimizer."""
    return {
        key: values
        for key, values in changes.items()
        if None not in values or f"{key.partition('.')[0]}.name" not in changes
    }


def describe_changes(fork: Fork) -> str:
    changes = ", ".join(
        f"{key} {value_words(old)} → {value_words(new)}"
        for key, (old, new) in notable(fork.changes).items()
    )
    return changes or "no change"


def describe_fork(fork: Fork) -> str:
    return f"Forked from {fork.parent} {ForkPoint.of(fork).words}: {describe_changes(fork)}."
