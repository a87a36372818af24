"""The numbers by which finished runs are compared."""

import math
from dataclasses import dataclass

from labcore.comparison.plugin_metrics import plugin_metrics, plugin_value
from labcore.comparison.series import series_value
from labcore.errors import unknown
from labcore.registry import register
from labcore.store.run import RunFolder
from labcore.store.schema.analyses import VARIANT_KEYS, AnalysisRecord, HessianResult
from labcore.store.schema.run import Status

SPLITS = ("test", "validation")
# The defaults of a `hessian` request. Curvature measured in any other way is not comparable.
COMPARABLE_REQUEST = {"split": "train", "on_task": "seen", "samples": 1024, "engine": "lanczos"}
CURVATURE_NOTE = (
    "λmax and the trace are of the Hessian after the last task, on "
    f"{COMPARABLE_REQUEST['samples']:,} training samples of all tasks (or all that there are)."
)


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
        Metric("gate_rate", "Steps with extra passes", None, 1, "%"),
        Metric("lambda_max", "λmax", False, 2),
        Metric("trace", "Trace", False, 1),
        Metric("gradient_passes", "Gradient passes", False, 0),
        Metric("step_seconds", "Time in steps", False, 2, "s"),
        Metric("parameters", "Parameters", None, 0),
        Metric("stored_bytes", "Stored bytes", False, 0),
    )
}
CURVATURE = ("lambda_max", "trace")
WON_BY_NOT_LEARNING = ("forgetting", "backward_transfer", *CURVATURE)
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
        last_task = max(len(state.results.accuracy_matrix), len(run.manifest.tasks))
        self.curvature = _curvature(run, last_task) if self.finished else None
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
        if key not in METRICS:
            if (key, split) not in self._computed:  # a plugin's may take long, and tables ask often
                self._computed[key, split] = self._compute(key, split)
            value = self._computed[key, split]
        elif METRICS[key].by_split and split == "validation":
            value = getattr(self._results.validation, key, None)
        elif key not in CURVATURE:
            value = getattr(self._results, key)
        elif (hessian := self.hessian) is None:
            return None
        else:
            value = hessian.trace if key == "trace" else hessian.eigenvalues[0]
        if not isinstance(value, int | float) or not math.isfinite(value):
            return None
        return 100.0 * value if key == "gate_rate" else float(value)

    def _compute(self, key: str, split: str) -> float | None:
        metric = plugin_metrics().get(key)
        return plugin_value(metric, self._run, split) if metric else series_value(self._run, key)


def _curvature(run: RunFolder, task: int) -> AnalysisRecord | None:
    wanted = COMPARABLE_REQUEST | {"task": task} | dict.fromkeys(VARIANT_KEYS)
    for record in reversed(run.analyses.records("hessian")):
        if record.complete and all(record.request.get(k) == v for k, v in wanted.items()):
            return record
    return None


def value_of(run: RunFolder, key: str, split: str = "test") -> float | None:
    """None where it was not measured, or the run has not finished."""
    return Outcome(run).value(key, split)


def has_curvature(run: RunFolder) -> bool:
    return Outcome(run).curvature is not None
