"""Keeps worker processes alive for a server."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from labcore.jobs.queue import pending_jobs
from labcore.jobs.slots import MOST_AT_ONCE, most_at_once, need_of_job, usable_cores
from labcore.paths import home
from labcore.registry import loading
from labcore.store import locks

# A new worker needs several seconds and about 700 MB, so a few wait ready.
WARM_WORKERS = 2
RESPAWN_SECONDS = 2.0


def worker_slots() -> int:
    return min(len(usable_cores()), MOST_AT_ONCE)


class Pool:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._children: dict[Path, subprocess.Popen[bytes]] = {}
        self._guard = threading.Lock()
        for stale in folder.glob("server-*.lock"):
            if not locks.is_held(stale):
                stale.unlink(missing_ok=True)
        self._server_lock_path = folder / f"server-{os.getpid()}.lock"
        self._server_lock = locks.try_lock(self._server_lock_path)

    def fill(self) -> None:
        with self._guard:
            next_up = [need_of_job(job) for job in pending_jobs()[:MOST_AT_ONCE]]
            for slot in range(min(worker_slots(), max(WARM_WORKERS, most_at_once(next_up)))):
                # Workers of a server with other plugins cannot stand in for this one's.
                slot_lock = self._folder / f"slot-{slot}-{loading.fingerprint()}.lock"
                child = self._children.get(slot_lock)
                if (child is None or child.poll() is not None) and not locks.is_held(slot_lock):
                    self._children[slot_lock] = child = self._spawn(slot_lock)
                    threading.Thread(target=self._replace, args=(child,), daemon=True).start()

    def _replace(self, child: subprocess.Popen[bytes]) -> None:
        """A worker killed for its memory must not stall a sweep that no page is watching."""
        if child.wait() < 0:
            time.sleep(RESPAWN_SECONDS)
            if pending_jobs():
                self.fill()

    def _spawn(self, slot_lock: Path) -> subprocess.Popen[bytes]:
        arguments = (slot_lock, self._server_lock_path, *loading.loaded_files())
        with slot_lock.with_suffix(".log").open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": subprocess.STDOUT}
            return spawn("labcore.jobs.worker", arguments, self._folder.parent, **streams)


def spawn(
    module: str, arguments: Iterable[object], store: Path, **streams: Any
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=Path(__file__).resolve().parents[2],  # so that it runs this very labcore
        env={**os.environ, "FLATLAB_HOME": str(store)},
        # Apart from its parent's group, so that Ctrl-C there does not end a run.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        **streams,
    )


_pool = cache(Pool)


def ensure_workers() -> None:
    """Start workers that are missing, or that died."""
    _pool(home() / "workers").fill()


_Pool = Pool  # MOVED
