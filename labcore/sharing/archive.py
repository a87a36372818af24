"""A zip of runs that another lab imports."""

import os
import secrets
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from filelock import FileLock

from labcore.errors import UserError
from labcore.paths import home
from labcore.sharing.adopting import adopt_study, choose_ids, plain, settle
from labcore.sharing.members import ARCHIVE_FORMAT, ARCHIVE_MANIFEST
from labcore.sharing.needs import missing_here
from labcore.sharing.packing import pack
from labcore.sharing.shapes import ArchiveManifest, PackedStudy
from labcore.sharing.unpacking import Contents, check_room, extract, read_contents
from labcore.sharing.vetting import parse_json, reading, vet
from labcore.store.run import RunFolder
from labcore.store.runs import run_ids, stored_run
from labcore.store.studies import Sweep

File = str | os.PathLike[str] | IO[bytes]
_NOT_A_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)


@dataclass(frozen=True)
class Imported:
    added: list[RunFolder]
    present: list[RunFolder]
    """Those of the archive's runs that the lab had already."""
    study: Sweep | None
    notes: list[str]

    @property
    def headline(self) -> str:
        count, known = len(self.added), len(self.present)
        text = f"Imported {count} run{'' if count == 1 else 's'}." if count else "Nothing is new."
        if known:
            text += f" {known} {'run was' if known == 1 else 'runs were'} already in this lab."
        return text


def write_archive(
    runs: Sequence[RunFolder], target: File, study: Sweep | None = None, *, checkpoints: bool = True
) -> None:
    """A path gets the whole archive or stays as it was."""
    if not isinstance(target, str | os.PathLike):
        pack(runs, target, study, checkpoints)
        return
    path = Path(target)
    draft = path.parent / f".{secrets.token_hex(4)}.zip.tmp"
    try:
        with ExitStack() as stack:
            with draft.open("wb") as file:
                stack.callback(draft.unlink, missing_ok=True)
                pack(runs, file, study, checkpoints)
            draft.replace(path)
    except OSError as error:
        raise UserError(
            f"Cannot pack the runs into {path} ({error.strerror}). Choose a file in a folder that "
            "exists, has room and that you can write to."
        ) from None


def import_archive(source: File) -> Imported:
    """Adds an archive's runs and study to the store, or a run folder zipped by hand."""
    try:
        with ExitStack() as stack:
            if isinstance(source, str | os.PathLike):
                source = stack.enter_context(Path(source).open("rb"))
            size = source.seek(0, os.SEEK_END)
            archive = stack.enter_context(zipfile.ZipFile(source))
            (store := home() / "runs").mkdir(parents=True, exist_ok=True)
            # Hidden from the lab, and on the store's disk so that a rename brings a run in.
            stage = stack.enter_context(tempfile.TemporaryDirectory(prefix=".import-", dir=store))
            return _import(archive, size, Path(stage))
    except UserError as error:
        cause = str(error)
    except _NOT_A_ZIP as error:
        cause = f"It is not a zip, or it is damaged ({error}). Copy it again."
    except OSError as error:
        cause = f"A file could not be read or written ({error})."
    raise UserError(plain(f"The archive is refused, and nothing was imported. {cause}"))


def _import(archive: zipfile.ZipFile, size: int, stage: Path) -> Imported:
    contents = read_contents(archive)
    packed_study = _read_manifest(archive, contents)
    if not contents.runs:
        raise UserError("It holds no run. Give a zip made by 'flatlab pack', or of a run's folder.")
    check_room(contents, size, stage)
    drafts = {}
    for index, (folder, members) in enumerate(contents.runs.items()):
        try:
            extract(archive, members, stage / str(index))
            drafts[folder] = vet(stage / str(index))
        except UserError as error:
            raise UserError(f"In the run '{folder or '.'}', {error}.") from None
    notes = missing_here(list(drafts.values()))
    if contents.strays:
        shown = ", ".join(contents.strays[:3]) + (", …" if len(contents.strays) > 3 else "")
        notes.append(f"Left out, as no part of a run: {shown}.")
    with FileLock(home() / "import.lock"), ExitStack() as undo:
        known = set(run_ids())
        ids, present = choose_ids(drafts)
        new_ids = {folder.rpartition("/")[2]: run_id for folder, run_id in ids.items()}
        added = [folder for folder in drafts if folder not in present]
        for folder in added:
            if (old_id := folder.rpartition("/")[2]) in known:
                notes.append(f"This lab's run {old_id} differs, so the new one is {ids[folder]}.")
            settle(drafts[folder], new_ids)
            place = drafts[folder].path.rename(stage.parent / ids[folder])
            undo.callback(place.rename, drafts[folder].path)
        study = adopt_study(packed_study, new_ids) if packed_study else None
        undo.pop_all()
    return Imported(
        [stored_run(ids[folder]) for folder in added],
        [stored_run(ids[folder]) for folder in drafts if folder in present],
        study,
        [plain(note) for note in notes],
    )


def _read_manifest(archive: zipfile.ZipFile, contents: Contents) -> PackedStudy | None:
    if contents.manifest is None:
        return None
    with archive.open(contents.manifest) as file:
        content = file.read(contents.manifest.file_size)  # without a size, it inflates all at once
    with reading(ARCHIVE_MANIFEST):
        table = parse_json(content)
        found, version = table["format"], table.get("flatlab")
    if found != ARCHIVE_FORMAT:
        raise UserError(
            f"It is in archive format {found!r}, from Flatlab {version}, and this Flatlab reads "
            f"format {ARCHIVE_FORMAT}. Upgrade Flatlab to import it."
        )
    with reading(ARCHIVE_MANIFEST):
        manifest = ArchiveManifest.model_validate(table)
    if lacking := set(manifest.runs) - {folder.rpartition("/")[2] for folder in contents.runs}:
        raise UserError(f"It lists the run {min(lacking)!r} but does not hold it. Pack it again.")
    return manifest.study
