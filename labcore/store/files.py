"""Writes that leave the old file or the new one, never half of either.

Windows refuses to replace, rename or delete what a reader has open, and to open a file while it
is being replaced. Both pass in a moment, so the functions here try again. They do so everywhere,
since a disk that Windows shares has the same rules.
"""

import errno
import json
import math
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from labcore.errors import UserError
from labcore.store.access import require_writable, writing
from labcore.store.drafts import draft

DISK_FULL = "The disk is full. Free some space"
# A reader may be copying a large checkpoint, while a replacement takes an instant.
CHANGE_SECONDS, READ_SECONDS = 5.0, 0.25
T = TypeVar("T")


class DiskFull(OSError, UserError):
    def __str__(self) -> str:
        return f"{DISK_FULL}, then try again. Nothing that was stored is lost."


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def _retry(operation: Callable[[], T], seconds: float) -> T:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return operation()
        time.sleep(0.005)
    return operation()


def _change(path: Path, operation: Callable[[], T]) -> T:
    """Rename or delete `path`. A folder that may not be changed is not waited for."""
    try:
        return operation()
    except PermissionError:
        require_writable(path.parent)
    except OSError:
        with writing(path.parent):
            raise
    return _retry(operation, CHANGE_SECONDS)


def replace_file(source: Path, target: Path) -> None:
    _change(target, lambda: source.replace(target))


def move_folder(source: Path, target: Path) -> Path:
    return _change(target, lambda: source.rename(target))


def remove(path: Path) -> None:
    """Delete a file, if it is there."""
    if os.path.lexists(path):  # a read-only disk refuses even to delete nothing
        _change(path, lambda: path.unlink(missing_ok=True))


def remove_folder(folder: Path) -> None:
    """Hide it first, so that no reader meets half of it."""
    require_writable(folder)
    with draft(folder.parent, "deleted") as hidden:
        move_folder(folder, hidden)


def in_use(action: str, error: PermissionError) -> UserError:
    return UserError(
        f"Cannot {action} ({error.strerror}). Close any program that has it open, check that you "
        "may change it, and try again."
    )


def read_bytes(path: Path) -> bytes:
    """Read a file that another process may be replacing."""

    def read() -> bytes:
        with path.open("rb", buffering=0) as file:
            return file.read()

    return _retry(read, READ_SECONDS)


def write_bytes(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Write under a temporary name and rename. `durable` also survives a power cut."""
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with writing(path.parent), temporary.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        replace_file(temporary, path)
    except OSError as error:
        if is_disk_full(error):
            raise DiskFull(error.errno, error.strerror) from None
        raise
    finally:
        remove(temporary)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file in any folder, piece by piece. `path` gets all of it, or stays as it was."""
    with draft(path.parent, "flatlab", f"{path.suffix[:8]}.tmp") as temporary:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        replace_file(temporary, path)


def write_file(path: Path, content: bytes) -> None:
    """Write a file that the user has named."""
    try:
        with replacing(path) as file:
            file.write(content)
    except OSError as error:
        raise UserError(
            f"Cannot write {path} ({error.strerror}). "
            "Choose a file in a folder that exists and that you can write to, and that no other "
            "program has open."
        ) from None


def write_json(path: Path, value: Any, *, durable: bool = True) -> None:
    write_bytes(path, to_json(value, indent=1).encode(), durable=durable)


def read_json(path: Path) -> Any:
    return json.loads(read_bytes(path))


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON: NaN and the infinities become null."""
    separators = None if indent else (",", ":")
    try:
        return json.dumps(value, indent=indent, separators=separators, allow_nan=False)
    except ValueError:
        return json.dumps(_finite(value), indent=indent, separators=separators)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
