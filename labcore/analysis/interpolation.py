"""The straight line between two checkpoints, of one run or of two."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field

from labcore.analysis.alignment import require_same_space
from labcore.analysis.subject import Request, Results, Subject
from labcore.analysis.training_path import checkpoint_identity, name_checkpoint, open_scorer
from labcore.errors import UserError
from labcore.landscape.barrier import barrier
from labcore.landscape.task_scores import Scores, as_point
from labcore.models.serialization import Checkpoint
from labcore.registry import register
from labcore.settings import setting
from labcore.store.checkpoints import task_name
from labcore.store.run import RunFolder
from labcore.store.runs import find_run

# These decide how a run was trained, and not what its inputs and classes are.
_TRAINING_ONLY = ("augment",)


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

    def start(self, run: RunFolder) -> tuple[RunFolder, int]:
        other = find_run(self.from_run) if self.from_run else run
        if self.from_task == "auto":
            task = self.task - 1 if other.id == run.id else self.task
        else:
            task = self.from_task
        if task > (finished := other.finished_task()):
            raise UserError(
                f"from_task must be from 0 to {finished}, the tasks that run {other.id} has "
                f"finished, not {task}."
            )
        _require_same_data(other, run)
        return other, task

    def identity(self, run: RunFolder) -> dict[str, Any]:
        return super().identity(run) | {"start": checkpoint_identity(*self.start(run))}


@register(
    "analysis",
    "interpolation",
    label="Line between checkpoints",
    description="Each task's loss and accuracy on the straight line between two checkpoints, and "
    "the barrier between them.",
    settings=InterpolationRequest,
    order=70,
)
def interpolation(subject: Subject, request: InterpolationRequest) -> Results:
    other, from_task = request.start(subject.run)
    start = Checkpoint(other, task_name(from_task)).model(torch.device("cpu"))
    model = subject.model_at(request.task)
    require_same_space(start, model)
    ends = torch.stack([as_point(model, network.state_dict()) for network in (start, model)])
    size = sum(parameter.numel() for parameter in model.parameters())
    length = float((ends[1, :size] - ends[0, :size]).double().norm())
    if torch.equal(*ends):
        raise UserError(
            "Both ends of the line have the same weights. Choose another from_task or from_run."
        )
    from_run = None if other.id == subject.run.id else other.id
    weights = (
        f"Weights on the line from {name_checkpoint(from_task)}"
        f"{f' of run {from_run}' if from_run else ''} to {name_checkpoint(request.task)}"
    )
    latest_run = other if from_task > request.task else None
    scorer = open_scorer(subject, model, ends, [from_task, request.task], weights, latest_run)
    x = np.linspace(0, 1, request.points)
    scores = np.stack([scorer.at(ends[0].lerp(ends[1], share)) for share in x.tolist()])
    result = {
        "plane": "line",
        "x": x.tolist(),
        **_curves(x, scores[..., 0]),
        "tasks": [
            {"task": task, **_curves(x, scores[..., task])} for task in subject.measured_on["tasks"]
        ],
        "from_task": from_task,
        "from_run": from_run,
        "to_task": request.task,
        "length": length,
    }
    yield result, True


def _curves(x: np.ndarray, scores: Scores) -> dict[str, Any]:
    losses, accuracies = scores.T
    rise, dip = barrier(x, losses), barrier(x, -accuracies)
    return {
        "losses": losses.tolist(),
        "accuracies": accuracies.tolist(),
        "barrier": rise.height,
        "barrier_at": rise.at,
        "accuracy_barrier": dip.height,
        "accuracy_barrier_at": dip.at,
    }


def _require_same_data(other: RunFolder, run: RunFolder) -> None:
    theirs, ours = other.config["data"], run.config["data"]
    keys = [k for k in ours | theirs if k not in _TRAINING_ONLY and theirs.get(k) != ours.get(k)]
    if keys:
        reason = f"data.{keys[0]} is {theirs.get(keys[0])!r} there and {ours.get(keys[0])!r} here"
    elif other.manifest["data_fingerprint"] != run.manifest["data_fingerprint"]:
        reason = "the data set changed between them"
    else:
        return
    raise UserError(
        f"Run {other.id} was not trained on the same data and classes as run {run.id}: {reason}. "
        "Choose a from_run with the same [data] table."
    )
