"""Checkpoint files: `NAME.safetensors`, then the `NAME.json` that vouches for it."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from labcore.errors import UserError
from labcore.store.files import read_bytes, read_json, remove, write_bytes, write_json
from labcore.store.schema.base import Table, cause_of
from labcore.store.schema.run import CheckpointHeader

# The newest, and one to fall back on if that is damaged.
KEPT_WHOLE = 2
_NAME = re.compile(r"(task|step|epoch-[0-9]+)-[0-9]+")


class DamagedCheckpoint(UserError):
    pass


@dataclass(frozen=True)
class Contents:
    """A network and its trainer's state, ready to be stored."""

    spec: Table
    weights_sha256: str
    state: Table
    tensors: bytes


def task_name(task: int) -> str:
    """The checkpoint after `task`; task 0 is the initialisation."""
    return f"task-{task:04d}"


def step_name(step: int) -> str:
    return f"step-{step:010d}"


def epoch_name(task: int, epoch: int) -> str:
    """Weights that are kept only to be measured. Nothing resumes or forks from them."""
    return f"epoch-{task:04d}-{epoch:06d}"


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def tensor_path(self, name: str) -> Path:
        return self._folder / f"{name}.safetensors"

    def write(
        self, name: str, task: int, step: int, events_offset: int, contents: Contents
    ) -> None:
        header = CheckpointHeader(
            task=task,
            step=step,
            events_offset=events_offset,
            spec=contents.spec,
            weights_sha256=contents.weights_sha256,
            state=contents.state,
            file_sha256=hashlib.sha256(contents.tensors).hexdigest(),
        )
        self.put(name, header, contents.tensors)

    def put(self, name: str, header: CheckpointHeader, tensors: bytes) -> None:
        """`header` already vouches for `tensors`."""
        self._folder.mkdir(exist_ok=True)
        write_bytes(self.tensor_path(name), tensors)
        write_json(self._folder / f"{name}.json", header.to_table())

    def thin(self, name: str, header: CheckpointHeader, tensors: bytes) -> None:
        """The new header goes first and vouches for both files, so a crash leaves a sound pair."""
        header = header.replace(
            thinned_from=header.thinned_from or header.file_sha256,
            file_sha256=hashlib.sha256(tensors).hexdigest(),
        )
        write_json(self._folder / f"{name}.json", header.to_table())
        write_bytes(self.tensor_path(name), tensors)

    def header(self, name: str) -> CheckpointHeader:
        try:
            return CheckpointHeader.model_validate(read_json(self._folder / f"{name}.json"))
        except (OSError, ValueError) as error:
            raise self._damaged(name, cause_of(error)) from None

    def read(self, name: str) -> tuple[CheckpointHeader, bytes]:
        try:
            tensors = read_bytes(self.tensor_path(name))
        except OSError as error:
            raise self._damaged(name, str(error)) from None
        header = self.header(name)  # second, in case the trainer is thinning it now
        if hashlib.sha256(tensors).hexdigest() not in (header.file_sha256, header.thinned_from):
            raise self._damaged(name, "its checksum does not match")
        return header, tensors

    def _damaged(self, name: str, cause: str) -> DamagedCheckpoint:
        return DamagedCheckpoint(
            f"Checkpoint {self._folder / name} cannot be read ({cause}). "
            "Restore it from a copy, or train the run again."
        )

    def names(self, prefix: str) -> list[str]:
        stems = (path.stem for path in self._folder.glob(f"{prefix}-*.json"))
        return sorted(filter(_NAME.fullmatch, stems))

    def tasks(self) -> list[int]:
        """The finished tasks, which are those with a checkpoint."""
        numbers = (int(name.removeprefix("task-")) for name in self.names("task"))
        return [number for number in numbers if number > 0]

    def epochs(self, task: int) -> list[int]:
        """The epochs of `task` whose weights were saved."""
        return [int(name.rpartition("-")[2]) for name in self.names(f"epoch-{task:04d}")]

    def newest_first(self) -> list[str]:
        """Those whose header cannot be read come last."""

        def log_length(name: str) -> int:
            try:
                return self.header(name).events_offset
            except DamagedCheckpoint:
                return -1

        return sorted(self.names("step") + self.names("task"), key=log_length, reverse=True)

    def copy(self, name: str, to: "Checkpoints") -> None:
        """As it is, sound or not."""
        to._folder.mkdir(exist_ok=True)
        for file in (f"{name}.safetensors", f"{name}.json"):
            with suppress(FileNotFoundError):
                write_bytes(to._folder / file, read_bytes(self._folder / file))

    def remove(self, name: str) -> None:
        for suffix in (".json", ".safetensors"):
            remove(self._folder / f"{name}{suffix}")

    def prune(self, keep: int = KEPT_WHOLE, spare: str | None = None) -> None:
        """Drop half-written files, and within-task checkpoints but `spare` and the last `keep`."""
        # A file that stays open costs space, and not the run.
        with suppress(PermissionError, FileNotFoundError):
            # One plain listing, since this follows every checkpoint of a stream, however long.
            listed = os.listdir(self._folder)  # noqa: PTH208
            files = sorted(file for file in listed if file.startswith(("step-", ".")))
            headers = (file.removesuffix(".json") for file in files if file.endswith(".json"))
            names = list(filter(_NAME.fullmatch, headers))
            for name in names[::-1][keep:]:
                if name != spare:
                    self.remove(name)
            for file in files:
                stem, _, suffix = file.rpartition(".")
                if suffix == ("tmp" if file[0] == "." else "safetensors") and stem not in names:
                    remove(self._folder / file)
