"""One run's folder."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from labcore.errors import UserError
from labcore.store import locks
from labcore.store.checkpoints import KEPT_WITHIN_TASK, Checkpoints
from labcore.store.configs import parse_config
from labcore.store.events import History, read_history
from labcore.store.files import read_json, write_json
from labcore.store.results import Results

FORMAT = 1
LONGEST_NAME = 120
ACTIVE = ("queued", "running")
RESUMABLE = ("paused", "interrupted", "failed")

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


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.manifest: dict[str, Any] = self._read("manifest.json")
        if self.manifest.get("format") != FORMAT:
            raise UserError(
                f"Run {self.id} is in format {self.manifest.get('format')}, and this Flatlab "
                f"reads format {FORMAT}. Upgrade Flatlab to open it."
            )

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
            if not isinstance(content, dict):
                raise ValueError("it holds no table")
        except (OSError, ValueError) as error:
            raise UserError(
                f"Run {self.id} is damaged: {name} cannot be read ({error}). "
                "Restore the folder from a copy, or delete it."
            ) from None
        return content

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

    def prune_checkpoints(self, keep: int = KEPT_WITHIN_TASK) -> None:
        """A fork keeps its starting point, since it cannot be trained again from an earlier one."""
        self.checkpoints.prune(keep, spare=self.fork["checkpoint"] if self.fork else None)

    def history(self) -> History:
        return read_history(self.events_path)

    def state(self) -> dict[str, Any]:
        """`status`, `message`, `progress` and `results`. A dead trainer means interrupted."""
        state = self._read("state.json")
        if state["status"] == "running" and not self.is_claimed():
            state = self._read("state.json")  # it may have ended properly in between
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
        return self._read("state.json")["status"]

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
            "fork": self.fork,
            "config": self.config,
        }

    def is_claimed(self) -> bool:
        return locks.is_held(self.path / "trainer.lock")

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Be the only process that changes this run's state, log and checkpoints."""
        lock = locks.try_lock(self.path / "trainer.lock")
        if lock is None:
            raise UserError(f"Run {self.id} is training now. Pause it first, or let it finish.")
        try:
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
