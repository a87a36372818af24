"""Vetted runs become this lab's: all of them or none, and never in another run's place."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from labcore.errors import UserError
from labcore.sharing.members import EVENTS, RUN_ID
from labcore.sharing.packing import files_of
from labcore.sharing.privacy import Redactor
from labcore.sharing.shapes import PackedStudy
from labcore.store.run import ACTIVE, LONGEST_NAME, RunFolder
from labcore.store.runs import run_ids, stored_run
from labcore.store.studies import Sweep, save_sweep, stored_sweep, sweep_ids


def choose_ids(drafts: Mapping[str, RunFolder]) -> tuple[dict[str, str], set[str]]:
    """Each draft's id in this lab, and those that the lab has already.

    The drafts are keyed by their folders in the zip.
    """
    taken, by_time = set(run_ids()), defaultdict(list)
    for run_id in sorted(taken):
        with suppress(UserError, KeyError):
            run = stored_run(run_id)
            by_time[run.manifest["created"]].append((run_id, run))
    ids, present = {}, set()
    for folder, draft in drafts.items():
        digest, created = _digest(draft), draft.manifest["created"]
        draft.update_manifest(imported=digest)
        same = next((run_id for run_id, run in by_time[created] if _covers(run, draft)), None)
        if same is not None:
            ids[folder] = same
            present.add(folder)
            continue
        run_id = folder.rpartition("/")[2]
        while run_id in taken or not re.fullmatch(RUN_ID, run_id):
            run_id = f"{datetime.fromisoformat(created):%Y%m%d-%H%M%S}-{digest[:6]}"
            digest = hashlib.sha256(digest.encode()).hexdigest()
        ids[folder] = run_id
        taken.add(run_id)
        by_time[created].append((run_id, draft))
    return ids, present


def _digest(run: RunFolder) -> str:
    digest = hashlib.sha256(run.manifest["created"].encode())
    for name, path in files_of(run).items():
        digest.update(name.encode())
        if name in ("config.toml", EVENTS):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _covers(run: RunFolder, draft: RunFolder) -> bool:
    """Whether `run` came from this very draft, or is the same run and has all that it brings."""
    if run.manifest.get("imported") == draft.manifest["imported"]:
        return True
    try:
        if Redactor([run]).exact(run.config) != Redactor([draft]).exact(draft.config):
            return False
    except UserError:
        return False
    lasting = (name for name in files_of(draft) if not name.startswith("checkpoints/step-"))
    return set(lasting) <= files_of(run).keys() and _starts_with(run.events_path, draft.events_path)


def _starts_with(path: Path, start: Path) -> bool:
    if not start.exists():
        return True
    with path.open("rb") as whole, start.open("rb") as part:
        return all(whole.read(len(piece)) == piece for piece in iter(lambda: part.read(2**20), b""))


def settle(draft: RunFolder, new_ids: Mapping[str, str]) -> None:
    """Nothing imported waits for a worker, and a fork follows its parent's new id."""
    status, message = draft.stored_status, plain(draft.state()["message"])
    if status in ACTIVE:
        status, message = "interrupted", "It was imported unfinished. Resume it to carry on."
    draft.set_state(status, message)
    draft.rename(plain(draft.name).strip()[:LONGEST_NAME] or "Imported run")
    if (fork := draft.manifest.get("fork")) and fork["parent"] in new_ids:
        draft.update_manifest(fork={**fork, "parent": new_ids[fork["parent"]]})


def plain(text: str) -> str:
    """Without control characters, which a terminal would obey."""
    return "".join(" " if unicodedata.category(c) == "Cc" else c for c in text)


def adopt_study(packed: PackedStudy, new_ids: Mapping[str, str]) -> Sweep:
    """It keeps only an id of the usual form, so that it cannot pose as a study of this lab's."""
    members = tuple(new_ids[run_id] for run_id in packed.run_ids if run_id in new_ids)
    study_id = packed.id
    while study_id in sweep_ids() or not re.fullmatch(r"study-[0-9a-f]{10}", study_id):
        with suppress(UserError):
            if set(members) <= set((stored := stored_sweep(study_id)).run_ids):
                return stored
        study_id = f"study-{hashlib.sha256(repr((study_id, members)).encode()).hexdigest()[:10]}"
    return save_sweep(plain(packed.name), members, packed.options, study_id)
