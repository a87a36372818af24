import numpy as np
from torch import Tensor

from labcore.config.experiment import Experiment
from labcore.data.scenarios import Curriculum
from labcore.methods.base import Context, Method, MethodSettings, Phase, settings_of
from labcore.methods.parts.merging import state_of
from labcore.methods.parts.refusals import task_sizes, too_small
from labcore.models.network import Network, build, is_pretrained
from labcore.registry import register
from labcore.settings import setting


class GDumbSettings(MethodSettings):
    memory: int = setting(
        500, "Samples kept, in equal shares for all classes.", ge=2, le=10_000_000
    )
    epoch_factor: int = setting(
        10,
        "Passes over the memory for each of the task's epochs. The memory is small, so it needs "
        "many.",
        ge=1,
        le=10_000,
    )


@register(
    "method",
    "gdumb",
    label="GDumb",
    family="Replay",
    description="Keeps a class-balanced memory, and trains a new network on that alone each task.",
    citation="Prabhu et al. 2020, ECCV",
    settings=GDumbSettings,
    order=46,
)
class GDumb(Method):
    """A greedy sampler, and a learner that carries nothing else from one task to the next."""

    settings: GDumbSettings
    graphable = True
    handles_blur = True
    loss_parts = ("stream", "replay")
    fixed_in_task = ("epoch_factor",)

    def __init__(self, settings: GDumbSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        self.groups: list[np.ndarray] = []
        # Kept with the run, since its source may be gone by the next task.
        self.pretrained: dict[str, Tensor] = {}
        backbone = model.backbone
        if is_pretrained(backbone) and any(p.requires_grad for p in backbone.parameters()):
            self.pretrained = state_of(backbone)

    @classmethod
    def refusal(cls, experiment: Experiment, curriculum: Curriculum) -> str | None:
        groups = sum(len(task.classes) for task in curriculum.tasks)
        memory = settings_of(experiment, GDumbSettings).memory
        return too_small(memory, groups, "class of each task")

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        settings, sizes = settings_of(experiment, GDumbSettings), task_sizes(experiment)
        return settings.epoch_factor * min(settings.memory, sum(sizes[:task])) / sizes[task - 1]

    def begin_task(self) -> None:
        train, random = self.stream.train, self.context.memory_random
        arriving = random.permutation(train.ids(self.task))
        held, labels = self.groups, train.labels[arriving]
        if by_label := self.stream.curriculum.blurred:  # a class that comes again joins its group
            held = held or [arriving[:0]] * self.stream.classes
        self.groups = greedy_balanced(
            held, arriving, labels, self.settings.memory, random, by_label
        )

    def phases(self, task: int) -> list[Phase]:
        if task == self.task:
            ids = self.memory_ids()
        else:  # asked ahead of time, when only their number matters
            ids = self.stream.train.ids(*range(1, task + 1))[: self.settings.memory]
        return [Phase(ids, self.settings.epoch_factor * self.epochs(task))]

    def begin_phase(self) -> None:
        if self.task == 1:
            return
        fresh, backbone = build(self.model.spec), self.model.backbone
        if is_pretrained(backbone):  # a frozen one is still as it came
            fresh.backbone.load_state_dict(self.pretrained or backbone.state_dict())
        self.model.load_state_dict(fresh.state_dict())

    def memory_ids(self) -> np.ndarray:
        return np.concatenate([super().memory_ids(), *self.groups])


def greedy_balanced(
    held: list[np.ndarray],
    ids: np.ndarray,
    labels: np.ndarray,
    capacity: int,
    random: np.random.Generator,
    by_label: bool = False,
) -> list[np.ndarray]:
    """The groups `held`, and a new one for each label, once `ids` have come by one at a time.

    A full memory takes a sample in place of a random one of the largest group, if that evens them.
    With `by_label`, `held` has a group for each label already.
    """
    classes, places = np.unique(labels, return_inverse=True)
    groups = [group.tolist() for group in held] + ([] if by_label else [[] for _ in classes])
    sizes = np.array([len(group) for group in groups])
    for sample, own in zip(ids, labels if by_label else len(held) + places, strict=True):
        if sizes.sum() == capacity:
            largest = sizes.argmax()
            if sizes[largest] <= sizes[own] + 1:
                continue
            groups[largest].pop(random.integers(sizes[largest]))
            sizes[largest] -= 1
        groups[own].append(sample)
        sizes[own] += 1
    return [np.array(group, dtype=np.int64) for group in groups]
