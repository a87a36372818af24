"""Linear and convolutional layers seen as matrices, and the inputs that those multiply.

A bias is one more column of its layer's matrix, and multiplies a constant input of 1.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from labcore.models.layer_calls import ConvolutionCall, LayerCall, LayerRecorder
from labcore.models.network import evaluating
from labcore.models.weights import Weights

MatrixLayer = nn.Linear | nn.Conv2d
NUMBERS_AT_ONCE = 2**22


def matrix_layers(model: nn.Module) -> dict[str, MatrixLayer]:
    """The trainable linear and convolutional layers, by name."""
    modules = model.named_modules()
    return {name: m for name, m in modules if isinstance(m, MatrixLayer) and m.weight.requires_grad}


def matrix_parameters(layer: nn.Module) -> list[Tensor]:
    """The weight, and the bias if it trains."""
    return [p for p in (layer.weight, layer.bias) if isinstance(p, Tensor) and p.requires_grad]


class Matrices:
    """A flat vector over a model's trainable parameters, read as outputs × inputs by layer."""

    def __init__(self, model: nn.Module, vector: Tensor) -> None:
        self._model, self._weights = model, Weights(model.parameters())
        self._pieces = dict(zip(self._weights.parameters, self._weights.split(vector), strict=True))

    def __getitem__(self, layer: str) -> Tensor:
        parameters = matrix_parameters(self._model.get_submodule(layer))
        return torch.cat([self._pieces[p].reshape(len(p), -1) for p in parameters], dim=1)

    def changed(self, layers: Iterable[str], change: Callable[[str, Tensor], Tensor]) -> Tensor:
        """A new flat vector, in which these layers' matrices have gone through `change`."""
        pieces = dict(self._pieces)
        for layer in layers:
            parameters = matrix_parameters(self._model.get_submodule(layer))
            widths = [p.numel() // len(p) for p in parameters]
            blocks = change(layer, self[layer]).split(widths, dim=1)
            pieces.update(zip(parameters, blocks, strict=True))
        return self._weights.join(list(pieces.values()))


@torch.no_grad()
def collect_inputs(
    model: nn.Module, layers: dict[str, MatrixLayer], batches: Iterable[Tensor]
) -> dict[str, Tensor]:
    """For each layer that runs, a double-precision R with RRᵀ = Σxxᵀ over its inputs x.

    R has the same left singular vectors and values as the matrix of all the inputs, in at most
    twice as many columns as it has rows.
    """
    rows: dict[str, Tensor] = {}
    # A subclass may compute another weight from its own, so that no call names the layer.
    custom = {name for name, m in layers.items() if type(m).forward is not _base_of(m).forward}

    def add(name: str, call: LayerCall) -> None:
        for inputs in _input_rows(call):
            inputs = (inputs.cpu() if inputs.is_mps else inputs).double()  # mps has no doubles
            if len(matrix_parameters(layers[name])) == 2:
                inputs = F.pad(inputs, (0, 1), value=1.0)
            held = torch.cat([rows.get(name, inputs[:0]), inputs])
            rows[name] = (
                torch.linalg.qr(held, mode="r").R if len(held) > 2 * held.shape[1] else held
            )

    def record(call: LayerCall) -> None:
        for name, layer in layers.items():
            if name not in custom and call.arguments.get("weight") is layer.weight:
                add(name, call)

    def record_as_base(name: str, layer: MatrixLayer, arguments: tuple[Tensor, ...]) -> None:
        with LayerRecorder(partial(add, name)):
            _base_of(layer).forward(layer, arguments[0])

    with evaluating(model), ExitStack() as hooks:
        for name in custom:
            hook = layers[name].register_forward_pre_hook(partial(record_as_base, name))
            hooks.enter_context(hook)
        for x in batches:
            with LayerRecorder(record):
                model(x)
    return {name: held.T for name, held in rows.items()}


def _base_of(layer: MatrixLayer) -> Any:
    return nn.Linear if isinstance(layer, nn.Linear) else nn.Conv2d


def _input_rows(call: LayerCall) -> Iterator[Tensor]:
    """Blocks of rows, one for each sample, token or patch. A convolution's groups pool theirs."""
    x, weight = call.input, call.arguments["weight"]
    width = weight[0].numel()
    if not isinstance(call, ConvolutionCall):
        yield from x.reshape(-1, width).split(max(width, NUMBERS_AT_ONCE // width))
        return
    numbers_an_image = x[0].numel() * weight[0, 0].numel()
    for images in x.split(max(1, NUMBERS_AT_ONCE // numbers_an_image)):
        yield call.patches(images).reshape(-1, width)
