"""What an import would store, and what there is to choose from, without storing anything."""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from labcore.data import library
from labcore.data.library.importing import opened, origin_of, reading
from labcore.data.library.storing import choose_splits
from labcore.data.readers.formats import companions_of
from labcore.data.readers.naming import split_named_in
from labcore.data.readers.options import ImportOptions
from labcore.data.readers.raw import Progress, no_progress
from labcore.data.readers.tables.frames import SheetError
from labcore.data.readers.tables.opening import is_table, open_table
from labcore.data.readers.tree import FileTree, file_at, without
from labcore.errors import UserError

_SAMPLES, _ROWS, _MOST_ENTRIES = 12, 4, 200


@dataclass(frozen=True)
class ImportPreview:
    """Its fields that a manifest has too mean the same."""

    name: str | None
    options: dict[str, Any]
    classes: list[str]
    domains: list[str]
    counts: dict[str, list[int]]
    """For each split, the samples of each class."""
    notes: list[str]
    feature_names: list[str]
    """Empty unless the samples are a table's features."""
    samples: np.ndarray
    """A few training samples as they would be stored, taken from each class in turn."""
    labels: list[str]

    @property
    def shape(self) -> list[int]:
        return list(self.samples.shape[1:])

    @property
    def sizes(self) -> dict[str, int]:
        return {split: sum(counts) for split, counts in self.counts.items()}

    def summary(self) -> dict[str, Any]:
        """What `flatlab data add --json` prints of a preview."""
        return library.summary(self) | {"features": self.feature_names, "counts": self.counts}


@dataclass(frozen=True)
class Outline:
    """What the options of an import can name."""

    entries: list[str] = field(default_factory=list)
    """Folders, and files other than images."""
    sheets: list[str] = field(default_factory=list)
    table: str = ""
    """The first table's name."""
    columns: list[str] = field(default_factory=list)
    """Its columns' names, or their numbers where a name would be unclear."""
    rows: list[list[str]] = field(default_factory=list)
    """Its first rows."""


def preview_dataset(
    path: Path,
    name: str | None = None,
    *,
    origin: str | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> ImportPreview:
    """Reads as `add_dataset` does, but decodes only the images that it shows."""
    origin, choices = origin or origin_of(path), ImportOptions(**options)
    with reading(path, origin, choices, progress) as raw:
        chosen, notes = choose_splits(raw, origin)
        classes = len(raw.class_names)
        counts = {
            split: np.bincount(part.y[rows], minlength=classes).tolist()
            for split, (part, rows) in chosen.items()
        }
        train, rows = chosen["train"]
        by_class = [rows[train.y[rows] == label] for label in range(min(classes, _SAMPLES))]
        turns = [
            row for turn in range(_SAMPLES) for one in by_class for row in one[turn : turn + 1]
        ]
        shown = np.array(turns[:_SAMPLES])
        labels = [raw.class_names[label] for label in train.y[shown]]
        return ImportPreview(
            name,
            choices.given(),
            raw.class_names,
            raw.domain_names,
            counts,
            [*raw.notes, *notes],
            raw.feature_names,
            train.x[shown],
            labels,
        )


def outline_of(path: Path, origin: str, options: ImportOptions) -> Outline:
    """Gives what it can even of data that an import refuses, so that the user can choose."""
    with opened(path, origin, no_progress) as source:
        entries: list[str] = []
        if isinstance(source, FileTree):
            others = [file.path for file in companions_of(source)]
            folders = {
                file.steps[:depth] for file in source.files for depth in range(1, len(file.steps))
            }
            by_depth = sorted(folders, key=lambda folder: (len(folder), folder))
            entries = [*others[:_MOST_ENTRIES], *map("/".join, by_depth[:_MOST_ENTRIES])]
            tables = list(filter(is_table, companions_of(without(source, options.ignore))))
        else:
            tables = [file_at(path)] if source == "table" else []
        tables.sort(key=lambda file: (split_named_in(file.path) != "train", -file.size))
        for file in tables[:_MOST_ENTRIES]:
            with suppress(UserError):
                try:
                    with open_table(file, file.path, options) as table:
                        rows = [cells for _, cells in islice(table.rows, _ROWS)]
                except SheetError as error:
                    return Outline(entries, error.sheets)
                names = table.names
                columns = [
                    name if name and names.count(name) == 1 else str(at)
                    for at, name in enumerate(names, 1)
                ]
                padded = [(row + [""] * table.width)[: table.width] for row in rows]
                return Outline(entries, list(table.sheets), file.path, columns, padded)
        return Outline(entries)
