"""The results of the analyses of a network's features and predictions."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from labcore.store.schema.base import Count, Number, Stored, TaskNumber, require_same_length

Names = Annotated[list[str], Field(min_length=1)]


class ProbedTask(Stored):
    """One task's test accuracies, in percent, when it had just been learnt and at the checkpoint.

    The network's own accuracy and its probe's are on the same samples, among the same classes: at
    each checkpoint one probe serves all the tasks seen by then, unless the network is told the
    task. The fall from `accuracy_learnt` to `accuracy` is the sum of three parts:

    - crowding, `probe_learnt - probe_learnt_all`, which even frozen features suffer;
    - the features, `probe_learnt_all - probe`;
    - the head, which is the rest.

    The fields with `before` split the fall over the last task alone in the same way. They are None
    for that task itself. Standard errors are over the test samples, and paired by sample.
    """

    task: TaskNumber
    samples: Count
    accuracy_learnt: Number
    accuracy: Number
    probe_learnt: Number
    """Of a linear classifier fitted afresh to the last hidden layer."""
    probe_learnt_all: Number
    """On the same features as `probe_learnt`, but fitted to all the tasks that `probe` serves."""
    probe: Number
    probe_stderr: Number
    """Of the difference between `probe_learnt` and `probe`."""
    features_stderr: Number
    """Of the difference between `probe_learnt_all` and `probe`."""
    head_stderr: Number
    """Of the fall in the network's accuracy less the fall in the probe's."""
    accuracy_before: Number = None
    probe_before: Number = None
    probe_before_all: Number = None
    switch_probe_stderr: Number = None
    switch_features_stderr: Number = None
    switch_head_stderr: Number = None
    within_untrained: list[Number]
    """For each layer, a probe of this task alone, at the checkpoint before it was learnt."""
    within_learnt: list[Number]
    within: list[Number]
    cka: list[Number]
    """For each layer, between the two checkpoints."""


class FeaturesResult(Stored):
    layers: Names
    """From the input on. The last is what the head reads."""
    tasks: Annotated[list[ProbedTask], Field(min_length=1)]
    joint_probe: Number
    """The accuracy of one probe over all the tasks seen."""
    accuracy: Number
    """The network's, on the same samples."""
    task_aware: bool
    """Whether the network is told each sample's task, so that each task has a probe of its own."""
    converged: bool
    caveat: str
    """Set if the run may predict with something other than the head that is scored here."""

    @model_validator(mode="after")
    def _covers_each_layer(self) -> Self:
        for row in self.tasks:
            require_same_length(
                self.layers, row.within_untrained, row.within_learnt, row.within, row.cka
            )
        return self


class ConfusedTask(Stored):
    task: TaskNumber
    classes: list[Count]
    """Its rows of the matrix. Tasks may share them."""
    samples: Count
    errors: Count
    errors_to_newest: Count
    """Those that name a class which the newest task has and this one has not."""


class ConfusionResult(Stored):
    classes: Names
    counts: list[list[Count]]
    """`[true][predicted]`."""
    class_accuracy: list[Number]
    """In percent; None for a class without samples."""
    tasks: Annotated[list[ConfusedTask], Field(min_length=1)]
    task_aware: bool
    caveat: str

    @model_validator(mode="after")
    def _covers_each_class(self) -> Self:
        require_same_length(self.classes, self.class_accuracy, self.counts, *self.counts)
        if any(row >= len(self.classes) for task in self.tasks for row in task.classes):
            raise ValueError("a task has a class that the matrix lacks")
        return self


class TaskPlasticity(Stored):
    """At a task's start, on its own samples. The lists have an item for each hidden layer."""

    task: TaskNumber
    dead: list[Number]
    dormant: list[Number]
    """The share of the units, in percent."""
    effective_rank: list[Number]
    approximate_rank: list[Number]
    weight_size: list[Number]
    """The mean absolute weight into the layer."""


class PlasticityResult(Stored):
    layers: Names
    tasks: Annotated[list[TaskPlasticity], Field(min_length=1)]
    dormant_below: float
    """A dormant unit's mean absolute activation is at most this share of its layer's."""

    @model_validator(mode="after")
    def _covers_each_layer(self) -> Self:
        for row in self.tasks:
            require_same_length(self.layers, row.dead, row.dormant, row.weight_size)
            require_same_length(self.layers, row.effective_rank, row.approximate_rank)
        return self
