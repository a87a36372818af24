"""torch's optimizers with their arithmetic and state, but without its hooks and its compiler.

torch wraps an optimizer's methods so that `torch.compile` passes them by, and the first call of any
imports `torch._dynamo`, which takes as long as importing torch. No optimizer of a run is compiled.
"""

from collections.abc import Callable
from inspect import unwrap
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim import Optimizer


def _bare(step: Callable[..., Any]) -> Any:
    bare: Any = torch.no_grad()(unwrap(step))
    bare.hooked = True  # or torch wraps it in hooks and a profiler
    return bare


class Lean(Optimizer):
    graphable: ClassVar[bool] = False
    """Whether a graph can replay its step, with each group's rate in a tensor."""
    graph_options: ClassVar[dict[str, Any]] = {}
    """What each group then needs."""

    add_param_group = unwrap(Optimizer.add_param_group)
    state_dict = unwrap(Optimizer.state_dict)
    load_state_dict = unwrap(Optimizer.load_state_dict)


class LeanAdam(Lean, torch.optim.Adam):
    graphable = True
    graph_options: ClassVar[dict[str, Any]] = {"fused": True, "capturable": True}
    step = _bare(torch.optim.Adam.step)


class LeanAdamW(LeanAdam, torch.optim.AdamW):
    graphable = True


class LeanRMSprop(Lean, torch.optim.RMSprop):
    step = _bare(torch.optim.RMSprop.step)


class LeanSGD(Lean, torch.optim.SGD):
    """For dense gradients, with no dampening. torch's own costs a small network a tenth more."""

    graphable = True

    def __init__(
        self,
        parameters: list[Any],
        lr: float,
        momentum: float,
        weight_decay: float,
        nesterov: bool = False,
    ) -> None:
        super().__init__(parameters, lr, momentum, weight_decay=weight_decay, nesterov=nesterov)

    @_bare
    def step(self, closure: None = None) -> None:
        self.descend()

    @torch.no_grad()
    def descend(self) -> list[tuple[list[Tensor], float | Tensor]]:
        """Take a step. Gives what each group moved against, and at which rate."""
        made = []
        for group in self.param_groups:
            if not (parameters := [p for p in group["params"] if p.grad is not None]):
                continue
            moves: Any = [parameter.grad for parameter in parameters]
            if group["weight_decay"]:
                moves = torch._foreach_add(moves, parameters, alpha=group["weight_decay"])
            if momentum := group["momentum"]:
                velocities = self._velocities(parameters, moves, momentum)
                if group["nesterov"]:
                    moves = torch._foreach_add(moves, velocities, alpha=momentum)
                else:
                    moves = velocities
            _descend(parameters, moves, group["lr"])
            made.append((moves, group["lr"]))
        return made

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


def _descend(parameters: list[Any], moves: list[Any], rate: float | Tensor) -> None:
    if not isinstance(rate, Tensor):
        torch._foreach_add_(parameters, moves, alpha=-rate)
        return
    # This kernel reads the rate on the device, and rounds once, as the line above does.
    torch._fused_sgd_(
        parameters,
        moves,
        [],
        lr=rate,
        weight_decay=0.0,
        momentum=0.0,
        dampening=0.0,
        nesterov=False,
        maximize=False,
        is_first_step=False,
    )
