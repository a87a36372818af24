"""What EWC and SI share: a quadratic penalty that ties each weight to an earlier value."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from labcore.methods.base import Context, Method, MethodSettings, Objective, sgd_momentum
from labcore.methods.objectives import InParts, evaluate
from labcore.models.network import Network
from labcore.models.weights import Weights

COLLAPSE = (
    "A penalty on the weights never sets old classes against new ones, so class-incremental "
    "accuracy is known to collapse to the newest classes; task-incremental accuracy shows what "
    "is kept within each task."
)


class Anchored(Method):
    """From task 2, adds `strength`·(Σ `importance`·(θ − `anchor`)² + `floor`) to the loss."""

    handles_blur = True
    loss_parts = ("stream", "penalty")

    def __init__(
        self, settings: MethodSettings, context: Context, model: Network, strength: float
    ) -> None:
        super().__init__(settings, context, model)
        self.strength = strength
        self.anchor = self.weights.read()
        self.importance = torch.zeros_like(self.anchor)
        self.floor = 0.0
        self.warned = False

    @property
    def weights(self) -> Weights:
        return Weights(self.model.parameters())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state | {"strength": self.strength})  # a fork may have changed it

    def begin_task(self) -> None:
        curriculum = self.stream.curriculum
        disjoint = not (curriculum.shares_classes or curriculum.blurred)
        if self.task == 2 and disjoint and not curriculum.task_aware:
            self.context.note(COLLAPSE)
        if not self.warned:
            self._warn_if_unstable()

    def penalty(self) -> Tensor:
        weights = self.weights
        drift = weights.join(weights.parameters) - self.anchor
        return self.strength * (self.importance.dot(drift * drift) + self.floor)

    def prepare(self, ids: np.ndarray) -> Objective:
        loss = super().prepare(ids)
        if self.task == 1:
            return loss
        return InParts(lambda: evaluate(loss).plus("penalty", self.penalty()))

    def _warn_if_unstable(self) -> None:
        """SGD with momentum μ leaves a bowl of curvature h once lr·h exceeds 2(1 + μ)."""
        experiment = self.context.experiment
        if (momentum := sgd_momentum(experiment)) is None:
            return
        excess = experiment.optimizer.lr * self.strength * self.importance.max().item()
        excess /= 1 + momentum
        if excess > 1:
            self.warned = True
            self.context.note(
                f"From task {self.task} the penalty is {excess:.3g} times as steep as SGD can "
                "follow, so the weights that it holds hardest overshoot further at every step. "
                "Lower method.strength or optimizer.lr."
            )
