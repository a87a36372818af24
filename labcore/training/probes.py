"""Curvature measured during training, on a copy of the network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from warnings import warn

import torch
from torch import Tensor, nn

from labcore.analysis.measure import BatchSize
from labcore.analysis.point import curvature_of
from labcore.config.experiment import Experiment, ProbeConfig
from labcore.data.sampling import Sample, draw_sample, name_tasks
from labcore.data.scenarios import Curriculum
from labcore.landscape.planes.following import follow, sketch
from labcore.landscape.problem.interruptions import caller_halves, halving
from labcore.landscape.problem.snapshot import LossFunction, Snapshot
from labcore.landscape.quick_curvature import Narrowed, quick_curvature
from labcore.landscape.results import Eigenpairs
from labcore.landscape.surface import loss_surface
from labcore.methods.base import Method
from labcore.methods.parts.encoding import encoded_layers
from labcore.models.serialization import Checkpoint
from labcore.out_of_memory import cause_of
from labcore.store.schema.analyses import MeasuredOn
from labcore.store.schema.events import ProbeReading, ProbeSurface
from labcore.training.parts.batching import expected_steps
from labcore.training.parts.model_cost import SECONDS_PER_PASS, ModelCost, spec_cost

_LARGEST_SAVED_BYTES = 16 * 2**20
# Of a plain run's time. The promise is a quarter; the rest is room for the cost model's error.
_SHARE = 0.2
# However short the run, nobody minds waiting this long.
FREE_SECONDS = 0.25
_SAMPLES = (256, 192, 128, 96, 64, 48, 32)
# For each surface, whatever is left of the share. It gives the default MLP 9×9 points.
FREE_SURFACE_SECONDS = 0.125
_POINTS = (11, 9, 7, 5)
_FEWEST_SMOOTH_POINTS = 9
# One radius for every frame of every run, or a flatter minimum would not look flatter.
RADIUS = 0.5


class ProbeSeries:
    """The probes of any model, each starting from the eigenvectors of the one before."""

    def __init__(self, seed: int, top: int, points: int, note: Callable[[str], None]) -> None:
        self._seed, self._top, self._points, self._note = seed, top, points, note
        # The sum of the last eigenvectors. The lab's heads never grow, so it outlasts new classes.
        self._guess: Tensor | None = None
        self._axes: Tensor | None = None  # of the last surface, sketched
        self._fast_conv_verified = False

    def read(
        self,
        model: nn.Module,
        sample: Sample,
        measured_on: MeasuredOn,
        first_layers: nn.Sequential | None = None,
    ) -> ProbeReading:
        """`first_layers` alone read the model's input, which may let the problem be `Narrowed`."""
        problem = Narrowed(model, first_layers, sample.batches)
        start = None
        if self._guess is not None and len(self._guess) == measured_on.parameters:
            start = problem.narrow(self._guess)
        snapshot = Snapshot(problem.model, sample.loss, problem.batches)
        # An experiment's network and loss stay of one kind, so one check serves all its probes.
        snapshot.verified = first_layers is not None and self._guess is not None
        snapshot.fast_conv_verified = snapshot.verified and self._fast_conv_verified
        curvature = partial(quick_curvature, snapshot, self._top, self._seed, start)
        top, trace = halving(curvature, snapshot.halve)
        self._fast_conv_verified = snapshot.fast_conv_verified
        self._guess = problem.widen(top.vectors.sum(0))
        reading = ProbeReading(
            **curvature_of(top, trace).to_table(),
            products=top.products,
            warm_start=start is not None,
            measured_on=measured_on,
        )
        if not self._points:
            return reading
        try:
            with caller_halves(False):  # the curvature is good, and is not to be measured again
                return reading.replace(surface=self._surface(problem, sample.loss, top))
        except Exception as error:
            self._note(f"This probe has no surface: {cause_of(error)}")
            return reading

    def _surface(self, problem: Narrowed, loss: LossFunction, top: Eigenpairs) -> ProbeSurface:
        vectors = top.vectors[:2]
        found = sketch(torch.stack([problem.widen(vector) for vector in vectors]))
        order, signs = follow(found if self._axes is None else self._axes, found)
        axes = vectors[order] * signs[:, None].to(vectors)
        grid = loss_surface(problem.model, loss, problem.batches, axes, RADIUS, self._points)
        self._axes = found[order] * signs[:, None]
        return ProbeSurface(
            coordinates=grid.x.tolist(),
            losses=grid.losses.tolist(),
            curvatures=top.values[order].tolist(),
        )


class Prober(ProbeSeries):
    """The probes of an experiment, within its budget."""

    def __init__(
        self, experiment: Experiment, method: Method, note: Callable[[str], None] = warn
    ) -> None:
        encoded = encoded_layers(experiment, method.stream.curriculum, method.model)
        cost = spec_cost(method.model.spec, encoded)
        self.budget = probe_budget(experiment, method.stream.curriculum, cost)
        self.peak_bytes = cost.probe_bytes(self.budget.samples)
        super().__init__(experiment.seed, experiment.probe.top, self.budget.points, note)

    def state_dict(self) -> dict[str, Tensor | None]:
        """Gives the next probe's start, so that resuming or forking changes no reading."""
        small = self._guess is not None and self._guess.nbytes <= _LARGEST_SAVED_BYTES
        return {"probe": self._guess if small else None, "probe_axes": self._axes}

    def restore(self, checkpoint: Checkpoint, device: torch.device) -> None:
        if "probe" in checkpoint.header.state:
            self._guess = checkpoint.state("probe", device)
        if "probe_axes" in checkpoint.header.state:
            self._axes = checkpoint.state("probe_axes", torch.device("cpu"))

    def measure(self, method: Method) -> ProbeReading:
        batch = BatchSize(self.budget.samples)
        return batch.fit(partial(self._measure, method, batch), method.model)

    def _measure(self, method: Method, batch: BatchSize) -> ProbeReading:
        model, count = method.model, self.budget.samples
        sample = draw_sample(method.stream, self._seed, method.task, count, batch_size=batch.size)
        sample = replace(sample, caveat=method.landscape_caveat(method.context.experiment))
        measured_on = batch.noted(sample.measured_on(model, checkpoint=None))
        return self.read(model, sample, measured_on, model.backbone)


@dataclass(frozen=True)
class ProbeBudget:
    samples: int
    tasks: tuple[int, ...]
    """The tasks in which probes are taken."""
    seconds: float
    """Of all probes, on one core."""
    notes: tuple[str, ...] = ()
    points: int = 0
    """Along each axis of a probe's surface, or 0 for no surface."""


def probe_budget(experiment: Experiment, curriculum: Curriculum, cost: ModelCost) -> ProbeBudget:
    """Decides how many samples probes measure on, after which tasks, and on how fine a grid.

    It goes by the cost model for a plain step on one core, never by the clock or the device. So
    a run repeats, and runs that differ only in their step are probed alike.
    """
    probe = experiment.probe
    if not probe.enabled:
        return ProbeBudget(0, (), 0.0)
    share = _SHARE * _plain_seconds(experiment, curriculum, cost)
    budget = _curvature_budget(probe, len(curriculum.tasks), cost, max(share, FREE_SECONDS))
    if not probe.surface:
        return budget
    # A surface gets what is left, so that it never changes what the eigenvalues are measured on.
    return _with_surface(budget, probe, cost, share - budget.seconds)


def _with_surface(
    budget: ProbeBudget, probe: ProbeConfig, cost: ModelCost, left: float
) -> ProbeBudget:
    if probe.top < 2:
        note = "No surface is measured, since it needs two eigenvectors. Set probe.top to 2."
        return replace(budget, notes=(*budget.notes, note))
    surfaces, per_point = len(budget.tasks) * probe.per_task, cost.point_seconds(budget.samples)
    allowed = max(left / surfaces, FREE_SURFACE_SECONDS)
    points = next((n for n in _POINTS if n * n * per_point <= allowed), _POINTS[-1])
    note = f"To keep the run quick, each probe's surface has only {points}×{points} points."
    return replace(
        budget,
        points=points,
        seconds=budget.seconds + surfaces * points * points * per_point,
        notes=budget.notes if points >= _FEWEST_SMOOTH_POINTS else (*budget.notes, note),
    )


def _curvature_budget(
    probe: ProbeConfig, count: int, cost: ModelCost, allowed: float
) -> ProbeBudget:
    every_task = tuple(range(1, count + 1))

    def budget(samples: int, tasks: tuple[int, ...], *notes: str) -> ProbeBudget:
        seconds = len(tasks) * probe.per_task * cost.probe_seconds(samples)
        return ProbeBudget(samples, tasks, seconds, notes)

    if probe.samples != "auto":
        return budget(probe.samples, every_task)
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
