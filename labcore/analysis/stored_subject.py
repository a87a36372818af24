"""What the subjects whose checkpoints lie in a run folder have in common."""

from copy import copy
from typing import Self

from labcore.analysis.subject import Subject
from labcore.store.checkpoints import task_name
from labcore.store.run import RunFolder


class StoredSubject(Subject):
    def __init__(self, run: RunFolder) -> None:
        self.id, self.analyses, self._run = run.id, run.analyses, run
        self._replaced: dict[int, str] = {}

    def finished_task(self, task: int | None = None) -> int:
        return self._run.finished_task(task)

    def step_at(self, task: int) -> int:
        return self._run.checkpoints.header(self._name(task)).step

    def at_epoch(self, task: int, epoch: int) -> Self:
        subject = copy(self)
        subject._replaced = {task: self._run.saved_epoch(task, epoch)}
        return subject

    def _name(self, task: int) -> str:
        """Of the checkpoint that stands for `task`."""
        return self._replaced.get(task) or task_name(task)
