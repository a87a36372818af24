"""What a run keeps of its past, each within a budget: path snapshots, and old tasks' state."""

import json
from contextlib import suppress
from pathlib import Path

from torch import nn

from labcore.models.pretrained_weights import own_weights
from labcore.models.serialization import STATE_PREFIX, THINNED, Checkpoint
from labcore.models.snapshots import TaskSnapshots
from labcore.store.checkpoints import KEPT_WHOLE, DamagedCheckpoint, task_name
from labcore.store.path_files import PathFiles
from labcore.store.run import RunFolder

SNAPSHOT_BYTES = 128 * 2**20


class PathRecorder:
    """Keeps a few copies of the weights from within each task, to draw the training path."""

    def __init__(
        self, run: RunFolder, per_task: int, tasks: int, steps_done: int, exact: bool = False
    ) -> None:
        self._run, self._per_task, self._tasks, self._exact = run, per_task, tasks, exact
        self._snapshots: TaskSnapshots | None = None
        PathFiles(run).discard_after(steps_done)

    def steps_within(self, task_steps: int, model: nn.Module) -> set[int]:
        """Spaced as the squares, since the weights move fastest early in a task."""
        size = sum(tensor.nbytes for tensor in own_weights(model)[1].values())
        count = min(self._per_task, SNAPSHOT_BYTES // (self._tasks * size))
        shares = ((part / (count + 1)) ** 2 for part in range(1, count + 1))
        return {max(1, round(task_steps * share)) for share in shares} - {task_steps}

    def record(self, task: int, step: int, model: nn.Module) -> None:
        if self._snapshots is None or self._snapshots.task != task:
            self._snapshots = TaskSnapshots(self._run, task)
        self._snapshots.write(step, model, self._exact)


class StateBudget:
    """Drops the trainer's state from the checkpoints beyond a budget. All keep their weights."""

    def __init__(self, run: RunFolder, most_bytes: int) -> None:
        self._run, self._most_bytes = run, most_bytes
        self._sizes: dict[int, int] = {}

    def thin_old_tasks(self, finished: int) -> None:
        """Newer tasks come first. The initialisation and a fork's starting point stay whole."""
        left, fork = self._most_bytes, self._run.fork
        for task in range(finished - KEPT_WHOLE, 0, -1):
            if fork and task_name(task) == fork.checkpoint:
                continue
            if (size := self._size(task)) <= left:
                left -= size
            else:
                self._thin(task)

    def thin_last_task(self, last: int) -> None:
        """No training is left after it, so a large state is of no use to a resume or a fork."""
        if self._size(last) > self._most_bytes:
            self._thin(last)

    def _size(self, task: int) -> int:
        if task not in self._sizes:
            self._sizes[task] = _state_bytes(self._run.checkpoints.tensor_path(task_name(task)))
        return self._sizes[task]

    def _thin(self, task: int) -> None:
        del self._sizes[task]
        name = task_name(task)
        with suppress(DamagedCheckpoint, PermissionError):  # on Windows, if a reader keeps it open
            self._run.checkpoints.thin(name, *Checkpoint(self._run, name).thinned())


def _state_bytes(path: Path) -> int:
    """From the index at the start of a safetensors file; 0 if it is thinned or damaged."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        with path.open("rb") as file:
            length = min(int.from_bytes(file.read(8), "little"), path.stat().st_size)
            index = json.loads(file.read(length))
        if index.get("__metadata__") != THINNED:
            spans = (index[key]["data_offsets"] for key in index if key.startswith(STATE_PREFIX))
            return sum(end - start for start, end in spans)
    return 0
