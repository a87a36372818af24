"""Each sample's Hessian of the loss in the model's outputs, found and checked numerically."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from labcore.landscape.batches import Batch, map_tensors
from labcore.landscape.piecewise_linear import NoClosedForm
from labcore.landscape.randomness import RandomVectors
from labcore.landscape.snapshot import Snapshot, require_finite


def output_curvature(
    snapshot: Snapshot, outputs: Tensor, batch: Batch, random: RandomVectors, max_outputs: float
) -> tuple[Tensor, Tensor]:
    """Eigenvalues (rank × samples) and eigenvectors (rank × the outputs' shape) of those Hessians.

    Raises `NoClosedForm` if the loss ties samples together, or curves in too many outputs.
    """
    probe, product = _loss_hessian(snapshot, outputs, batch)
    probe = random.normal(probe)
    response = product(probe)
    require_finite(response, "loss's second derivative")
    curved = response.ne(0).any(0).nonzero().flatten().tolist()
    if len(curved) > max_outputs:
        raise NoClosedForm(f"the loss curves in more than {max_outputs} outputs")
    if not curved:
        return outputs.new_zeros(0, len(outputs)), outputs.new_zeros(0, *outputs.shape)

    # If samples are independent, one product gives a column of every sample's Hessian at once.
    columns = []
    for output in curved:
        unit = torch.zeros_like(probe)
        unit[:, output] = 1
        columns.append(product(unit)[:, curved])
    blocks = torch.stack(columns, dim=2)
    if not agree((blocks @ probe[:, curved, None])[..., 0], response[:, curved], snapshot.dtype):
        raise NoClosedForm("the loss is not a sum over samples")

    values, vectors = torch.linalg.eigh(blocks.cpu().double())
    order = values.abs().argsort(dim=1, descending=True)
    values, vectors = values.gather(1, order), vectors.take_along_dim(order[:, None], dim=2)
    # Each direction costs a backward pass; a softmax or a mask leaves some at rounding level.
    mass = values.abs().sum(0)
    rank = int((mass > torch.finfo(blocks.dtype).eps * len(curved) * mass[0]).sum())
    directions = outputs.new_zeros(rank, *probe.shape)
    directions[:, :, curved] = vectors[:, :, :rank].permute(2, 0, 1).to(outputs)
    return values[:, :rank].T.to(outputs), directions.reshape(rank, *outputs.shape)


def agree(found: Tensor, expected: Tensor, dtype: torch.dtype) -> bool:
    """Whether two results differ only by rounding: 1e-4 of their length in float32."""
    allowed = 4 * torch.finfo(dtype).eps ** (2 / 3)
    return bool((found - expected).norm() <= allowed * expected.norm())


def _loss_hessian(
    snapshot: Snapshot, outputs: Tensor, batch: Batch
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The outputs as samples × numbers, and the loss's Hessian-vector product in that shape."""
    # A confident softmax cancels badly in float32. But a loss may hold float32 tensors of its own.
    if outputs.dtype != torch.float64 and outputs.device.type != "mps":
        try:
            y = map_tensors(lambda t: t.double() if t.is_floating_point() else t, batch.y)
            return _differentiate(snapshot, outputs.double(), replace(batch, y=y))
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
    return _differentiate(snapshot, outputs, batch)


def _differentiate(
    snapshot: Snapshot, outputs: Tensor, batch: Batch
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    leaf = outputs.detach().reshape(len(outputs), -1).requires_grad_()
    loss = snapshot.loss(leaf.reshape(outputs.shape).clone(), batch)
    require_finite(loss, "loss")
    if not loss.requires_grad:
        raise NoClosedForm("the loss does not depend on the outputs")
    slope, *direct = torch.autograd.grad(
        loss, [leaf, *snapshot.parameters], create_graph=True, allow_unused=True
    )
    if slope is None or any(gradient is not None for gradient in direct):
        raise NoClosedForm("the loss reads parameters other than through the outputs")

    def product(vector: Tensor) -> Tensor:
        if not slope.requires_grad:
            return torch.zeros_like(vector)
        scalar = (slope * vector).sum()
        return torch.autograd.grad(scalar, leaf, retain_graph=True, materialize_grads=True)[0]

    return leaf.detach(), product
