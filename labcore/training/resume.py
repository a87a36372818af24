"""The checkpoint that a run goes on from."""

from contextlib import suppress

from labcore.errors import UserError
from labcore.models.serialization import Checkpoint
from labcore.store.checkpoints import DamagedCheckpoint, step_name, task_name
from labcore.store.run import RunFolder


def newest_checkpoint(run: RunFolder) -> Checkpoint | None:
    """The newest that is sound and whole, and whose history the log still holds."""
    earliest, logged = run.fork.events_offset if run.fork else 0, _log_bytes(run)
    for name in run.checkpoints.newest_first():
        with suppress(DamagedCheckpoint):
            header = run.checkpoints.header(name)
            if not header.thinned_from and earliest <= header.events_offset <= logged:
                return Checkpoint(run, name)
    if run.fork:
        raise UserError(
            f"Checkpoint {run.fork.checkpoint}, where this fork starts, is damaged or missing "
            "(or its history is), and what came before it was trained with other settings. "
            f"Restore it from a copy, or fork run {run.fork.parent} again."
        )
    return None


def discard_later(run: RunFolder, checkpoint: Checkpoint | None) -> list[str]:
    """Removes the checkpoints that were passed over, whose steps are taken again. Gives notes."""
    later = run.checkpoints.names("step") + run.checkpoints.names("task")
    if checkpoint:
        finished = checkpoint.state("position")["task"] - 1
        reached = {"step": step_name(checkpoint.header.step), "task": task_name(finished)}
        later = [name for name in later if name > reached[name.partition("-")[0]]]
    causes = [_cause(run, name) for name in later]
    for name in later:
        run.checkpoints.remove(name)
    return [
        f"{cause}, so training went on from an earlier point."
        for cause in dict.fromkeys(causes)
        if cause
    ]


def _cause(run: RunFolder, name: str) -> str | None:
    with suppress(DamagedCheckpoint):
        header = run.checkpoints.header(name)
        if header.events_offset > _log_bytes(run):
            return "The end of events.jsonl was missing"
        if header.thinned_from:
            return None
    return f"Checkpoint {name} was damaged"


def _log_bytes(run: RunFolder) -> int:
    return run.events_path.stat().st_size if run.events_path.exists() else 0
