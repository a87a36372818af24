"""The checkpoint policy: every task keeps its weights, and old tasks' state fits a budget."""

import json
from contextlib import suppress
from pathlib import Path

from labcore.models.serialization import STATE_PREFIX, THINNED, Checkpoint
from labcore.store.checkpoints import KEPT_WHOLE, DamagedCheckpoint, task_name
from labcore.store.run import RunFolder


def thin_old_tasks(run: RunFolder, finished: int, budget_bytes: int) -> None:
    """Newer tasks come first. The initialisation and a fork's starting point stay whole."""
    for task in range(finished - KEPT_WHOLE, 0, -1):
        name = task_name(task)
        if run.fork and name == run.fork.checkpoint:
            continue
        size = _state_bytes(run.checkpoints.tensor_path(name))
        if size <= budget_bytes:
            budget_bytes -= size
        else:
            _thin(run, name)


def thin_last_task(run: RunFolder, last: int, budget_bytes: int) -> None:
    """No training is left after it, so a large state there is of no use to a resume or a fork."""
    if _state_bytes(run.checkpoints.tensor_path(task_name(last))) > budget_bytes:
        _thin(run, task_name(last))


def _thin(run: RunFolder, name: str) -> None:
    with suppress(DamagedCheckpoint):
        run.checkpoints.thin(name, *Checkpoint(run, name).thinned())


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
