"""The conditions that a snapshot is evaluated under, whatever its caller has set up.

Torch's precision, gradient modes and random generators are set and then put back, the original
model's tensors are out of reach, and no pass sees what an earlier one left behind.
"""

import hashlib
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from operator import is_
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import Node, saved_tensors_hooks
from torch.backends import mha
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from labcore.devices import full_precision, override
from labcore.errors import UserError
from labcore.landscape.problem.nested import tensors_in
from labcore.out_of_memory import suppress_refusal

T = TypeVar("T")
_IN_EVERY_MODULE = vars(nn.Module()).keys() - {"_buffers"}


@contextmanager
def measuring(device: torch.device, recurrent: bool = False) -> Iterator[None]:
    """Gradients on, full precision, and only kernels that can be differentiated twice."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.enter_context(full_precision(device))
        # Without gradients, torch's transformers would give zeros at padded places.
        stack.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)
        if recurrent:  # cuDNN's recurrent layers have no second derivative
            override(stack, torch.backends.cudnn, "enabled", False)
        yield


@contextmanager
def forked_rng(device: torch.device, seed: int | None = None) -> Iterator[None]:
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


@contextmanager
def forked_generators(seed: int) -> Iterator[None]:
    """As `forked_rng`, for data sets too, which may draw from Python's or NumPy's generator."""
    device = torch.device("cuda" if torch.cuda.is_initialized() else "cpu")
    with ExitStack() as stack, forked_rng(device, seed):
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        yield


def plainly(work: Callable[[], T]) -> T:
    """Runs a pass with gradients on, as in training, but in the memory of one without them."""

    def refuse(_: None) -> Tensor:
        raise RuntimeError("This pass kept nothing for a backward pass.")

    with torch.enable_grad():
        with suppress_refusal(RuntimeError), saved_tensors_hooks(lambda _: None, refuse):
            return work()
        return work()  # it takes derivatives of its own, or else will fail again


def graph_of(value: Any) -> set[Node]:
    """The autograd nodes behind the tensors in `value`. A parameter's has it as its `variable`."""
    pending, nodes = [tensor.grad_fn for tensor in tensors_in(value)], set()
    while pending:
        if (node := pending.pop()) is not None and node not in nodes:
            nodes.add(node)
            pending.extend(source for source, _ in node.next_functions)
    return nodes


class Leftovers:
    """Takes back what passes leave behind, such as a cached weight, a hidden state or features.

    It watches the model's attributes, buffers, lists and dicts, and the `shared` ones outside it.
    """

    def __init__(self, model: nn.Module, shared: Iterable[Any]) -> None:
        tables = [vars(module) for module in model.modules()]
        held = [value for t in tables for name, value in t.items() if name not in _IN_EVERY_MODULE]
        self._holders = [
            each for each in (*tables, *held, *shared) if isinstance(each, dict | list)
        ]
        self._contents: list[tuple[Any, Any]] = []
        self._unwatched = list(model.buffers())
        self._rewritten: list[tuple[Tensor, Tensor]] = []

    @contextmanager
    def taken_back(self) -> Iterator[None]:
        outer, self._contents = self._contents, [(each, each.copy()) for each in self._holders]
        try:
            yield
        finally:
            self._restore()
            self._contents = outer

    @contextmanager
    def fresh_pass(self) -> Iterator[None]:
        """Use it within `taken_back`. The first whole pass shows which buffers change in place."""
        self._restore()
        before = [(buffer, buffer.clone()) for buffer in self._unwatched if not buffer.is_sparse]
        try:
            yield
            self._unwatched = []
        finally:
            self._rewritten += [pair for pair in before if not torch.equal(*pair)]

    def _restore(self) -> None:
        for holder, old in self._contents:
            keyed = isinstance(holder, dict)
            pairs = (holder.values(), old.values()) if keyed else (holder, old)
            if len(holder) != len(old) or not all(map(is_, *pairs)):
                holder.clear()
                (holder.update if keyed else holder.extend)(old)
        for buffer, old in self._rewritten:
            buffer.detach().copy_(old)


class ForbiddenTensors(TorchFunctionMode):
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


class RandomVectors:
    """Random vectors from a private generator, the same on every device.

    The stream is named by `key`. Hashing the key keeps it apart from the caller's own seeds.
    """

    def __init__(self, *key: object) -> None:
        digest = hashlib.sha256(repr(key).encode()).digest()
        self._generator = torch.Generator("cpu").manual_seed(int.from_bytes(digest[:7], "big"))

    def normal(self, like: Tensor) -> Tensor:
        drawn = torch.randn(
            like.shape, generator=self._generator, dtype=torch.float32, device="cpu"
        )
        return drawn.to(like)

    def signs(self, like: Tensor) -> Tensor:
        drawn = torch.randint(2, like.shape, generator=self._generator, device="cpu")
        return drawn.to(like).mul_(2).sub_(1)
