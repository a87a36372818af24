import math
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field
from torch import nn

from labcore.models.network import Backbone
from labcore.registry import register
from labcore.settings import Choice, setting

_ACTIVATIONS = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}


class MLPSettings(Choice):
    hidden: list[Annotated[int, Field(ge=1, le=16_384)]] = setting(
        [256, 256],
        "Units in each hidden layer. An empty list is a linear model.",
        max_length=32,
        label="Hidden layers",
    )
    activation: Literal["relu", "leaky_relu", "gelu", "silu", "tanh", "sigmoid"] = setting(
        "relu",
        "Follows each hidden layer. The Hessian's trace is exact for relu and leaky_relu, and "
        "estimated for the others.",
        advanced=True,
    )
    batchnorm: bool = setting(
        False, "BatchNorm before each activation.", advanced=True, label="BatchNorm"
    )
    dropout: float = setting(
        0.0, "The share of each hidden layer's units dropped.", advanced=True, ge=0, lt=1
    )
    init: Literal["default", "xavier"] = setting(
        "default",
        "default: PyTorch's. xavier: Xavier-uniform weights and zero biases, in the head too.",
        advanced=True,
        label="Initialisation",
    )


def _xavier_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class _XavierBackbone(Backbone):
    def make_head(self, classes: int) -> nn.Linear:
        return _xavier_linear(self.width, classes)


@register(
    "model",
    "mlp",
    label="MLP",
    description="Fully connected layers. The quickest to train and to measure.",
    settings=MLPSettings,
    order=0,
)
def mlp(settings: MLPSettings, input_shape: tuple[int, ...]) -> Backbone:
    xavier = settings.init == "xavier"
    widths = [math.prod(input_shape), *settings.hidden]
    layers: list[nn.Module] = [nn.Flatten()]
    stage_ends = []
    for inputs, outputs in pairwise(widths):
        layers.append(_xavier_linear(inputs, outputs) if xavier else nn.Linear(inputs, outputs))
        if settings.batchnorm:
            layers.append(nn.BatchNorm1d(outputs))
        layers.append(_ACTIVATIONS[settings.activation]())
        if settings.dropout:
            layers.append(nn.Dropout(settings.dropout))
        stage_ends.append(len(layers))
    kind = _XavierBackbone if xavier else Backbone
    return kind(*layers, width=widths[-1], stage_ends=stage_ends)
