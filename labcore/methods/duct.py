import math
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional as F
from torch.optim import Optimizer

from labcore.config.experiment import Experiment
from labcore.data.scenarios import Curriculum
from labcore.methods.base import Context, MakeOptimizer, Method, Objective, Phase, settings_of
from labcore.methods.objectives import one_part
from labcore.methods.parts.halving import in_batches_that_fit
from labcore.methods.parts.merging import (
    State,
    distance,
    state_of,
    transport_plan,
    with_task_vector,
)
from labcore.models.backbones.pretrained import PretrainedSettings
from labcore.models.cosine_heads import DomainNetwork
from labcore.models.network import Network, evaluating, is_pretrained
from labcore.registry import register
from labcore.settings import Choice, setting

_RETRAIN = "retrain head"
_PRETRAINED_RATE = 0.01
_REPORTED_CLASSES = 20


class DUCTSettings(Choice):
    alpha_backbone: float = setting(
        0.25,
        "α_φ, the share of each domain's task vector that the backbone keeps.",
        ge=0,
        le=1,
        label="Backbone merge α",
    )
    alpha_head: float = setting(
        0.25,
        "α_W, the share of an old block that the transported new block replaces.",
        ge=0,
        le=1,
        label="Head merge α",
    )
    backbone_rate: Annotated[float, Field(gt=0, le=100)] | None = setting(
        None,
        "The backbone's learning rate, as a multiple of optimizer.lr. By default 0.01 if it is "
        "pretrained, and otherwise 1.",
        advanced=True,
    )
    retrain_length: float = setting(
        0.33,
        "The epochs of retraining the new block, as a multiple of the task's, rounded up. "
        "0 skips it.",
        advanced=True,
        ge=0,
        le=100,
    )
    sigma: float = setting(
        1.0,
        "σ, the learnt factor from cosines to logits, at each domain's start.",
        advanced=True,
        ge=0.01,
        le=1000,
        label="Scale σ",
    )
    similarity: bool = setting(
        False,
        "Weigh each task vector by Sim, the mean cosine between the class centres before and "
        "after training. The authors' code does not.",
        advanced=True,
    )
    cost: Literal["distance", "squared"] = setting(
        "distance",
        "The transport's cost between class centres. The authors' code has the distance.",
        advanced=True,
    )
    regulariser: float = setting(
        0.01,
        "The weight of the plan's entropy. A larger one spreads a class over more classes.",
        advanced=True,
        ge=1e-4,
        le=1e6,
    )
    rescale: bool = setting(
        False,
        "Multiply the plan by the number of classes, so that a transported vector is a weighted "
        "mean. In the authors' code it is that many times shorter.",
        advanced=True,
        label="Rescale the plan",
    )


@register(
    "method",
    "duct",
    label="DUCT",
    family="Merging",
    description="For domains of the same classes: merges a backbone tuned on each, and carries the "
    "new domain's classifier over to the old ones. It keeps no samples.",
    citation="Zhou et al. 2025, arXiv:2410.00911",
    settings=DUCTSettings,
    order=33,
)
class DUCT(Method):
    """Domain t tunes φ_t from φ₀ with a new block W_t, and φ = φ₀ + α_φ·Σ_k Sim_k·(φ_k − φ₀).

    W_t is retrained on φ. Then each old W_o ← (1 − α_W)·W_o + α_W·ΠᵀW_t, where Π is the transport
    plan from t's class centres to o's, both under φ₀.
    """

    settings: DUCTSettings
    loss_parts = ("stream",)
    model: DomainNetwork
    published_steps = ("plain", "cflat", "cflat++")
    classifier = "cosine head of the merged network"
    fixed_in_run = ("similarity",)
    fixed_in_task = ("sigma", "retrain_length", "alpha_backbone")

    def __init__(self, settings: DUCTSettings, context: Context, model: Network) -> None:
        shape = {"name": "domain-blocks", "domains": context.stream.tasks, "seen": 1}
        network = DomainNetwork({**model.spec, "network": shape}, model.backbone)
        super().__init__(settings, context, network.to(context.stream.device))
        self.pretrained = is_pretrained(model.backbone)
        own = model.backbone.named_parameters(prefix="backbone")
        self.always_fixed = [name for name, parameter in own if not parameter.requires_grad]
        self.origin: State = {}
        self.merged: State = {}
        """φ, while the network's own backbone is away being tuned."""
        self.weight_sum = 0.0
        self.centres: list[Tensor] = []
        self.report: dict[str, Any] = {}
        self._train_blocks(range(1))

    @classmethod
    def refusal(cls, experiment: Experiment, curriculum: Curriculum) -> str | None:
        if not curriculum.shares_classes:
            return (
                "duct needs every task to have the same classes, and the "
                f"{experiment.data.scenario} scenario brings new ones. Set data.scenario to "
                "domain, rotated or permuted."
            )
        if isinstance(experiment.model, PretrainedSettings) and experiment.model.freeze:
            return "duct tunes the backbone on each domain. Set model.freeze = false."
        return None

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        settings, epochs = settings_of(experiment, DUCTSettings), experiment.train.epochs
        forwards = math.ceil(settings.retrain_length * epochs) + 1 + settings.similarity
        return 1 + 0.4 * forwards / epochs

    def phases(self, task: int) -> list[Phase]:
        (main,) = super().phases(task)
        epochs = math.ceil(self.settings.retrain_length * main.epochs)
        if self._makes_origin(task) or not epochs:
            return [main]
        return [main, Phase(main.ids, epochs, _RETRAIN)]

    def begin_task(self) -> None:
        backbone = self.model.backbone
        self.model.see(self.task)
        torch.nn.init.constant_(self.model.head.sigma, self.settings.sigma)
        if self._makes_origin(self.task):
            self.context.note(
                "DUCT is meant for a pretrained backbone. This one is not, so φ₀ is the backbone "
                "after task 1: Flatlab's choice, not the paper's."
            )
            return
        self.merged = state_of(backbone)
        self.origin = self.origin or self.merged
        backbone.load_state_dict(self.origin)
        self.centres.append(self.class_centres())

    def begin_phase(self) -> None:
        self._train_blocks(range(self.task - 1, self.task), backbone=self.phase != _RETRAIN)

    def make_optimizer(self, parameters: list[Tensor], usual: MakeOptimizer) -> Optimizer:
        rate = self.settings.backbone_rate or (_PRETRAINED_RATE if self.pretrained else 1.0)
        backbone, head = (
            [parameter for parameter in part.parameters() if parameter.requires_grad]
            for part in (self.model.backbone, self.model.head)
        )
        scale = 1.0 if self._makes_origin(self.task) else rate
        groups = [{"params": backbone, "lr_scale": scale}, {"params": head}]
        return usual(groups if backbone else head)

    def prepare(self, ids: np.ndarray) -> Objective:
        batch, loss, model = self.batch(ids), self.loss(), self.model
        fixed = model.backbone(batch.x) if self.phase == _RETRAIN else None

        def objective() -> Tensor:
            features = model.backbone(batch.x) if fixed is None else fixed
            return loss(model.head.block_logits(features, self.task), batch.y)

        return one_part("stream", objective)

    def end_phase(self) -> None:
        backbone = self.model.backbone
        if self._makes_origin(self.task):
            self.origin = state_of(backbone)
            self.centres.append(self.class_centres())
            self.report = {"task_vector": 0.0, "merged_vector": 0.0}
        elif self.phase != _RETRAIN:
            self.report = {"task_vector": distance(backbone, self.origin)}
            weight = self.settings.alpha_backbone
            if self.settings.similarity:
                cosines = F.cosine_similarity(self.centres[-1], self.class_centres())
                self.report["similarity"] = max(cosines.mean().item(), 0.0)
                weight *= self.report["similarity"]
            backbone.load_state_dict(self._merged_with(weight))
            self.merged, self.weight_sum = {}, self.weight_sum + weight
            self.report["merged_vector"] = distance(backbone, self.origin)

    @torch.no_grad()
    def end_task(self) -> dict[str, Any]:
        settings, blocks, classes = self.settings, self.model.head.blocks, self.stream.classes
        new, plans = blocks[self.task - 1], []
        for old, centres in zip(blocks, self.centres[:-1], strict=False):
            cost = torch.cdist(self.centres[-1].cpu().double(), centres.cpu().double())
            plan = transport_plan(cost ** (1 + (settings.cost == "squared")), settings.regulariser)
            carried = plan.T.to(new) @ new
            old.lerp_(carried * classes if settings.rescale else carried, settings.alpha_head)
            plans.append(plan)
        self._train_blocks(range(self.task))  # so that analyses measure all that predicts
        return self.report | {"sigma": self.model.head.sigma.abs().item()} | _summary(plans)

    @classmethod
    def landscape_caveat(cls, experiment: Experiment) -> str:
        return "Within a task this is the tuned backbone, while the run predicts by the merged one."

    def predict(self, x: Tensor) -> Tensor:
        """While the backbone is being tuned, by what merging it now would give, with Sim = 1."""
        if not self.merged:
            return self.model(x)
        state = self._merged_with(self.settings.alpha_backbone)
        return self.model.head(functional_call(self.model.backbone, state, x, tie_weights=False))

    def _makes_origin(self, task: int) -> bool:
        return task == 1 and not self.pretrained

    def _merged_with(self, weight: float) -> State:
        tuned = self.model.backbone
        return with_task_vector(self.merged, self.origin, tuned, weight, self.weight_sum)

    def _train_blocks(self, blocks: range, backbone: bool = True) -> None:
        others = [f"head.blocks.{b}" for b in range(self.stream.tasks) if b not in blocks]
        self.model.freeze([*others, *(self.always_fixed if backbone else ["backbone"])])

    @torch.no_grad()
    def class_centres(self) -> Tensor:
        """Each class's mean features in this domain. A class that it lacks gets the mean of all."""
        train = self.stream.train
        ids = np.random.default_rng(0).permutation(train.ids(self.task))  # as batches in training

        def add_up(size: int) -> Tensor:
            sums = torch.zeros(self.stream.classes, self.model.backbone.width, dtype=torch.float64)
            for batch in train.batches(ids, size):
                sums.index_add_(0, batch.y.cpu(), self.model.backbone(batch.x).cpu().double())
            return sums

        with evaluating(self.model):
            sums = in_batches_that_fit(self, add_up)
        counts = torch.from_numpy(np.bincount(train.labels[ids], minlength=len(sums)))[:, None]
        centres = torch.where(counts > 0, sums / counts, sums.sum(0) / len(ids))
        return centres.float().to(self.stream.device)


def _summary(plans: list[Tensor]) -> dict[str, Any]:
    """Each plan's mass on its diagonal, and the first classes of the plan that has the least."""
    if not plans:
        return {}
    kept = [plan.trace().item() for plan in plans]
    old = int(np.argmin(kept))
    shares = len(plans[old]) * plans[old][:_REPORTED_CLASSES, :_REPORTED_CLASSES]
    return {"same_class": kept, "plan_to": old + 1, "plan": shares.round(decimals=4).tolist()}
