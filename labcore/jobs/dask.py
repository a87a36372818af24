"""Having a command's jobs performed on the machines of a Dask cluster.

A task only sees to it that a worker process on its machine takes its job from the queue. It does
not train, since torch's generators and thread count belong to a process and Dask runs threads.
"""

import secrets
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from labcore.errors import UserError
from labcore.jobs.pool import Pool
from labcore.jobs.queue import Job, Owner
from labcore.store import locks
from labcore.store.files import write_bytes
from labcore.store.run import RunFolder

CONNECT_SECONDS = 10
POLL_SECONDS = 0.1
_SAME_EVERYWHERE = "The scheduler and every worker need the same Flatlab and Dask as this machine."


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A `distributed.Client`."""
    try:
        from distributed import Client
    except ImportError:
        raise UserError("--scheduler needs Dask: pip install 'flatlab[cluster]'") from None
    if not address.strip():  # Dask would start a cluster of its own
        raise UserError("--scheduler needs an address, such as tcp://127.0.0.1:8786.")
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise UserError(
            f"No Dask scheduler answers at {address} ({error}). Start one with 'dask scheduler', "
            "and give the address that it prints, such as tcp://127.0.0.1:8786."
        ) from None
    with client:
        yield client


def count_workers(address: str) -> int:
    with connected(address) as client:
        return len(client.nthreads())


@contextmanager
def executor_for(owner: Owner, address: str) -> Iterator[Executor]:
    """Connect, and check each Dask worker. One that joins later is checked by its first task."""
    with connected(address) as client:
        for worker, error in client.run(check_reach, owner, on_error="return").items():
            if isinstance(error, UserError):
                raise error
            if isinstance(error, Exception) and not isinstance(error, OSError):  # else it has gone
                raise UserError(f"The worker {worker} failed ({error}). {_SAME_EVERYWHERE}")
        executor = client.get_executor(pure=False)
        try:
            yield executor
        finally:
            executor.shutdown(wait=False)


def follow(
    executor: Executor, owner: Owner, at_once: int, run_of: dict[Job, RunFolder]
) -> Iterator[list[Job]]:
    """Keep `at_once` tasks going, and yield at each poll the jobs that have just ended."""
    waiting, tasks = list(run_of), dict[Job, Future[str]]()
    while waiting or tasks:
        while waiting and len(tasks) < at_once:
            # One whose run another process is training is waited for last.
            job = next((job for job in waiting if not run_of[job].is_claimed()), waiting[0])
            waiting.remove(job)
            tasks[job] = executor.submit(await_job, owner, job.name)
        done = [job for job, task in tasks.items() if task.done()]
        for job in done:
            if problem := _result(tasks.pop(job)):
                job.fail(problem)
        yield done


def _result(task: Future[str]) -> str:
    """What `await_job` returned. Raises a UserError if the sweep cannot go on."""
    try:
        return task.result()
    except UserError:
        raise
    except CancelledError:
        raise UserError(
            "The Dask scheduler has gone. Start the sweep again to carry on from here."
        ) from None
    except Exception as error:
        if type(error).__name__ == "KilledWorker":
            return "Every Dask worker that took it died, perhaps out of memory."
        raise UserError(
            f"A run could not be handed over ({type(error).__name__}: {error}). Mend that, and "
            "start the sweep again to carry on from here."
        ) from error


# The rest runs in Dask's workers, whose FLATLAB_HOME may be another store.


def check_reach(owner: Owner) -> None:
    """Raise a UserError if this machine cannot take part in the sweep."""
    worker = f"The worker on {socket.gethostname()}"
    if not owner.lock.exists():
        raise UserError(
            f"{worker} cannot see the store {owner.store}. Set FLATLAB_HOME to a folder that "
            "every machine has under the same path."
        )
    if not locks.is_held(owner.lock):
        raise UserError(
            f"{worker} does not see this machine's file locks in {owner.store}. Mount the disk "
            "with locking (NFS without nolock, Lustre with flock)."
        )
    for file in owner.plugin_files:
        if not Path(file).is_file():
            raise UserError(f"{worker} lacks the plugin {file}. Put it on the shared disk.")


class _Node:
    """One Dask thread's worker process, which pauses its run and exits when `lock` is freed."""

    def __init__(self, owner: Owner) -> None:
        check_reach(owner)
        self.folder = owner.folder / f"node-{secrets.token_hex(4)}"
        self.folder.mkdir()
        self.lock = locks.try_lock(self.folder / "node.lock")
        self.pool = Pool(owner, self.folder)

    def close(self) -> None:
        """Wait until the worker process has paused its run and exited."""
        assert self.lock is not None
        self.lock.release()
        for worker in self.pool.workers.values():
            worker.wait()


_nodes: dict[tuple[Owner, int], _Node] = {}


def await_job(owner: Owner, name: str) -> str:
    """The task: wait until the job has ended. Returns a message if its worker process died."""
    if owner.stopped:
        return ""
    node, job = _node_for(owner), Job(name, Path(owner.store))
    write_bytes(node.folder / "job", name.encode(), durable=False)
    node.pool.reap()  # one that died while idle is no fault of this job
    while not job.removed and not owner.stopped and locks.is_held(owner.lock):
        for message in node.pool.reap().values():
            return message
        _hand_over_if_retiring(owner)
        node.pool.grow(1)
        time.sleep(POLL_SECONDS)
    return ""


def _hand_over_if_retiring(owner: Owner) -> None:
    """Have the run saved before the Dask worker exits, when Slurm kills all that it started."""
    from distributed import Reschedule, Status, get_worker

    if get_worker().status in (Status.closing_gracefully, Status.closing):
        _nodes.pop((owner, threading.get_ident())).close()
        raise Reschedule


def _node_for(owner: Owner) -> _Node:
    for earlier in [key for key in list(_nodes) if not locks.is_held(key[0].lock)]:
        _nodes.pop(earlier, None)  # its command has ended, and so has its worker process
    key = (owner, threading.get_ident())
    if key not in _nodes:
        _nodes[key] = _Node(owner)
    return _nodes[key]
