"""On a plane θ + αu + βv a first linear layer's output is linear in α and β.

So three products serve a whole grid. A layer counts as first when its call is the first of the
forward pass to touch a trainable parameter: then its input cannot depend on α or β.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from labcore.landscape.batches import Batch, tensors_in
from labcore.landscape.snapshot import Snapshot

CACHE_BYTES = 256 * 2**20


@dataclass(frozen=True, eq=False)
class FirstLayer:
    """A first layer's output on one batch, at θ and per unit of α and of β."""

    weight: Tensor
    centre: Tensor
    along_u: Tensor
    along_v: Tensor

    def at(self, alpha: Tensor, beta: Tensor) -> TorchFunctionMode:
        """A context in which the layer's call is answered without its matrix product."""
        output = torch.addcmul(self.centre, self.along_u, alpha).addcmul_(self.along_v, beta)
        return _Substitute(self.weight, output)


def first_layers(
    snapshot: Snapshot, u: Sequence[Tensor], v: Sequence[Tensor]
) -> dict[int, FirstLayer]:
    """By batch index, for as many batches as have such a layer and fit into the cache."""
    if any(isinstance(layer, torch.jit.ScriptModule) for layer in snapshot.model.modules()):
        return {}  # TorchScript's calls cannot be watched
    found, room = {}, CACHE_BYTES
    for batch in snapshot.batches:
        layer = _first_layer(snapshot, batch, u, v)
        if layer is None or (room := room - 3 * layer.centre.nbytes) < 0:
            break
        found[batch.index] = layer
    return found


def _first_layer(
    snapshot: Snapshot, batch: Batch, u: Sequence[Tensor], v: Sequence[Tensor]
) -> FirstLayer | None:
    position = {id(parameter): index for index, parameter in enumerate(snapshot.parameters)}
    with FirstUse(set(position)) as watcher:
        snapshot.outputs(batch)
    if watcher.linear_call is None:
        return None
    x, weight, bias = watcher.linear_call

    def slope(direction: Sequence[Tensor]) -> Tensor:
        moved_bias = direction[position[id(bias)]] if id(bias) in position else None
        return F.linear(x, direction[position[id(weight)]], moved_bias)

    return FirstLayer(weight, F.linear(x, weight, bias), slope(u), slope(v))


class FirstUse(TorchFunctionMode):
    """Notes the first call that touches a parameter, if it is a linear layer with that weight."""

    def __init__(self, parameter_ids: set[int]) -> None:
        super().__init__()
        self.linear_call: tuple[Tensor, Tensor, Tensor | None] | None = None
        self._ids = parameter_ids
        self.touched = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self.touched and any(id(t) in self._ids for t in tensors_in((args, kwargs))):
            self.touched = True
            if func is F.linear and not kwargs:
                x, weight, bias = args[0], args[1], args[2] if len(args) > 2 else None
                if id(weight) in self._ids and id(x) not in self._ids:
                    self.linear_call = (x.clone(), weight, bias)
        return func(*args, **(kwargs or {}))


class _Substitute(TorchFunctionMode):
    """Answers the first linear call that uses `weight` with `output`; later ones are computed."""

    def __init__(self, weight: Tensor, output: Tensor) -> None:
        super().__init__()
        self._weight = weight
        self._output: Tensor | None = output

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._output is not None and func is F.linear and args[1:] and args[1] is self._weight:
            output, self._output = self._output, None
            return output
        return func(*args, **(kwargs or {}))
