"""Runs as a zip, written piece by piece."""

import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import tomli_w

import labcore
from labcore.errors import UserError
from labcore.sharing.members import ARCHIVE_FORMAT, ARCHIVE_MANIFEST, is_member, is_weights
from labcore.sharing.privacy import Redactor
from labcore.store.files import read_json, to_json
from labcore.store.run import RunFolder
from labcore.store.studies import Sweep


def pack(runs: Sequence[RunFolder], file: IO[bytes], study: Sweep | None, weights: bool) -> None:
    if not runs:
        raise UserError("There are no runs to pack. Choose at least one.")
    if len({run.id for run in runs}) < len(runs):
        raise UserError("Two of these folders have the same name. Pack them one at a time.")
    refuse_training(runs)
    redactor = Redactor(runs)
    manifest = {
        "format": ARCHIVE_FORMAT,
        "flatlab": labcore.__version__,
        "runs": [run.id for run in runs],
        "checkpoints": weights,
        "study": study and redactor.within(study.model_dump()),
    }
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr(ARCHIVE_MANIFEST, to_json(manifest, indent=1))
        for run in runs:
            before = _stamp(run)
            for name, path in files_of(run, weights).items():
                _add(archive, f"runs/{run.id}/{name}", path, _rewritten(run, name, redactor))
            # Taking the run's lock instead would turn away a worker that came for it.
            if _stamp(run) != before:
                raise _training(run)


def refuse_training(runs: Sequence[RunFolder]) -> None:
    for run in runs:
        if run.status == "running":
            raise _training(run)


def files_of(run: RunFolder, weights: bool = True) -> dict[str, Path]:
    """By their names within the run's folder."""
    paths = sorted([*run.path.glob("*"), *run.path.glob("*/*")])
    named = {path.relative_to(run.path).as_posix(): path for path in paths if path.is_file()}
    return {n: path for n, path in named.items() if is_member(n) and (weights or not is_weights(n))}


def _training(run: RunFolder) -> UserError:
    return UserError(
        f"Run '{run.name}' ({run.id}) is training, so its files are changing. Pause it, or let it "
        "finish, and pack again."
    )


def _stamp(run: RunFolder) -> tuple[bytes, bool]:
    """A trainer writes the state, with the time, before and after it touches anything else."""
    return (run.path / "state.json").read_bytes(), run.status == "running"


def _rewritten(run: RunFolder, name: str, redactor: Redactor) -> str | None:
    """The file without this machine's paths, or None if it can go as it is."""
    if name == "config.toml":
        return tomli_w.dumps(redactor.exact(run.config))
    if not name.endswith(".json"):
        return None
    try:
        content: Any = read_json(run.path / name)
    except ValueError:
        return None
    changed = (redactor.within if name == "label.json" else redactor.exact)(content)
    if name == "state.json":
        changed["message"] = redactor.message(changed["message"])
    return None if changed == content else to_json(changed, indent=1)


def _add(archive: zipfile.ZipFile, name: str, path: Path, text: str | None) -> None:
    member = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
    # Weights hardly compress, and trying takes most of the time.
    member.compress_type = zipfile.ZIP_STORED if is_weights(name) else zipfile.ZIP_DEFLATED
    if text is not None:
        archive.writestr(member, text)
        return
    with path.open("rb") as source, archive.open(member, "w") as target:
        shutil.copyfileobj(source, target, 2**20)
