from typing import Any

import torch
from torch.nn import functional as F

from labcore.config.experiment import Experiment
from labcore.data.scenarios import Curriculum
from labcore.data.stream import Batch
from labcore.methods.base import Context, Method, Objective, Replayed
from labcore.methods.objectives import InParts, Loss
from labcore.methods.parts.distillation import distillation, frozen_copy, temperature_setting
from labcore.models.network import Network
from labcore.registry import register
from labcore.settings import Choice, setting


class LwFSettings(Choice):
    distillation: float = setting(
        3.0,
        "λ, the weight of keeping the old classes' outputs. Larger forgets less and learns less.",
        ge=0,
        le=1e6,
        label="Distillation λ",
    )
    temperature: float = temperature_setting()


@register(
    "method",
    "lwf",
    label="LwF",
    family="Distillation",
    description="Learning without Forgetting: keeps the old outputs on new samples, and no memory.",
    citation="Li and Hoiem 2016",
    settings=LwFSettings,
    order=14,
)
class LwF(Method):
    """Cross-entropy over the new classes alone, plus λ times distillation of the old classes."""

    settings: LwFSettings
    graphable = True
    loss_parts = ("stream", "distillation")

    def __init__(self, settings: LwFSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        self.teacher: Network | None = None

    @classmethod
    def refusal(cls, experiment: Experiment, curriculum: Curriculum) -> str | None:
        if min(len(task.classes) for task in curriculum.tasks) > 1:
            return super().refusal(experiment, curriculum)
        return (
            "lwf's loss only tells a task's own classes apart, so it learns nothing from a task "
            "with one class. Set data.tasks so that each has two or more."
        )

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        return 1.0 if task == 1 else 1.3

    def batch_objective(self, batch: Batch, replayed: Replayed) -> Objective:
        if self.teacher is None:
            return super().batch_objective(batch, replayed)
        new, settings = self.stream.classes_of(self.task), self.settings
        with torch.no_grad():
            old = self.teacher(batch.x)[:, : self.stream.seen(self.task - 1)]

        def objective() -> Loss:
            z = self.model(batch.x)
            learn = F.cross_entropy(z[:, new.start : new.stop], batch.y - new.start)
            keep = settings.distillation * distillation(z, old, settings.temperature)
            return Loss.sum_of({"stream": learn, "distillation": keep})

        return InParts(objective)

    def end_task(self) -> dict[str, Any]:
        self.teacher = frozen_copy(self.model)
        return {}
