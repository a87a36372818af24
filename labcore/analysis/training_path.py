"""A stretch of a run's training path as points of one space, and what views of it share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from labcore.analysis.alignment import require_same_space
from labcore.analysis.subject import Subject
from labcore.landscape.pulse import pulse
from labcore.landscape.task_scores import TaskScorer, as_point
from labcore.models.network import Network
from labcore.models.serialization import Checkpoint, read_snapshot
from labcore.store.checkpoints import task_name
from labcore.store.path_files import PathFiles
from labcore.store.run import RunFolder


@dataclass(frozen=True, eq=False)
class TrainingPath:
    model: Network
    """The last checkpoint."""
    points: Tensor
    tasks: list[int]
    steps: list[int]
    checkpoints: dict[int, int]
    """For each task, the row of the checkpoint after it."""
    skipped: int

    @property
    def size(self) -> int:
        return sum(parameter.numel() for parameter in self.model.parameters())


def read_path(subject: Subject, first: int, last: int) -> TrainingPath:
    """From the checkpoint after `first` to that after `last`, without damaged snapshots."""
    model, files = subject.model_at(last), PathFiles(subject.run)
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    rows, steps, checkpoints, skipped = [], [], {}, 0
    tasks: list[int] = []
    for task in range(first, last + 1):
        pulse()
        network = model if task == last else subject.model_at(task)
        require_same_space(network, model)
        for file in files.within(range(max(task, first + 1), task + 1)):
            weights = read_snapshot(file) or {}
            if {name: tensor.shape for name, tensor in weights.items()} == shapes:
                rows.append(as_point(model, weights))
                steps.append(file.step)
            else:
                skipped += 1
        checkpoints[task] = len(rows)
        rows.append(as_point(model, network.state_dict()))
        steps.append(subject.run.checkpoints.header(task_name(task))["step"])
        tasks += [task] * (len(rows) - len(tasks))
    return TrainingPath(model, torch.stack(rows), tasks, steps, checkpoints, skipped)


def checkpoint_identity(run: RunFolder, task: int) -> list[Any]:
    header = run.checkpoints.header(task_name(task))
    return [header["weights_sha256"], header["spec"]]


def path_identity(run: RunFolder, first: int, last: int) -> dict[str, Any]:
    return {
        "checkpoints": [checkpoint_identity(run, task) for task in range(first, last + 1)],
        "snapshots": PathFiles(run).checksums(range(first + 1, last + 1)),
    }


def open_scorer(
    subject: Subject,
    model: Network,
    points: Tensor,
    checkpoints: Sequence[int],
    weights: str,
    latest_run: RunFolder | None = None,
) -> TaskScorer:
    """For the tasks and classes that the latest of `checkpoints` has seen. Unfreezes `model`.

    Sets `subject.measured_on`, whose sentence begins with `weights`. `latest_run` holds the
    latest checkpoint, if the subject's run does not.
    """
    latest = max(checkpoints)
    checkpoint = Checkpoint(latest_run or subject.run, task_name(latest))
    sample = subject.sample_of(range(1, latest + 1), classes_by=latest, memory_of=checkpoint)
    record = sample.measured_on(model.requires_grad_(True), None)
    text = f"{weights}; {record['text'][0].lower()}{record['text'][1:]}"
    if any(name.endswith("running_var") for name in model.state_dict()):
        record["batchnorm"] = "evaluation, interpolated statistics"
        text += " BatchNorm's statistics are interpolated with the weights."
    subject.measured_on = record | {
        "checkpoint": latest,
        "checkpoints": list(checkpoints),
        "text": text,
    }
    return TaskScorer(model, sample.loss, sample.batches, sample.task_of, latest, points)


def name_checkpoint(task: int) -> str:
    return f"the checkpoint after task {task}" if task else "the initialisation"
