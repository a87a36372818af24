"""Keeps a few copies of the weights from within each task, to draw the training path."""

from torch import nn

from labcore.models.serialization import snapshot_bytes
from labcore.store.path_files import PathFiles
from labcore.store.run import RunFolder

BUDGET_BYTES = 128 * 2**20


class PathRecorder:
    def __init__(self, run: RunFolder, per_task: int, tasks: int, steps_done: int) -> None:
        self._files, self._per_task, self._tasks = PathFiles(run), per_task, tasks
        self._files.discard_after(steps_done)

    def steps_within(self, task_steps: int, model: nn.Module) -> set[int]:
        """Spaced as the squares, since the weights move fastest early in a task."""
        size = sum(tensor.nbytes for tensor in model.state_dict().values())
        count = min(self._per_task, BUDGET_BYTES // (self._tasks * size))
        shares = ((part / (count + 1)) ** 2 for part in range(1, count + 1))
        return {max(1, round(task_steps * share)) for share in shares} - {task_steps}

    def record(self, task: int, step: int, model: nn.Module) -> None:
        self._files.write(task, step, snapshot_bytes(model))
