"""Exemplars chosen by iCaRL's herding, and the base of the methods that replay them."""

from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from labcore.config.experiment import Experiment
from labcore.data.scenarios import Curriculum
from labcore.methods.base import Classifier, Context, Method, MethodSettings, Phase, settings_of
from labcore.methods.parts.halving import in_batches_that_fit
from labcore.methods.parts.refusals import too_small
from labcore.models.network import Network, evaluating
from labcore.settings import setting

NEAREST_MEAN = "nearest mean"


class ExemplarSettings(MethodSettings):
    memory: int = setting(
        500, "Exemplars kept, in equal shares for the classes seen.", ge=1, le=10_000_000
    )
    per_class: Annotated[int, Field(ge=1, le=10_000_000)] | None = setting(
        None,
        "A fixed number of exemplars for each class. It replaces the shared memory.",
        advanced=True,
        label="Exemplars per class",
    )


class ExemplarMethod(Method):
    """Trains on the new samples shuffled together with the exemplars, then herds new ones.

    Where tasks share their classes, each class of each task has a share of its own.
    """

    loss_parts: ClassVar[tuple[str, ...]] = ("stream", "replay")
    published_steps = ("plain", "cflat", "cflat++")
    settings: ExemplarSettings
    fixed_in_run: ClassVar[tuple[str, ...]] = ("memory", "per_class")

    def __init__(self, settings: ExemplarSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        self.exemplars: list[np.ndarray] = []
        """The ids of each share, in herding's order."""

    @classmethod
    def refusal(cls, experiment: Experiment, curriculum: Curriculum) -> str | None:
        settings = settings_of(experiment, ExemplarSettings)
        refusal = super().refusal(experiment, curriculum)
        if refusal or settings.per_class:
            return refusal
        shares = sum(len(task.classes) for task in curriculum.tasks)
        return too_small(settings.memory, shares)

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        return 1.3 if task == 1 else 1.7

    def phases(self, task: int) -> list[Phase]:
        return [Phase(self.training_ids(task), self.epochs(task))]

    def end_task(self) -> dict[str, Any]:
        quota = self.quota(self.task)
        new = self.herded(quota)
        if short := [len(ids) for ids in new if len(ids) < quota]:
            self.context.note(
                f"The memory has room for {quota} exemplars of each class. {len(short)} of task "
                f"{self.task}'s classes have fewer samples (as few as {min(short)}), so all of "
                "theirs are kept."
            )
        self.exemplars = [ids[:quota] for ids in self.exemplars] + new
        return {"exemplars": len(self.memory_ids())}

    def other_classifiers(self) -> dict[str, Classifier]:
        means = self.means_of(self.memory_ids())
        return {NEAREST_MEAN: lambda x: nearness(self.features(x), means)}

    def memory_ids(self) -> np.ndarray:
        return np.concatenate([super().memory_ids(), *self.exemplars])

    def features(self, x: Tensor) -> Tensor:
        """What herding and the nearest-mean classifier compare."""
        return self.model.backbone(x)

    def training_ids(self, task: int) -> np.ndarray:
        return np.concatenate([self.stream.train.ids(task), self.memory_ids()])

    def class_counts(self) -> np.ndarray:
        """For each class seen, the samples that this task trains on, exemplars included."""
        labels = self.stream.train.labels[np.unique(self.training_ids(self.task))]
        return np.bincount(labels, minlength=self.stream.seen(self.task))

    def quota(self, task: int) -> int:
        """Exemplars in each share once `task` has ended."""
        shares = sum(len(self.stream.classes_of(each)) for each in range(1, task + 1))
        return self.settings.per_class or self.settings.memory // shares

    def by_class(self, task: int) -> list[np.ndarray]:
        """The task's ids, for each class that has any."""
        ids = self.stream.train.ids(task)
        labels = self.stream.train.labels[ids]
        return [ids[labels == label] for label in np.unique(labels)]

    def herded(self, quota: int) -> list[np.ndarray]:
        """Exemplars for each of this task's classes."""
        classes = self.by_class(self.task)
        features = self._features_of(np.concatenate(classes)).split([len(ids) for ids in classes])
        return [ids[herd(own, quota)] for ids, own in zip(classes, features, strict=True)]

    def unherded(self, task: int, quota: int) -> list[np.ndarray]:
        """Stand-ins for the exemplars to come: as many samples of each class, fixed at random."""
        return [np.random.default_rng(0).permutation(ids)[:quota] for ids in self.by_class(task)]

    def means_of(self, ids: np.ndarray) -> Tensor:
        labels = self.stream.train.labels[ids]
        return class_means(self._features_of(ids), labels, self.stream.seen(self.task))

    @torch.no_grad()
    def _features_of(self, ids: np.ndarray) -> Tensor:
        # Mixed, for a network that normalises by batch even in evaluation mode.
        order = np.random.default_rng(0).permutation(len(ids))

        def in_batches(size: int) -> list[Tensor]:
            return [self.features(batch.x) for batch in self.stream.train.batches(ids[order], size)]

        with evaluating(self.model):
            parts = in_batches_that_fit(self, in_batches)
        return torch.cat(parts)[np.argsort(order).tolist()]


def herd(features: Tensor, count: int) -> np.ndarray:
    """Up to `count` rows, in an order that keeps the mean of each prefix near the mean of all.

    With unit features f and their mean μ, pick j minimises ‖μ − (f + Σ earlier picks)/j‖.
    """
    unit = F.normalize(features.cpu().double(), dim=1)
    mean, squared_norms = unit.mean(0), unit.square().sum(1)
    wanted, picks = mean.clone(), []  # jμ − Σ earlier picks
    for _ in range(min(count, len(unit))):
        pick = int((squared_norms - 2 * (unit @ wanted)).argmin())
        picks.append(pick)
        squared_norms[pick] = torch.inf
        wanted += mean - unit[pick]
    return np.array(picks, dtype=np.int64)


def class_means(features: Tensor, labels: np.ndarray, classes: int) -> Tensor:
    """The direction of each class's mean unit feature. Zero for a class without samples."""
    members = features.new_tensor(np.arange(classes)[:, None] == labels)
    return F.normalize(members @ F.normalize(features, dim=1), dim=1)


def nearness(features: Tensor, means: Tensor) -> Tensor:
    """Cosines: between unit vectors, the largest belongs to the nearest mean."""
    return F.normalize(features, dim=1) @ means.T
