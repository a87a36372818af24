"""The toy of drifting quadratics: COLD on tasks Φ_t(w) = ½(w − c_t)ᵀA_t(w − c_t) in the plane."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from labcore.errors import UserError
from labcore.figures.description import Axis, Cell, Figure, Line, Mark, Panel, Points
from labcore.figures.palette import RUN_COLOURS
from labcore.figures.parts.axes import heat_map, task_axis
from labcore.figures.scales import Array, ColourScale, finite_range, value_text
from labcore.methods.cold import Queues, drift_plus_penalty
from labcore.settings import Settings, setting
from labcore.toys.toy import Toy

TASKS = 16
STEPS = 80
CURVATURES = (0.5, 2.0)
SCATTER = 0.3
STRIDE = 0.5
# Optima lie within about TASKS · STRIDE of the origin.
_ESCAPED = 100.0
_SWING = 0.01


@dataclass(frozen=True)
class Problems:
    optima: Array
    """c_t: (problem, task, 2)."""
    hessians: Array
    """A_t: (problem, task, 2, 2)."""


@dataclass(frozen=True)
class Solution:
    """Every array's first two axes are the problem and V."""

    path: Array
    """w at the start and after each step: (…, step, 2)."""
    squared_gradients: Array
    """‖∇Φ_t(w_t)‖² at the end of each task t: (…, task)."""
    queues: Array
    """Q_k[t] at […, t, k], from 0, and NaN unless k < t."""

    @property
    def ends(self) -> Array:
        return self.path[:, :, self._steps :: self._steps]

    @property
    def _steps(self) -> int:
        return (self.path.shape[2] - 1) // self.queues.shape[2]

    @property
    def diverged(self) -> np.ndarray:
        return np.logical_not((np.abs(self.path) < _ESCAPED).all(axis=(2, 3)))

    @property
    def swinging(self) -> np.ndarray:
        """Whether some task ended with w still jumping back and forth."""
        moves = np.diff(self.path, axis=2)
        last, before = (moves[:, :, self._steps - back :: self._steps] for back in (1, 2))
        return ((last * before).sum(-1) < -(_SWING**2)).any(-1)

    @property
    def mean_squared_gradient(self) -> Array:
        return self.squared_gradients.mean(-1)

    @property
    def mean_queue(self) -> Array:
        after, past = np.tril_indices(self.queues.shape[2], -1)
        return self.queues[:, :, after, past].mean(-1)


def low_and_high_variation(seed: int) -> Problems:
    """Optima scattered around the origin, and the same scatter around a point that walks."""
    random = np.random.default_rng(seed)
    scatter = SCATTER * random.standard_normal((TASKS, 2))
    headings = np.cumsum(0.4 * random.standard_normal(TASKS))
    walk = STRIDE * np.cumsum(np.stack([np.cos(headings), np.sin(headings)], -1), 0)
    axes = np.linalg.qr(random.standard_normal((TASKS, 2, 2))).Q
    hessians = axes * random.uniform(*CURVATURES, (TASKS, 1, 2)) @ axes.mT
    return Problems(np.stack([scatter, scatter + walk]), np.stack([hessians, hessians]))


@torch.inference_mode()
def descend(
    problems: Problems,
    Vs: Sequence[float],
    *,
    delta: float,
    eta: float,
    oracle: bool = False,
    exact: bool = True,
    steps: int = STEPS,
) -> Solution:
    """Gradient descent from the origin, `steps` on each task, for all the `Vs` at once.

    An old task's memory is that task's own loss.
    """
    count, tasks, _ = problems.optima.shape
    # Coordinates come first, so that the queues' (problem, V, task) broadcast over gradients.
    optima = torch.from_numpy(problems.optima).permute(2, 0, 1)[:, :, None].contiguous()
    hessians = torch.from_numpy(problems.hessians).permute(2, 3, 0, 1)[:, :, :, None].contiguous()
    V, w = optima.new_tensor(Vs), optima.new_zeros(2, count, len(Vs))
    queues = Queues(delta, 0.0, oracle, like=w, learners=(count, len(Vs)))
    lengths = w.new_full((count, len(Vs), tasks, tasks), torch.nan)
    path, squared = [w], []
    for task in range(tasks):
        seen = optima[..., : task + 1], hessians[..., : task + 1]
        for _ in range(steps):
            losses, gradients = _losses_and_gradients(w, *seen)
            weights = queues.if_ended(losses[..., :-1]) if exact else queues.lengths
            # The objective is linear in the losses, so of their gradients it gives its own.
            w = w - eta * drift_plus_penalty(V, gradients[..., -1], weights, gradients[..., :-1])
            path.append(w)
        losses, gradients = _losses_and_gradients(w, *seen)
        queues.end_task(losses)
        lengths[:, :, task, :task] = queues.lengths[..., :-1]
        squared.append(gradients[..., -1].square().sum(0))
    return Solution(
        torch.stack(path).permute(2, 3, 0, 1).numpy(),
        torch.stack(squared, -1).numpy(),
        lengths.numpy(),
    )


def _losses_and_gradients(w: Tensor, optima: Tensor, hessians: Tensor) -> tuple[Tensor, Tensor]:
    offsets = w[..., None] - optima
    gradients = (hessians * offsets).sum(1)
    return (offsets * gradients).sum(0) / 2, gradients


SWEEP = (1.0, 1.5, 2.0, 3.0, 5.0, 7.0, 10.0, 15.0, 20.0, 30.0, 50.0, 70.0, 100.0, 150.0, 200.0,
         300.0, 500.0)  # fmt: skip
_DECADES = ((1.0, 10.0), (50.0, 500.0))
_VARIATIONS = {"Low variation": RUN_COLOURS[0], "High variation": RUN_COLOURS[1]}


class QuadraticsSettings(Settings):
    V: float = setting(
        10.0, "The new task's weight against the queues.", ge=1, le=500, label="Plasticity V"
    )
    delta: float = setting(
        0.02, "The rise in an old task's loss that is tolerated.", ge=0, label="Tolerance δ"
    )
    eta: float = setting(0.05, "A step is η times the gradient.", gt=0, label="Learning rate η")
    reference: Literal["COLD", "ORACLE"] = setting(
        "COLD", "COLD holds an old task to its loss after the last task, ORACLE to its lowest."
    )
    drift: Literal["exact", "linear"] = setting(
        "exact",
        "exact: an old task weighs what its queue would be if the task ended now. linear: it "
        "weighs its queue at the last task's end.",
    )
    seed: int = setting(0, "Draws the optima and curvatures.", ge=0, le=2**32 - 1)


@lru_cache(maxsize=32)
def _solve(
    Vs: tuple[float, ...], delta: float, eta: float, oracle: bool, exact: bool, seed: int
) -> Solution:
    problems = low_and_high_variation(seed)
    return descend(problems, Vs, delta=delta, eta=eta, oracle=oracle, exact=exact)


def draw(chosen: QuadraticsSettings) -> Figure:
    Vs = tuple(sorted({*SWEEP, chosen.V}))
    oracle, exact = chosen.reference == "ORACLE", chosen.drift == "exact"
    solution = _solve(Vs, chosen.delta, chosen.eta, oracle, exact, chosen.seed)
    if solution.diverged.any():
        raise UserError(
            f"Gradient descent diverges at η = {chosen.eta:g}: each step overshoots by more than "
            f"the last. Choose an η below {2 / CURVATURES[1]:g}."
        )
    at = Vs.index(chosen.V)
    curves = {
        "Mean squared gradient": solution.mean_squared_gradient,
        "Mean queue": solution.mean_queue,
    }
    panels = [
        _against_V(name, Vs, values, at, column)
        for column, (name, values) in enumerate(curves.items())
    ]
    for column, optima in enumerate(low_and_high_variation(chosen.seed).optima):
        panels.append(_path(optima, solution, column, at, chosen.V))
        panels.append(_queues(solution, column, at, chosen.V))
    panels.append(_by_task(solution.squared_gradients[:, at], chosen.V))
    notes = [
        f"The equations are Flatlab's, not the paper's. {chosen.reference}, {chosen.drift} drift, "
        f"δ = {chosen.delta:g}, η = {chosen.eta:g}, seed {chosen.seed}.",
        *(_slopes(name, Vs, values) for name, values in curves.items()),
    ]
    swinging = int(solution.swinging.any(0).sum())
    overshoot = (
        f"At {swinging} of the {len(Vs)} values of V, a task ends with w still jumping back and "
        "forth, so the curves show the overshoot too. A lower η settles it."
    )
    changes = (f"the {name.lower()} {_change(values)}" for name, values in curves.items())
    return Figure(
        title="COLD on drifting quadratics",
        finding=f"At V = {Vs[-1]:g}, against V = {Vs[0]:g}, {', and '.join(changes)}.",
        cautions=(overshoot,) if swinging else (),
        caption="V weighs the new task against the old tasks' queues. The paper bounds the "
        "optimality gap by O(1/V) and the mean queue by O(V): were the bounds tight, those two "
        "would have slopes of −1 and 1 on log–log axes.",
        panels=panels,
        heights=(200, 250, 190),
        notes=tuple(notes),
    )


def _change(values: Array) -> str:
    """How the curves' last values compare with their first, in words."""
    words = [("the same", "larger", "smaller")[int(np.sign(c[-1] - c[0]))] for c in values]
    if len(set(words)) == 1:
        return f"is {words[0]}"
    each = (f"{word} at {label.lower()}" for word, label in zip(words, _VARIATIONS, strict=True))
    return f"is {' but '.join(each)}"


def _against_V(name: str, Vs: tuple[float, ...], values: Array, at: int, column: int) -> Panel:
    V = np.array(Vs)
    marks: list[Mark] = [
        Line(
            x=V,
            y=curve,
            quantity=name.lower().replace(" ", "_"),
            label=label,
            colour=colour,
            details={"variation": label},
        )
        for (label, colour), curve in zip(_VARIATIONS.items(), values, strict=True)
    ]
    marks.append(Points(x=V[[at, at]], y=values[:, at], label="Chosen V"))
    y = Axis(name, log=bool((values > 0).all()))
    return Panel(marks, Axis("V", "V", log=True), y, cell=Cell(0, column, 3))


def _by_task(squared_gradients: Array, V: float) -> Panel:
    marks = [
        Line(
            x=np.arange(1.0, TASKS + 1),
            y=curve,
            markers=True,
            quantity="squared_gradient",
            label=label,
            colour=colour,
            details={"variation": label, "V": V},
        )
        for (label, colour), curve in zip(_VARIATIONS.items(), squared_gradients, strict=True)
    ]
    axes = task_axis("After task", "after_task", 1, TASKS), Axis("Squared gradient")
    return Panel(marks, *axes, title=f"V = {V:g}", cell=Cell(0, 2, 3))


def _path(optima: Array, solution: Solution, column: int, at: int, V: float) -> Panel:
    label, colour = list(_VARIATIONS.items())[column]
    path, ends = solution.path[column, at], solution.ends[column, at]
    details = {"variation": label, "V": V, "task": np.arange(1, TASKS + 1)}
    shortfalls = (
        Line(x=pair[:, 0], y=pair[:, 1], width=1, opacity=0.35)
        for pair in np.stack([ends, optima], 1)
    )
    marks = (
        *shortfalls,
        Line(x=path[:, 0], y=path[:, 1], label=label, colour=colour, width=1.4),
        Points(x=ends[:, 0], y=ends[:, 1], quantity="task_end", colour=colour, details=details),
        Points(
            x=optima[:, 0],
            y=optima[:, 1],
            symbol="cross",
            quantity="optimum",
            label="A task's optimum",
            names=tuple(str(task) if task in (1, TASKS) else "" for task in range(1, TASKS + 1)),
            details=details,
        ),
    )
    title = f"{label}, V = {V:g}: w after each task"
    axes = Axis("w₁", "w1"), Axis("w₂", "w2")
    return Panel(marks, *axes, title=title, cell=Cell(1, column, 2), equal_aspect=True)


def _queues(solution: Solution, column: int, at: int, V: float) -> Panel:
    label, table = list(_VARIATIONS)[column], solution.queues[column, at, 1:, :-1]
    scale = ColourScale("Queue", 0, finite_range([solution.queues[:, at], np.zeros(1)])[1])
    details = {"variation": label, "V": V}
    return Panel(
        [heat_map(table, scale, "queue_at_task_end", (2, 1), decimals=None, details=details)],
        task_axis("After task", "after_task", 2, TASKS),
        task_axis("Past task", "past_task", 1, TASKS - 1, downward=True),
        title=f"{label}, V = {V:g}: the queues",
        cell=Cell(2, column, 2),
    )


def _slopes(name: str, Vs: tuple[float, ...], values: Array) -> str:
    def slope(curve: Array, low: float, high: float) -> str:
        first, last = curve[Vs.index(low)], curve[Vs.index(high)]
        if min(first, last) <= 0:
            return "none"
        return value_text(round(np.log(last / first) / np.log(high / low), 2))

    spans = " and ".join(f"from {low:g} to {high:g}" for low, high in _DECADES)
    measured = "; ".join(
        f"{' and '.join(slope(curve, *decade) for decade in _DECADES)} at {label.lower()}"
        for label, curve in zip(_VARIATIONS, values, strict=True)
    )
    return f"{name}, measured slopes for V {spans}: {measured}."


QUADRATICS = Toy(
    name="quadratics",
    label="COLD on drifting quadratics",
    description="What V does to the new task's gradient and to the queues, without a network.",
    about=f"{TASKS} tasks in the plane, each a bowl Φₜ(w) = ½(w − cₜ)ᵀAₜ(w − cₜ) with random axes "
    f"and curvatures from {CURVATURES[0]:g} to {CURVATURES[1]:g}. The optima cₜ scatter by "
    f"{SCATTER:g} around a point that stays (low variation) or walks {STRIDE:g} a task (high). "
    f"Each task gets {STEPS} gradient steps under the same queues that train the networks. "
    "**These equations are ours:** only a summary of COLD's paper was available.",
    settings=QuadraticsSettings,
    stops={
        "V": SWEEP,
        "delta": (0.0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0),
        "eta": (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 1.1, 1.5),
    },
    draw=draw,
)
