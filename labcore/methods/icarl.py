from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from labcore.config.experiment import Experiment
from labcore.data.stream import Batch
from labcore.methods.base import Classifier, Context, Method, Objective, Replayed
from labcore.methods.objectives import InParts, Loss, by_origin
from labcore.methods.parts.distillation import distillation, frozen_copy, temperature_setting
from labcore.methods.parts.exemplars import NEAREST_MEAN, ExemplarMethod, ExemplarSettings, nearness
from labcore.models.network import Network
from labcore.registry import register


class DistilledSettings(ExemplarSettings):
    temperature: float = temperature_setting()


class DistilledReplay(ExemplarMethod):
    """Cross-entropy over the classes seen, plus distillation of the old classes' logits."""

    settings: DistilledSettings
    loss_parts: ClassVar[tuple[str, ...]] = ("stream", "replay", "distillation")

    def __init__(self, settings: DistilledSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        self.teacher: Network | None = None

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        return super().work(experiment, task) * (1 if task == 1 else 1.3)

    def batch_objective(self, batch: Batch, replayed: Replayed) -> Objective:
        if self.teacher is None:
            return super().batch_objective(batch, replayed)
        loss, (ce, kd) = self.loss(), self.loss_weights()
        with torch.no_grad():
            old = self.teacher(batch.x)[:, : self.stream.seen(self.task - 1)]

        def objective() -> Loss:
            z = self.model(batch.x)
            learn = by_origin(lambda z, y: ce * loss(z, y), z, batch.y, replayed)
            return learn.plus("distillation", kd * distillation(z, old, self.settings.temperature))

        return InParts(objective)

    def loss_weights(self) -> tuple[float, float]:
        """The weights of the cross-entropy and of the distillation."""
        return 1.0, 1.0

    def end_task(self) -> dict[str, Any]:
        self.teacher = frozen_copy(self.model)
        return super().end_task()


@register(
    "method",
    "icarl",
    label="iCaRL",
    family="Distillation",
    description="Replay with distillation, classifying by the nearest mean of the exemplars.",
    citation="Rebuffi et al. 2017",
    settings=DistilledSettings,
    order=11,
)
class ICaRL(DistilledReplay):
    """The linear head only trains the features. The class means give the answer."""

    graphable = True
    classifier = NEAREST_MEAN

    def __init__(self, settings: DistilledSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        self.means: Tensor | None = None
        """The class means under the present weights, or None if those have changed."""

    def begin_task(self) -> None:
        super().begin_task()
        self.means = None

    def after_step(self, ids: np.ndarray, epoch: int) -> None:
        self.means = None

    def end_task(self) -> dict[str, Any]:
        report = super().end_task()
        self.means = self.means_of(self.memory_ids())
        return report

    @classmethod
    def landscape_caveat(cls, experiment: Experiment) -> str:
        return "These are the linear head's logits; the run predicts by the nearest class mean."

    def predict(self, x: Tensor) -> Tensor:
        if self.means is None:  # within a task, whose classes have no exemplars yet
            stand_ins = self.unherded(self.task, self.quota(self.task))
            self.means = self.means_of(np.concatenate([self.memory_ids(), *stand_ins]))
        return nearness(self.features(x), self.means)

    def other_classifiers(self) -> dict[str, Classifier]:
        return {Method.classifier: self.model}
