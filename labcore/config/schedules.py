"""The learning rate at each step, for the trainer and for the figures that follow it."""

import math
from collections.abc import Sequence
from typing import Protocol


class Schedule(Protocol):
    """The optimizer's keys that decide its rate."""

    @property
    def lr(self) -> float: ...
    @property
    def schedule(self) -> str: ...
    @property
    def milestones(self) -> Sequence[float]: ...
    @property
    def gamma(self) -> float: ...


def learning_rate(settings: Schedule, step: int, steps: int, epochs: int) -> float:
    """The rate for a phase of `steps` steps, once `step` of them are done."""
    if settings.schedule == "cosine":
        return settings.lr * (1 + math.cos(math.pi * step / steps)) / 2
    if settings.schedule == "milestones":
        passed = sum(
            step >= round(mark * steps if mark < 1 else mark * steps / epochs)
            for mark in settings.milestones
        )
        return settings.lr * settings.gamma**passed
    return settings.lr


def rate_range(settings: Schedule, steps: int, epochs: int) -> tuple[float, float]:
    """The lowest and highest rates of a phase: its last step's and its first's."""
    last, first = (learning_rate(settings, step, steps, epochs) for step in (steps - 1, 0))
    return last, first
