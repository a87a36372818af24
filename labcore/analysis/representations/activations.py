"""Finds any model's hidden layers by watching its forward pass, and reads what they give.

A hidden layer is the first nonlinearity, module or function, after a linear or convolution module.
The last is what the head reads. Of a module that runs twice, as under prompts, the later counts.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from labcore.landscape.problem.batches import read_batches
from labcore.landscape.problem.isolation import forked_generators
from labcore.landscape.problem.nested import tensors_in
from labcore.landscape.problem.objective import Prediction
from labcore.landscape.problem.sample_axes import sample_count
from labcore.landscape.problem.snapshot import Snapshot
from labcore.models.branched import Branched
from labcore.models.network import Network

HEAD_INPUT = "head input"
_WEIGHTED = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d
_NONLINEARITIES = {
    *("relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish"),
    *("tanh", "sigmoid", "softplus", "hardtanh", "hardswish"),
}


@dataclass(frozen=True)
class Layer:
    values: Tensor
    """On the host, with the samples first and the units last."""
    weight: Tensor | None = None
    """Those that lead into it, where they are known."""


@dataclass(frozen=True)
class Pass:
    """One batch through the model."""

    source: int
    """The batch's place among those given."""
    prediction: Prediction
    layers: dict[str, Layer]
    """From the input on."""
    head: tuple[str, Tensor] | None
    """The name and the output of the module that was taken for the head."""


def passes(
    model: nn.Module,
    loss: Any,
    batches: list[Any],
    summarise: Callable[[Tensor], Tensor],
    whole_head_input: bool = False,
) -> Iterator[Pass]:
    """`summarise` shrinks a layer's activations, which it gets as samples × units × places…

    With `whole_head_input`, the last layer is exactly what the head reads, even if that is only a
    map flattened.
    """
    with forked_generators(seed=0):
        snapshot = Snapshot(model, loss, batches[:1])  # more would each cost a pass to weigh
    copy = snapshot.model
    watcher = _Watcher(copy, summarise)
    for batch in read_batches(batches, copy, snapshot.loss_fn, snapshot.device, snapshot.dtype):
        watcher.clear()
        with forked_generators(seed=0), snapshot.measuring(), watcher:
            found = snapshot.plain_prediction(replace(batch, size=sample_count(batch.data)))
        layers = watcher.layers(found.outputs, whole_head_input)
        yield Pass(batch.source, found, layers, watcher.head)


def stacked(each_batch: list[dict[str, Layer]]) -> dict[str, Tensor]:
    """Over all samples, the layers that every batch went through."""
    return {
        name: torch.cat([layers[name].values for layers in each_batch])
        for name, first in each_batch[0].items()
        if all(
            name in layers and layers[name].values.shape[1:] == first.values.shape[1:]
            for layers in each_batch
        )
    }


def labelled(names: Iterable[str]) -> dict[str, str]:
    """What to call each layer: its place, and its module unless that goes by a number."""

    def label(place: int, name: str) -> str:
        plain = re.fullmatch(r"[\d.]*|backbone\.\d.*", name)
        return name if name == HEAD_INPUT else f"layer {place}" + ("" if plain else f" ({name})")

    return {name: label(place, name) for place, name in enumerate(names, start=1)}


class _Watcher(TorchFunctionMode):
    """Puts hooks on `model`, which must be a private copy."""

    def __init__(self, model: nn.Module, summarise: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._model, self._summarise = model, summarise
        self._own_head = getattr(model, "head", None) if isinstance(model, Network) else None
        for name, module in model.named_modules():
            is_head = module is self._own_head
            if is_head or isinstance(module, _WEIGHTED):
                module.register_forward_hook(partial(self._module_ran, name), with_kwargs=True)
        if isinstance(model, Network) and self._own_head is None:
            # It scores in several feature spaces, each of which leaves the backbone in turn.
            model.backbone[-1].register_forward_hook(lambda *call: self._spaces.append(call[2]))
        self.clear()

    def clear(self) -> None:
        self.head: tuple[str, Tensor] | None = None
        self._head_input: Tensor | None = None
        self._pending: list[tuple[str, Any]] = []
        self._found: dict[str, Layer] = {}
        self._latest: Tensor | None = None
        self._spaces: list[Tensor] = []

    def _module_ran(self, name: str, module: nn.Module, args: Any, kwargs: Any, out: Any) -> None:
        if isinstance(module, _WEIGHTED):
            self._pending.append((name, module))
        if self._own_head in (None, module):
            self.head, self._head_input = (name, out), next(iter(tensors_in((args, kwargs))))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if self._pending and getattr(func, "__name__", "").rstrip("_") in _NONLINEARITIES:
            self._activated(output.detach())
        return output

    def _activated(self, h: Tensor) -> None:
        """Of the modules that fit, the largest is the layer's own, and not a shortcut's."""
        fitting = [
            (name, module)
            for name, module in self._pending
            if h.dim() > 1 and _units_second(h, module).shape[1] == len(module.weight)
        ]
        if fitting:
            name, module = max(reversed(fitting), key=lambda pair: pair[1].weight.numel())
            self._found.pop(name, None)
            self._found[name] = Layer(self._read(_units_second(h, module)), module.weight.detach())
            self._latest = h
        self._pending = []

    def _read(self, h: Tensor) -> Tensor:
        return self._summarise(h.detach()).to("cpu", torch.float32, copy=True)

    def layers(self, outputs: Any, whole_head_input: bool) -> dict[str, Layer]:
        found = dict(self._found)
        read = torch.cat(self._spaces, 1) if self._spaces else self._head_input
        if self.head and self.head[0] in found and not self._spaces:
            # A nonlinearity followed the last module: it is the output's, or the head is no module.
            if any(_same(self._latest, output) for output in tensors_in(outputs)):
                del found[self.head[0]]
            else:
                read = None
        layers = _branches_joined(self._model, found)
        if read is None or read.dim() < 2:
            return layers
        if self.head and not self._spaces:
            read = _units_second(read, self._model.get_submodule(self.head[0]))
        last = next(reversed(layers), None)
        if last and read.dim() == 2 and torch.equal(self._read(read), layers[last].values):
            return layers
        if last and _same(self._latest, read):  # a map, flattened
            whole = replace(layers[last], values=self._read(read))
            return layers | {last: whole} if whole_head_input else layers
        return layers | {HEAD_INPUT: Layer(self._read(read))}


def _units_second(h: Tensor, module: nn.Module) -> Tensor:
    return h.movedim(-1, 1) if isinstance(module, nn.Linear) else h


def _same(first: Tensor | None, second: Tensor) -> bool:
    return first is not None and torch.equal(first.flatten(), second.flatten().to(first))


def _branches_joined(model: nn.Module, found: dict[str, Layer]) -> dict[str, Layer]:
    """Sets a grown network's branches side by side, under the names that they had before."""
    if not isinstance(model, Branched):
        return found
    shared, parts = len(model.stem), defaultdict(list)
    for name, layer in found.items():
        plain = re.sub(r"branches\.\d+\.(\d+)", lambda place: str(shared + int(place[1])), name)
        parts[plain].append(layer)
    return {
        name: Layer(
            torch.cat([layer.values for layer in layers], -1),
            torch.cat([layer.weight.flatten() for layer in layers if layer.weight is not None]),
        )
        for name, layers in parts.items()
    }
