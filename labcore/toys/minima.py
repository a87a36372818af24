"""The step rules on a made-up loss in the plane: a shallow bowl with Gaussian wells in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from labcore import registry
from labcore.figures.scales import Array
from labcore.models.weights import Weights
from labcore.registry.settings import validate
from labcore.steps.passes import Gradients, Passes
from labcore.steps.plain import Place

STEPS = 200
HALF_WIDTH, HALF_HEIGHT = 4.0, 2.5
FLOOR = 1.8
BOWL = 0.08
WELLS = (
    # x, y, width, depth. The first is the flat one, and the middle of the bowl.
    (1.8, 0.9, 1.2, 1.6),
    (-2.2, -1.1, 0.22, 1.0),
    (-0.5, -0.5, 0.2, 1.0),
    (-1.7, 1.1, 0.22, 1.1),
    (1.3, -1.5, 0.2, 1.0),
)
_TABLE = torch.tensor(WELLS, dtype=torch.float64, device="cpu")
_CENTRES, _FALLS, _DEPTHS = _TABLE[:, :2], -0.5 / _TABLE[:, 2].square(), _TABLE[:, 3]
_AT_REST = 1e-3
_LAST_STEPS = 10


def _loss(w: Tensor) -> Tensor:
    squared = (w.unsqueeze(-2) - _CENTRES).square().sum(-1)
    return FLOOR + BOWL * squared[..., 0] - (squared * _FALLS).exp() @ _DEPTHS


def loss_at(points: Array) -> Array:
    """`points` is (…, 2)."""
    return _loss(_TABLE.new_tensor(points)).numpy()


def top_eigenvalue(point: Array) -> float:
    hessian = torch.autograd.functional.hessian(_loss, _TABLE.new_tensor(point))
    return float(torch.linalg.eigvalsh(hessian)[-1])


@dataclass(frozen=True)
class Walk:
    path: Array
    """w at the start and after each step: (step, 2)."""
    passes: Array
    """The gradients that each step took."""

    def until(self, step: int) -> "Walk":
        return Walk(self.path[: step + 1], self.passes[:step])

    @property
    def firing_rate(self) -> float:
        return float((self.passes > 1).mean())

    @property
    def on_the_map(self) -> bool:
        return bool((np.abs(self.path[-1]) <= (HALF_WIDTH, HALF_HEIGHT)).all())

    @property
    def stride(self) -> float:
        """The longest of its last steps."""
        return float(self._last_moves().max())

    @property
    def at_rest(self) -> bool:
        return self.stride < _AT_REST

    @property
    def swinging(self) -> bool:
        """Whether its last steps mostly undid each other."""
        last = self.path[-_LAST_STEPS - 1 :]
        return bool(np.linalg.norm(last[-1] - last[0]) < self._last_moves().sum() / 2)

    def _last_moves(self) -> Array:
        return np.linalg.norm(np.diff(self.path[-_LAST_STEPS - 1 :], axis=0), axis=1)


def walk(
    step: str, keys: Mapping[str, Any], start: tuple[float, float], lr: float, steps: int = STEPS
) -> Walk:
    """Gradient descent by the registered `step`, which takes those of `keys` that it knows."""
    declaration = registry.get("step", step)
    own = {key: value for key, value in keys.items() if key in declaration.settings.model_fields}
    rule = declaration.target(validate(declaration.settings, {"name": step, **own}))
    w = _TABLE.new_tensor(start).requires_grad_()
    weights = Weights([w])

    def evaluate() -> tuple[Tensor, Gradients]:
        loss = _loss(w)
        return loss.detach(), torch.autograd.grad(loss, w)

    path, counts = [weights.read()], []
    for done in range(steps):
        with Passes(weights, [], evaluate) as passes:
            gradient = rule.gradient(passes, Place(step=done, steps=steps))
        path.append(path[-1] - lr * gradient)
        weights.write(path[-1])
        counts.append(passes.count)
    return Walk(torch.stack(path).numpy(), np.array(counts, dtype=float))
