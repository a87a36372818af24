"""The executor's step on fixed storage, with all that varies between steps held in tensors."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from labcore.config.experiment import Experiment
from labcore.data.stream import Batch
from labcore.devices import override
from labcore.methods.base import Method
from labcore.models.weights import Weights
from labcore.randomness import random_state, set_random_state
from labcore.steps.base import Step, StepPosition
from labcore.steps.passes import CurvatureCheck, Passes, SameDraws
from labcore.training.executor import Executor, Outcome
from labcore.training.graphs.replayer import Replayer, State


def graph_obstacle(
    experiment: Experiment, method: Method, rule: Step, optimizer: Optimizer
) -> str | None:
    """Why a phase's steps cannot take the static form."""
    if method.stream.device.type not in ("cuda", "cpu"):
        return "CUDA graphs need an NVIDIA GPU"
    if experiment.train.compile:
        return "train.compile captures graphs of its own"
    for kind, part in {"method": method, "step": rule, "optimizer": optimizer}.items():
        # A subclass may do anything in its hooks, so it does not inherit the declaration.
        if not vars(type(part)).get("graphable"):
            return f"the {kind} '{getattr(experiment, kind).name}' does not support it"
    if not experiment.declaration("model").built_in:
        return f"a replay would skip the Python of the plugin's model '{experiment.model.name}'"
    return rule.graph_refusal()


class StaticExecutor(Executor):
    """The host draws the batch and decides on the passes. The rest is work for the replayer."""

    def __init__(
        self,
        experiment: Experiment,
        method: Method,
        rule: Step,
        optimizer: Any,
        curvature_check: CurvatureCheck,
        replayer: Replayer,
    ) -> None:
        super().__init__(experiment, method, rule, optimizer, curvature_check)
        self._replayer = replayer
        self._weights: FlatWeights = FlatWeights(self._weights.parameters)
        self._rate = torch.zeros((), device=self._device)
        self._moved = torch.zeros_like(self._rate)
        self._scheduled = {name: torch.zeros_like(self._rate) for name in rule.scheduled}
        self._inputs: dict[int, Batch | None] = {}
        self._draws: bool | None = None
        """Whether a pass draws random numbers. The phase's first step shows it."""
        for group in optimizer.param_groups:
            group.update(optimizer.graph_options)

    def step(self, ids: np.ndarray, rate: float, place: StepPosition) -> Outcome:
        method, rule, device, run = self._method, self._rule, self._device, self._replayer.run
        drawn, replayed = method.draw_batch(ids)
        batch, size = self._staged(drawn), len(drawn.y)
        start = None if self._draws is False else random_state(device)

        def first_pass() -> Passes:
            objective = method.batch_objective(batch, replayed)
            return self._first_pass(objective, same_draws=self._same_draws())

        first = run((size, "first pass"), first_pass, self._state) if rule.gated else None
        fired = rule.decide_passes(first, place)
        self._rate.fill_(rate)
        for name, number in self._scheduled.items():
            number.fill_(getattr(rule, name))
        if first and fired and start:
            set_random_state(device, start)  # a graph's draws count from where its replay starts

        def update() -> Passes:
            passes = first.continued(self._same_draws()) if first else first_pass()
            with ExitStack() as scope:
                for name, number in self._scheduled.items():
                    override(scope, rule, name, number)
                moved = self._update(passes, lambda: rule.decided_gradient(passes), self._rate)
            self._moved.copy_(moved)
            return passes

        passes = run((size, fired), update, lambda: self._state(first))
        if start and self._draws is None:
            self._draws = not all(map(torch.equal, start, random_state(device)))
        return Outcome(
            passes.loss.clone(), passes.norm_sq.clone(), self._moved.clone(), passes.count
        )

    def close(self) -> None:
        super().close()
        self._replayer.forget()

    def _staged(self, batch: Batch) -> Batch:
        """Copy to the fixed inputs of its size, if it recurs: a growing memory makes many sizes."""
        size = len(batch.y)
        if size not in self._inputs:
            self._inputs[size] = None
            return batch
        if (inputs := self._inputs[size]) is None:
            inputs = self._inputs[size] = Batch(batch.x.clone(), batch.y.clone())
        inputs.x.copy_(batch.x)
        inputs.y.copy_(batch.y)
        return inputs

    def _same_draws(self) -> SameDraws:
        """Rewind the generators before each later pass, and leave them where it ends.

        That is where the first pass ended. Putting them back instead would leave the graph after
        a gate with no draws on balance, and CUDA does not seed such a graph when it is replayed.
        """
        if self._draws is False:
            return nullcontext
        start = random_state(self._device)

        @contextmanager
        def rewound() -> Iterator[None]:
            set_random_state(self._device, start)
            yield

        return rewound

    def _state(self, first: Passes | None = None) -> State:
        states = self._optimizer.state.values()
        return {
            "weights": [self._weights.vector],
            "buffers": self._buffers,
            "optimizer's state": [tensor for state in states for tensor in state.values()],
            "first pass": [first.loss, first.norm_sq, first.gradient] if first else [],
        }


class FlatWeights(Weights):
    """Makes the parameters views of one vector, so that one kernel moves them all."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__(parameters)
        self.vector = super().read()
        for parameter, piece in zip(self.parameters, self.split(self.vector), strict=True):
            parameter.data = piece

    def read(self) -> Tensor:
        return self.vector.clone()

    def write(self, vector: Tensor) -> None:
        self.vector.copy_(vector)
        torch.clear_autocast_cache()

    def write_sum(self, vector: Tensor, offset: Tensor) -> None:
        torch.add(vector, offset, out=self.vector)
        torch.clear_autocast_cache()
