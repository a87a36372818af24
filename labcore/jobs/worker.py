"""A worker process: `python -m labcore.jobs.worker SLOT_LOCK SERVER_LOCK [PLUGIN...]`.

It empties the queue, outliving the server if need be, and exits once it is idle and the server
is gone.
"""

import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from labcore import registry
from labcore.errors import UserError
from labcore.jobs.queue import Job, pending_jobs
from labcore.jobs.slots import Usher, need_of_job
from labcore.registry.loading import load_plugin
from labcore.store import locks
from labcore.store.runs import stored_run

POLL_SECONDS = 0.05


def main(slot_lock: Path, server_lock: Path, *plugin_files: Path) -> None:
    slot = locks.try_lock(slot_lock)
    if slot is None:
        return
    # Imported only once the slot is taken, because torch needs seconds to load.
    from labcore.jobs.perform import perform, warm_up

    for file in plugin_files:
        try:
            load_plugin(file)
        except UserError as error:  # edited since the server started; only its own runs need fail
            print(error, file=sys.stderr, flush=True)
    warm_up()

    usher = Usher()
    while work(takeable(slot_lock, server_lock), usher, perform) or locks.is_held(server_lock):
        time.sleep(POLL_SECONDS)
    slot.release()


def work(jobs: Iterable[Job], usher: Usher, perform: Callable[[Job, dict[str, Any]], None]) -> bool:
    """Performs the first free job if there is room for it; False if there is no such job.

    Later jobs do not overtake it, or one with many threads would wait for ever.
    """
    job = next((job for job in jobs if not job.taken), None)
    if job is None:
        usher.leave_line()
        return False
    with usher.seat(need_of_job(job)) as seated:
        if seated:
            job.attempt(perform)
    return True


def takeable(slot_lock: Path, server_lock: Path) -> Iterable[Job]:
    """Leaves to workers with other plugins what this one cannot run, or would with stale code."""
    jobs = pending_jobs()
    others = (
        lock for lock in slot_lock.parent.glob("slot-*.lock") if _tag(lock) != _tag(slot_lock)
    )
    if not jobs or not any(map(locks.is_held, others)):
        return jobs
    return (job for job in jobs if not _lacks_plugin(job)) if locks.is_held(server_lock) else []


def _tag(slot_lock: Path) -> str:
    """The fingerprint of the slot's plugins."""
    return slot_lock.stem.rpartition("-")[2]


def _lacks_plugin(job: Job) -> bool:
    try:
        config = stored_run((job.fields() or {})["run"]).config
        return any(config[kind]["name"] not in registry.names(kind) for kind in ("method", "model"))
    except (UserError, OSError, KeyError, TypeError):
        return False  # performing the job reports what is wrong with it


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
