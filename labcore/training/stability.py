"""The stability probe: accuracy on the tasks seen, densely after each switch of task."""

from collections.abc import Callable
from functools import cache

from labcore.out_of_memory import cause_of
from labcore.store.schema.events import StabilityReading
from labcore.store.writer import RunWriter

DENSE_STEPS = 50
_PER_DOUBLING = 4
# Every reading scores every task seen, so a run's cost would grow with the square of its tasks.
_MOST_WHOLE_TASKS, _FEWEST_SAMPLES = 20, 32


def is_due(task_steps: int) -> bool:
    """After each of a task's first steps, then after 56, 64, 80, 96, 112, 128, 160 and so on."""
    if task_steps <= DENSE_STEPS:
        return True
    return task_steps % (2 ** (task_steps.bit_length() - 1) // _PER_DOUBLING) == 0


def count_readings(steps: int) -> int:
    """About how many a task of so many steps has."""
    return 2 + min(steps, DENSE_STEPS) + _PER_DOUBLING * (steps // (DENSE_STEPS + 14)).bit_length()


def samples_per_task(asked: int, tasks: int) -> int:
    """A long stream's tasks share the samples that a shorter one's would have."""
    return min(asked, max(asked * _MOST_WHOLE_TASKS // tasks, _FEWEST_SAMPLES))


def sample_notes(asked: int, tasks: int) -> list[str]:
    samples = samples_per_task(asked, tasks)
    note = (
        f"To keep a run of {tasks} tasks quick, the stability gap is scored on {samples} samples "
        f"of each and not on {asked}. Raise stability_samples to score more."
    )
    return [note] if samples < asked else []


class StabilityProbe:
    def __init__(
        self,
        writer: RunWriter,
        score: Callable[[int], StabilityReading | None],
        samples: int,
        note: Callable[[str], None],
    ) -> None:
        """`score` gets the samples to take of each task, and gives None for broken weights."""
        self._writer, self._score, self._samples, self._note = writer, score, samples, cache(note)

    def read(self) -> StabilityReading | None:
        try:
            return self._score(self._samples)
        except Exception as error:  # a probe never ends a run
            self._note(
                f"The stability gap lacks some readings, and may be deeper: {cause_of(error)}"
            )
            return None

    def log(self, reading: StabilityReading | None = None) -> None:
        """By default a reading of the present weights. The steps so far must be in the log."""
        if reading := reading or self.read():
            self._writer.log_stability(reading)
