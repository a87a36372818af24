"""Curvature measured during training, on a copy of the network."""

from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from labcore.analysis.measure import BatchSize
from labcore.analysis.point import curvature_of
from labcore.config.experiment import Experiment
from labcore.data.sampling import draw_sample, name_tasks
from labcore.data.scenarios import Curriculum
from labcore.landscape.problem.interruptions import caller_halves
from labcore.landscape.problem.snapshot import Snapshot
from labcore.landscape.quick_curvature import Narrowed, quick_curvature
from labcore.methods.base import Method
from labcore.models.serialization import Checkpoint
from labcore.store.schema.events import ProbeReading
from labcore.training.parts.batching import expected_steps
from labcore.training.parts.model_cost import SECONDS_PER_PASS, ModelCost, spec_cost

_LARGEST_SAVED_BYTES = 16 * 2**20
# Of a plain run's time. The promise is a quarter; the rest is room for the cost model's error.
_SHARE = 0.2
# However short the run, nobody minds waiting this long.
FREE_SECONDS = 0.25
_SAMPLES = (256, 192, 128, 96, 64, 48, 32)


class Prober:
    """Takes a run's probes, each starting from the eigenvectors of the one before."""

    def __init__(self, experiment: Experiment, method: Method) -> None:
        self._seed, self._top = experiment.seed, experiment.probe.top
        cost = spec_cost(method.model.spec)
        self.budget = probe_budget(experiment, method.stream.curriculum, cost)
        # The sum of the last eigenvectors. The head never grows, so it outlasts new classes.
        self._guess: Tensor | None = None

    def state(self) -> Tensor | None:
        """Gives the next probe's start, so that resuming or forking changes no reading."""
        small = self._guess is not None and self._guess.nbytes <= _LARGEST_SAVED_BYTES
        return self._guess if small else None

    def restore(self, checkpoint: Checkpoint, device: torch.device) -> None:
        if "probe" in checkpoint.header.state:
            self._guess = checkpoint.state("probe", device)

    def measure(self, method: Method) -> ProbeReading:
        batch = BatchSize(self.budget.samples)
        while True:
            with suppress(torch.OutOfMemoryError), caller_halves():
                return self._measure(method, batch)
            batch.halve(method.model)

    def _measure(self, method: Method, batch: BatchSize) -> ProbeReading:
        model, count = method.model, self.budget.samples
        sample = draw_sample(method.stream, self._seed, method.task, count, batch_size=batch.size)
        measured_on = batch.noted(sample.measured_on(model, checkpoint=None))
        problem = Narrowed(model, model.backbone, sample.batches)
        start = None
        if self._guess is not None and len(self._guess) == measured_on.parameters:
            start = problem.narrow(self._guess)
        snapshot = Snapshot(problem.model, sample.loss, problem.batches)
        top, trace = quick_curvature(snapshot, self._top, self._seed, start)
        self._guess = problem.widen(top.vectors.sum(0))
        return ProbeReading(
            **curvature_of(top, trace).to_table(),
            products=top.products,
            warm_start=start is not None,
            measured_on=measured_on,
        )


@dataclass(frozen=True)
class ProbeBudget:
    samples: int
    tasks: tuple[int, ...]
    """The tasks in which probes are taken."""
    seconds: float
    """Of all probes, on one core."""
    notes: tuple[str, ...] = ()


def probe_budget(experiment: Experiment, curriculum: Curriculum, cost: ModelCost) -> ProbeBudget:
    """Decides how many samples probes measure on, and after which tasks.

    It goes by the cost model for a plain step on one core, never by the clock or the device. So
    a run repeats, and runs that differ only in their step are probed alike.
    """
    probe, count = experiment.probe, len(curriculum.tasks)
    if not probe.enabled:
        return ProbeBudget(0, (), 0.0)
    every_task = tuple(range(1, count + 1))

    def budget(samples: int, tasks: tuple[int, ...], *notes: str) -> ProbeBudget:
        seconds = len(tasks) * probe.per_task * cost.probe_seconds(samples)
        return ProbeBudget(samples, tasks, seconds, notes)

    if probe.samples != "auto":
        return budget(probe.samples, every_task)
    allowed = max(_SHARE * _plain_seconds(experiment, curriculum, cost), FREE_SECONDS)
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
