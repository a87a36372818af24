"""What a command does with several runs: queue them, keep workers going, and wait."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial

from labcore import registry
from labcore.config.experiment import Experiment
from labcore.errors import UserError
from labcore.jobs import dask
from labcore.jobs.control import mark_queued, submit
from labcore.jobs.pool import Pool
from labcore.jobs.queue import Job, Owner, command_owner, jobs_of, runs_in_queue
from labcore.jobs.runs import change_status
from labcore.jobs.slots import MOST_AT_ONCE, most_at_once, need_of
from labcore.signals import deferring_sigterm
from labcore.store.run import RunFolder
from labcore.store.schema.run import Status

POLL_SECONDS = 0.1
Reporter = Callable[[RunFolder, str], None]
"""Is shown each run as it ends, with what went wrong that its status does not tell, if anything."""


def train_and_wait(
    runs: Sequence[RunFolder],
    *,
    at_once: int | None = None,
    scheduler: str | None = None,
    sweep: bool = False,
    metrics: Sequence[str] = (),
    on_end: Reporter | None = None,
    on_poll: Callable[[], None] | None = None,
) -> None:
    """Have workers train the runs, here or on a Dask cluster, carrying on past those that fail.

    SIGTERM, a KeyboardInterrupt or any error passes through once the runs are paused. A second
    KeyboardInterrupt ends this machine's workers at once.
    """
    with deferring_sigterm() as terminated, command_owner() as owner, ExitStack() as cleanup:
        cleanup.callback(_withdraw, owner, runs)
        if scheduler is None:
            pool = cleanup.enter_context(closing(Pool(owner)))
            size = min(at_once or MOST_AT_ONCE, most_at_once(need_of(run.config) for run in runs))
            follow = partial(_follow, pool, size)
        else:
            executor = cleanup.enter_context(dask.executor_for(owner, scheduler))
            follow = partial(dask.follow, executor, owner, at_once or len(runs))
        cleanup.callback(_stop, owner)

        for run in runs:
            mark_queued(run)
        run_of = dict(submit(runs, owner, sweep, metrics))
        for done in follow(run_of):
            if terminated():
                break
            if owner.error:
                raise UserError(owner.error)
            if not owner.lock.exists():
                raise UserError(
                    f"The store {owner.store} was moved or deleted during training. If it was "
                    "moved, set FLATLAB_HOME to its new place and resume the runs."
                )
            for job in done:
                _report(job, run_of[job], on_end)
            if on_poll:
                on_poll()
            time.sleep(POLL_SECONDS)


def _follow(pool: Pool, size: int, run_of: dict[Job, RunFolder]) -> Iterator[list[Job]]:
    """Keep the pool filled, and yield at each poll the jobs that have just ended."""
    left = list(run_of)
    while left:
        for worker, message in pool.reap().items():
            if not pool.owner.stopped and (job := _job_lost_with(worker, left)):
                job.fail(message)
                job.remove()
        queued = {job.name for job in jobs_of(pool.owner)}
        done = [job for job in left if job.name not in queued]
        left = [job for job in left if job.name in queued]
        pool.grow(min(size, len(left)))
        yield done


def _job_lost_with(worker: str, jobs: list[Job]) -> Job | None:
    """The dead worker's own, else the next in line, so that no crash repeats for ever."""
    records = [(job, record) for job in jobs if (record := job.read())]
    own = [job for job, record in records if record.worker == worker]
    return next(iter(own or [job for job, record in records if not record.started]), None)


def _report(job: Job, run: RunFolder, on_end: Reporter | None) -> None:
    problem = job.failure or ""
    job.clear()
    if not run.path.is_dir():
        return  # deleted meanwhile
    unfinished = [status for status in Status if not status.ended]
    if problem and change_status(run, unfinished, Status.FAILED, problem):
        problem = ""
    if on_end:
        on_end(run, problem)


def _stop(owner: Owner) -> None:
    """Wait until each run that a worker is training has paused at a checkpoint."""
    with suppress(FileNotFoundError):  # the store is gone, and its jobs with it
        owner.stop()
    while any(job.taken for job in jobs_of(owner)):
        time.sleep(POLL_SECONDS)


def _withdraw(owner: Owner, runs: Sequence[RunFolder]) -> None:
    """Take the jobs off the queue, and pause the runs that nobody else is going to train."""
    for job in jobs_of(owner):
        job.clear()
    of_others = runs_in_queue()
    for run in runs:
        with suppress(UserError, OSError):  # deleted meanwhile, or the disk is full
            if run.id not in of_others and run.stored_status is Status.QUEUED:
                change_status(run, [Status.QUEUED], Status.PAUSED)


def gains_from_workers(experiments: Sequence[Experiment]) -> bool:
    """Whether several of them fit on this machine at once, and a new process can train them."""
    needs = (need_of(experiment.to_table()) for experiment in experiments)
    return most_at_once(needs) > 1 and all(workers_can_train(experiments))


def workers_can_train(experiments: Sequence[Experiment]) -> list[bool]:
    """For each, whether a new process can load all that it uses."""
    entries = {(e.kind, e.name): e for each in experiments for e in each.declarations()}
    loads = {key: registry.loads_elsewhere(entry) for key, entry in entries.items()}
    return [all(loads[e.kind, e.name] for e in each.declarations()) for each in experiments]
