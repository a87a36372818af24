"""Stored runs, as Python sees them."""

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from labcore.api import display
from labcore.api.explanation import ShownExplanation
from labcore.api.result import Result
from labcore.config.dotted import flatten
from labcore.errors import UserError
from labcore.explanation.explain import KINDS, explain, old_task
from labcore.out_of_memory import refusing_out_of_memory
from labcore.paths import home
from labcore.signals import deferring_sigterm
from labcore.store.checkpoints import task_name
from labcore.store.run import ABANDONED, FROM_PYTHON, RunFolder
from labcore.store.runs import address_of, delete_run, find_run, run_summaries
from labcore.store.schema.analyses import AnalysisRecord
from labcore.store.schema.run import Status

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

    from labcore.analysis.subject import Subject

_HEADLINE = (
    ("last_accuracy", "last accuracy", "%"),
    ("average_accuracy", "average accuracy", "%"),
    ("forgetting", "forgetting", ""),
)
_FIRST_COLUMNS = ("id", "name", "status", *(key for key, *_ in _HEADLINE), "steps", "created")


class Run:
    """A stored run. Each key of `summary()` is also an attribute, such as `run.last_accuracy`."""

    def __init__(self, folder: RunFolder, subject: "Subject | None" = None) -> None:
        """`subject` holds the model of a tracked run. Analyses take it in place of the folder."""
        self._folder, self._subject = folder, subject
        self.id: str = folder.id
        self.path: Path = folder.path

    def summary(self) -> dict[str, Any]:
        """What `flatlab show --json` prints, read afresh."""
        return self._folder.summary()

    def __getattr__(self, name: str) -> Any:
        summary = {} if name.startswith("_") else self.summary()
        if name not in summary:
            raise AttributeError(f"A run has no '{name}'. Its summary has: {', '.join(summary)}.")
        return summary[name]

    def history(self) -> "pd.DataFrame":
        """A row for each step: its task, epoch and number, and each series, or NaN if not logged.

        Epochs count from 1 within a task. A series that is logged as `epoch` takes their place.
        """
        from labcore.api.history import history_table

        return history_table(self._folder)

    def measure(self, kind: str, **options: Any) -> Result:
        """The result of an analysis, such as "hessian" or "surface", measured unless it is stored.

        `options` are its keys, as `flatlab list analyses` shows them.
        """
        return Result(self._folder, self._measure(kind, options))

    def _measure(self, kind: str, options: Mapping[str, Any]) -> AnalysisRecord:
        from labcore.analysis.measure import make_request, measure

        self._folder.reread_manifest()  # another process may have trained it since it was opened
        subject = self._subject or self._folder
        *_, record = measure(subject, kind, make_request(subject, kind, options))
        return record

    def why(self, old: int | None = None, task: int | None = None) -> ShownExplanation:
        """How much of task `old` was lost while `task` was learnt, where, and why.

        By default `task` is the last finished, and `old` the one before it. Each of the `answers`
        has a `question`, a `verdict`, its `sentences` and their `numbers`.
        """
        self._folder.reread_manifest()
        task = self._folder.finished_task(task)
        old = old_task(old, task)
        evidence = {kind: self._record_or_reason(kind, task) for kind in KINDS}
        return ShownExplanation(**vars(explain(self._folder, old, task, evidence)))

    def _record_or_reason(self, kind: str, task: int) -> AnalysisRecord | str:
        from labcore.analysis.tracked.subject import NeedsModel

        options = {"task": task}
        try:
            return self._measure(kind, options)
        except NeedsModel:
            lines = self._folder.lines_to_measure(kind, options)
            return self._folder.analyses.latest(kind, options) or f"{FROM_PYTHON}\n{lines}"
        except UserError as error:  # the other answers stand without it
            return str(error)

    def _measure_metrics(self, keys: Sequence[str]) -> None:
        from labcore.jobs.runs import measure_metrics

        if problem := measure_metrics(self._folder, keys, self._subject):
            warnings.warn(f"Run {self.id} was not measured: {problem}", stacklevel=3)

    @refusing_out_of_memory("loading the model")
    def model(self, task: int | None = None, epoch: int | None = None) -> "nn.Module":
        """The network after `task` (default: the last finished), on the CPU, in evaluation mode.

        With `epoch`, it is the network after that epoch of the task, if the run saved it.
        """
        import torch

        from labcore.analysis.tracked.subject import TrackedSubject
        from labcore.models.serialization import Checkpoint

        task = self._folder.finished_task(task)
        if self._folder.manifest.tracked:
            subject = self._subject or TrackedSubject(self._folder)
            subject = subject if epoch is None else subject.at_epoch(task, epoch)
            return subject.model_at(task).cpu().eval()
        name = task_name(task) if epoch is None else self._folder.saved_epoch(task, epoch)
        return Checkpoint(self._folder, name).model(torch.device("cpu")).eval()

    def fork(
        self,
        task: int | None = None,
        changes: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> "Run":
        """Train a new run from the checkpoint after `task`, with `changes` to the config."""
        from labcore.jobs.forks import fork_run
        from labcore.jobs.queue import owning_briefly

        with owning_briefly():
            return Run(fork_run(self._folder, task, changes, name))._train()

    def resume(self) -> Self:
        """Carry on a paused, interrupted or failed run here, from its newest checkpoint."""
        return self._train()

    def _train(self) -> Self:
        from labcore.jobs.runs import change_status, train_here

        with deferring_sigterm() as terminated:
            try:
                train_here(self._folder)
            except BaseException:  # before its first step, it would stay queued in a notebook
                change_status(self._folder, [Status.QUEUED], Status.INTERRUPTED, ABANDONED)
                raise
            if terminated() and self._folder.status is Status.PAUSED:
                resume = f"labcore.open_run({address_of(self._folder)!r}).resume()"
                print(f"Paused by SIGTERM. Carry on with: {resume}", file=sys.stderr, flush=True)
        return self

    def rename(self, name: str) -> None:
        self._folder.rename(str(name))

    def delete(self) -> None:
        """Remove it from the store for good."""
        if (
            self.path.resolve().parent != (home() / "runs").resolve()
        ):  # a copy has its original's id
            raise UserError(f"{self.path} is not in the store. Delete that folder yourself.")
        delete_run(self.id)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and self.path == other.path

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.name!r} {self.status}>"

    def _repr_html_(self) -> str:
        summary = self.summary()
        matrix = summary["accuracy_matrix"]
        scores = [
            f"{label} {summary[key]:.1f}{unit}"
            for key, label, unit in _HEADLINE
            if summary[key] is not None
        ]
        rows = [
            [
                f"after task {after}",
                *(f"{value:.1f}" for value in row),
                *[""] * (len(matrix) - after),
            ]
            for after, row in enumerate(matrix, start=1)
        ]
        columns = ["Accuracy (%) on task", *map(str, range(1, len(matrix) + 1))]
        return display.block(
            display.paragraphs([f"{summary['name']} ({self.id}): {summary['status']}"], "b"),
            display.paragraphs(
                [summary["message"], ", ".join([f"{summary['steps']:,} steps", *scores])]
            ),
            display.paragraphs(f"Warning: {text}" for text in summary["warnings"]),
            display.table(columns, rows) if matrix else "",
        )


def runs() -> "pd.DataFrame":
    """The stored runs, newest first: a row of each one's summary, and its config by dotted key."""
    import pandas as pd

    rows = [
        {**summary, **flatten(summary.get("config", {})), **summary} for summary in run_summaries()
    ]
    table = pd.DataFrame(rows)
    return table.reindex(columns=list(dict.fromkeys([*_FIRST_COLUMNS, *table.columns])))


def open_run(
    id: str | os.PathLike[str],
    *,
    model: "nn.Module | None" = None,
    loss_fn: Any = None,
    objective: Any = None,
    tasks: Any = None,
    test: Any = None,
) -> Run:
    """The run with this id, or in this folder.

    To measure a tracked run again, give its model and loss as `track` had them. `tasks` and `test`
    are needed only for more samples than the run keeps.
    """
    folder = find_run(os.fspath(id))
    if all(given is None for given in (model, loss_fn, objective, tasks, test)):
        return Run(folder)
    if not folder.manifest.tracked:
        raise UserError(f"The lab trained run {folder.id}, and has its model. Give only its id.")
    from labcore.analysis.tracked.problem import Problem
    from labcore.analysis.tracked.subject import TrackedSubject

    return Run(folder, TrackedSubject(folder, Problem.of(model, loss_fn, tasks, test, objective)))
