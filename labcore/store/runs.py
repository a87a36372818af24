"""Creating, finding and deleting the runs of the store."""

import os
import secrets
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import TypeVar

import tomli_w

from labcore.errors import UserError
from labcore.paths import home
from labcore.store import locks
from labcore.store.access import ReadOnly, require_writable
from labcore.store.drafts import draft, draft_folder
from labcore.store.files import in_use, move_folder, write_bytes, write_json
from labcore.store.run import LONGEST_NAME, RunFolder
from labcore.store.schema.base import FORMAT, Table
from labcore.store.schema.run import Label, Manifest, State, Status

T = TypeVar("T")


def _folder() -> Path:
    return home() / "runs"


def create_run(
    config: Table,
    name: str,
    fill: Callable[[RunFolder], None] | None = None,
    *,
    labels: dict[str, str] | None = None,
) -> RunFolder:
    """A new queued run. Its folder appears whole, with what `fill` puts in it, or not at all."""
    now = datetime.now(UTC)
    run_id = f"{now.astimezone():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    try:
        with draft_folder(_folder(), "new") as folder:
            write_bytes(folder / "config.toml", tomli_w.dumps(config).encode())
            manifest = Manifest(format=FORMAT, created=now.isoformat(), labels=labels or {})
            files = {
                "manifest.json": manifest,
                "label.json": Label(name=name[:LONGEST_NAME], colour=_next_colour()),
                "state.json": State(status=Status.QUEUED, message=""),
            }
            for file, record in files.items():
                write_json(folder / file, record.to_table())
            if fill:
                fill(RunFolder(folder))
            return RunFolder(move_folder(folder, _folder() / run_id))
    except ReadOnly:
        raise
    except OSError as error:
        raise UserError(
            f"Cannot create a run in {_folder()} ({error.strerror}). "
            "Free some space, or set FLATLAB_HOME to a folder you can write to."
        ) from None


def _next_colour() -> int:
    """Counts up, so that runs started together get different colours."""
    counter = home() / "next-colour"
    with locks.holding(home() / "next-colour.lock"):
        text = counter.read_text() if counter.exists() else ""
        index = int(text) if text.isdecimal() else 0
        counter.write_text(str(index + 1))
    return index


def run_ids() -> list[str]:
    if not _folder().is_dir():
        return []
    with os.scandir(_folder()) as entries:
        return sorted(e.name for e in entries if e.is_dir() and not e.name.startswith("."))


def read_each(read: Callable[[RunFolder], T]) -> tuple[dict[str, T], dict[str, str]]:
    """By id: what `read` makes of each sound run, and what is wrong with each of the others."""
    return _try_each(lambda run: read(run.checked()))


def _try_each(read: Callable[[RunFolder], T]) -> tuple[dict[str, T], dict[str, str]]:
    folder, found, problems = _folder(), {}, {}
    for run_id in run_ids():
        try:
            found[run_id] = read(RunFolder(folder / run_id))
        except UserError as error:
            problems[run_id] = str(error)
    return found, problems


def stored_run(run_id: str) -> RunFolder:
    """The run with exactly this id. Safe for ids that come from a URL."""
    if _is_stored(run_id):
        return RunFolder(_folder() / run_id)
    nearest = get_close_matches(run_id, run_ids(), n=1)
    suggestion = f" Did you mean '{nearest[0]}'?" if nearest else ""
    raise UserError(
        f"There is no run '{run_id}' in {_folder()}.{suggestion} 'flatlab list runs' shows them."
    )


def _is_stored(run_id: str) -> bool:
    plain = 0 < len(run_id) < 200 and Path(run_id).name == run_id and not run_id.startswith(".")
    return plain and (_folder() / run_id).is_dir()


def find_run(reference: str) -> RunFolder:
    """The run with this id, or in this folder."""
    if not _is_stored(reference) and Path(reference[:250], "manifest.json").is_file():
        return RunFolder(Path(reference).resolve())
    return stored_run(reference)


def run_summaries(*, with_matrices: bool = True) -> list[Table]:
    """Newest first. A folder that cannot be read is listed as failed, with the reason."""
    found, problems = _try_each(lambda run: _listed(run, with_matrices))
    for run_id, reason in problems.items():
        found[run_id] = {"id": run_id, "name": run_id, "status": "failed", "message": reason}
    return sorted(found.values(), key=lambda summary: summary.get("created", ""), reverse=True)


def _listed(run: RunFolder, with_matrices: bool) -> Table:
    run.check_config()
    return run.summary(with_matrices=with_matrices)


def address_of(run: RunFolder) -> str:
    """What `find_run` finds it by. A copy outside the store has its original's id."""
    return run.id if run.path.parent == _folder() else str(run.path)


def delete_run(run_id: str) -> None:
    if not _is_stored(run_id):
        return
    require_writable(folder := _folder() / run_id)
    with draft(_folder(), "deleted") as hidden:
        lock = locks.try_lock(folder / "trainer.lock")
        if lock is None:
            raise UserError(f"Run {run_id} is training now. Pause it before you delete it.")
        # Hidden under the lock, so that no worker starts it. To Windows, a lock is an open file.
        with ExitStack() as held, suppress(OSError):
            held.callback(lock.release)
            folder.rename(hidden)
            return
        try:
            move_folder(folder, hidden)
        except PermissionError as error:
            raise in_use(f"delete run {run_id}", error) from None
