"""The loss on a square grid around a model's weights: its axes, its radius and its refinement."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from labcore.landscape.planes.plane import Plane
from labcore.landscape.problem.checks import positive_number, whole_number
from labcore.landscape.problem.objective import as_loss
from labcore.landscape.problem.snapshot import LossFunction
from labcore.landscape.results import Surface
from labcore.out_of_memory import refusing_out_of_memory

Points = Sequence[tuple[float, float]]
MAX_POINTS = 201
_COARSEST_POINTS = 5
# The automatic radii are far apart, so that similar models land on the same one.
RADII = (0.001, 0.005, 0.02, 0.1, 0.5, 2.0, 10.0, 50.0)
_FIRST_TRIED = RADII.index(0.5)
# In nats: the least rise that makes a bowl, and the most before its walls hide its floor.
LEAST_RISE, MOST_RISE = 0.3, 8.0


@refusing_out_of_memory("measuring the surface")
def loss_surface(
    model: nn.Module,
    loss_fn: LossFunction | None = None,
    batches: Iterable[Any] = (),
    directions: Tensor | Sequence[Tensor] = (),
    radius: float = 1.0,
    points: int = 21,
    *,
    objective: Callable[[Any, Any], Tensor] | None = None,
) -> Surface:
    """The mean loss at θ + x[i]·u + y[j]·v, for `directions` (u, v) such as `top.vectors`.

    Both axes are `linspace(-radius, radius, points)`. The model, loss and batches are treated as
    by `Hessian`. Where the loss overflows, the cell is NaN or infinite.
    """
    axis = grid_axis(radius, points)
    plane = Plane(model, as_loss(loss_fn, objective), batches, directions)
    scores = plane.scores(torch.cartesian_prod(axis, axis))
    return Surface(x=axis, y=axis.clone(), losses=scores[:, 0].reshape(len(axis), -1).clone())


def grid_axis(radius: float, points: int) -> Tensor:
    """`linspace(-radius, radius, points)`, exactly symmetric, so an odd grid's centre is 0."""
    radius = positive_number("radius", radius)
    return subdivided_axis(radius, whole_number("points", points, 2, MAX_POINTS) - 1)


def subdivided_axis(radius: float, steps: int) -> Tensor:
    """An axis of `steps` cells, whose numbers recur exactly in one of a multiple of `steps`."""
    return torch.arange(-steps, steps + 1, 2, dtype=torch.float64, device="cpu") / steps * radius


def bowl_radius(losses: Callable[[Points], Tensor]) -> float:
    """The least of `RADII` at which the loss has risen enough, or its half if that is steep.

    The rise is the mean over both ends of both axes, in which a slope at the centre cancels.
    """
    centre = losses([(0.0, 0.0)])

    @cache
    def rise(r: float) -> float:
        change = losses([(r, 0.0), (-r, 0.0), (0.0, r), (0.0, -r)]).mean() - centre
        return float(change.abs().nan_to_num(nan=float("inf")))

    place = _FIRST_TRIED
    while place < len(RADII) - 1 and rise(RADII[place]) < LEAST_RISE:
        place += 1
    while place > 0 and rise(RADII[place - 1]) >= LEAST_RISE:
        place -= 1
    radius = RADII[place]
    too_steep = rise(radius) > MOST_RISE and rise(radius / 2) >= LEAST_RISE
    return radius / 2 if too_steep else radius


def nested_axes(axis: Tensor) -> list[Tensor]:
    """Ever larger parts of `axis`, the last all of it. Each has the middle and both ends."""
    places = torch.arange(len(axis), device=axis.device)
    from_middle = (2 * places - (len(axis) - 1)).abs() // 2
    half = int(from_middle[0])
    stages, stride = [axis], 2
    while 2 * (half // stride) + 1 >= _COARSEST_POINTS:
        stages.insert(0, axis[(from_middle % stride == 0) | (from_middle == half)])
        stride *= 2
    return stages


class CachedPlane:
    """Remembers the row that `measure` gives for each point, so that none is measured twice."""

    def __init__(self, measure: Callable[[Points], Any]) -> None:
        self._measure = measure
        self._known: dict[tuple[float, float], NDArray[np.float64]] = {}

    def at(self, points: Points) -> NDArray[np.float64]:
        if new := [point for point in dict.fromkeys(points) if point not in self._known]:
            self._known.update(zip(new, np.asarray(self._measure(new)), strict=True))
        return np.stack([self._known[point] for point in points])

    def grid(self, x: Sequence[float], y: Sequence[float]) -> NDArray[np.float64]:
        """The rows, indexed by x and then y."""
        rows = self.at([(a, b) for a in x for b in y])
        return rows.reshape(len(x), len(y), *rows.shape[1:])
