"""The queue: a folder of JSON files, each locked while a worker performs it, and their owners."""

import os
import secrets
import shutil
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import model_validator

from labcore.comparison.metrics import CURVATURE
from labcore.paths import home
from labcore.registry import loading
from labcore.store import locks
from labcore.store.access import make_folder
from labcore.store.drafts import tidy_store
from labcore.store.files import DiskFull, read_bytes, read_json, remove, write_bytes, write_json
from labcore.store.run import owner_is_alive, owners_folder
from labcore.store.schema.base import Stored, Table

# An owner's folder that is younger may be about to get its first lock.
FORGET_AFTER_SECONDS = 60
_one_thread = threading.Lock()
# By store and process id, since a forked child must not pass for its parent.
_process_locks: dict[tuple[Path, int], FileLock] = {}
# Those that were asked for outside `owning_briefly`, and how many such blocks are open.
_lasting: set[tuple[Path, int]] = set()
_brief_blocks = 0


@dataclass(frozen=True)
class Owner:
    """Whoever queued a job: the lab, or a command that waits for it.

    Workers take only their own owner's jobs, so each job is performed with its owner's plugins
    and environment. The lab's workers finish its queue if it dies, and a command's stop with it.
    """

    store: str
    id: str
    is_command: bool
    # The lab stays the same owner, with the same workers, when a plugin is edited.
    plugin_files: tuple[str, ...] = field(compare=False)
    plugin_fingerprint: str = field(compare=False)

    @property
    def folder(self) -> Path:
        return owners_folder(Path(self.store)) / self.id

    @property
    def lock(self) -> Path:
        """Held for as long as the server or the command lives."""
        return self.folder / "owner.lock"

    def stop(self, error: str = "") -> None:
        """Have a command's workers pause their runs and exit. The command reports `error`."""
        if error:
            write_bytes(self.folder / "stop", f"On {socket.gethostname()}: {error}".encode())
        else:
            (self.folder / "stop").touch()

    @property
    def stopped(self) -> bool:
        return (self.folder / "stop").exists()

    @property
    def error(self) -> str:
        return read_bytes(self.folder / "stop").decode() if self.stopped else ""


def process_owner() -> Owner:
    """This process, until it ends: the owner of the runs that it queues, and of the lab's jobs."""
    with _one_thread:
        key = (home(), os.getpid())
        lock = _process_locks.get(key)
        if lock is None or not Path(lock.lock_file).exists():  # the store was moved or emptied
            lock = _process_locks[key] = _new_owner_lock(home())
        if not _brief_blocks:
            _lasting.add(key)
        return _describe(lock, is_command=False)


@contextmanager
def owning_briefly() -> Iterator[None]:
    """For a script's call that trains all it queues: `process_owner` lasts only until it returns.

    A notebook then keeps no file open that would stop the store from being moved or remounted.
    """
    global _brief_blocks
    with _one_thread:
        _brief_blocks += 1
    try:
        yield
    finally:
        with _one_thread:
            _brief_blocks -= 1
            key = (home(), os.getpid())
            if not _brief_blocks and key not in _lasting and key in _process_locks:
                _process_locks.pop(key).release()


@contextmanager
def command_owner() -> Iterator[Owner]:
    """An owner for the jobs that a command waits for."""
    lock = _new_owner_lock(home())
    try:
        yield _describe(lock, is_command=True)
    finally:
        lock.release()


def _describe(lock: FileLock, is_command: bool) -> Owner:
    plugins = tuple(map(str, loading.loaded_files()))
    owner_id = Path(lock.lock_file).parent.name
    return Owner(str(home()), owner_id, is_command, plugins, loading.fingerprint())


def _new_owner_lock(store: Path) -> FileLock:
    _forget_dead_owners(store)
    tidy_store()
    folder = owners_folder(store) / secrets.token_hex(6)
    make_folder(folder)
    lock = locks.try_lock(folder / "owner.lock")
    assert lock is not None
    return lock


def _forget_dead_owners(store: Path) -> None:
    for job, record in _listing():
        if record.abandoned:  # at any age, since an owner takes its lock before it queues a job
            job.clear()
    for folder in owners_folder(store).glob("*"):
        with suppress(OSError):  # another process is doing the same
            age = time.time() - folder.stat().st_mtime
            if age > FORGET_AFTER_SECONDS and not owner_is_alive(store, folder.name):
                shutil.rmtree(folder)


class JobRecord(Stored):
    """`jobs/NAME.json`."""

    kind: str
    run: str
    owner: str | None = None
    """None in a file of the first release, which any of the lab's workers may take."""
    submitted: float = 0.0
    started: float | None = None
    worker: str | None = None
    """The name of the worker that started it."""

    @property
    def abandoned(self) -> bool:
        return self.owner is not None and not owner_is_alive(home(), self.owner)


class TrainingJob(JobRecord):
    kind: Literal["train"]
    sweep: bool = False
    metrics: list[str] = []  # noqa: RUF012 (pydantic copies it)
    """Those whose analyses are to be made once the run has finished."""

    @model_validator(mode="before")
    @classmethod
    def _from_first_release(cls, table: Table) -> Table:
        return {"metrics": [*CURVATURE], **table} if table.get("curvature") else table


class AnalysisJob(JobRecord):
    """Its kind is the analysis's name."""

    request: Table


class Job:
    """A job's files."""

    def __init__(self, name: str, store: Path | None = None) -> None:
        self.name, folder = name, (store or home()) / "jobs"
        self._path = folder / f"{name}.json"
        self._lock_path = folder / f"{name}.lock"
        self._failure_path = folder / f"{name}.failed"
        self._stop_path = folder / f"{name}.stopped"

    def submit(self, record: JobRecord) -> None:
        """Does nothing if the job is pending. A damaged or abandoned one is replaced."""
        if not self.pending:
            make_folder(self._path.parent)
            remove(self._failure_path)
            remove(self._stop_path)
            self._write(record.replace(submitted=time.time()))

    def _write(self, record: JobRecord) -> None:
        write_json(self._path, record.to_table(), durable=False)

    def read(self) -> JobRecord | None:
        """None if it is done, cancelled or damaged."""
        try:
            table = read_json(self._path)
            return (TrainingJob if table["kind"] == "train" else AnalysisJob).model_validate(table)
        except (OSError, ValueError, KeyError, TypeError):
            return None

    @property
    def removed(self) -> bool:
        return not self._path.exists()

    @property
    def pending(self) -> bool:
        """Whether it is waiting or being performed, for an owner that lives."""
        record = self.read()
        return record is not None and not record.abandoned

    @property
    def started(self) -> bool:
        record = self.read()
        return record is not None and record.started is not None

    @property
    def taken(self) -> bool:
        return locks.is_held(self._lock_path)

    @property
    def failure(self) -> str | None:
        try:
            return read_bytes(self._failure_path).decode() or str(DiskFull())
        except FileNotFoundError:
            return None

    def fail(self, message: str) -> None:
        with suppress(OSError):  # a full disk leaves the file empty
            self._failure_path.write_bytes(message.encode())

    def remove(self) -> None:
        """Takes it off the queue, which also stops an analysis that is under way."""
        remove(self._path)

    def stop(self) -> None:
        """Removes it at the user's wish, which `stopped` tells until it is submitted again."""
        self.remove()
        with suppress(OSError):
            self._stop_path.touch()

    @property
    def stopped(self) -> bool:
        return self._stop_path.exists()

    def clear(self) -> None:
        """Deletes all its files, once nobody is going to perform it or ask how it went."""
        for path in (self._path, self._failure_path, self._stop_path):
            with suppress(OSError):
                remove(path)
        self._drop_lock_file()

    def _drop_lock_file(self) -> None:
        with suppress(OSError):  # Windows refuses while it is held, and its holder then drops it
            self._lock_path.unlink()

    def attempt(self, perform: Callable[["Job", JobRecord], bool], worker: str = "") -> None:
        """Lock and perform the job, unless another worker has it. If it is done, remove it.

        The record given to `perform` has `started` only if an earlier worker died at it.
        """
        lock = locks.try_lock(self._lock_path, wait=0)
        if lock is None:
            return
        try:
            if record := self.read():
                with suppress(DiskFull):  # the job itself will meet it, and say so
                    self._write(record.replace(started=time.time(), worker=worker))
                if perform(self, record):
                    self.remove()
                elif not self.removed:
                    with suppress(DiskFull):
                        self._write(record)
        finally:
            lock.release()
            if self.removed:
                self._drop_lock_file()


def pending_jobs() -> list[Job]:
    """Those of all living owners, in the order of their priority."""
    return [job for job, record in _listing() if not record.abandoned]


def jobs_of(owner: Owner) -> list[Job]:
    """What the owner's workers may take, in the order of priority."""
    accepted = (owner.id,) if owner.is_command else (owner.id, None)
    return [job for job, record in _listing() if record.owner in accepted]


def runs_in_queue() -> set[str]:
    """The ids of the runs that have a pending training job."""
    training = (record for _, record in _listing() if isinstance(record, TrainingJob))
    return {record.run for record in training if not record.abandoned}


# A training job's name is used once, so a poll of a long queue need not open its file again.
_known: dict[str, tuple[Job, JobRecord]] = {}


def _listing() -> list[tuple[Job, JobRecord]]:
    """The records may be out of date in `started` and `worker`."""
    global _known
    found = {}
    with suppress(FileNotFoundError), os.scandir(home() / "jobs") as files:
        for file in files:
            if known := _known.get(file.path):
                found[file.path] = known
            elif file.name.endswith(".json"):
                job = Job(file.name.removesuffix(".json"))
                if record := job.read():
                    found[file.path] = (job, record)
    _known = {path: entry for path, entry in found.items() if isinstance(entry[1], TrainingJob)}
    return sorted(found.values(), key=lambda entry: _priority(entry[1]))


def _priority(record: JobRecord) -> tuple[int, float]:
    """Analyses first, since someone is waiting to see them; sweeps last; else oldest first."""
    if isinstance(record, TrainingJob):
        return (2 if record.sweep else 1, record.submitted)
    return (0, record.submitted)
