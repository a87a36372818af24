"""Finds where a batch's samples lie, which may be along another axis in each of its tensors.

Shapes propose axes, and where they leave a choice the loss decides. Along the right axes, a few
samples have the same loss together as in two halves, or at least in another order.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice, product
from math import isclose
from typing import Any

import torch
from torch import Tensor

from labcore.landscape.problem.interruptions import attempt
from labcore.landscape.problem.nested import entries_of, map_tensors, tensors_in
from labcore.landscape.problem.objective import targets_of

Axes = tuple[int | None, ...]
"""For each of `tensors_in(batch)`, the axis of its samples, or None if they all share it."""
Lengths = tuple[int, ...]
"""A length in each batch."""
MeanLoss = Callable[[list[Any], list[int]], float]
"""From batches and their sizes to their loss together."""
_TRIAL_SAMPLES = 4
_MOST_TRIED = 8  # for each length


def sample_count(batch: Any) -> int:
    """A guess from shapes alone, which is good for deciding how many batches to read."""
    common = [size for axes, (size,) in _proposals([batch]).items() if _cuts_all(axes, [batch])]
    leading = [
        len(tensor) for tensor in tensors_in((targets_of(batch), batch)) if tensor.numel() > 1
    ]
    return [*common, *leading, 1][0]


def counts_by_shape(batches: Sequence[Any]) -> Lengths | None:
    """The batches' sizes, if only one length is common to all their tensors."""
    common = {lengths for axes, lengths in _proposals(batches).items() if _cuts_all(axes, batches)}
    varying = _varying(batches)
    return common.pop() if len(common) == 1 and (not varying or common <= varying) else None


def count_samples(batches: Sequence[Any], mean_loss: MeanLoss) -> Lengths | None:
    """The batches' sizes, or None if they differ in a way that cannot be told."""
    if counts := counts_by_shape(batches):
        return counts
    if axes := find_axes(batches, mean_loss):
        return tuple(length_along(axes, batch) for batch in batches)
    # Samples that cannot be taken apart, as graphs or under noise, still show in what varies.
    targets = list(map(targets_of, batches))
    telling = any(tensor.numel() > 1 for tensor in tensors_in(targets))
    varying = _varying(parts := targets if telling else batches)
    if not varying:
        return (sample_count(parts[0]),) * len(batches)
    return varying.pop() if len(varying) == 1 else None


def find_axes(batches: Sequence[Any], mean_loss: MeanLoss) -> Axes | None:
    """Where several will do, as for a model of single tokens, the first whose length varies."""
    proposed = _proposals(batches)
    whole = [axes for axes in proposed if _cuts_all(axes, batches)]
    if len(whole) == 1 and counts_by_shape(batches):
        return whole[0]
    for test in (independent, _interchangeable):
        for axes, lengths in proposed.items():
            if max(lengths) > 1 and test(axes, batches[lengths.index(max(lengths))], mean_loss):
                return axes
    # Batches of one sample can show nothing, but the same loss twice shows that no noise hid it.
    single = next((axes for axes in whole if max(proposed[axes]) == 1), None)
    if single and _holds(lambda: _same(*(mean_loss([batches[0]] * n, [1] * n) for n in (1, 2)))):
        return single
    return None


def independent(axes: Axes, batch: Any, mean_loss: MeanLoss) -> bool:
    """Whether a few of its samples have the same loss together as in two halves."""
    size = min(length_along(axes, batch), _TRIAL_SAMPLES)
    halves = [cut(batch, axes, 0, size // 2), cut(batch, axes, size // 2, size)]
    sizes = [size // 2, size - size // 2]

    def test() -> bool:
        together = mean_loss([cut(batch, axes, 0, size)], [size])
        return _same(together, mean_loss(halves, sizes)) and _matter(axes, batch, mean_loss)

    return _holds(test)


def _interchangeable(axes: Axes, batch: Any, mean_loss: MeanLoss) -> bool:
    """Whether their order is no matter, which also holds where samples interact."""
    size = min(length_along(axes, batch), _TRIAL_SAMPLES)
    few = cut(batch, axes, 0, size)
    turned = _along(axes, few, lambda tensor, axis: tensor.roll(1, axis))

    def test() -> bool:
        losses = (mean_loss([each], [size]) for each in (few, turned))
        return _same(*losses) and _matter(axes, batch, mean_loss)

    return _holds(test)


def _matter(axes: Axes, batch: Any, mean_loss: MeanLoss) -> bool:
    """Whether the loss reads what is cut. Cutting only an unused tensor would pass every test."""
    if _cuts_all(axes, [batch]):
        return True
    size = min(length := length_along(axes, batch), _TRIAL_SAMPLES) - 1
    first, last = (cut(batch, axes, start, start + size) for start in (0, length - size))
    return mean_loss([first], [size]) != mean_loss([last], [size])


def _same(first: float, second: float) -> bool:
    return isclose(first, second, rel_tol=2e-5, abs_tol=2e-7)


def _holds(test: Callable[[], bool]) -> bool:
    with attempt():  # a model or a loss may refuse a wrong cut in any way
        return test()
    return False


def cut(batch: Any, axes: Axes, start: int, stop: int) -> Any:
    return _along(axes, batch, lambda t, axis: t.narrow(axis, start, stop - start).contiguous())


def pick(batch: Any, axes: Axes, places: Tensor) -> Any:
    return _along(axes, batch, lambda t, axis: t.index_select(axis, places.to(t.device)))


def length_along(axes: Axes, batch: Any) -> int:
    pairs = zip(tensors_in(batch), axes, strict=False)
    return next(tensor.shape[axis] for tensor, axis in pairs if axis is not None)


def _along(axes: Axes, batch: Any, change: Callable[[Tensor, int], Tensor]) -> Any:
    axis_of = dict(zip(map(id, tensors_in(batch)), axes, strict=True))
    return map_tensors(lambda t: t if (a := axis_of.get(id(t))) is None else change(t, a), batch)


def _cuts_all(axes: Axes, batches: Sequence[Any]) -> bool:
    pairs = zip(tensors_in(batches[0]), axes, strict=True)
    return all(axis is not None or tensor.dim() == 0 for tensor, axis in pairs)


def _proposals(batches: Sequence[Any]) -> dict[Axes, Lengths]:
    """The axes that shapes allow, likeliest first, with each batch's length along them."""
    tensors = [list(tensors_in(batch)) for batch in batches]
    if len({tuple(tensor.dim() for tensor in each) for each in tensors}) != 1:
        return {}
    lengths = [
        list(zip(*(t.shape for t in same), strict=True)) for same in zip(*tensors, strict=True)
    ]

    def choices(tensor: Tensor, own: list[Lengths], wanted: Lengths) -> list[int | None]:
        # Whole numbers may be indices into what is cut, and on a GPU a bad one ends the process.
        indices = tensor.numel() > 1 and tensor.dtype in (torch.int32, torch.int64)
        matching = [axis for axis, each in enumerate(own) if each == wanted]
        return [*matching] if indices else [*matching, None]

    found = {}
    for wanted in dict.fromkeys(each for own in lengths for each in own):
        options = [choices(*pair, wanted) for pair in zip(tensors[0], lengths, strict=True)]
        for axes in islice(product(*options), _MOST_TRIED):
            if set(axes) != {None}:
                found[axes] = wanted

    def rank(axes: Axes) -> tuple[int, bool, int]:
        return axes.count(None), len(set(found[axes])) == 1, sum(filter(None, axes))

    return {axes: found[axes] for axes in sorted(found, key=rank)}


def _varying(values: Sequence[Any], depth: int = 8) -> set[Lengths]:
    """The lengths that differ between these alike values: of arrays' axes, and of lists."""
    columns: Iterable[Lengths]
    if all(hasattr(type(value), "shape") for value in values):
        columns = zip(*((len(value.shape), *value.shape) for value in values), strict=False)
        return {column for column in columns if len(set(column)) > 1}
    parts = [list(entries_of(value).values()) for value in values]
    if len(set(sizes := tuple(map(len, parts)))) > 1:
        return {sizes}
    inner = zip(*parts, strict=True) if depth else ()
    return {lengths for same in inner for lengths in _varying(same, depth - 1)}
