from labcore.config.experiment import Experiment
from labcore.methods.base import Method, MethodSettings, Phase
from labcore.registry import register


@register(
    "method",
    "joint",
    label="Joint",
    family="Baselines",
    description="At each task, trains on all the data seen so far: the upper baseline.",
    settings=MethodSettings,
    order=1,
)
class Joint(Method):
    graphable = True
    handles_blur = True
    loss_parts = ("stream", "replay")

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        return task

    def phases(self, task: int) -> list[Phase]:
        everything = self.stream.train.ids(*range(1, task + 1))
        return [Phase(everything, self.epochs(task))]
