"""Starting worker processes for an owner, and noticing when they die."""

import json
import secrets
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import astuple
from functools import cache
from pathlib import Path

from labcore.jobs.queue import Owner, jobs_of, process_owner
from labcore.jobs.slots import MOST_AT_ONCE, most_at_once, need_of_job, usable_cores
from labcore.paths import child_environment
from labcore.store.access import ReadOnly, require_writable

# A new worker needs several seconds and about 700 MB, so the lab keeps a few ready.
WARM_WORKERS = 2
RESPAWN_SECONDS = 2.0
# The exit code of a worker that has lost its GPU, and has ended its job before leaving.
WANTS_REPLACING = 75
_KILLED = (
    "Its process was killed (exit code -9), which is what the system does when it runs out of "
    "memory. Resume it with fewer runs at once (--jobs) or with more memory, or train a smaller "
    "model."
)


def spawn(owner: Owner, name: str, node: Path | None = None) -> subprocess.Popen[bytes]:
    """Start a worker. A command's writes to standard error, and the lab's to a log."""
    arguments = [json.dumps(astuple(owner)), name, *([str(node)] if node else [])]
    require_writable(owner.folder)
    with ExitStack() as files:
        log = owner.folder / f"{name}.log"
        return subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "labcore.jobs.worker", *arguments],
            env=child_environment(owner.store),
            stdin=subprocess.DEVNULL,
            stdout=2 if owner.is_command else files.enter_context(log.open("wb")),
            stderr=subprocess.STDOUT,
            # Apart from its parent's group, so that Ctrl-C there does not end a run.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )


class Pool:
    """The workers that this process has started for one owner."""

    def __init__(self, owner: Owner, node: Path | None = None) -> None:
        self.owner, self._node = owner, node
        self.workers: dict[str, subprocess.Popen[bytes]] = {}

    def grow(self, size: int) -> None:
        """Start workers until there are `size`."""
        for _ in range(size - len(self.workers)):
            self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        name = f"worker-{secrets.token_hex(3)}"
        self.workers[name] = spawn(self.owner, name, self._node)
        return self.workers[name]

    def reap(self) -> dict[str, str]:
        """Drop the workers that have exited, and replace those that asked for it.

        Gives a message for the job of each that died, by its name. SIGTERM costs no job.
        """
        messages = {}
        for name in [name for name, worker in self.workers.items() if worker.poll() is not None]:
            if (code := self.workers.pop(name).returncode) == WANTS_REPLACING:
                self._start()
            elif code != -signal.SIGTERM:
                died = f"Its process died (exit code {code}), perhaps out of memory."
                messages[name] = _KILLED if code == -9 else died  # SIGKILL
        return messages

    def close(self) -> None:
        """End the workers at once. One that is still loading would take seconds to leave."""
        for worker in self.workers.values():
            worker.kill()
            worker.wait()


class LabPool(Pool):
    """Follows the length of the lab's queue. Any of the server's threads may fill it."""

    _guard = threading.Lock()

    def fill(self) -> None:
        with self._guard:
            self.reap()
            records = (job.read() for job in jobs_of(self.owner)[:MOST_AT_ONCE])
            fitting = most_at_once(need_of_job(record) for record in records if record)
            size = min(max(WARM_WORKERS, fitting), len(usable_cores()), MOST_AT_ONCE)
            self.grow(size)

    def _start(self) -> subprocess.Popen[bytes]:
        worker = super()._start()
        threading.Thread(target=self._replace, args=(worker,), daemon=True).start()
        return worker

    def _replace(self, worker: subprocess.Popen[bytes]) -> None:
        """A worker's end must not stall a sweep that no page is watching."""
        if worker.wait() != 0:  # on Windows a killed process has a positive code too
            time.sleep(RESPAWN_SECONDS)
            if jobs_of(self.owner):
                self.fill()


_lab_pool = cache(LabPool)


def ensure_workers() -> None:
    """Start the lab's workers that are missing, or that died. A read-only store has none."""
    with suppress(ReadOnly):
        _lab_pool(process_owner()).fill()
