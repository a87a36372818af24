import numpy as np
from torch import Tensor

from labcore.config.experiment import Experiment
from labcore.data.scenarios import Curriculum
from labcore.methods.base import Context, Method, Objective, Phase, settings_of
from labcore.methods.er import ReplaySettings
from labcore.methods.parts.memory import Memory
from labcore.models.network import Network
from labcore.registry import register
from labcore.settings import setting


class MERSettings(ReplaySettings):
    batches: int = setting(
        2,
        "s, how many times each batch of new samples is trained on, each time with other old ones.",
        ge=1,
        le=1000,
        label="Replay batches s",
    )
    inner_steps: int = setting(
        2, "The steps that each of those batches is shared out among.", ge=1, le=10_000
    )
    beta: float = setting(
        0.5,
        "β, the share of the move through one batch that is kept.",
        gt=0,
        le=1,
        label="Within-batch rate β",
    )
    gamma: float = setting(
        1.0,
        "γ, the share of the move through all s batches that is kept.",
        advanced=True,
        gt=0,
        le=1,
        label="Across-batch rate γ",
    )


@register(
    "method",
    "mer",
    label="MER",
    family="Replay",
    description="Meta-experience replay: several small replay steps, then part of the way back.",
    citation="Riemer et al. 2018, arXiv:1810.11910",
    settings=MERSettings,
    order=45,
)
class MER(Method):
    """Reptile within and across s batches, each of the new samples and a draw from the memory.

    After a batch's steps, θ ← θ_batch + β(θ − θ_batch); after all s, θ ← θ₀ + γ(θ − θ₀).
    """

    settings: MERSettings
    handles_blur = True
    loss_parts = ("stream", "replay")
    fixed_in_task = ("batches", "inner_steps", "replay_batch")

    def __init__(self, settings: MERSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        self.memory = Memory(settings.memory, context.memory_random)
        self.pieces: list[np.ndarray] = []
        self.batches_left = 0
        self.within: Tensor | float = 0.0  # θ − θ_batch
        self.across: Tensor | float = 0.0  # θ_batch − θ₀

    @classmethod
    def refusal(cls, experiment: Experiment, curriculum: Curriculum) -> str | None:
        settings = settings_of(experiment, MERSettings)
        least = min(2, experiment.train.batch_size)  # BatchNorm needs two
        most = settings.replay_batch // least + 1
        if settings.inner_steps <= most:
            return None
        return (
            f"method.inner_steps must be at most {most}, so that every step has {least} or more "
            "samples. Lower it, or raise method.replay_batch."
        )

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        settings = settings_of(experiment, MERSettings)
        return settings.batches * (1 + settings.replay_batch / experiment.train.batch_size)

    @classmethod
    def passes_alone(cls, experiment: Experiment, task: int) -> bool:
        settings = settings_of(experiment, MERSettings)
        return 1 + settings.replay_batch < 2 * settings.inner_steps

    def phases(self, task: int) -> list[Phase]:
        repeats = self.settings.batches * self.settings.inner_steps
        return [Phase(self.stream.train.ids(task), self.epochs(task), repeats=repeats)]

    def prepare(self, ids: np.ndarray) -> Objective:
        if not self.pieces:
            self.pieces = self._share_out(ids)
            self.batches_left = (self.batches_left or self.settings.batches) - 1
        piece = self.pieces.pop()
        return self.batch_objective(self.batch(piece), lambda: ~np.isin(piece, ids))

    def constrain(self, displacement: Tensor) -> Tensor:
        beta, gamma = self.settings.beta, self.settings.gamma
        self.within = self.within + displacement
        if self.pieces:
            return displacement
        displacement = displacement - (1 - beta) * self.within
        self.within, self.across = 0.0, self.across + beta * self.within
        if not self.batches_left:
            displacement, self.across = displacement - (1 - gamma) * self.across, 0.0
        return displacement

    def after_step(self, ids: np.ndarray, epoch: int) -> None:
        if epoch == 1 and not (self.pieces or self.batches_left):
            self.memory.offer(ids)

    def _share_out(self, ids: np.ndarray) -> list[np.ndarray]:
        """Until the memory can fill a batch, its samples repeat, so that no step goes without."""
        replayed = self.settings.replay_batch
        batch = np.resize(np.concatenate([ids, self.memory.draw(replayed)]), len(ids) + replayed)
        shuffled = self.context.memory_random.permutation(batch)
        return np.array_split(shuffled, self.settings.inner_steps)
