"""Stored analyses of a run, each keyed by a hash of the weights, samples and settings."""

import hashlib
import json
import re
import time
from pathlib import Path

from labcore.errors import UserError
from labcore.store.access import make_folder
from labcore.store.drafts import tidy
from labcore.store.files import read_json, to_json, write_bytes
from labcore.store.schema.analyses import VARIANT_KEYS, AnalysisRecord
from labcore.store.schema.base import Table

KEY = re.compile(r"[a-z][a-z0-9_-]{0,60}-[a-z0-9]{1,64}")


def result_key(kind: str, identity: Table) -> str:
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return f"{kind}-{digest[:24]}"


class Analyses:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, key: str, suffix: str) -> Path:
        """A key may have been read from a stranger's record, and must not lead elsewhere."""
        if not KEY.fullmatch(key):
            raise UserError(f"{key!r} is not the key of an analysis. Measure it again.")
        return self._folder / f"{key}{suffix}"

    def write(self, record: AnalysisRecord) -> None:
        """Stores it as the newest. One that is stored already does not need the disk for that."""
        path = self._path(record.key, ".json")
        try:
            self.prepare()
            # Not indented, which would give each of a confusion matrix's counts a line.
            write_bytes(path, to_json(record.to_table() | {"time": time.time()}).encode())
        except OSError:
            if (stored := self.read(record.key)) is None or stored.time != record.time:
                raise

    def prepare(self) -> None:
        """Makes the folder ready for a result, or raises ReadOnly."""
        make_folder(self._folder, parents=False)  # a deleted run must not come back
        tidy(self._folder)

    def read(self, key: str) -> AnalysisRecord | None:
        """None also for a damaged record: it can be measured again."""
        try:
            record = AnalysisRecord.model_validate(read_json(self._path(key, ".json")))
        except (OSError, ValueError):
            return None
        return record if record.key == key else None

    def tensor_path(self, key: str) -> Path:
        self.prepare()
        return self._path(key, ".safetensors")

    def records(self, kind: str) -> list[AnalysisRecord]:
        """Oldest first."""
        found = (self.read(path.stem) for path in self._folder.glob(f"{kind}-*.json"))
        of_kind = (record for record in found if record and record.kind == kind)
        return sorted(of_kind, key=lambda record: record.time)

    def latest(self, kind: str, like: Table | None = None) -> AnalysisRecord | None:
        """With `like`, a request, only a record of the same weights and the same variant."""
        complete = [record for record in self.records(kind) if record.complete]
        if like is not None:
            keys = ("task", *VARIANT_KEYS)
            complete = [r for r in complete if all(r.request.get(k) == like.get(k) for k in keys)]
        return complete[-1] if complete else None
