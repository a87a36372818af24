"""Recognises a forward pass that is one unbranched chain of known steps.

The calls that the pass really makes are watched, so any class, hook or functional style will do.
Each must take the last one's output, and each trainable parameter must be used exactly once.
"""

from dataclasses import dataclass
from math import inf
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from labcore.landscape import chain_steps
from labcore.landscape.batches import Batch, tensors_in
from labcore.landscape.snapshot import Snapshot

# On a CPU, samples go through in chunks whose widest activation is about this large.
CHUNK_BYTES = 4 * 2**20

_RECTIFIERS = (F.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_)
_RESHAPES = (torch.flatten, torch.reshape, Tensor.flatten, Tensor.reshape, Tensor.view)
_QUESTIONS = ("__get__", "__len__", "size", "dim")
_ARGUMENTS: dict[Any, str] = {
    F.linear: "weight bias",
    F.conv2d: "weight bias stride padding dilation groups",
    F.batch_norm: "running_mean running_var weight bias training momentum eps",
    F.max_pool2d: "kernel_size stride padding dilation ceil_mode",
    F.dropout: "p training",
    F.dropout2d: "p training",
}


@dataclass(frozen=True, eq=False)
class Chain:
    """`steps` begins with a layer, which reads `chunks`. `nbytes` is that of all activations."""

    steps: list[chain_steps.Layer | chain_steps.Map]
    chunks: tuple[Tensor, ...]
    nbytes: int

    @property
    def layers(self) -> list[chain_steps.Layer]:
        return [step for step in self.steps if isinstance(step, chain_steps.Layer)]


def chain_of(snapshot: Snapshot, batch: Batch, room: float = inf) -> Chain | None:
    """None if the pass is no chain, or if its activations take more than `room` bytes."""
    if type(batch.x) is not Tensor or batch.x.dim() < 2 or batch.x.layout != torch.strided:
        return None
    recorder = _Recorder(room)
    try:
        snapshot.outputs(batch, recorder.watch)
    except _NoChain:
        return None
    found, x = recorder.steps, batch.x
    while found and isinstance(found[0], chain_steps.Flattening):
        found, x = found[1:], x.flatten(1)
    used = [
        id(p) for step in found if isinstance(step, chain_steps.Layer) for p in step.parameters()
    ]
    if sorted(used) != sorted(map(id, snapshot.parameters)):
        return None
    if not isinstance(found[0], chain_steps.Layer):
        return None
    size = max(1, CHUNK_BYTES * len(x) // recorder.widest) if x.device.type == "cpu" else len(x)
    return Chain(found, chain_steps.channels_last(x).split(size), recorder.nbytes)


class _NoChain(BaseException):
    """Ends the pass early. A model's own `except Exception` must not catch it."""


class _Recorder(TorchFunctionMode):
    def __init__(self, room: float) -> None:
        super().__init__()
        self.steps: list[chain_steps.Layer | chain_steps.Map] = []
        self.nbytes, self.widest, self._room = 0, 1, room

    def watch(self, model: nn.Module, x: Tensor) -> Tensor:
        self._latest = x
        # Gradients are on, which shows where the model turns them off; but nothing is saved.
        unsaved = torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: x)
        with torch.enable_grad(), unsaved, self:
            outputs = model(x)
        if outputs is not self._latest:
            raise _NoChain
        return outputs

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in _QUESTIONS and not any(
            True for _ in tensors_in(output)
        ):
            return output
        follows = args and args[0] is self._latest and isinstance(output, Tensor)
        if not follows or not torch.is_grad_enabled() or output.dtype != args[0].dtype:
            raise _NoChain
        given = dict(zip(_ARGUMENTS.get(func, "").split(), args[1:], strict=False))
        self._record(func, args[0], given | (kwargs or {}), output)
        self._latest = output
        self.nbytes += output.nbytes
        self.widest = max(self.widest, output.nbytes)
        if self.nbytes > self._room:
            raise _NoChain
        return output

    def _record(self, func: Any, x: Tensor, given: dict[str, Any], output: Tensor) -> None:
        if func in (F.dropout, F.dropout2d) and not given.get("training", True):
            return
        if func is not F.batch_norm:
            self.steps.append(_step(func, x, given, output))
            return
        layer = self.steps[-1] if self.steps else None
        if not isinstance(layer, chain_steps.Layer) or layer.norm or given.get("training"):
            raise _NoChain
        gain, shift = given.get("weight"), given.get("bias")
        if gain is None or shift is None:
            raise _NoChain
        spread = (given["running_var"] + given.get("eps", 1e-5)).sqrt()
        layer.norm = chain_steps.Norm(gain, shift, given["running_mean"], spread)


def _step(
    func: Any, x: Tensor, given: dict[str, Any], output: Tensor
) -> chain_steps.Layer | chain_steps.Map:
    def pair(name: str, default: Any) -> list[int]:
        value = given.get(name) or default
        return [value] * 2 if isinstance(value, int) else [value[0], value[-1]]

    if func in _RECTIFIERS:
        return chain_steps.Rectifier()
    if func in _RESHAPES and output.dim() == 2 and len(output) == len(x):
        return chain_steps.Flattening()
    weight, bias = given.get("weight"), given.get("bias")
    if weight is not None and (bias is None or bias.shape == weight.shape[:1]):
        if func is F.linear and x.dim() == weight.dim() == 2:
            return chain_steps.Layer(weight, bias)
        if func is F.conv2d and x.dim() == 4 and not isinstance(given.get("padding"), str):
            return chain_steps.Convolution(
                weight,
                bias,
                stride=pair("stride", 1),
                padding=pair("padding", 0),
                dilation=pair("dilation", 1),
                groups=given.get("groups", 1),
            )
    if func is F.max_pool2d and x.dim() == 4:
        size = pair("kernel_size", None)
        window = size, pair("stride", size), pair("padding", 0), pair("dilation", 1)
        return chain_steps.MaxPooling((*window, given.get("ceil_mode", False)))
    if func is F.adaptive_avg_pool2d and x.dim() == 4:
        return chain_steps.AveragePooling((output.shape[2], output.shape[3]))
    raise _NoChain
