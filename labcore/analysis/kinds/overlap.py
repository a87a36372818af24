"""Whether the tasks are sharp in the same directions, at one checkpoint."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from torch import Tensor, nn

from labcore.analysis.subject import AnalysisStage, PerTaskRequest, Subject
from labcore.data.sampling import BATCH_SIZE, Sample
from labcore.errors import UserError
from labcore.landscape.overlap import Overlaps, disjoint_halves, sharp_directions
from labcore.landscape.problem.snapshot import Snapshot
from labcore.models.network import Network
from labcore.registry import register
from labcore.settings import setting
from labcore.store.schema.analyses import MeasuredOn, OverlapResult
from labcore.store.schema.base import Number

# Beyond this, the tasks' eigenvectors wait in a temporary file.
IN_MEMORY_BYTES = 256 * 2**20


class OverlapRequest(PerTaskRequest):
    samples: int = setting(
        1024,
        "How many fixed samples of each task. They are cut into two disjoint halves.",
        advanced=True,
        ge=8,
        le=65_536,
    )
    top: int = setting(
        3,
        "How many of each task's sharpest directions (top eigenvectors) to compare.",
        ge=1,
        le=50,
        label="Sharpest directions",
    )
    backbone: bool = setting(
        False,
        "Leave the head out. Tasks with classes of their own use other rows of it, which lowers "
        "their overlap whatever the features do.",
        label="Backbone alone",
    )


@register(
    "analysis",
    "overlap",
    label="Overlap of tasks",
    description="Whether the tasks' losses are sharp in the same directions, and whether one "
    "task's gradient points along another's sharp directions.",
    settings=OverlapRequest,
    order=55,
)
def overlap(subject: Subject, request: OverlapRequest, batch_size: int) -> Iterator[AnalysisStage]:
    last = request.task
    if last == 1:
        raise UserError("After task 1 there is no pair of tasks. Choose task 2 or a later one.")

    def sample_of(task: int, count: int = request.samples) -> Sample:
        return subject.sample(last, [task], request.split, count, batch_size)

    model, heads = subject.model_at(last), set[str]()
    if request.backbone:
        heads = heads.union(*(_heads(model, sample_of(task, 8)) for task in range(1, last + 1)))
        _freeze(model, heads)
    size = sum(p.numel() for p in model.parameters() if p.requires_grad)
    if (k := request.top) >= size:
        raise UserError(f"top must be below {size}, the number of parameters, not {k}.")
    together = BATCH_SIZE * subject.makes_batches  # so that halved batches give the same halves
    samples: list[Sample] = []
    values: list[list[Number]] = []
    separated, converged = [], []
    with SpooledTemporaryFile(IN_MEMORY_BYTES) as file:
        tables = Overlaps(file)
        for task in range(1, last + 1):
            sample = sample_of(task)
            found, again = (
                sharp_directions(model, sample.loss, half, k, subject.seed)
                for half in disjoint_halves(model, sample.loss, sample.batches, together)
            )
            tables.add(found, again)
            samples.append(replace(sample, batches=[]))
            values.append([*found.values])
            separated.append(found.separated and again.separated)
            converged.append(found.converged and again.converged)
            result = OverlapResult(
                tasks=list(range(1, task + 1)),
                overlaps=tables.overlaps.tolist(),
                random_overlap=k / size,
                gradient_shares=tables.gradient_shares.tolist(),
                cosines=tables.cosines.tolist(),
                top=k,
                eigenvalues=values,
                separated=separated,
                converged=converged,
                backbone=request.backbone,
            )
            measured_on = _measured_on(model, last, samples, heads)
            yield AnalysisStage(result, measured_on, complete=task == last)


def _heads(model: nn.Module, sample: Sample) -> set[str]:
    """In a user's model, they are the last linear or convolution modules before the loss."""
    if isinstance(model, Network):
        return {"head"} & dict(model.named_children()).keys()
    snapshot, names = Snapshot(model, sample.loss, sample.batches[:1]), {}

    def note(name: str, module: nn.Module, inputs: Any, output: Tensor) -> None:
        names[output.grad_fn] = name

    for name, module in snapshot.model.named_modules():
        if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
            module.register_forward_hook(partial(note, name))
    with snapshot.measuring():
        pending, seen = [snapshot.batch_loss(snapshot.batches[0]).grad_fn], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [] if node in names else [source for source, _ in node.next_functions]
    if any(node.variable.dim() > 1 for node in seen if hasattr(node, "variable")):
        return set()  # a bare matrix is the head, and the modules found are hidden layers
    return {names[node] for node in seen if node in names}


def _freeze(model: nn.Module, heads: set[str]) -> None:
    for name in heads:
        model.get_submodule(name).requires_grad_(False)
    if not heads or not any(p.requires_grad for p in model.parameters()):
        cause = "trains nothing but its head" if heads else "has no module that is its head"
        raise UserError(f"This model {cause}. Measure without backbone.")


def _measured_on(
    model: nn.Module, checkpoint: int, samples: list[Sample], heads: set[str]
) -> MeasuredOn:
    said = "Each task has its own loss, on half of its samples; the diagonal uses the other half."
    if heads:
        said += f" The backbone alone, without {', '.join(sorted(heads))}."
    together = replace(
        samples[0],
        tasks=list(range(1, len(samples) + 1)),
        task_of=np.concatenate([sample.task_of for sample in samples]),
        caveat=f"{said} {samples[0].caveat}",
    )
    return together.measured_on(model, checkpoint)
