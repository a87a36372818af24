"""File locks as signs of life: the system frees them even when their holder is killed."""

import errno
from pathlib import Path

from filelock import FileLock, Timeout

# Longer than any `is_held` look, which takes the lock for an instant.
WAIT_SECONDS = 0.5


def try_lock(path: Path, wait: float = WAIT_SECONDS) -> FileLock | None:
    """The acquired lock, or None when another holder has it."""
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(timeout=wait, poll_interval=0.005)
    except Timeout:
        return None
    return lock


def is_held(path: Path) -> bool:
    if not path.exists():
        return False
    # The short wait keeps two simultaneous lookers from taking each other for a holder.
    try:
        lock = try_lock(path, wait=0.01)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EROFS):
            raise
        return True  # a read-only store cannot be asked, so its stored statuses stand
    if lock is not None:
        lock.release()
    return lock is None
