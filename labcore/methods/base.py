"""What a method may decide. The loop in `training` does everything else."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
from torch import Tensor
from torch.optim import Optimizer

from labcore import registry
from labcore.config.experiment import Experiment
from labcore.data.scenarios import Curriculum
from labcore.data.stream import Batch, ClassLoss, Stream
from labcore.errors import UserError
from labcore.methods.objectives import InParts, by_origin
from labcore.methods.parts.memory import Memory
from labcore.models.network import Network
from labcore.models.serialization import attributes_of, set_attributes
from labcore.settings import Choice, setting

Objective = Callable[[], Tensor]
Replayed = Callable[[], np.ndarray]
"""Tells for each sample of a batch whether it is replayed. Most steps never ask."""
Reads = Literal["pixels", "tokens", "features"]
Classifier = Callable[[Tensor], Tensor]
MakeOptimizer = Callable[[list[Any]], Optimizer]
"""The experiment's optimizer, for parameters or groups. A group's `lr_scale` scales its rate."""


class MethodSettings(Choice):
    logits: Literal["seen", "all"] = setting(
        "seen",
        "Whether the training loss covers the classes seen so far, or the whole head.",
        advanced=True,
    )


S = TypeVar("S", bound=Choice)


def settings_of(experiment: Experiment, declared: type[S]) -> S:
    """The keys of the experiment's method, as the class that the method declares."""
    assert isinstance(experiment.method, declared)
    return experiment.method


def sgd_momentum(experiment: Experiment) -> float | None:
    """The momentum of the experiment's SGD, or None if it has another optimizer."""
    optimizer = experiment.optimizer
    return vars(optimizer)["momentum"] if optimizer.name == "sgd" else None


@dataclass(frozen=True)
class Phase:
    """A stretch of a task's training, with an optimizer of its own."""

    ids: np.ndarray
    epochs: int
    name: str = "main"
    optimizer: Mapping[str, Any] = field(default_factory=dict)
    """Values that replace the experiment's, such as `lr`, `schedule` or `weight_decay`."""
    repeats: int = 1
    """Steps taken on each batch, one after another."""


def steps_per_epoch(samples: int, batch_size: int) -> int:
    """A single left-over sample joins the batch before it, since BatchNorm needs two."""
    full, rest = divmod(samples, batch_size)
    return max(1, full + (rest > 1))


@dataclass(frozen=True)
class Context:
    experiment: Experiment
    stream: Stream
    memory_random: np.random.Generator
    augmentation_random: np.random.Generator
    note: Callable[[str], None]
    """Tells the user something about the run."""


class Method:
    """On its own, this trains on each task in turn and protects nothing.

    Every attribute that a subclass sets is saved in checkpoints, so it must be a tensor, an array,
    a network, an object with `state_dict`, a plain value, or a list or dict of these.
    """

    published_steps: ClassVar[tuple[str, ...]] = ("plain",)
    """The steps that a paper has run this method with. The others are extensions."""

    own_optimizer: ClassVar[str] = ""
    """The label of an optimizer that replaces the experiment's, for runs' names."""

    rate_keys: ClassVar[tuple[str, ...]] = ("optimizer.lr",)
    """The dotted keys of the learning rates that it trains with, the main one first."""

    built_from: ClassVar[tuple[str, ...]] = ()
    """Keys that `__init__` builds into the network or a saved attribute. No fork changes them."""

    fixed_in_run: ClassVar[tuple[str, ...]] = ("memory",)
    """Keys that shape what is kept of past tasks. A fork changes them only before training."""

    fixed_in_task: ClassVar[tuple[str, ...]] = ()
    """Keys that shape a task's phases or state. A fork changes them only between tasks."""

    differentiates_twice: ClassVar[bool] = False
    """Whether the objective takes gradients itself. It then runs uncompiled and in float32."""

    loss_parts: ClassVar[tuple[str, ...]] = ()
    """The names of all the parts that its loss can have, whose gradients a step may ask for."""

    graphable: ClassVar[bool] = False
    """Whether `train.graph` may replay its steps. A subclass must declare it anew.

    It leaves `prepare` as it is, and within a phase its `batch_objective` depends only on the
    batch and the weights. No hook from `perturb` to `after_update` runs in a replay.
    """

    handles_blur: ClassVar[bool] = False
    """Whether a task may hold samples of other tasks' classes, as in the blurry scenario.

    It must not take `classes_of(task)` for the new classes, nor `seen(task - 1)` for the old.
    """

    reads: ClassVar[Reads] = "features"
    """How much of a frozen backbone may be computed beforehand, so that `batch.x` is its output.

    features: all that the model's keys freeze. tokens: only `model.frozen_blocks`, since the method
    works within the later ones. pixels: none. A plugin's class reads pixels unless it sets this.
    """

    classifier = "linear head"
    """What `predict` is, for the user."""

    tested_by_task = False
    """Whether each test batch is of one task. Only a `predict` that reads its batch can tell."""

    def __init__(self, settings: Any, context: Context, model: Network) -> None:
        # Again here, for a plugin whose `refusal` does not ask its parent's.
        if refusal := blur_refusal(type(self), context.experiment, context.stream.curriculum):
            raise UserError(refusal)
        self.settings, self.context, self.model = settings, context, model
        self.task, self.phase = 0, ""

    @classmethod
    def refusal(cls, experiment: Experiment, curriculum: Curriculum) -> str | None:
        """Why this method cannot run the experiment, and what to change."""
        return blur_refusal(cls, experiment, curriculum)

    @classmethod
    def setup_caution(cls, experiment: Experiment, curriculum: Curriculum) -> str:
        """Said before the start, if the experiment can run but is probably not what was meant."""
        return ""

    @classmethod
    def fork_refusal(cls, before: Experiment, after: Experiment) -> str | None:
        """Why a fork cannot make this change, where the three lists of keys cannot say it."""
        return None

    @classmethod
    def takes_steps(cls, experiment: Experiment) -> bool:
        """If not, the run's name has no optimizer."""
        return True

    @classmethod
    def parts_in(cls, experiment: Experiment) -> tuple[str, ...]:
        """Those of `loss_parts` that the experiment's keys do not turn off."""
        return cls.loss_parts

    @classmethod
    def reads_in(cls, experiment: Experiment) -> Reads:
        return cls.reads

    @classmethod
    def landscape_caveat(cls, experiment: Experiment) -> str:
        """Said with every measurement, where the network's logits are not what the run predicts."""
        if cls.predict is Method.predict:
            return ""
        return "These are the network's own logits; the run predicts in another way."

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        """Images processed in `task` for each of its own, for the estimate of a run's time.

        It is 0 for a task without steps.
        """
        return 1.0

    @classmethod
    def passes_alone(cls, experiment: Experiment, task: int) -> bool:
        """Whether a batch of one new sample would meet a training BatchNorm by itself."""
        replays = task > 1 and "replay" in cls.loss_parts
        return bool(cls.work(experiment, task)) and not replays

    @classmethod
    def stored_gradients(cls, experiment: Experiment, task: int) -> int:
        """Vectors of the network's size held after `task`, for the estimate of a run's disk."""
        return 0

    def begin_task(self) -> None:
        pass

    def phases(self, task: int) -> list[Phase]:
        """The task's phases. It must have no side effects.

        It is also called on resuming, and ahead of time to show progress.
        """
        return [Phase(self.stream.train.ids(task), self.epochs(task))]

    def begin_phase(self) -> None:
        """May replace or freeze the model for the phase `self.phase`. Not called on resuming."""

    def make_optimizer(self, parameters: list[Tensor], usual: MakeOptimizer) -> Optimizer:
        """The phase's optimizer. It is also called on resuming, so it must have no side effects."""
        return usual(parameters)

    def prepare(self, ids: np.ndarray) -> Objective:
        """Draw what this step needs, once. The objective may then be called several times.

        It gives the loss, or a dict of the parts that add up to it.
        """
        return self.batch_objective(*self.draw_batch(ids))

    def draw_batch(self, ids: np.ndarray) -> tuple[Batch, Replayed]:
        """The host's part of `prepare`: the samples that the step trains on."""
        return self.batch(ids), self._of_old_tasks(ids)

    def batch_objective(self, batch: Batch, replayed: Replayed) -> Objective:
        """The device's part of `prepare`. By default, one mean loss over the batch."""
        loss = self.loss()
        return InParts(lambda: by_origin(loss, self.model(batch.x), batch.y, replayed))

    def _with_replay(self, ids: np.ndarray, drawn: np.ndarray) -> tuple[Batch, Replayed]:
        """The new samples, followed by those drawn from a memory."""
        joint = np.concatenate([ids, drawn])
        return self.batch(joint), lambda: np.arange(len(joint)) >= len(ids)

    def _of_old_tasks(self, ids: np.ndarray) -> Replayed:
        return lambda: self.stream.train.tasks_of(ids) < self.task

    def perturb(self, offset: Tensor) -> Tensor:
        """Where a sharpness-aware step looks, when it asks for the gradient at θ + `offset`."""
        return offset

    def after_pass(self, offset: Tensor | None, gradient: Tensor) -> None:
        """Gets each pass's gradient and the offset asked for, which is None in the first pass."""

    def transform_gradient(self, gradient: Tensor) -> Tensor:
        return gradient

    def constrain(self, displacement: Tensor) -> Tensor:
        """The part of the optimizer's move that is allowed. Called only where overridden."""
        return displacement

    def after_update(self, gradient: Tensor, displacement: Tensor) -> None:
        """Gets the unperturbed gradient and the move made. Called only where overridden."""

    def after_step(self, ids: np.ndarray, epoch: int) -> None:
        """Gets the step's new samples. Epochs count from 1."""

    def telemetry(self) -> dict[str, Tensor | float]:
        """Series to log for the step just taken."""
        return {}

    def end_phase(self) -> None:
        """Called before the next phase is asked for."""

    def end_task(self) -> dict[str, Any]:
        """Returns what the task's `task_end` event should report."""
        return {}

    def predict(self, x: Tensor) -> Tensor:
        """A score for each class. The model is in evaluation mode."""
        return self.model(x)

    def other_classifiers(self) -> dict[str, Classifier]:
        """Scored beside `predict` at each task's end, under these names."""
        return {}

    def memory_ids(self) -> np.ndarray:
        """The old samples that the method holds. By default, those of any `Memory` that it has."""
        held = [value.ids for value in vars(self).values() if isinstance(value, Memory)]
        return np.concatenate([np.empty(0, dtype=np.int64), *held])

    @property
    def stream(self) -> Stream:
        return self.context.stream

    def epochs(self, task: int) -> int:
        return self.context.experiment.train.epochs_of(task)

    def batch(self, ids: np.ndarray) -> Batch:
        """Training samples, augmented if the experiment says so."""
        augment = self.context.experiment.data.augment
        return self.stream.train.batch(ids, self.context.augmentation_random if augment else None)

    def loss(self) -> ClassLoss:
        whole_head = getattr(self.settings, "logits", "seen") == "all"
        return self.stream.loss(self.stream.classes if whole_head else self.stream.seen(self.task))

    def state_dict(self) -> dict[str, Any]:
        return attributes_of(self, unsaved=("settings", "context", "model"))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        set_attributes(self, state)


def blur_refusal(
    method: type[Method], experiment: Experiment, curriculum: Curriculum
) -> str | None:
    if method.handles_blur or not curriculum.blurred:
        return None
    able = [entry.name for entry in registry.declared("method") if entry.target.handles_blur]
    return (
        f"{experiment.method.name} needs each class to arrive in one task, and the blurry scenario "
        f"spreads them. Set data.scenario to class, or method.name to one of {', '.join(able)}."
        + " A plugin's method that can do so sets handles_blur = True."
        * (not experiment.declaration("method").built_in)
    )
