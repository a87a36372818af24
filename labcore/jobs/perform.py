"""What a worker does with a job."""

import traceback
from contextlib import suppress
from typing import Any

import torch

from labcore.analysis.measure import make_request, measure
from labcore.config.experiment import parse_experiment
from labcore.errors import UserError
from labcore.jobs.attendance import lacks_curvature
from labcore.jobs.queue import Job
from labcore.landscape.pulse import on_pulse
from labcore.store.run import RunFolder
from labcore.store.runs import stored_run
from labcore.training.estimate import plan
from labcore.training.runner import record_failure, train_run


class _Cancelled(BaseException):
    """Not an Exception, so that no fallback within a measurement takes it for a failure."""


def warm_up() -> None:
    """Pay for torch's lazy imports before the first job arrives."""
    plan(parse_experiment({}))
    weight = torch.ones(1, requires_grad=True)
    weight.sum().backward()
    torch.optim.SGD([weight]).step()


def perform(job: Job, fields: dict[str, Any]) -> None:
    """Never raises: one job's failure must not take the worker from the others."""
    try:
        run = stored_run(fields["run"])
        if fields["kind"] == "train":
            _train(run)
            if fields.get("curvature") and "started" not in fields:
                measure_curvature(run)
        elif "started" in fields:
            job.fail("The worker stopped unexpectedly, perhaps out of memory. Try fewer samples.")
        else:
            _measure(job, run, fields["kind"], fields["request"])
    except _Cancelled:
        pass
    except Exception as error:
        with suppress(OSError):  # the worker's log is on the same disk
            traceback.print_exc()
        if fields["kind"] != "train":
            job.fail(
                str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            )


def _measure(job: Job, run: RunFolder, kind: str, options: dict[str, Any]) -> None:
    def stop_if_cancelled() -> None:
        if not job.pending:
            raise _Cancelled

    with on_pulse(stop_if_cancelled):
        for _ in measure(run, kind, make_request(run, kind, options)):
            stop_if_cancelled()


def measure_curvature(run: RunFolder) -> None:
    """The measurement that comparisons read, if the run has finished and lacks it."""
    if lacks_curvature(run):
        for _ in measure(run, "hessian", make_request(run, "hessian", {})):
            pass


def _train(run: RunFolder) -> None:
    with run.claim():
        run.reread_manifest()  # another process may have trained it since it was opened
        if run.stored_status == "queued":  # else it was paused, or taken up elsewhere, meanwhile
            try:
                train_run(run)
            except Exception as error:
                record_failure(run, error)
