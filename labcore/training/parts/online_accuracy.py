"""Online accuracy: a task's own samples, each scored just before it is first trained on.

It takes a pass of its own. A step's first pass has dropout, augmentation and replayed samples in
it, and many methods neither compute their predictions there nor show their logits.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from labcore.methods.base import Method, Phase
from labcore.out_of_memory import cause_of
from labcore.store.derived.scores import ONLINE_ACCURACY
from labcore.training.evaluation import predicting
from labcore.training.parts.telemetry import Values


class OnlineAccuracy:
    def __init__(self, method: Method, note: Callable[[str], None]) -> None:
        self._method, self._note = method, cache(note)

    def before_step(self, ids: np.ndarray, phase: Phase, epoch: int, steps_done: int) -> Values:
        """For a step of a task's first phase. It does not wait for the device."""
        method, stream = self._method, self._method.stream
        if epoch > 1 or steps_done % phase.repeats:
            return {}
        if not len(ids := ids[stream.train.tasks_of(ids) == method.task]):
            return {}
        try:
            with predicting(method) as predict:
                batch = stream.train.batch(ids)
                hits = stream.loss(stream.seen(method.task)).hits(predict(batch.x), batch.y)
        except Exception as error:  # a probe never ends a run
            self._note(f"Some steps have no online accuracy: {cause_of(error)}")
            return {}
        return {ONLINE_ACCURACY: hits.sum() * (100 / len(ids))}
