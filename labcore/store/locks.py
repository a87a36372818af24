"""File locks as signs of life: the system frees them even when their holder is killed."""

import errno
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout, lock_descriptor

from labcore.errors import UserError
from labcore.store.access import ReadOnly, writing

# Longer than any `is_held` look, which takes the lock for an instant.
WAIT_SECONDS = 0.5
# Lustre without flock gives the first, and NFS without its lock service the second.
_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


class NoLocking(UserError):
    pass


def _no_locking(folder: Path) -> NoLocking:
    return NoLocking(
        f"The disk of {folder} has no file locks, by which Flatlab tells a live run from a dead "
        "one. Set FLATLAB_HOME to a folder on another disk, or have this one mounted with locking "
        "(NFS without nolock, Lustre with flock)."
    )


def try_lock(path: Path, wait: float = WAIT_SECONDS) -> FileLock | None:
    """The acquired lock, or None when another holder has it."""
    # A marker file in a lock's place would outlive a holder that is killed on another machine.
    lock = FileLock(path, thread_local=False, fallback_to_soft=False)
    try:
        with writing(path):
            lock.acquire(timeout=wait, poll_interval=0.005)
    except Timeout:
        return None
    except OSError as error:
        if error.errno in _UNSUPPORTED:
            raise _no_locking(path.parent) from None
        raise
    return lock


@contextmanager
def holding(path: Path) -> Iterator[None]:
    """Hold the lock, after waiting for it as long as it takes."""
    while (lock := try_lock(path)) is None:
        pass
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    if not path.exists():
        return False
    # The short wait keeps two simultaneous lookers from taking each other for a holder.
    try:
        lock = try_lock(path, wait=0.01)
    except ReadOnly:
        return _seems_held(path)
    if lock is not None:
        lock.release()
    return lock is None


def _seems_held(path: Path) -> bool:
    """For a lock that may only be read. Where that is not enough, as on NFS, it counts as held."""
    with suppress(OSError), path.open("rb") as file:
        for _ in range(3):
            if lock_descriptor(file.fileno(), blocking=False):
                return False
            time.sleep(0.005)
    return True


def require_locking(folder: Path) -> None:
    """Raise a UserError unless a lock in `folder` keeps a second holder out.

    Locks that other machines do not see (NFS's nolock, Lustre's localflock) pass.
    """
    path = folder / f".trial-{secrets.token_hex(4)}.lock"
    try:
        with ExitStack() as cleanup:
            cleanup.callback(path.unlink, missing_ok=True)
            cleanup.enter_context(holding(path))
            if not is_held(path):
                raise _no_locking(folder)
    except OSError as error:
        raise UserError(
            f"Cannot make a lock in {folder} ({error.strerror}). "
            "Set FLATLAB_HOME to a folder you can write to."
        ) from None
