"""Whether the features forgot or only the head: linear probes and CKA, by task and layer."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from labcore.analysis.reading import read, require_layers
from labcore.analysis.representations.activations import labelled
from labcore.analysis.representations.geometry import linear_cka
from labcore.analysis.representations.linear_probe import fit_probe
from labcore.analysis.subject import AnalysisStage, StreamRequest, Subject
from labcore.data.sampling import Sample
from labcore.data.stream import spread
from labcore.errors import UserError
from labcore.registry import register
from labcore.settings import setting
from labcore.store.schema.base import Table
from labcore.store.schema.representations import FeaturesResult, ProbedTask

# The fields of a `ProbedTask` that `_fall` gives, since the task was learnt and over the last task.
_ERRORS = ("probe_stderr", "features_stderr", "head_stderr")
_LEARNT = ("accuracy_learnt", "probe_learnt", "probe_learnt_all", *_ERRORS)
_SWITCH = ("accuracy_before", "probe_before", "probe_before_all", *(f"switch_{e}" for e in _ERRORS))


class FeaturesRequest(StreamRequest):
    split: Literal["train"] = setting(
        "train", "Probes are fitted on training samples, and scored on test samples.", advanced=True
    )
    samples: int = setting(
        4096,
        "How many training samples to fit on, and how many test samples to score, shared among "
        "the tasks.",
        advanced=True,
        ge=8,
        le=65_536,
    )
    layers: int = setting(
        6,
        "The most layers to probe. They are spread over the depth, and end with the last.",
        ge=1,
        le=200,
    )


@register(
    "analysis",
    "features",
    label="Features or head",
    description="Whether a fresh linear classifier still finds the old tasks in each layer, and "
    "how far the layers have drifted (CKA).",
    settings=FeaturesRequest,
    order=52,
)
def features(
    subject: Subject, request: FeaturesRequest, batch_size: int
) -> Iterator[AnalysisStage]:
    """Every checkpoint meets the same samples once, so the cost is in proportion to the tasks."""
    last, seen = request.task, range(1, request.task + 1)
    if request.samples < 2 * last:
        raise UserError(f"samples must be at least {2 * last} for {last} tasks. Raise it.")
    train = subject.sample(last, seen, "train", request.samples, batch_size)
    test = subject.sample(last, seen, "test", request.samples, batch_size)
    now = _Checkpoint(subject, last, train, test, partial(spread, most=request.layers))
    tasks = now.test.tasks.unique().tolist()
    labels, layers = labelled(now.test.found), list(now.test.layers)

    def same_layers(names: list[str]) -> list[str]:
        return [*layers, *names[-1:]]

    rows: dict[int, Table] = {task: {"within_untrained": [None] * len(layers)} for task in tasks}
    converged = True
    for number in range(subject.first_checkpoint, last + 1):
        then = (
            now if number == last else _Checkpoint(subject, number, train, test, same_layers, now)
        )
        if number + 1 in rows:
            rows[number + 1]["within_untrained"] = then.within(number + 1, layers)
        if number in rows:
            rows[number] |= _since_learnt(number, then, now, layers)
        if number == last - 1:
            for task in (task for task in tasks if task < last):
                rows[task] |= dict(zip(_SWITCH, _fall(task, then, now), strict=True))
        converged &= then.converged
    result = FeaturesResult(
        layers=[labels[name] for name in layers],
        tasks=[ProbedTask(task=task, **row) for task, row in rows.items()],
        joint_probe=_percent(now.joint_probe(last)),
        accuracy=_percent(now.right),
        task_aware=now.task_aware,
        converged=converged and now.converged,
        caveat=test.caveat,
    )
    basis = test.measured_on(subject.model_at(last), last)
    text = (
        f"Weights after each task up to {last}; probes fitted on {len(now.train.labels):,} "
        f"training samples and scored on {basis.samples:,} test samples, shared among the tasks; "
        f"evaluation mode. {test.caveat}"
    )
    yield AnalysisStage(result, basis.replace(text=text.rstrip()))


class _Checkpoint:
    """One checkpoint on the samples of all the tasks. Probes give whether each test sample is
    classified rightly, and are fitted once.
    """

    def __init__(
        self,
        subject: Subject,
        number: int,
        train: Sample,
        test: Sample,
        keep: Callable[[list[str]], list[str]],
        last: "_Checkpoint | None" = None,
    ) -> None:
        model = subject.model_at(number)
        self.number, self.converged = number, True
        self.train, self.test = (read(subject, number or 1, model, s, keep) for s in (train, test))
        require_layers(subject, self.test.layers)
        self.right = self.test.predicted == self.test.labels
        self.task_aware: bool = last.task_aware if last else self.test.task_aware
        # Among blurred tasks, the network chooses from later tasks' classes too.
        classes = subject.classes(number or 1)
        blurred = classes and len(classes.names) > classes.own.stop
        self.served: int = last.number if last and blurred else number
        # What the head reads may have had another name before the network grew.
        own = list(self.test.layers)[-1]
        self._hidden: str = last._hidden if last else own
        for reading in (self.train, self.test):
            reading.layers[self._hidden] = reading.layers[own]
        self._fitted: dict[Any, Tensor] = {}

    def probe(self, last_task: int) -> Tensor:
        """On the last hidden layer, for the tasks up to `last_task`, told what the network is."""
        if not self.task_aware:
            return self.joint_probe(last_task)
        each = [self._fit([task], self._hidden) for task in self._tasks(last_task)]
        return torch.stack(each).any(0)

    def joint_probe(self, last_task: int) -> Tensor:
        return self._fit(self._tasks(last_task), self._hidden)

    def within(self, task: int, layers: list[str]) -> list[float | None]:
        """None for a task of one class, on which any probe would score 100%."""
        own = self.test.tasks == task
        has_choice = len(self.train.labels[self.train.tasks == task].unique()) > 1
        return [
            _percent(self._fit([task], name)[own])
            if has_choice and name in self.test.layers
            else None
            for name in layers
        ]

    def _tasks(self, last_task: int) -> list[int]:
        return [task for task in self.test.tasks.unique().tolist() if task <= last_task]

    def _fit(self, tasks: Sequence[int], layer: str) -> Tensor:
        """False for the samples of other tasks."""
        if (key := (layer, *tasks)) in self._fitted:
            return self._fitted[key]
        train, test = self.train, self.test
        # Where each task has outputs of its own, two tasks' class 0 are different classes.
        labels, truth = (r.labels + self.task_aware * r.outputs * r.tasks for r in (train, test))
        shares = torch.zeros(len(labels), dtype=torch.float64, device="cpu")
        for task in tasks:
            own = train.tasks == task
            # Tasks give equally many samples, so one with more classes has fewer of each.
            shares[own] = len(labels[own].unique()) / max(int(own.sum()), 1)
        used = shares > 0
        if not used.any():
            raise UserError(f"Task {tasks[0]} has no samples to fit a probe on. Raise samples.")
        probe = fit_probe(train.layers[layer][used], labels[used], shares[used])
        self.converged &= probe.converged
        asked = torch.isin(test.tasks, test.tasks.new_tensor(tasks))
        self._fitted[key] = asked & (probe.predict(test.layers[layer]) == truth)
        return self._fitted[key]


def _since_learnt(task: int, then: _Checkpoint, now: _Checkpoint, layers: list[str]) -> Table:
    own, old, new = now.test.tasks == task, then.test.layers, now.test.layers
    return dict(zip(_LEARNT, _fall(task, then, now), strict=True)) | {
        "samples": int(own.sum()),
        "accuracy": _percent(now.right[own]),
        "probe": _percent(now.probe(now.number)[own]),
        "within_learnt": then.within(task, layers),
        "within": now.within(task, layers),
        "cka": [linear_cka(old[n][own], new[n][own]) if n in old else None for n in layers],
    }


def _fall(task: int, then: _Checkpoint, now: _Checkpoint) -> list[float | None]:
    """A task's figures at the earlier checkpoint, and the errors of the falls from there."""
    own = now.test.tasks == task
    network, probe, probe_all, network_now, probe_now = (
        right[own].double()
        for right in (
            *(then.right, then.probe(then.served), then.probe(now.number)),
            *(now.right, now.probe(now.number)),
        )
    )
    head = (network - network_now) - (probe - probe_now)
    falls = probe - probe_now, probe_all - probe_now, head
    return [*map(_percent, (network, probe, probe_all)), *map(_stderr, falls)]


def _percent(right: Tensor) -> float:
    return 100 * float(right.double().mean())


def _stderr(differences: Tensor) -> float | None:
    count = len(differences)
    return 100 * float(differences.std()) / math.sqrt(count) if count > 1 else None
