"""From the accuracies after each task to the figures that sum a run up. All are percent."""

from collections.abc import Sequence
from statistics import fmean

from labcore.store.schema.events import SplitAccuracies
from labcore.store.schema.run import Manifest, PlannedTask, Results, Scores, SplitScores

ONLINE_ACCURACY = "online_accuracy"
"""The series of each batch's accuracy before it was trained on."""


class Tally:
    """Sums up an accuracy matrix as its rows come, without going over the earlier ones again."""

    def __init__(self) -> None:
        self._rows: list[list[float]] = []
        self._stages: list[float] = []
        self._on_old_tasks: list[float] = []
        self._best_before: list[float] = []

    def add(self, row: Sequence[float], sizes: Sequence[int]) -> None:
        """`row` has an accuracy for each task seen. Tasks weigh by their `sizes`."""
        if self._rows:
            *older, newest = self._rows[-1]
            self._best_before = [*map(max, self._best_before, older), newest]
            self._on_old_tasks.append(fmean(row[:-1], sizes[: len(row) - 1]))
        self._stages.append(fmean(row, sizes[: len(row)]))
        self._rows.append(list(row))

    def scores(self) -> Scores:
        rows, stages = self._rows, self._stages
        drops = [best - rows[-1][task] for task, best in enumerate(self._best_before)]
        transfers = [rows[-1][task] - row[task] for task, row in enumerate(rows[:-1])]
        return Scores(
            last_accuracy=stages[-1] if stages else None,
            average_accuracy=fmean(stages) if stages else None,
            forgetting=fmean(drops) if drops else None,
            backward_transfer=fmean(transfers) if drops else None,
            new_task_accuracy=fmean(row[-1] for row in rows[1:]) if drops else None,
            old_task_accuracy=fmean(self._on_old_tasks) if drops else None,
        ).with_matrix(list(rows))


class SplitTally:
    """A tally for each kind of accuracy on one split."""

    def __init__(self) -> None:
        self._own, self._by_class, self._by_task = Tally(), Tally(), Tally()
        self._others: dict[str, Tally] = {}

    def add(self, row: SplitAccuracies, sizes: Sequence[int]) -> None:
        """`row` is a task's last evaluation. A classifier that it lacks is dropped."""
        self._own.add(row.accuracy, sizes)
        self._by_class.add(row.class_incremental, sizes)
        self._by_task.add(row.task_incremental, sizes)
        if len(row.accuracy) == 1:
            self._others = {name: Tally() for name in row.other_classifiers}
        self._others = {n: tally for n, tally in self._others.items() if n in row.other_classifiers}
        for name, tally in self._others.items():
            tally.add(row.other_classifiers[name], sizes)

    def scores(self) -> SplitScores:
        fields = dict(self._own.scores())
        fields["class_incremental"] = self._by_class.scores()
        fields["task_incremental"] = self._by_task.scores()
        if others := {name: tally.scores() for name, tally in self._others.items()}:
            fields["other_classifiers"] = others
        return SplitScores.model_construct(**fields)


def summarise(matrix: Sequence[Sequence[float]], sizes: Sequence[int]) -> Scores:
    """`matrix[after][task]` has a row for each finished task. Tasks weigh by their `sizes`."""
    tally = Tally()
    for row in matrix:
        tally.add(row, sizes)
    return tally.scores()


def has_one_class_task(tasks: Sequence[PlannedTask]) -> bool:
    """Whoever is told such a task is always right, so no score that tells it means anything."""
    return any(len(task.classes) == 1 for task in tasks)


def without_empty_scores(results: Results, tasks: Sequence[PlannedTask]) -> Results:
    """Without those that any network would get, trained or not."""
    if not has_one_class_task(tasks):
        return results
    untold = {"task_incremental": summarise([], [])}
    if results.validation:
        held_out = results.validation.model_copy(update=untold)
        results = results.model_copy(update={"validation": held_out})
    transfer = None if has_one_class_task(tasks[1:]) else results.forward_transfer
    return results.model_copy(update=untold | {"forward_transfer": transfer})


def empty_score_notes(manifest: Manifest) -> list[str]:
    """Why `without_empty_scores` leaves some out, and what is left of the cause in the others."""
    if not has_one_class_task(tasks := manifest.tasks):
        return []
    transfer = " or forward transfer" if has_one_class_task(tasks[1:]) else ""
    notes = [
        f"There is no task-incremental accuracy{transfer}, since any network scores 100% on a task "
        "of one class when it is told the task."
    ]
    if has_one_class_task(tasks[:1]) and not (manifest.tracked or tasks[0].outputs):
        notes.append(
            "Any network also scores 100% after task 1, which has one class. That counts in the "
            "average accuracy and the forgetting."
        )
    return notes


def by_kind(results: Results) -> dict[str, Scores]:
    """The scores under the name of their kind, the run's own first. Equal kinds are one."""
    by_class, by_task = results.class_incremental, results.task_incremental
    if by_class == by_task:
        return {"accuracy": results}
    kinds = [("class-incremental", by_class), ("task-incremental", by_task)]
    ordered = kinds if results.accuracy_matrix == by_class.accuracy_matrix else kinds[::-1]
    return {kind: scores for kind, scores in ordered if scores.last_accuracy is not None}
