"""Hessian products, exact traces and planes: their protocol, and the choice of evaluator.

To add a fast path, write an `Evaluator` with an `applies` method and list it in `choose_evaluator`.
Its `on_plane` is what the choice checks, so that must go the same way as its other methods.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import torch
from torch import Tensor

from labcore.landscape.fast_relu.evaluator import ChainEvaluator
from labcore.landscape.operators.autograd import AutogradEvaluator
from labcore.landscape.planes.first_layer import FirstLayerEvaluator
from labcore.landscape.problem.batches import WeightedBatch, map_tensors, part_of, tensors_in
from labcore.landscape.problem.checks import agree
from labcore.landscape.problem.interruptions import cancellable
from labcore.landscape.problem.isolation import RandomVectors
from labcore.landscape.problem.snapshot import PlaneOutputs, Snapshot, Span

_TRIAL_SAMPLES = 8
_TRIAL_POINT = (0.1, 0.1)


class BatchProduct(Protocol):
    """One batch's share of the Hessian, at the weights that it was made at."""

    @property
    def nbytes(self) -> int:
        """The memory that keeping it takes."""

    def add_to(self, totals: list[Tensor], vector: list[Tensor], again: bool) -> None:
        """Adds its share of Hv, parameter by parameter. Without `again`, this is its last use."""


class Evaluator(Protocol):
    """Computes with one snapshot, inside its `measuring()`."""

    def hessian_product(self, batch: WeightedBatch) -> BatchProduct | None:
        """None if the batch's loss depends on no trainable parameter."""

    def exact_traces(
        self, batch: WeightedBatch, random: RandomVectors, max_outputs: float
    ) -> Tensor:
        """Each parameter's share of the batch's trace. Raises `NoClosedForm` if there is none."""

    def on_plane(self, span: Span, batches: Sequence[WeightedBatch]) -> PlaneOutputs:
        """Prepares the outputs at any point of the plane. Use both with gradients off."""


def choose_evaluator(snapshot: Snapshot, *, for_plane: bool = False) -> Evaluator:
    """The first shortcut that applies and agrees with the plain computation, or else that one."""
    plain = AutogradEvaluator(snapshot)
    shortcuts: list[ChainEvaluator | FirstLayerEvaluator] = [ChainEvaluator(plain)]
    if for_plane:  # it speeds up nothing else, and trying it costs a forward pass
        shortcuts.append(FirstLayerEvaluator(plain))
    for shortcut in shortcuts:
        if shortcut.applies() and _agrees_with(plain, shortcut):
            return shortcut
    return plain


@torch.no_grad()
def _agrees_with(plain: AutogradEvaluator, shortcut: Evaluator) -> bool:
    """Whether both give the same outputs on a few samples, at displaced weights.

    The loss must also read nothing that only the model's own pass leaves behind, as in a hook.
    """
    snapshot, first = plain.snapshot, plain.snapshot.batches[0]
    trial = replace(part_of(first, 0, min(first.size, _TRIAL_SAMPLES)), index=-1)
    centre = [parameter.clone() for parameter in snapshot.parameters]
    # Directions made of the weights themselves have the right scale in every layer.
    span = Span(snapshot.parameters, centre, centre, [piece.roll(1) for piece in centre])
    point = torch.tensor(_TRIAL_POINT, dtype=snapshot.dtype, device=snapshot.device)

    def outputs_of(evaluator: Evaluator) -> Any:
        (outputs,) = evaluator.on_plane(span, [trial])(point)
        return map_tensors(Tensor.clone, outputs)

    def loss_of(outputs: Any) -> Tensor:
        return snapshot.loss(map_tensors(Tensor.clone, outputs), trial)

    def finite(tensor: Tensor) -> Tensor:
        # Masked outputs are infinite, and a few samples' targets may all be ignored.
        return tensor.to(snapshot.dtype).nan_to_num(0, 0, 0)

    try:
        with cancellable(None):  # a cancellation must not be taken for the model's refusal
            found = outputs_of(shortcut)
            loss = loss_of(found)
            expected = outputs_of(plain)
            # Exactly: a loss that reads hidden features may give them a very small weight.
            same_loss = torch.equal(finite(loss), finite(loss_of(found)))
    except torch.OutOfMemoryError:
        raise
    except Exception:  # a model or a loss may refuse a part of its batch in any way
        return False
    finally:
        span.move_to_centre()
    pairs = zip(tensors_in(found), tensors_in(expected), strict=True)
    return same_loss and all(agree(finite(a), finite(b), snapshot.dtype) for a, b in pairs)
