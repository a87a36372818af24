"""The queue: a folder of JSON files, each claimed through a lock while it is worked on."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from labcore.paths import home
from labcore.store import locks
from labcore.store.files import DiskFull, read_json, write_json


class Job:
    def __init__(self, name: str) -> None:
        self.name = name
        self._path = _folder() / f"{name}.json"
        self._lock_path = _folder() / f"{name}.lock"
        self._failure_path = _folder() / f"{name}.failed"

    def submit(self, **fields: Any) -> None:
        """Does nothing if the job is already waiting or being worked on."""
        if self.fields() is None:  # a damaged file is replaced
            _folder().mkdir(parents=True, exist_ok=True)
            self._failure_path.unlink(missing_ok=True)
            write_json(self._path, {**fields, "submitted": time.time()}, durable=False)

    def fields(self) -> dict[str, Any] | None:
        try:
            fields = read_json(self._path)
            fields["kind"].lower(), fields["run"].lower(), float(fields["submitted"])
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None
        return fields

    @property
    def pending(self) -> bool:
        return self._path.exists()

    @property
    def started(self) -> bool:
        return "started" in (self.fields() or {})

    @property
    def taken(self) -> bool:
        return locks.is_held(self._lock_path)

    @property
    def failure(self) -> str | None:
        try:
            return self._failure_path.read_text("utf-8") or str(DiskFull())
        except FileNotFoundError:
            return None

    def fail(self, message: str) -> None:
        with suppress(OSError):  # a full disk leaves the file empty
            self._failure_path.write_text(message, "utf-8")

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def attempt(self, perform: Callable[["Job", dict[str, Any]], None]) -> bool:
        """Claim, perform and remove the job; False if another worker has it.

        The fields given to `perform` include `started` only if an earlier worker died at it.
        """
        lock = locks.try_lock(self._lock_path, wait=0)
        if lock is None:
            return False
        try:
            if fields := self.fields():
                with suppress(DiskFull):  # the job itself will meet it, and say so
                    write_json(self._path, {**fields, "started": time.time()}, durable=False)
                perform(self, fields)
                self.remove()
            return True
        finally:
            lock.release()
            if not self.pending:
                with suppress(OSError):
                    self._lock_path.unlink()


def _folder() -> Path:
    return home() / "jobs"


class _Entry(NamedTuple):
    rank: tuple[bool, bool, float]
    run_id: str
    job: Job


# By path and inode, which every rewrite changes. So a poll lists the folder and opens no old file.
_entries: dict[tuple[str, int], _Entry] = {}


def _listing() -> list[_Entry]:
    global _entries
    found = {}
    with suppress(FileNotFoundError), os.scandir(_folder()) as files:
        for file in files:
            if file.name.endswith(".json"):
                key = (file.path, file.inode())
                if entry := _entries.get(key) or _read_entry(file.name.removesuffix(".json")):
                    found[key] = entry
    _entries = found
    return sorted(found.values(), key=lambda entry: entry.rank)


def _read_entry(name: str) -> _Entry | None:
    job = Job(name)
    if not (fields := job.fields()):
        return None
    rank = (fields["kind"] == "train", fields.get("sweep", False), fields["submitted"])
    return _Entry(rank, fields["run"], job)


def pending_jobs() -> list[Job]:
    """Measurements first, since someone is waiting to see them; sweeps last; else oldest first."""
    return [entry.job for entry in _listing()]


def runs_in_queue() -> set[str]:
    """The ids of the runs that have a training job."""
    return {entry.run_id for entry in _listing() if entry.rank[0]}
