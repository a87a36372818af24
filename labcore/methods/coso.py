from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from labcore.config.experiment import Experiment
from labcore.methods.base import (
    Context,
    MakeOptimizer,
    Method,
    Objective,
    Phase,
    Reads,
    settings_of,
)
from labcore.methods.objectives import one_part
from labcore.methods.parts.layer_inputs import matrix_layers
from labcore.methods.parts.low_rank import (
    SubspaceAdam,
    as_matrix,
    as_weight,
    left_svd,
    principal,
    sketched,
)
from labcore.models.network import Network, layers_with_running_statistics
from labcore.models.weights import Weights
from labcore.registry import register
from labcore.settings import Choice, setting

# A singular value of G′ below this share of ‖G‖ is rounding, and its vector may lie within M.
_ROUNDING = 1e-5


class CoSOSettings(Choice):
    lr: float = setting(
        3e-4,
        "η, Adam's rate in the subspace. It replaces optimizer.lr: of the experiment's optimizer, "
        "only the schedule applies. 0 freezes the backbone, so that the heads alone train.",
        ge=0,
        le=1e30,
        label="Subspace learning rate",
    )
    head_lr: float = setting(
        5e-3, "Adam's rate for the task's head.", ge=1e-12, le=1e30, label="Head's learning rate"
    )
    rank: int = setting(
        15, "r₁, the directions in which a layer moves at a time.", ge=1, le=16_384, label="Rank r₁"
    )
    history: Literal["sketch", "last", "none"] = setting(
        "sketch",
        "Where the old tasks' protected directions come from. sketch: all their gradients, by "
        "Frequent Directions. The ablations are last (no sketch): the gradient of each task's last "
        "SVD; and none (no orthogonality).",
    )
    sketch_rank: int = setting(
        100, "r₂, the sketch's columns.", advanced=True, ge=1, le=16_384, label="Sketch's rank r₂"
    )
    interval: int = setting(
        10,
        "K, the steps from one SVD to the next. 1 follows the gradient best, and is slowest.",
        advanced=True,
        ge=1,
        le=1_000_000,
        label="SVD interval K",
    )
    threshold: float = setting(
        0.98,
        "The sketch's leading directions join the history while their share of its energy stays "
        "below this. Larger forgets less, and leaves fewer directions to learn in.",
        advanced=True,
        gt=0,
        le=1,
        label="Energy threshold",
    )
    side: Literal["output", "input"] = setting(
        "output",
        "Whether subspaces lie among a layer's outputs, as published, or its inputs, as in GPM.",
        advanced=True,
    )
    layers: Literal["attention", "all"] = setting(
        "attention",
        "The weights that train in a transformer: the attention output projections, or those of "
        "every linear and convolutional layer, as in any other model.",
        advanced=True,
    )
    temperature: float = setting(
        3.0, "Divides the logits in the training loss.", advanced=True, ge=1e-3, le=1000
    )


@register(
    "method",
    "coso",
    label="CoSO",
    family="Projection",
    description="Low-rank updates at right angles to the old tasks' gradients, with a head for "
    "each task. It keeps no samples, and brings its own Adam and learning rates.",
    citation="Cheng et al. 2025, arXiv:2505.11816",
    settings=CoSOSettings,
    order=32,
)
class CoSO(Method):
    """G′ = G − MMᵀG. Every K steps, P ← the top r₁ left singular vectors of G′, and the sketch S
    takes in G′. Adam moves W within P. At a task's end, S's leading directions join the history M.
    """

    settings: CoSOSettings
    loss_parts = ("stream",)
    removed: Tensor | float
    own_optimizer = "Adam"
    rate_keys = ("method.lr", "method.head_lr")
    built_from = ("side", "layers")
    fixed_in_task = ("rank", "history", "sketch_rank")

    def __init__(self, settings: CoSOSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        trained = self._choose_weights()
        backbone = model.backbone.named_parameters(prefix="backbone")
        model.freeze(name for name, parameter in backbone if parameter not in trained)
        self.history = {
            name: as_matrix(W, settings.side).detach()[:, :0].clone() for name, W in self._weights()
        }
        self._forget_task()

    @classmethod
    def fork_refusal(cls, before: Experiment, after: Experiment) -> str | None:
        if bool(settings_of(before, CoSOSettings).lr) != bool(settings_of(after, CoSOSettings).lr):
            return (
                "method.lr = 0 freezes the backbone from the start, so a fork cannot change it to "
                "or from 0. Train a new run."
            )
        schedule = {"schedule", "milestones", "first_milestones", "gamma"}
        old, new = (each.optimizer.model_dump(exclude=schedule) for each in (before, after))
        if old == new:
            return None
        return (
            "CoSO trains with its own Adam, and takes only the schedule from the optimizer. "
            "Change method.lr or method.head_lr instead."
        )

    @classmethod
    def reads_in(cls, experiment: Experiment) -> Reads:
        return "tokens" if settings_of(experiment, CoSOSettings).lr else "features"

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        """Counts the SVDs, or the way back through a backbone that would otherwise be frozen."""
        return 2.5 if settings_of(experiment, CoSOSettings).lr else 1.0

    def begin_task(self) -> None:
        if self.task == 1:
            self.context.note(
                f"CoSO trains with its own Adam, at method.lr = {self.settings.lr:g} and "
                f"method.head_lr = {self.settings.head_lr:g}. Of the experiment's optimizer, only "
                "the schedule applies."
            )
        if self.task == 2 or not self.history:  # no subspace can protect running statistics
            running = layers_with_running_statistics(self.model)
            self.model.freeze(dict.fromkeys([*self.model.frozen, *running]))

    @classmethod
    def passes_alone(cls, experiment: Experiment, task: int) -> bool:
        return task == 1  # later, BatchNorm is held still

    def phases(self, task: int) -> list[Phase]:
        rate = {"lr": self.settings.head_lr}
        return [Phase(self.stream.train.ids(task), self.epochs(task), optimizer=rate)]

    def make_optimizer(self, parameters: list[Tensor], usual: MakeOptimizer) -> Optimizer:
        settings, names = self.settings, {W: name for name, W in self._weights()}
        groups = [
            {"params": list(names), "lr_scale": settings.lr / settings.head_lr},
            {"params": list(self.model.head.parameters())},
        ]
        return SubspaceAdam(groups, lambda W: self.subspaces.get(names.get(W, "")), settings.side)

    def prepare(self, ids: np.ndarray) -> Objective:
        """Other tasks' rows of the head get no gradient, so a fresh Adam leaves them alone."""
        batch = self.batch(ids)
        loss = self.stream.loss(self.stream.seen(self.task), task_aware=True)
        T = self.settings.temperature
        return one_part("stream", lambda: loss(self.model(batch.x) / T, batch.y))

    def transform_gradient(self, gradient: Tensor) -> Tensor:
        weights, side = Weights(self.model.parameters()), self.settings.side
        pieces = dict(zip(weights.parameters, weights.split(gradient), strict=True))
        whole = removed = gradient.new_zeros(())
        for name, W in self._weights():
            G, M = as_matrix(pieces[W], side), self.history[name]
            within, energy = M.T @ G, G.square().sum()
            G = G - M @ within
            if self.steps % self.settings.interval == 0:
                self._refresh(name, G, noise=_ROUNDING * energy.sqrt())
            pieces[W] = as_weight(G, side, W)
            whole, removed = whole + energy, removed + within.square().sum()
        self.steps += 1
        self.removed = removed / whole.clamp(min=torch.finfo(whole.dtype).tiny)
        return weights.join(list(pieces.values()))

    def telemetry(self) -> dict[str, Tensor | float]:
        return {"subspace/removed": self.removed} if self.history else {}

    def end_task(self) -> dict[str, Any]:
        report = {}
        for name, M in self.history.items():
            new, shares = M[:, :0], M.new_zeros(0)
            if name in self.sketches:
                new, shares = principal(self.sketches[name], self.settings.threshold)
                new = _outside(M, new[:, : len(M) - M.shape[1]])
                new = torch.linalg.qr(new.cpu()).Q.to(M.device)  # older torch has no QR on mps
            self.history[name] = torch.cat([M, new], dim=1).contiguous()
            report[name] = {
                "rank": self.history[name].shape[1],
                "added": new.shape[1],
                "dimension": len(M),
                "spectrum": [float(f"{share:.4g}") for share in shares.tolist()],
            }
        self._forget_task()
        return {"subspaces": report}

    def _refresh(self, name: str, G: Tensor, noise: Tensor) -> None:
        settings = self.settings
        U, values = left_svd(G)
        # Adam would scale rounding up to a full step, so such columns of P are zero.
        real = values > noise
        values = values * real
        P = (U * real)[:, : settings.rank]
        self.subspaces[name] = _outside(self.history[name], P).contiguous()
        if settings.history != "none":
            r2 = settings.sketch_rank
            self.sketches[name] = (
                sketched(self.sketches.get(name), U, values, r2)
                if settings.history == "sketch"
                else (U * values)[:, :r2]
            ).contiguous()

    def _forget_task(self) -> None:
        self.subspaces: dict[str, Tensor] = {}
        self.sketches: dict[str, Tensor] = {}
        self.steps = 0
        self.removed = 0.0

    def _choose_weights(self) -> set[Tensor]:
        if not self.settings.lr:
            return set()
        self.model.thaw()
        backbone = self.model.backbone
        attention = backbone.attention_outputs() if self.settings.layers == "attention" else []
        return {layer.weight for layer in attention or matrix_layers(backbone).values()}

    def _weights(self) -> list[tuple[str, Tensor]]:
        """The weights that move in subspaces, with their layers' names."""
        layers = matrix_layers(self.model).items()
        return [(name, layer.weight) for name, layer in layers if layer is not self.model.head]


def _outside(M: Tensor, vectors: Tensor) -> Tensor:
    return vectors - M @ (M.T @ vectors)
