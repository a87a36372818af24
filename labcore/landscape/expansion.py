"""How a loss changes over a move Δ between two models, beside its second-order expansion."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from labcore.landscape.hessian import Hessian
from labcore.landscape.operators.hessian_operator import HessianOperator
from labcore.landscape.problem.copying import copy_model
from labcore.landscape.problem.snapshot import LossFunction, Snapshot

FRACTIONS = tuple(part / 10 for part in range(11))


@dataclass(frozen=True)
class Expansion:
    """`loss_after − loss_before = weights_rise + buffers_rise`; only the first is expanded.

    Attributes:
        weights_rise: from moving the parameters by Δ under the earlier model's buffers.
        buffers_rise: from then changing to the later model's buffers.
        linear, quadratic: gᵀΔ and ½ΔᵀHΔ, at the earlier model.
        path_rises: the rise at each of `FRACTIONS` of Δ, under the earlier buffers.
        eigenvalues, residuals, converged: of the earlier model's top eigenpairs.
        projections: vᵢᵀΔ for each of them.
        move_share: Σ(vᵢᵀΔ)² / ‖Δ‖². None if Δ is zero.
        quadratic_share: Σλᵢ(vᵢᵀΔ)² / ΔᵀHΔ, which negative curvature can take outside 0 to 1.
            None if ΔᵀHΔ is zero.
    """

    loss_before: float
    loss_after: float
    weights_rise: float
    buffers_rise: float
    linear: float
    quadratic: float
    path_rises: list[float]
    eigenvalues: list[float]
    residuals: list[float]
    converged: bool
    projections: list[float]
    move_share: float | None
    quadratic_share: float | None


class Move:
    """From `before` to `after`, which share an architecture and are left as they are.

    The move is in the parameters that `before` trains, and any others that differ. `start` is a
    copy of `before` in which just those require gradients.
    """

    def __init__(self, before: nn.Module, after: nn.Module) -> None:
        self.start, self._end = copy_model(before), copy_model(after)
        pieces = []
        for old, new in zip(self.start.parameters(), self._end.parameters(), strict=True):
            moves = old.requires_grad or not torch.equal(old, new)
            old.requires_grad = new.requires_grad = moves
            if moves:
                pieces.append((new.detach() - old.detach()).flatten())
        self.vector = torch.cat(pieces)
        self.length = _dot(self.vector, self.vector) ** 0.5
        self.buffers_changed = not all(map(torch.equal, before.buffers(), after.buffers()))

    def expand(
        self, loss_fn: LossFunction, batches: Iterable[Any], k: int, seed: int = 0
    ) -> Expansion:
        """The change of this loss, and the move's part along its `k` sharpest directions."""
        batches = list(batches)
        top = Hessian(self.start, loss_fn, batches, seed=seed).top(k)
        snapshot = Snapshot(self.start, loss_fn, batches)
        with snapshot.measuring():
            centre, move = snapshot.weights.read(), self.vector.to(snapshot.dtype)
            linear = _dot(snapshot.loss_and_gradient()[1], move)
            quadratic = _dot(HessianOperator(snapshot, graph_bytes=0)(move), move) / 2
            path = []
            for fraction in FRACTIONS:
                snapshot.weights.write(centre + fraction * move)
                path.append(snapshot.mean_loss(snapshot.batches))
        after = self._loss_at_end(loss_fn, batches) if self.buffers_changed else path[-1]
        values, projections = top.values.tolist(), [_dot(v, move) for v in top.vectors]
        sharp = sum(value * along**2 for value, along in zip(values, projections, strict=True)) / 2
        return Expansion(
            loss_before=path[0],
            loss_after=after,
            weights_rise=path[-1] - path[0],
            buffers_rise=after - path[-1],
            linear=linear,
            quadratic=quadratic,
            path_rises=[loss - path[0] for loss in path],
            eigenvalues=values,
            residuals=top.residuals.tolist(),
            converged=bool(top.converged),
            projections=projections,
            move_share=sum(p**2 for p in projections) / self.length**2 if self.length else None,
            quadratic_share=sharp / quadratic if quadratic else None,
        )

    def _loss_at_end(self, loss_fn: LossFunction, batches: list[Any]) -> float:
        snapshot = Snapshot(self._end, loss_fn, batches)
        with snapshot.measuring():
            return snapshot.mean_loss(snapshot.batches)


def _dot(first: Tensor, second: Tensor) -> float:
    return float((first * second).sum())
