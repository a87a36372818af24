"""How much of the network is still in use as each task starts."""

from collections.abc import Iterator
from typing import Literal

import torch
from torch import Tensor

from labcore.analysis.reading import require_finite, require_layers
from labcore.analysis.representations.activations import labelled, passes, stacked
from labcore.analysis.representations.geometry import dormant_percent, ranks
from labcore.analysis.subject import AnalysisStage, PerTaskRequest, StreamRequest, Subject
from labcore.data.sampling import SPLIT_NOUNS, name_tasks
from labcore.errors import UserError
from labcore.registry import register
from labcore.settings import setting
from labcore.store.schema.representations import PlasticityResult, TaskPlasticity

_FIGURES = ("dead", "dormant", "effective_rank", "approximate_rank", "weight_size")


class PlasticityRequest(StreamRequest, PerTaskRequest):
    split: Literal["train", "test"] = setting(
        "train", "Which of each task's samples to measure on.", advanced=True
    )
    samples: int = setting(
        2000, "How many fixed samples of each task.", advanced=True, ge=8, le=65_536
    )
    dormant_below: float = setting(
        0.025,
        "A unit is dormant if its mean absolute activation is at most this share of its layer's.",
        ge=0,
        le=1,
        label="Dormant below τ",
    )


@register(
    "analysis",
    "plasticity",
    label="Plasticity",
    description="Dormant units, ranks and weight sizes at the start of each task: the signs that "
    "a network is losing its ability to learn.",
    settings=PlasticityRequest,
    order=58,
)
def plasticity(
    subject: Subject, request: PlasticityRequest, batch_size: int
) -> Iterator[AnalysisStage]:
    tasks = range(subject.first_checkpoint + 1, request.task + 1)
    if not tasks:
        raise UserError(
            f"Run {subject.id} has no weights from before task 1. Choose task 2 or a later one."
        )
    found: dict[int, dict[str, list[float | None]]] = {}
    counts = []
    for task in tasks:
        sample = subject.sample(task - 1, [task], request.split, request.samples, batch_size)
        model = subject.model_at(task - 1)
        each = [one.layers for one in passes(model, sample.loss, sample.batches, _by_unit)]
        require_layers(subject, layers := stacked(each))
        require_finite(task - 1, *(h.isfinite().all() for h in layers.values()))
        found[task] = {
            name: _figures(h, each[0][name].weight, request.dormant_below)
            for name, h in layers.items()
        }
        counts.append(len(sample.task_of))
    labels, absent = labelled(layers), [None] * len(_FIGURES)
    rows = []
    for task, by_layer in found.items():
        columns = zip(*(by_layer.get(name, absent) for name in labels), strict=True)
        figures = dict(zip(_FIGURES, map(list, columns), strict=True))
        rows.append(TaskPlasticity(task=task, **figures))
    result = PlasticityResult(
        layers=list(labels.values()), tasks=rows, dormant_below=request.dormant_below
    )
    count = " to ".join(f"{number:,}" for number in sorted({min(counts), max(counts)}))
    text = (
        f"Weights at the start of {'each of ' * (len(tasks) > 1)}{name_tasks(tasks)}, on {count} "
        f"of that task's {SPLIT_NOUNS[request.split]}; evaluation mode."
    )
    basis = sample.measured_on(model, request.task)
    yield AnalysisStage(result, basis.replace(tasks=list(tasks), samples=sum(counts), text=text))


def _by_unit(h: Tensor) -> Tensor:
    """Samples × 2 × units: the mean of h, and of |h|, over a map's places or a sample's tokens."""
    h = h.reshape(*h.shape[:2], -1)
    return torch.stack([h.mean(2), h.abs().mean(2)], 1)


def _figures(h: Tensor, weight: Tensor | None, below: float) -> list[float | None]:
    means, sizes = h.unbind(1)
    size = None if weight is None else float(weight.abs().mean())
    return [dormant_percent(sizes, 0), dormant_percent(sizes, below), *ranks(means), size]
