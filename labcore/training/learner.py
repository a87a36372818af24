"""The network, its method, step rule and optimizer: what a run trains, saves and restores."""

from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch.optim import Optimizer

from labcore.config.experiment import Experiment
from labcore.data.stream import Stream
from labcore.devices import prefers_channels_last
from labcore.methods.base import Context, Method, Phase
from labcore.models.network import new_network
from labcore.models.serialization import Checkpoint
from labcore.models.weights import Weights
from labcore.out_of_memory import refusing_out_of_memory
from labcore.randomness import Purpose, generator, random_state, set_random_state, torch_seeded
from labcore.steps.base import Step, StepPosition
from labcore.steps.passes import CurvatureCheck
from labcore.training.advice import SMALLER_MODEL
from labcore.training.executor import Executor
from labcore.training.graphs.replayer import Replayer
from labcore.training.graphs.static import StaticExecutor, graph_obstacle
from labcore.training.parts.optimizer_state import OptimizerState, make_checked
from labcore.training.parts.telemetry import Values
from labcore.training.parts.update_norm import UPDATE_NORM

_START = StepPosition()


class Learner:
    @refusing_out_of_memory("building the model", SMALLER_MODEL)
    def __init__(
        self,
        experiment: Experiment,
        stream: Stream,
        note: Callable[[str], None],
        checkpoint: Checkpoint | None = None,
        changed: Collection[str] = (),
    ) -> None:
        """`changed` names the keys whose values were others when `checkpoint` was saved."""
        self._experiment, self._device = experiment, stream.device
        convolutional = getattr(experiment.model, "channels_last", False)
        stream.channels_last = convolutional and prefers_channels_last(stream.device)
        with torch_seeded(experiment.seed, Purpose.INITIALISATION, torch.device("cpu")):
            if checkpoint is None:
                model = new_network(experiment.model, stream.dataset.shape, stream.classes)
            else:  # a pretrained model's source may be gone by now
                model = checkpoint.model(self._device)
        self._generators = {
            "memory": generator(experiment.seed, Purpose.MEMORY),
            "augmentation": generator(experiment.seed, Purpose.AUGMENTATION),
        }
        memory, augmentation = self._generators.values()
        context = Context(experiment, stream, memory, augmentation, note)
        self.method: Method = experiment.declaration("method").target(
            experiment.method, context, model.to(stream.device)
        )
        self.rule: Step = experiment.declaration("step").target(experiment.step)
        self._curvature_check = CurvatureCheck()
        self._note_once = cache(note)
        self._replayer = Replayer(self._device, self._note_once)
        self._optimizer_state: OptimizerState | None = None
        self._saved_optimizer: dict[str, Any] | None = None
        if checkpoint is not None:
            self._restore(checkpoint, set(changed))

    def begin_task(self, task: int) -> None:
        self.method.task = task
        self.method.begin_task()
        self.rule.begin_task()

    def enter_phase(self, phase: Phase, resuming: bool = False) -> None:
        """A fresh optimizer, or the saved one when a run resumes within the phase."""
        method = self.method
        if not resuming:
            method.phase = phase.name
            method.begin_phase()
        weights = Weights(method.model.train().parameters())
        self.optimizer_settings = self._experiment.optimizer.of_phase(method.task, phase.optimizer)
        make = self._experiment.declaration("optimizer").target
        usual = partial(make_checked, make, self.optimizer_settings)
        optimizer = method.make_optimizer(weights.parameters, usual)
        self._executor = self._executor_with(optimizer)
        self._optimizer_state = OptimizerState(optimizer)
        if self._saved_optimizer is not None:
            self._optimizer_state.load_state_dict(self._saved_optimizer)
        self._saved_optimizer = None

    def _executor_with(self, optimizer: Optimizer) -> Executor:
        parts = self._experiment, self.method, self.rule, optimizer
        if self._experiment.train.graph:
            if (obstacle := graph_obstacle(*parts)) is None:
                return StaticExecutor(*parts, self._curvature_check, self._replayer)
            self._note_once(f"The steps run without train.graph, since {obstacle}.")
        return Executor(*parts, self._curvature_check)

    def leave_phase(self) -> None:
        self._executor.close()
        self._optimizer_state = None
        self.method.model.zero_grad()
        self.method.end_phase()

    def step(
        self, ids: np.ndarray, epoch: int, rate: float, place: StepPosition = _START
    ) -> tuple[Values, int]:
        """Train on the samples `ids`. Gives the values to log and the number of passes."""
        loss, norm_sq, moved, passes = self._executor.step(ids, rate, place)
        self.method.after_step(ids, epoch)
        values: Values = {"loss": loss, "grad_norm_sq": norm_sq, UPDATE_NORM: moved}
        return values | self.rule.telemetry() | self.method.telemetry(), passes

    def is_finite(self) -> bool:
        tensors = self.method.model.state_dict().values()
        return bool(torch.stack([tensor.isfinite().all() for tensor in tensors]).all())

    def state_dict(self) -> dict[str, Any]:
        kept = self._optimizer_state
        optimizer = kept.state_dict() if kept else {"state": None}
        return {
            "method": self.method.state_dict(),
            "memory_ids": self.method.memory_ids(),
            "rule": self.rule.state_dict(),
            "optimizer": optimizer.pop("state"),
            "optimizer_rest": optimizer,
            "generators": {name: g.bit_generator.state for name, g in self._generators.items()},
            "torch_random": random_state(self._device),
        }

    def _restore(self, checkpoint: Checkpoint, changed: set[str]) -> None:
        self.method.model = checkpoint.model(self._device)
        self.method.load_state_dict(checkpoint.state("method", self._device))
        keys = self.rule.restarted_by
        keys = tuple(type(self._experiment.step).model_fields) if keys is None else keys
        if changed.isdisjoint(f"step.{key}" for key in ("name", *keys)):
            self.rule.load_state_dict(checkpoint.state("rule", self._device))
        elif checkpoint.state("position")["task_steps"]:
            self.rule.begin_task()
        if "optimizer.name" not in changed and (state := checkpoint.state("optimizer")) is not None:
            self._saved_optimizer = {"state": state}
            if "optimizer_rest" in checkpoint.header.state:  # the first release kept none
                self._saved_optimizer |= checkpoint.state("optimizer_rest", self._device)
        if "seed" not in changed:
            for name, state in checkpoint.state("generators").items():
                self._generators[name].bit_generator.state = state
            set_random_state(self._device, checkpoint.state("torch_random"))
