from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from labcore.config.experiment import Experiment
from labcore.methods.base import Context, Method, MethodSettings
from labcore.methods.parts.halving import in_batches_that_fit
from labcore.methods.parts.layer_inputs import (
    Matrices,
    collect_inputs,
    matrix_layers,
    matrix_parameters,
)
from labcore.methods.parts.memory import draw
from labcore.models.network import Network, layers_with_running_statistics
from labcore.registry import register
from labcore.settings import setting

# Energy below this share of the whole is the rounding of single-precision inputs and bases.
ROUNDING = 1e-10


class GPMSettings(MethodSettings):
    threshold: float = setting(
        0.97,
        "ε, the share of the energy of a layer's inputs that its basis must hold. Larger forgets "
        "less, and leaves fewer directions to learn in.",
        gt=0,
        le=1,
        label="Energy threshold ε",
    )
    threshold_step: float = setting(
        0.003, "Added to ε with each task after the first, up to 1.", advanced=True, ge=0, le=1
    )
    basis_samples: int = setting(
        125,
        "Samples from whose layer inputs a basis is made at each task's end.",
        advanced=True,
        ge=1,
        le=100_000,
    )


class BasisMethod(Method):
    """Keeps a basis M of each layer's inputs, as orthonormal columns.

    The head has one only if the tasks share their classes.
    """

    settings: GPMSettings
    loss_parts: ClassVar[tuple[str, ...]] = ("stream",)
    when_full = "can no longer learn"

    def __init__(self, settings: GPMSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        self.bases: dict[str, Tensor] = {}

    def outside(self, vector: Tensor, importances: dict[str, Tensor]) -> Tensor:
        """vector·(I − MΛMᵀ) in each layer with a basis. A Λ that is not given is 1."""
        return Matrices(self.model, vector).changed(
            self.bases, lambda name, G: G - along(G, self.bases[name], importances.get(name))
        )

    def update_bases(self, ids: np.ndarray, start: dict[str, Tensor]) -> dict[str, Any]:
        """Extends `start` by the inputs of some of `ids`. Gives the report for the task's end."""
        settings, layers = self.settings, matrix_layers(self.model)
        if not self.stream.curriculum.shares_classes:
            layers.pop("head", None)
        chosen = draw(ids, settings.basis_samples, self.context.memory_random)

        def inputs(size: int) -> dict[str, Tensor]:
            batches = (batch.x for batch in self.stream.train.batches(chosen, size))
            return collect_inputs(self.model, layers, batches)

        threshold = settings.threshold + settings.threshold_step * (self.task - 1)
        full_before = self._full()
        self.bases = {
            name: extended(start.get(name, layers[name].weight.new_zeros(len(R), 0)), R, threshold)
            for name, R in in_batches_that_fit(self, inputs).items()
        }
        filled = [name for name in self._full() if name not in full_before]
        if filled and self.task < self.stream.tasks:
            self.context.note(
                f"No free direction is left after task {self.task} in {', '.join(filled)}, which "
                f"{self.when_full}. Lower method.threshold, or widen the model."
            )
        sizes = {name: {"size": M.shape[1], "inputs": len(M)} for name, M in self.bases.items()}
        return {"basis": sizes}

    def _full(self) -> list[str]:
        return [name for name, M in self.bases.items() if M.shape[1] == len(M)]


@register(
    "method",
    "gpm",
    label="GPM",
    family="Projection",
    description="Gradient projection memory: each layer moves only at right angles to its inputs "
    "from old tasks. It keeps no samples.",
    citation="Saha et al. 2021, arXiv:2103.09762",
    settings=GPMSettings,
    order=20,
)
class GPM(BasisMethod):
    """ΔW ← ΔW(I − MMᵀ). What no basis can protect is held still after the first task."""

    @classmethod
    def passes_alone(cls, experiment: Experiment, task: int) -> bool:
        return task == 1  # later, BatchNorm is held still

    def begin_task(self) -> None:
        if self.task == 2:
            self.model.freeze([*self.model.frozen, *self._unprotected()])

    def transform_gradient(self, gradient: Tensor) -> Tensor:
        """Projects it too, so that momentum and Adam's moments are not fed what is removed."""
        return self.constrain(gradient)

    def constrain(self, displacement: Tensor) -> Tensor:
        if self.task == 1:
            return displacement
        allowed = self.outside(displacement, {})
        if self.stream.curriculum.shares_classes:
            return allowed
        old = self.stream.seen(self.task - 1)
        return Matrices(self.model, allowed).changed(
            ["head"], lambda _, G: torch.cat([torch.zeros_like(G[:old]), G[old:]])
        )

    def end_task(self) -> dict[str, Any]:
        return self.update_bases(self.stream.train.ids(self.task), start=self.bases)

    def _unprotected(self) -> list[str]:
        """Parameters outside the projected layers, and layers that keep running statistics."""
        model = self.model
        layers = [model.head, *map(model.get_submodule, self.bases)]
        protected = {parameter for layer in layers for parameter in matrix_parameters(layer)}
        return [
            *(n for n, p in model.named_parameters() if p.requires_grad and p not in protected),
            *layers_with_running_statistics(model),
        ]


def extended(basis: Tensor, inputs: Tensor, threshold: float) -> Tensor:
    """M with the fewest left singular vectors of R̂ = R − MMᵀR for which ‖MᵀR‖² ≥ ε‖R‖²."""
    old = basis.to(inputs.device).to(inputs.dtype)
    residual = inputs
    for _ in range(2):  # M is stored rounded, so once leaves a trace of it in a small residual
        residual = residual - old @ (old.T @ residual)
    vectors, values, _ = torch.linalg.svd(residual, full_matrices=False)
    left_out = values.square().flip(0).cumsum(0).flip(0)  # if j vectors are taken, at index j
    allowed = (max(1 - threshold, 0) + ROUNDING) * inputs.square().sum()
    count = min(int((left_out > allowed).sum()), len(basis) - basis.shape[1])
    return torch.cat(
        [basis, vectors[:, :count].to(basis.dtype).to(basis.device)], dim=1
    ).contiguous()


def along(matrix: Tensor, basis: Tensor, importances: Tensor | None = None) -> Tensor:
    """G·M·diag(Λ)·Mᵀ, with Λ = 1 unless given."""
    coordinates = matrix @ basis
    return (coordinates if importances is None else coordinates * importances) @ basis.T
