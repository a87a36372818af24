"""Warnings about a run that trains to its end, but whose numbers do not mean what they seem to."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from pydantic_core import from_json

from labcore.store.events import STEPS_LINE
from labcore.store.schema.base import Table
from labcore.store.schema.run import PlannedTask, Results

# Times the first loss, or 1 if that is less. A new task raises a healthy loss some tenfold.
_EXPLOSION = 1000
# In percent. A network that knows its newest task this well has forgotten, but does learn.
_LEARNED = 90
# Until a run's end, fewer steps say too little about its gate.
_ENOUGH_GATED_STEPS = 200
_OLD_LOG_BYTES = 2**17
_GATE = "The gate"
GAP = "A measurement failed, and training went on."


@dataclass(frozen=True)
class Advice:
    """The settings to change, each by its label and its key."""

    rate: str = "“Learning rate” (optimizer.lr)"
    gate: str = ""
    """What raises the threshold of the step's gate, if it has one."""


@dataclass
class Vitals:
    """What the warnings need to know of the steps so far."""

    first_loss: float | None = None
    peak_loss: float = 0.0
    gated_steps: int = 0
    fired_steps: int = 0

    @classmethod
    def of_log(cls, lines: Iterable[bytes]) -> "Vitals":
        vitals = cls()
        for line in lines:
            if line.startswith(STEPS_LINE):
                with suppress(ValueError, KeyError, TypeError, OverflowError):  # torn or damaged
                    vitals.add(from_json(line)["values"])
        return vitals

    def add(self, values: Mapping[str, Sequence[float]]) -> None:
        losses = [loss for loss in values["loss"] if loss is not None and math.isfinite(loss)]
        if losses and self.first_loss is None:
            self.first_loss = losses[0]
        self.peak_loss = max([self.peak_loss, *losses])
        if "fired" in values and ("threshold" in values or "norm_threshold" in values):
            self.gated_steps += len(values["fired"])
            self.fired_steps += sum(map(bool, values["fired"]))


def find_warnings(
    results: Results, tasks: Sequence[PlannedTask], vitals: Vitals, advice: Advice
) -> list[str]:
    found, first = [], vitals.first_loss
    exploded = first is not None and vitals.peak_loss > _EXPLOSION * max(first, 1)
    if exploded:
        found.append(
            f"The loss exploded, from {first:.2g} to {vitals.peak_loss:.2g}. Lower {advice.rate}."
        )
    if (chance := _chance_if_no_better(results, tasks)) is not None:
        found.append(
            f"Accuracy is at chance: {results.last_accuracy:.1f}%, where guessing scores "
            f"{chance:.1f}%, so its forgetting says nothing. Lower {advice.rate}"
            + ("." if exploded else ", or raise it if the loss hardly moves.")
        )
    gated, ended = vitals.gated_steps, len(results.accuracy_matrix) == len(tasks)
    if advice.gate and gated >= (1 if ended else _ENOUGH_GATED_STEPS):
        if vitals.fired_steps == 0:
            found.append(
                f"{_GATE} never fired in {gated:,} steps, so all of them were plain steps. "
                f"Lower {advice.gate}."
            )
        elif vitals.fired_steps == gated:
            found.append(
                f"{_GATE} always fired, in all {gated:,} steps, so it saved no work. "
                f"Raise {advice.gate}."
            )
    return found


def failed_to_learn(warnings: Sequence[str]) -> bool:
    """Whether these tell of more than a stuck gate or a gap, which do not hinder learning."""
    return not all(text.startswith((_GATE, GAP)) for text in warnings)


def _chance_if_no_better(results: Results, tasks: Sequence[PlannedTask]) -> float | None:
    """What guessing scores on the tasks finished, unless the network does clearly better."""
    matrix, accuracy = results.accuracy_matrix, results.last_accuracy
    seen = [task for task in tasks[: len(matrix)] if task.classes and task.test_size]
    if not seen or accuracy is None or matrix[-1][-1] >= _LEARNED:
        return None
    if matrix[-1:] == results.class_incremental.accuracy_matrix[-1:]:
        chance = 100 / (seen[-1].outputs or len({name for task in seen for name in task.classes}))
    else:  # the task is given, which leaves only its own classes to guess among
        chance = fmean([100 / len(t.classes) for t in seen], [t.test_size for t in seen])
    return chance if accuracy <= chance + min(chance / 4, 5) else None


def first_release_warnings(
    results: Results, tasks: Sequence[PlannedTask], config: Table, log: Path
) -> list[str]:
    """For a run that stores none. The labels are those declared then, so nothing is ever added."""
    vitals = Vitals.of_log(_ends_of(log))
    if vitals.gated_steps and log.stat().st_size > 2 * _OLD_LOG_BYTES:
        vitals.gated_steps = results.steps
        vitals.fired_steps = round(min(max(0, results.gate_rate), 1) * results.steps)
    own_rates = "“Subspace learning rate” (method.lr) or “Head's learning rate” (method.head_lr)"
    advice = Advice(
        rate=own_rates if {"lr", "head_lr"} <= set(config.get("method", ())) else Advice.rate,
        gate="“Gate height A” (step.A)" if "A" in config.get("step", ()) else "",
    )
    return find_warnings(results, tasks, vitals, advice)


def _ends_of(log: Path) -> Iterator[bytes]:
    """The lines at a log's start and end. Listing runs must not read hours of steps."""
    with suppress(OSError), log.open("rb") as file:
        head = file.read(_OLD_LOG_BYTES)
        skipped = max(0, os.fstat(file.fileno()).st_size - 2 * _OLD_LOG_BYTES)
        file.seek(skipped, os.SEEK_CUR)
        yield from (head + (b"\n" if skipped else b"") + file.read()).splitlines()
