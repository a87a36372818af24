"""A curriculum's samples as batches on a device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from labcore.config.experiment import DataConfig
from labcore.data.dataset import Split, load_dataset
from labcore.data.features import Features
from labcore.data.scenarios import cut
from labcore.data.transforms import InputTransform, augment, resized_crop, send

T = TypeVar("T")
RESIDENT_BYTES = 2**30
_SPLITS = ("train", "test", "validation")
# Fixed, like the class order: the noise belongs to the data, and every seed meets the same.
_NOISE_SEED = 2017


@dataclass(frozen=True)
class Batch:
    x: Tensor
    y: Tensor


class Samples:
    """One split of a stream. Samples are known by ids, which stay on the host as NumPy arrays."""

    def __init__(self, stream: "Stream", split: Split, positions: list[np.ndarray]) -> None:
        self._stream, self._x = stream, split.x
        self.split_name = next(n for n in _SPLITS if getattr(stream.dataset, n) is split)
        self.features: Features | None = None
        """What frozen layers make of the samples. Unaugmented batches then hold these."""
        self._position = np.concatenate(positions, dtype=np.int64)
        self._starts = np.cumsum([0, *map(len, positions)])
        row_of_class = stream.curriculum.row_of_class(stream.dataset)
        self.labels: np.ndarray = row_of_class[split.y[self._position]]

    def ids(self, *tasks: int) -> np.ndarray:
        return np.concatenate([np.arange(self._starts[t - 1], self._starts[t]) for t in tasks])

    def of_classes(self, task: int) -> np.ndarray:
        """The task's ids. Where tasks are blurred, those of its classes, whenever they arrive."""
        if not self._stream.curriculum.blurred:
            return self.ids(task)
        ids = np.flatnonzero(np.isin(self.labels, self._stream.classes_of(task)))
        return ids[np.argsort(self._position[ids])]

    @property
    def sample_bytes(self) -> int:
        return self._x[0].nbytes

    def tasks_of(self, ids: np.ndarray) -> np.ndarray:
        """The task in which each arrives."""
        return np.searchsorted(self._starts, ids, side="right")

    def rows(self) -> np.ndarray:
        """For each id, a number that names its input in any stream with the same transforms."""
        if not self._stream.transform.by_task:
            return self._position
        return self._position + len(self._x) * self.tasks_of(np.arange(len(self._position)))

    def batch(self, ids: np.ndarray, augmentation: np.random.Generator | None = None) -> Batch:
        device = self._stream.device
        labels = send(self.labels[ids], device)
        if self.features is None or augmentation is not None:
            return Batch(self.inputs(ids, augmentation), labels)
        return Batch(self.features.of(ids).to(device), labels)

    def inputs(self, ids: np.ndarray, augmentation: np.random.Generator | None = None) -> Tensor:
        stream, positions = self._stream, self._position[ids]
        if self._x.nbytes <= stream.resident_bytes:
            stored = stream.resident(self._x).index_select(0, send(positions, stream.device))
        else:
            stored = send(self._x[positions], stream.device)
        x = stored.float() if augmentation is None else stream.augment(stored, augmentation)
        tasks = send(self.tasks_of(ids) - 1, stream.device) if stream.transform.by_task else None
        x = stream.transform(x, tasks)
        return x.to(memory_format=torch.channels_last) if stream.channels_last else x

    def batches(self, ids: np.ndarray, size: int = 256) -> Iterator[Batch]:
        """Unaugmented, in order."""
        for start in range(0, len(ids), size):
            yield self.batch(ids[start : start + size])

    def balanced(
        self,
        tasks: Sequence[int],
        count: int,
        seed: Sequence[int],
        among: np.ndarray | None = None,
        strays: bool = False,
    ) -> np.ndarray:
        """`count` ids spread evenly over `tasks`. A task always offers its samples in one order.

        With more tasks than `count`, they are taken at even steps from the first to the last.
        A blurred task offers only those of its own classes, unless `strays`: the loss on later
        tasks' classes falls as they are learnt, which would hide what the task forgets.
        """
        own_only = self._stream.curriculum.blurred and not strays

        def offered(task: int, ids: np.ndarray) -> np.ndarray:
            if own_only:
                ids = ids[np.isin(self.labels[ids], self._stream.classes_of(task))]
            return ids if among is None else ids[np.isin(ids, among)]

        def shuffled(task: int) -> np.ndarray:
            ids = np.random.default_rng([*seed, task]).permutation(self.ids(task))
            return offered(task, ids)[:count].copy()  # a view would hold on to all of them

        if own_only or among is not None:
            tasks = [task for task in tasks if len(offered(task, self.ids(task)))] or tasks
        return interleave(list(map(shuffled, spread(tasks, count))))[:count]


def spread(items: Sequence[T], most: int) -> list[T]:
    """All the items, or else `most` of them at even steps, ending with the last."""
    places = np.linspace(len(items) - 1, 0, min(most, len(items)))
    return [items[round(place)] for place in places[::-1]]


def interleave(groups: Sequence[np.ndarray]) -> np.ndarray:
    """One of each group in turn, so that every prefix is as balanced as the groups allow."""
    turns = np.concatenate([np.arange(len(group)) for group in groups])
    return np.concatenate(groups)[np.argsort(turns, kind="stable")]


class ClassLoss:
    """Cross-entropy over the first `seen` logits, or with `siblings` over the label's own task."""

    def __init__(self, seen: int, siblings: Tensor | None) -> None:
        self.seen = seen
        self._siblings = None if siblings is None else siblings[:, :seen]

    def restrict(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits = logits[:, : self.seen]
        if self._siblings is None:
            return logits
        return logits.masked_fill(~self._siblings[labels], -torch.inf)

    def __call__(self, logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
        return F.cross_entropy(self.restrict(logits, labels), labels, reduction=reduction)

    def hits(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.restrict(logits, labels).argmax(1) == labels

    def describe(self) -> str:
        if self._siblings is None:
            return f"cross-entropy over {self.seen} classes"
        return "cross-entropy over each sample's own task's classes"


class Stream:
    """A data set cut into tasks, which count from 1."""

    def __init__(
        self, config: DataConfig, device: torch.device, resident_bytes: int | None = None
    ) -> None:
        """A split of up to `resident_bytes` stays on the device; a larger one stays on disk."""
        self.device = device
        self.resident_bytes = RESIDENT_BYTES if resident_bytes is None else resident_bytes
        self._resident: dict[int, Tensor] = {}
        self.channels_last = False
        self.dataset = load_dataset(config.name)
        self.curriculum = cut(self.dataset, config)
        self.tasks = len(self.curriculum.tasks)
        self.classes = len(self.curriculum.class_order)
        self.transform = InputTransform(self.dataset, self.curriculum, config.normalize, device)
        self.augment = partial(resized_crop, config.crop_area) if config.crop_area else augment

        self._siblings = torch.zeros(self.classes, self.classes, dtype=torch.bool, device=device)
        for task in self.curriculum.tasks:
            rows = slice(task.classes.start, task.classes.stop)
            self._siblings[rows, rows] = True

        dataset, tasks = self.dataset, self.curriculum.tasks
        self.train = Samples(self, dataset.train, [task.train for task in tasks])
        if config.label_noise:
            for number, task in enumerate(tasks, start=1):
                ids, labels = self.train.of_classes(number), self.train.labels
                labels[ids] = _mislabelled(labels[ids], task.classes, config.label_noise, number)
        self.test = Samples(self, dataset.test, [task.test for task in tasks])
        held = [task.validation for task in tasks]
        self.validation = (
            Samples(self, dataset.validation or dataset.train, held) if config.validation else None
        )

    def resident(self, array: np.ndarray) -> Tensor:
        if id(array) not in self._resident:
            in_memory = array if array.flags.writeable else np.array(array)
            self._resident[id(array)] = torch.from_numpy(in_memory).to(self.device)
        return self._resident[id(array)]

    def classes_of(self, task: int) -> range:
        return self.curriculum.tasks[task - 1].classes

    def seen(self, task: int) -> int:
        """How many classes have appeared by `task`. Among blurred tasks, any may come at once."""
        if task and self.curriculum.blurred:
            return self.classes
        return self.classes_of(task).stop if task else 0

    def class_names(self, task: int) -> list[str]:
        return self.curriculum.row_names(self.dataset, self.classes_of(task))

    def describe(self, task: int) -> dict[str, Any]:
        own = self.curriculum.tasks[task - 1]
        sizes = {"test_size": len(own.test), "validation_size": len(own.validation)}
        return {"classes": self.class_names(task), "name": own.name, **sizes}

    def loss(self, seen: int, task_aware: bool | None = None) -> ClassLoss:
        """Task-aware as the scenario is, unless told."""
        aware = self.curriculum.task_aware if task_aware is None else task_aware
        return ClassLoss(seen, self._siblings if aware else None)


def _mislabelled(labels: np.ndarray, classes: range, share: float, task: int) -> np.ndarray:
    """`share` of `labels`, each moved to one of the other `classes` with equal chance."""
    if len(classes) < 2:
        return labels
    random = np.random.default_rng([_NOISE_SEED, task])
    chosen = random.permutation(len(labels))[: round(share * len(labels))]
    shifts = np.zeros_like(labels)
    shifts[chosen] = random.integers(1, len(classes), size=len(chosen))
    return classes.start + (labels - classes.start + shifts) % len(classes)
