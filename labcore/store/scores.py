"""From the accuracies after each task to the figures that sum a run up. All are percent."""

from collections.abc import Sequence
from statistics import fmean

from labcore.store.schema.events import SplitAccuracies
from labcore.store.schema.run import Scores, SplitScores

ONLINE_ACCURACY = "online_accuracy"
"""The series of each batch's accuracy before it was trained on."""


def summarise(matrix: Sequence[Sequence[float]], sizes: Sequence[int]) -> Scores:
    """`matrix[after][task]` has a row for each finished task. Tasks weigh by their `sizes`."""
    stages = [fmean(row, sizes[: len(row)]) for row in matrix]
    old_tasks = range(len(matrix) - 1)
    drops = [max(row[task] for row in matrix[task:-1]) - matrix[-1][task] for task in old_tasks]
    transfers = [matrix[-1][task] - matrix[task][task] for task in old_tasks]
    on_old_tasks = [fmean(row[:-1], sizes[: len(row) - 1]) for row in matrix[1:]]
    return Scores(
        accuracy_matrix=[list(row) for row in matrix],
        last_accuracy=stages[-1] if stages else None,
        average_accuracy=fmean(stages) if stages else None,
        forgetting=fmean(drops) if drops else None,
        backward_transfer=fmean(transfers) if transfers else None,
        new_task_accuracy=fmean(row[-1] for row in matrix[1:]) if drops else None,
        old_task_accuracy=fmean(on_old_tasks) if drops else None,
    )


def split_scores(rows: Sequence[SplitAccuracies], sizes: Sequence[int]) -> SplitScores:
    """`rows` has the last evaluation of each finished task."""
    scores = SplitScores(
        **dict(summarise([row.accuracy for row in rows], sizes)),
        class_incremental=summarise([row.class_incremental for row in rows], sizes),
        task_incremental=summarise([row.task_incremental for row in rows], sizes),
    )
    others = {
        name: summarise([row.other_classifiers[name] for row in rows], sizes)
        for name in (rows[-1].other_classifiers if rows else ())
    }
    return scores.replace(other_classifiers=others) if others else scores


def forward_transfer(initial: Sequence[float], before: Sequence[float]) -> float | None:
    """Each later task's accuracy just before its training, less that at initialisation."""
    gains = [then - first for first, then in zip(initial[1:], before[1:], strict=False)]
    return fmean(gains) if gains else None
