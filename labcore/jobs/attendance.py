"""What is left to do of a study, and whether anyone is seeing to it."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from labcore.comparison.metrics import has_curvature
from labcore.errors import UserError
from labcore.jobs.queue import runs_in_queue
from labcore.paths import home
from labcore.store import locks
from labcore.store.run import RunFolder
from labcore.store.studies import Sweep, stored_sweep

ENDED = ("finished", "diverged")
"""A run that diverged would do so again."""
ABANDONED = "The sweep that was training it stopped. Resume it, or start the sweep again."


def lacks_curvature(run: RunFolder) -> bool:
    return run.status == "finished" and not has_curvature(run)


def runs_left(study: Sweep) -> list[RunFolder]:
    curvature = study.options.get("curvature", False)
    return [r for r in study.runs() if r.status not in ENDED or (curvature and lacks_curvature(r))]


def command_lock(study_id: str, token: str) -> Path:
    """Held by a foreground sweep for as long as it lives."""
    return home() / "workers" / "sweeps" / f"{study_id}.{token}.lock"


def attended_runs(but_for: Path | None = None) -> set[str]:
    """The ids of the runs that are in the lab's queue, or in a living foreground sweep."""
    ids = runs_in_queue()
    for lock in command_lock("", "").parent.glob("*.lock"):
        if lock != but_for and locks.is_held(lock):
            with suppress(UserError):
                ids.update(stored_sweep(lock.stem.rpartition(".")[0]).run_ids)
    return ids


def unqueue(runs: Iterable[RunFolder], status: str, but_for: Path | None = None) -> None:
    """So that no run shows as queued when nobody is going to train it."""
    attended = attended_runs(but_for)
    for run in runs:
        with suppress(UserError, OSError):  # deleted or taken up meanwhile
            if run.id not in attended and run.stored_status == "queued":
                with run.claim():
                    if run.stored_status == "queued":
                        run.set_state(status, ABANDONED if status == "interrupted" else "")
