"""How many samples live probes measure on, and after which tasks.

Decided from the cost model for a plain step on one core, never from the clock or the device. So a
run repeats, and runs that differ only in their step are probed alike.
"""

from dataclasses import dataclass

from labcore.config import Experiment
from labcore.data.scenarios import Curriculum
from labcore.training.batching import expected_steps
from labcore.training.model_cost import SECONDS_PER_PASS, ModelCost
from labcore.training.sampling import name_tasks

# Of a plain run's time. The promise is a quarter; the rest is room for the cost model's error.
_SHARE = 0.2
# However short the run, nobody minds waiting this long.
_FREE_SECONDS = 0.25
_SAMPLES = (256, 192, 128, 96, 64, 48, 32)


@dataclass(frozen=True)
class ProbeBudget:
    samples: int
    tasks: tuple[int, ...]
    """The tasks in which probes are taken."""
    seconds: float
    """Of all probes, on one core."""
    notes: tuple[str, ...] = ()


def probe_budget(experiment: Experiment, curriculum: Curriculum, cost: ModelCost) -> ProbeBudget:
    probe, count = experiment.probe, len(curriculum.tasks)
    if not probe.enabled:
        return ProbeBudget(0, (), 0.0)
    every_task = tuple(range(1, count + 1))

    def budget(samples: int, tasks: tuple[int, ...], *notes: str) -> ProbeBudget:
        seconds = len(tasks) * probe.per_task * cost.probe_seconds(samples)
        return ProbeBudget(samples, tasks, seconds, notes)

    if probe.samples != "auto":
        return budget(probe.samples, every_task)
    allowed = max(_SHARE * _plain_seconds(experiment, curriculum, cost), _FREE_SECONDS)
    for samples in _SAMPLES:
        if (chosen := budget(samples, every_task)).seconds <= allowed:
            return chosen
    if probe.per_task > 1 or count == 1:  # probes that were asked for are all taken
        return chosen
    affordable = max(1, int(count * allowed / chosen.seconds))
    tasks = tuple(count * part // affordable for part in range(1, affordable + 1))
    note = (
        f"To keep the run quick, curvature is probed only after {name_tasks(tasks)}, on "
        f"{chosen.samples} samples. Set probe.samples to a number to probe after every task."
    )
    return budget(chosen.samples, tasks, note)


def _plain_seconds(experiment: Experiment, curriculum: Curriculum, cost: ModelCost) -> float:
    method, train = experiment.declaration("method").target, experiment.train
    seconds, tested = 0.0, 0
    for number, task in enumerate(curriculum.tasks, start=1):
        steps = expected_steps(train, number, len(task.train))
        images = train.epochs_of(number) * len(task.train) * method.work(experiment, number)
        tested += len(task.test)
        seconds += images * cost.gradient + 2 * steps * SECONDS_PER_PASS
        seconds += tested * train.evaluations * cost.forward
    return seconds
