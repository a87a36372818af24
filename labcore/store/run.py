"""One run's folder."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from labcore.errors import UserError
from labcore.store import damage, locks
from labcore.store.checkpoints import KEPT_WHOLE, Checkpoints
from labcore.store.configs import parse_config
from labcore.store.disk_use import disk_bytes
from labcore.store.events import History, read_history
from labcore.store.files import DISK_FULL, read_json, write_json
from labcore.store.results import Results

FORMAT = 1
LONGEST_NAME = 120
ACTIVE = ("queued", "running")
RESUMABLE = ("paused", "interrupted", "failed")
OUT_OF_SPACE = f"{DISK_FULL}, then resume the run: it goes on from its last checkpoint."
_CHECKS = {
    "manifest.json": damage.check_manifest,
    "label.json": damage.check_label,
    "state.json": damage.check_state,
}

# Pickers check every run at each click, so unchanged files are not parsed again.
_found_sound: dict[Path, list[tuple[int, int, int]]] = {}

# What a run reports before its first step.
_NO_RESULTS: dict[str, Any] = {
    "accuracy_matrix": [],
    "last_accuracy": None,
    "average_accuracy": None,
    "forgetting": None,
    "backward_transfer": None,
    "forward_transfer": None,
    "steps": 0,
    "gradient_passes": 0,
    "gate_rate": 0.0,
    "images_per_second": None,
    "weights_sha256": None,
}


class OtherFormat(UserError):
    pass


class Claimed(UserError):
    pass


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.manifest: dict[str, Any] = self._read("manifest.json")

    # Made on demand, since a listing opens every run and needs none of these.
    @cached_property
    def events_path(self) -> Path:
        return self.path / "events.jsonl"

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints")

    @cached_property
    def results(self) -> Results:
        return Results(self.path / "analysis")

    def _read(self, name: str) -> dict[str, Any]:
        path = self.path / name
        try:
            content = (
                parse_config(path.read_text("utf-8-sig"))
                if name.endswith(".toml")
                else read_json(path)
            )
            if name == "manifest.json":
                self._check_format(content)
            if name in _CHECKS:
                _CHECKS[name](content)
        except OtherFormat:
            raise
        except (OSError, ValueError, RecursionError) as error:
            self._refuse_deleted()
            raise self._damaged(name, error) from None
        return content

    def _damaged(self, name: str, cause: Exception) -> UserError:
        return UserError(
            f"Run {self.id} is damaged: {name} cannot be read ({cause}). "
            "Restore the folder from a copy, or delete it."
        )

    def _check_format(self, manifest: Any) -> None:
        damage.require(manifest, {"format": int | float | str})
        if manifest["format"] != FORMAT:
            raise OtherFormat(
                f"Run {self.id} is in format {manifest['format']}, and this Flatlab reads format "
                f"{FORMAT}. Upgrade Flatlab to open it."
            )

    def _refuse_deleted(self) -> None:
        if not self.path.is_dir():
            raise UserError(f"Run {self.id} has been deleted. Choose another.") from None

    def checked(self) -> "RunFolder":
        """Itself, unless one of the files that every page reads is damaged."""
        stamps = []
        for name in ("config.toml", "label.json", "state.json"):
            with suppress(OSError):
                status = os.stat(f"{self.path}/{name}")  # noqa: PTH116 (quicker)
                stamps.append((status.st_ino, status.st_mtime_ns, status.st_size))
        if _found_sound.get(self.path) != stamps:
            _ = self.name, self.stored_status
            self.check_config()
            _found_sound[self.path] = stamps
        return self

    def check_config(self) -> None:
        """An emptied config is valid TOML, and would be taken for the default experiment."""
        config = self.config
        try:
            damage.check_config(config)
        except ValueError as error:
            raise self._damaged("config.toml", error) from None

    @cached_property
    def config(self) -> dict[str, Any]:
        return self._read("config.toml")

    # The label has a file of its own, so that renaming never races with the trainer's writes.
    @property
    def name(self) -> str:
        return self._read("label.json")["name"]

    @property
    def colour_index(self) -> int:
        return self._read("label.json")["colour"]

    def rename(self, name: str) -> None:
        name = " ".join(name.split())
        if not 0 < len(name) <= LONGEST_NAME:
            raise UserError(f"A run's name must have 1 to {LONGEST_NAME} characters.")
        write_json(self.path / "label.json", {"name": name, "colour": self.colour_index})

    def reread_manifest(self) -> None:
        """For a reader that has held the run since before its trainer filled the manifest in."""
        self.manifest = self._read("manifest.json")

    def update_manifest(self, **fields: Any) -> None:
        self.manifest = {**self.manifest, **fields}
        write_json(self.path / "manifest.json", self.manifest)

    @property
    def fork(self) -> dict[str, Any] | None:
        """Where the run branched off another, and what changed there; None if it did not."""
        return self.manifest.get("fork")

    def prune_checkpoints(self, keep: int = KEPT_WHOLE) -> None:
        """A fork keeps its starting point, since it cannot be trained again from an earlier one."""
        self.checkpoints.prune(keep, spare=self.fork["checkpoint"] if self.fork else None)

    def history(self) -> History:
        return read_history(self.events_path)

    def _stored_state(self) -> dict[str, Any]:
        state = self._read("state.json")
        if state["status"] in ACTIVE and (self.path / "disk-full").exists():
            state |= {"status": "failed", "message": OUT_OF_SPACE}
        return state

    def mark_out_of_space(self) -> None:
        """Fails the run by an empty file, for which even a full disk usually has room."""
        with suppress(OSError):
            (self.path / "disk-full").touch()

    def state(self) -> dict[str, Any]:
        """`status`, `message`, `progress` and `results`. A dead trainer means interrupted."""
        state = self._stored_state()
        if state["status"] == "running" and not self.is_claimed():
            state = self._stored_state()  # it may have ended properly in between
            if state["status"] == "running":
                state["status"] = "interrupted"
                state["message"] = "Training stopped unexpectedly. Resume it to carry on."
        return state

    @property
    def status(self) -> str:
        return self.state()["status"]

    @property
    def stored_status(self) -> str:
        """For the holder of the claim, to whom `running` means that an earlier trainer died."""
        return self._stored_state()["status"]

    def finished_task(self, task: int | None = None) -> int:
        """`task` if it has a checkpoint; by default the last that has."""
        finished = self.checkpoints.tasks()
        if not finished and self.summary()["accuracy_matrix"]:
            raise UserError(f"Run {self.id} came without its checkpoints. Import it with them.")
        if not finished:
            raise UserError(f"Run {self.id} has not finished a task, so it has no checkpoint yet.")
        if task is not None and task not in finished:
            raise UserError(
                f"task must be from 1 to {finished[-1]}, the tasks that run {self.id} has "
                f"finished, not {task}."
            )
        return finished[-1] if task is None else task

    def set_state(self, status: str, message: str = "", **fields: Any) -> None:
        state = {**self._read("state.json"), "status": status, "message": message, **fields}
        write_json(self.path / "state.json", {**state, "updated": time.time()})
        (self.path / "disk-full").unlink(missing_ok=True)

    def summary(self) -> dict[str, Any]:
        state = self.state()
        return {
            "id": self.id,
            "name": self.name,
            "status": state["status"],
            "message": state["message"],
            **_NO_RESULTS,
            **state.get("results", {}),
            "progress": state.get("progress", {}),
            "device": self.manifest.get("device"),
            "created": self.manifest["created"],
            "disk_bytes": disk_bytes(self.path),
            "fork": self.fork,
            "config": self.config,
        }

    def is_claimed(self) -> bool:
        return locks.is_held(self.path / "trainer.lock")

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Be the only process that changes this run's state, log and checkpoints."""
        self._refuse_deleted()  # or taking the lock would make the folder again
        lock = locks.try_lock(self.path / "trainer.lock")
        if lock is None:
            raise Claimed(f"Run {self.id} is training now. Pause it first, or let it finish.")
        try:
            for name in ("state", "manifest"):  # what a killed holder left half written
                for leftover in self.path.glob(f".{name}.json.*.tmp"):
                    leftover.unlink(missing_ok=True)
            yield
        finally:
            lock.release()

    def request_pause(self) -> None:
        (self.path / "pause").touch()

    def clear_pause(self) -> None:
        (self.path / "pause").unlink(missing_ok=True)

    @property
    def pause_requested(self) -> bool:
        # Asked after every step, where pathlib and a stat's exception would be felt.
        return os.access(f"{self.path}/pause", os.F_OK)
