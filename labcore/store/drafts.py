"""Hidden files and folders for work under way, and clearing away those of killed processes.

A draft has a lock beside it, which its maker holds. Whoever can take that lock may delete both.
"""

import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir

from filelock import FileLock

from labcore.paths import home
from labcore.signals import unwinding_on_sigterm
from labcore.store import locks
from labcore.store.access import ReadOnly, make_folder, writing

_LOCK = ".flatlab-lock"
_LOCKED = re.compile(rf"(\.[a-z]+-[0-9a-f]{{8}}.*){re.escape(_LOCK)}")
_UNLOCKED = re.compile(
    r"""\..+\.[0-9a-f]{8}\.tmp  # from `write_bytes`, which is too frequent and brief for a lock
      | \.(new|import|draft|deleted)-[0-9a-f]{8}  # a full disk had no room for its lock
      | \.trial-[0-9a-f]{8}\.lock
      # The first release named its drafts in these ways.
      | \.import-\w{8} | \.draft-[0-9a-f]{8}(-old|\.lock) | \.unpacked-[a-z0-9-]+
      | \.(deleted-)?\d{8}-\d{6}(-[0-9a-f]{6})+""",
    re.VERBOSE,
)
UNLOCKED_SECONDS = 24 * 3600
_STORE_FOLDERS = (
    *("runs", "studies", "jobs", "devices", "weights", "datasets", "downloads", "features"),
    *("downloads/[!.]*/", "features/[!.]*/", "features/[!.]*/*/"),
)


@contextmanager
def draft(folder: Path, purpose: str, suffix: str = "") -> Iterator[Path]:
    """A hidden name in `folder`, for a file or a folder. What has it at the end is deleted."""
    clear_leftovers(folder)
    path = folder / f".{purpose}-{secrets.token_hex(4)}{suffix}"
    with unwinding_on_sigterm(), ExitStack() as cleanup:
        lock = None
        cleanup.callback(lambda: _discard(path, lock))
        try:
            with writing(folder):
                _lock_of(path).touch()  # taking the lock would also make a missing `folder`
            lock = locks.try_lock(_lock_of(path), wait=60)
        except ReadOnly:
            raise
        except (OSError, locks.NoLocking):  # deleting must work on a full disk, and writing on any
            _delete(_lock_of(path))
        yield path


@contextmanager
def draft_folder(folder: Path, purpose: str) -> Iterator[Path]:
    """A hidden folder within one of the store's, from which a rename brings the work in."""
    make_folder(folder)
    tidy(folder)
    with draft(folder, purpose) as path:
        path.mkdir()
        yield path


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A private folder in the system's place for them, which needs no store."""
    with draft(Path(gettempdir()), "flatlab") as path:
        path.mkdir(0o700)
        yield path


def clear_leftovers(folder: Path) -> None:
    """Delete the drafts in `folder` whose makers have died. It never fails."""
    for name in _hidden_names(folder):
        if named := _LOCKED.fullmatch(name):
            with suppress(OSError, locks.NoLocking):
                if lock := locks.try_lock(folder / name, wait=0):
                    _discard(folder / named[1], lock)


def tidy(folder: Path) -> None:
    """Also delete drafts that have no lock, once they are old. Only for Flatlab's own folders."""
    clear_leftovers(folder)
    for name in filter(_UNLOCKED.fullmatch, names := _hidden_names(folder)):
        with suppress(OSError):
            is_old = time.time() - (folder / name).lstat().st_mtime > UNLOCKED_SECONDS
            if is_old and f"{name}{_LOCK}" not in names:
                _delete(folder / name)


def tidy_store() -> None:
    """Tidy all but the runs' own folders, which may be thousands and are left to their writers."""
    with suppress(OSError):
        for pattern in _STORE_FOLDERS:
            for folder in home().glob(pattern):
                tidy(folder)


def _hidden_names(folder: Path) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.startswith(".")]  # noqa: PTH208
    except OSError:
        return []


def _lock_of(path: Path) -> Path:
    return path.with_name(f"{path.name}{_LOCK}")


def _discard(path: Path, lock: FileLock | None) -> None:
    """What cannot be deleted now keeps its lock's file, so that a later command tries again."""
    try:
        gone = _delete(path)
    except KeyboardInterrupt:  # a large folder takes a while, and would be left in part
        _discard(path, lock)
        raise
    # Under the lock, or a maker that is about to take it would lose its file. Windows refuses.
    is_done = not gone or _delete(_lock_of(path))
    if lock:
        lock.release()
    if not is_done:
        _delete(_lock_of(path))


def _delete(path: Path) -> bool:
    """Whether it is gone."""
    with suppress(OSError):
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)
    return not os.path.lexists(path)
