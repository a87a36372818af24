"""Curvature measured during training, on a copy of the network."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from labcore.config import Experiment
from labcore.landscape.memory import caller_halves
from labcore.landscape.narrowing import Narrowed
from labcore.landscape.quick_curvature import quick_curvature
from labcore.landscape.results import Eigenpairs, Trace
from labcore.landscape.snapshot import Snapshot
from labcore.methods.base import Method
from labcore.training.checkpoints import Checkpoint
from labcore.training.model_cost import spec_cost
from labcore.training.probe_budget import probe_budget
from labcore.training.sampling import BatchSize, draw_sample

_LARGEST_SAVED_BYTES = 16 * 2**20


def curvature_fields(top: Eigenpairs, trace: Trace) -> dict[str, Any]:
    return {
        "eigenvalues": top.values.tolist(),
        "residuals": top.residuals.tolist(),
        "converged": bool(top.converged),
        "trace": trace.value,
        "trace_stderr": trace.stderr,
    }


class Prober:
    def __init__(self, experiment: Experiment, method: Method) -> None:
        self._seed, self._top = experiment.seed, experiment.probe.top
        cost = spec_cost(method.model.spec)
        self.budget = probe_budget(experiment, method.stream.curriculum, cost)
        # The sum of the last eigenvectors. The head never grows, so it outlasts new classes.
        self._guess: Tensor | None = None

    def state(self) -> Tensor | None:
        """The next probe's start, so that resuming or forking changes no reading."""
        small = self._guess is not None and self._guess.nbytes <= _LARGEST_SAVED_BYTES
        return self._guess if small else None

    def restore(self, checkpoint: Checkpoint, device: torch.device) -> None:
        if "probe" in checkpoint.header["state"]:
            self._guess = checkpoint.state("probe", device)

    def measure(self, method: Method) -> dict[str, Any]:
        batch = BatchSize(self.budget.samples)
        while True:
            with suppress(torch.OutOfMemoryError), caller_halves():
                return self._measure(method, batch)
            batch.halve(method.model)

    def _measure(self, method: Method, batch: BatchSize) -> dict[str, Any]:
        model, count = method.model, self.budget.samples
        sample = draw_sample(method.stream, self._seed, method.task, count, batch_size=batch.size)
        measured_on = batch.noted(sample.measured_on(model, checkpoint=None))
        problem = Narrowed(model, model.backbone, sample.batches)
        start = None
        if self._guess is not None and len(self._guess) == measured_on["parameters"]:
            start = problem.narrow(self._guess)
        snapshot = Snapshot(problem.model, sample.loss, problem.batches)
        top, trace = quick_curvature(snapshot, self._top, self._seed, start)
        self._guess = problem.widen(top.vectors.sum(0))
        effort = {"products": top.products, "warm_start": start is not None}
        return curvature_fields(top, trace) | effort | {"measured_on": measured_on}
