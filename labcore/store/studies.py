"""Stored sweeps, whose folder is `studies`, and finding runs by their own or a sweep's id."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from labcore.errors import UserError, suggestion
from labcore.paths import home
from labcore.store.access import make_folder
from labcore.store.files import read_json, remove, write_json
from labcore.store.run import LONGEST_NAME, RunFolder
from labcore.store.runs import find_run, stored_run
from labcore.store.schema.base import FORMAT, OtherFormat, Stored, Table, check_format


class Sweep(Stored):
    """`studies/ID.json`."""

    format: int
    id: str
    name: str
    created: str
    run_ids: list[str]
    options: Table
    """The sweep file's `[study]` table."""

    def runs(self) -> list[RunFolder]:
        """In order, without those that were deleted or are damaged."""
        found = []
        for run_id in self.run_ids:
            with suppress(UserError):
                found.append(stored_run(run_id).checked())
        return found

    def missing(self) -> int:
        """How many of its runs were deleted or are damaged."""
        return len(self.run_ids) - len(self.runs())


def _folder() -> Path:
    return home() / "studies"


def save_sweep(
    name: str, run_ids: Sequence[str], options: Mapping[str, Any], sweep_id: str | None = None
) -> Sweep:
    """A new sweep, or in place of the one with `sweep_id`."""
    sweep = Sweep(
        format=FORMAT,
        id=sweep_id or f"study-{secrets.token_hex(5)}",
        name=" ".join(name.split())[:LONGEST_NAME],
        created=datetime.now(UTC).isoformat(),
        run_ids=list(run_ids),
        options=dict(options),
    )
    make_folder(_folder())
    write_json(_folder() / f"{sweep.id}.json", sweep.to_table())
    return sweep


def sweep_ids() -> list[str]:
    return sorted(path.stem for path in _folder().glob("[!.]*.json"))


def stored_sweep(sweep_id: str) -> Sweep:
    """Safe for ids that come from a URL."""
    if sweep_id not in (known := sweep_ids()):
        raise UserError(
            f"There is no sweep '{sweep_id}'.{suggestion(sweep_id, known)} "
            "'flatlab list sweeps' shows them."
        )
    try:
        fields = read_json(_folder() / f"{sweep_id}.json")
        check_format(fields["format"], f"Sweep {sweep_id}")
        return Sweep.model_validate({**fields, "id": sweep_id})
    except OtherFormat:
        raise
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(
            f"Sweep {sweep_id} is damaged. Its runs are not: start it again to find them."
        ) from None


def stored_sweeps() -> list[Sweep]:
    """Those that can be read, newest first."""
    sweeps = []
    for sweep_id in sweep_ids():
        with suppress(UserError):
            sweeps.append(stored_sweep(sweep_id))
    return sorted(sweeps, key=lambda sweep: sweep.created, reverse=True)


def delete_sweep(sweep_id: str) -> None:
    """Its runs stay."""
    if sweep_id in sweep_ids():
        remove(_folder() / f"{sweep_id}.json")


def find_sweep(references: Sequence[str]) -> Sweep | None:
    """The sweep, if one sweep is all that the references name."""
    if len(set(references)) == 1 and references[0] in sweep_ids():
        return stored_sweep(references[0])
    return None


def find_runs(references: Sequence[str]) -> list[RunFolder]:
    """Each reference is a run's id or folder, or a sweep's id. In order, and each run once."""
    sweeps = sweep_ids()
    runs: list[RunFolder] = []
    for reference in references:
        if reference not in sweeps and not _is_meant_as_sweep(reference):
            runs.append(find_run(reference))
        elif members := stored_sweep(reference).runs():
            runs += members
        else:
            raise UserError(f"Sweep {reference} has no runs left. Start it again.")
    return list({run.path: run for run in runs}.values())


def _is_meant_as_sweep(reference: str) -> bool:
    """So that a mistyped sweep is not reported as a missing run."""
    if not reference.startswith("study-"):
        return False
    try:
        find_run(reference)
    except UserError:
        return True
    return False
