"""How far the sharpest directions of several losses coincide, at the same weights.

    overlap = ‖UᵢᵀUⱼ‖²/k,    gradient share = ‖Uᵢᵀgⱼ‖²/‖gⱼ‖²,

where Uᵢ holds the top k eigenvectors of loss i's Hessian, and gⱼ is loss j's gradient.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import nan
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor, nn

from labcore.errors import UserError
from labcore.landscape.hessian import Hessian
from labcore.landscape.problem.checks import norm
from labcore.landscape.problem.isolation import RandomVectors
from labcore.landscape.problem.sample_axes import length_along, pick
from labcore.landscape.problem.snapshot import LossFunction, Snapshot

# The next eigenvalue must be lower by this share, or a small change of samples swaps their vectors.
LEAST_GAP = 0.1
# Of the largest eigenvalue. As for residuals, a relative gap has no meaning below it.
_NEAR_ZERO = 0.005


@dataclass(frozen=True, eq=False)
class SharpDirections:
    rows: Tensor
    """k eigenvectors and then the gradient's direction, which is NaN if it has none. On the CPU."""
    values: list[float]
    """k + 1 eigenvalues."""
    converged: bool

    @property
    def separated(self) -> bool:
        last, following = self.values[-2:]
        return last - following > LEAST_GAP * max(abs(last), _NEAR_ZERO * abs(self.values[0]))


def sharp_directions(
    model: nn.Module, loss_fn: LossFunction, batches: list[Any], k: int, seed: int = 0
) -> SharpDirections:
    top = Hessian(model, loss_fn, batches, seed=seed).top(k + 1)
    snapshot = Snapshot(model, loss_fn, batches)
    with snapshot.measuring():
        gradient = snapshot.loss_and_gradient()[1].cpu().float()
    rows = top.vectors.cpu().float()
    rows[k] = gradient
    return SharpDirections(rows.div_(norm(rows)[:, None]), top.values.tolist(), top.converged)


def disjoint_halves(
    model: nn.Module, loss_fn: LossFunction, batches: Iterable[Any], together: int = 0
) -> tuple[list[Any], list[Any]]:
    """Deals out each batch at random, since data is often sorted by class.

    With `together`, so many samples are dealt at a time, whatever the batches' size. Batches whose
    samples cannot be taken apart go to each half in turn.
    """
    snapshot, random = Snapshot(model, loss_fn, batches), RandomVectors("halves")
    axes, given = snapshot.sample_axes(), [batch.data for batch in snapshot.batches]
    halves = given[::2], given[1::2]
    if axes is not None:
        halves = [], []
        sizes = [length_along(axes, batch) for batch in given]
        places = torch.arange(sum(sizes), device="cpu")
        decks = places.split(together or sizes)
        order = torch.cat(
            [deck[random.normal(torch.empty(len(deck), device="cpu")).argsort()] for deck in decks]
        )
        for batch, own in zip(given, places.split(sizes), strict=True):
            for half, dealt in zip(halves, (order[::2], order[1::2]), strict=True):
                if len(chosen := dealt[torch.isin(dealt, own)]):
                    half.append(pick(batch, axes, chosen - own[0]))
    if not all(halves):
        raise UserError(
            "The overlap needs two disjoint samples of each task, and a task has only one sample, "
            "or one batch that cannot be taken apart. Raise samples, or measure on another split."
        )
    return halves


class Overlaps:
    """Tables of every pair of losses, `[i][j]`, which grow as losses are added.

    Earlier losses' directions wait in `file`, since those of many may not fit in memory.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.overlaps, self.gradient_shares, self.cosines = np.empty((3, 0, 0))

    def add(self, found: SharpDirections, again: SharpDirections) -> None:
        """`again` is of other samples of the same loss, and serves only for the diagonal."""
        new = len(self.overlaps)
        self.overlaps, self.gradient_shares, self.cosines = (
            np.pad(table, (0, 1), constant_values=nan)
            for table in (self.overlaps, self.gradient_shares, self.cosines)
        )
        for old, rows in enumerate(self._stored(new, found.rows)):
            products = rows @ found.rows.T
            self._enter(old, new, products)
            self._enter(new, old, products.T)
        self._enter(new, new, found.rows @ again.rows.T)
        self._file.write(found.rows.numpy().tobytes())

    def _stored(self, count: int, like: Tensor) -> Iterator[Tensor]:
        self._file.seek(0)
        for _ in range(count):
            yield torch.frombuffer(bytearray(self._file.read(like.nbytes)), dtype=like.dtype).view(
                like.shape
            )

    def _enter(self, i: int, j: int, products: Tensor) -> None:
        """The limits undo rounding."""
        squares = products.double().square()
        self.overlaps[i, j] = float(squares[:-1, :-1].sum(1).mean().clamp(max=1))
        self.gradient_shares[i, j] = float(squares[:-1, -1].sum().clamp(max=1))
        self.cosines[i, j] = float(products[-1, -1].clamp(-1, 1))
