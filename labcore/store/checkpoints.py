"""Checkpoint files: `NAME.safetensors`, then the `NAME.json` that vouches for it."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from labcore.errors import UserError
from labcore.store.files import read_json, write_bytes, write_json

# The newest, and one to fall back on if that is damaged.
KEPT_WITHIN_TASK = 2


class DamagedCheckpoint(UserError):
    pass


def task_name(task: int) -> str:
    """The checkpoint after `task`; task 0 is the initialisation."""
    return f"task-{task:04d}"


def step_name(step: int) -> str:
    return f"step-{step:010d}"


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def write(self, name: str, header: dict[str, Any], tensors: bytes) -> None:
        self._folder.mkdir(exist_ok=True)
        write_bytes(self._folder / f"{name}.safetensors", tensors)
        digest = hashlib.sha256(tensors).hexdigest()
        write_json(self._folder / f"{name}.json", {**header, "file_sha256": digest})

    def header(self, name: str) -> dict[str, Any]:
        try:
            return read_json(self._folder / f"{name}.json")
        except (OSError, ValueError) as error:
            raise self._damaged(name, str(error)) from None

    def read(self, name: str) -> tuple[dict[str, Any], bytes]:
        header = self.header(name)
        try:
            tensors = (self._folder / f"{name}.safetensors").read_bytes()
        except OSError as error:
            raise self._damaged(name, str(error)) from None
        if hashlib.sha256(tensors).hexdigest() != header.get("file_sha256"):
            raise self._damaged(name, "its checksum does not match")
        return header, tensors

    def _damaged(self, name: str, cause: str) -> DamagedCheckpoint:
        return DamagedCheckpoint(
            f"Checkpoint {self._folder / name} cannot be read ({cause}). "
            "Restore it from a copy, or train the run again."
        )

    def names(self, prefix: str) -> list[str]:
        return sorted(path.stem for path in self._folder.glob(f"{prefix}-*.json"))

    def tasks(self) -> list[int]:
        """The finished tasks, which are those with a checkpoint."""
        numbers = (int(name.removeprefix("task-")) for name in self.names("task"))
        return [number for number in numbers if number > 0]

    def newest_first(self) -> list[str]:
        """Checkpoints that training can resume from."""

        def log_length(name: str) -> int:
            try:
                return self.header(name).get("events_offset", -1)
            except DamagedCheckpoint:
                return -1

        return sorted(self.names("step") + self.names("task"), key=log_length, reverse=True)

    def copy(self, name: str, to: "Checkpoints") -> None:
        """As it is, sound or not."""
        to._folder.mkdir(exist_ok=True)
        for file in (f"{name}.safetensors", f"{name}.json"):
            with suppress(FileNotFoundError):
                write_bytes(to._folder / file, (self._folder / file).read_bytes())

    def remove(self, name: str) -> None:
        for suffix in (".json", ".safetensors"):
            (self._folder / f"{name}{suffix}").unlink(missing_ok=True)

    def prune(self, keep: int = KEPT_WITHIN_TASK, spare: str | None = None) -> None:
        """Drop half-written files, and within-task checkpoints but `spare` and the last `keep`."""
        for name in self.names("step")[::-1][keep:]:
            if name != spare:
                self.remove(name)
        for leftover in self._folder.glob(".*.tmp"):
            leftover.unlink(missing_ok=True)
