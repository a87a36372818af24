from functools import partial
from typing import Any

import torch
from torch.nn import functional as F

from labcore.config.experiment import Experiment
from labcore.data.stream import Batch
from labcore.methods.base import Context
from labcore.methods.dark_replay import DarkReplay, DarkReplaySettings
from labcore.methods.parts.gradients import fisher_diagonal
from labcore.methods.parts.importance import AUTO_HELP, SampleCount, measure_importance
from labcore.methods.parts.trial_passes import leaving_no_trace
from labcore.models.network import Network
from labcore.models.weights import Weights
from labcore.randomness import Purpose, torch_seeded
from labcore.registry import register
from labcore.settings import setting

FISHER_DECAY = 1e-5


class RefreshSettings(DarkReplaySettings):
    delta: float = setting(
        1e-5,
        "δ, how far each tensor of weights moves uphill before a step, as a share of its norm. 0 "
        "gives dark replay.",
        ge=0,
        le=1,
        label="Unlearning rate δ",
    )
    noise: float = setting(
        0.001, "σ: each weight also moves by δσ times normal noise.", advanced=True, ge=0, le=1e6
    )
    damping: float = setting(
        0.001,
        "κ: a weight's move is divided by 1 + κF, for its Fisher information F.",
        advanced=True,
        ge=0,
        le=1e12,
    )
    fisher_samples: SampleCount = setting(
        "auto", f"A task's samples that F is estimated on. {AUTO_HELP}", advanced=True
    )


@register(
    "method",
    "refresh",
    label="Refresh",
    family="Replay",
    description="Dark replay that unlearns each new batch a little, and then learns it again.",
    citation="Wang, Li, Shen and Huang, ICLR 2024",
    settings=RefreshSettings,
    order=49,
)
class Refresh(DarkReplay):
    """Before each step, every tensor w ← w + δ(‖w‖·u(g) + σξ)/(1 + κF), which is not undone.

    g is the tensor's gradient of the new samples' cross-entropy, and ξ is standard normal.
    """

    settings: RefreshSettings

    def __init__(self, settings: RefreshSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        self.fisher = torch.zeros_like(Weights(model.parameters()).read())
        self.steps = 0

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        return super().work(experiment, task) + 1 + 1 / experiment.train.epochs

    @classmethod
    def passes_alone(cls, experiment: Experiment, task: int) -> bool:
        return True  # the ascent is on the new samples alone

    def before_passes(self, new: Batch) -> None:
        settings, weights = self.settings, Weights(self.model.parameters())
        with leaving_no_trace(self.model):
            gradient = weights.gradient(self.loss()(self.model(new.x), new.y))
        theta = weights.read()
        tensors = zip(weights.split(theta), weights.split(gradient), strict=True)
        uphill = torch.cat([w.norm() * F.normalize(g.flatten(), dim=0) for w, g in tensors])
        self.steps += 1
        with torch_seeded(self.context.experiment.seed, Purpose.METHOD, theta.device, self.steps):
            uphill += settings.noise * torch.randn_like(theta)
        weights.write_sum(theta, settings.delta * uphill / (1 + settings.damping * self.fisher))

    def end_task(self) -> dict[str, Any]:
        losses = partial(self.loss(), reduction="none")
        added = measure_importance(
            self,
            self.settings.fisher_samples,
            lambda batches: fisher_diagonal(self.model, batches, losses, by_likelihood=True),
        )
        self.fisher = FISHER_DECAY * self.fisher + added
        return {}
