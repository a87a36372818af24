"""Refusing a write to a read-only disk, or to a folder that the user may not change."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from labcore.errors import UserError

_REFUSALS = (errno.EROFS, errno.EACCES, errno.EPERM)


class ReadOnly(OSError, UserError):
    """Also an OSError, so that a cache can pass over it like any other failed write."""

    def __str__(self) -> str:
        cure = "Mount its disk for writing" if self.errno == errno.EROFS else "Get the permission"
        return (
            f"Cannot write to {self.filename} ({self.strerror}). {cure}, or work on a copy, with "
            "FLATLAB_HOME set to a folder you can write to."
        )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Raise ReadOnly if the block is not allowed to write `path`."""
    try:
        yield
    except OSError as error:
        if error.errno in _REFUSALS:
            raise ReadOnly(error.errno, error.strerror, str(path)) from None
        raise


def require_writable(folder: Path) -> None:
    if folder.is_dir() and not os.access(folder, os.W_OK):
        with writing(folder):
            tempfile.TemporaryFile(dir=folder).close()  # which fails, and gives the reason


def write_refusal(*folders: Path) -> str:
    """Why one of the folders cannot be written to, or nothing if all can."""
    try:
        for folder in folders:
            require_writable(folder)
    except ReadOnly as error:
        return str(error)
    return ""


def make_folder(folder: Path, parents: bool = True) -> None:
    """Make the folder if it is missing, and raise ReadOnly unless it can be written to."""
    with writing(folder):
        folder.mkdir(parents=parents, exist_ok=True)
    require_writable(folder)
