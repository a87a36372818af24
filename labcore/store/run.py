"""One run's folder."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from labcore.errors import UserError
from labcore.store import locks, matrices
from labcore.store.checkpoints import KEPT_WHOLE, Checkpoints, epoch_name
from labcore.store.derived.health import first_release_warnings
from labcore.store.derived.scores import without_empty_scores
from labcore.store.events import History, read_history
from labcore.store.files import DISK_FULL, read_json, remove, write_json
from labcore.store.listing import disk_bytes, parse_config
from labcore.store.results import Analyses
from labcore.store.schema.base import OtherFormat, Stored, Table, cause_of, check_format
from labcore.store.schema.run import ConfigOutline, Fork, Label, Manifest, Results, State, Status

LONGEST_NAME = 120
OUT_OF_SPACE = f"{DISK_FULL}, then resume the run: it goes on from its last checkpoint."
ABANDONED = "The lab or command that was to train it has stopped. Resume it to carry on."
_NO_OWNER = "An earlier release queued it. If no lab is going to train it, resume it."
_TRAINER_DIED = (
    "Training stopped unexpectedly, as when the system kills a process that is out of memory. "
    "Resume it to carry on."
)
_SCRIPT_DIED = "Its script was killed, or ended without a `with` block or run.finish()."
FROM_PYTHON = (
    "A tracked run's folder holds no code. Measure it from Python, with the model at hand:"
)
OWNER_CHECK_SECONDS = 0.25
# A summary has these also before the first step.
_ALWAYS_SUMMARISED = {
    *("accuracy_matrix", "last_accuracy", "average_accuracy", "forgetting", "backward_transfer"),
    *("forward_transfer", "steps", "gradient_passes", "gate_rate", "images_per_second"),
    *("min_accuracy", "online_accuracy", "weights_sha256"),
}
S = TypeVar("S", bound=Stored)

# Pickers check every run at each click, so unchanged files are not parsed again.
_found_sound: dict[Path, list[tuple[int, int, int]]] = {}


class Claimed(UserError):
    pass


def owners_folder(store: Path) -> Path:
    """Has a folder for each lab or command that queues runs, named by its id."""
    return store / "workers" / "owners"


def owner_is_alive(store: Path, owner: str) -> bool:
    """Whether any process holds a lock in the owner's folder."""
    # Looking at a held lock takes 10 ms, too long to repeat for each of a thousand queued runs.
    return _owner_was_alive(store, owner, time.monotonic() // OWNER_CHECK_SECONDS)


@lru_cache(maxsize=64)
def _owner_was_alive(store: Path, owner: str, _period: float) -> bool:
    is_id = re.fullmatch("[0-9a-f]{12}", owner)  # a stranger's run must not lead elsewhere
    return bool(is_id) and any(map(locks.is_held, (owners_folder(store) / owner).glob("*.lock")))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.manifest = self._read_manifest()

    # Made on demand, since a listing opens every run and needs none of these.
    @cached_property
    def events_path(self) -> Path:
        return self.path / "events.jsonl"

    @property
    def matrix_rows(self) -> matrices.MatrixRows:
        return matrices.MatrixRows(self.path / matrices.FILE, self.events_path)

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints")

    @cached_property
    def analyses(self) -> Analyses:
        return Analyses(self.path / "analysis")

    def _read(self, name: str, model: type[S]) -> S:
        with self._reading(name):
            return model.model_validate(read_json(self.path / name))

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except OtherFormat:
            raise
        except (OSError, ValueError, RecursionError) as error:
            self._refuse_deleted()
            raise UserError(
                f"Run {self.id} is damaged: {name} cannot be read ({cause_of(error)}). "
                "Restore the folder from a copy, or delete it."
            ) from None

    def _read_manifest(self) -> Manifest:
        with self._reading("manifest.json"):
            match table := read_json(self.path / "manifest.json"):
                case {"format": int() | float() | str() as found}:
                    check_format(found, f"Run {self.id}")
            return Manifest.model_validate(table)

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
        config = self.config
        with self._reading("config.toml"):
            ConfigOutline.model_validate(config)

    @cached_property
    def config(self) -> Table:
        with self._reading("config.toml"):
            return parse_config((self.path / "config.toml").read_text("utf-8-sig"))

    @property
    def label(self) -> Label:
        return self._read("label.json", Label)

    @property
    def name(self) -> str:
        return self.label.name

    @property
    def colour_index(self) -> int:
        return self.label.colour

    def rename(self, name: str) -> None:
        name = " ".join(name.split())
        if not 0 < len(name) <= LONGEST_NAME:
            raise UserError(f"A run's name must have 1 to {LONGEST_NAME} characters.")
        write_json(self.path / "label.json", self.label.replace(name=name).to_table())

    def reread_manifest(self) -> None:
        """For a reader that has held the run since before its trainer filled the manifest in."""
        self.manifest = self._read_manifest()

    def update_manifest(self, **fields: Any) -> None:
        self.manifest = self.manifest.replace(**fields)
        write_json(self.path / "manifest.json", self.manifest.to_table())

    @property
    def fork(self) -> Fork | None:
        """Where the run branched off another, and what changed there; None if it did not."""
        return self.manifest.fork

    def prune_checkpoints(self, keep: int = KEPT_WHOLE) -> None:
        """A fork keeps its starting point, since it cannot be trained again from an earlier one."""
        self.checkpoints.prune(keep, spare=self.fork.checkpoint if self.fork else None)

    def history(self) -> History:
        return read_history(self.events_path)

    def _stored_state(self) -> State:
        state = self._read("state.json", State)
        if state.status.active and (self.path / "disk-full").exists():
            return state.replace(status=Status.FAILED, message=OUT_OF_SPACE)
        return state

    def mark_out_of_space(self) -> None:
        """Fails the run by an empty file, for which even a full disk usually has room."""
        with suppress(OSError):
            (self.path / "disk-full").touch()

    def state(self, *, with_matrices: bool = True) -> State:
        """Without the accuracy matrices, a long stream is read as quickly as a short one."""
        state = self._present_state()
        results = state.results
        if with_matrices and results.matrix_rows:
            results = matrices.with_matrices(results, self.matrix_rows.read(results.matrix_rows))
        results = without_empty_scores(results, self.manifest.tasks)
        return state.model_copy(update={"results": results})

    def _present_state(self) -> State:
        """A run is interrupted if its trainer has died, or all the owners that queued it."""
        state = self._stored_state()
        if state.status is Status.RUNNING and not self.is_claimed():
            message = _SCRIPT_DIED if self.manifest.tracked else _TRAINER_DIED
        elif state.status is Status.QUEUED and state.owners and not self._living_owners(state):
            message = ABANDONED
        elif state.status is Status.QUEUED and not state.owners and self.manifest.format == 1:
            return state.replace(message=_NO_OWNER)  # its job may still be in the queue
        else:
            return state
        again = self._stored_state()  # it may have ended properly, or been resumed, in between
        if again.status is state.status and again.owners == state.owners:
            return again.replace(status=Status.INTERRUPTED, message=message)
        return again

    def _living_owners(self, state: State) -> list[str]:
        return [owner for owner in state.owners if owner_is_alive(self.path.parent.parent, owner)]

    @property
    def status(self) -> Status:
        return self._present_state().status

    @property
    def stored_status(self) -> Status:
        """For the holder of the claim, to whom `running` means that an earlier trainer died."""
        return self._stored_state().status

    def finished_task(self, task: int | None = None) -> int:
        """`task` if it has a checkpoint; by default the last that has."""
        finished = self.checkpoints.tasks()
        if not finished and self.state().results.accuracy_matrix:
            raise UserError(f"Run {self.id} came without its checkpoints. Import it with them.")
        if not finished:
            raise UserError(f"Run {self.id} has not finished a task, so it has no checkpoint yet.")
        if task is not None and task not in finished:
            raise UserError(
                f"task must be from 1 to {finished[-1]}, the tasks that run {self.id} has "
                f"finished, not {task}."
            )
        return finished[-1] if task is None else task

    def saved_epoch(self, task: int, epoch: int) -> str:
        """The name of the weights after this epoch of `task`, if they were saved."""
        if epoch not in (saved := self.checkpoints.epochs(task)):
            key = "save_epochs" if self.manifest.tracked else "train.save_epochs"
            others = f"Choose among {', '.join(map(str, saved))}, or train" if saved else "Train"
            raise UserError(
                f"Run {self.id} has no weights from epoch {epoch} of task {task}. {others} it "
                f"again with {key} = [{epoch}]."
            )
        return epoch_name(task, epoch)

    def set_state(self, status: Status, message: str = "", **fields: Any) -> None:
        table = self._read("state.json", State).to_table()
        table.pop("owners", None)  # they last only while the run is queued
        table |= {"status": status, "message": message, "updated": time.time(), **fields}
        write_json(self.path / "state.json", State.model_validate(table).to_table())
        remove(self.path / "disk-full")

    def set_queued(self, owner: str) -> None:
        """It reads as queued while `owner` lives, or another owner that has queued it too."""
        state = self._stored_state()
        if state.status is not Status.QUEUED or owner not in state.owners:
            self.set_state(Status.QUEUED, owners=sorted({*self._living_owners(state), owner}))

    def warnings(self) -> list[str]:
        """Signs that the run is wrecked, each with the setting to change. Empty if healthy."""
        return self._warnings(self._stored_state().results)

    def _warnings(self, results: Results) -> list[str]:
        if results.warnings is not None or not results.steps:
            return results.warnings or []
        results = self.state().results  # with its matrices
        return first_release_warnings(results, self.manifest.tasks, self.config, self.events_path)

    def summary(self, *, with_matrices: bool = True) -> Table:
        """What `flatlab show --json` prints."""
        state = self.state(with_matrices=with_matrices)
        identity = {
            "id": self.id,
            "name": self.name,
            "status": state.status.value,
            "message": state.message,
        }
        results = Results().model_dump(include=_ALWAYS_SUMMARISED) | state.results.to_table()
        results.pop("matrix_rows", None)
        return {
            **identity,
            **{key: value for key, value in results.items() if key not in identity},
            "warnings": self._warnings(state.results),
            "progress": state.progress.to_table() if state.progress else {},
            "device": self.manifest.device,
            "created": self.manifest.created,
            "disk_bytes": disk_bytes(self.path),
            "fork": self.fork.to_table() if self.fork else None,
            "config": self.config,
        }

    def refuse_tracked(self, action: str) -> None:
        if self.manifest.tracked:
            raise UserError(
                f"Run {self.id} was trained by a script outside the lab, so the lab cannot "
                f"{action} it. Do that in the script."
            )

    def lines_to_measure(self, kind: str, options: Table | None = None) -> str:
        """The Python that makes an analysis of a tracked run."""
        keywords = "".join(f", {key}={value!r}" for key, value in (options or {}).items())
        return (
            f"run = labcore.open_run({self.id!r}, model=model, loss_fn=loss_fn)\n"
            f"run.measure({kind!r}{keywords})"
        )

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
                    remove(leftover)
            yield
        finally:
            lock.release()

    def request_pause(self) -> None:
        (self.path / "pause").touch()

    def clear_pause(self) -> None:
        remove(self.path / "pause")

    @property
    def pause_requested(self) -> bool:
        # Asked after every step, where pathlib and a stat's exception would be felt.
        return os.access(f"{self.path}/pause", os.F_OK)
