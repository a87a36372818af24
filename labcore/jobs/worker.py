"""A worker process, which performs its owner's jobs one at a time.

`pool.py` starts it as `python -m labcore.jobs.worker OWNER NAME [NODE]`.
"""

import gc
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from labcore.comparison.metrics import missing_analyses
from labcore.errors import UserError
from labcore.jobs.pool import WANTS_REPLACING
from labcore.jobs.queue import AnalysisJob, Job, JobRecord, Owner, TrainingJob, jobs_of
from labcore.jobs.runs import change_status, train_here
from labcore.jobs.slots import Need, Slots, need_of_job
from labcore.out_of_memory import cause_of
from labcore.registry import loading
from labcore.signals import deferring_sigterm
from labcore.store import locks
from labcore.store.files import read_bytes
from labcore.store.run import Claimed, RunFolder
from labcore.store.runs import stored_run
from labcore.store.schema.base import Table
from labcore.store.schema.run import Status

POLL_SECONDS = 0.05
WATCH_SECONDS = 0.25
# Not paused or failed, which it has become since its job was queued.
_TRAINABLE = (Status.QUEUED, Status.RUNNING, Status.INTERRUPTED)


class _Cancelled(BaseException):
    """Not an Exception, so that no fallback within an analysis takes it for a failure."""


class Worker:
    """`node` is the folder through which a Dask task tells its worker which job to take."""

    def __init__(self, owner: Owner, name: str = "", node: Path | None = None) -> None:
        self._owner, self._name, self._node = owner, name, node
        self._slots = Slots()
        self._orphaned = threading.Event()
        self._terminated = False
        self.lost_gpu = False
        """If so it serves no longer, since every later job of this process would fail too."""

    def terminate(self) -> None:
        """Have it pause its run, leave its job in the queue, and take no other."""
        self._terminated = True

    def serve_lab(self) -> None:
        """Work until the queue is empty and the server is gone."""
        # While this is held, the lab's runs read as queued even if the server has died.
        with locks.holding(self._owner.folder / f"{self._name}.lock"):
            for file in self._owner.plugin_files:
                loading.load_or_note(Path(file))  # if it is broken, only its own runs need fail
            warm_up()
            was_busy = False
            while not self._stopping and not self.lost_gpu:
                if not (busy := self.work()) and not locks.is_held(self._owner.lock):
                    break
                if was_busy and not busy:
                    gc.collect()  # or the last job's data set stays mapped, and Windows locks it
                was_busy = busy
                time.sleep(POLL_SECONDS)

    def serve_command(self) -> None:
        """Work until the command stops its workers or dies, or the Dask worker dies."""
        try:
            for file in self._owner.plugin_files:
                loading.load_plugin(file)
            if loading.fingerprint() != self._owner.plugin_fingerprint:
                raise UserError(
                    "A plugin differs from the one that was loaded, since its file has been "
                    "edited. Start the command again, or call labcore.load_plugin again."
                )
        except UserError as error:
            self._owner.stop(str(error))  # no run would fare better
        threading.Thread(target=self._watch_parents, daemon=True).start()
        while not self._stopping and not self.lost_gpu:
            self.work()
            time.sleep(POLL_SECONDS)

    def _watch_parents(self) -> None:
        watched = [self._owner.lock, *([self._node / "node.lock"] if self._node else [])]
        while all(map(locks.is_held, watched)):
            time.sleep(WATCH_SECONDS)
        self._orphaned.set()

    @property
    def _stopping(self) -> bool:
        return self._terminated or self._orphaned.is_set() or self._owner.stopped

    def work(self) -> bool:
        """Perform the first free job if there is room for it; False if there is no such job.

        Later jobs do not overtake it, or one with many threads would wait for ever.
        """
        for job in self._candidates():
            if need := self._need_if_free(job):
                with self._slots.acquire(need) as acquired:
                    if acquired:
                        job.attempt(self.perform, self._name)
                        self.lost_gpu = _gpu_is_lost()
                return True
        self._slots.leave_line()
        return False

    def _candidates(self) -> list[Job]:
        return (
            [Job(read_bytes(self._node / "job").decode())] if self._node else jobs_of(self._owner)
        )

    def _need_if_free(self, job: Job) -> Need | None:
        """None for a job that must be left for the moment."""
        record = job.read()
        if record is None:
            return None
        if record.started and self._owner.is_command and not self._node:
            return None  # it is under way, or its worker has died and the command will fail it
        if job.taken:
            return None
        if isinstance(record, TrainingJob):
            with suppress(UserError):  # performing the job reports what is wrong with it
                run = stored_run(record.run)
                if run.is_claimed():
                    return None  # another process is training it
                if run.stored_status not in _TRAINABLE and not missing_analyses(
                    run, record.metrics
                ):
                    return Need(cores=0)
        return need_of_job(record)

    def perform(self, job: Job, record: JobRecord) -> bool:
        """False leaves the job in the queue. One job's failure never ends the worker."""
        try:
            if self._stopping:
                return False
            if not self._owner.is_command:  # a command's runs all get the code that it began with
                loading.reload_edited()
            run = stored_run(record.run)
            if isinstance(record, TrainingJob):
                self._train(run, record)
            elif isinstance(record, AnalysisJob) and not record.started:
                _analyse(run, record.kind, record.request, lambda: job.removed or self._stopping)
            else:
                job.fail(
                    "The worker stopped unexpectedly, perhaps out of memory. Try fewer samples."
                )
        except Claimed:
            return False
        except Exception as error:
            from labcore.devices.fatal_errors import note_error

            note_error(error)
            expected = isinstance(error, UserError)
            if not expected:
                with suppress(OSError):  # the lab's log is on the same disk
                    traceback.print_exc()
            if self._owner.is_command or isinstance(record, AnalysisJob):  # else nobody reads it
                job.fail(str(error) if expected else f"{type(error).__name__}: {cause_of(error)}")
        return not self._stopping

    def _train(self, run: RunFolder, record: TrainingJob) -> None:
        from labcore.training.runner import record_failure

        def pause_if_stopping(_: object) -> None:
            if self._stopping:
                run.request_pause()

        # What killed one of the lab's workers would kill the next, so that run waits for Resume.
        crashed = record.started and not self._owner.is_command
        try:
            train_here(run, pause_if_stopping, only=[Status.QUEUED] if crashed else _TRAINABLE)
        except Claimed:
            raise
        except Exception as error:  # before training began, so the run does not show it yet
            with run.claim():
                record_failure(run, error)
        # A Dask node's run waits for another node. Once the command is gone, it is interrupted.
        hands_back = bool(self._node) if self._terminated else self._orphaned.is_set()
        if hands_back and not self._owner.stopped:
            change_status(run, [Status.PAUSED], Status.QUEUED, owners=[self._owner.id])
        elif not crashed:
            for kind, options in missing_analyses(run, record.metrics):
                _analyse(run, kind, options, lambda: self._stopping)


def _gpu_is_lost() -> bool:
    from labcore.devices.fatal_errors import gpu_is_lost

    return gpu_is_lost()


def _analyse(run: RunFolder, kind: str, options: Table, cancelled: Callable[[], bool]) -> None:
    from labcore.analysis.measure import make_request, measure
    from labcore.landscape.problem.interruptions import cancellable

    def stop_if_cancelled() -> None:
        if cancelled():
            raise _Cancelled

    with suppress(_Cancelled), cancellable(stop_if_cancelled):
        for _ in measure(run, kind, make_request(run, kind, options)):
            stop_if_cancelled()


def warm_up() -> None:
    """Pay for torch's lazy imports before the first job arrives."""
    import torch

    import labcore.analysis.measure
    import labcore.training.runner  # noqa: F401
    from labcore.config.experiment import parse_experiment
    from labcore.training.estimate import plan

    plan(parse_experiment({}))
    weight = torch.ones(1, requires_grad=True)
    weight.sum().backward()


def main(owner_json: str, name: str, node: str | None = None) -> None:
    owner = Owner(*json.loads(owner_json))
    worker = Worker(owner, name, Path(node) if node else None)
    with deferring_sigterm(worker.terminate):
        if owner.is_command:
            worker.serve_command()
        else:
            worker.serve_lab()
    if worker.lost_gpu:
        os._exit(WANTS_REPLACING)  # Python's own shutdown would call CUDA again, and may abort


if __name__ == "__main__":
    main(*sys.argv[1:])
