"""A run that the lab trained, as the subject of analyses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from labcore.analysis.stored_subject import StoredSubject
from labcore.analysis.subject import Classes, PathSnapshot
from labcore.comparison.labels import naming_of
from labcore.config.dotted import table_of
from labcore.config.experiment import Experiment, parse_experiment
from labcore.data.sampling import Sample, SplitName, draw_sample, open_stream
from labcore.data.stream import Stream
from labcore.devices import resolve_device
from labcore.errors import UserError
from labcore.methods.parts.encoding import may_encode, serve_features
from labcore.models.network import Network
from labcore.models.pretrained_weights import KEY
from labcore.models.serialization import Checkpoint
from labcore.models.snapshots import TaskSnapshots
from labcore.store.checkpoints import task_name
from labcore.store.path_files import PathFiles
from labcore.store.run import RunFolder
from labcore.store.runs import find_run
from labcore.store.schema.base import Table

# These decide how a run was trained, and not what its inputs and classes are.
_TRAINING_ONLY = ("augment", "crop_area")


class RunSubject(StoredSubject):
    """Rebuilds a run's networks from its checkpoints, and its data from its config.

    With `measured_as`, the data, seed and device are those of that run.
    """

    def __init__(self, run: RunFolder, measured_as: RunFolder | None = None) -> None:
        super().__init__(run)
        self._measured_as = measured_as or run

    @cached_property
    def _experiment(self) -> Experiment:
        return parse_experiment(self._measured_as.config)

    @cached_property
    def _device(self) -> torch.device:
        # A run trained on a GPU can still be looked at on a machine without one.
        return resolve_device("cpu" if self._experiment.device == "cpu" else "auto")

    @cached_property
    def stream(self) -> Stream:
        return open_stream(self._measured_as, self._experiment, self._device)

    @property
    def seed(self) -> int:
        return self._experiment.seed

    @property
    def threads(self) -> int:
        return self._experiment.train.threads

    def model_at(self, task: int) -> Network:
        return Checkpoint(self._run, self._name(task)).model(self._device)

    def sample(
        self, checkpoint: int, tasks: Sequence[int], split: SplitName, count: int, batch_size: int
    ) -> Sample:
        """The loss covers the classes seen by `checkpoint`, and those of any later task asked."""
        if max(tasks) > self.stream.tasks:
            raise UserError(
                f"on_task must be at most {self.stream.tasks}, the run's tasks, not {max(tasks)}."
            )
        memory = None
        if split == "memory":
            memory = Checkpoint(self._run, self._name(checkpoint)).state("memory_ids")
        experiment = self._experiment
        if may_encode(experiment) and self.stream.train.features is None:
            serve_features(experiment, self.stream, self.model_at(checkpoint))
        sample = draw_sample(
            self.stream,
            self.seed,
            max(checkpoint, *tasks),
            count,
            tasks=tasks,
            split=split,
            memory=memory,
            batch_size=batch_size,
        )
        method = experiment.declaration("method").target
        return replace(sample, caveat=method.landscape_caveat(experiment))

    def classes(self, task: int) -> Classes:
        stream, curriculum = self.stream, self.stream.curriculum
        seen = stream.seen(task)
        names, loss = curriculum.row_names(stream.dataset, range(seen)), stream.loss(seen)
        return Classes(names, stream.classes_of(task), loss.restrict, curriculum.task_aware)

    def checkpoint_identity(self, task: int) -> list[Any]:
        header = self._run.checkpoints.header(self._name(task))
        return [header.weights_sha256, header.spec]

    def data_identity(self) -> list[Any]:
        run = self._measured_as
        return [run.manifest.data_fingerprint, run.config["data"], run.config["seed"]]

    def snapshots(self, task: int) -> Iterator[PathSnapshot]:
        stored = TaskSnapshots(self._run, task)
        for file in PathFiles(self._run).within(range(task, task + 1)):
            yield PathSnapshot(file.step, stored.read(file), file.rounded)

    def snapshots_identity(self, tasks: range) -> dict[str, int]:
        return PathFiles(self._run).checksums(tasks)

    def other_run(self, reference: str) -> "RunSubject":
        other = find_run(reference)
        _require_same_data(other, self._run)
        _require_same_model(other, self._run)
        return RunSubject(other, measured_as=self._measured_as)


def _require_same_data(other: RunFolder, run: RunFolder) -> None:
    other.finished_task()  # a run that has not started has no fingerprint to compare
    theirs, ours = _data_keys(other), _data_keys(run)
    if keys := [key for key in _differing(ours, theirs) if key not in _TRAINING_ONLY]:
        reason = f"data.{keys[0]} is {theirs.get(keys[0])!r} there and {ours.get(keys[0])!r} here"
    elif other.manifest.data_fingerprint != run.manifest.data_fingerprint:
        reason = "the data set changed between them"
    else:
        return
    raise UserError(
        f"Run {other.id} was not trained on the same data and classes as run {run.id}: {reason}. "
        "Choose a from_run with the same [data] table."
    )


def _data_keys(run: RunFolder) -> Table:
    """With the values that a run had before a key existed."""
    return table_of(naming_of(run).config, "data")


def _require_same_model(other: RunFolder, run: RunFolder) -> None:
    """Networks of equal shapes may still differ, as in their activation or a random projection."""
    theirs, ours = (
        each.checkpoints.header(task_name(each.finished_task())).spec for each in (other, run)
    )
    their_parts, our_parts = _fixed_parts(theirs), _fixed_parts(ours)
    if keys := _differing(theirs["model"], ours["model"]):
        key = "name" if "name" in keys else keys[0]
        what, values = f"model.{key}", (theirs["model"].get(key), ours["model"].get(key))
    elif keys := _differing(their_parts, our_parts):
        what, values = keys[0], (their_parts.get(keys[0]), our_parts.get(keys[0]))
    elif KEY in theirs and KEY in ours and theirs[KEY] != ours[KEY]:
        what, values = "the pretrained weights' hash", (theirs[KEY][:8], ours[KEY][:8])
    else:
        return
    raise UserError(
        f"The two checkpoints do not share a parameter space: {what} is {values[0]!r} in one, "
        f"{values[1]!r} in the other. Choose checkpoints with the same architecture."
    )


def _fixed_parts(spec: Table) -> Table:
    """The options of a network on a frozen backbone, which its weights do not hold."""
    options = spec.get("network", {})
    fixed = options.keys() - {"task"} if "task" in options else ()
    return {f"the network's {key}": options[key] for key in sorted(fixed)}


def _differing(first: Table, second: Table) -> list[str]:
    return [key for key in first | second if first.get(key) != second.get(key)]
