"""The data sets kept in the store: `datasets/NAME/`, a manifest and plain `.npy` arrays."""

import gc
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field, ValidationError

from labcore import registry
from labcore.data.dataset import Dataset, Split
from labcore.data.readers.raw import SPLITS
from labcore.errors import UserError, unknown
from labcore.paths import home
from labcore.store.files import in_use, read_json, remove_folder
from labcore.store.schema.base import Stored, Table, check_format

if TYPE_CHECKING:
    from labcore.data.library.previewing import ImportPreview

FORMAT = 1
LONGEST_NAME = 80
MANIFEST = "manifest.json"


class DatasetManifest(Stored):
    """A stored data set's `manifest.json`."""

    format: int = FORMAT
    name: str
    own: bool
    """False for a benchmark of the catalogue."""
    origin: str
    """The file or folder that it was read from."""
    classes: list[str]
    domains: list[str]
    shape: list[int]
    """Of one sample."""
    sizes: dict[str, int]
    """The number of samples in each split."""
    mean: list[float]
    std: list[float]
    fingerprint: str
    notes: list[str]
    options: Table = Field(default_factory=dict)
    """What the user chose for the import, by the names of `ImportOptions`."""


def folder() -> Path:
    return home() / "datasets"


def folder_of(name: str) -> Path:
    """A data set's folder. All but lower-case letters and digits of its name are spelt in hex."""
    spelt = re.sub(r"[^a-z0-9-]", lambda found: "_" + found[0].encode().hex(), name)
    if re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", spelt):  # devices, on Windows
        spelt += "_"
    if len(spelt) > 120:
        spelt = f"{spelt[:80]}_{hashlib.sha256(name.encode()).hexdigest()[:32]}"
    return folder() / spelt


def names() -> list[str]:
    """The stored data sets, among them any that are damaged or in another format."""
    return list(_stored_json())


def manifests() -> dict[str, DatasetManifest]:
    """The manifests that this release can read, by name."""
    found = {}
    for name, content in _stored_json().items():
        with suppress(UserError):
            found[name] = _parse(name, content)
    return found


def manifest_of(name: str) -> DatasetManifest:
    return _parse(name, _json_of(name))


def _json_of(name: str) -> dict[str, Any]:
    known = _stored_json()
    if name not in known:
        raise unknown("stored data set", name, known)
    return known[name]


def _stored_json() -> dict[str, dict[str, Any]]:
    """A folder is passed over if its manifest does not even give its name."""
    found = {}
    for path in sorted(folder().glob(f"[!.]*/{MANIFEST}")):
        with suppress(OSError, ValueError, KeyError, TypeError):
            content = _cached_json(path, path.stat().st_mtime_ns)
            if folder_of(content["name"]) == path.parent:
                found[content["name"]] = content
    return found


@lru_cache(maxsize=1024)
def _cached_json(path: Path, modified: int) -> dict[str, Any]:
    return read_json(path)


def _parse(name: str, content: dict[str, Any]) -> DatasetManifest:
    check_format(content.get("format"), f"Data set '{name}'", FORMAT)
    try:
        return DatasetManifest.model_validate(content)
    except ValidationError as error:
        raise _damaged(name, f"its manifest has no valid '{error.errors()[0]['loc'][0]}'") from None


def _damaged(name: str, cause: object) -> UserError:
    return UserError(f"Data set '{name}' is damaged ({cause}). Add it again to replace it.")


def open_stored(name: str) -> Dataset:
    manifest = manifest_of(name)
    try:
        splits = {split: read_split(folder_of(name), split) for split in manifest.sizes}
        return Dataset(
            manifest.classes,
            splits["train"],
            splits["test"],
            manifest.mean,
            manifest.std,
            manifest.fingerprint,
            splits.get("validation"),
            manifest.domains,
        )
    except (OSError, ValueError, KeyError, EOFError) as error:
        raise _damaged(name, error) from None


def read_split(path: Path, split: str) -> Split:
    domain = path / f"{split}-domain.npy"
    return Split(
        np.load(path / f"{split}-x.npy", mmap_mode="r"),
        np.load(path / f"{split}-y.npy"),
        np.load(domain) if domain.exists() else None,
    )


def remove(name: str) -> None:
    _json_of(name)
    with changing(name):
        remove_folder(folder_of(name))


@contextmanager
def changing(name: str) -> Iterator[None]:
    """Windows refuses to move a data set while any process has its samples mapped."""
    gc.collect()  # streams that this process has dropped still map them
    try:
        yield
    except PermissionError as error:
        raise in_use(f"change the data set '{name}'", error) from None


def summary(data: "DatasetManifest | ImportPreview") -> dict[str, Any]:
    """What `flatlab data add --json` prints."""
    keys = ("name", "classes", "domains", "shape", "notes", "options")
    sizes = {f"{split}_size": data.sizes.get(split, 0) for split in SPLITS}
    return {key: getattr(data, key) for key in keys} | sizes


def describe(manifest: "DatasetManifest | ImportPreview") -> str:
    shape, sizes, domains = manifest.shape, manifest.sizes, len(manifest.domains)
    if len(shape) == 1:
        kind = f"samples of {shape[0]:,} features"
    else:
        kind = f"{shape[1]}×{shape[2]} {'grey' if shape[0] == 1 else 'colour'} images"
    return (
        f"{len(manifest.classes):,} classes{f' in {domains} domains' if domains else ''}: "
        f"{sizes['train']:,} training and {sizes['test']:,} test {kind}."
    )


@registry.provider("dataset")
def _own_datasets() -> list[registry.Declaration]:
    """Declares the user's data sets. One with a built-in set's name stands in its place."""
    declarations = []
    for name, content in _stored_json().items():
        if content.get("own"):
            try:
                manifest = _parse(name, content)
                about = f"Your own, from {manifest.origin}. {describe(manifest)}"
            except UserError as error:
                about = str(error)
            load = partial(open_stored, name)
            declarations.append(
                registry.Declaration("dataset", name, load, name, about, order=1, origin=__name__)
            )
    return declarations
