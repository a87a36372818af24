"""A study trained in the foreground, on this machine or on a cluster."""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path

from labcore.errors import UserError
from labcore.jobs.attendance import ENDED, command_lock, runs_left, unqueue
from labcore.jobs.control import requeue
from labcore.jobs.dask import cluster_executor, problem_of
from labcore.jobs.errand import Order, dismiss_children, finish_run
from labcore.jobs.slots import MOST_AT_ONCE, most_at_once, need_of
from labcore.paths import home
from labcore.registry import loading
from labcore.store import locks
from labcore.store.run import RunFolder
from labcore.store.studies import Sweep

Watcher = Callable[[RunFolder, str], None]
"""Is shown each run as it ends, with what went wrong that its status does not tell, if anything."""


def run_study(
    study: Sweep,
    jobs: int | None = None,
    scheduler: str | None = None,
    watcher: Watcher | None = None,
) -> None:
    """Train what is left, at most `jobs` runs at once, carrying on past those that fail.

    A KeyboardInterrupt, or any error, passes through once the runs are paused.
    """
    if not (left := runs_left(study)):
        return
    with _ordering(study) as order:
        try:
            if scheduler is None:
                at_once = min(jobs or MOST_AT_ONCE, most_at_once(need_of(r.config) for r in left))
                workplace = _threads(order, at_once)
            else:
                at_once, workplace = jobs or len(left), cluster_executor(scheduler, order)
            with workplace as executor:
                for run in left:
                    requeue(run)
                _hand_out(left, executor, order, at_once, watcher)
        finally:
            unqueue(left, "paused", but_for=Path(order.lock))


@contextmanager
def _ordering(study: Sweep) -> Iterator[Order]:
    path = command_lock(study.id, secrets.token_hex(4))
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = locks.try_lock(path)
    assert lock is not None
    order = Order(
        str(home()),
        study.id,
        str(path),
        study.options.get("curvature", False),
        tuple(map(str, loading.loaded_files())),
        loading.fingerprint(),
    )
    try:
        yield order
    finally:
        lock.release()
        for file in (path, order.stop_sign):
            with suppress(OSError):
                file.unlink()


@contextmanager
def _threads(order: Order, count: int) -> Iterator[Executor]:
    executor = ThreadPoolExecutor(count)
    try:
        yield executor
    finally:
        executor.shutdown()
        dismiss_children(order)


def _hand_out(
    runs: Sequence[RunFolder],
    executor: Executor,
    order: Order,
    at_once: int,
    watcher: Watcher | None,
) -> None:
    waiting = list(runs)
    out: dict[Future[str], RunFolder] = {}
    try:
        while waiting or out:
            while waiting and len(out) < at_once:
                # One that another process is training is waited for last.
                waiting.remove(run := next((r for r in waiting if not r.is_claimed()), waiting[0]))
                out[executor.submit(finish_run, order, run.id)] = run
            # The timeout lets Ctrl-C through on Windows.
            for future in wait(out, timeout=1, return_when=FIRST_COMPLETED).done:
                _report(out.pop(future), problem_of(future), watcher)
    finally:
        order.stop_sign.touch()
        while any(not future.done() and run.is_claimed() for future, run in out.items()):
            time.sleep(0.1)


def _report(run: RunFolder, problem: str, watcher: Watcher | None) -> None:
    if not run.path.is_dir():
        return  # deleted meanwhile
    if problem:
        with suppress(UserError), run.claim():
            if run.stored_status not in ENDED:
                run.set_state("failed", problem)
                problem = ""
    if watcher:
        watcher(run, problem)
