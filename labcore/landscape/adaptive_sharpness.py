"""Sharpness that rescaling cannot change (Andriushchenko et al., arXiv 2302.07011).

    average(ρ) = E L(θ + ρDξ) − L(θ), for ξ ~ N(0, I) and D = diag|θ|,
    worst(ρ) = max L(θ + ρDu) − L(θ), over all |uᵢ| ≤ 1.

The worst is attained at a point that was visited, so it is a lower bound on the maximum. One move
serves all the batches, where the authors give each its own, so the batch size does not matter.
"""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from math import inf, isfinite, nan, sqrt
from statistics import fmean, stdev
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from labcore.errors import UserError
from labcore.landscape.problem.checks import positive_number, require_finite, whole_number
from labcore.landscape.problem.isolation import RandomVectors
from labcore.landscape.problem.snapshot import LossFunction, Snapshot

# In half-widths of the box. The first step lands on a corner, which is best for a convex loss.
_FIRST_STEP = 2.0
_STEP_CUT = 4.0
_SHORTEST_STEP = 0.01
_ROUNDINGS = 4
# Losses hide a class with −∞, or with a number such as −1e9.
_MASKED = -1e4


@dataclass(frozen=True)
class AdaptiveSharpness:
    """`settled` is false if an ascent was still gaining when its steps ran out.

    A rise below `resolution` may be rounding. Where the loss overflows, a rise is not finite.
    """

    radius: float
    average: float
    stderr: float
    worst: float
    settled: bool
    centre_loss: float
    resolution: float


def adaptive_sharpness(
    model: nn.Module,
    loss_fn: LossFunction,
    batches: Iterable[Any],
    radii: Iterable[float],
    *,
    draws: int = 16,
    steps: int = 20,
    tolerance: float = 1e-3,
    normalised: bool = False,
    seed: int = 0,
) -> Iterator[AdaptiveSharpness]:
    """The average and the worst at each radius, smallest first, on a copy of the model.

    Each of the `draws` is taken both ways, which cancels the gradient's term, and every radius has
    the same ones. An ascent ends after `steps`, or once a step gains less than `tolerance` of its
    height. `normalised` centres each sample's logits and divides them by their norm.
    """
    ordered = sorted(positive_number("radius", radius) for radius in radii)
    draws, steps = whole_number("draws", draws, 2), whole_number("steps", steps, 1)
    snapshot = Snapshot(model, loss_fn, batches)
    logits = _NormalisedLogits() if normalised else nullcontext()
    with snapshot.measuring(), logits:
        box = _Box(snapshot, steps, positive_number("tolerance", tolerance), seed)
    if isinstance(logits, _NormalisedLogits) and not logits.used:
        raise UserError(
            "Normalised logits need a loss that calls torch's cross_entropy, and this one does "
            "not. Measure without normalised."
        )
    resolution = _ROUNDINGS * torch.finfo(snapshot.dtype).eps * abs(box.loss)
    for radius in ordered:
        with snapshot.measuring(), logits:  # left before each yield, as in `sharpness`
            found = *box.average(radius, draws), *box.worst(radius)
        yield AdaptiveSharpness(radius, *found, box.loss, resolution)


@dataclass(frozen=True, eq=False)
class _Point:
    place: Tensor
    """The u of θ + ρDu."""
    rise: float
    uphill: Tensor
    """The gradient's signs."""


class _Box:
    """The loss around θ, in units of each weight's size. Give it ever larger radii."""

    def __init__(self, snapshot: Snapshot, steps: int, tolerance: float, seed: int) -> None:
        self._snapshot, self._steps, self._tolerance, self._seed = snapshot, steps, tolerance, seed
        self._theta = snapshot.weights.read()
        self._sizes = self._theta.abs()
        self.loss, gradient = snapshot.loss_and_gradient()
        require_finite(gradient.sum() + self.loss, "loss")
        # Where the slope is zero, as at an exact minimum, any corner is as good a start.
        anywhere = RandomVectors("adaptive start", seed).signs(gradient)
        self._start = torch.where(gradient == 0, anywhere, gradient.sign())
        self._worst = 0.0

    def average(self, radius: float, draws: int) -> tuple[float, float]:
        """With its standard error."""
        random, rises = RandomVectors("adaptive noise", self._seed), []
        for _ in range(draws):
            noise = random.normal(self._theta)
            rises.append((self._rise(radius, noise) + self._rise(-radius, noise)) / 2)
        if not isfinite(sum(rises)):
            return nan, nan
        return fmean(rises), stdev(rises) / sqrt(draws)

    def worst(self, radius: float) -> tuple[float, bool]:
        """Climbs from the gradient's corner, and again from opposite where that ends.

        The two sides of a valley are alike to second order, and no ascent crosses between them.
        """
        near, near_settled = self._climb(radius, self._start)
        far, far_settled = self._climb(radius, -near.place)
        self._worst = max(self._worst, near.rise, far.rise)  # a smaller box lies within this one
        return self._worst, near_settled and far_settled

    def _climb(self, radius: float, start: Tensor) -> tuple[_Point, bool]:
        point, step = self._visit(radius, start), _FIRST_STEP
        for _ in range(self._steps):
            if point.rise == inf or step < _SHORTEST_STEP:
                return point, True
            trial = self._visit(radius, (point.place + step * point.uphill).clamp_(-1, 1))
            gain = trial.rise - point.rise
            point, step = (trial, step) if gain > 0 else (point, step / _STEP_CUT)
            if abs(gain) <= self._tolerance * abs(point.rise):
                return point, True
        return point, False

    def _visit(self, radius: float, place: Tensor) -> _Point:
        self._move(radius, place)
        loss, gradient = self._snapshot.loss_and_gradient()
        rise = loss - self.loss if isfinite(loss) else inf
        return _Point(place, rise, gradient.nan_to_num_().sign_())

    def _rise(self, radius: float, place: Tensor) -> float:
        self._move(radius, place)
        return self._snapshot.mean_loss(self._snapshot.batches) - self.loss

    def _move(self, radius: float, place: Tensor) -> None:
        self._snapshot.weights.write(torch.addcmul(self._theta, self._sizes, place, value=radius))


class _NormalisedLogits(TorchFunctionMode):
    """Normalises what each cross-entropy is given, since a loss may first pick or mask classes."""

    used = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.cross_entropy:
            self.used, args = True, (_normalised(args[0]), *args[1:])
        return func(*args, **(kwargs or {}))


def _normalised(logits: Tensor) -> Tensor:
    axis, masked = min(logits.dim() - 1, 1), logits <= _MASKED
    classes = (~masked).sum(axis, keepdim=True)
    if classes.max() < 3:
        raise UserError(
            "Normalised logits need a loss over at least three classes, since two always become "
            "±1/√2 and leave no slope. Choose a later task, or measure without normalised."
        )
    mean = logits.masked_fill(masked, 0).sum(axis, keepdim=True) / classes
    centred = (logits - mean).masked_fill(masked, 0)
    return torch.where(masked, logits, F.normalize(centred, dim=axis))
