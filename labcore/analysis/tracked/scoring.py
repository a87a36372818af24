"""Scores a user's model on test batches, keeping nothing of a batch but its counts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from labcore.analysis.tracked.batches import draw, shuffled
from labcore.analysis.tracked.generators import reading
from labcore.analysis.tracked.problem import Problem, class_scores, predict_and_weigh
from labcore.errors import UserError
from labcore.landscape.problem.copying import copy_with_loss
from labcore.landscape.problem.isolation import forked_generators, measuring
from labcore.landscape.problem.nested import map_tensors

_COUNTED_SAMPLES = 256


@dataclass(frozen=True)
class Score:
    loss: float
    samples: int
    accuracy: float | None
    classes: list[int]
    """Those among the targets."""
    told_accuracy: float | None
    """When only the classes that were given may be predicted."""


class Scorer:
    """Holds a copy of the model as it stands."""

    def __init__(self, problem: Problem) -> None:
        self._problem, first = problem, next(problem.model.parameters())
        self._device, self._dtype = first.device, first.dtype
        with forked_generators(seed=0), measuring(self._device):
            self._model, self._loss = copy_with_loss(problem.model, problem.loss)
            self._model.eval()

    def score_task(self, batches: Iterable[Any], expected: Sequence[int]) -> Score:
        """Told the task's own classes, which takes a second pass unless they are `expected`."""
        score = self.score(batches, expected)
        return score if score.classes in ([], expected) else self.score(batches, score.classes)

    def score(self, batches: Iterable[Any], told: Sequence[int] = ()) -> Score:
        total, weights, samples = 0.0, 0.0, 0
        labelled, right, right_if_told, classes = 0, 0, 0, set[int]()
        among = torch.tensor(told, dtype=torch.int64, device="cpu")
        sample_count = self._problem.sample_counter(draw(batches, _COUNTED_SAMPLES))
        with reading(batches), measuring(self._device):
            for batch in shuffled(batches, with_workers=True):
                sent = map_tensors(self._sent, batch)
                found, divisor = predict_and_weigh(self._model, self._loss, sent)
                samples += (size := sample_count(batch))
                if weight := size if divisor is None else divisor:
                    total, weights = total + weight * found.loss.item(), weights + weight
                if (scores := class_scores(found.outputs, found.targets)) is None:
                    continue
                kept = found.targets >= 0
                scores, targets = scores.detach()[kept].cpu(), found.targets[kept].cpu()
                labelled += len(targets)
                classes.update(targets.tolist())
                right += int((scores.argmax(1) == targets).sum())
                if told and max(told) < scores.shape[1]:
                    right_if_told += int((among[scores[:, among].argmax(1)] == targets).sum())
        if not weights:
            raise UserError("A task has no test sample with a target. Give each task some.")
        if not labelled:
            return Score(total / weights, samples, None, [], None)
        accuracy, told_accuracy = 100 * right / labelled, 100 * right_if_told / labelled
        return Score(total / weights, labelled, accuracy, sorted(classes), told_accuracy)

    def _sent(self, tensor: Tensor) -> Tensor:
        dtype = self._dtype if tensor.is_floating_point() else None
        return tensor.to(self._device, dtype, copy=True)
