"""The summary figures of an accuracy matrix. All are percent."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from torch import Tensor, nn

from labcore.data.scenarios import Task
from labcore.methods.base import Method
from labcore.training.evaluation import KINDS, Evaluation

Matrix = Sequence[Sequence[float]]


def forward_transfer(initial: Sequence[float], before: Sequence[float]) -> float | None:
    """Each later task's accuracy just before its training, less that at initialisation."""
    gains = [then - first for first, then in zip(initial[1:], before[1:], strict=False)]
    return fmean(gains) if gains else None


def summarise(matrix: Matrix, test_sizes: Sequence[int]) -> dict[str, Any]:
    """`matrix[after][task]` has a row for each finished task, as long as the tasks seen by then."""
    stages = [fmean(row, test_sizes[: len(row)]) for row in matrix]
    old_tasks = range(len(matrix) - 1)
    drops = [max(row[task] for row in matrix[task:-1]) - matrix[-1][task] for task in old_tasks]
    transfers = [matrix[-1][task] - matrix[task][task] for task in old_tasks]
    on_old_tasks = [fmean(row[:-1], test_sizes[: len(row) - 1]) for row in matrix[1:]]
    return {
        "accuracy_matrix": [list(row) for row in matrix],
        "last_accuracy": stages[-1] if stages else None,
        "average_accuracy": fmean(stages) if stages else None,
        "forgetting": fmean(drops) if drops else None,
        "backward_transfer": fmean(transfers) if transfers else None,
        "new_task_accuracy": fmean(row[-1] for row in matrix[1:]) if drops else None,
        "old_task_accuracy": fmean(on_old_tasks) if drops else None,
    }


def accuracy_results(evaluations: Sequence[Evaluation], tasks: Sequence[Task]) -> dict[str, Any]:
    """The test split's figures, and under `validation` that split's."""
    results = _of_both_kinds(evaluations, [len(task.test) for task in tasks])
    if len(tasks[0].validation):
        held = [evaluation["validation"] for evaluation in evaluations]
        results["validation"] = _of_both_kinds(held, [len(task.validation) for task in tasks])
    return results


def _of_both_kinds(evaluations: Sequence[Evaluation], sizes: Sequence[int]) -> dict[str, Any]:
    """The scenario's own figures at the top, and both kinds of accuracy under their names."""

    def of(name: str) -> dict[str, Any]:
        return summarise([evaluation[name] for evaluation in evaluations], sizes)

    results = of("accuracy") | {name: of(name) for name in KINDS}
    if evaluations and (others := evaluations[-1].get("other_classifiers")):
        results["other_classifiers"] = {
            name: summarise([each["other_classifiers"][name] for each in evaluations], sizes)
            for name in others
        }
    return results


def footprint(method: Method) -> dict[str, int]:
    """`stored_bytes` is all but the network: remembered samples, bases, teachers and the like."""
    samples = len(method.memory_ids()) * method.stream.train.sample_bytes
    return {
        "parameters": sum(parameter.numel() for parameter in method.model.parameters()),
        "stored_bytes": samples + _tensor_bytes(method.state_dict()),
    }


def _tensor_bytes(value: Any) -> int:
    if isinstance(value, Tensor):
        return value.nbytes
    if isinstance(value, nn.Module):
        value = value.state_dict()
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(_tensor_bytes, value)) if isinstance(value, list | tuple) else 0
