"""The metrics that are read from analyses, and the requests that make runs comparable by them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

from labcore.store.schema.analyses import VARIANT_KEYS, AnalysisRecord, OverlapResult
from labcore.store.schema.base import Number, Table


class Wanted(NamedTuple):
    kind: str
    options: Table


def _last(tasks: int) -> range:
    return range(tasks, tasks + 1)


def _last_switch(tasks: int) -> range:
    return range(max(tasks, 2), tasks + 1)


def _before_switches(tasks: int) -> range:
    return range(1, tasks)


def _after_switches(tasks: int) -> range:
    return range(2, tasks + 1)


@dataclass(frozen=True)
class Source:
    """The analyses that some metrics are read from."""

    kind: str
    fixed: Table
    """The keys that change the numbers. A record with other values is not comparable."""
    note: str
    at: Callable[[int], range] = _last
    """The checkpoints, from the number of tasks."""
    cheapest: Table = field(default_factory=dict)
    """Keys that only save work."""

    def wanted(self, task: int) -> Wanted:
        return Wanted(self.kind, self.fixed | self.cheapest | {"task": task})

    def find(self, records: list[AnalysisRecord], task: int) -> AnalysisRecord | None:
        keys = (dict.fromkeys(VARIANT_KEYS) | self.fixed | {"task": task}).items()
        alike = (r for r in reversed(records) if all(r.request.get(k) == v for k, v in keys))
        return next((record for record in alike if record.complete), None)


def _mean(values: Iterable[Number]) -> Number:
    every = list(values)
    known = [value for value in every if value is not None]
    return fmean(known) if every and known == every else None


def _geometric_mean(values: list[Number]) -> Number:
    positive = [value for value in values if value is not None and value > 0]
    return geometric_mean(positive) if values and positive == values else None


@dataclass(frozen=True)
class Reading:
    source: Source
    of_result: Callable[[Any], Number]
    mean: Callable[[list[Number]], Number] = _geometric_mean
    """Of several checkpoints. Sizes differ by factors from task to task."""

    def value(self, records: list[AnalysisRecord]) -> Number:
        values = [self.of_result(record.result) for record in records]
        return values[0] if len(values) == 1 else self.mean(values)


def _between_tasks(result: OverlapResult) -> Number:
    return _mean(value for place, row in enumerate(result.overlaps) for value in row[:place])


_POINT = {"split": "train", "on_task": "seen", "samples": 1024}
_ON_POINT = f"on {_POINT['samples']:,} training samples of all tasks"
_OF_SWITCHES = "is the geometric mean over the switches between tasks"
COMPARABLE_REQUEST = _POINT | {"engine": "lanczos"}
_ADAPTIVE = _POINT | {"radius": 0.05, "radii": 1, "draws": 16, "normalised": False}

HESSIAN = Source(
    "hessian",
    COMPARABLE_REQUEST,
    f"λmax and the trace are of the Hessian after the last task, {_ON_POINT} (or all that there "
    "are).",
)
_ADAPTIVE_HESSIAN = Source(
    "hessian",
    COMPARABLE_REQUEST | {"adaptive": True},
    f"Adaptive λmax and trace are of DHD, with D = diag|θ|, after the last task, {_ON_POINT}.",
    cheapest={"top": 1},
)
_SHARPNESS = Source(
    "adaptive",
    _ADAPTIVE | {"ascent_steps": 20},
    f"Adaptive sharpness is at ρ = {_ADAPTIVE['radius']}, after the last task, {_ON_POINT}.",
)
_HESSIAN_BEFORE = Source(
    "hessian",
    COMPARABLE_REQUEST,
    f"λmax before a switch {_OF_SWITCHES}, {_ON_POINT} seen by then.",
    _before_switches,
    {"top": 1},
)
_SHARPNESS_BEFORE = Source(
    "adaptive",
    _ADAPTIVE,
    "Adaptive sharpness before a switch is the mean over the switches between tasks of the average "
    f"kind, at ρ = {_ADAPTIVE['radius']}, {_ON_POINT} seen by then.",
    _before_switches,
    {"ascent_steps": 1},
)
_MOVES = Source(
    "interpolation",
    {"from_task": "auto", "from_run": ""},
    f"Move length {_OF_SWITCHES} of the distance from the weights before to those after "
    "the new task.",
    _after_switches,
    {"points": 3, "samples": 64},
)
_FORGETTING = Source(
    "forgetting",
    {"split": "train", "samples": 512},
    "The forgetting bound, ½λmax‖Δ‖², is for the move over the last task, and is the mean over the "
    "old tasks.",
    _last_switch,
    {"top": 1},
)
_OVERLAP = Source(
    "overlap",
    {"split": "train", "samples": 1024, "top": 3, "backbone": False},
    "The overlap is of the three sharpest directions after the last task, and is the mean over "
    "pairs of tasks.",
)
_FEATURES = Source(
    "features",
    {"samples": 4096},
    "The probe and CKA are of the last hidden layer after the last task. The probe is fitted with "
    "old data that the method did not have. CKA is the mean over the old tasks.",
    cheapest={"layers": 1},
)
_PLASTICITY = Source(
    "plasticity",
    {"split": "train", "samples": 2000, "dormant_below": 0.025},
    "Dormant units and the effective rank are of the last hidden layer, at the last task's start.",
)

READINGS = {
    "lambda_max": Reading(HESSIAN, lambda result: result.eigenvalues[0]),
    "trace": Reading(HESSIAN, lambda result: result.trace),
    "adaptive_lambda_max": Reading(_ADAPTIVE_HESSIAN, lambda result: result.eigenvalues[0]),
    "adaptive_trace": Reading(_ADAPTIVE_HESSIAN, lambda result: result.trace),
    "adaptive_sharpness": Reading(_SHARPNESS, lambda result: result.average[0]),
    "worst_adaptive_sharpness": Reading(_SHARPNESS, lambda result: result.worst[0]),
    "lambda_max_before": Reading(_HESSIAN_BEFORE, lambda result: result.eigenvalues[0]),
    # An estimate from random draws can be below 0, where a geometric mean has no value.
    "adaptive_sharpness_before": Reading(_SHARPNESS_BEFORE, lambda r: r.average[0], _mean),
    "move_length": Reading(_MOVES, lambda result: result.length),
    "forgetting_bound": Reading(_FORGETTING, lambda result: _mean(t.bound for t in result.tasks)),
    "overlap": Reading(_OVERLAP, _between_tasks),
    "probe_accuracy": Reading(_FEATURES, lambda result: result.joint_probe),
    "cka": Reading(_FEATURES, lambda result: _mean(t.cka[-1] for t in result.tasks[:-1])),
    "dormant_units": Reading(_PLASTICITY, lambda result: result.tasks[-1].dormant[-1]),
    "effective_rank": Reading(_PLASTICITY, lambda result: result.tasks[-1].effective_rank[-1]),
}
