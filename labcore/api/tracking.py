"""The user's own training loop as a run: `labcore.track`."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from labcore.analysis.tracked.problem import Problem
from labcore.api.run import Run
from labcore.errors import UserError
from labcore.landscape.problem.checks import whole_number
from labcore.steps.torch_wrappers import StepWrapper
from labcore.training.observer import Observer, Probing
from labcore.training.parts.telemetry import Telemetry, Values
from labcore.training.parts.update_norm import UPDATE_NORM, Origin

# Longer than the lab's own, since a small model's loop would feel the writes.
_FLUSH_SECONDS = 1.0
# A GradScaler starts at 65,536, and clipping seldom shrinks a gradient this much.
_SCALED = 500
_MOST_OPTIMIZERS = 8  # that are remembered, since an inner loop may make one for each step
_RESERVED = ("task", "step", "loss", "grad_norm_sq")


def track(
    model: nn.Module,
    loss_fn: Any = None,
    tasks: Any = None,
    test: Any = None,
    *,
    objective: Any = None,
    name: str | None = None,
    config: Mapping[str, Any] | None = None,
    probe_every: int | None = 100,
    probe_samples: int = 256,
    probe_points: int = 11,
    keep_samples: bool = True,
    stability: bool = False,
    stability_samples: int = 256,
    update_norm: bool = False,
    save_epochs: Sequence[int] = (),
) -> "TrackedRun":
    """Begin a run that follows your own loop. Use it in a `with` block, or call its `finish`.

    Args:
        model, loss_fn, objective: as for `labcore.Hessian`. Only copies of the model are run.
        tasks, test: one iterable of batches for each task, or a single one. `test` may be left out.
        config: your settings. Runs that differ only in its `seed` are compared as one group.
        probe_every: the steps between probes, which are also taken at each task's end. With None
            or 0 they are taken only there.
        probe_samples: the samples that a probe measures on. 0 turns probes off.
        probe_points: the points along each axis of a probe's surface. 0 turns surfaces off.
        keep_samples: whether the run stores some batches, for `open_run` to measure on.
        stability: whether to score `stability_samples` of each task seen in `test` after each of a
            task's first 50 steps, and ever more rarely afterwards.
        update_norm: whether to log how far each step moves the weights, which takes a copy of them.
        save_epochs: the epochs of each task whose weights are kept too. An epoch is as many steps
            as the task's loader has batches.
    """
    every = whole_number("probe_every", probe_every or 0, 0)
    probing = Probing(every, probe_samples, probe_points, bool(stability), stability_samples)
    problem = Problem.of(model, loss_fn, tasks, test, objective)
    observer = Observer(problem, name, config, probing, keep_samples, save_epochs=save_epochs)
    return TrackedRun(observer, every, update_norm)


class TrackedRun(Run):
    """A run that is told of each step and of each task's end."""

    def __init__(self, observer: Observer, probe_every: int, update_norm: bool = False) -> None:
        super().__init__(observer.run, observer.subject)
        self._observer, self._probe_every = observer, probe_every
        self._telemetry, self._steps, self._flush_at = Telemetry(observer.writer), 0, 0.0
        self._parameters: list[Tensor] = []
        self._optimizers: list[Optimizer] = []
        self._wrapper: StepWrapper | None = None
        self._in_wrapper = self._scale_checked = self._unmeasured = self._updates_first = False
        self._task_steps, self._origin_set = 0, False
        self._origin = Origin() if update_norm else None
        self._row: tuple[Values, int] | None = None
        """The last step's values and passes, while they wait for the length of its move."""
        self._logged_norm_sq: Tensor | float | None = None
        self._hooks = ExitStack()
        self._hooks.enter_context(register_optimizer_step_pre_hook(self._before_optimizer))
        self._hooks.enter_context(register_optimizer_step_post_hook(self._after_optimizer))

    def step(self, loss: Tensor | float, /, **series: Tensor | float) -> None:
        """Log one step, after `backward` and before the gradients are cleared.

        With `SAM`, `CFlat` or `CFlatPlusPlus`, call it after their `step`. Keywords are series.
        """
        observer = self._observer
        if self._in_wrapper:
            raise UserError(
                "run.step was called inside the closure, which runs several times a step. Call "
                "it after the optimizer: run.step(optimizer.step(closure))."
            )
        if not observer.in_task:
            observer.start_task()
            self._find_parameters()
            self._set_origin()
        self._measure_step()
        values = {"loss": _number("loss", loss), **self._gradient_values()}
        for name, value in series.items():
            if name in _RESERVED or (name == UPDATE_NORM and self._origin):
                raise UserError(f"Every run has its own '{name}'. Log this under another name.")
            if value is not None:
                values[name] = _number(name, value)
        self._row = values, self._wrapper.passes if self._wrapper else 1
        if not self._origin:
            self._record()
        self._steps, self._task_steps = self._steps + 1, self._task_steps + 1
        self._wrapper, self._unmeasured = None, True
        if self._updates_first:  # otherwise this step's weights are there only at the next call
            self._measure_step()
        if time.monotonic() >= self._flush_at:
            self._flush()

    def end_task(self, accuracy: Sequence[float] | None = None) -> None:
        """Evaluate, probe and save the weights.

        `accuracy` has your own percentage for each task seen, where the largest output is not the
        prediction.
        """
        self._measure_step(probing=False)
        self._flush()
        self._observer.end_task(accuracy)
        self._task_steps, self._origin_set = 0, False
        self._optimizers.clear()

    def finish(self, error: BaseException | None = None) -> None:
        """End the task under way and the run, or with `error` record why the loop stopped."""
        self._hooks.close()
        if not self._observer.open:
            return
        try:
            if error is None and self._observer.in_task:
                self.end_task()
            self._record()
            self._flush()
        except BaseException as later:
            error = error or later
            raise
        finally:
            self._observer.close(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self.finish(None if isinstance(error, SystemExit) and not error.code else error)

    def _measure_step(self, probing: bool = True) -> None:
        """Once for each step, when its update has been made."""
        if not self._unmeasured:
            return
        observer, self._unmeasured = self._observer, False
        if self._origin and self._row:
            with observer.never_failing("A step has no update norm"):
                self._row[0][UPDATE_NORM] = self._origin.distance()
            self._origin_set = False
            self._set_origin()
            self._record()
        if observer.watches(self._task_steps):
            self._flush()
            observer.after_update(self._task_steps)
        if probing and self._probe_every and self._steps % self._probe_every == 0:
            self._flush()
            observer.measure()

    def _set_origin(self) -> None:
        if self._origin and not self._origin_set:
            with self._observer.never_failing("A step has no update norm"):
                self._origin.set(p for p in self._observer.model.parameters() if p.requires_grad)
            self._origin_set = True

    def _record(self) -> None:
        row, self._row = self._row, None
        try:
            if row:
                self._telemetry.record(*row, images=0)
        except Exception as error:  # it writes when the series change
            self._observer.warn(f"The log could not be written: {error}")

    def _flush(self) -> None:
        with self._observer.never_failing("The log could not be written"):
            self._telemetry.flush()
            self._observer.report()
        self._find_parameters()  # the model may have grown
        self._flush_at = time.monotonic() + _FLUSH_SECONDS

    def _find_parameters(self) -> None:
        """Those that this task's optimizers hold, since nothing clears the others' gradients."""
        own: list[Tensor] = list(self._observer.model.parameters())
        held = {id(p) for each in self._optimizers for g in each.param_groups for p in g["params"]}
        self._parameters = [p for p in own if id(p) in held] or own

    def _gradients(self) -> list[Tensor]:
        return [g for p in self._parameters if p.requires_grad and (g := p.grad) is not None]

    def _gradient_values(self) -> Values:
        if self._wrapper:  # whose `.grad` is not the loss's gradient
            return self._wrapper.telemetry()
        if not (gradients := self._gradients()):
            self._observer.warn(
                "A step has no gradient norm, since the model had no gradients. Call run.step "
                "after backward and before zero_grad."
            )
            return {}
        self._logged_norm_sq = _squared_norm(gradients)
        return {"grad_norm_sq": self._logged_norm_sq}

    def _check_scale(self, logged: float, optimizer: Optimizer) -> None:
        """Once, that the gradient which the optimizer takes is the one that was logged."""
        taken = float(_squared_norm(gradients)) if (gradients := self._gradients()) else 0.0
        if (scale := getattr(optimizer, "grad_scale", None)) is not None:
            taken /= float(scale) ** 2  # a fused optimizer unscales by itself
        self._scale_checked = taken > 0 and math.isfinite(logged)
        # If the loop logs after its optimizer, this is the next step's gradient, of a like size.
        if self._scale_checked and logged > _SCALED**2 * taken:
            self._observer.warn(
                f"The logged gradient norm is {math.sqrt(logged / taken):,.0f} times that which "
                "the optimizer took. With a GradScaler, call run.step after scaler.step."
            )

    def _is_ours(self, optimizer: Optimizer) -> bool:
        return isinstance(optimizer, StepWrapper) and optimizer.trains(self._observer.model)

    def _before_optimizer(self, optimizer: Optimizer, *_: Any) -> None:
        self._in_wrapper = self._in_wrapper or self._is_ours(optimizer)
        if not self._scale_checked and self._logged_norm_sq is not None:
            self._check_scale(float(self._logged_norm_sq), optimizer)
        if not self._task_steps and (self._updates_first or not self._steps):
            self._set_origin()
            self._observer.before_update()
        if optimizer not in self._optimizers:
            self._optimizers = [*self._optimizers[-_MOST_OPTIMIZERS:], optimizer]
            self._find_parameters()

    def _after_optimizer(self, optimizer: Optimizer, *_: Any) -> None:
        self._updates_first |= self._steps == 0
        if self._in_wrapper and isinstance(optimizer, StepWrapper):
            self._in_wrapper, self._wrapper = False, optimizer


def _number(name: str, value: Any) -> Tensor | float:
    """A tensor on a GPU stays there, so that logging it does not wait for the device."""
    try:
        if not isinstance(value, Tensor):
            return math.fsum([value])  # unlike float(), it takes no text
        return value.item() if value.is_cpu else value.detach().reshape(()).float()
    except (TypeError, ValueError, RuntimeError):
        kind = list(value.shape) if hasattr(value, "shape") else type(value).__name__
        raise UserError(f"'{name}' must be one number, not {kind}.") from None


def _squared_norm(gradients: list[Tensor]) -> Tensor | float:
    try:
        if all(g.is_cpu and g.dtype.itemsize >= 4 for g in gradients):
            # Several times as quick as torch's norms, which is felt beside an MLP's step.
            return sum(flat.dot(flat).item() for flat in map(Tensor.ravel, gradients))
    except RuntimeError:  # a sparse gradient
        pass
    dense = [g.coalesce().values() if g.is_sparse else g for g in gradients]
    return nn.utils.get_total_norm([g.detach().float() for g in dense]).square()
