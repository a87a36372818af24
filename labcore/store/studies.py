"""Stored studies: which runs belong together, and what is to be made of them."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from labcore.errors import UserError, suggestion
from labcore.paths import home
from labcore.store.files import read_json, write_json
from labcore.store.run import LONGEST_NAME, RunFolder
from labcore.store.runs import stored_run

FORMAT = 1


class Study(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    name: str
    created: str
    run_ids: tuple[str, ...]
    options: dict[str, Any] = {}
    """The sweep file's `[study]` table."""

    def runs(self) -> list[RunFolder]:
        """In order, without those that were deleted or are damaged."""
        found = []
        for run_id in self.run_ids:
            with suppress(UserError):
                found.append(stored_run(run_id).checked())
        return found


def _folder() -> Path:
    return home() / "studies"


def save_study(
    name: str, run_ids: Sequence[str], options: Mapping[str, Any], study_id: str | None = None
) -> Study:
    """A new study, or in place of the one with `study_id`."""
    study = Study(
        id=study_id or f"study-{secrets.token_hex(5)}",
        name=" ".join(name.split())[:LONGEST_NAME],
        created=datetime.now(UTC).isoformat(),
        run_ids=tuple(run_ids),
        options=dict(options),
    )
    _folder().mkdir(parents=True, exist_ok=True)
    write_json(_folder() / f"{study.id}.json", {"format": FORMAT, **study.model_dump()})
    return study


def study_ids() -> list[str]:
    return sorted(path.stem for path in _folder().glob("[!.]*.json"))


def stored_study(study_id: str) -> Study:
    """Safe for ids that come from a URL."""
    if study_id not in (known := study_ids()):
        raise UserError(
            f"There is no study '{study_id}'.{suggestion(study_id, known)} "
            "'flatlab list studies' shows them."
        )
    try:
        fields = read_json(_folder() / f"{study_id}.json")
        stored_format = fields["format"]
        if stored_format == FORMAT:
            return Study.model_validate({**fields, "id": study_id})
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(
            f"Study {study_id} is damaged. Its runs are not: start its sweep again to find them."
        ) from None
    raise UserError(
        f"Study {study_id} is in format {stored_format}, and this Flatlab reads format {FORMAT}. "
        "Upgrade Flatlab to open it."
    )


def stored_studies() -> list[Study]:
    """Those that can be read, newest first."""
    studies = []
    for study_id in study_ids():
        with suppress(UserError):
            studies.append(stored_study(study_id))
    return sorted(studies, key=lambda study: study.created, reverse=True)


def delete_study(study_id: str) -> None:
    """Its runs stay."""
    if study_id in study_ids():
        (_folder() / f"{study_id}.json").unlink(missing_ok=True)
