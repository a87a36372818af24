from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from labcore.config.experiment import Experiment
from labcore.data.scenarios import Curriculum
from labcore.methods.base import Context, Method, MethodSettings, Objective, settings_of
from labcore.methods.objectives import InParts, Loss
from labcore.methods.parts.halving import in_batches_that_fit
from labcore.methods.parts.memory import class_balanced, draw
from labcore.methods.parts.refusals import too_small
from labcore.models.network import Network, evaluating
from labcore.registry import register
from labcore.settings import setting

CITATION = "Theoretical Foundations of Continual Learning via Drift-Plus-Penalty, arXiv:2606.08452"


class COLDSettings(MethodSettings):
    V: float = setting(
        1.0,
        "The new task's weight against the queues. Larger learns more and forgets more.",
        gt=0,
        le=1e6,
        label="Plasticity V",
    )
    delta: float = setting(
        0.05,
        "δ, the rise in an old task's loss that is tolerated.",
        ge=0,
        le=100,
        label="Tolerance δ",
    )
    memory: int = setting(
        500, "Old samples kept, in equal shares for all tasks.", ge=1, le=10_000_000
    )
    replay_batch: int = setting(
        32, "Samples drawn from each old task in each step.", advanced=True, ge=1, le=65_536
    )
    drift: Literal["exact", "linear"] = setting(
        "exact",
        "exact: an old task weighs what its queue would be if the task ended now. linear: it "
        "weighs its queue at the last task's end, which leaves the latest old task to Q₀.",
        advanced=True,
    )
    q0: float = setting(
        0.0,
        "Q₀, the length at which a queue starts.",
        advanced=True,
        ge=0,
        le=1e6,
        label="Initial queue Q₀",
    )


@register(
    "method",
    "cold",
    label="COLD",
    family="Replay",
    description="Replays each old task in proportion to a queue that grows as it is forgotten.",
    citation=CITATION,
    settings=COLDSettings,
    order=3,
)
class COLD(Method):
    """Descends VΦ_t + Σq_kΦ̂_k: the new task's loss, and each old task's loss on its memory.

    The weights q_k come from the queues, at the unperturbed weights and in evaluation mode.
    """

    settings: COLDSettings
    loss_parts = ("stream", "replay")
    oracle = False

    def __init__(self, settings: COLDSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        self.memories: list[np.ndarray] = []
        self.queues = Queues(settings.delta, settings.q0, self.oracle, like=model.head.weight)
        self.weights = self.queues.lengths

    @classmethod
    def refusal(cls, experiment: Experiment, curriculum: Curriculum) -> str | None:
        widest = max(len(task.classes) for task in curriculum.tasks)
        memory = settings_of(experiment, COLDSettings).memory
        shares = widest * len(curriculum.tasks)
        return super().refusal(experiment, curriculum) or too_small(memory, shares)

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        replayed = settings_of(experiment, COLDSettings).replay_batch
        return 1 + 1.3 * (task - 1) * replayed / experiment.train.batch_size

    def prepare(self, ids: np.ndarray) -> Objective:
        if not self.memories:
            return super().prepare(ids)
        random, loss = self.context.memory_random, self.loss()
        drawn = [draw(memory, self.settings.replay_batch, random) for memory in self.memories]
        batch = self.batch(np.concatenate([ids, *drawn]))
        sizes = [len(part) for part in (ids, *drawn)]
        exact = self.settings.drift == "exact"
        weights = self.queues.if_ended(self._losses(drawn)) if exact else self.queues.lengths
        self.weights = weights

        def objective() -> Loss:
            losses = _means(loss(self.model(batch.x), batch.y, reduction="none"), sizes)
            V, new, old = self.settings.V, losses[0], losses[1:]
            return Loss(
                drift_plus_penalty(V, new, weights, old),
                lambda: {
                    "stream": drift_plus_penalty(V, new, weights, torch.zeros_like(old)),
                    "replay": drift_plus_penalty(V, torch.zeros_like(new), weights, old),
                },
            )

        return InParts(objective)

    def memory_ids(self) -> np.ndarray:
        return np.concatenate([super().memory_ids(), *self.memories])

    def telemetry(self) -> dict[str, Tensor | float]:
        return {f"queue/{k}": weight for k, weight in enumerate(self.weights, start=1)}

    def end_task(self) -> dict[str, Any]:
        train, share = self.stream.train, self.settings.memory // self.stream.tasks
        self.memories.append(
            class_balanced(train.ids(self.task), train.labels, share, self.context.memory_random)
        )
        self.queues.end_task(self._losses(self.memories))
        return {
            "queues": self.queues.lengths[:-1].tolist(),
            "references": self.queues.references[:-1].tolist(),
        }

    @torch.no_grad()
    def _losses(self, groups: list[np.ndarray]) -> Tensor:
        """Φ̂ of each group, measured as the references are: unaugmented, in evaluation mode."""
        loss = self.loss()

        def losses(size: int) -> Tensor:
            batches = self.stream.train.batches(np.concatenate(groups), size)
            return torch.cat([loss(self.model(b.x), b.y, reduction="none") for b in batches])

        with evaluating(self.model):
            each = in_batches_that_fit(self, losses)
        return _means(each, [len(group) for group in groups])


@register(
    "method",
    "cold-oracle",
    label="COLD-ORACLE",
    family="Replay",
    description="COLD, with each old task held to the lowest loss it has had at a task's end.",
    citation=CITATION,
    settings=COLDSettings,
    order=4,
)
class COLDOracle(COLD):
    oracle = True


class Queues:
    """One queue Q_k and one reference loss r_k for each finished task k.

    Tasks lie along the last axis. Any axes before it hold independent learners.
    """

    def __init__(
        self,
        delta: float,
        initial: float,
        oracle: bool,
        like: Tensor,
        learners: tuple[int, ...] = (),
    ) -> None:
        """`like` gives the device and dtype, and `learners` the leading axes."""
        self._delta, self._initial, self._oracle = delta, initial, oracle
        self.lengths = like.new_empty((*learners, 0))
        self.references = like.new_empty((*learners, 0))

    def if_ended(self, losses: Tensor) -> Tensor:
        """max(Q_k + Φ̂_k − r_k − δ, 0): the queues, were the task to end with these old losses."""
        return (self.lengths + losses - self.references - self._delta).clamp_(min=0)

    def end_task(self, losses: Tensor) -> None:
        """`losses` has one entry for each old task, then one for the task that ends."""
        old, new = losses[..., :-1], losses[..., -1:]
        self.lengths = torch.cat([self.if_ended(old), torch.full_like(new, self._initial)], -1)
        kept = torch.minimum(self.references, old) if self._oracle else old
        self.references = torch.cat([kept, new], -1)

    def state_dict(self) -> dict[str, Any]:
        return {"lengths": self.lengths, "references": self.references}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.lengths, self.references = state["lengths"], state["references"]


def drift_plus_penalty(
    V: float | Tensor, new_loss: Tensor, weights: Tensor, old_losses: Tensor
) -> Tensor:
    """(VΦ_t + Σq_kΦ̂_k)/(V + Σq_k). Dividing keeps V from acting as a learning rate."""
    return (V * new_loss + torch.linalg.vecdot(weights, old_losses)) / (V + weights.sum(-1))


def _means(values: Tensor, sizes: list[int]) -> Tensor:
    return torch.stack([part.mean() for part in values.split(sizes)])
