"""The Hessian as a linear map, apart from the solvers that use it."""

from math import inf

import torch
from torch import Tensor

from labcore.errors import UserError
from labcore.landscape.evaluator import BatchProduct, choose_evaluator
from labcore.landscape.operators.exact_trace import traces_by_layer
from labcore.landscape.operators.verification import verify_curvature
from labcore.landscape.problem.batches import WeightedBatch
from labcore.landscape.problem.checks import DETACHED
from labcore.landscape.problem.interruptions import check_cancelled
from labcore.landscape.problem.isolation import RandomVectors
from labcore.landscape.problem.snapshot import Snapshot
from labcore.models.second_derivatives import not_finite

GRAPH_BYTES = 512 * 2**20


class HessianOperator:
    """v ↦ Hv, summed over the batches. Make it and use it inside `snapshot.measuring()`.

    Batches keep their passes between products while they fit into `graph_bytes` (by default
    512 MiB, or a third of a CUDA device's free memory); the rest are recomputed. Give 0 if
    the weights move between products. With `adaptive` it is v ↦ DHDv, for D = diag|θ|.
    """

    def __init__(
        self, snapshot: Snapshot, graph_bytes: int | None = None, *, adaptive: bool = False
    ) -> None:
        self.snapshot, self.size = snapshot, snapshot.size
        self._scale = snapshot.weights.read().abs() if adaptive else None
        self.evaluator = choose_evaluator(snapshot)
        self.products = 0
        self._room = _default_room(snapshot) if graph_bytes is None else graph_bytes
        self._kept: dict[int, BatchProduct] = {}

    def __call__(self, vector: Tensor) -> Tensor:
        check_cancelled()
        product = self.snapshot.zeros()
        vector = vector if self._scale is None else vector * self._scale
        totals, pieces = self.snapshot.weights.split(product), self.snapshot.weights.split(vector)
        reached = [self._add_batch(batch, totals, pieces) for batch in self.snapshot.batches]
        if not any(reached):
            raise UserError(DETACHED)
        if not product.sum().isfinite():
            raise not_finite()
        self.products += 1
        return product if self._scale is None else product.mul_(self._scale)

    def exact_traces(
        self, batch: WeightedBatch, random: RandomVectors, max_outputs: float
    ) -> Tensor:
        """Each parameter's share of the batch's trace. Raises `NoClosedForm` if there is none."""
        if self._scale is None:
            return self.evaluator.exact_traces(batch, random, max_outputs)
        verify_curvature(self.snapshot)
        return traces_by_layer(self.snapshot, batch, random, max_outputs, adaptive=True)

    def _add_batch(self, batch: WeightedBatch, totals: list[Tensor], pieces: list[Tensor]) -> bool:
        """Adds the batch's share of Hv to `totals`; tells whether its loss has a gradient."""
        share = self._kept.get(batch.index) or self._prepare(batch)
        if share is not None:
            share.add_to(totals, pieces, again=batch.index in self._kept)
        return share is not None

    def _prepare(self, batch: WeightedBatch) -> BatchProduct | None:
        share = self.evaluator.hessian_product(batch)
        if share is not None:
            self._room -= share.nbytes
            if self._room >= 0:
                self._kept[batch.index] = share
        return share


class NegatedHessian(HessianOperator):
    """v ↦ −Hv, whose largest eigenvalues are the Hessian's lowest."""

    def __call__(self, vector: Tensor) -> Tensor:
        return super().__call__(vector).neg_()


def _default_room(snapshot: Snapshot) -> float:
    if len(snapshot.batches) == 1:
        return inf  # recomputing it would take the same memory
    device = snapshot.device
    return torch.cuda.mem_get_info(device)[0] // 3 if device.type == "cuda" else GRAPH_BYTES
