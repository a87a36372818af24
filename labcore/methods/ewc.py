from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from labcore.config.experiment import Experiment
from labcore.data.stream import Batch
from labcore.methods.base import Context, MethodSettings
from labcore.methods.parts.anchoring import Anchored
from labcore.methods.parts.gradients import fisher_diagonal
from labcore.methods.parts.importance import AUTO_HELP, SampleCount, measure_importance
from labcore.models.network import Network
from labcore.registry import register
from labcore.settings import setting


class EWCSettings(MethodSettings):
    strength: float = setting(
        3.0,
        "λ, the weight of the penalty. Larger forgets less and learns less, until SGD diverges.",
        ge=0,
        le=1e12,
        label="Penalty strength",
    )
    online: bool = setting(
        False,
        "Off: a penalty for each old task, around the weights at its end. On: one running Fisher "
        "matrix, around the weights at the latest task's end.",
    )
    decay: float = setting(
        1.0,
        "γ, the share of the running Fisher matrix that the online form keeps at each task's end.",
        advanced=True,
        ge=0,
        le=1,
        label="Fisher decay γ",
    )
    fisher: Literal["empirical", "exact"] = setting(
        "empirical",
        "empirical: each sample's gradient is taken at its true label. exact: at every label, "
        "weighted by the network's probability for it, which takes a pass for each class.",
        advanced=True,
        label="Fisher matrix",
    )
    fisher_samples: SampleCount = setting(
        "auto",
        f"A task's samples that its Fisher matrix is estimated on. {AUTO_HELP}",
        advanced=True,
    )


@register(
    "method",
    "ewc",
    label="EWC",
    family="Regularisation",
    description="Elastic weight consolidation: holds each weight by its Fisher information.",
    citation="Kirkpatrick et al. 2017, arXiv:1612.00796; Schwarz et al. 2018, arXiv:1805.06370",
    settings=EWCSettings,
    order=40,
)
class EWC(Anchored):
    """Per task, (λ/2)·Σ_k ΣF_k(θ − θ*_k)². Online, λ·ΣF(θ − θ*)² with F ← γF + F_new."""

    settings: EWCSettings
    fixed_in_run = ("online",)

    def __init__(self, settings: EWCSettings, context: Context, model: Network) -> None:
        super().__init__(
            settings, context, model, settings.strength / (1 if settings.online else 2)
        )

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        return 1 + 1 / experiment.train.epochs

    def end_task(self) -> dict[str, Any]:
        fisher = measure_importance(self, self.settings.fisher_samples, self._fisher)
        theta = self.weights.read()
        if self.settings.online:
            self.importance, self.anchor = self.settings.decay * self.importance + fisher, theta
        else:
            self._add_quadratic(fisher, theta)
        return {"largest_importance": self.importance.max().item()}

    def _add_quadratic(self, fisher: Tensor, theta: Tensor) -> None:
        """A sum of quadratics is one quadratic, so a step costs the same after any task."""
        total = self.importance + fisher
        share = torch.where(total > 0, fisher / total, 1.0)
        self.floor += (self.importance * share).dot((theta - self.anchor).square()).item()
        self.importance, self.anchor = total, self.anchor.lerp(theta, share)

    def _fisher(self, batches: Iterator[Batch]) -> Tensor:
        losses = partial(self.loss(), reduction="none")
        if self.settings.fisher == "empirical":
            return fisher_diagonal(self.model, batches, losses, by_likelihood=self.settings.online)
        # Σ_y p(y|x)·(∇log p(y|x))²: each sample counts once under each label that the loss covers.
        aware = self.stream.curriculum.task_aware
        labels = self.stream.classes_of(self.task) if aware else range(self.loss().seen)
        relabelled = (Batch(b.x, torch.full_like(b.y, y)) for b in batches for y in labels)
        return len(labels) * fisher_diagonal(self.model, relabelled, losses, by_likelihood=True)
