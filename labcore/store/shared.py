"""What runs share: pretrained weights, by their hash, and the features that frozen layers give."""

import hashlib
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from labcore.paths import home
from labcore.store.access import make_folder, require_writable
from labcore.store.files import read_bytes, read_json, remove, remove_folder, write_bytes
from labcore.store.listing import disk_bytes
from labcore.store.run import RunFolder
from labcore.store.runs import run_ids
from labcore.store.schema.base import Stored

SHA256 = "[0-9a-f]{64}"
ABOUT = "about.json"
_IN_HEADER = re.compile(rf'"pretrained_sha256": ?"({SHA256})"'.encode())
# A new run stores its pretrained weights before it encodes its data and writes a checkpoint.
_RECENT_SECONDS = 24 * 3600


def weights_path(sha256: str) -> Path:
    return home() / "weights" / f"{sha256}.safetensors"


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def put_weights(content: bytes) -> str:
    """Gives the hash. A damaged copy is replaced."""
    sha256 = hashlib.sha256(content).hexdigest()
    path = weights_path(sha256)
    if path.exists() and file_sha256(path) == sha256:
        with suppress(OSError):  # another user's, in a shared store
            path.touch()
    else:
        make_folder(path.parent)
        write_bytes(path, content)
    return sha256


def weights_of(folder: Path) -> set[str]:
    """The hashes that the checkpoints in a run's folder rely on."""
    found: set[bytes] = set()
    for header in folder.glob("checkpoints/*.json"):
        with suppress(FileNotFoundError):  # pruned meanwhile
            found.update(_IN_HEADER.findall(read_bytes(header)))
    return {sha256.decode() for sha256 in found}


def lacks_weights(run: RunFolder) -> bool:
    return not all(weights_path(sha256).exists() for sha256 in weights_of(run.path))


def stored_weights() -> list[Path]:
    return sorted((home() / "weights").glob("*.safetensors"))


def remove_unused_weights() -> int:
    """Those that no run relies on, and that none has asked for in a day. Gives the bytes freed."""
    used = {sha256 for run_id in run_ids() for sha256 in weights_of(home() / "runs" / run_id)}
    freed = 0
    for path in stored_weights():
        if path.stem not in used and time.time() - (stat := path.stat()).st_mtime > _RECENT_SECONDS:
            remove(path)
            freed += stat.st_size
    return freed


class FeaturesAbout(Stored):
    """`about.json`, which names a folder of features for people."""

    data: str
    backbone: str


@dataclass(frozen=True)
class CachedFeatures:
    folder: Path
    about: FeaturesAbout
    nbytes: int


def features_folder(key: str) -> Path:
    return home() / "features" / key


def cached_features() -> list[CachedFeatures]:
    found = []
    for folder in sorted(features_folder("").glob("[!.]*/")):
        about = FeaturesAbout(data="unknown", backbone="unknown")
        with suppress(OSError, ValueError):
            about = FeaturesAbout.model_validate(read_json(folder / ABOUT))
        found.append(CachedFeatures(folder, about, disk_bytes(folder)))
    return found


def clear_features() -> None:
    """A run that is training keeps its own in memory."""
    for cached in cached_features():
        for folder in (cached.folder.parent, cached.folder):
            require_writable(folder)
        with suppress(OSError):  # a run is adding to it
            remove_folder(cached.folder)
