"""What the methods on a frozen, pretrained backbone have in common."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from labcore.config.experiment import Experiment
from labcore.data.scenarios import Curriculum
from labcore.data.stream import Batch, ClassLoss
from labcore.methods.base import Context, Method, Objective, Phase, Reads, settings_of
from labcore.methods.objectives import one_part
from labcore.methods.parts.refusals import empty_network
from labcore.models.adapters import Adapted
from labcore.models.network import Network, evaluating, is_pretrained
from labcore.models.weights import Weights
from labcore.settings import Choice, setting

PRETRAINING = "pretraining"
ON_PRETRAINED = "Pretrained backbone"
# A pass there and back through frozen blocks, over one that only goes there.
THROUGH_BLOCKS = 2.2
_STAYS_RANDOM = (
    "This method is meant for a pretrained backbone, and this one keeps its random weights. Set "
    "model.name to pretrained, or method.pretrain_epochs above 0."
)


class FrozenSettings(Choice):
    pretrain_epochs: int = setting(
        0,
        "For a backbone from random weights: it first learns task 1 for so many epochs, which "
        "stands in for pretraining, and is then frozen.",
        advanced=True,
        ge=0,
        le=10_000,
        label="Pretraining epochs",
    )


class AdapterSettings(FrozenSettings):
    bottleneck: int = setting(64, "The adapters' inner width.", advanced=True, ge=1, le=4096)
    dropout: float = setting(0.1, "Dropout within the adapters.", advanced=True, ge=0, lt=1)


class OnFrozenBackbone(Method):
    """Trains the present task's parts and rows of the head, on the cross-entropy of those rows."""

    settings: FrozenSettings
    loss_parts: ClassVar[tuple[str, ...]] = ("stream",)
    reads: ClassVar[Reads] = "tokens"
    fixed_in_run: ClassVar[tuple[str, ...]] = ("pretrain_epochs",)

    def __init__(self, settings: FrozenSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        self._adapt()

    def network(self, plain: Network) -> Network:
        """The method's own, on the plain one's backbone."""
        raise NotImplementedError

    @classmethod
    def trains(cls, experiment: Experiment, task: int) -> bool:
        """Whether the method itself takes steps in `task`."""
        return True

    @classmethod
    def takes_steps(cls, experiment: Experiment) -> bool:
        pretrains = settings_of(experiment, FrozenSettings).pretrain_epochs > 0
        return pretrains or cls.trains(experiment, 1)

    @classmethod
    def reads_in(cls, experiment: Experiment) -> Reads:
        return cls.reads if cls.trains(experiment, 1) else "features"

    @classmethod
    def refusal(cls, experiment: Experiment, curriculum: Curriculum) -> str | None:
        if refusal := super().refusal(experiment, curriculum):
            return refusal
        label, step = experiment.declaration("method").label, experiment.step.name
        backbone = empty_network(experiment, curriculum).backbone
        if settings_of(experiment, FrozenSettings).pretrain_epochs and is_pretrained(backbone):
            return "This backbone is pretrained already. Set method.pretrain_epochs to 0."
        if step != "plain" and not cls.takes_steps(experiment):
            return f"{label} takes no steps here, so {step} would do nothing. Use the plain step."
        if cls.trains(experiment, 1) and not backbone.blocks():
            return (
                f"{label} works within a transformer's blocks, and this model has none that may "
                "change. Set model.name to vit, or to pretrained with a ViT as its source."
            )
        return None

    @classmethod
    def setup_caution(cls, experiment: Experiment, curriculum: Curriculum) -> str:
        pretrains = settings_of(experiment, FrozenSettings).pretrain_epochs
        learnt = pretrains or is_pretrained(empty_network(experiment, curriculum).backbone)
        return "" if learnt else _STAYS_RANDOM

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        pretraining = (task == 1) * settings_of(experiment, FrozenSettings).pretrain_epochs
        frozen = THROUGH_BLOCKS if getattr(experiment.model, "freeze", False) else 1.0
        own = frozen if cls.trains(experiment, task) else 0.0
        return own + pretraining / experiment.train.epochs_of(task)

    def begin_task(self) -> None:
        if self.task == 1 and not (
            self.settings.pretrain_epochs or is_pretrained(self.model.backbone)
        ):
            self.context.note(_STAYS_RANDOM)

    def phases(self, task: int) -> list[Phase]:
        phases = super().phases(task) if self.trains(self.context.experiment, task) else []
        if task == 1 and (epochs := self.settings.pretrain_epochs):
            phases.insert(0, Phase(self.stream.train.ids(1), epochs, PRETRAINING))
        return phases

    def begin_phase(self) -> None:
        if self.phase == PRETRAINING:
            self.model.freeze([])
            spec = self.model.spec.copy()
            del spec["network"]
            self.model = Network(spec, self.model.backbone).to(self.stream.device)
        else:
            self.adapted.set_options(task=self.task)
            with torch.no_grad():
                self.begin_training()

    def begin_training(self) -> None:
        """May set the present task's parts."""

    def end_phase(self) -> None:
        if self.phase == PRETRAINING:
            self._adapt()

    def _adapt(self) -> None:
        self.model = self.network(self.model).to(self.stream.device)
        self.model.freeze([*self.model.frozen, "backbone"])

    def prepare(self, ids: np.ndarray) -> Objective:
        return (
            super().prepare(ids) if self.phase == PRETRAINING else self.objective(self.batch(ids))
        )

    def objective(self, batch: Batch) -> Objective:
        loss = self.local_loss()
        return one_part("stream", lambda: loss(self.model(batch.x), batch.y))

    def constrain(self, displacement: Tensor) -> Tensor:
        """Other tasks' parts get no gradient, but weight decay would move them."""
        if self.phase == PRETRAINING:
            return displacement
        trained = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        allowed, classes = displacement.clone(), self.stream.classes_of(self.task)
        for name, piece in zip(trained, Weights(trained.values()).split(allowed), strict=True):
            if name.startswith(self.adapted.by_task):
                piece[: self.task - 1] = piece[self.task :] = 0
            elif name.startswith("head."):
                piece[: classes.start] = piece[classes.stop :] = 0
        return allowed

    @property
    def adapted(self) -> Any:
        """The model, outside the pretraining."""
        assert isinstance(self.model, Adapted)
        return self.model

    def local_loss(self) -> ClassLoss:
        return self.stream.loss(self.stream.seen(self.task), task_aware=True)

    def task_features(self, features: Callable[[Tensor], Tensor]) -> Iterator[Batch]:
        """Of the task's samples, unaugmented and in evaluation mode; in float64 on the CPU."""
        for batch in self.stream.train.batches(self.stream.train.ids(self.task)):
            with torch.no_grad(), evaluating(self.model):
                found = features(batch.x)
            yield Batch(found.cpu().double(), batch.y.cpu())

    def class_sums(self, features: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """For every class, the sum of its features in this task, and a column of their counts."""
        sums: Any = 0
        counts: Any = 0
        for batch in self.task_features(features):
            members = F.one_hot(batch.y, self.stream.classes).double().T
            sums, counts = sums + members @ batch.x, counts + members.sum(1, keepdim=True)
        return sums, counts
