"""Runs an analysis, or finds that it has been run."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from torch import nn

from labcore import registry
from labcore.analysis.run_subject import RunSubject
from labcore.analysis.subject import AnalysisStage, Request, Subject
from labcore.analysis.tracked.subject import TrackedSubject
from labcore.data.sampling import BATCH_SIZE
from labcore.devices import using_threads
from labcore.landscape.problem.interruptions import caller_halves, halved, halving_note
from labcore.models.network import normalises_by_batch
from labcore.out_of_memory import refusing_out_of_memory, suppress_out_of_memory
from labcore.settings import validate
from labcore.store.results import result_key
from labcore.store.run import RunFolder
from labcore.store.schema.analyses import AnalysisRecord, MeasuredOn

T = TypeVar("T")
_SMALLER_BATCHES = "Free some of it, ask for fewer samples, or give loaders with smaller batches."


def make_request(run: RunFolder | Subject, kind: str, options: Mapping[str, Any]) -> Request:
    """Validates an analysis's keys. None takes the default; for `task`, the last one finished."""
    given = {key: value for key, value in options.items() if value is not None}
    given["task"] = run.finished_task(given.get("task"))
    request = validate(registry.get("analysis", kind).settings, given)
    assert isinstance(request, Request)
    return request


def key_of(run: RunFolder | Subject, kind: str, request: Request) -> str:
    """Gives the key under which the result is stored."""
    return result_key(kind, request.identity(request.narrowed(_as_subject(run))))


def measure(run: RunFolder | Subject, kind: str, request: Request) -> Iterator[AnalysisRecord]:
    """Stores and yields ever finer records. The last is complete, and is the run's latest.

    A preview that an earlier attempt stored stays until this one has caught up with it.
    """
    key = key_of(run, kind, request)
    stored = run.analyses.read(key)
    if stored and stored.complete:
        run.analyses.write(stored)
        yield stored
        return
    run.analyses.prepare()  # a read-only store refuses now, and not after the work
    batch = BatchSize(request.samples)
    for stage in _stages(request.narrowed(_as_subject(run)), kind, request, batch):
        record = AnalysisRecord(
            kind=kind,
            key=key,
            request=request.to_table(),
            measured_on=batch.noted(stage.measured_on),
            result=stage.result,
            complete=stage.complete,
            time=time.time(),
        )
        if stored is None or record.complete or record.result == stored.result:
            run.analyses.write(record)
            stored = None
        yield record


def _as_subject(run: RunFolder | Subject) -> Subject:
    if not isinstance(run, RunFolder):
        return run
    return TrackedSubject(run) if run.manifest.tracked else RunSubject(run)


class BatchSize:
    """The batch size of an analysis or a probe on `samples` samples, halved to fit in memory."""

    def __init__(self, samples: int) -> None:
        self.size = self._first = min(samples, BATCH_SIZE)

    def halve(self, model: nn.Module) -> None:
        self.size = halved(self.size, independent=not normalises_by_batch(model))

    def fit(self, work: Callable[[], T], model: nn.Module) -> T:
        """Repeats `work`, which takes batches of `size`, until it fits."""
        while True:
            with suppress_out_of_memory(), caller_halves():
                return work()
            self.halve(model)

    def noted(self, measured_on: MeasuredOn) -> MeasuredOn:
        """Adds that the batch was halved, if it was."""
        if self.size == self._first:
            return measured_on
        text = f"{measured_on.text} {halving_note(self.size)}"
        return measured_on.replace(halved_batch=self.size, text=text)


def _stages(
    subject: Subject, kind: str, request: Request, batch: BatchSize
) -> Iterator[AnalysisStage]:
    """Yields the analysis's stages. If memory runs out, they start again with smaller batches."""
    analyse = registry.get("analysis", kind).target
    if not subject.makes_batches:  # the solvers then halve the user's own
        with using_threads(subject.threads), refusing_out_of_memory("measuring", _SMALLER_BATCHES):
            yield from analyse(subject, request, batch.size)
        return
    while True:
        with using_threads(subject.threads), suppress_out_of_memory():
            stages = analyse(subject, request, batch.size)
            while True:
                with caller_halves():
                    stage = next(stages, None)
                if stage is None:
                    return
                yield stage
        with refusing_out_of_memory("loading the model"):
            batch.halve(subject.model_at(request.task))
