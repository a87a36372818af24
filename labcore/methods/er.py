from typing import Any, Literal

import numpy as np

from labcore.config.experiment import Experiment
from labcore.data.scenarios import Curriculum
from labcore.data.stream import Batch
from labcore.methods.base import Context, Method, MethodSettings, Replayed, settings_of
from labcore.methods.parts.memory import Memory
from labcore.methods.parts.refusals import too_small
from labcore.models.network import Network
from labcore.registry import register
from labcore.settings import setting


class ReplaySettings(MethodSettings):
    memory: int = setting(500, "Old samples kept, over all tasks.", ge=1, le=10_000_000)
    replay_batch: int = setting(64, "Old samples added to each batch.", ge=1, le=65_536)


class ERSettings(ReplaySettings):
    sampling: Literal["reservoir", "balanced"] = setting(
        "reservoir",
        "reservoir: a uniform sample of the stream, filled during each task's first epoch. "
        "balanced: an equal share of every class, chosen at each task's end.",
        advanced=True,
    )


@register(
    "method",
    "er",
    label="ER",
    family="Replay",
    description="Experience replay: mixes remembered samples into every batch.",
    citation="Chaudhry et al. 2019, arXiv:1902.10486",
    settings=ERSettings,
    order=2,
)
class ExperienceReplay(Method):
    """One mean cross-entropy over the new batch and a batch drawn from the memory."""

    settings: ERSettings
    graphable = True
    handles_blur = True
    loss_parts = ("stream", "replay")
    fixed_in_run = ("memory", "sampling")

    def __init__(self, settings: ERSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        self.memory = Memory(settings.memory, context.memory_random)

    @classmethod
    def refusal(cls, experiment: Experiment, curriculum: Curriculum) -> str | None:
        settings = settings_of(experiment, ERSettings)
        if settings.sampling == "reservoir":
            return None
        return too_small(settings.memory, len(curriculum.class_order))

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        return 1 + settings_of(experiment, ERSettings).replay_batch / experiment.train.batch_size

    def draw_batch(self, ids: np.ndarray) -> tuple[Batch, Replayed]:
        return self._with_replay(ids, self.memory.draw(self.settings.replay_batch))

    def after_step(self, ids: np.ndarray, epoch: int) -> None:
        if self.settings.sampling == "reservoir" and epoch == 1:
            self.memory.offer(ids)

    def end_task(self) -> dict[str, Any]:
        if self.settings.sampling == "balanced":
            self.memory.rebalance(self.stream.train.ids(self.task), self.stream.train.labels)
        return {}
