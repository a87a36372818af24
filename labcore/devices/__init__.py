"""Holding a device's kernels and thread count. `choice.py` chooses the device."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from labcore.devices.choice import resolve_device as resolve_device


def describe_device(device: torch.device) -> str:
    return (
        f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
    )


@contextmanager
def repeatable_kernels(device: torch.device) -> Iterator[None]:
    """float32 means float32, not TF32, and cuDNN chooses the same kernels in every process."""
    with ExitStack() as stack:
        if device.type == "cuda":
            cudnn = torch.backends.cudnn
            override(stack, cudnn, "benchmark", False)
            override(stack, cudnn, "deterministic", True)
            with suppress(RuntimeError):  # unreadable if the caller has set the newer switches
                override(stack, cudnn, "allow_tf32", False)
        stack.enter_context(full_precision(device))
        yield


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Switch off TF32 and its like for the block."""
    backends: Any = torch.backends
    kernels = [backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv]
    if device.type == "cuda":
        kernels += [backends.cudnn.conv, backends.cudnn.rnn]
    before = [kernel.fp32_precision for kernel in kernels]
    with ExitStack() as stack:
        if not set(before) <= {"none", "ieee"}:
            for kernel, precision in zip(kernels, before, strict=True):
                stack.callback(setattr, kernel, "fp32_precision", precision)
            # The older switch must agree with these, and is unreadable if only these are set.
            with suppress(RuntimeError):
                older = torch.get_float32_matmul_precision()
                stack.callback(torch.set_float32_matmul_precision, older)
                torch.set_float32_matmul_precision("highest")
            for kernel in kernels:
                kernel.fp32_precision = "ieee"
        yield


def prefers_channels_last(device: torch.device) -> bool:
    """Apple's GPUs gain nothing, and before torch 2.14 their BatchNorm gradients were wrong."""
    return device.type in ("cpu", "cuda")


def override(stack: ExitStack, owner: object, name: str, value: object) -> None:
    """Set an attribute until `stack` closes."""
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def keep_freed_memory() -> None:
    """Spares a step the page faults of its weight-sized temporaries.

    glibc hands freed memory back to the system once it exceeds twice the largest block freed so
    far. This block is never touched, so it costs nothing there or with another allocator.
    """
    torch.empty(2**24, dtype=torch.uint8, device="cpu")
