"""Adds an archive's runs to this lab: all of them or none, and never in another run's place."""

import hashlib
import os
import re
import shutil
import unicodedata
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from labcore import registry
from labcore.data import library
from labcore.data.bundled import BUNDLED
from labcore.errors import UserError
from labcore.paths import home
from labcore.sharing import validation
from labcore.sharing.packing import (
    ARCHIVE_MANIFEST,
    EVENTS,
    SHARED_WEIGHTS,
    File,
    PackedSweep,
    files_of,
    is_run_file,
)
from labcore.sharing.privacy import NOTE_LINE, Redactor
from labcore.store import locks, shared
from labcore.store.access import ReadOnly, make_folder
from labcore.store.drafts import draft_folder
from labcore.store.files import move_folder, replace_file
from labcore.store.run import LONGEST_NAME, RunFolder
from labcore.store.runs import run_ids, stored_run
from labcore.store.schema.run import Status
from labcore.store.studies import Sweep, save_sweep, stored_sweep, sweep_ids

_RUN_ID = r"[0-9]{8}-[0-9]{6}-[0-9a-f]{6}"
_NOT_A_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)
# What a run keeps for its own machine, and what file managers add.
_CLUTTER = re.compile(
    r"trainer\.lock|pause|disk-full|error\.txt|\..*\.tmp|\.DS_Store|\._.*|Thumbs\.db|desktop\.ini"
)


@dataclass(frozen=True)
class Imported:
    """The outcome of an import."""

    added: list[RunFolder]
    present: list[RunFolder]
    """Those of the archive's runs that the lab had already."""
    sweep: Sweep | None
    notes: list[str]

    @property
    def headline(self) -> str:
        count, known = len(self.added), len(self.present)
        text = f"Imported {count} run{'' if count == 1 else 's'}." if count else "Nothing is new."
        if known:
            text += f" {known} {'run was' if known == 1 else 'runs were'} already in this lab."
        return text


def import_archive(source: File) -> Imported:
    """Adds an archive's runs and sweep to the store, or a run's folder zipped by hand."""
    try:
        with ExitStack() as stack:
            if isinstance(source, str | os.PathLike):
                source = stack.enter_context(Path(source).open("rb"))
            size = source.seek(0, os.SEEK_END)
            archive = stack.enter_context(zipfile.ZipFile(source))
            stage = stack.enter_context(draft_folder(home() / "runs", "import"))
            return _import(archive, size, stage)
    except ReadOnly:
        raise
    except UserError as error:
        cause = str(error)
    except _NOT_A_ZIP as error:
        cause = f"It is not a zip, or it is damaged ({error}). Copy it again."
    except OSError as error:
        cause = f"A file could not be read or written ({error})."
    raise UserError(_printable(f"The archive is refused, and nothing was imported. {cause}"))


def _import(archive: zipfile.ZipFile, size: int, stage: Path) -> Imported:
    """Unpacks the runs into `stage` as drafts, and moves them in once all have passed."""
    listing = _list(archive)
    packed_sweep = _packed_sweep(archive, listing)
    drafts = _unpack(archive, listing, size, stage)
    _store_weights(archive, listing, drafts, stage)
    notes = missing_requirements(list(drafts.values()))
    if listing.strays:
        shown = ", ".join(listing.strays[:3]) + (", …" if len(listing.strays) > 3 else "")
        notes.append(f"Left out, as no part of a run: {shown}.")
    with locks.holding(home() / "import.lock"), ExitStack() as undo:
        known = set(run_ids())
        ids, present = _choose_ids(drafts)
        new_ids = {_old_id(folder): run_id for folder, run_id in ids.items()}
        added = [folder for folder in drafts if folder not in present]
        for folder in added:
            if (old_id := _old_id(folder)) in known:
                notes.append(f"This lab's run {old_id} differs, so the new one is {ids[folder]}.")
            _prepare(drafts[folder], new_ids)
            place = move_folder(drafts[folder].path, stage.parent / ids[folder])
            undo.callback(move_folder, place, drafts[folder].path)
        sweep = _store_sweep(packed_sweep, new_ids) if packed_sweep else None
        undo.pop_all()
    return Imported(
        [stored_run(ids[folder]) for folder in added],
        [stored_run(ids[folder]) for folder in drafts if folder in present],
        sweep,
        [_printable(note) for note in notes],
    )


@dataclass
class _ZipListing:
    runs: dict[str, dict[str, zipfile.ZipInfo]]
    """Each run's folder in the zip (empty at the top), and its files by name within it."""
    manifest: zipfile.ZipInfo | None
    strays: list[str]
    """Files that belong to no run."""
    weights: dict[str, zipfile.ZipInfo]
    """The pretrained weights that runs share, by their hash."""


def _list(archive: zipfile.ZipFile) -> _ZipListing:
    """Finds the runs, at any depth, from the zip's directory alone."""
    validation.check_directory(entries := archive.infolist())
    files = {e.filename: e for e in entries if not e.is_dir() and not _is_clutter(e.filename)}
    listing = _ZipListing(runs={}, manifest=None, strays=[], weights={})
    for name in files:
        folder, _, last = name.rpartition("/")
        if last in ("state.json", "label.json"):
            listing.runs[folder] = {}
    for name, entry in files.items():
        parts = name.split("/")
        splits = (("/".join(parts[:-depth]), "/".join(parts[-depth:])) for depth in (1, 2))
        if place := next((s for s in splits if s[0] in listing.runs and is_run_file(s[1])), None):
            listing.runs[place[0]][place[1]] = entry
            validation.check_size(place[1], entry)
        elif named := SHARED_WEIGHTS.fullmatch(name):
            listing.weights[named[1]] = entry
        elif parts[-1] == ARCHIVE_MANIFEST and listing.manifest is None:
            listing.manifest = entry
            validation.check_size(ARCHIVE_MANIFEST, entry)
        else:
            listing.strays.append(name)
    return listing


def _is_clutter(name: str) -> bool:
    parts = name.split("/")
    return "__MACOSX" in parts or bool(_CLUTTER.fullmatch(parts[-1]))


def _old_id(folder: str) -> str:
    return folder.rpartition("/")[2]


def _packed_sweep(archive: zipfile.ZipFile, listing: _ZipListing) -> PackedSweep | None:
    if listing.manifest is None:
        return None
    with archive.open(listing.manifest) as file:
        # Without a size, it would inflate all at once.
        manifest = validation.checked_manifest(file.read(listing.manifest.file_size))
    if lacking := set(manifest.runs) - set(map(_old_id, listing.runs)):
        raise UserError(f"It lists the run {min(lacking)!r} but does not hold it. Pack it again.")
    return manifest.study


def _unpack(
    archive: zipfile.ZipFile, listing: _ZipListing, size: int, stage: Path
) -> dict[str, RunFolder]:
    """Gives the checked drafts, by their folders in the zip."""
    if not listing.runs:
        raise UserError("It holds no run. Give a zip made by 'flatlab pack', or of a run's folder.")
    groups = [*listing.runs.values(), listing.weights]
    sizes = [entry.file_size for files in groups for entry in files.values()]
    validation.check_room(sizes, size, stage)
    drafts = {}
    for index, (folder, files) in enumerate(listing.runs.items()):
        # No part of a written path comes from the zip but a name that `is_run_file` allowed.
        for name, entry in files.items():
            (path := stage / str(index) / name).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(entry) as source, path.open("xb") as target:
                shutil.copyfileobj(source, target, 2**20)
        try:
            drafts[folder] = validation.checked_run(stage / str(index))
        except UserError as error:
            raise UserError(f"In the run '{folder or '.'}', {str(error).rstrip('.')}.") from None
    return drafts


def _store_weights(
    archive: zipfile.ZipFile, listing: _ZipListing, drafts: Mapping[str, RunFolder], stage: Path
) -> None:
    """Those that the drafts rely on. Their names vouch for them, so none displaces a sound one."""
    needed = {sha256 for draft in drafts.values() for sha256 in shared.weights_of(draft.path)}
    arrived = {sha256: stage / sha256 for sha256 in needed & listing.weights.keys()}
    for sha256, path in arrived.items():
        with archive.open(listing.weights[sha256]) as source, path.open("xb") as target:
            shutil.copyfileobj(source, target, 2**20)
        if shared.file_sha256(path) != sha256:
            raise UserError("Its pretrained weights are damaged. Pack it again.")
    for sha256, path in arrived.items():
        place = shared.weights_path(sha256)
        if not place.exists() or shared.file_sha256(place) != sha256:
            make_folder(place.parent)
            replace_file(path, place)


def _choose_ids(drafts: Mapping[str, RunFolder]) -> tuple[dict[str, str], set[str]]:
    """Gives each draft's id in this lab, and the drafts that the lab has already."""
    taken, by_time = set(run_ids()), defaultdict(list)
    for run_id in sorted(taken):
        with suppress(UserError):
            run = stored_run(run_id)
            by_time[run.manifest.created].append((run_id, run))
    ids, present = {}, set()
    for folder, draft in drafts.items():
        digest, created = _digest(draft), draft.manifest.created
        draft.update_manifest(imported=digest)
        same = next((run_id for run_id, run in by_time[created] if _covers(run, draft)), None)
        if same is not None:
            ids[folder] = same
            present.add(folder)
            continue
        run_id = _old_id(folder)
        while run_id in taken or not re.fullmatch(_RUN_ID, run_id):
            run_id = f"{datetime.fromisoformat(created):%Y%m%d-%H%M%S}-{digest[:6]}"
            digest = hashlib.sha256(digest.encode()).hexdigest()
        ids[folder] = run_id
        taken.add(run_id)
        by_time[created].append((run_id, draft))
    return ids, present


def _digest(run: RunFolder) -> str:
    digest = hashlib.sha256(run.manifest.created.encode())
    for name, path in files_of(run).items():
        digest.update(name.encode())
        if name in ("config.toml", EVENTS):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _covers(run: RunFolder, draft: RunFolder) -> bool:
    """Whether `run` came from this very draft, or is the same run and has all that it brings."""
    if run.manifest.imported == draft.manifest.imported:
        return True
    try:
        if Redactor([run]).exact(run.config) != Redactor([draft]).exact(draft.config):
            return False
    except UserError:
        return False
    lasting = (name for name in files_of(draft) if not name.startswith("checkpoints/step-"))
    return set(lasting) <= files_of(run).keys() and _starts_with(run.events_path, draft.events_path)


def _starts_with(path: Path, start: Path) -> bool:
    """Whether one log begins with another. Packing may have taken paths out of the notes."""
    if not start.exists():
        return True
    with path.open("rb") as whole, start.open("rb") as part:
        pairs = ((whole.read(len(line)), line) for line in part)
        return all(
            a == b or (a.startswith(NOTE_LINE) and b.startswith(NOTE_LINE)) for a, b in pairs
        )


def _prepare(draft: RunFolder, new_ids: Mapping[str, str]) -> None:
    """Sees that nothing imported waits for a worker, and that a fork follows its parent's id."""
    state = draft.state(with_matrices=False)
    status, message, results = draft.stored_status, _printable(state.message), state.results
    if status.active:
        status, message = Status.INTERRUPTED, "It was imported unfinished. Resume it to carry on."
    if results.warnings:
        results = results.replace(warnings=[_printable(text) for text in results.warnings])
    draft.set_state(status, message, results=results)
    draft.rename(_printable(draft.name).strip()[:LONGEST_NAME] or "Imported run")
    if draft.fork and draft.fork.parent in new_ids:
        draft.update_manifest(fork=draft.fork.replace(parent=new_ids[draft.fork.parent]))


def _store_sweep(packed: PackedSweep, new_ids: Mapping[str, str]) -> Sweep:
    """Saves the sweep. It keeps only an id of the usual form, and replaces none of this lab's."""
    arrived = {new_ids[run_id] for run_id in packed.run_ids if run_id in new_ids}
    # A run that was deleted before packing keeps its place, so that it still counts as missing.
    members = tuple(new_ids.get(old, f"missing-{n}") for n, old in enumerate(packed.run_ids))
    sweep_id = packed.id
    while sweep_id in sweep_ids() or not re.fullmatch(r"study-[0-9a-f]{10}", sweep_id):
        with suppress(UserError):
            if arrived <= set((stored := stored_sweep(sweep_id)).run_ids):
                return stored
        sweep_id = f"study-{hashlib.sha256(repr((sweep_id, members)).encode()).hexdigest()[:10]}"
    return save_sweep(_printable(packed.name), members, packed.options, sweep_id)


def _printable(text: str) -> str:
    """Takes out control characters, which a terminal would obey."""
    return "".join(" " if unicodedata.category(c) == "Cc" else c for c in text)


def missing_requirements(runs: Sequence[RunFolder]) -> list[str]:
    """Says, once for each, what this lab lacks to analyse or resume these runs."""
    need = "Figures work; measuring and resuming need"
    stored = {name: each.fingerprint for name, each in library.manifests().items()}
    notes = []
    for run in runs:
        if run.manifest.tracked:
            notes.append("Figures of a tracked run work; measuring it needs its model and data.")
            continue
        name = run.config["data"]["name"]
        if name not in stored and name in BUNDLED:
            stored[name] = BUNDLED[name]().fingerprint
        if name not in stored:
            notes.append(f"The data set '{name}' is not in this lab. {need} it, by that name.")
        elif run.manifest.data_fingerprint not in (None, stored[name]):
            notes.append(f"This lab's data set '{name}' is another one. {need} the original.")
        for kind in ("method", "model"):
            if (chosen := run.config[kind]["name"]) not in registry.names(kind):
                notes.append(
                    f"The {kind} '{chosen}' is not in this lab. {need} its plugin: start flatlab "
                    "with --plugin FILE.py, if you trust the file."
                )
        if run.state().results.accuracy_matrix and not run.checkpoints.tasks():
            notes.append(f"The runs came without checkpoints. {need} them.")
        if shared.lacks_weights(run):
            notes.append(
                f"The runs came without their pretrained weights. {need} them: ask for an archive "
                "made by 'flatlab pack'."
            )
    return list(dict.fromkeys(notes))
