"""What a page may ask for: start, pause and resume runs, and have them measured."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from labcore.analysis.measure import key_of
from labcore.analysis.subject import Request
from labcore.config.experiment import Experiment
from labcore.config.naming import run_names
from labcore.errors import UserError
from labcore.jobs.pool import ensure_workers
from labcore.jobs.queue import Job
from labcore.jobs.runs import plan_all
from labcore.store.files import DiskFull
from labcore.store.results import AnalysisRecord
from labcore.store.run import RESUMABLE, Claimed, RunFolder
from labcore.store.runs import create_run, delete_run


def start(experiments: Sequence[Experiment]) -> list[RunFolder]:
    """Queue all the experiments, or none if one cannot run."""
    plan_all(experiments)
    named = zip(experiments, run_names(experiments), strict=True)
    runs: list[RunFolder] = []
    try:
        for experiment, name in named:
            runs.append(create_run(experiment.to_table(), name))
    except UserError:
        for run in runs:
            delete_run(run.id)
        raise
    _submit(runs)
    return runs


def queue_run(run: RunFolder) -> None:
    """Hand a run whose status is `queued` to the lab's workers."""
    _submit([run])


def queue_sweep(runs: Sequence[RunFolder], curvature: bool) -> None:
    """Likewise, but they give way to whatever else is asked for."""
    _submit(runs, sweep=True, curvature=curvature)


def _submit(runs: Sequence[RunFolder], **fields: bool) -> None:
    for index, run in enumerate(runs):
        try:
            Job(f"train-{run.id}-{secrets.token_hex(3)}").submit(kind="train", run=run.id, **fields)
        except DiskFull:
            for jobless in runs[index:]:  # or they would show as queued for ever
                jobless.mark_out_of_space()
            raise
        if index in (0, len(runs) - 1):
            ensure_workers()


def pause(run: RunFolder) -> None:
    """A running run saves a checkpoint after its current step; a queued one leaves the queue."""
    if run.status == "queued":
        with suppress(Claimed), run.claim():  # a worker may have taken it this instant
            if run.stored_status == "queued":
                run.set_state("paused")
            return
    if run.status in ("queued", "running"):
        run.request_pause()


def resume(run: RunFolder) -> None:
    """Does nothing to a run that is already on its way, so a second click is harmless."""
    if requeue(run):
        queue_run(run)


def requeue(run: RunFolder) -> bool:
    """Mark a paused, interrupted or failed run as queued; False for any other."""
    if run.status in RESUMABLE:
        with suppress(Claimed), run.claim():  # someone else may have taken it up this instant
            if run.stored_status in (*RESUMABLE, "running"):
                run.clear_pause()
                run.set_state("queued")
                return True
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
        return self.run.results.read(key_of(self.run, self.kind, self.request))

    @property
    def complete(self) -> bool:
        record = self.record
        return record is not None and record["complete"]

    def submit(self) -> None:
        if not self.complete:
            self.job.submit(kind=self.kind, run=self.run.id, request=self.request.model_dump())
            ensure_workers()


Measurement = RunAnalysis  # MOVED
