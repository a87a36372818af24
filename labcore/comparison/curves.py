"""Accuracy on the tasks seen as training goes on, averaged over a group's seeds."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from labcore.comparison.groups import Group
from labcore.comparison.statistics import Estimate, estimate
from labcore.store.events import History
from labcore.store.run import RunFolder


@dataclass(frozen=True)
class CurvePoint:
    tasks: float
    """How many have been trained: 1.5 is halfway through the steps of task 2."""
    gradient_passes: float | None
    """The mean so far. None where a log does not say."""
    accuracy: Estimate


class _Score(NamedTuple):
    accuracy: float
    gradient_passes: int | None


def accuracy_curve(group: Group, split: str = "test") -> list[CurvePoint]:
    """Of the finished runs, at the places where all of them were evaluated."""
    curves = [curve for run in group.finished if (curve := _curve_of(run, split))]
    points = []
    for tasks in sorted(set.intersection(*map(set, curves))) if curves else []:
        scores = [curve[tasks] for curve in curves]
        passes = [score.gradient_passes for score in scores if score.gradient_passes is not None]
        spent = fmean(passes) if len(passes) == len(scores) else None
        points.append(CurvePoint(tasks, spent, estimate(score.accuracy for score in scores)))
    return points


def _curve_of(run: RunFolder, split: str) -> dict[float, _Score]:
    sizes = tuple(task.get(f"{split}_size", 1) for task in run.manifest.get("tasks", []))
    try:
        written = run.events_path.stat().st_mtime_ns
    except FileNotFoundError:
        return {}
    return _read_curve(run.events_path, written, sizes, split)


@lru_cache(maxsize=2048)  # a study has more runs than the store keeps whole histories of
def _read_curve(
    path: Path, written: int, sizes: tuple[int, ...], split: str
) -> dict[float, _Score]:
    history = History(path, with_series=False)
    history.refresh()
    starts, ends = (
        {event["task"]: event["step"] for event in history.events(type)}
        for type in ("task_start", "task_end")
    )
    curve = {}
    for event in history.events("evaluation"):
        task, scores = event["task"], event if split == "test" else event.get("validation")
        if scores and task in starts and task in ends:
            length = ends[task] - starts[task]
            share = (event["step"] - starts[task]) / length if length else 1.0
            accuracy = fmean(scores["accuracy"], sizes[:task] or None)
            curve[task - 1 + share] = _Score(accuracy, event.get("gradient_passes"))
    return curve
