"""Zeroth- and first-order sharpness, as the C-Flat papers define them.

    R⁰(ρ) = max L(θ + ε) − L(θ),    R¹(ρ) = ρ · max ‖∇L(θ + ε)‖,    both over ‖ε‖ ≤ ρ.

Each value is attained at a point that was visited, so it is a lower bound on the maximum.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf, isfinite
from typing import Any

from torch import Tensor, nn

from labcore.landscape.operators.hessian_operator import HessianOperator
from labcore.landscape.problem.checks import norm, positive_number, require_finite, whole_number
from labcore.landscape.problem.snapshot import LossFunction, Snapshot

_CLIMBED_STARTS = 2
# In radii. So long a step nearly lands on ρ·g/‖g‖, which is best wherever the height is convex.
_FIRST_STEP = 16.0
_STEP_CUT = 8.0
_SHORTEST_STEP = 0.02
_HALVINGS_OF_A_SEGMENT = 20


@dataclass(frozen=True)
class Sharpness:
    """`settled` is false if an ascent was still gaining when its steps ran out."""

    radius: float
    zeroth: float
    first: float
    settled: bool
    centre_loss: float
    centre_gradient_norm: float


def sharpness(
    model: nn.Module,
    loss_fn: LossFunction,
    batches: Iterable[Any],
    radii: Iterable[float],
    directions: Tensor | Sequence[Tensor],
    *,
    steps: int = 20,
    tolerance: float = 5e-3,
) -> Iterator[Sharpness]:
    """R⁰ and R¹ at each radius, smallest first, by projected ascent on a copy of the model.

    The starts lie along the gradient, both ways along each of `directions` (give the Hessian's top
    eigenvector) and along the best points so far; the highest two are climbed. An ascent ends
    after `steps`, or once a step gains less than `tolerance` of its height.
    """
    ordered = sorted(positive_number("radius", radius) for radius in radii)
    steps, tolerance = whole_number("steps", steps, 1), positive_number("tolerance", tolerance)
    snapshot = Snapshot(model, loss_fn, batches)
    with snapshot.measuring():
        rows = snapshot.as_rows(directions, "directions")
        search = _Ascent(snapshot, steps, tolerance)
    for radius in ordered:
        with snapshot.measuring():  # left before each yield: the caller's torch state is its own
            found = search.within(radius, [*rows, *-rows])
        yield found


@dataclass(frozen=True, eq=False)
class _Point:
    offset: Tensor
    gradient: Tensor
    rise: float
    slope: float


class _Ascent:
    """Searches ever larger balls, and keeps the best points from one to the next."""

    def __init__(self, snapshot: Snapshot, steps: int, tolerance: float) -> None:
        self._snapshot, self._steps, self._tolerance = snapshot, steps, tolerance
        self._theta = snapshot.weights.read()
        self._loss, gradient = snapshot.loss_and_gradient()
        require_finite(gradient.sum() + self._loss, "loss")
        self._hessian = HessianOperator(snapshot, graph_bytes=0)  # the weights keep moving
        self._centre = _Point(snapshot.zeros(), gradient, 0.0, float(norm(gradient)))
        self._highest = self._steepest = self._centre

    def within(self, radius: float, directions: list[Tensor]) -> Sharpness:
        earlier = [point.offset for point in dict.fromkeys([self._highest, self._steepest])]
        starts = [
            self._visit(direction * (radius / length))
            for direction in (self._centre.gradient, *directions, *earlier)
            if (length := float(norm(direction))) > 0
        ]
        settled = self._climb_best(starts, radius, lambda p: p.rise, lambda p: p.gradient)
        self._find_mean_slope(radius)
        starts = list(dict.fromkeys([*starts, self._steepest]))
        settled &= self._climb_best(starts, radius, lambda p: p.slope, self._towards_steeper)
        self._find_mean_slope(radius)
        zeroth, first = self._highest.rise, radius * self._steepest.slope
        return Sharpness(radius, zeroth, first, settled, self._loss, self._centre.slope)

    def _visit(self, offset: Tensor) -> _Point:
        self._snapshot.weights.write(self._theta + offset)
        loss, gradient = self._snapshot.loss_and_gradient()
        point = _Point(offset, gradient, loss - self._loss, float(norm(gradient)))
        if not isfinite(point.rise + point.slope):
            return _Point(offset, gradient, -inf, -inf)
        self._highest = max(self._highest, point, key=lambda p: p.rise)
        self._steepest = max(self._steepest, point, key=lambda p: p.slope)
        return point

    def _towards_steeper(self, point: _Point) -> Tensor:
        """∇‖g‖ = Hg/‖g‖."""
        if point.slope == 0:
            return point.gradient
        self._snapshot.weights.write(self._theta + point.offset)
        return self._hessian(point.gradient / point.slope)

    def _climb_best(
        self,
        starts: list[_Point],
        radius: float,
        height: Callable[[_Point], float],
        uphill: Callable[[_Point], Tensor],
    ) -> bool:
        finite = [start for start in starts if isfinite(height(start))]
        best = sorted(finite, key=height, reverse=True)[:_CLIMBED_STARTS]
        settled = [self._climb(start, radius, height, uphill) for start in best]
        return bool(settled) and all(settled)

    def _climb(
        self,
        point: _Point,
        radius: float,
        height: Callable[[_Point], float],
        uphill: Callable[[_Point], Tensor],
    ) -> bool:
        step, direction = _FIRST_STEP, None
        for _ in range(self._steps):
            direction = uphill(point) if direction is None else direction
            length = float(norm(direction))
            if not 0 < length < inf or step < _SHORTEST_STEP:
                return True
            offset = point.offset + direction * (step * radius / length)
            trial = self._visit(offset * (radius / max(float(norm(offset)), radius)))
            gain = height(trial) - height(point)
            if abs(gain) <= self._tolerance * abs(height(point)):
                return True
            if gain > 0:
                point, direction = trial, None
            else:
                step /= _STEP_CUT
        return False

    def _find_mean_slope(self, radius: float) -> None:
        """On the way to the highest point some slope is at least the mean, so that R¹ ≥ R⁰."""
        near, far = self._centre, self._highest
        for _ in range(_HALVINGS_OF_A_SEGMENT):
            if radius * self._steepest.slope >= self._highest.rise:
                return
            middle = self._visit((near.offset + far.offset) / 2)
            in_near_half = middle.rise - near.rise >= far.rise - middle.rise
            near, far = (near, middle) if in_near_half else (middle, far)
