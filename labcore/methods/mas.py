from typing import Any

from torch import Tensor

from labcore.config.experiment import Experiment
from labcore.methods.base import Context, MethodSettings
from labcore.methods.parts.anchoring import Anchored
from labcore.methods.parts.gradients import mean_absolute_gradient
from labcore.methods.parts.importance import AUTO_HELP, SampleCount, measure_importance
from labcore.models.network import Network
from labcore.registry import register
from labcore.settings import setting


class MASSettings(MethodSettings):
    strength: float = setting(
        0.01,
        "λ, the weight of the penalty. Larger forgets less and learns less, until SGD diverges.",
        ge=0,
        le=1e12,
        label="Penalty strength",
    )
    importance_samples: SampleCount = setting(
        "auto", f"A task's samples that Ω is estimated on. {AUTO_HELP}", advanced=True
    )


@register(
    "method",
    "mas",
    label="MAS",
    family="Regularisation",
    description="Memory-aware synapses: holds each weight by how much the logits depend on it.",
    citation="Aljundi et al. 2018, arXiv:1711.09601",
    settings=MASSettings,
    order=44,
)
class MAS(Anchored):
    """λ·ΣΩ(θ − θ*)², where each task adds to Ω its samples' mean of |∇‖z‖²|, for the logits z."""

    settings: MASSettings

    def __init__(self, settings: MASSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model, settings.strength)

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        return 1 + 1 / experiment.train.epochs

    def end_task(self) -> dict[str, Any]:
        added = measure_importance(
            self,
            self.settings.importance_samples,
            lambda batches: mean_absolute_gradient(self.model, batches, self._squared_norms),
        )
        self.importance, self.anchor = self.importance + added, self.weights.read()
        return {"largest_importance": self.importance.max().item()}

    def _squared_norms(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Over the logits that the loss covers. A label only tells which task those belong to."""
        covered = self.loss().restrict(logits, labels)
        return covered.masked_fill(covered.isneginf(), 0).square().sum(1)
