"""Each old task's rise in loss over one task, beside what its slope and curvature predict."""

from collections.abc import Iterator
from dataclasses import asdict

from labcore.analysis.subject import AnalysisStage, PerTaskRequest, Request, Subject
from labcore.analysis.training_path import require_same_space
from labcore.data.sampling import SPLIT_NOUNS, name_tasks
from labcore.errors import UserError
from labcore.landscape.expansion import FRACTIONS, Move
from labcore.models.adapters import Adapted
from labcore.registry import register
from labcore.settings import setting
from labcore.store.schema.analyses import ForgettingResult, ForgottenTask, MeasuredOn
from labcore.store.schema.base import Table

# A prediction that misses the weights' rise by more than this share of it is called poor.
POOR_BEYOND = 0.25


class ForgettingRequest(PerTaskRequest):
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

    def identity(self, subject: Subject) -> Table:
        return super().identity(subject) | {"from": subject.checkpoint_identity(self.task - 1)}


@register(
    "analysis",
    "forgetting",
    label="Forgetting explained",
    description="How much each old task's loss rose while this task was learnt, and how much of "
    "that its slope and curvature predict.",
    settings=ForgettingRequest,
    order=50,
)
def forgetting(
    subject: Subject, request: ForgettingRequest, batch_size: int
) -> Iterator[AnalysisStage]:
    task = request.task
    if task == 1:
        raise UserError("Task 1 has no earlier task to forget. Choose task 2 or a later one.")
    before, after = subject.model_at(task - 1), subject.model_at(task)
    require_same_space(before, after)
    if isinstance(after, Adapted) and after.by_task:
        raise UserError(
            "This method switches on new parts with each task, so the change is no move that the "
            "earlier slope and curvature could predict. Use the forgetting map, or the line "
            "between checkpoints."
        )
    move = Move(before, after)
    size = len(move.vector)
    k = min(request.top, size)
    rows: list[ForgottenTask] = []
    for old in range(1, task):
        sample = subject.sample(task, [old], request.split, request.samples, batch_size)
        found = move.expand(sample.loss, sample.batches, k, subject.seed)
        basis, predicted = sample.measured_on(move.start, task), found.linear + found.quadratic
        miss = abs(predicted - found.weights_rise)
        row = ForgottenTask(
            task=old,
            samples=basis.samples,
            rise=found.loss_after - found.loss_before,
            predicted=predicted,
            poor=not miss <= POOR_BEYOND * abs(found.weights_rise),
            **asdict(found),
        )
        rows.append(row)
        result = ForgettingResult(
            from_task=task - 1,
            to_task=task,
            move_norm=move.length,
            parameters=size,
            top=k,
            random_share=k / size,
            buffers_changed=move.buffers_changed,
            poor_beyond=POOR_BEYOND,
            fractions=list(FRACTIONS),
            tasks=list(rows),
        )
        measured_on = _measured_on(request, basis, rows, sample.caveat)
        yield AnalysisStage(result, measured_on, complete=old == task - 1)


def _measured_on(
    request: Request, basis: MeasuredOn, rows: list[ForgottenTask], caveat: str
) -> MeasuredOn:
    """Describes all the old tasks' samples, from `basis`, which describes one task's."""
    tasks, counts = [row.task for row in rows], [row.samples for row in rows]
    count = " to ".join(f"{number:,}" for number in sorted({min(counts), max(counts)}))
    text = (
        f"The move from after task {request.task - 1} to after task {request.task}; "
        f"{basis.loss} at both ends, on {count} {SPLIT_NOUNS[request.split]} of "
        f"{'each of ' if len(tasks) > 1 else ''}{name_tasks(tasks)}; "
        f"{basis.parameters:,} parameters; evaluation mode. {caveat}"
    ).rstrip()
    return basis.replace(tasks=tasks, samples=sum(counts), text=text)
