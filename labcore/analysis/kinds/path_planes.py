"""Planes on which the training path is drawn: its principal plane, and the forgetting map."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from labcore.analysis.subject import AnalysisStage, Request, Subject
from labcore.analysis.training_path import (
    TrainingPath,
    name_checkpoint,
    open_scorer,
    parameter_count,
    path_identity,
    read_path,
)
from labcore.errors import UserError
from labcore.landscape.planes.directions import Frame, plane_through, principal_plane
from labcore.landscape.planes.task_scores import Scores, TaskScorer
from labcore.landscape.surface import CachedPlane, nested_axes
from labcore.registry import register
from labcore.settings import setting
from labcore.store.schema.analyses import (
    ForgettingMapResult,
    MeasuredOn,
    PathPlane,
    ProjectedPath,
    TaskHeights,
    TrajectoryResult,
)
from labcore.store.schema.base import Table

_POINTS_HELP = "Grid points along each axis."
_MARGIN_HELP = "How far the picture reaches beyond the path on each side, as a share of its width."


class TrajectoryRequest(Request):
    points: int = setting(25, _POINTS_HELP, ge=2, le=201, label="Grid points")
    margin: float = setting(0.15, _MARGIN_HELP, ge=0, le=1e6, advanced=True)

    def identity(self, subject: Subject) -> Table:
        return super().identity(subject) | {"path": path_identity(subject, 0, self.task)}


class ForgettingMapRequest(Request):
    through: list[Annotated[int, Field(ge=0, le=10_000)]] = setting(
        [],
        "The three tasks whose checkpoints the plane passes through; 0 is the initialisation. "
        "Empty: the chosen task and the two before it.",
        label="Through tasks",
        max_length=3,
        advanced=True,
    )
    points: int = setting(33, _POINTS_HELP, ge=2, le=201, label="Grid points")
    margin: float = setting(0.5, _MARGIN_HELP, ge=0, le=1e6, advanced=True)

    def corners(self, subject: Subject) -> list[int]:
        """Gives the three tasks, in order."""
        if not self.through and self.task < 2:
            raise UserError(
                "The forgetting map needs three checkpoints, and after task 1 there are only two: "
                "the initialisation and task 1. Choose a later task, of a run with several."
            )
        corners = sorted(self.through) or [self.task - 2, self.task - 1, self.task]
        finished = subject.finished_task()
        if len(corners) != 3 or len(set(corners)) != 3 or corners[-1] > finished:
            raise UserError(
                f"through must be three different tasks from 0 (the initialisation) to {finished}, "
                f"not {self.through}."
            )
        return corners

    def sharing_tasks(self, subject: Subject) -> int:
        return max(self.through, default=self.task)

    def identity(self, subject: Subject) -> Table:
        first, _, last = self.corners(subject)
        return super().identity(subject) | {"path": path_identity(subject, first, last)}


@register(
    "analysis",
    "trajectory",
    label="Training path",
    description="The path that the weights took, on the plane that shows most of it, with the "
    "loss there.",
    settings=TrajectoryRequest,
    order=60,
)
def trajectory(
    subject: Subject, request: TrajectoryRequest, batch_size: int
) -> Iterator[AnalysisStage]:
    path = read_path(subject, 0, request.task)
    frame = principal_plane(path.points, parameter_count(path.model))
    where = f"Weights on the principal plane of the path up to the end of task {request.task}"
    scorer, measured_on = _open(subject, request, batch_size, path, list(path.checkpoints), where)
    for overall, _ in _on_plane(scorer, path, frame, request, []):
        result = TrajectoryResult(
            plane="trajectory", explained=[*frame.explained], **overall.to_table()
        )
        yield AnalysisStage(result, measured_on, complete=len(result.x) == request.points)


@register(
    "analysis",
    "tasks",
    label="Forgetting map",
    description="Where each task's loss is low, on the plane through three tasks' checkpoints, "
    "and whether training stayed there.",
    settings=ForgettingMapRequest,
    order=15,
)
def forgetting_map(
    subject: Subject, request: ForgettingMapRequest, batch_size: int
) -> Iterator[AnalysisStage]:
    first, second, last = corners = request.corners(subject)
    path = read_path(subject, first, last)
    rows = [path.checkpoints[task] for task in corners]
    frame = plane_through(path.points, parameter_count(path.model), rows)
    where = (
        f"Weights on the plane through {name_checkpoint(first)} and "
        f"{'those' if first else 'the checkpoints'} after tasks {second} and {last}"
    )
    scorer, measured_on = _open(subject, request, batch_size, path, corners, where)
    tasks = [task for task in corners if task in measured_on.tasks]
    if not tasks:
        raise UserError(
            f"None of the samples is of tasks {first}, {second} or {last}. Measure on more "
            "samples, or on the train or test split."
        )
    for overall, by_task in _on_plane(scorer, path, frame, request, tasks):
        result = ForgettingMapResult(
            plane="tasks", through=corners, tasks=by_task, **overall.to_table()
        )
        yield AnalysisStage(result, measured_on, complete=len(result.x) == request.points)


def _open(
    subject: Subject,
    request: Request,
    batch_size: int,
    path: TrainingPath,
    checkpoints: Sequence[int],
    where: str,
) -> tuple[TaskScorer, MeasuredOn]:
    """Gives a scorer for the path, and what it measures on, which says if that is rounded."""
    scorer, measured_on = open_scorer(
        subject, request, batch_size, path.model, path.points, checkpoints, where
    )
    if path.rounded:
        note = "Between checkpoints, the weights' moves are rounded to 8 bits."
        measured_on = measured_on.replace(text=f"{measured_on.text} {note}")
    return scorer, measured_on


def _on_plane(
    scorer: TaskScorer,
    path: TrainingPath,
    frame: Frame,
    request: TrajectoryRequest | ForgettingMapRequest,
    tasks: Sequence[int],
) -> Iterator[tuple[PathPlane, list[TaskHeights]]]:
    """Yields the path on ever finer grids, over all samples and for each of `tasks`."""
    places = frame.coordinates.numpy()
    true = np.stack([scorer.at(point) for point in path.points])
    on_plane = scorer.on_plane(frame.origin, frame.u, frame.v)
    projected = ProjectedPath(
        task=path.tasks,
        step=path.steps,
        checkpoint=[row in path.checkpoints.values() for row in range(len(places))],
        x=places[:, 0].tolist(),
        y=places[:, 1].tolist(),
        distance=frame.distances.tolist(),
        **_named(true, 0),
        **_named(on_plane(places.tolist()), 0, "plane_"),
    )
    centre = (places.min(0) + places.max(0)) / 2
    reach = (0.5 + request.margin) * np.ptp(places, axis=0).max()
    x, y = (np.linspace(middle - reach, middle + reach, request.points) for middle in centre)
    cached = CachedPlane(lambda points: on_plane(points)[..., [0, *tasks]])
    for kept in nested_axes(torch.arange(request.points, device="cpu")):
        xs, ys = x[kept.numpy()].tolist(), y[kept.numpy()].tolist()
        grid = cached.grid(xs, ys)
        overall = PathPlane(
            x=xs, y=ys, **_named(grid, 0), path=projected, skipped_snapshots=path.skipped
        )
        by_task = [
            TaskHeights(task=task, **_named(grid, column), **_named(true, task, "path_"))
            for column, task in enumerate(tasks, 1)
        ]
        yield overall, by_task


def _named(scores: Scores, column: int, prefix: str = "") -> Table:
    """Gives one column of `scores` as a result's two fields."""
    return {
        f"{prefix}losses": scores[..., 0, column].tolist(),
        f"{prefix}accuracies": scores[..., 1, column].tolist(),
    }
