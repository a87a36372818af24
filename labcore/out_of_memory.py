"""Recognises running out of memory on any device, and puts it into words. It needs no torch."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from labcore.errors import UserError

RAN_OUT = "The device ran out of memory"
_FREE_SOME = "Free some of it, or use a machine that has more."
# Torch's allocators for the CPU and for Apple's GPUs, cuBLAS and cuDNN raise a mere RuntimeError.
_SIGNS = re.compile(
    "(can't|cannot) allocate memory|(not enough|out of) memory|bad.alloc|ALLOC(ATION)?_FAILED"
    "|invalid buffer size",
    re.IGNORECASE,
)


class OutOfMemory(UserError):
    """A refusal that says what did not fit, and what to do."""


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether an allocator raised this error, or one that it was raised from."""
    return error is not None and (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and bool(_SIGNS.search(str(error))))
        or is_out_of_memory(error.__cause__)
    )


def cause_of(error: BaseException) -> str:
    """One line on why something failed, for a warning."""
    if is_out_of_memory(error) and not isinstance(error, OutOfMemory):
        return f"{RAN_OUT}."
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def refusing_out_of_memory(doing: str = "", hint: str = _FREE_SOME) -> Iterator[None]:
    """Turns a lack of memory into a refusal. It also decorates, and the innermost one speaks."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OutOfMemory) or not is_out_of_memory(error):
            raise
        raise OutOfMemory(f"{RAN_OUT}{doing and f' while {doing}'}. {hint}") from error


@contextmanager
def suppress_out_of_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise


@contextmanager
def suppress_refusal(*kinds: type[Exception]) -> Iterator[None]:
    """Suppresses errors of `kinds`, except a lack of memory, which says nothing of the code."""
    try:
        yield
    except kinds as error:
        if is_out_of_memory(error):
            raise
