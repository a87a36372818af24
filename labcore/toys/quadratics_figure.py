"""The toy of drifting quadratics: its controls and its figure."""

from functools import lru_cache
from typing import Literal

import numpy as np

from labcore.errors import UserError
from labcore.figures.description import Axis, Cell, Figure, HeatMap, Line, Mark, Panel, Points
from labcore.figures.palette import RUN_COLOURS
from labcore.figures.parts import task_axis
from labcore.figures.scales import Array, ColourScale, finite_range, value_text
from labcore.registry.settings import Settings, setting
from labcore.toys.quadratics import (
    CURVATURES,
    SCATTER,
    STEPS,
    STRIDE,
    TASKS,
    Outcome,
    descend,
    low_and_high_variation,
)
from labcore.toys.toy import Toy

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
    eta: float = setting(0.1, "A step is η times the gradient.", gt=0, label="Learning rate η")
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
) -> Outcome:
    problems = low_and_high_variation(seed)
    return descend(problems, Vs, delta=delta, eta=eta, oracle=oracle, exact=exact)


def draw(chosen: QuadraticsSettings) -> Figure:
    Vs = tuple(sorted({*SWEEP, chosen.V}))
    oracle, exact = chosen.reference == "ORACLE", chosen.drift == "exact"
    outcome = _solve(Vs, chosen.delta, chosen.eta, oracle, exact, chosen.seed)
    if outcome.diverged.any():
        raise UserError(
            f"Gradient descent diverges at η = {chosen.eta:g}: each step overshoots by more than "
            f"the last. Choose an η below {2 / CURVATURES[1]:g}."
        )
    at = Vs.index(chosen.V)
    curves = {
        "Mean squared gradient": outcome.mean_squared_gradient,
        "Mean queue": outcome.mean_queue,
    }
    panels = [
        _against_V(name, Vs, values, at, column)
        for column, (name, values) in enumerate(curves.items())
    ]
    for column, optima in enumerate(low_and_high_variation(chosen.seed).optima):
        panels.append(_path(optima, outcome, column, at, chosen.V))
        panels.append(_queues(outcome, column, at, chosen.V))
    notes = [
        f"The equations are Flatlab's, not the paper's. {chosen.reference}, {chosen.drift} drift, "
        f"δ = {chosen.delta:g}, η = {chosen.eta:g}, seed {chosen.seed}.",
        *(_slopes(name, Vs, values) for name, values in curves.items()),
    ]
    if swinging := int(outcome.swinging.any(0).sum()):
        notes.append(
            f"At {swinging} of the {len(Vs)} values of V, a task ends with w still jumping back "
            "and forth, so the curves show the overshoot too. A lower η settles it."
        )
    return Figure(
        title="COLD on drifting quadratics",
        caption="A larger V lets w go nearer to each new optimum, which leaves a smaller gradient "
        "and longer queues. The paper bounds the optimality gap by O(1/V) and the mean queue by "
        "O(V): were the bounds tight, those two would have slopes of −1 and 1 on log–log axes.",
        panels=tuple(panels),
        row_heights=(200, 250, 190),
        notes=tuple(notes),
    )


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
    return Panel(tuple(marks), Axis("V", "V", log=True), y, cell=Cell(0, column, 2))


def _path(optima: Array, outcome: Outcome, column: int, at: int, V: float) -> Panel:
    label, colour = list(_VARIATIONS.items())[column]
    path, ends = outcome.path[column, at], outcome.ends[column, at]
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


def _queues(outcome: Outcome, column: int, at: int, V: float) -> Panel:
    label, table = list(_VARIATIONS)[column], outcome.queues[column, at, 1:, :-1]
    heat_map = HeatMap(
        x=np.arange(2.0, TASKS + 1),
        y=np.arange(1.0, TASKS),
        values=table,
        scale=ColourScale("Queue", 0, finite_range([outcome.queues[:, at], np.zeros(1)])[1]),
        decimals=None,
        quantity="queue_at_task_end",
        details={"variation": label, "V": V},
    )
    return Panel(
        (heat_map,),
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
