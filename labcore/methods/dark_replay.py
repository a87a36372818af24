from typing import Literal

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from labcore.config.experiment import Experiment
from labcore.data.stream import Batch
from labcore.data.transforms import send
from labcore.methods.base import Context, Method, Objective, settings_of
from labcore.methods.er import ReplaySettings
from labcore.methods.objectives import InParts, Loss
from labcore.methods.parts.memory import Memory, draw
from labcore.models.network import Network
from labcore.registry import register
from labcore.settings import setting


class DarkReplaySettings(ReplaySettings):
    replay_batch: int = setting(64, "Old samples drawn for each of α and β.", ge=1, le=65_536)
    alpha: float = setting(
        0.2, "α, the weight of matching the stored logits.", ge=0, le=1e6, label="Logit weight α"
    )
    beta: float = setting(
        1.0,
        "β, the weight of cross-entropy on the stored labels. 0 gives DER, and more DER++.",
        ge=0,
        le=1e6,
        label="Label weight β",
    )
    logits: Literal["seen", "all"] = setting(
        "all",
        "Whether cross-entropy covers the classes seen so far, or the whole head. The stored "
        "logits always cover the whole head.",
        advanced=True,
    )


@register(
    "method",
    "dark-replay",
    label="Dark replay",
    family="Replay",
    description="DER and DER++: replays samples with the logits that they got when they were met.",
    citation="Buzzega et al. 2020, arXiv:2004.07211",
    settings=DarkReplaySettings,
    order=47,
)
class DarkReplay(Method):
    """Descends CE(x, y) + α·MSE(f(x′), z′) + β·CE(x″, y″), with two draws from a reservoir.

    z′ are the logits of the first pass of the step in which x′ entered the reservoir.
    """

    settings: DarkReplaySettings
    handles_blur = True
    loss_parts = ("stream", "distillation", "replay")

    def __init__(self, settings: DarkReplaySettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        self.memory = Memory(settings.memory, context.memory_random)
        self.stored = model.head.weight.new_zeros(0, self.stream.classes)
        """A row of logits for each slot of the memory."""
        self.fresh: Tensor | None = None
        """The new samples' logits, from a step's first pass until its end."""

    @classmethod
    def parts_in(cls, experiment: Experiment) -> tuple[str, ...]:
        settings = settings_of(experiment, DarkReplaySettings)
        weights = {"stream": 1, "distillation": settings.alpha, "replay": settings.beta}
        return tuple(name for name in cls.loss_parts if weights[name])

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        settings = settings_of(experiment, DarkReplaySettings)
        draws = (settings.alpha > 0) + (settings.beta > 0)
        return 1 + draws * min(settings.replay_batch, settings.memory) / experiment.train.batch_size

    @classmethod
    def passes_alone(cls, experiment: Experiment, task: int) -> bool:
        return task == 1 or cls.parts_in(experiment) == ("stream",)

    def prepare(self, ids: np.ndarray) -> Objective:
        alpha, beta, count = self.settings.alpha, self.settings.beta, self.settings.replay_batch
        slots = draw(np.arange(len(self.memory)), count if alpha else 0, self.context.memory_random)
        groups = ids, self.memory.ids[slots], self.memory.draw(count if beta else 0)
        batch, loss = self.batch(np.concatenate(groups)), self.loss()
        sizes = [len(group) for group in groups]
        labels, _, old_labels = batch.y.split(sizes)
        targets = self.stored[send(slots, self.stored.device)]
        self.before_passes(Batch(batch.x[: len(ids)], labels))

        def objective() -> Loss:
            new, matched, labelled = self.model(batch.x).split(sizes)
            if self.fresh is None:
                self.fresh = new.detach()
            parts = {"stream": loss(new, labels)}
            if len(matched):
                parts["distillation"] = alpha * F.mse_loss(matched, targets)
            if len(labelled):
                parts["replay"] = beta * loss(labelled, old_labels)
            return Loss.sum_of(parts)

        return InParts(objective)

    def before_passes(self, new: Batch) -> None:
        """Gets the step's new samples, augmented as the objective will see them."""

    def after_step(self, ids: np.ndarray, epoch: int) -> None:
        fresh, self.fresh = self.fresh, None
        assert fresh is not None
        if changed := self.memory.offer(ids):
            if added := len(self.memory) - len(self.stored):
                self.stored = F.pad(self.stored, (0, 0, 0, added))
            slots, positions = send(np.array(list(changed.items())), self.stored.device).T
            self.stored[slots] = fresh[positions]
