from dataclasses import asdict
from typing import Any

from labcore.analysis.alignment import require_same_space
from labcore.analysis.subject import Request, Results, Subject
from labcore.data.sampling import name_tasks
from labcore.errors import UserError
from labcore.landscape.expansion import FRACTIONS, Move
from labcore.registry import register
from labcore.settings import setting
from labcore.store.checkpoints import task_name
from labcore.store.run import RunFolder

# A prediction that misses the weights' rise by more than this share of it is called poor.
POOR_BEYOND = 0.25
_SPLITS = {"train": "training samples", "test": "test samples", "memory": "samples in the memory"}


class ForgettingRequest(Request):
    samples: int = setting(
        512, "How many fixed samples of each old task.", advanced=True, ge=8, le=65_536
    )
    top: int = setting(
        5,
        "How many of each old task's sharpest directions (top eigenvectors) to hold the move "
        "against.",
        ge=1,
        le=50,
        label="Sharpest directions",
    )

    def identity(self, run: RunFolder) -> dict[str, Any]:
        earlier = run.checkpoints.header(task_name(self.task - 1))
        return super().identity(run) | {"from": [earlier["weights_sha256"], earlier["spec"]]}


@register(
    "analysis",
    "forgetting",
    label="Forgetting explained",
    description="How much each old task's loss rose while this task was learnt, and how much of "
    "that its slope and curvature predict.",
    settings=ForgettingRequest,
    order=50,
)
def forgetting(subject: Subject, request: ForgettingRequest) -> Results:
    task = request.task
    if task == 1:
        raise UserError("Task 1 has no earlier task to forget. Choose task 2 or a later one.")
    before = subject.model_at(task - 1)
    require_same_space(before, subject.model)
    move = Move(before, subject.model)
    size = len(move.vector)
    k = min(request.top, size)
    rows: list[dict[str, Any]] = []
    for old in range(1, task):
        sample = subject.sample_of([old], classes_by=task)
        found = move.expand(sample.loss, sample.batches, k, subject.experiment.seed)
        basis, predicted = sample.measured_on(move.start, task), found.linear + found.quadratic
        miss = abs(predicted - found.weights_rise)
        summary = {
            "task": old,
            "samples": basis["samples"],
            "rise": found.loss_after - found.loss_before,
            "predicted": predicted,
            "poor": not miss <= POOR_BEYOND * abs(found.weights_rise),
        }
        rows.append(summary | asdict(found))
        subject.measured_on = _measured_on(basis, rows)
        result = {
            "from_task": task - 1,
            "to_task": task,
            "move_norm": move.length,
            "parameters": size,
            "top": k,
            "random_share": k / size,
            "buffers_changed": move.buffers_changed,
            "poor_beyond": POOR_BEYOND,
            "fractions": list(FRACTIONS),
            "tasks": list(rows),
        }
        yield result, old == task - 1


def _measured_on(basis: dict[str, Any], rows: list[dict[str, Any]]) -> dict[str, Any]:
    """`basis` describes the sample of one of the old tasks."""
    tasks, counts = ([row[key] for row in rows] for key in ("task", "samples"))
    count = " to ".join(f"{number:,}" for number in sorted({min(counts), max(counts)}))
    text = (
        f"The move from after task {basis['checkpoint'] - 1} to after task {basis['checkpoint']}; "
        f"{basis['loss']} at both ends, on {count} {_SPLITS[basis['split']]} of "
        f"{'each of ' if len(tasks) > 1 else ''}{name_tasks(tasks)}; "
        f"{basis['parameters']:,} parameters; evaluation mode."
    )
    return basis | {"tasks": tasks, "samples": sum(counts), "text": text}
