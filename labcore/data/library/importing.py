"""Adds a user's file, folder or upload to the library, or shows what that would store."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace as changed
from pathlib import Path
from typing import IO, Any

from labcore.data.library import DatasetManifest, storing
from labcore.data.readers import folders, idx, images, limits, npz
from labcore.data.readers.formats import Format, data_files, format_of, is_image_set
from labcore.data.readers.listed_images import read_listed_images
from labcore.data.readers.naming import listed, split_named_in
from labcore.data.readers.options import FOR_TABLES, ImportOptions
from labcore.data.readers.raw import Progress, RawDataset, no_progress
from labcore.data.readers.tables.reading import read_tables
from labcore.data.readers.tree import FileTree, TreeFile, folder_tree, tar_tree, without, zip_tree
from labcore.errors import UserError


def add_dataset(
    path: Path,
    name: str,
    *,
    replace: bool = False,
    origin: str | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> DatasetManifest:
    """Reads and stores a file or folder. `origin` is its name in the manifest.

    `options` are those of `ImportOptions`.
    """
    storing.check_name(name, replace)
    origin, chosen = origin or origin_of(path), ImportOptions(**options)
    with reading(path, origin, chosen, progress) as raw:
        return storing.store_dataset(
            name, raw, origin, options=chosen.given(), replace=replace, progress=progress
        )


def origin_of(path: Path) -> str:
    return path.name or path.resolve().name


@contextmanager
def reading(
    path: Path, origin: str, options: ImportOptions, progress: Progress
) -> Iterator[RawDataset]:
    """Its samples can be decoded until the block ends."""
    limits.check_side(options.size)
    with opened(path, origin, progress) as source, ExitStack() as unpacked:
        if isinstance(source, FileTree):
            raw = _read_tree(without(source, options.ignore), options, progress, unpacked)
        else:
            options.refuse("ignore", because=f"{origin} is one file")
            raw = _read_files(source, [path], options, progress)
        ignored = [f"As asked, {listed([*options.ignore])} was left out."] * bool(options.ignore)
        yield _resized(changed(raw, notes=[*raw.notes, *ignored]), origin, options.size)


@contextmanager
def opened(path: Path, origin: str, progress: Progress) -> Iterator[FileTree | Format]:
    """The files of a folder or an archive, or else the format of a single file."""
    try:
        if path.is_dir():
            yield folder_tree(path, origin)
        elif not path.is_file():
            raise UserError(f"There is no file or folder at {path}. Check the path.")
        elif (kind := format_of(path, origin)) == "zip":
            with zip_tree(path, origin) as tree:
                yield tree
        elif kind == "tar":
            with storing.draft_folder() as scratch:
                yield tar_tree(path, origin, scratch, progress)
        else:
            yield kind
    except UserError:  # a read-only store's refusal is an OSError too
        raise
    except OSError as error:
        raise UserError(
            f"Cannot read {error.filename or origin} ({error.strerror or error}). Check the "
            "path and its permissions."
        ) from None


def _read_tree(
    tree: FileTree, options: ImportOptions, progress: Progress, unpacked: ExitStack
) -> RawDataset:
    if raw := read_listed_images(tree, options, progress):
        return raw
    if is_image_set(tree):
        options.refuse("label", *FOR_TABLES, because=f"the classes of {tree.name} are its folders")
        return folders.read_images(tree, size=options.size, progress=progress)
    kind, files = data_files(tree, options)
    raw = _read_files(kind, _on_disk(tree, files, unpacked), options, progress)
    used = set(files)
    notes = folders.left_out_notes([file for file in tree.files if file not in used])
    return changed(raw, notes=[*raw.notes, *notes])


def _read_files(
    kind: Format, paths: list[Path], options: ImportOptions, progress: Progress
) -> RawDataset:
    if kind == "table":
        return read_tables(paths, options, progress)
    options.refuse(*FOR_TABLES, because=f"{paths[0].name} is not a table")
    return (npz.read_npz if kind == "npz" else idx.read_idx)(paths, options.label)


def _on_disk(tree: FileTree, files: list[TreeFile], stack: ExitStack) -> list[Path]:
    """Unpacks into a folder of the store that goes with `stack`, keeping only split folders."""
    if paths := [file.on_disk for file in files if file.on_disk]:
        return paths
    folder = stack.enter_context(storing.draft_folder())
    for file in files:
        split = split_named_in("".join(file.steps[-2:-1]), folder=True)
        path = folder / (split or "") / re.sub(r"[^\w.() -]", "_", file.steps[-1])[-60:].strip(". ")
        if path.exists():
            raise UserError(
                f"{tree.name} holds several files named {file.steps[-1]}. Rename them, or leave "
                "out the others with --ignore."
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
