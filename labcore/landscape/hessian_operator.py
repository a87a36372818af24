"""The Hessian as a linear map, apart from the solvers that use it."""

import torch
from torch import Tensor

from labcore.errors import UserError
from labcore.landscape.batches import Batch
from labcore.landscape.chain_product import ChainProduct
from labcore.landscape.pulse import pulse
from labcore.landscape.second_derivatives import require_differentiable
from labcore.landscape.snapshot import Snapshot, require_finite

GRAPH_BYTES = 512 * 2**20


class HessianOperator:
    """v ↦ Hv, in closed form for a chain, else by autograd. Use it inside `snapshot.measuring()`.

    Batches keep their gradient's graph between products while they fit into `graph_bytes`
    (by default 512 MiB, or a third of a CUDA device's free memory); the rest are recomputed.
    """

    def __init__(self, snapshot: Snapshot, graph_bytes: int | None = None) -> None:
        self.size = snapshot.size
        self.products = 0
        self._snapshot = snapshot
        self._room = _default_room(snapshot.device) if graph_bytes is None else graph_bytes
        self._kept: dict[int, list[Tensor | None]] = {}
        self._chains: dict[int, ChainProduct] = {}

    def zeros(self) -> Tensor:
        """A vector of the size, dtype and device that the operator works on."""
        return torch.zeros(self.size, dtype=self._snapshot.dtype, device=self._snapshot.device)

    def __call__(self, vector: Tensor) -> Tensor:
        pulse()
        product = self.zeros()
        pieces, totals = self._snapshot.split(vector), self._snapshot.split(product)
        reached = [self._add_batch(batch, pieces, totals) for batch in self._snapshot.batches]
        if not any(reached):
            raise UserError("The loss depends on no trainable parameter. Is it detached?")
        require_finite(product.sum(), "loss's second derivative")
        self.products += 1
        return product

    def _add_batch(self, batch: Batch, pieces: list[Tensor], totals: list[Tensor]) -> bool:
        """Adds the batch's share of Hv to `totals`; tells whether its loss has a gradient."""
        if chain := self._chain(batch):
            ids = [id(parameter) for parameter in self._snapshot.parameters]
            chain.add_to(dict(zip(ids, totals, strict=True)), dict(zip(ids, pieces, strict=True)))
            return True
        gradients = self._kept.get(batch.index) or self._gradients_kept_if_room(batch)
        # Differentiating the scalar gᵀv, because passing grad_outputs makes torch import SymPy.
        slopes = [
            (gradient * piece).sum()
            for gradient, piece in zip(gradients, pieces, strict=True)
            if gradient is not None and gradient.requires_grad
        ]
        if slopes:
            shares = torch.autograd.grad(
                slopes,
                self._snapshot.parameters,
                retain_graph=batch.index in self._kept,
                allow_unused=True,
            )
            for total, share in zip(totals, shares, strict=True):
                if share is not None:
                    total.add_(share, alpha=batch.weight)
        return any(gradient is not None for gradient in gradients)

    def _chain(self, batch: Batch) -> ChainProduct | None:
        # After one batch that is no chain, the others are not tried.
        untried = self.products == 0 and self._room > 0 and len(self._chains) == batch.index
        if untried and (chain := ChainProduct.of(self._snapshot, batch, self._room)):
            self._chains[batch.index] = chain
            self._room -= chain.nbytes
        return self._chains.get(batch.index)

    def _gradients_kept_if_room(self, batch: Batch) -> list[Tensor | None]:
        if self.products > 0 or self._room <= 0:
            return self._gradients(batch)
        saved: dict[int, int] = {}

        def weigh(tensor: Tensor) -> Tensor:
            if tensor.layout == torch.strided:
                storage = tensor.untyped_storage()
                saved[storage.data_ptr()] = storage.nbytes()
            return tensor.detach()  # the tensor itself would tie its graph into a cycle

        with torch.autograd.graph.saved_tensors_hooks(weigh, lambda tensor: tensor):
            gradients = self._gradients(batch)
        for parameter in self._snapshot.parameters:
            saved.pop(parameter.untyped_storage().data_ptr(), None)
        self._room -= sum(saved.values()) + sum(g.nbytes for g in gradients if g is not None)
        if self._room >= 0:
            self._kept[batch.index] = gradients
        return gradients

    def _gradients(self, batch: Batch) -> list[Tensor | None]:
        snapshot = self._snapshot
        loss = snapshot.loss(snapshot.outputs(batch), batch)
        if self.products == 0:
            require_finite(loss, "loss")
        if not loss.requires_grad:
            return [None] * len(snapshot.parameters)
        gradients: list[Tensor | None] = list(
            torch.autograd.grad(loss, snapshot.parameters, create_graph=True, allow_unused=True)
        )
        if self.products == 0 and batch.index == 0:
            require_differentiable(gradients)
        return gradients


def _default_room(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] // 3 if device.type == "cuda" else GRAPH_BYTES
