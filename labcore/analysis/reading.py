"""A checkpoint's predictions and hidden layers on a sample of classified data."""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from labcore.analysis.representations.activations import Layer, Pass, passes, stacked
from labcore.analysis.subject import Subject
from labcore.analysis.tracked.problem import class_scores
from labcore.data.sampling import Sample
from labcore.errors import UserError
from labcore.models.pooling import AveragePooling

# A hidden layer's map is averaged down to a grid that gives at most so many features.
_MOST_MAP_FEATURES = 512


@dataclass(frozen=True)
class Reading:
    """Each tensor is on the host, and has a row for each sample."""

    tasks: Tensor
    labels: Tensor
    predicted: Tensor
    """Among the classes that the run chose from at this checkpoint."""
    layers: dict[str, Tensor]
    found: list[str]
    """The names of all the layers, kept or not."""
    outputs: int
    task_aware: bool
    """Whether each task is scored by outputs of its own."""


def read(
    subject: Subject,
    checkpoint: int,
    model: nn.Module,
    sample: Sample,
    keep: Callable[[list[str]], Container[str]] = lambda names: (),
) -> Reading:
    """`checkpoint` decides the classes to predict among, and `keep` chooses among the layers.

    Samples without a class are left out.
    """
    classes, outputs, heads = subject.classes(checkpoint), 0, set()
    rows, layers, start = [], [], 0
    for one in passes(model, sample.loss, sample.batches, _pooled, whole_head_input=True):
        _, given, labels = one.prediction
        if (scores := class_scores(given, labels)) is None:
            raise UserError(
                f"This analysis needs classes, and {subject.id} has none: its model must give a "
                "row of scores for each sample, and its targets must be one class number each."
            )
        scores, count = scores.detach(), len(labels)
        values = (layer.values for layer in one.layers.values())
        require_finite(checkpoint, not scores.isnan().any(), *(v.isfinite().all() for v in values))
        heads.add(_outputs_used(one, scores))
        scores = classes.restrict(scores, labels) if classes else scores
        tasks = torch.tensor(sample.task_of[start : start + count], device="cpu")
        kept, outputs, start = labels.cpu() >= 0, max(outputs, scores.shape[1]), start + count
        rows.append([each.cpu().long()[kept] for each in (tasks, labels, scores.argmax(1))])
        found = [name for name, layer in one.layers.items() if len(layer.values) == count]
        chosen = keep(found)
        layers.append({n: Layer(one.layers[n].values[kept]) for n in found if n in chosen})
    tasks, labels, predicted = map(torch.cat, zip(*rows, strict=True))
    task_aware = classes.task_aware if classes else len(heads) > 1
    return Reading(tasks, labels, predicted, stacked(layers), found, outputs, task_aware)


def require_finite(checkpoint: int, *finite: Any) -> None:
    if not all(finite):
        raise UserError(
            f"The activations after task {checkpoint} are not finite. Choose an earlier task."
        )


def require_layers(subject: Subject, layers: dict[str, Tensor]) -> None:
    if not layers:
        raise UserError(
            f"No hidden layer was found in the model of {subject.id}. Its forward pass must call "
            "nn.Linear or convolution modules, with the samples on the first axis, and must not "
            "be TorchScript."
        )


def _pooled(h: Tensor) -> Tensor:
    if h.dim() == 4:
        side = max(1, math.isqrt(_MOST_MAP_FEATURES // h.shape[1]))
        return AveragePooling(min(side, h.shape[2]), min(side, h.shape[3]))(h).flatten(1)
    return h.flatten(2).mean(2) if h.dim() > 2 else h


def _outputs_used(one: Pass, scores: Tensor) -> tuple[Any, ...]:
    """Differs between two tasks' batches if they have other heads, or other parts of one."""
    name, outputs = one.head or ("", scores)
    row = scores[0].cpu()
    passed_on = torch.isin(outputs.detach()[0].cpu().flatten(), row)
    return name, *passed_on.tolist(), *row.isfinite().tolist()
