"""When the device's memory runs out, a measurement starts again with batches of half the size."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch

from labcore.errors import UserError

T = TypeVar("T")
_caller_halves: ContextVar[bool] = ContextVar("caller_halves", default=False)


def halving(work: Callable[[], T], halve: Callable[[], int]) -> T:
    """`halve` gives the new batch size, which a warning reports."""
    while True:
        try:
            return work()
        except torch.OutOfMemoryError:
            if _caller_halves.get():
                raise
        # Outside the handler, whose traceback holds on to the failed attempt's tensors.
        warnings.warn(halving_note(halve()), RuntimeWarning, stacklevel=3)


@contextmanager
def caller_halves() -> Iterator[None]:
    """Lets the error through `halving`, for a caller that makes the batches and keeps a record."""
    token = _caller_halves.set(True)
    try:
        yield
    finally:
        _caller_halves.reset(token)


def halved(size: int, independent: bool = True) -> int:
    """`independent`: whether the loss is the same however the samples are grouped."""
    if size == 1:
        raise UserError(
            "The device ran out of memory even with one sample at a time. Free some of its "
            "memory, or measure on the CPU."
        )
    if not independent:
        raise UserError(
            "The device ran out of memory, and smaller batches would change the result, since "
            "the samples of a batch interact. Measure on fewer samples, or on the CPU."
        )
    return (size + 1) // 2


def halving_note(size: int) -> str:
    return f"The device ran out of memory, so the measurement batch was halved to {size:,}."
