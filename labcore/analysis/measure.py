"""Runs an analysis, or finds that it has been run."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch

from labcore import registry
from labcore.analysis.batch_size import BatchSize
from labcore.analysis.subject import Request, Subject
from labcore.devices import using_threads
from labcore.landscape.memory import caller_halves
from labcore.settings import validate
from labcore.store.results import AnalysisRecord, result_key
from labcore.store.run import RunFolder


def make_request(run: RunFolder, kind: str, options: Mapping[str, Any]) -> Request:
    """Options that are None take their defaults; the task defaults to the last one finished."""
    given = {key: value for key, value in options.items() if value is not None}
    given["task"] = run.finished_task(given.get("task"))
    request = validate(registry.get("analysis", kind).settings, given)
    assert isinstance(request, Request)
    return request


def key_of(run: RunFolder, kind: str, request: Request) -> str:
    return result_key(kind, request.identity(run))


def measure(run: RunFolder, kind: str, request: Request) -> Iterator[AnalysisRecord]:
    """Stores and yields ever finer records. The last is complete, and is the run's latest."""
    key = key_of(run, kind, request)
    stored = run.results.read(key)
    if stored and stored["complete"]:
        run.results.write(stored)
        yield stored
        return
    for result, measured_on, complete in _stages(run, kind, request):
        record = AnalysisRecord(
            kind=kind,
            key=key,
            request=request.model_dump(),
            measured_on=measured_on,
            result=result,
            complete=complete,
            time=time.time(),
        )
        run.results.write(record)
        yield record


def _stages(
    run: RunFolder, kind: str, request: Request
) -> Iterator[tuple[dict[str, Any], dict[str, Any], bool]]:
    """If memory runs out, they start again with smaller batches."""
    batch = BatchSize(request.samples)
    while True:
        subject = Subject(run, request, batch.size)
        with using_threads(subject.experiment.train.threads), suppress(torch.OutOfMemoryError):
            results = iter(registry.get("analysis", kind).target(subject, request))
            while True:
                with caller_halves():
                    stage = next(results, None)
                if stage is None:
                    return
                yield stage[0], batch.noted(subject.measured_on), stage[1]
        batch.halve(subject.model)
        del subject
