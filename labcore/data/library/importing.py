"""Adds a user's file, folder or upload to the library."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace as changed
from pathlib import Path
from typing import IO

from labcore.data.library import DatasetManifest, storing
from labcore.data.readers import folders, images, limits
from labcore.data.readers.formats import READERS, data_files, format_of, is_image_set
from labcore.data.readers.naming import split_named_in
from labcore.data.readers.raw import Progress, RawDataset, no_progress
from labcore.data.readers.tree import FileTree, TreeFile, folder_tree, zip_tree
from labcore.errors import UserError


def add_dataset(
    path: Path,
    name: str,
    *,
    label: str | None = None,
    size: int | None = None,
    replace: bool = False,
    origin: str | None = None,
    progress: Progress = no_progress,
) -> DatasetManifest:
    """Reads and stores a file or folder. `origin` is its name in the manifest."""
    storing.check_name(name, replace)
    limits.check_side(size)
    origin = origin or path.name or path.resolve().name
    with ExitStack() as opened:
        try:
            raw = _read(path, origin, label, size, progress, opened)
        except OSError as error:
            raise UserError(
                f"Cannot read {error.filename or origin} ({error.strerror or error}). Check the "
                "path and its permissions."
            ) from None
        return storing.store_dataset(name, raw, origin, replace=replace, progress=progress)


def _read(
    path: Path,
    origin: str,
    label: str | None,
    size: int | None,
    progress: Progress,
    opened: ExitStack,
) -> RawDataset:
    if path.is_dir():
        tree = folder_tree(path, origin)
    elif not path.is_file():
        raise UserError(f"There is no file or folder at {path}. Check the path.")
    elif (kind := format_of(path, origin)) == "zip":
        tree = opened.enter_context(zip_tree(path, origin))
    else:
        return _resized(READERS[kind]([path], label), origin, size)
    if is_image_set(tree):
        if label is not None:
            raise UserError(
                f"--label names a column or an array, but the classes of {origin} come from its "
                "folders. Leave it out."
            )
        return folders.read_images(tree, size=size, progress=progress)
    kind, files = data_files(tree)
    raw = READERS[kind](_on_disk(tree, files, opened), label)
    used = set(files)
    notes = folders.left_out_notes([file for file in tree.files if file not in used])
    return _resized(changed(raw, notes=[*raw.notes, *notes]), origin, size)


def _on_disk(tree: FileTree, files: list[TreeFile], opened: ExitStack) -> list[Path]:
    """Unpacks into a folder of the store that goes with `opened`, keeping only split folders."""
    if paths := [file.on_disk for file in files if file.on_disk]:
        return paths
    folder = opened.enter_context(storing.draft_folder())
    for file in files:
        split = split_named_in("".join(file.steps[-2:-1]), folder=True)
        path = folder / (split or "") / re.sub(r"[^\w.() -]", "_", file.steps[-1])[-60:].strip(". ")
        if path.exists():
            raise UserError(
                f"{tree.name} holds several files named {file.steps[-1]}. Rename them, or keep one."
            )
        try:
            path.parent.mkdir(exist_ok=True)
            with file.open() as packed, path.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
        except OSError as error:
            raise UserError(
                f"Cannot unpack {file.path} from {tree.name} into the store ({error.strerror}). "
                "Free some space."
            ) from None
        paths.append(path)
    return paths


def _resized(raw: RawDataset, origin: str, size: int | None) -> RawDataset:
    _, *sample = raw.parts["train"].x.shape
    if size is None or sample[1:] == [size, size]:
        return raw
    if len(sample) == 1:
        raise UserError(
            f"--size resizes images, but {origin} holds rows of {sample[0]:,} features. Leave it "
            "out."
        )
    parts = {
        split: changed(part, x=images.ResizedRows(part.x, size))
        for split, part in raw.parts.items()
    }
    note = images.resizing_note(f"{sample[1]}×{sample[2]}", size)
    return changed(raw, parts=parts, notes=[*raw.notes, note])


@contextmanager
def saved_uploads(files: Sequence[tuple[str, IO[bytes]]]) -> Iterator[Path]:
    """Saves a browser's files under their relative paths, and gives the one file or the folder."""
    with storing.draft_folder() as draft:
        root = draft / "upload"
        paths = [_save(root, name, content) for name, content in files]
        yield paths[0] if len(paths) == 1 else root


def _save(root: Path, name: str, content: IO[bytes]) -> Path:
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
    path = root.joinpath(*parts)
    try:
        if not parts or not path.resolve().is_relative_to(root.resolve()):
            raise ValueError("it leads out of the upload")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            content.seek(0)
            shutil.copyfileobj(content, file)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise UserError(f"Cannot save {name} ({cause}). Rename it, or upload a zip.") from None
    return path
