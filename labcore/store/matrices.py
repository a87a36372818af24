"""`accuracies.jsonl`: each finished task's last evaluation, which is a row of every matrix.

The log has the same lines among its steps. They are kept apart too, so that a run's results can be
read without reading its log.
"""

from collections.abc import Sequence
from contextlib import closing
from functools import lru_cache
from itertools import count, takewhile
from pathlib import Path
from typing import TypeVar

from labcore.store.events import EventWriter, History
from labcore.store.schema.events import Evaluation, SplitAccuracies, TaskEnd
from labcore.store.schema.run import Results, Scores, SplitScores

FILE = "accuracies.jsonl"
S = TypeVar("S", bound=Scores)
Split = TypeVar("Split", bound=SplitScores)


class MatrixRows:
    def __init__(self, path: Path, log: Path) -> None:
        self._path, self._log, self._written = path, log, 0

    def append(self, row: Evaluation) -> None:
        """A trainer's first row replaces all that the file held."""
        with closing(EventWriter(self._path, self._written)) as file:
            file.write(row)
            self._written = file.length

    def read(self, tasks: int) -> list[Evaluation]:
        """The first `tasks` rows, from the log if the file lacks any. Fewer if both do."""
        rows = _unbroken(kept := _events_of(self._path).events(Evaluation))
        if len(rows) < tasks:
            log = _events_of(self._log)
            ends = {(end.task, end.step) for end in log.events(TaskEnd)}
            logged = [row for row in log.events(Evaluation) if (row.task, row.step) in ends]
            rows = _unbroken(logged + kept)
        return rows[:tasks]


def _unbroken(rows: Sequence[Evaluation]) -> list[Evaluation]:
    """The last of each task, up to the first task that has none."""
    by_task = {row.task: row for row in rows}
    return [by_task[task] for task in takewhile(by_task.__contains__, count(1))]


def _events_of(path: Path) -> History:
    (history := _shared_history(path)).refresh()
    return history


@lru_cache(maxsize=64)
def _shared_history(path: Path) -> History:
    """Apart from the logs' cache, from which a listing would push the runs that are watched."""
    return History(path, with_series=False)


def with_matrices(results: Results, rows: Sequence[Evaluation]) -> Results:
    """Puts back what `Results.without_matrices` left out."""
    results = _filled_split(results, rows)
    if not results.validation:
        return results
    held_out = _filled_split(results.validation, [row.validation for row in rows if row.validation])
    return results.model_copy(update={"validation": held_out})


def _filled_split(scores: Split, rows: Sequence[SplitAccuracies]) -> Split:
    kinds: dict[str, object] = {
        kind: _filled(getattr(scores, kind), [getattr(row, kind) for row in rows])
        for kind in ("class_incremental", "task_incremental")
    }
    if scores.other_classifiers:
        kinds["other_classifiers"] = {
            name: _filled(other, [row.other_classifiers.get(name, []) for row in rows])
            for name, other in scores.other_classifiers.items()
        }
    return _filled(scores, [row.accuracy for row in rows]).model_copy(update=kinds)


def _filled(scores: S, matrix: list[list[float]]) -> S:
    return scores.with_matrix([] if scores.last_accuracy is None else matrix)
