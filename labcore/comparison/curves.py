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
from labcore.store.schema.events import Evaluation, TaskEnd, TaskStart


@dataclass(frozen=True)
class CurvePoint:
    tasks: float
    """How many have been trained: 1.5 is halfway through the steps of task 2."""
    gradient_passes: float
    """The mean so far."""
    accuracy: Estimate


class _Score(NamedTuple):
    accuracy: float
    gradient_passes: int


def accuracy_curve(group: Group, split: str = "test") -> list[CurvePoint]:
    """Of the finished runs, at the places where all of them were evaluated."""
    curves = [curve for run in group.finished if (curve := _curve_of(run, split))]
    points = []
    for tasks in sorted(set.intersection(*map(set, curves))) if curves else []:
        scores = [curve[tasks] for curve in curves]
        spent = fmean(score.gradient_passes for score in scores)
        points.append(CurvePoint(tasks, spent, estimate(score.accuracy for score in scores)))
    return points


def _curve_of(run: RunFolder, split: str) -> dict[float, _Score]:
    sizes = tuple(
        task.test_size if split == "test" else task.validation_size for task in run.manifest.tasks
    )
    try:
        written = run.events_path.stat().st_mtime_ns
    except FileNotFoundError:
        return {}
    return _read_curve(run.events_path, written, sizes, split)


@lru_cache(maxsize=2048)  # a sweep has more runs than the store keeps whole histories of
def _read_curve(
    path: Path, written: int, sizes: tuple[int, ...], split: str
) -> dict[float, _Score]:
    history = History(path, with_series=False)
    history.refresh()
    starts = {event.task: event.step for event in history.events(TaskStart)}
    ends = {event.task: event.step for event in history.events(TaskEnd)}
    curve = {}
    for event in history.events(Evaluation):
        task, scores = event.task, event if split == "test" else event.validation
        if scores and task in starts and task in ends:
            length = ends[task] - starts[task]
            share = (event.step - starts[task]) / length if length else 1.0
            weights = sizes[:task] if len(sizes) >= task and any(sizes[:task]) else None
            curve[task - 1 + share] = _Score(fmean(scores.accuracy, weights), event.gradient_passes)
    return curve
