"""The straight line between two checkpoints, of one run or of two."""

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field

from labcore.analysis.subject import AnalysisStage, Request, Subject
from labcore.analysis.training_path import (
    name_checkpoint,
    open_scorer,
    parameter_count,
    require_same_space,
    unfreeze,
)
from labcore.errors import UserError
from labcore.landscape.planes.task_scores import Scores, as_point, barrier
from labcore.registry import register
from labcore.settings import setting
from labcore.store.schema.analyses import InterpolationResult, LineCurves, TaskCurves
from labcore.store.schema.base import Table


class InterpolationRequest(Request):
    from_task: Literal["auto"] | Annotated[int, Field(ge=0, le=10_000)] = setting(
        "auto",
        "The line starts at the weights after this task; 0 is the initialisation. auto is the "
        "task before, or the same task if the line starts in another run.",
        label="Start after task",
    )
    from_run: str = setting(
        "",
        "The id of another run, with the same data and model, in which the line starts. Empty: "
        "this run.",
        label="Start in run",
        advanced=True,
        max_length=1000,
    )
    points: int = setting(41, "Points along the line, both ends included.", ge=3, le=1001)

    def start(self, subject: Subject) -> tuple[Subject, int]:
        """Gives the run in which the line starts, and the task after which it does."""
        other = subject.other_run(self.from_run) if self.from_run else subject
        if self.from_task == "auto":
            task = self.task - 1 if other.id == subject.id else self.task
        else:
            task = self.from_task
        if task > (finished := other.finished_task()):
            raise UserError(
                f"from_task must be from 0 to {finished}, the tasks that run {other.id} has "
                f"finished, not {task}."
            )
        return other, task

    def sharing_tasks(self, subject: Subject) -> int:
        return self.task if self.from_task == "auto" else max(self.task, self.from_task)

    def identity(self, subject: Subject) -> Table:
        other, task = self.start(subject)
        return super().identity(subject) | {"start": other.checkpoint_identity(task)}


@register(
    "analysis",
    "interpolation",
    label="Line between checkpoints",
    description="Each task's loss and accuracy on the straight line between two checkpoints, and "
    "the barrier between them.",
    settings=InterpolationRequest,
    order=70,
)
def interpolation(
    subject: Subject, request: InterpolationRequest, batch_size: int
) -> Iterator[AnalysisStage]:
    other, from_task = request.start(subject)
    start, end = other.model_at(from_task), subject.model_at(request.task)
    require_same_space(start, end)
    # The later end has all the parts that either uses, and the samples in the memory are its own.
    later, model = (other, start) if from_task > request.task else (subject, end)
    unfreeze(model, start, end)
    ends = torch.stack([as_point(model, network.state_dict()) for network in (start, end)])
    if torch.equal(*ends):
        raise UserError(
            "Both ends of the line have the same weights. Choose another from_task or from_run."
        )
    from_run = None if other.id == subject.id else other.id
    where = (
        f"Weights on the line from {name_checkpoint(from_task)}"
        f"{f' of run {from_run}' if from_run else ''} to {name_checkpoint(request.task)}"
    )
    scorer, measured_on = open_scorer(
        later, request, batch_size, model, ends, [from_task, request.task], where
    )
    x = np.linspace(0, 1, request.points)
    scores = np.stack([scorer.at(ends[0].lerp(ends[1], share)) for share in x.tolist()])
    result = InterpolationResult(
        plane="line",
        x=x.tolist(),
        **_curves(x, scores[..., 0]).to_table(),
        tasks=[
            TaskCurves(task=task, **_curves(x, scores[..., task]).to_table())
            for task in measured_on.tasks
        ],
        from_task=from_task,
        from_run=from_run,
        to_task=request.task,
        length=float((ends[1] - ends[0])[: parameter_count(model)].double().norm()),
    )
    yield AnalysisStage(result, measured_on)


def _curves(x: np.ndarray, scores: Scores) -> LineCurves:
    losses, accuracies = scores.T
    rise, dip = barrier(x, losses), barrier(x, -accuracies)
    return LineCurves(
        losses=losses.tolist(),
        accuracies=accuracies.tolist(),
        barrier=rise.height,
        barrier_at=rise.at,
        accuracy_barrier=dip.height,
        accuracy_barrier_at=dip.at,
    )
