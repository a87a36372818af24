"""What makes listing a thousand runs quick: caches for their sizes and their configs."""

import json
import os
import re
import time
import tomllib
from contextlib import suppress
from functools import lru_cache

from labcore.store.schema.base import Table

# Some file systems keep times no finer than this.
_SETTLED_SECONDS = 2.0


def disk_bytes(folder: str | os.PathLike[str]) -> int:
    total = 0
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            try:
                status = entry.stat(follow_symlinks=False)
            except OSError:  # replaced meanwhile
                continue
            if not entry.is_dir(follow_symlinks=False):
                total += status.st_size
            elif time.time() - status.st_mtime > _SETTLED_SECONDS:
                total += _settled_bytes(entry.path, status.st_mtime_ns)
            else:
                total += disk_bytes(entry.path)
    return total


@lru_cache(maxsize=32_768)
def _settled_bytes(folder: str, modified: int) -> int:
    """Every file in a run's subfolders arrives by a rename, which changes the folder's time."""
    return disk_bytes(folder)


_BEFORE_TABLE = re.compile(r"(?<=\n\n)(?=\[)")


def parse_config(text: str) -> Table:
    """As `tomllib.loads`. Runs share most of their tables, so each is parsed once."""
    try:
        parts = [json.loads(_as_json(part)) for part in _BEFORE_TABLE.split(text)]
    except (ValueError, TypeError):  # cut within a value, or not for JSON to hold, or damaged
        return tomllib.loads(text)
    config = {key: value for part in parts for key, value in part.items()}
    return config if len(config) == sum(map(len, parts)) else tomllib.loads(text)


@lru_cache(maxsize=8192)
def _as_json(part: str) -> str:
    """Keyed on the text itself, so never stale; and kept as text, so every reader gets a copy."""
    return json.dumps(tomllib.loads(part))
