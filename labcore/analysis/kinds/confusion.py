"""Which class each class is taken for."""

from collections.abc import Iterator

import torch

from labcore.analysis.point import PointRequest
from labcore.analysis.reading import read
from labcore.analysis.subject import AnalysisStage, Subject
from labcore.data.sampling import SplitName
from labcore.errors import UserError
from labcore.registry import register
from labcore.settings import setting
from labcore.store.schema.representations import ConfusedTask, ConfusionResult

MOST_CLASSES = 2000


class ConfusionRequest(PointRequest):
    split: SplitName = setting(
        "test",
        "Which samples to classify: test samples, training samples, or those in the method's "
        "memory at this checkpoint.",
        advanced=True,
    )
    samples: int = setting(
        10_000, "The most samples, balanced over the tasks.", advanced=True, ge=8, le=65_536
    )


@register(
    "analysis",
    "confusion",
    label="Confusion",
    description="Each class's accuracy, and which classes it is taken for.",
    settings=ConfusionRequest,
    order=54,
)
def confusion(
    subject: Subject, request: ConfusionRequest, batch_size: int
) -> Iterator[AnalysisStage]:
    task = request.task
    asked = range(1, task + 1) if request.on_task == "seen" else [request.on_task]
    sample = subject.sample(task, asked, request.split, request.samples, batch_size)
    model, newest = subject.model_at(task), max(task, *asked)
    found, known = read(subject, newest, model, sample), subject.classes(newest)
    size = len(known.names) if known else int(max(found.labels.max(), found.predicted.max())) + 1
    if size > MOST_CLASSES:
        raise UserError(
            f"A confusion matrix can have {MOST_CLASSES:,} classes, and this would have {size:,}."
        )
    counts = torch.bincount(found.labels * size + found.predicted, minlength=size**2).view(size, -1)

    def classes_of(task: int) -> list[int]:
        classes = subject.classes(task)
        return list(classes.own) if classes else found.labels[found.tasks == task].unique().tolist()

    def errors_of(own: int) -> ConfusedTask:
        of_task, classes = found.tasks == own, classes_of(own)
        wrong = found.predicted[of_task & (found.predicted != found.labels)].tolist()
        new = set(classes_of(task)) - set(classes)
        return ConfusedTask(
            task=own,
            classes=classes,
            samples=int(of_task.sum()),
            errors=len(wrong),
            errors_to_newest=sum(guess in new for guess in wrong),
        )

    table = counts.tolist()
    result = ConfusionResult(
        classes=known.names if known else list(map(str, range(size))),
        counts=table,
        class_accuracy=[100 * r[own] / sum(r) if any(r) else None for own, r in enumerate(table)],
        tasks=list(map(errors_of, found.tasks.unique().tolist())),
        task_aware=found.task_aware,
        caveat=sample.caveat,
    )
    yield AnalysisStage(result, sample.measured_on(model, task, request.epoch))
