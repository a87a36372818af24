"""Evaluates a model at many weights in one pass, which keeps a GPU busy."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from labcore.landscape.batches import map_tensors

_MOST_POINTS = 32
_WEIGHT_BYTES = 256 * 2**20


def points_at_once(device: torch.device, weight_bytes: int) -> int:
    """A CPU is faster with one point, whose activations stay in its cache."""
    return 1 if device.type == "cpu" else max(1, min(_MOST_POINTS, _WEIGHT_BYTES // weight_bytes))


def at_each(
    points: Tensor,
    weights_at: Callable[[Tensor], Mapping[int, Tensor]],
    evaluate: Callable[[], Tensor],
) -> Tensor:
    """`evaluate()` for each row of `points`. `weights_at` maps parameters' ids to their values."""

    def one(point: Tensor) -> Tensor:
        with _Replacing(weights_at(point)):
            return evaluate()

    with warnings.catch_warnings():
        # Where an operation has no batched kernel vmap loops over it, which is good enough.
        warnings.filterwarnings("ignore", message="There is a performance drop")
        return torch.vmap(one, randomness="same")(points)


class _Replacing(TorchFunctionMode):
    """Unlike `functional_call`, leaves the model as it is, and reaches weights held anywhere."""

    def __init__(self, values: Mapping[int, Tensor]) -> None:
        super().__init__()
        self._values = values

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def replaced(value: Any) -> Any:
            return map_tensors(lambda tensor: self._values.get(id(tensor), tensor), value)

        return func(*replaced(args), **replaced(kwargs or {}))
