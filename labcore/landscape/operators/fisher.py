"""The empirical Fisher trace: the mean over samples of ‖∇ℓᵢ‖², at the true labels.

ℓᵢ is the loss of sample i's outputs in its batch, so that the mean of the ℓᵢ is the loss whose
Hessian is measured. Of three ways to the norms, each batch takes the first that passes its check:
one backward pass for all samples; a pass of each sample alone; or, where samples interact, a
backward pass through the whole batch for each.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from math import fsum, isclose, sqrt
from typing import Any

import torch
from torch import Tensor

from labcore.errors import UserError
from labcore.landscape.operators.exact_trace import NoClosedForm, OutputLoss, RecordedPass
from labcore.landscape.problem.batches import WeightedBatch, part_of
from labcore.landscape.problem.checks import (
    DETACHED,
    agree,
    norm,
    require_finite,
    rounding_tolerance,
)
from labcore.landscape.problem.interruptions import check_cancelled
from labcore.landscape.problem.isolation import RandomVectors
from labcore.landscape.problem.nested import map_tensors
from labcore.landscape.problem.sample_axes import Axes
from labcore.landscape.problem.snapshot import Snapshot
from labcore.out_of_memory import suppress_refusal

_REFUSALS = (RuntimeError, ValueError, IndexError, AssertionError)
_NO_MEAN = (
    "The loss is not the mean of one loss for each sample, so it has no empirical Fisher "
    "trace. Use a plain mean; with class weights, take the mean of reduction='none'."
)


class NoFisherTrace(UserError):
    """The loss has no share for each sample."""


def fisher_trace(snapshot: Snapshot) -> float:
    if (axes := snapshot.sample_axes()) is None:
        raise NoFisherTrace(
            "The samples of a batch cannot be taken apart, so there is no empirical Fisher trace. "
            "Give each tensor of a batch an axis with one entry for each sample."
        )
    samples = sum(batch.size for batch in snapshot.batches)
    if not all(isclose(b.weight, b.size / samples, rel_tol=1e-6) for b in snapshot.batches):
        raise NoFisherTrace(_NO_MEAN)
    return fsum(batch.weight * _batch_mean(snapshot, batch, axes) for batch in snapshot.batches)


def _batch_mean(snapshot: Snapshot, batch: WeightedBatch, axes: Axes) -> float:
    with suppress(NoClosedForm):
        return _in_one_pass(snapshot, batch, axes)
    outputs = snapshot.outputs(batch)
    loss = snapshot.loss(map_tensors(Tensor.clone, outputs), batch)
    require_finite(loss, "loss")
    if not loss.requires_grad:
        raise UserError(DETACHED)
    gradient = snapshot.weights.gradient(loss, retain_graph=True)
    require_finite(gradient, "loss's gradient")
    ways = [_losses_alone(snapshot, batch, axes)]
    if batch.paired:  # an objective's loss cannot be taken again on a part of its outputs
        ways.append(_losses_in_batch(snapshot, batch, axes, outputs))
    for losses in ways:
        # A model or a loss may refuse a single sample, as one that uses batch statistics does.
        with suppress_refusal(*_REFUSALS):
            if (mean := _mean_square(snapshot, losses, gradient)) is not None:
                return mean
    raise NoFisherTrace(_NO_MEAN)


def _in_one_pass(snapshot: Snapshot, batch: WeightedBatch, axes: Axes) -> float:
    recorded = RecordedPass(snapshot, batch, piecewise_linear=False)
    if len(recorded.outputs) != batch.size:
        raise NoClosedForm("the model does not return a row for each sample")
    recorded.require_independent_samples(RandomVectors("fisher"))
    slopes = _slopes(snapshot, batch, axes, recorded.outputs, 0, batch.size)
    # A mean over samples gives a sample the same slope in any company.
    cuts = sorted({0, 1, batch.size // 2, batch.size})
    parts = [_slopes(snapshot, batch, axes, recorded.outputs, *span) for span in pairwise(cuts)]
    if not agree(torch.cat(parts), slopes, snapshot.dtype):
        raise NoClosedForm("the loss is not a mean over samples")
    norms = torch.stack([squares for _, squares in recorded.squared_gradient_norms(slopes)]).sum(0)
    require_finite(norms, "loss's gradient")
    return float(norms.mean())


def _slopes(
    snapshot: Snapshot, batch: WeightedBatch, axes: Axes, outputs: Tensor, start: int, stop: int
) -> Tensor:
    """∂ℓᵢ/∂outputs for these samples, taken as a batch of their own."""
    try:
        loss = OutputLoss(snapshot, outputs[start:stop], part_of(batch, axes, start, stop))
    except _REFUSALS as error:
        raise NoClosedForm("the loss refuses a part of the batch") from error
    return (stop - start) * loss.slope.detach()


def _losses_alone(snapshot: Snapshot, batch: WeightedBatch, axes: Axes) -> Iterator[Tensor]:
    for row in range(batch.size):
        yield snapshot.batch_loss(part_of(batch, axes, row, row + 1))


def _losses_in_batch(
    snapshot: Snapshot, batch: WeightedBatch, axes: Axes, outputs: Any
) -> Iterator[Tensor]:
    def own_part(row: int, tensor: Tensor) -> Tensor:
        # Likeliest is the targets' axis. After a wrong guess the gradients do not add up.
        for axis in (axes[-1] or 0, *range(tensor.dim())):
            if tensor.shape[axis : axis + 1] == (batch.size,):
                return tensor.narrow(axis, row, 1).clone()
        return tensor.clone()

    for row in range(batch.size):
        check_cancelled()
        own = map_tensors(partial(own_part, row), outputs)
        yield snapshot.loss(own, part_of(batch, axes, row, row + 1))


def _mean_square(snapshot: Snapshot, losses: Iterable[Tensor], expected: Tensor) -> float | None:
    """None unless the gradients of `losses` average to `expected`, the batch's gradient."""
    total, squares = torch.zeros_like(expected), []
    for loss in losses:
        gradient = snapshot.weights.gradient(loss, retain_graph=True)
        total += gradient
        squares.append(float(gradient.square().sum()))
    mean = fsum(squares) / len(squares)
    # Against the samples' gradients, since at a minimum the batch's own is all rounding.
    allowed = rounding_tolerance(snapshot.dtype) * sqrt(mean)
    return mean if norm(total / len(squares) - expected) <= allowed else None
