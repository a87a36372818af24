"""Low-rank subspaces of a weight matrix's gradients: a sketch of them, and an Adam within one.

The sketch is Frequent Directions: a few columns S with SSᵀ ≈ ΣGGᵀ over a stream of matrices G.
With r columns and A = [G₁, G₂, …], AAᵀ − SSᵀ is positive semidefinite, and its norm is at most
‖A − A_k‖²_F / (r + 1 − k) for every k ≤ r, where A_k is the best approximation of rank k.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

EPSILON = 1e-6


def left_svd(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """U and σ. It does not fail on a diverging run, which the loop is left to report."""
    vectors, values, _ = torch.linalg.svd(matrix.nan_to_num(0, 0, 0), full_matrices=False)
    return vectors, values


def shrunk(vectors: Tensor, values: Tensor, rank: int) -> Tensor:
    """U[:, :r]·diag √(σᵢ² − σ²ᵣ₊₁), where a σᵣ₊₁ that does not exist is 0."""
    floor = values[rank].square() if rank < len(values) else 0
    return vectors[:, :rank] * (values[:rank].square() - floor).clamp(min=0).sqrt()


def sketched(sketch: Tensor | None, vectors: Tensor, values: Tensor, rank: int) -> Tensor:
    """The sketch with one more matrix in it, which is given as its U and σ."""
    new = shrunk(vectors, values, rank)
    return new if sketch is None else shrunk(*left_svd(torch.cat([sketch, new], dim=1)), rank)


def principal(sketch: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """The left singular vectors whose cumulative shares of Σσ² stay below `threshold`.

    Also every vector's own share, which is 0 throughout for an empty sketch.
    """
    vectors, values = left_svd(sketch)
    if values[0] == 0:
        return vectors[:, :0], values
    energies = (values / values[0]).square()
    running = energies.cumsum(0)
    count = int((running / running[-1] < threshold).sum())
    return vectors[:, :count], energies / running[-1]


def as_matrix(weight: Tensor, side: str) -> Tensor:
    """The weight with a row for each of the layer's outputs, or for each of its inputs."""
    return weight.flatten(1) if side == "output" else weight.flatten(1).T


def as_weight(matrix: Tensor, side: str, like: Tensor) -> Tensor:
    return (matrix if side == "output" else matrix.T).reshape(like.shape)


class SubspaceAdam(torch.optim.Adam):
    """For a weight with a subspace P, and R = PᵀG at step j:

    a ← β₁a + (1 − β₁)R;  v ← β₂v + (1 − β₂)R²;  W ← W − η·√(1 − β₂ʲ)/(1 − β₁ʲ)·P[a/(√v + ε)].

    P may change from step to step, but not in shape; a and v carry on as they are. A parameter
    for which `subspace_of` gives None gets ordinary Adam.
    """

    def __init__(
        self, groups: list[Any], subspace_of: Callable[[Tensor], Tensor | None], side: str
    ) -> None:
        super().__init__(groups)
        self._subspace_of, self._side = subspace_of, side

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and (P := self._subspace_of(weight)) is not None:
                    self._step_within(P, weight, as_matrix(weight.grad, self._side), group)
                    weight.grad = None  # so that Adam passes it by
        super().step()

    def _step_within(self, P: Tensor, weight: Tensor, G: Tensor, group: dict[str, Any]) -> None:
        (beta1, beta2), state, R = group["betas"], self.state[weight], P.T @ G
        if not state:
            state.update(step=torch.tensor(0.0), a=torch.zeros_like(R), v=torch.zeros_like(R))
        j = float(state["step"].add_(1))  # kept on the CPU, as Adam's own count is
        a, v = state["a"].lerp_(R, 1 - beta1), state["v"].lerp_(R.square(), 1 - beta2)
        rate = group["lr"] * math.sqrt(1 - beta2**j) / (1 - beta1**j)
        weight.sub_(rate * as_weight(P @ (a / (v.sqrt() + EPSILON)), self._side, weight))
