"""Writes a reader's data into the library, whole or not at all."""

import shutil
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from labcore.data import library
from labcore.data.dataset import CHUNK_BYTES, held_out, make_dataset
from labcore.data.library import DatasetManifest
from labcore.data.readers import limits
from labcore.data.readers.naming import listed
from labcore.data.readers.raw import Progress, RawDataset, RawSplit, no_progress
from labcore.errors import UserError
from labcore.signals import deferring_sigterm
from labcore.store import drafts
from labcore.store.access import ReadOnly
from labcore.store.files import move_folder, write_json
from labcore.store.schema.base import Table

TEST_SHARE = 0.2
Chosen = dict[str, tuple[RawSplit, np.ndarray]]
"""For each split to store, the reader's split that it comes from, and its rows there."""


def check_name(name: str, replace: bool) -> None:
    if not 0 < len(name) <= library.LONGEST_NAME or name != name.strip() or not name.isprintable():
        raise UserError(
            f"A data set's name must have 1 to {library.LONGEST_NAME} printable characters, and "
            "no space at either end."
        )
    if name == "fashion-mini":
        raise UserError(
            "'fashion-mini' is the data set that ships with Flatlab. Choose another name."
        )
    if not replace and name in library.names():
        raise UserError(
            f"A data set named '{name}' already exists. Choose another name, or replace it "
            "(--replace)."
        )


def store_dataset(
    name: str,
    raw: RawDataset,
    origin: str,
    *,
    own: bool = True,
    options: Table | None = None,
    replace: bool = False,
    progress: Progress = no_progress,
) -> DatasetManifest:
    """Splits and stores the data. `origin` names its file or folder; a benchmark is not `own`."""
    check_name(name, replace)
    chosen, notes = choose_splits(raw, origin)
    try:
        with draft_folder() as draft:
            _write_splits(draft, chosen, progress)
            splits = {split: library.read_split(draft, split) for split in chosen}
            dataset = make_dataset(
                raw.class_names, splits["train"], splits["test"], splits.get("validation")
            )
            manifest = DatasetManifest(
                name=name,
                own=own,
                origin=origin,
                classes=raw.class_names,
                domains=raw.domain_names,
                shape=list(dataset.shape),
                sizes={split: len(rows) for split, (_, rows) in chosen.items()},
                mean=dataset.mean,
                std=dataset.std,
                fingerprint=dataset.fingerprint,
                notes=[*raw.notes, *notes],
                options=options or {},
            )
            del splits, dataset  # Windows cannot rename a folder whose files are mapped
            write_json(draft / library.MANIFEST, manifest.model_dump())
            check_name(name, replace)
            _swap_in(draft, name)
    except ReadOnly:
        raise
    except OSError as error:
        raise UserError(
            f"Cannot store '{name}' in {library.folder()} ({error.strerror or error}). Free some "
            "space, or set FLATLAB_HOME to a folder you can write to."
        ) from None
    return manifest


def _check_raw(raw: RawDataset, origin: str) -> None:
    classes, shape = len(raw.class_names), raw.parts["train"].x.shape[1:]
    if not 2 <= classes <= limits.MOST_CLASSES:
        raise UserError(
            f"{origin} has {classes:,} {'class' if classes == 1 else 'classes'}, and a data set "
            f"needs 2 to {limits.MOST_CLASSES:,}. Check that the labels are the right ones."
        )
    limits.check_shape(origin, (sum(len(part.y) for part in raw.parts.values()), *shape))


def choose_splits(raw: RawDataset, origin: str) -> tuple[Chosen, list[str]]:
    """The rows of each split, of which `train` and `test` are sure to exist."""
    _check_raw(raw, origin)
    chosen: Chosen = {
        split: (part, np.arange(len(part.y))) for split, part in raw.parts.items() if len(part.y)
    }
    notes = []
    train = raw.parts["train"]
    if "test" not in chosen and "validation" in chosen:
        chosen["test"] = chosen.pop("validation")
        notes.append("There was no test split, so the validation split serves as the test split.")
    if "test" not in chosen and "train" in chosen:
        held = held_out(train.y, train.domain, TEST_SHARE)
        chosen = {"train": (train, np.flatnonzero(~held)), "test": (train, np.flatnonzero(held))}
        notes.append(
            f"There was no test split, so a stratified one was made: {TEST_SHARE:.0%} of each "
            f"class{' in each domain' if raw.domain_names else ''}, {held.sum():,} samples."
        )

    def lacking(split: str) -> list[str]:
        present = set(chosen[split][0].y[chosen[split][1]].tolist()) if split in chosen else set()
        return [name for label, name in enumerate(raw.class_names) if label not in present]

    if untrained := lacking("train"):
        raise UserError(
            f"In {origin}, no training sample has the class {listed(untrained, 3)}. Add some, or "
            "remove it from the other splits."
        )
    untested = lacking("test")
    if len(untested) == len(raw.class_names):
        raise UserError(
            f"Every class of {origin} has one sample, which leaves none to test on. Check that "
            "the labels are the right ones."
        )
    if untested:
        notes.append(f"No test sample has the class {listed(untested, 3)}.")
    return chosen, notes


def _write_splits(draft: Path, chosen: Chosen, progress: Progress) -> None:
    shape = chosen["train"][0].x.shape[1:]
    dtype = np.dtype(np.float32 if len(shape) == 1 else np.uint8)
    done, total = 0, sum(len(rows) for _, rows in chosen.values())
    needed, free = limits.stored_bytes((total, *shape)), shutil.disk_usage(draft).free
    if needed > free:
        raise OSError(f"it needs {limits.in_units(needed)}, and {limits.in_units(free)} are free")
    step = min(max(1, CHUNK_BYTES // limits.stored_bytes((1, *shape))), max(256, total // 100))
    for split, (part, rows) in chosen.items():
        with (draft / f"{split}-x.npy").open("wb") as file:
            header = {"descr": dtype.str, "fortran_order": False, "shape": (len(rows), *shape)}
            np.lib.format.write_array_header_1_0(file, header)
            for start in range(0, len(rows), step):
                chunk = part.x[rows[start : start + step]]
                file.write(chunk.astype(dtype, casting="equiv", copy=False).tobytes())
                done += len(chunk)
                progress("Storing", done, total)
        np.save(draft / f"{split}-y.npy", part.y[rows].astype(np.int64))
        if part.domain is not None:
            np.save(draft / f"{split}-domain.npy", part.domain[rows].astype(np.int64))


def draft_folder() -> AbstractContextManager[Path]:
    """A hidden folder to write in. One left by a killed import is removed by the next."""
    return drafts.draft_folder(library.folder(), "draft")


def _swap_in(draft: Path, name: str) -> None:
    place = library.folder_of(name)
    with drafts.draft(library.folder(), "deleted") as old, deferring_sigterm():
        if place.exists():
            with library.changing(name):
                move_folder(place, old)
        move_folder(draft, place)
