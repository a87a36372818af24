"""The numbers by which finished runs are compared."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from labcore.comparison.analysed import HESSIAN, READINGS, Source, Wanted
from labcore.comparison.edge import edge_ratio
from labcore.comparison.plugin_metrics import plugin_metrics, plugin_value
from labcore.comparison.series import series_value
from labcore.errors import unknown
from labcore.registry import register
from labcore.store.run import RunFolder
from labcore.store.schema.analyses import AnalysisRecord, HessianResult
from labcore.store.schema.run import Status

SPLITS = ("test", "validation")
CURVATURE_NOTE = HESSIAN.note


@dataclass(frozen=True)
class Metric:
    key: str
    label: str
    higher_is_better: bool | None
    decimals: int
    unit: str = ""
    by_split: bool = False
    """Whether it is scored on held-out samples."""
    of_series: bool = False

    @property
    def brief(self) -> str:
        """For the middle of a sentence."""
        return self.label[0].lower() + self.label[1:].removesuffix(" before a switch")

    @property
    def heading(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label


METRICS = {
    metric.key: metric
    for metric in (
        Metric("last_accuracy", "Last accuracy", True, 2, "%", by_split=True),
        Metric("average_accuracy", "Average accuracy", True, 2, "%", by_split=True),
        Metric("forgetting", "Forgetting", False, 2, by_split=True),
        Metric("backward_transfer", "Backward transfer", True, 2, by_split=True),
        Metric("forward_transfer", "Forward transfer", True, 2, by_split=True),
        Metric("old_task_accuracy", "Old-task accuracy", True, 2, "%", by_split=True),
        Metric("new_task_accuracy", "New-task accuracy", True, 2, "%", by_split=True),
        Metric("min_accuracy", "Minimum accuracy", True, 2, "%", by_split=True),
        Metric("online_accuracy", "Online accuracy", True, 2, "%"),
        Metric("gate_rate", "Steps with extra passes", None, 1, "%"),
        Metric("lambda_max", "λmax", False, 2),
        Metric("trace", "Trace", False, 1),
        Metric("adaptive_lambda_max", "Adaptive λmax", False, 4),
        Metric("adaptive_trace", "Adaptive trace", False, 3),
        Metric("adaptive_sharpness", "Adaptive sharpness", False, 5),
        Metric("worst_adaptive_sharpness", "Worst adaptive sharpness", False, 3),
        Metric("lambda_max_before", "λmax before a switch", False, 2),
        Metric("adaptive_sharpness_before", "Adaptive sharpness before a switch", False, 5),
        Metric("move_length", "Move length", None, 3),
        Metric("forgetting_bound", "Forgetting bound", False, 2),
        Metric("edge_ratio", "λmax over the edge of stability", None, 2),
        Metric("overlap", "Overlap of sharp directions", None, 3),
        Metric("probe_accuracy", "Linear probe's accuracy", True, 2, "%", by_split=True),
        Metric("cka", "CKA", None, 3),
        Metric("dormant_units", "Dormant units", False, 1, "%"),
        Metric("effective_rank", "Effective rank", None, 1),
        Metric("gradient_passes", "Gradient passes", False, 0),
        Metric("step_seconds", "Time in steps", False, 2, "s"),
        Metric("parameters", "Parameters", None, 0),
        Metric("stored_bytes", "Stored bytes", False, 0),
    )
}
CURVATURE = ("lambda_max", "trace")
WON_BY_NOT_LEARNING = (
    "forgetting",
    "backward_transfer",
    *(key for key in READINGS if METRICS[key].higher_is_better is False),
)
COSTS = ("gradient_passes", "step_seconds", "parameters", "stored_bytes")
USUAL = ("last_accuracy", "average_accuracy", "forgetting", *CURVATURE, "gradient_passes")

for _metric in METRICS.values():  # to be listed, and so that no plugin takes its name
    _better = {True: " Higher is better.", False: " Lower is better.", None: ""}
    _about = f"{_metric.heading}.{_better[_metric.higher_is_better]}"
    register("metric", _metric.key, label=_metric.label, description=_about, order=0)(_metric)


def metric_named(key: str) -> Metric:
    if key not in METRICS:
        raise unknown("metric", key, METRICS)
    return METRICS[key]


class Outcome:
    """How a run stood when it was read."""

    def __init__(self, run: RunFolder) -> None:
        state = run.state()
        self._run, self.status = run, state.status
        self._results = state.results if self.finished else None
        self.warnings = run.warnings() if self.finished else []
        self.has_validation = bool(self._results and self._results.validation)
        self._tasks = max(len(state.results.accuracy_matrix), len(run.manifest.tasks))
        self._stored: dict[str, list[AnalysisRecord]] = {}
        self.curvature = self._records(HESSIAN).get(self._tasks)
        self._computed: dict[tuple[str, str], float | None] = {}

    @property
    def finished(self) -> bool:
        return self.status is Status.FINISHED

    @property
    def hessian(self) -> HessianResult | None:
        return self.curvature.result_as(HessianResult) if self.curvature else None

    def value(self, key: str, split: str = "test") -> float | None:
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        if self._results is None:
            return None
        value: object
        if key not in METRICS or key == "edge_ratio":
            if (key, split) not in self._computed:  # a plugin's may take long, and tables ask often
                self._computed[key, split] = self._compute(key, split)
            value = self._computed[key, split]
        elif METRICS[key].by_split and split == "validation":
            value = getattr(self._results.validation, key, None)
        elif key in READINGS:
            value = None if self.missing([key]) else READINGS[key].value(self.records([key]))
        else:
            value = getattr(self._results, key)
        if not isinstance(value, int | float) or not math.isfinite(value):
            return None
        return 100.0 * value if key == "gate_rate" else float(value)

    def records(self, keys: Iterable[str]) -> list[AnalysisRecord]:
        """The stored analyses that these metrics are read from."""
        found = (record for source in _sources(keys) for record in self._records(source).values())
        return [record for record in found if record]

    def missing(self, keys: Iterable[str]) -> list[Wanted]:
        """The analyses that are still to be made for these metrics. None until it has finished."""
        return [
            source.wanted(task)
            for source in _sources(keys)
            for task, record in self._records(source).items()
            if record is None
        ]

    def _records(self, source: Source) -> dict[int, AnalysisRecord | None]:
        if not self.finished:
            return {}
        if source.kind not in self._stored:
            self._stored[source.kind] = self._run.analyses.records(source.kind)
        return {t: source.find(self._stored[source.kind], t) for t in source.at(self._tasks)}

    def _compute(self, key: str, split: str) -> float | None:
        if key == "edge_ratio":
            return edge_ratio(self._run)
        metric = plugin_metrics().get(key)
        return plugin_value(metric, self._run, split) if metric else series_value(self._run, key)


def _sources(keys: Iterable[str]) -> list[Source]:
    sources = (READINGS[key].source for key in keys if key in READINGS)
    return list({source.note: source for source in sources}.values())


def source_notes(keys: Iterable[str]) -> list[str]:
    """What those of the metrics that come from analyses were measured on."""
    return [source.note for source in _sources(keys)]


def missing_analyses(run: RunFolder, keys: Iterable[str]) -> list[Wanted]:
    analysed = [key for key in keys if key in READINGS]
    return Outcome(run).missing(analysed) if analysed else []


def value_of(run: RunFolder, key: str, split: str = "test") -> float | None:
    """None where it was not measured, or the run has not finished."""
    return Outcome(run).value(key, split)


def has_curvature(run: RunFolder) -> bool:
    return Outcome(run).curvature is not None
