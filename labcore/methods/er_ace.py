from typing import Literal

import numpy as np
import torch

from labcore.config.experiment import Experiment
from labcore.data.transforms import send
from labcore.methods.base import Context, Method, Objective, settings_of
from labcore.methods.er import ReplaySettings
from labcore.methods.objectives import InParts, Loss
from labcore.methods.parts.memory import Memory
from labcore.models.cosine_heads import with_proxies
from labcore.models.network import Network
from labcore.registry import register
from labcore.settings import setting


class ERACESettings(ReplaySettings):
    scale: float = setting(
        10.0, "The factor from cosines to logits.", advanced=True, ge=0.01, le=1000
    )
    logits: Literal["seen", "all"] = setting(
        "all",
        "Whether the training loss leaves out the classes of later tasks, or covers them too.",
        advanced=True,
    )


@register(
    "method",
    "er-ace",
    label="ER-ACE",
    family="Replay",
    description="Replay in which new samples do not compete with the classes learned before them.",
    citation="Caccia et al. 2022, arXiv:2104.05025",
    settings=ERACESettings,
    order=48,
)
class ERACE(Method):
    """From task 2, descends CE(x′, y′) on a batch from a reservoir, plus a masked CE(x, y).

    The mask leaves out the classes that have been met but are not in the new batch.
    """

    settings: ERACESettings
    handles_blur = True
    loss_parts = ("stream", "replay")
    classifier = "cosine head"
    built_from = ("scale",)

    def __init__(self, settings: ERACESettings, context: Context, model: Network) -> None:
        # With one proxy a class and a fixed σ, the proxy head is a cosine head.
        network = with_proxies(model, 1, settings.scale, learn_sigma=False)
        super().__init__(settings, context, network.to(context.stream.device))
        self.memory = Memory(settings.memory, context.memory_random)
        self.met = np.zeros(self.stream.classes, dtype=bool)

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        settings = settings_of(experiment, ERACESettings)
        drawn = min(settings.replay_batch, settings.memory)
        return 1 + (task > 1) * drawn / experiment.train.batch_size

    def prepare(self, ids: np.ndarray) -> Objective:
        if self.task == 1:
            return super().prepare(ids)
        drawn = self.memory.draw(self.settings.replay_batch)
        batch, loss = self.batch(np.concatenate([ids, drawn])), self.loss()
        sizes = [len(ids), len(drawn)]
        labels, old_labels = batch.y.split(sizes)
        absent = self.met.copy()
        absent[self.stream.train.labels[ids]] = False
        mask = send(absent, self.stream.device)

        def objective() -> Loss:
            new, old = self.model(batch.x).split(sizes)
            stream = loss(new.masked_fill(mask, -torch.inf), labels)
            return Loss.sum_of({"stream": stream, "replay": loss(old, old_labels)})

        return InParts(objective)

    def after_step(self, ids: np.ndarray, epoch: int) -> None:
        if epoch == 1:
            self.met[self.stream.train.labels[ids]] = True
            self.memory.offer(ids)
