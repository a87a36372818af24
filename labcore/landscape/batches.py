"""Reads a caller's batches, once, into private tensors."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from labcore.errors import UserError

_CURE = "Pass an iterable of (x, y) pairs; a single batch is [(x, y)]."


@dataclass(frozen=True, eq=False)
class Batch:
    """Inputs and targets, with their place in the order and the weight of their loss."""

    index: int
    x: Any
    y: Any
    size: int
    weight: float


def read_batches(batches: Iterable[Any], device: torch.device, dtype: torch.dtype) -> list[Batch]:
    """Copies the batches to `device`, floating-point tensors as `dtype`. Drops empty ones."""

    def private(tensor: Tensor) -> Tensor:
        kind = dtype if tensor.is_floating_point() else tensor.dtype
        return tensor.detach().to(device, kind, copy=True)

    if not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
        raise UserError(f"batches is a {type(batches).__name__}. {_CURE}")
    read = []
    for pair in batches:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise UserError(f"A batch is not an (x, y) pair. {_CURE}")
        x, y = (map_tensors(private, part) for part in pair)
        size = next((len(tensor) for tensor in tensors_in((y, x)) if tensor.dim() > 0), 1)
        if size > 0:
            read.append((x, y, size))
    if not read:
        raise UserError(f"batches holds no samples (a generator can be read only once). {_CURE}")
    total = sum(size for _, _, size in read)
    return [Batch(index, x, y, size, size / total) for index, (x, y, size) in enumerate(read)]


def part_of(batch: Batch, start: int, stop: int) -> Batch:
    x, y = rows_of((batch.x, batch.y), batch, start, stop)
    return replace(batch, x=x, y=y, size=stop - start)


def rows_of(value: Any, batch: Batch, start: int, stop: int) -> Any:
    """Tensors without a row for each of the batch's samples stay whole."""
    return map_tensors(lambda t: t[start:stop] if t.shape[:1] == (batch.size,) else t, value)


def cut_to(batches: list[Batch], size: int) -> list[Batch]:
    """The same samples in batches of at most `size`, weighted by their sizes."""
    total = sum(batch.size for batch in batches)
    parts = [
        part_of(batch, start, min(start + size, batch.size))
        for batch in batches
        for start in range(0, batch.size, size)
    ]
    return [replace(part, index=i, weight=part.size / total) for i, part in enumerate(parts)]


def map_tensors(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    """`value` with `change` applied to each tensor in it, through tuples, lists and dicts."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, Mapping):
        return {key: map_tensors(change, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [map_tensors(change, item) for item in value]
        return getattr(value, "_make", type(value))(items)
    return value


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The tensors in `value`, through tuples, lists and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)
