"""What is measured of a method as it trains: its accuracy, and how much it keeps."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labcore.analysis.measure import BatchSize
from labcore.data.sampling import BATCH_SIZE
from labcore.data.stream import Samples
from labcore.methods.base import Classifier, Method
from labcore.models.network import evaluating, normalises_by_batch
from labcore.out_of_memory import refusing_out_of_memory
from labcore.randomness import Purpose, torch_seeded
from labcore.store.schema.events import Accuracies, Footprint, SplitAccuracies, StabilityReading


def evaluate(method: Method, final: bool = False) -> Accuracies:
    """On each task seen. A task's `final` evaluation also scores the method's other classifiers."""
    tasks = range(1, method.task + 1)
    others = method.other_classifiers() if final else {}

    def on(samples: Samples) -> SplitAccuracies:
        own = _score(method, method.predict, samples, tasks)
        of_others = {
            name: _score(method, classify, samples, tasks).accuracy
            for name, classify in others.items()
        }
        return own.replace(other_classifiers=of_others) if others else own

    accuracies = Accuracies(**on(method.stream.test).to_table())
    held_out = method.stream.validation
    return accuracies.replace(validation=on(held_out)) if held_out else accuracies


def score_untrained(method: Method, task: int) -> float:
    """Task-aware, and by the network's own head: a method's classifier knows no class to come."""
    return _score(method, method.model, method.stream.test, [task]).task_incremental[0]


def score_stability(method: Method, count: int) -> StabilityReading | None:
    """On the same `count` test samples of each task in every run. None for broken weights."""
    test, tasks, broken = method.stream.test, range(1, method.task + 1), []
    with predicting(method) as predict:

        def classify(x: Tensor) -> Tensor:
            broken.append((scores := predict(x)).isnan().any())
            return scores

        accuracy = _score(method, classify, test, tasks, count).accuracy
    sizes = [min(count, len(test.ids(task))) for task in tasks]
    return None if any(broken) else StabilityReading(accuracy=accuracy, samples=sizes)


@contextmanager
def predicting(method: Method) -> Iterator[Classifier]:
    """The method's classifier as it stands. What it draws or caches is gone after the block."""
    attributes, seen = dict(vars(method)), method.stream.seen(method.task)

    def predict(x: Tensor) -> Tensor:
        """A classifier that dates from the last task's end knows none of the new classes."""
        missing = seen - (scores := method.predict(x)).shape[1]
        return F.pad(scores, (0, missing), value=-torch.inf) if missing > 0 else scores

    own_draws = torch_seeded(0, Purpose.MEASUREMENT, method.stream.device)
    try:
        with torch.no_grad(), evaluating(method.model), own_draws:
            yield predict
    finally:
        vars(method).clear()
        vars(method).update(attributes)


@torch.no_grad()
def _score(
    method: Method, classify: Classifier, samples: Samples, tasks: Sequence[int], most: int = 0
) -> SplitAccuracies:
    """With and without being told the task. With `most`, on no more samples of each task."""

    def ids_of(task: int) -> np.ndarray:
        return samples.balanced([task], most, [Purpose.MEASUREMENT]) if most else samples.ids(task)

    stream = method.stream
    # Mixed, so that a network which normalises by batch learns nothing from a sample's neighbours.
    apart = stream.curriculum.task_aware or method.tested_by_task
    groups = [[task] for task in tasks] if apart else [tasks]
    joined = (np.concatenate(list(map(ids_of, group))) for group in groups)
    shuffled = [np.random.default_rng(0).permutation(ids) for ids in joined]
    views = [stream.loss(stream.seen(tasks[-1]), task_aware) for task_aware in (False, True)]
    task_of = samples.tasks_of(np.concatenate(shuffled)) - tasks[0]
    batch_size = BatchSize(BATCH_SIZE)

    def find_hits() -> Tensor:
        """Only hits are kept: all the logits of a large test set would take gigabytes."""
        hits, start = torch.empty(2, len(task_of), dtype=torch.bool, device=stream.device), 0
        for batch in (each for ids in shuffled for each in samples.batches(ids, batch_size.size)):
            scores, end = classify(batch.x), start + len(batch.y)
            for kind, view in enumerate(views):
                hits[kind, start:end] = view.hits(scores, batch.y)
            start = end
        return hits

    # Where a prediction depends on its batch, smaller ones would give another accuracy.
    fixed = method.tested_by_task or normalises_by_batch(method.model)
    with evaluating(method.model), refusing_out_of_memory("evaluating"):
        hits = find_hits() if fixed else batch_size.fit(find_hits, method.model)
    untold, told = (
        (100 * np.bincount(task_of, right) / np.bincount(task_of)).tolist()
        for right in hits.cpu().numpy()
    )
    own = told if stream.curriculum.task_aware else untold
    return SplitAccuracies(accuracy=own, class_incremental=untold, task_incremental=told)


def footprint(method: Method) -> Footprint:
    samples = len(method.memory_ids()) * method.stream.train.sample_bytes
    return Footprint(
        parameters=sum(parameter.numel() for parameter in method.model.parameters()),
        stored_bytes=int(samples) + _tensor_bytes(method.state_dict()),
    )


def _tensor_bytes(value: Any) -> int:
    if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.ndim > 1):
        return value.nbytes  # a flat array holds ids, whose samples are counted instead
    if isinstance(value, nn.Module):
        value = value.state_dict()
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(_tensor_bytes, value)) if isinstance(value, list | tuple) else 0
