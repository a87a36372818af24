"""What can interrupt a long computation: its caller cancels it, or the device runs out of memory.

After running out of memory, the computation starts again with batches of half the size.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from labcore.out_of_memory import RAN_OUT, OutOfMemory, is_out_of_memory, suppress_refusal

T = TypeVar("T")
_cancellation_check: ContextVar[Callable[[], None] | None] = ContextVar("check", default=None)
_caller_halves: ContextVar[bool] = ContextVar("caller_halves", default=False)


@contextmanager
def cancellable(check: Callable[[], None] | None) -> Iterator[None]:
    """Calls `check` before each forward pass and each Hessian product. It cancels by raising."""
    token = _cancellation_check.set(check)
    try:
        yield
    finally:
        _cancellation_check.reset(token)


def check_cancelled() -> None:
    if check := _cancellation_check.get():
        check()


@contextmanager
def attempt() -> Iterator[None]:
    """Ends the block if the user's code refuses it. An interruption is not taken for a refusal."""
    with cancellable(None), suppress_refusal(Exception):
        yield


def halving(work: Callable[[], T], halve: Callable[[], int]) -> T:
    """Repeats `work` until it fits into memory. `halve` gives the new batch size, for a warning."""
    while True:
        try:
            return work()
        except Exception as error:
            if _caller_halves.get() or not is_out_of_memory(error):
                raise
        # Outside the handler, whose traceback holds on to the failed attempt's tensors.
        warnings.warn(halving_note(halve()), RuntimeWarning, stacklevel=3)


@contextmanager
def caller_halves(halves: bool = True) -> Iterator[None]:
    """Lets the error through `halving`, for a caller that makes the batches and keeps a record."""
    token = _caller_halves.set(halves)
    try:
        yield
    finally:
        _caller_halves.reset(token)


def halved(size: int, independent: bool = True) -> int:
    """The next batch size. `independent` says that the loss is the same in any batches."""
    if size == 1:
        raise OutOfMemory(
            f"{RAN_OUT} even with one sample at a time. Free some of it, or use a smaller model "
            "or a device that has more."
        )
    if not independent:
        raise OutOfMemory(
            f"{RAN_OUT}, and smaller batches would change the result, since the samples of a "
            "batch interact. Measure on fewer samples, or on a device that has more."
        )
    return (size + 1) // 2


def halving_note(size: int) -> str:
    return f"{RAN_OUT}, so the measurement batch was halved to {size:,}."
