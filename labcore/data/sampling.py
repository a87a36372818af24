"""The samples and loss on which curvature and surfaces are measured, and the record of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from labcore.config.experiment import Experiment
from labcore.data.dataset import Dataset
from labcore.data.stream import Stream
from labcore.errors import UserError
from labcore.randomness import Purpose
from labcore.store.run import RunFolder
from labcore.store.schema.analyses import MeasuredOn

BATCH_SIZE = 256
_MOST_TASKS_NAMED = 6
SplitName = Literal["train", "test", "memory"]
SPLIT_NOUNS = {
    "train": "training samples",
    "test": "test samples",
    "memory": "samples in the memory",
}


@dataclass(frozen=True)
class Sample:
    """Fixed batches of some tasks, and the loss to measure on them."""

    loss: Any
    """Of outputs and targets, or an `Objective`."""
    loss_name: str
    hits: Callable[[Any, Any], Tensor]
    """From outputs and targets to 1 for each sample that is right; one NaN without classes."""
    batches: list[Any]
    tasks: list[int]
    task_of: np.ndarray
    """The task of each sample, through all batches."""
    split: SplitName = "train"
    losses: Callable[[Any, Any], Tensor] | None = None
    """Gives each sample's loss. It is needed only where a batch mixes tasks."""
    batch_tasks: Sequence[int] = ()
    """The task of each batch. It is needed only without `losses`."""
    caveat: str = ""
    """A sentence on how the measured logits differ from what the run predicts with."""

    def measured_on(
        self, model: nn.Module, checkpoint: int | None, epoch: int | None = None
    ) -> MeasuredOn:
        """Describes `model` on these samples. `checkpoint` is its task, or None during training."""
        count = len(self.task_of)
        parameters = sum(p.numel() for p in model.parameters() if p.requires_grad)
        total = sum(p.numel() for p in model.parameters())
        subset = f"all {total:,}" if parameters == total else f"the {parameters:,} trainable"
        when = f"epoch {epoch} of task {checkpoint}" if epoch else f"task {checkpoint}"
        weights = "" if checkpoint is None else f"Weights after {when}; "
        text = (
            f"{weights}{self.loss_name} on {count:,} {SPLIT_NOUNS[self.split]} of "
            f"{name_tasks(self.tasks)}; {subset} parameters; evaluation mode. {self.caveat}"
        ).rstrip()
        described = MeasuredOn(
            checkpoint=checkpoint,
            tasks=self.tasks,
            split=self.split,
            samples=count,
            loss=self.loss_name,
            parameters=parameters,
            batchnorm="evaluation",
            text=text[0].upper() + text[1:],
        )
        return described.replace(epoch=epoch) if epoch else described


def draw_sample(
    stream: Stream,
    seed: int,
    task: int,
    count: int,
    *,
    tasks: Sequence[int] | None = None,
    split: SplitName = "train",
    memory: np.ndarray | None = None,
    batch_size: int = BATCH_SIZE,
) -> Sample:
    """Draws samples balanced over `tasks`, by default those up to `task`.

    Equal seeds give equal samples. The loss covers the classes seen by `task`.
    """
    tasks = list(tasks or range(1, task + 1))
    samples = stream.test if split == "test" else stream.train
    among = memory if split == "memory" else None
    ids = samples.balanced(tasks, count, [seed, Purpose.MEASUREMENT], among)
    if not len(ids):
        raise UserError(
            f"At this checkpoint the method remembers no sample of {name_tasks(tasks)}. Measure "
            "on the train or test split."
        )
    # Autograd's Hessian products are slower on the channels-last batches that training may use.
    batches = [
        (batch.x.clone(memory_format=torch.contiguous_format), batch.y)
        for batch in samples.batches(ids, batch_size)
    ]
    task_of = samples.tasks_of(ids)
    present = np.unique(task_of).tolist()
    loss = stream.loss(stream.seen(task))
    losses = partial(loss, reduction="none")
    return Sample(loss, loss.describe(), loss.hits, batches, present, task_of, split, losses)


def name_tasks(tasks: Sequence[int]) -> str:
    if len(tasks) == 1:
        return f"task {tasks[0]}"
    if list(tasks) == list(range(tasks[0], tasks[-1] + 1)):
        return f"tasks {tasks[0]} to {tasks[-1]}"
    if len(tasks) > _MOST_TASKS_NAMED:
        return f"{len(tasks)} of the tasks from {tasks[0]} to {tasks[-1]}"
    return f"tasks {', '.join(map(str, tasks))}"


def open_stream(run: RunFolder, experiment: Experiment, device: torch.device) -> Stream:
    """Opens the run's data, provided that it is still what the run was trained on."""
    stream = Stream(experiment.data, device)
    check_data(run, experiment, stream.dataset)
    if (then := run.manifest.tasks_fingerprint) and then != stream.curriculum.fingerprint():
        raise UserError(
            f"The scenario '{experiment.data.scenario}' has been edited, and no longer gives the "
            f"tasks that run {run.id} was trained on. Load the earlier code, or train a new run."
        )
    return stream


def check_data(run: RunFolder, experiment: Experiment, dataset: Dataset) -> None:
    run.check_config()
    if run.manifest.data_fingerprint not in (None, dataset.fingerprint):
        raise UserError(
            f"Data set '{experiment.data.name}' has changed since run {run.id} was trained on it. "
            "Put the original data back, or train a new run."
        )
