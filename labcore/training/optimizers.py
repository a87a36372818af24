"""Optimizers and their learning-rate schedules."""

from typing import Any

import torch
from pydantic import model_validator
from torch import Tensor
from torch.optim import Optimizer

from labcore.config.experiment import RATE_HELP, OptimizerSettings
from labcore.registry import register
from labcore.settings import setting
from labcore.training.parts.lean_optimizers import LeanAdam, LeanAdamW, LeanRMSprop, LeanSGD

_MOMENTUM_HELP = "The share of the last move that carries on."


class SGDSettings(OptimizerSettings):
    momentum: float = setting(0.0, _MOMENTUM_HELP, advanced=True, ge=0, lt=1)


class NesterovSettings(OptimizerSettings):
    lr: float = setting(0.005, RATE_HELP, gt=0, le=1e30, label="Learning rate")
    momentum: float = setting(0.9, _MOMENTUM_HELP, advanced=True, ge=0, lt=1)


class RMSpropSettings(SGDSettings):
    lr: float = setting(0.001, RATE_HELP, gt=0, le=1e30, label="Learning rate")
    alpha: float = setting(
        0.99, "Decay of the squared gradient's average.", advanced=True, ge=0, lt=1, label="Decay α"
    )


class AdamSettings(OptimizerSettings):
    tolerated = ("momentum",)
    lr: float = setting(0.001, RATE_HELP, gt=0, le=1e30, label="Learning rate")
    beta1: float = setting(
        0.9, "Decay of the gradient's average.", advanced=True, ge=0, lt=1, label="β₁"
    )
    beta2: float = setting(
        0.999, "Decay of its square's average.", advanced=True, ge=0, lt=1, label="β₂"
    )

    @model_validator(mode="before")
    @classmethod
    def _without_momentum(cls, table: dict[str, Any]) -> dict[str, Any]:
        """An SGD table with `momentum = 0` stays valid when only its name is changed."""
        if table.get("momentum", 0) != 0:
            raise ValueError("Adam has no optimizer.momentum. Its own is optimizer.beta1.")
        return {key: value for key, value in table.items() if key != "momentum"}


@register(
    "optimizer",
    "sgd",
    label="SGD",
    description="Stochastic gradient descent, with optional momentum.",
    settings=SGDSettings,
    order=0,
)
def sgd(parameters: list[Tensor], settings: SGDSettings) -> Optimizer:
    return LeanSGD(parameters, settings.lr, settings.momentum, settings.weight_decay)


@register(
    "optimizer",
    "nesterov",
    label="Nesterov",
    description="SGD with Nesterov momentum, which looks ahead along the move that carries on.",
    citation="Sutskever et al. 2013, On the importance of initialization and momentum in deep "
    "learning",
    settings=NesterovSettings,
    order=1,
)
def nesterov(parameters: list[Tensor], settings: NesterovSettings) -> Optimizer:
    looks_ahead = settings.momentum > 0  # without momentum it is plain SGD, which torch refuses
    return LeanSGD(parameters, settings.lr, settings.momentum, settings.weight_decay, looks_ahead)


@register(
    "optimizer",
    "rmsprop",
    label="RMSprop",
    description="Divides each weight's step by the recent size of its gradient.",
    citation="Tieleman and Hinton 2012, Neural Networks for Machine Learning, lecture 6.5",
    settings=RMSpropSettings,
)
def rmsprop(parameters: list[Tensor], settings: RMSpropSettings) -> Optimizer:
    optimizer = LeanRMSprop(
        parameters,
        settings.lr,
        settings.alpha,
        weight_decay=settings.weight_decay,
        momentum=settings.momentum,
    )
    if settings.momentum:
        optimizer.register_load_state_dict_post_hook(_start_momentum)
    return optimizer


def _start_momentum(optimizer: Optimizer) -> None:
    """A fork may turn momentum on within a task, and torch's RMSprop then expects its buffers."""
    for parameter, state in optimizer.state.items():
        state.setdefault("momentum_buffer", torch.zeros_like(parameter))


@register(
    "optimizer",
    "adam",
    label="Adam",
    description="Scales each weight's step by its gradient's history.",
    citation="Kingma and Ba 2015, arXiv:1412.6980",
    settings=AdamSettings,
)
def adam(parameters: list[Tensor], settings: AdamSettings) -> Optimizer:
    betas = (settings.beta1, settings.beta2)
    return LeanAdam(parameters, settings.lr, betas, weight_decay=settings.weight_decay)


@register(
    "optimizer",
    "adamw",
    label="AdamW",
    description="Adam with weight decay applied to the weights instead of the gradient.",
    citation="Loshchilov and Hutter 2019, arXiv:1711.05101",
    settings=AdamSettings,
)
def adamw(parameters: list[Tensor], settings: AdamSettings) -> Optimizer:
    betas = (settings.beta1, settings.beta2)
    return LeanAdamW(parameters, settings.lr, betas, weight_decay=settings.weight_decay)
