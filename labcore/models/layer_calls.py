"""Records the linear, convolution and normalisation calls that a forward pass really makes.

Calls are seen at the level of torch's functions, so a subclass, a hook or a parametrisation cannot
pass for a layer that it is not.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.nn.grad import conv2d_weight
from torch.overrides import TorchFunctionMode

_ARGUMENT_NAMES: dict[Any, str] = {
    F.linear: "input weight bias",
    F.conv2d: "input weight bias stride padding dilation groups",
    F.batch_norm: "input running_mean running_var weight bias training momentum eps",
    F.max_pool2d: "input kernel_size stride padding dilation ceil_mode",
    F.dropout: "input p training",
    F.dropout2d: "input p training",
}


def named_arguments(func: Any, args: Sequence[Any], kwargs: Any) -> dict[str, Any]:
    """The arguments of a call to one of torch's layer functions, by name."""
    return dict(zip(_ARGUMENT_NAMES.get(func, "").split(), args, strict=False)) | (kwargs or {})


class LayerRecorder(TorchFunctionMode):
    """While entered, hands each linear, 2-D convolution and BatchNorm call to `record`."""

    def __init__(self, record: Callable[["LayerCall"], None]) -> None:
        super().__init__()
        self._record = record

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if func not in _KINDS:
            return output
        self._record(_KINDS[func](named_arguments(func, args, kwargs), output))
        # An in-place activation must not rewrite an output that gradients are taken at.
        return output.clone() if output.requires_grad else output


class LayerCall:
    """One call, whose output is linear in its input, in its weight and in its bias."""

    def __init__(self, arguments: dict[str, Any], output: Tensor) -> None:
        self.arguments, self.output = arguments, output
        source: Tensor = arguments["input"]
        self.input, self._input_version = source.detach(), source._version
        in_graph = source.requires_grad and output.requires_grad
        self.input_node = get_gradient_edge(source).node if in_graph else None

    def input_overwritten(self) -> bool:
        return self.arguments["input"]._version != self._input_version

    def trained(self) -> Iterator[Tensor]:
        """Every argument, besides the input, that carries a gradient."""
        others = [value for name, value in self.arguments.items() if name != "input"]
        return (value for value in others if isinstance(value, Tensor) and value.requires_grad)

    def squared_gradient_norms(
        self, delta: Tensor, adaptive: bool = False
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Each trainable parameter with each sample's ‖gradient‖², given `delta` at the output.

        With `adaptive`, each entry of a gradient is first multiplied by its parameter.
        """
        for name, norms in (("weight", self._weight_norms), ("bias", self._bias_norms)):
            parameter = self.arguments.get(name)
            if parameter is not None and parameter.requires_grad:
                yield parameter, norms(delta, parameter.detach() if adaptive else None)

    def has_gradient_norms(self) -> bool:
        """Whether the call is of a form for which `squared_gradient_norms` holds."""
        raise NotImplementedError

    def _weight_norms(self, delta: Tensor, scale: Tensor | None) -> Tensor:
        raise NotImplementedError

    def _bias_norms(self, delta: Tensor, scale: Tensor | None) -> Tensor:
        return _squares(_sum_positions(delta), scale)


class LinearCall(LayerCall):
    def has_gradient_norms(self) -> bool:
        weight, bias = self.arguments["weight"], self.arguments.get("bias")
        plain_bias = bias is None or bias.shape == weight.shape[:1]
        return self.input.dim() >= 2 and weight.dim() == 2 and plain_bias

    @cached_property
    def _input_gram(self) -> Tensor:
        if self.input.dim() == 2:
            return _squares(self.input)
        rows = self.input.flatten(1, -2)
        return rows @ rows.mT

    def _weight_norms(self, delta: Tensor, scale: Tensor | None) -> Tensor:
        if delta.dim() == 2:
            if scale is None:
                return _squares(delta) * self._input_gram
            return (delta.square() @ scale.square() * self.input.square()).sum(1)
        rows, inputs = delta.flatten(1, -2), self.input.flatten(1, -2)
        if scale is not None:  # a sample at a time, since each gradient is as large as the weight
            pairs = zip(rows.split(1), inputs.split(1), strict=True)
            return torch.cat([_squares(row.mT @ x, scale) for row, x in pairs])
        if rows.shape[1] ** 2 < self.arguments["weight"].numel():
            return (rows @ rows.mT * self._input_gram).sum((1, 2))
        return _squares(rows.mT @ inputs)

    def _bias_norms(self, delta: Tensor, scale: Tensor | None) -> Tensor:
        return super()._bias_norms(delta.movedim(-1, 1), scale)


class ConvolutionCall(LayerCall):
    def has_gradient_norms(self) -> bool:
        return self.input.dim() == 4

    def patches(self, images: Tensor) -> Tensor:
        """What the filters multiply in these images of the input: images × positions × numbers."""
        images, padding = self._padded(images)
        dilation, stride = self.arguments.get("dilation", 1), self.arguments.get("stride", 1)
        return F.unfold(images, self.arguments["weight"].shape[2:], dilation, padding, stride).mT

    def _padded(self, images: Tensor) -> tuple[Tensor, Any]:
        """The images, and the padding in pixels that is still to be applied."""
        padding = self.arguments.get("padding", 0)
        if padding == "same":
            dilation = self.arguments.get("dilation", 1)
            steps = [dilation] if isinstance(dilation, int) else list(dilation)
            height, width = self.arguments["weight"].shape[2:]
            down, across = steps[0] * (height - 1), steps[-1] * (width - 1)
            images = F.pad(images, (across // 2, (across + 1) // 2, down // 2, (down + 1) // 2))
        return images, 0 if isinstance(padding, str) else padding

    @cached_property
    def _samples_as_channels(self) -> tuple[Tensor, Any]:
        """The batch as one image, and its padding."""
        images, padding = self._padded(self.input)
        return images.flatten(0, 1)[None], padding

    def _weight_norms(self, delta: Tensor, scale: Tensor | None) -> Tensor:
        # With a group for each sample, one weight gradient holds every sample's own.
        samples, (filters, *kernel) = len(delta), self.arguments["weight"].shape
        image, padding = self._samples_as_channels
        gradients = conv2d_weight(
            image,
            (samples * filters, *kernel),
            delta.flatten(0, 1)[None],
            self.arguments.get("stride", 1),
            padding,
            self.arguments.get("dilation", 1),
            samples * self.arguments.get("groups", 1),
        )
        return _squares(gradients.reshape(samples, filters, *kernel), scale)


class BatchNormCall(LayerCall):
    def has_gradient_norms(self) -> bool:
        return not self.arguments.get("training", False)

    @cached_property
    def _normalised(self) -> Tensor:
        mean, variance = self.arguments["running_mean"], self.arguments["running_var"]
        return F.batch_norm(self.input, mean, variance, eps=self.arguments.get("eps", 1e-5))

    def _weight_norms(self, delta: Tensor, scale: Tensor | None) -> Tensor:
        return _squares(_sum_positions(delta * self._normalised), scale)


_KINDS: dict[Any, type[LayerCall]] = {
    F.linear: LinearCall,
    F.conv2d: ConvolutionCall,
    F.batch_norm: BatchNormCall,
}


def _squares(rows: Tensor, scale: Tensor | None = None) -> Tensor:
    return (rows if scale is None else rows * scale).square().flatten(1).sum(1)


def _sum_positions(values: Tensor) -> Tensor:
    return values.sum(tuple(range(2, values.dim()))) if values.dim() > 2 else values
