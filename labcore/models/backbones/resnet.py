"""The CIFAR ResNets, and torchvision's ResNet-18."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from labcore.models.network import Backbone, ConvolutionalSettings, image_shape
from labcore.registry import register
from labcore.settings import setting

CITATION = "He et al. 2016, arXiv:1512.03385"
LARGEST_SMALL_SIDE = 64


class CifarResNetSettings(ConvolutionalSettings):
    shortcut: Literal["pad", "conv"] = setting(
        "pad",
        "Where a stage halves the image. pad: every second pixel, with zeros for the new channels. "
        "conv: a 1×1 convolution and BatchNorm, as in PODNet.",
        advanced=True,
    )
    last_relu: bool = setting(
        True,
        "End the last block with its ReLU. PODNet leaves it out.",
        advanced=True,
        label="Last ReLU",
    )


class ResNet18Settings(ConvolutionalSettings):
    stem: Literal["auto", "small", "imagenet"] = setting(
        "auto",
        "small: one 3×3 convolution. imagenet: a 7×7 convolution and pooling, which quarter each "
        f"side. auto: small for images of up to {LARGEST_SMALL_SIDE} pixels a side.",
        advanced=True,
    )


def _convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, side, stride, padding=side // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


class _PaddedShortcut(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, x.shape[1]))


class _Block(nn.Module):
    """A block that widens doubles the channels and halves the image."""

    def __init__(self, outputs: int, widens: bool, shortcut: str, relu: bool) -> None:
        super().__init__()
        inputs, stride = (outputs // 2, 2) if widens else (outputs, 1)
        self.residual = nn.Sequential(
            _convolution(inputs, outputs, 3, stride),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            _convolution(outputs, outputs, 3),
            nn.BatchNorm2d(outputs),
        )
        self.shortcut: nn.Module = nn.Identity()
        if widens and shortcut == "pad":
            self.shortcut = _PaddedShortcut()
        elif widens:
            projection = _convolution(inputs, outputs, 1, stride)
            self.shortcut = nn.Sequential(projection, nn.BatchNorm2d(outputs))
        self.activation = nn.ReLU() if relu else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.residual(x) + self.shortcut(x))


def _assemble(stem: list[nn.Module], stages: list[nn.Module], width: int) -> Backbone:
    ends = range(len(stem) + 1, len(stem) + len(stages) + 1)
    pooling = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return Backbone(*stem, *stages, *pooling, width=width, stage_ends=ends)


def _cifar_resnet(
    settings: CifarResNetSettings, input_shape: tuple[int, ...], blocks: int
) -> Backbone:
    channels, _, _ = image_shape(settings.name, input_shape)
    stem = [_convolution(channels, 16, 3), nn.BatchNorm2d(16), nn.ReLU()]

    def block(width: int, index: int) -> _Block:
        relu = settings.last_relu or (width, index) != (64, blocks - 1)
        return _Block(width, width > 16 and index == 0, settings.shortcut, relu)

    stages: list[nn.Module] = [
        nn.Sequential(*(block(width, index) for index in range(blocks))) for width in (16, 32, 64)
    ]
    return _assemble(stem, stages, width=64)


@register(
    "model",
    "resnet20",
    label="ResNet-20",
    description="The CIFAR ResNet with three blocks in each of its three stages.",
    citation=CITATION,
    settings=CifarResNetSettings,
    order=2,
)
def resnet20(settings: CifarResNetSettings, input_shape: tuple[int, ...]) -> Backbone:
    return _cifar_resnet(settings, input_shape, blocks=3)


@register(
    "model",
    "resnet32",
    label="ResNet-32",
    description="The CIFAR ResNet of the class-incremental papers. Full runs need a GPU.",
    citation=CITATION,
    settings=CifarResNetSettings,
    order=3,
)
def resnet32(settings: CifarResNetSettings, input_shape: tuple[int, ...]) -> Backbone:
    return _cifar_resnet(settings, input_shape, blocks=5)


@register(
    "model",
    "resnet18",
    label="ResNet-18",
    description="torchvision's, from random weights: 11 million parameters. It needs a GPU.",
    citation=CITATION,
    settings=ResNet18Settings,
    order=4,
)
def resnet18(settings: ResNet18Settings, input_shape: tuple[int, ...]) -> Backbone:
    import torchvision  # it takes seconds, which other models should not pay

    channels, *sides = image_shape(settings.name, input_shape)
    network = torchvision.models.resnet18()
    for layer in network.modules():
        if isinstance(layer, nn.ReLU):
            layer.inplace = False
    if settings.stem == "small" or (settings.stem == "auto" and max(sides) <= LARGEST_SMALL_SIDE):
        stem = [_convolution(channels, 64, 3), network.bn1, network.relu]
    else:
        stem = [_convolution(channels, 64, 7, stride=2), network.bn1, network.relu, network.maxpool]
    stages = [network.layer1, network.layer2, network.layer3, network.layer4]
    return _assemble(stem, stages, width=512)
