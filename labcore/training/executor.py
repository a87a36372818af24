"""One training step: the only place where weights are updated."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from labcore.config.experiment import Experiment
from labcore.errors import UserError
from labcore.methods.base import Method, Objective
from labcore.methods.objectives import evaluate
from labcore.models.weights import Weights
from labcore.steps.base import Step, StepPosition
from labcore.steps.passes import CurvatureCheck, Passes, SameDraws, squared_norm
from labcore.training.parts.acceleration import Acceleration, is_accelerated
from labcore.training.parts.step_loss import StepLoss
from labcore.training.parts.update_norm import MeasuredOptimizer


class Outcome(NamedTuple):
    loss: Tensor
    norm_sq: Tensor
    update_norm: Tensor
    passes: int


class Executor:
    """Takes the steps of one phase, within which the network keeps its layers."""

    def __init__(
        self,
        experiment: Experiment,
        method: Method,
        rule: Step,
        optimizer: Optimizer,
        curvature_check: CurvatureCheck,
    ) -> None:
        self._experiment, self._method, self._rule = experiment, method, rule
        self._optimizer, self._curvature_check = optimizer, curvature_check
        model, train, self._device = method.model, experiment.train, method.stream.device
        self._weights, self._buffers = Weights(model.parameters()), list(model.buffers())
        self._measured = MeasuredOptimizer(optimizer, self._weights.parameters)
        self._acceleration = (
            Acceleration(train, model, self._device) if is_accelerated(train) else None
        )
        self._rule_is_foreign = not experiment.declaration("step").built_in
        self._watches_displacement = any(
            getattr(type(method), hook) is not getattr(Method, hook)
            for hook in ("constrain", "after_update")
        )

    def step(self, ids: np.ndarray, rate: float, place: StepPosition) -> Outcome:
        passes = self._first_pass(self._method.prepare(ids), self._rule.uses_hessian(place))
        moved = self._update(passes, lambda: self._rule.gradient(passes, place), rate)
        return Outcome(passes.loss, passes.norm_sq, moved, passes.count)

    def close(self) -> None:
        if self._acceleration and not self._acceleration.used:
            self._method.context.note(
                "train.precision and train.compile had no effect on this phase, whose steps "
                "take second derivatives or call the layers one by one."
            )

    def _first_pass(
        self, objective: Objective, second_order: bool = False, same_draws: SameDraws | None = None
    ) -> Passes:
        method, weights, forward = self._method, self._weights, partial(evaluate, objective)
        if self._acceleration and not (second_order or method.differentiates_twice):
            forward = partial(self._acceleration.run, forward)
        loss = StepLoss(self._experiment, forward, weights.parameters)
        with_graph = partial(loss.evaluate, graph=True) if second_order else None
        return Passes(weights, self._buffers, loss.evaluate, method, with_graph, loss, same_draws)

    def _update(self, passes: Passes, rule: Callable[[], Tensor], rate: float | Tensor) -> Tensor:
        """`rule` takes the later passes, and gives the gradient. Returns the move's length."""
        method, weights, optimizer = self._method, self._weights, self._optimizer
        with passes:
            gradient = rule()
            self._curvature_check.after_step(passes)
        if self._rule_is_foreign:
            gradient = self._checked(gradient, passes.gradient)
        passes.assign(gradient := method.transform_gradient(gradient))
        for group in optimizer.param_groups:
            group["lr"] = rate * group.get("lr_scale", 1.0)
        if not self._watches_displacement:
            return self._measured.step(passes, gradient)
        before = weights.read()
        optimizer.step()
        after = weights.read()
        displacement = method.constrain(after - before)
        # Adding back a move that was left alone would round it a second time.
        weights.write(torch.where(displacement == after - before, after, before + displacement))
        moved = squared_norm(displacement.detach()).sqrt()
        method.after_update(passes.gradient, displacement)
        return moved

    def _checked(self, gradient: object, like: Tensor) -> Tensor:
        """A copy, since the step may keep what it gave, and an optimizer may overwrite it."""
        if not isinstance(gradient, Tensor) or gradient.shape != like.shape:
            given = getattr(gradient, "shape", None) or f"a {type(gradient).__name__}"
            raise UserError(
                f"The step '{self._experiment.step.name}' gave {given} as its gradient. It must "
                f"return one vector like passes.gradient, of {len(like):,} numbers."
            )
        return gradient.detach().clone()
