"""What a page may ask for: start, pause and resume runs, and have them analysed."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from labcore.analysis.measure import key_of
from labcore.analysis.subject import Request
from labcore.config.experiment import Experiment
from labcore.jobs.pool import ensure_workers
from labcore.jobs.queue import AnalysisJob, Job, Owner, TrainingJob, process_owner
from labcore.jobs.runs import all_or_none, new_runs
from labcore.store.access import writing
from labcore.store.files import DiskFull
from labcore.store.run import Claimed, RunFolder
from labcore.store.schema.analyses import AnalysisRecord
from labcore.store.schema.run import Status

_POLL_SECONDS = 0.02


def start(experiments: Sequence[Experiment]) -> list[RunFolder]:
    """Queue all the experiments, or none if one cannot run."""
    runs = all_or_none(new_runs(experiments))
    queue_runs(runs)
    return runs


def queue_runs(runs: Sequence[RunFolder], sweep: bool = False, metrics: Sequence[str] = ()) -> None:
    """Hand runs to the lab's workers. A sweep's give way to whatever else is asked for."""
    for number, _ in enumerate(submit(runs, process_owner(), sweep, metrics), start=1):
        if number in (1, len(runs)):  # early, so that they load while the rest is written
            ensure_workers()


def submit(
    runs: Sequence[RunFolder], owner: Owner, sweep: bool, metrics: Sequence[str] = ()
) -> Iterator[tuple[Job, RunFolder]]:
    """Put a training job for each run in the queue."""
    record = TrainingJob(kind="train", run="", owner=owner.id, sweep=sweep, metrics=[*metrics])
    for index, run in enumerate(runs):
        job = Job(f"train-{run.id}-{secrets.token_hex(3)}")
        try:
            job.submit(record.replace(run=run.id))
        except DiskFull:
            for jobless in runs[index:]:  # or they would show as queued for ever
                jobless.mark_out_of_space()
            raise
        yield job, run


def pause(run: RunFolder) -> None:
    """A running run saves a checkpoint after its current step; a queued one leaves the queue."""
    run.refuse_tracked("pause")
    if run.status is Status.QUEUED:
        with suppress(Claimed), run.claim():  # a worker may have taken it this instant
            if run.stored_status is Status.QUEUED:
                run.set_state(Status.PAUSED)
            return
    if run.status.active:
        with writing(run.path):
            run.request_pause()


def pause_and_wait(run: RunFolder) -> bool:
    """Returns once its trainer has let go of it. True if it was queued or running."""
    if not run.status.active:
        return False
    while run.status.active or run.is_claimed():
        pause(run)  # each time, since a trainer that is just starting clears the request
        time.sleep(_POLL_SECONDS)
    run.clear_pause()
    return True


def pause_all(runs: Sequence[RunFolder]) -> None:
    for run in reversed(runs):  # from the back, or the next would start as each one stops
        pause(run)


def resume(run: RunFolder) -> None:
    """Does nothing to a run that is already on its way, so a second click is harmless."""
    run.refuse_tracked("resume")
    if run.status.resumable and mark_queued(run):
        queue_runs([run])


def mark_queued(run: RunFolder) -> bool:
    """Have a run wait for this process, unless it is training or has ended.

    True if it was paused, interrupted or failed, and so has no job that would train it.
    """
    if run.status.resumable or run.status is Status.QUEUED:
        with suppress(Claimed), run.claim():  # someone else may have taken it up this instant
            if not (before := run.status).ended:
                run.clear_pause()
                run.set_queued(process_owner().id)
                return before is not Status.QUEUED
    return False


@dataclass(frozen=True)
class RunAnalysis:
    """An analysis of a run, which may be stored, under way, or not yet asked for."""

    run: RunFolder
    kind: str
    request: Request

    @property
    def job(self) -> Job:
        return Job(f"{self.run.id}-{key_of(self.run, self.kind, self.request)}")

    @property
    def record(self) -> AnalysisRecord | None:
        return self.run.analyses.read(key_of(self.run, self.kind, self.request))

    @property
    def complete(self) -> bool:
        record = self.record
        return record is not None and record.complete

    def submit(self) -> None:
        if not self.complete:
            request, owner = self.request.model_dump(), process_owner().id
            self.job.submit(
                AnalysisJob(kind=self.kind, run=self.run.id, request=request, owner=owner)
            )
            ensure_workers()
