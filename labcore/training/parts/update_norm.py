"""How far a step moves the weights, found as cheaply as the optimizer allows."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim import Optimizer

from labcore.steps.passes import Passes, squared_norm
from labcore.training.parts.lean_optimizers import LeanSGD

UPDATE_NORM = "update_norm"


class MeasuredOptimizer:
    """SGD knows its own moves. For any other optimizer the weights are copied."""

    def __init__(self, optimizer: Optimizer, parameters: list[Tensor]) -> None:
        self._optimizer, self._origin = optimizer, Origin()
        self._parameters = parameters

    def step(self, passes: Passes, gradient: Tensor) -> Tensor:
        """Descend the `gradient` that has been assigned, and give the length of the move."""
        optimizer = self._optimizer
        if type(optimizer) is not LeanSGD:
            self._origin.set(self._parameters)
            optimizer.step()
            return self._origin.distance()
        moves, group = optimizer.descend(), optimizer.param_groups[0]
        moved_alike = [len(pieces) for pieces, _ in moves] == [len(self._parameters)]
        if moved_alike and not (group["momentum"] or group["weight_decay"]):
            # The version counts the writes in place, of which a step or a method may make some.
            known = gradient is passes.gradient and not gradient._version
            return (passes.norm_sq if known else squared_norm(gradient)).sqrt() * moves[0][1]
        lengths = [_norm(pieces) * rate for pieces, rate in moves]
        return (
            lengths[0] if len(lengths) == 1 else _norm(lengths or [torch.zeros_like(passes.loss)])
        )


class Origin:
    """A copy of some weights, from which their move is measured. Its memory is used again."""

    def __init__(self) -> None:
        self._parameters: list[Tensor] = []
        self._copies: list[Tensor] = []

    @torch.no_grad()
    def set(self, parameters: Iterable[Tensor]) -> None:
        self._parameters = list(parameters)
        if _layout(self._copies) == _layout(self._parameters):
            torch._foreach_copy_(self._copies, self._parameters)
        else:
            self._copies = [parameter.detach().clone() for parameter in self._parameters]

    @torch.no_grad()
    def distance(self) -> Tensor:
        """It uses the copy up."""
        torch._foreach_sub_(self._copies, self._parameters)
        return _norm(self._copies)


def _layout(tensors: list[Tensor]) -> list[tuple[object, ...]]:
    return [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]


def _norm(tensors: list[Tensor]) -> Tensor:
    """Of all of them together. On a CPU, products are several times as quick as torch's norms."""
    if tensors[0].device.type == "cpu":
        return torch.stack([squared_norm(tensor.ravel()) for tensor in tensors]).sum().sqrt()
    return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(tensors)))
