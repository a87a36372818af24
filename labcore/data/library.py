"""The data sets kept in the store: `datasets/NAME/`, a manifest and plain `.npy` arrays."""

import hashlib
import re
import secrets
import shutil
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from labcore import registry
from labcore.data.dataset import Dataset, Split
from labcore.errors import UserError, unknown
from labcore.paths import home
from labcore.store.files import read_json

FORMAT = 1
LONGEST_NAME = 80
MANIFEST = "manifest.json"


def folder() -> Path:
    return home() / "datasets"


def folder_of(name: str) -> Path:
    """A name may be any text, so all but lower-case letters and digits are spelt in hex."""
    spelt = re.sub(r"[^a-z0-9-]", lambda found: "_" + found[0].encode().hex(), name)
    if re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", spelt):  # devices, on Windows
        spelt += "_"
    if len(spelt) > 120:
        spelt = f"{spelt[:80]}_{hashlib.sha256(name.encode()).hexdigest()[:32]}"
    return folder() / spelt


def manifests() -> dict[str, dict[str, Any]]:
    """By name. A folder whose manifest cannot be read is passed over."""
    found = {}
    for path in sorted(folder().glob(f"[!.]*/{MANIFEST}")):
        try:
            manifest = _read_manifest(path, path.stat().st_mtime_ns)
            if folder_of(manifest["name"]) == path.parent:
                found[manifest["name"]] = manifest
        except (OSError, ValueError, KeyError, TypeError):
            continue
    return found


@lru_cache(maxsize=1024)
def _read_manifest(path: Path, modified: int) -> dict[str, Any]:
    return read_json(path)


def manifest_of(name: str) -> dict[str, Any]:
    known = manifests()
    if name not in known:
        raise unknown("stored data set", name, known)
    return known[name]


def open_stored(name: str) -> Dataset:
    manifest = manifest_of(name)
    if manifest.get("format") != FORMAT:
        raise UserError(
            f"Data set '{name}' is in format {manifest.get('format')}, and this Flatlab reads "
            f"format {FORMAT}. Upgrade Flatlab to open it."
        )
    try:
        splits = {split: read_split(folder_of(name), split) for split in manifest["sizes"]}
        return Dataset(
            manifest["classes"],
            splits["train"],
            splits["test"],
            manifest["mean"],
            manifest["std"],
            manifest["fingerprint"],
            splits.get("validation"),
            manifest["domains"],
        )
    except (OSError, ValueError, KeyError, EOFError) as error:
        raise UserError(
            f"Data set '{name}' is damaged ({error}). Add it again with --replace."
        ) from None


def read_split(path: Path, split: str) -> Split:
    domain = path / f"{split}-domain.npy"
    return Split(
        np.load(path / f"{split}-x.npy", mmap_mode="r"),
        np.load(path / f"{split}-y.npy"),
        np.load(domain) if domain.exists() else None,
    )


def remove(name: str) -> None:
    manifest_of(name)
    # Renamed first, so that no reader meets a half-deleted data set.
    shutil.rmtree(folder_of(name).rename(folder() / f".deleted-{secrets.token_hex(4)}"))


def summary(manifest: dict[str, Any]) -> dict[str, Any]:
    """What `flatlab data add --json` prints."""
    sizes = manifest["sizes"]
    return {
        **{key: manifest[key] for key in ("name", "classes", "shape", "domains", "notes")},
        **{f"{split}_size": sizes.get(split, 0) for split in ("train", "test", "validation")},
    }


def describe(manifest: dict[str, Any]) -> str:
    shape, sizes, domains = manifest["shape"], manifest["sizes"], len(manifest["domains"])
    if len(shape) == 1:
        kind = f"samples of {shape[0]:,} features"
    else:
        kind = f"{shape[1]}×{shape[2]} {'grey' if shape[0] == 1 else 'colour'} images"
    return (
        f"{len(manifest['classes']):,} classes{f' in {domains} domains' if domains else ''}: "
        f"{sizes['train']:,} training and {sizes['test']:,} test {kind}."
    )


@registry.provider("dataset")
def _own_datasets() -> list[registry.Declaration]:
    """One that has a catalogue entry's name stands in its place, and says whose it is."""
    return [
        registry.Declaration(
            "dataset",
            name,
            partial(open_stored, name),
            label=name,
            description=f"Your own, from {manifest['origin']}. {describe(manifest)}",
            order=1,
            origin=__name__,
        )
        for name, manifest in manifests().items()
        if manifest.get("own")
    ]
