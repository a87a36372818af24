"""The edge of stability: the curvature above which a run's descent would diverge on a quadratic.

Cohen et al. (arXiv:2103.00065) give it for gradient descent, and Long and Bartlett for SAM.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from labcore.config.dotted import Flat, table_of
from labcore.config.naming import NO_OPTIMIZER, OWN_OPTIMIZER
from labcore.config.schedules import learning_rate
from labcore.store.derived.phases import (
    MAIN,
    Array,
    LoggedPhase,
    config_after,
    logged_phases,
    main_epochs,
)
from labcore.store.events import History
from labcore.store.run import RunFolder
from labcore.store.schema.events import Probe

RECENT_STEPS = 20
"""SAM's edge takes the mean gradient norm of so many steps, since one batch's is noisy."""
# What follows is declared beside code that imports torch, so a test holds the two together.
_LOOKS_AHEAD = {"sgd": False, "nesterov": True}
_EXACT_STEPS = ("plain", "sam")
# Keys of the methods with rates of their own. Each has a default, since unset keys are not stored.
_OWN_RATES = ("method.head_lr", "method.alpha_backbone")


def descent_edge(
    rate: Any, momentum: float = 0.0, nesterov: bool = False, weight_decay: float = 0.0
) -> Array:
    """For torch's SGD. Its weight decay adds to every eigenvalue, and so lowers the edge."""
    with np.errstate(divide="ignore"):
        return (
            2 * (1 + momentum) / (np.asarray(rate) * (1 + 2 * momentum * nesterov)) - weight_decay
        )


def sam_edge(plain_edge: Any, rho: Any, norm: Any) -> Array:
    """The root of λ(1 + ρλ/‖g‖) = `plain_edge`, in a form that holds at ρ = 0. No momentum."""
    with np.errstate(all="ignore"):
        reach = np.where(rho > 0, np.divide(rho, norm), 0)
        return np.asarray(2 * plain_edge / (1 + np.sqrt(1 + 4 * reach * plain_edge)))


class EdgeKind(StrEnum):
    OWN = "Edge of stability"
    OF_SAM = "SAM's edge, as a guide"
    OF_PLAIN = "SGD's edge, as a guide"
    ASSUMED = "SGD's edge, assumed"


@dataclass(frozen=True)
class Stretch:
    """The edge at each of some consecutive steps of a task."""

    task: int
    steps: Array
    values: Array
    kind: EdgeKind


@dataclass(frozen=True)
class Edge:
    stretches: list[Stretch]
    remarks: list[str]
    """What is assumed, and why some steps have no edge."""

    def ratios(self, probes: list[Probe]) -> list[float]:
        """λmax/edge of each probe that has both, with the edge of the step just taken."""
        found = (
            np.array(probe.eigenvalues[0], dtype=float) / edge
            for probe in probes
            for stretch in self.stretches
            if stretch.task == probe.task and probe.eigenvalues
            for edge in stretch.values[stretch.steps == probe.step]
        )
        return [float(ratio) for ratio in found if np.isfinite(ratio)]


class _NoEdge(Exception):
    """Says why."""


class _Descent(BaseModel):
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.0
    weight_decay: Annotated[FiniteFloat, Field(ge=0)] = 0.0
    nesterov: bool = False

    def edge(self, rates: Array) -> Array:
        return descent_edge(rates, self.momentum, self.nesterov, self.weight_decay)


class _Step(BaseModel):
    name: str
    rho: FiniteFloat | None = None
    from_task: int = 1
    adaptive: bool = False


class _Schedule(BaseModel):
    lr: FiniteFloat
    schedule: Literal["constant", "cosine", "milestones"]
    milestones: list[FiniteFloat]
    gamma: FiniteFloat


def edge_ratio(run: RunFolder) -> float | None:
    """The mean of λmax/edge over the run's probes, or None if none of them has an edge.

    Where a step has no known edge, as C-Flat has none, it is against the one drawn as a guide.
    """
    history = run.history()
    ratios = edge_of(run, history).ratios(history.events(Probe))
    return float(np.mean(ratios)) if ratios else None


def edge_of(run: RunFolder, history: History) -> Edge:
    edge, taken = Edge([], []), history.series("loss")[0].astype(np.float64)
    for phase in logged_phases(run, history):
        ends = (phase.start, np.inf if phase.end is None else phase.end)
        for steps in _between_forks(run, taken[slice(*np.searchsorted(taken, ends, "right"))]):
            config = config_after(run, int(steps[0]) - 1)
            try:
                if run.manifest.tracked:
                    values, kind, remark = _of_own_loop(history, config, steps)
                else:
                    values, kind, remark = _of_experiment(run, history, config, phase, steps)
            except _NoEdge as reason:
                remark = f"No edge of stability is drawn {reason}"
            except ValidationError:
                remark = "No edge of stability is drawn, since the run's settings do not give one."
            else:
                values = np.where((values > 0) & np.isfinite(values), values, np.nan)
                edge.stretches.append(Stretch(phase.task, steps, values, kind))
            if remark and remark not in edge.remarks:
                edge.remarks.append(remark)
    return edge


def _between_forks(run: RunFolder, steps: Array) -> Iterator[Array]:
    cuts, fork = {0, len(steps)}, run.fork
    while fork:
        cuts.add(int(np.searchsorted(steps, fork.step, "right")))
        fork = fork.earlier
    return (steps[start:end] for start, end in pairwise(sorted(cuts)))


def _of_own_loop(history: History, config: Flat, steps: Array) -> tuple[Array, EdgeKind, str]:
    user = _table(config, "user")
    if "sgd" not in str(user.get("optimizer", "sgd")).lower():
        raise _NoEdge("for a loop whose config names an optimizer other than SGD.")
    at, rates = history.series("lr")
    if not len(at):
        raise _NoEdge("without the rate. For SGD, log it as in run.step(loss, lr=rate).")
    descent = _Descent.model_validate(user)
    remark = (
        f"The edge assumes plain SGD steps at the logged lr, with momentum={descent.momentum:g}, "
        f"nesterov={descent.nesterov} and weight_decay={descent.weight_decay:g}. If they were "
        "others, give them in the config of labcore.track."
    )
    rates = np.append(np.nan, rates)[np.searchsorted(at, steps, "right")]  # until the next logged
    return descent.edge(rates), EdgeKind.ASSUMED, remark


def _of_experiment(
    run: RunFolder, history: History, config: Flat, phase: LoggedPhase, steps: Array
) -> tuple[Array, EdgeKind, str]:
    descent, rates = _descent_in(run, config, phase, steps)
    values, step = descent.edge(rates), _Step.model_validate(_table(config, "step"))
    remark = ""
    if any(part.startswith("method ") for part in run.manifest.plugin_code):
        remark = "The edge assumes that the plugin's method keeps the experiment's optimizer."
    if phase.task < step.from_task:
        return values, EdgeKind.OWN, remark
    exact = step.name in _EXACT_STEPS
    if step.rho is None:
        return values, EdgeKind.OWN if exact else EdgeKind.OF_PLAIN, remark
    if descent.momentum:
        raise _NoEdge("for sharpness-aware steps with momentum, since none is known.")
    if step.adaptive:
        raise _NoEdge("for a radius that is relative to each weight, since none is known.")
    # A gate's plain steps count as steps of radius 0.
    rho = _at(history, "rho", steps, step.rho) * _recent(_at(history, "fired", steps, 1))
    norm = _recent(np.sqrt(np.abs(_at(history, "grad_norm_sq", steps))))
    return sam_edge(values, rho, norm), EdgeKind.OWN if exact else EdgeKind.OF_SAM, remark


def _descent_in(
    run: RunFolder, config: Flat, phase: LoggedPhase, steps: Array
) -> tuple[_Descent, Array]:
    """The optimizer of these steps, and the rate of each."""
    own, optimizer = run.manifest.labels.get(OWN_OPTIMIZER), _table(config, "optimizer")
    if own not in (None, NO_OPTIMIZER) or any(key in config for key in _OWN_RATES):
        raise _NoEdge("for a method with an optimizer or rates of its own.")
    if optimizer.get("name") not in _LOOKS_AHEAD:
        raise _NoEdge(
            "for optimizers other than SGD. One that scales each weight's step, as Adam does, has "
            "its edge on the scaled Hessian, and not on these eigenvalues."
        )
    if phase.name != MAIN:
        raise _NoEdge(f"in the phase '{phase.name}', which may have settings of its own.")
    if phase.task == 1:
        first = {key: optimizer.get(f"first_{key}") for key in ("milestones", "weight_decay")}
        optimizer |= {key: value for key, value in first.items() if value is not None}
    schedule, epochs = _Schedule.model_validate(optimizer), main_epochs(config, phase.task) or 1
    if phase.end is not None:  # then its length is certain, even under a plugin's method
        length = phase.end - phase.start
        epochs = max(length // phase.epoch_steps, 1) if phase.epoch_steps else epochs
    elif phase.epoch_steps or schedule.schedule == "constant":
        length = epochs * (phase.epoch_steps or 1)
    else:
        raise _NoEdge("in a task whose length was not logged, until it has ended.")
    descent = _Descent.model_validate(optimizer | {"nesterov": _LOOKS_AHEAD[optimizer["name"]]})
    done = (steps - 1 - phase.start).astype(int).tolist()
    return descent, np.array([learning_rate(schedule, step, length, epochs) for step in done])


def _table(config: Flat, name: str) -> Flat:
    """Without the keys that were not yet set before a fork."""
    return {key: value for key, value in table_of(config, name).items() if value is not None}


def _at(history: History, name: str, steps: Array, default: float = np.nan) -> Array:
    at, values = history.series(name)
    if not len(at):
        return np.full(len(steps), float(default))
    places = np.searchsorted(at, steps.astype(int)).clip(max=len(at) - 1)
    return np.where(at[places] == steps, values[places], default)


def _recent(values: Array) -> Array:
    sums = np.convolve(values, np.ones(RECENT_STEPS))[: len(values)]
    return sums / np.arange(1, len(values) + 1).clip(max=RECENT_STEPS)
