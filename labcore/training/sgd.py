"""torch's SGD without the bookkeeping around it, which costs a small network a tenth of a step."""

from typing import Any

import torch
from torch import Tensor


class LeanSGD(torch.optim.SGD):
    """The same arithmetic and state, for dense gradients, with no dampening, Nesterov or hooks."""

    def __init__(
        self, parameters: list[Any], lr: float, momentum: float, weight_decay: float
    ) -> None:
        super().__init__(parameters, lr, momentum=momentum, weight_decay=weight_decay)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if not (parameters := [p for p in group["params"] if p.grad is not None]):
                continue
            moves: Any = [parameter.grad for parameter in parameters]
            if group["weight_decay"]:
                moves = torch._foreach_add(moves, parameters, alpha=group["weight_decay"])
            if group["momentum"]:
                moves = self._velocities(parameters, moves, group["momentum"])
            torch._foreach_add_(parameters, moves, alpha=-group["lr"])

    step.hooked = True  # type: ignore[attr-defined]  # or torch wraps it in hooks and a profiler

    def _velocities(
        self, parameters: list[Tensor], gradients: list[Tensor], momentum: float
    ) -> list[Tensor]:
        states = [self.state[parameter] for parameter in parameters]
        moving, pushes = [], []
        for state, gradient in zip(states, gradients, strict=True):
            if (velocity := state.get("momentum_buffer")) is None:
                state["momentum_buffer"] = gradient.clone()
            else:
                moving.append(velocity)
                pushes.append(gradient)
        if moving:
            torch._foreach_mul_(moving, momentum)
            torch._foreach_add_(moving, pushes)
        return [state["momentum_buffer"] for state in states]
