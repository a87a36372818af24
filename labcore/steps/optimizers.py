"""The steps as torch optimizers, for training loops outside Flatlab."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from labcore import registry
from labcore.errors import UserError
from labcore.models.weights import Weights
from labcore.registry.settings import validate
from labcore.steps.closures import differentiable_gradients_of, gradients_of
from labcore.steps.passes import Passes
from labcore.steps.plain import Place


class _Cover(Optimizer):
    """Shares its groups and state with the wrapped optimizer, so schedulers work on either."""

    def __init__(self, optimizer: Optimizer, model: nn.Module, name: str, **keys: Any) -> None:
        if not isinstance(optimizer, Optimizer) or not isinstance(model, nn.Module):
            raise UserError(
                f"{type(self).__name__} takes an optimizer and its model, as in "
                f"{type(self).__name__}(torch.optim.SGD(model.parameters(), lr=0.1), model)."
            )
        if isinstance(optimizer, torch.optim.LBFGS | torch.optim.SparseAdam):
            raise UserError(
                f"{type(self).__name__} hands its optimizer one dense gradient a step, which "
                f"{type(optimizer).__name__} cannot use. Wrap SGD, Adam or the like."
            )
        if lab_only := sorted(keys.keys() & {"from_task", "rho_min"}):
            raise UserError(
                f"{lab_only[0]} needs the tasks and schedule of an experiment, which "
                f"{type(self).__name__} does not know. Leave it out, or use labcore.train."
            )
        declaration = registry.get("step", name)
        self._rule = declaration.target(validate(declaration.settings, {"name": name, **keys}))
        self._optimizer, self._model = optimizer, model
        super().__init__(optimizer.param_groups, optimizer.defaults)
        self._share()
        optimizer.register_load_state_dict_post_hook(self._share)

    def _share(self, *_: object) -> None:
        """Loading a state replaces the wrapped optimizer's groups."""
        self.param_groups, self.state = self._optimizer.param_groups, self._optimizer.state

    def __getstate__(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("_rule", "_optimizer", "_model")}
        return {**super().__getstate__(), **own}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """`closure` runs forward and backward and returns the loss. Gives the unperturbed loss."""
        if closure is None:
            raise UserError(
                f"{type(self).__name__}.step needs a closure that zeroes the gradients, computes "
                "the loss, calls backward and returns the loss."
            )
        weights = Weights(p for group in self.param_groups for p in group["params"])
        if not weights.parameters:
            raise UserError("No parameter of the optimizer requires a gradient. Unfreeze one.")

        place, with_graph = Place(), None
        evaluate = partial(gradients_of, closure, weights.parameters)
        if self._rule.uses_hessian(place):
            with_graph = partial(differentiable_gradients_of, closure, weights.parameters)
        with Passes(weights, list(self._model.buffers()), evaluate, None, with_graph) as passes:
            passes.assign(self._rule.gradient(passes, place))
        self._optimizer.step()
        torch.clear_autocast_cache()
        return passes.loss

    def state_dict(self) -> dict[str, Any]:
        return {**self._optimizer.state_dict(), "step_rule": self._rule.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._optimizer.load_state_dict({k: v for k, v in state_dict.items() if k != "step_rule"})
        if state_dict.get("step_rule"):
            self._rule.load_state_dict(state_dict["step_rule"])
        self._share()


class SAM(_Cover):
    """Sharpness-aware minimisation around a torch optimizer."""

    def __init__(
        self, optimizer: Optimizer, model: nn.Module, rho: float = 0.05, *, adaptive: bool = False
    ) -> None:
        super().__init__(optimizer, model, "sam", rho=rho, adaptive=adaptive)


class CFlat(_Cover):
    """C-Flat around a torch optimizer. `lam = 0` is SAM."""

    def __init__(
        self,
        optimizer: Optimizer,
        model: nn.Module,
        rho: float = 0.05,
        lam: float = 0.2,
        *,
        curvature: str = "finite-difference",
    ) -> None:
        super().__init__(optimizer, model, "cflat", rho=rho, lam=lam, curvature=curvature)


class CFlatPlusPlus(_Cover):
    """C-Flat on the steps where the gate fires. `gate` takes `A`, `k`, `i0`, `eta0`, `squared`."""

    def __init__(
        self,
        optimizer: Optimizer,
        model: nn.Module,
        rho: float = 0.05,
        lam: float = 0.2,
        *,
        curvature: str = "finite-difference",
        **gate: Any,
    ) -> None:
        super().__init__(optimizer, model, "cflat++", rho=rho, lam=lam, curvature=curvature, **gate)

    @property
    def fired(self) -> bool:
        """Whether the last step was a C-Flat step."""
        return self._rule.fired

    def begin_task(self) -> None:
        """Restart the gate, as the paper does for each task."""
        self._rule.begin_task()
