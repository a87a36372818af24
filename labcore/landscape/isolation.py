"""Keeps torch's global state out of a measurement, and a measurement out of the global state."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from labcore.devices import full_precision, override
from labcore.errors import UserError
from labcore.landscape.batches import tensors_in


@contextmanager
def measuring(device: torch.device) -> Iterator[None]:
    """Gradients on, full precision, and only kernels that can be differentiated twice."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.enter_context(full_precision(device))
        yield


@contextmanager
def without_cudnn() -> Iterator[None]:
    """cuDNN's recurrent layers have no second derivative."""
    with ExitStack() as stack:
        override(stack, torch.backends.cudnn, "enabled", False)
        yield


@contextmanager
def borrowed_rng(device: torch.device, seed: int | None = None) -> Iterator[None]:
    """For foreign code that draws from the global generators: seeds them, then puts them back."""
    with ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        if seed is not None:
            torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            backend = torch.get_device_module(device)
            stack.callback(backend.set_rng_state, backend.get_rng_state(device), device)
            if seed is not None:
                backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield


class OffLimits(TorchFunctionMode):
    """While entered, stops any operation on the original model's tensors before it happens."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        super().__init__()
        self._tensors = {id(tensor): tensor for tensor in tensors}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Reading an attribute, such as the device, is harmless if it gives no tensor.
        asks = getattr(func, "__name__", "") == "__get__" and not isinstance(func(*args), Tensor)
        if not asks and any(id(tensor) in self._tensors for tensor in tensors_in((args, kwargs))):
            raise UserError(
                "A copy of the model is measured, but its forward pass reaches the original's "
                "layers, through a global variable or another object. Reach them through self."
            )
        return func(*args, **(kwargs or {}))
