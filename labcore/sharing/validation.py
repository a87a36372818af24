"""Checks a stranger's zip, and each run that is unpacked from it, before any joins the store.

A run's files are held to the store's own schema. The checks written here are those that a lab's own
runs do not need.
"""

import json
import re
import shutil
import stat
import tomllib
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from labcore.errors import UserError
from labcore.sharing.packing import (
    ARCHIVE_FORMAT,
    ARCHIVE_MANIFEST,
    EVENTS,
    REQUIRED,
    ArchiveManifest,
)
from labcore.sharing.privacy import strings_in
from labcore.store import matrices
from labcore.store.run import RunFolder
from labcore.store.schema.analyses import AnalysisRecord
from labcore.store.schema.base import cause_of, check_format
from labcore.store.schema.events import EVENT_TYPES, Evaluation, Note, Probe
from labcore.store.schema.run import CheckpointHeader, ConfigOutline, Label, Manifest, State

MOST_FILES = 500_000
LARGEST_SMALL_FILE = 2**20
LARGEST_JSON = 128 * 2**20
LARGEST_LOG = 4 * 2**30
LONGEST_EVENT = 16 * 2**20
LONGEST_TEXT = 100_000
# Runs shrink by a factor of 2 to 10. Below the floor, any factor is harmless.
HIGHEST_RATIO, RATIO_FLOOR = 100, 64 * 2**20
SPARE_DISK = 64 * 2**20


def check_directory(entries: Collection[zipfile.ZipInfo]) -> None:
    """Refuses the whole zip for one bad entry in its directory."""
    if len(entries) > MOST_FILES:
        raise UserError(f"It has {len(entries):,} files, and the limit is {MOST_FILES:,}.")
    for entry in entries:
        _check_entry(entry)
    # Some file systems do not tell upper case from lower.
    for name, count in Counter(entry.filename.casefold() for entry in entries).items():
        if count > 1:
            raise UserError(f"It has {count} files named {name!r}.")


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


def check_size(name: str, entry: zipfile.ZipInfo) -> None:
    """Bounds the files that pages read whole. `name` is the entry's within its run."""
    if name.endswith(".safetensors"):
        return
    limit = LARGEST_LOG if name == EVENTS else LARGEST_JSON
    if name in ("config.toml", "label.json"):
        limit = LARGEST_SMALL_FILE
    if entry.file_size > limit:
        raise UserError(
            f"{entry.filename!r} has {entry.file_size:,} bytes, and the limit is {limit:,}."
        )


def check_room(sizes: list[int], packed_bytes: int, folder: Path) -> None:
    """Refuses files of these sizes if they would fill the disk of `folder`.

    The sizes that a zip declares can be trusted, because no more is ever read of an entry.
    """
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


def checked_manifest(content: bytes) -> ArchiveManifest:
    """Reads the archive's manifest. The format comes first, since another may have other keys."""
    with _reading(ARCHIVE_MANIFEST):
        table = _parse(content)
        found, version = table["format"], table.get("flatlab")
    check_format(found, f"The archive, from Flatlab {version},", ARCHIVE_FORMAT)
    with _reading(ARCHIVE_MANIFEST):
        _check_lengths(table)
        return ArchiveManifest.model_validate(table)


def checked_run(folder: Path) -> RunFolder:
    """Opens an unpacked run. A UserError's text is a clause that names the file at fault."""
    if lacking := [name for name in REQUIRED if not (folder / name).exists()]:
        raise UserError(f"it lacks {', '.join(lacking)}")
    with _reading("manifest.json"):
        found = _parse((folder / "manifest.json").read_bytes())["format"]
    check_format(found, "it")
    for name, model in (("manifest.json", Manifest), ("label.json", Label), ("state.json", State)):
        with _reading(name):
            table = _parse((folder / name).read_bytes())
            _check_lengths(table)
            model.model_validate(table)
    run = RunFolder(folder)
    with _reading("manifest.json"):
        if run.fork and not re.fullmatch(r"\w[\w .-]{0,199}", run.fork.parent):
            raise ValueError("the fork's parent must be the plain name of a folder")
    with _reading("config.toml"):
        _check_config(folder / "config.toml")
    log_bytes = _check_events(run.events_path, len(run.manifest.tasks))
    _check_events(folder / matrices.FILE, len(run.manifest.tasks))
    with _reading("state.json"):  # which must also fit the rows of its matrices
        State.model_validate(run.state().to_table())
    for path in sorted(folder.glob("checkpoints/*.json")):
        with _reading(f"checkpoints/{path.name}"):
            _check_header(path, log_bytes)
    for path in sorted(folder.glob("analysis/*.json")):
        with _reading(f"analysis/{path.name}"):
            _check_record(path)
    return run


def _check_config(path: Path) -> None:
    config = tomllib.loads(path.read_text("utf-8-sig"))
    from_json(json.dumps(config))  # TOML's dates and endless nesting are no part of an experiment
    ConfigOutline.model_validate(config)
    _check_lengths(config)
    # The names in [data] are only names, even if they look like paths.
    _refuse_network_paths({key: table for key, table in config.items() if key != "data"})


def _check_events(path: Path, tasks: int) -> int:
    """Gives the log's length. A line that is not JSON passes, since the log's reader skips it."""
    if not path.exists():
        return 0
    with path.open("rb") as file:
        for number, line in enumerate(iter(partial(file.readline, LONGEST_EVENT), b""), start=1):
            with _reading(f"line {number} of {path.name}"):
                if len(line) == LONGEST_EVENT:
                    raise ValueError(f"it is longer than {LONGEST_EVENT:,} bytes")
                try:
                    json.loads(line)
                except ValueError:
                    continue
                fields = _parse(line)
                if event_type := EVENT_TYPES.get(fields["type"]):  # else it is of a later release
                    event_type.model_validate(fields)
                if event_type is Evaluation and fields["task"] > tasks:
                    raise ValueError(f"it is of task {fields['task']}, and the run has {tasks}")
                if event_type in (Note, Probe):
                    _check_lengths(fields)
        return file.tell()


def _check_header(path: Path, log_bytes: int) -> None:
    table = _parse(path.read_bytes())
    # Resuming sets the log to this length, which could otherwise fill the disk.
    if CheckpointHeader.model_validate(table).events_offset > log_bytes:
        raise ValueError(f"it refers to more of {EVENTS} than there is")
    _refuse_network_paths(table)


def _check_record(path: Path) -> None:
    record = AnalysisRecord.model_validate(_parse(path.read_bytes()))
    if record.key != path.stem or record.kind != path.stem.rpartition("-")[0]:
        raise ValueError("its kind and key are not those of its name")
    _check_lengths(record.measured_on.text)


def _parse(content: bytes) -> Any:
    """Unlike the json module, refuses endless nesting, text that is not Unicode, and NaN."""
    value = from_json(content)
    json.dumps(value, allow_nan=False)  # this also finds a number that overflows, such as 1e999
    return value


def _check_lengths(value: Any) -> None:
    if any(len(text) > LONGEST_TEXT for text in strings_in(value)):
        raise ValueError(f"it holds a text of over {LONGEST_TEXT:,} characters")


def _refuse_network_paths(value: Any) -> None:
    """Windows signs in to the host of such a path as soon as anything asks if it is a folder."""
    for text in strings_in(value):
        if re.match(r"[\\/]{2}|[\\/]\?\?[\\/]", text):
            raise ValueError(f"it names the network path {text!r}")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it lacks the key {error}" if isinstance(error, KeyError) else cause_of(error)
        raise UserError(f"{name} is damaged ({cause[:200]})") from None
