"""Puts the four questions to one run, for an old task and a task that was learnt after it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from textwrap import fill

from labcore.errors import UserError
from labcore.explanation.accuracy import (
    AT_THE_SWITCH,
    WAS_IT_FORGOTTEN,
    at_the_switch,
    was_it_forgotten,
)
from labcore.explanation.answer import Answer, not_measured
from labcore.explanation.head_or_features import HEAD_OR_FEATURES, head_or_features
from labcore.explanation.move import LONG_OR_SHARP, long_or_sharp
from labcore.store.derived.stability import gap_at
from labcore.store.run import RunFolder
from labcore.store.schema.analyses import AnalysisRecord, ForgettingResult
from labcore.store.schema.events import Stability
from labcore.store.schema.representations import FeaturesResult

KINDS = ("features", "forgetting")
"""The analyses that it reads, each of the later task and with its default keys."""
Evidence = Mapping[str, AnalysisRecord | str]
"""For each of `KINDS`, its complete record or the reason why there is none."""


@dataclass(frozen=True)
class Explanation:
    """What became of task `old` while `task` was learnt."""

    id: str
    old: int
    task: int
    answers: tuple[Answer, ...]

    @property
    def title(self) -> str:
        return f"Task {self.old} of run {self.id}, while task {self.task} was learnt"

    @property
    def notes(self) -> list[str]:
        return [f"{answer.question} {answer.note}" for answer in self.answers if answer.note]

    def __str__(self) -> str:
        answers = (f"{a.question} {a.verdict}.\n{_indented(a.text)}" for a in self.answers)
        rules = "\n".join(["How these were decided", *map(_indented, self.notes)])
        return "\n\n".join([self.title, *answers, *[rules] * bool(self.notes)])


def _indented(text: str) -> str:
    lines = text.splitlines()
    return "\n".join(fill(line, 100, initial_indent="  ", subsequent_indent="  ") for line in lines)


def old_task(old: int | None, task: int) -> int:
    """`old` if it comes before `task`; by default the one just before."""
    if task == 1:
        raise UserError("Task 1 has no earlier task to forget. Choose task 2 or a later one.")
    if old is not None and (isinstance(old, bool) or old not in range(1, task)):
        raise UserError(
            f"old must be from 1 to {task - 1}, the tasks before task {task}, not {old!r}."
        )
    return task - 1 if old is None else int(old)


def explain(run: RunFolder, old: int, task: int, evidence: Evidence) -> Explanation:
    """Reads the run and the `evidence`, and measures nothing."""
    rows = run.state().results.accuracy_matrix[old - 1 : task]
    if len(rows) > task - old:
        accuracies = [row[old - 1] for row in rows]
        # A tracked run that was told its accuracies counts each task as one sample.
        samples = run.manifest.tasks[old - 1].test_size
        forgotten = was_it_forgotten(accuracies, old, samples if samples > 1 else None)
        lost = accuracies[-1] < accuracies[-2]
    else:
        hint = "The run has no accuracies. Track a classifier with test=loaders to get them."
        forgotten, lost = not_measured(WAS_IT_FORGOTTEN, hint), True
    place = _place(evidence["features"], old, lost)
    move = _move(evidence["forgetting"], old, lost)
    return Explanation(run.id, old, task, (forgotten, _switch(run, old, task), place, move))


def _switch(run: RunFolder, old: int, task: int) -> Answer:
    if (gap := gap_at(run.history().events(Stability), task, old)) is None:
        again = "Train it again with Stability gap (probe.stability) turned on"
        again = "Track it again with stability=True" if run.manifest.tracked else again
        reason = f"The run did not score its old tasks step by step during task {task}. {again}."
        return not_measured(AT_THE_SWITCH, reason)
    planned = run.manifest.tasks
    known = {name for earlier in planned[: task - 1] for name in earlier.classes}
    # A tracked model predicts among all its outputs from the start.
    new_classes = not run.manifest.tracked and not known.issuperset(planned[task - 1].classes)
    return at_the_switch(gap, new_classes)


def _place(record: AnalysisRecord | str, old: int, lost: bool) -> Answer:
    if isinstance(record, str):
        return not_measured(HEAD_OR_FEATURES, record)
    result = record.result_as(FeaturesResult)
    row = next((row for row in result.tasks if row.task == old), None)
    if row is None:
        return not_measured(HEAD_OR_FEATURES, f"The probes leave out task {old}.")
    return replace(head_or_features(result, row, lost), measured_on=record.measured_on.text)


def _move(record: AnalysisRecord | str, old: int, lost: bool) -> Answer:
    if isinstance(record, str):
        return not_measured(LONG_OR_SHARP, record)
    result = record.result_as(ForgettingResult)
    answer = long_or_sharp(result, result.tasks[old - 1], lost)
    return replace(answer, measured_on=record.measured_on.text)
