"""Per-step values, kept on the device and written to the log in blocks."""

import math
import time
from dataclasses import dataclass

import torch
from torch import Tensor

from labcore.store.events import EventWriter

FLUSH_SECONDS = 0.2
Values = dict[str, Tensor | float]


class Diverged(Exception):
    def __init__(self, step: int) -> None:
        super().__init__(step)
        self.step = step


@dataclass
class Totals:
    steps: int = 0
    gradient_passes: int = 0
    sharp_steps: int = 0
    images: int = 0
    step_seconds: float = 0.0


class Telemetry:
    def __init__(self, events: EventWriter, totals: Totals) -> None:
        self._events, self.totals = events, totals
        self._pending: list[tuple[Values, int, int]] = []
        self._task = 0
        self._flushed_at = time.monotonic()

    def record(self, task: int, values: Values, passes: int, images: int) -> None:
        if self._pending and values.keys() != self._pending[0][0].keys():
            self.flush()
        self._task = task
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
        columns = {name: _numbers([row[0][name] for row in pending]) for name in pending[0][0]}
        broken = [index for index, loss in enumerate(columns["loss"]) if not math.isfinite(loss)]
        kept = broken[0] + 1 if broken else len(pending)
        totals = self.totals
        self._events.write(
            "steps",
            task=self._task,
            step=totals.steps + kept,
            first=totals.steps + 1,
            values={name: column[:kept] for name, column in columns.items()},
        )
        for _, passes, images in pending[:kept]:
            totals.steps += 1
            totals.gradient_passes += passes
            totals.sharp_steps += passes > 1
            totals.images += images
        totals.step_seconds += time.perf_counter() - started
        if broken:
            raise Diverged(totals.steps)


def _light(value: Tensor | float) -> Tensor | float:
    """A CPU tensor that is kept splits the freed memory around it, and the process grows."""
    return value.item() if isinstance(value, Tensor) and value.device.type == "cpu" else value


def _numbers(values: list) -> list[float]:
    if isinstance(values[0], Tensor):
        values = torch.stack(values).tolist()
    # Seven digits are what float32 holds; more would double the log's size.
    return [value if isinstance(value, int) else float(f"{value:.7g}") for value in values]


class Progress:
    def __init__(self, first_step: int) -> None:
        self._first_step, self._started = first_step, time.monotonic()

    def seconds_left(self, step: int, total_steps: int) -> float | None:
        if step <= self._first_step:
            return None
        pace = (time.monotonic() - self._started) / (step - self._first_step)
        return pace * (total_steps - step)
