"""A stranger's zip: what it holds, and taking runs out of it within bounds."""

import re
import shutil
import stat
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from labcore.errors import UserError
from labcore.sharing.members import ARCHIVE_MANIFEST, EVENTS, REQUIRED, is_clutter, is_member

MOST_FILES = 500_000
LARGEST_SMALL_FILE = 2**20
LARGEST_JSON = 128 * 2**20
LARGEST_LOG = 4 * 2**30
# Runs shrink by a factor of 2 to 10. Below the floor, any factor is harmless.
HIGHEST_RATIO, RATIO_FLOOR = 100, 64 * 2**20
SPARE_DISK = 64 * 2**20

Members = dict[str, zipfile.ZipInfo]


@dataclass(frozen=True)
class Contents:
    runs: dict[str, Members]
    """Each run's folder in the zip (empty at the top), and its files by name within it."""
    manifest: zipfile.ZipInfo | None
    strays: list[str]
    """Files that belong to no run."""


def read_contents(archive: zipfile.ZipFile) -> Contents:
    """From the zip's directory alone. One bad entry refuses the whole."""
    entries = archive.infolist()
    if len(entries) > MOST_FILES:
        raise UserError(f"It has {len(entries):,} files, and the limit is {MOST_FILES:,}.")
    for entry in entries:
        _check_entry(entry)
    # Some file systems do not tell upper case from lower.
    for name, count in Counter(entry.filename.casefold() for entry in entries).items():
        if count > 1:
            raise UserError(f"It has {count} files named {name!r}.")
    files = {e.filename: e for e in entries if not e.is_dir() and not is_clutter(e.filename)}
    runs: dict[str, Members] = {}
    for name in files:
        folder, _, last = name.rpartition("/")
        if last in ("state.json", "label.json"):
            runs[folder] = {}
    manifest, strays = None, []
    for name, entry in files.items():
        parts = name.split("/")
        splits = (("/".join(parts[:-depth]), "/".join(parts[-depth:])) for depth in (1, 2))
        if place := next((s for s in splits if s[0] in runs and is_member(s[1])), None):
            runs[place[0]][place[1]] = entry
            _check_size(place[1], entry)
        elif parts[-1] == ARCHIVE_MANIFEST and manifest is None:
            manifest = entry
            _check_size(ARCHIVE_MANIFEST, entry)
        else:
            strays.append(name)
    return Contents(runs, manifest, strays)


def _check_entry(entry: zipfile.ZipInfo) -> None:
    name = entry.orig_filename
    parts = name.removesuffix("/").split("/")
    if {"", ".."} & set(parts) or re.search(r"\\|\x00|(?:^|/)[A-Za-z]:", name):
        raise UserError(f"The name {name!r} is not a plain path within the zip.")
    if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        raise UserError(f"{name!r} is a link or a device, not a file.")
    if entry.flag_bits & 1:
        raise UserError(f"{name!r} is encrypted. Unpack the zip, and zip it without a password.")
    # With the other methods, Python inflates a block whole, whatever size the entry declares.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UserError(f"{name!r} is compressed by another method than the usual deflate.")


def _check_size(name: str, entry: zipfile.ZipInfo) -> None:
    """Of the files that pages read whole."""
    if name.endswith(".safetensors"):
        return
    limit = LARGEST_LOG if name == EVENTS else LARGEST_JSON
    if name in ("config.toml", "label.json"):
        limit = LARGEST_SMALL_FILE
    if entry.file_size > limit:
        raise UserError(
            f"{entry.filename!r} has {entry.file_size:,} bytes, and the limit is {limit:,}."
        )


def check_room(contents: Contents, packed_bytes: int, folder: Path) -> None:
    """The declared sizes can be trusted, because no more than that is ever read of an entry."""
    sizes = [entry.file_size for members in contents.runs.values() for entry in members.values()]
    if sum(sizes) > max(RATIO_FLOOR, HIGHEST_RATIO * packed_bytes):
        raise UserError(
            f"It would swell from {packed_bytes:,} to {sum(sizes):,} bytes, which no run does."
        )
    needed = sum(sizes) + 4096 * len(sizes) + SPARE_DISK
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"It needs {needed / 1e6:,.0f} MB, and the store's disk has {free / 1e6:,.0f} MB free. "
            "Free some space, or ask for an archive without checkpoints."
        )


def extract(archive: zipfile.ZipFile, members: Members, folder: Path) -> None:
    """No part of a written path comes from the zip but a name that `is_member` allowed."""
    if lacking := [name for name in REQUIRED if name not in members]:
        raise UserError(f"it lacks {', '.join(lacking)}")
    for name, entry in members.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with archive.open(entry) as source, (folder / name).open("xb") as target:
            shutil.copyfileobj(source, target, 2**20)
