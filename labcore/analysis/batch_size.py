"""The batch size of a measurement, halved when memory runs out."""

from typing import Any

from torch import nn

from labcore.data.sampling import BATCH_SIZE
from labcore.landscape.memory import halved, halving_note
from labcore.models.network import normalises_by_batch


class BatchSize:
    """Of a measurement on `samples` samples, which starts again whenever memory runs out."""

    def __init__(self, samples: int) -> None:
        self.size = self._first = min(samples, BATCH_SIZE)

    def halve(self, model: nn.Module) -> None:
        self.size = halved(self.size, independent=not normalises_by_batch(model))

    def noted(self, measured_on: dict[str, Any]) -> dict[str, Any]:
        if self.size == self._first:
            return measured_on
        text = f"{measured_on['text']} {halving_note(self.size)}"
        return measured_on | {"halved_batch": self.size, "text": text}
