"""The results of the analyses of a network's features and predictions."""

from labcore.store.schema.base import Number, Stored, TaskNumber


class ProbedTask(Stored):
    """One task's test accuracies, in percent, when it had just been learnt and at the checkpoint.

    The network's own accuracy and its probe's are on the same samples, among the same classes.
    """

    task: TaskNumber
    accuracy_learnt: Number
    accuracy: Number
    probe_learnt: Number
    """Of a linear classifier fitted afresh to the last hidden layer."""
    probe: Number
    probe_stderr: Number
    """Of the difference between the two probes, which are paired by sample."""
    head_stderr: Number
    """Of the fall in the network's accuracy less the fall in the probe's."""
    cka: list[Number]
    """For each layer, between the two checkpoints."""


class FeaturesResult(Stored):
    layers: list[str]
    tasks: list[ProbedTask]
    joint_probe: Number
    """The accuracy of one probe over all the tasks seen."""


class ConfusionResult(Stored):
    classes: list[str]
    counts: list[list[int]]
    """`[true][predicted]`."""


class TaskPlasticity(Stored):
    """At a task's start, on its own samples. The lists have an item for each hidden layer."""

    task: TaskNumber
    dormant: list[Number]
    """The share of the units, in percent."""
    effective_rank: list[Number]


class PlasticityResult(Stored):
    layers: list[str]
    tasks: list[TaskPlasticity]
