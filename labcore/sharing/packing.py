"""What an archive of runs holds, and writing one."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import tomli_w

import labcore
from labcore.errors import UserError
from labcore.sharing.privacy import Redactor
from labcore.store import matrices
from labcore.store.files import read_bytes, read_json, replacing, to_json
from labcore.store.results import KEY
from labcore.store.run import RunFolder
from labcore.store.schema.base import Stored, Table
from labcore.store.schema.run import CHECKPOINT_NAME, EPOCH_NAME, Status
from labcore.store.shared import SHA256, weights_of, weights_path
from labcore.store.studies import Sweep

File = str | os.PathLike[str] | IO[bytes]

ARCHIVE_FORMAT = 1
ARCHIVE_MANIFEST = "flatlab-archive.json"
REQUIRED = ("config.toml", "manifest.json", "label.json", "state.json")
EVENTS = "events.jsonl"
SHARED_WEIGHTS = re.compile(rf"(?:.*/)?weights/({SHA256})\.safetensors")
_OPTIONAL = re.compile(
    rf"""checkpoints/(?:{CHECKPOINT_NAME}|{EPOCH_NAME})\.(?:json|safetensors)
       | path/task-[0-9]{{4,5}}-step-[0-9]{{10}}(?:\.move)?\.safetensors
       | analysis/{KEY.pattern}\.(?:json|safetensors)""",
    re.VERBOSE,
)


class PackedSweep(Stored):
    id: str
    name: str
    run_ids: list[str]
    options: Table


class ArchiveManifest(Stored):
    """`flatlab-archive.json`. Each run that it lists is in the folder `runs/ID`."""

    format: int
    flatlab: str = ""
    """The version that packed it."""
    runs: list[str]
    checkpoints: bool = True
    study: PackedSweep | None = None


def is_run_file(name: str) -> bool:
    """Whether a file may leave or enter a lab. `name` is its POSIX path within the run's folder."""
    return name in (*REQUIRED, EVENTS, matrices.FILE) or bool(_OPTIONAL.fullmatch(name))


def _is_weights(name: str) -> bool:
    return name.startswith("checkpoints/") or name.endswith(".safetensors")


def files_of(run: RunFolder, weights: bool = True) -> dict[str, Path]:
    """Gives the files to pack, by their names within the run's folder."""
    paths = sorted([*run.path.glob("*"), *run.path.glob("*/*")])
    named = {path.relative_to(run.path).as_posix(): path for path in paths if path.is_file()}
    return {
        name: path
        for name, path in named.items()
        if is_run_file(name) and (weights or not _is_weights(name))
    }


def write_archive(
    runs: Sequence[RunFolder], target: File, sweep: Sweep | None = None, *, checkpoints: bool = True
) -> None:
    """Writes runs as a zip, piece by piece. A path gets the whole archive or stays as it was."""
    if not isinstance(target, str | os.PathLike):
        _pack(runs, target, sweep, checkpoints)
        return
    path = Path(target)
    try:
        with replacing(path) as file:
            _pack(runs, file, sweep, checkpoints)
    except OSError as error:
        raise UserError(
            f"Cannot pack the runs into {path} ({error.strerror}). Choose a file in a folder that "
            "exists, has room and that you can write to, and that no other program has open."
        ) from None


def _pack(runs: Sequence[RunFolder], file: IO[bytes], sweep: Sweep | None, weights: bool) -> None:
    if not runs:
        raise UserError("There are no runs to pack. Choose at least one.")
    if len({run.id for run in runs}) < len(runs):
        raise UserError("Two of these folders have the same name. Pack them one at a time.")
    refuse_training(runs)
    redactor = Redactor(runs)
    manifest = ArchiveManifest(
        format=ARCHIVE_FORMAT,
        flatlab=labcore.__version__,
        runs=[run.id for run in runs],
        checkpoints=weights,
        study=redactor.within(sweep.model_dump(exclude={"format"})) if sweep else None,
    )
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr(ARCHIVE_MANIFEST, to_json(manifest.to_table(), indent=1))
        for run in runs:
            before = _stamp(run)
            for name, path in files_of(run, weights).items():
                _add(archive, f"runs/{run.id}/{name}", path, shared_content(run, name, redactor))
            # Taking the run's lock instead would turn away a worker that came for it.
            if _stamp(run) != before:
                raise _training(run)
        for sha256 in sorted({each for run in runs if weights for each in weights_of(run.path)}):
            if (path := weights_path(sha256)).exists():
                _add(archive, f"weights/{path.name}", path, _blocks(path))


def refuse_training(runs: Sequence[RunFolder]) -> None:
    for run in runs:
        if run.status is Status.RUNNING:
            raise _training(run)


def _training(run: RunFolder) -> UserError:
    return UserError(
        f"Run '{run.name}' ({run.id}) is training, so its files are changing. Pause it, or let it "
        "finish, and pack again."
    )


def _stamp(run: RunFolder) -> tuple[bytes, bool]:
    """Changes with any training, before and after which the state is written, with the time."""
    return read_bytes(run.path / "state.json"), run.status is Status.RUNNING


def shared_content(run: RunFolder, name: str, redactor: Redactor) -> Iterable[bytes]:
    """Gives one of a run's files in pieces, without this machine's paths."""
    if name == EVENTS:
        return redactor.log(run.events_path)
    text = _redacted(run, name, redactor)
    return _blocks(run.path / name) if text is None else [text.encode()]


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(2**20):
            yield block


def _redacted(run: RunFolder, name: str, redactor: Redactor) -> str | None:
    """None if the file can go as it is."""
    if name == "config.toml":
        return tomli_w.dumps(redactor.exact(run.config))
    if not name.endswith(".json"):
        return None
    try:
        content = read_json(run.path / name)
    except ValueError:
        return None
    changed = (redactor.within if name == "label.json" else redactor.exact)(content)
    if name == "state.json":
        changed["message"] = redactor.message(changed["message"])
    return None if changed == content else to_json(changed, indent=1)


def _add(archive: zipfile.ZipFile, name: str, path: Path, content: Iterable[bytes]) -> None:
    member = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
    # Weights hardly compress, and trying takes most of the time.
    member.compress_type = zipfile.ZIP_STORED if _is_weights(name) else zipfile.ZIP_DEFLATED
    with archive.open(member, "w") as target:
        target.writelines(content)
