"""Per-step values, kept on the device and written to the log in blocks."""

import time

import torch
from torch import Tensor

from labcore.store.writer import RunWriter

FLUSH_SECONDS = 0.2
Values = dict[str, Tensor | float]


class Telemetry:
    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self._pending: list[tuple[Values, int, int]] = []
        self._flushed_at = time.monotonic()

    def record(self, values: Values, passes: int, images: int) -> None:
        if self._pending and values.keys() != self._pending[0][0].keys():
            self.flush()
        self._pending.append(({name: _light(values[name]) for name in values}, passes, images))

    @property
    def due(self) -> bool:
        return time.monotonic() - self._flushed_at >= FLUSH_SECONDS

    def flush(self) -> None:
        """Raises Diverged at the first step whose loss is not finite, and logs none after it."""
        pending, self._pending = self._pending, []
        self._flushed_at = time.monotonic()
        if not pending:
            return
        started = time.perf_counter()
        rows, passes, images = zip(*pending, strict=True)
        columns = {name: _numbers([row[name] for row in rows]) for name in rows[0]}
        self._writer.log_steps(columns, passes, images)
        self._writer.totals.step_seconds += time.perf_counter() - started


def _light(value: Tensor | float) -> Tensor | float:
    """A CPU tensor that is kept splits the freed memory around it, and the process grows."""
    return value.item() if isinstance(value, Tensor) and value.device.type == "cpu" else value


def _numbers(values: list) -> list[float]:
    if isinstance(values[0], Tensor):
        values = torch.stack(values).tolist()
    # Seven digits are what float32 holds; more would double the log's size.
    return [value if isinstance(value, int) else float(f"{value:.7g}") for value in values]
