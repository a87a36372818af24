from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from labcore.config.experiment import Experiment
from labcore.data.scenarios import Curriculum
from labcore.methods.base import Context, Method, settings_of
from labcore.methods.parts.gradients import gradient_rows
from labcore.methods.parts.memory import draw
from labcore.methods.parts.refusals import empty_network
from labcore.methods.parts.stored_gradients import (
    StoringSettings,
    is_memoryless,
    too_large,
    whitening,
)
from labcore.models.network import Network, normalises_by_batch
from labcore.models.weights import Weights
from labcore.registry import register
from labcore.settings import setting


class OGDSettings(StoringSettings):
    gradients: int = setting(
        200,
        "Samples of each task whose gradients join the basis. Each is as large as the network.",
        ge=1,
        le=10_000,
        label="Gradients a task",
    )


@register(
    "method",
    "ogd",
    label="OGD",
    family="Projection",
    description="Orthogonal gradient descent: the weights move only at right angles to the "
    "gradients of old samples' logits.",
    citation="Farajtabar et al. 2020, arXiv:1910.07104",
    settings=OGDSettings,
    order=31,
)
class OGD(Method):
    """Δθ ← Δθ − BᵀBΔθ. B's orthonormal rows span ∇f_y(x) for stored samples (x, y) of old tasks."""

    settings: OGDSettings
    handles_blur = True
    loss_parts = ("stream",)

    def __init__(self, settings: OGDSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        theta = Weights(model.parameters()).read()
        self.basis = theta.new_zeros(0, len(theta))

    @classmethod
    def refusal(cls, experiment: Experiment, curriculum: Curriculum) -> str | None:
        if normalises_by_batch(empty_network(experiment, curriculum)):
            return (
                f"ogd stores gradients of single samples, and {experiment.model.name} makes a "
                "sample's output depend on its batch. Choose another model."
            )
        gradients = settings_of(experiment, OGDSettings).gradients
        rows = sum(min(gradients, len(task.train)) for task in curriculum.tasks)
        return too_large(experiment, curriculum, rows, "Lower method.gradients")

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        return 1 + 3 * cls.stored_gradients(experiment, task - 1) / experiment.train.batch_size

    @classmethod
    def stored_gradients(cls, experiment: Experiment, task: int) -> int:
        return settings_of(experiment, OGDSettings).gradients * task

    def transform_gradient(self, gradient: Tensor) -> Tensor:
        """Projects it too, so that momentum and Adam's moments are not fed what is removed."""
        return gradient if is_memoryless(self.context.experiment) else self.constrain(gradient)

    def constrain(self, displacement: Tensor) -> Tensor:
        return displacement - (self.basis @ displacement) @ self.basis

    def end_task(self) -> dict[str, Any]:
        train = self.stream.train
        ids = draw(train.ids(self.task), self.settings.gradients, self.context.memory_random)
        gradients = gradient_rows(
            self.model, train.batches(ids, 1), lambda logits, y: logits.gather(1, y[:, None]).sum()
        )
        self.basis = extended(self.basis, gradients)
        return {"directions": len(self.basis)}


def extended(basis: Tensor, gradients: Tensor) -> Tensor:
    """The basis, with orthonormal rows for what the gradients add to its span."""
    new = F.normalize(gradients, dim=1)
    for _ in range(2):  # scaling up a small residual scales up its rounding too
        new -= (new @ basis.T) @ basis
        new = whitening(new) @ new
    return torch.cat([basis, new])
