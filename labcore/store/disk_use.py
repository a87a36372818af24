"""The bytes in a run's folder, quickly enough to list a thousand runs."""

import os
import time
from contextlib import suppress
from functools import lru_cache

# Some file systems keep times no finer than this.
_SETTLED_SECONDS = 2.0


def disk_bytes(folder: str | os.PathLike[str]) -> int:
    total = 0
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            try:
                status = entry.stat(follow_symlinks=False)
            except OSError:  # replaced meanwhile
                continue
            if not entry.is_dir(follow_symlinks=False):
                total += status.st_size
            elif time.time() - status.st_mtime > _SETTLED_SECONDS:
                total += _settled_bytes(entry.path, status.st_mtime_ns)
            else:
                total += disk_bytes(entry.path)
    return total


@lru_cache(maxsize=32_768)
def _settled_bytes(folder: str, modified: int) -> int:
    """Every file in a run's subfolders arrives by a rename, which changes the folder's time."""
    return disk_bytes(folder)
