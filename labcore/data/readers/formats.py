"""Tells which reader a file calls for, and which files of a folder hold its data."""

import re
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Literal

from labcore.data.readers import folders, idx, images, npz, tables
from labcore.data.readers.folders import ACCEPTED
from labcore.data.readers.naming import listed, split_named_in
from labcore.data.readers.raw import RawDataset
from labcore.data.readers.tree import FileTree, TreeFile
from labcore.errors import UserError

Format = Literal["npz", "idx", "table"]
READERS: dict[Format, Callable[[Sequence[Path], str | None], RawDataset]] = {
    "npz": npz.read_npz,
    "idx": idx.read_idx,
    "table": tables.read_tables,
}
"""Each gets the files of one data set, and the user's choice of labels."""

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat")
_DOCUMENT = re.compile(r"read.?me|licen[cs]e|copying|citation|changelog", re.IGNORECASE)
_MOST_DATA_FILES = 100
_MOST_FIGURES = 20
_AS_NPZ = "Save the arrays with numpy.savez('data.npz', x=samples, y=labels) and add that."
_ADVICE = {
    ".xlsx .xlsm .xlsb .xls .ods .numbers": "is a workbook. Save its sheet as CSV and add that.",
    ".tar .tgz .gz .bz2 .xz .zst .7z .rar": "is packed, but not as a zip. Unpack it and add the "
    "result.",
    ".pkl .pickle .p .pt .pth .joblib": "is a pickle, which is never opened because it can run "
    f"code. {_AS_NPZ}",
    ".npy": f"is one array, without labels. {_AS_NPZ}",
    ".h5 .hdf5 .mat .safetensors .tfrecord": f"is in a format that is not read. {_AS_NPZ}",
    ".parquet .feather .arrow .json .jsonl .arff": "is in a format that is not read. Save the "
    "table as CSV and add that.",
    " ".join(images.SUFFIXES | images.UNSUPPORTED_SUFFIXES): "is one image. Add the folder or zip "
    f"that holds them all. {ACCEPTED}",
}
# CIFAR's batches are pickles without a suffix.
_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


def format_of(path: Path, origin: str) -> Format | Literal["zip"]:
    """Goes by content and then by name, and advises on a format that is not read."""
    with path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise UserError(f"{origin} is empty. Save it or download it again.")
    if idx.is_idx(path):
        return "idx"
    suffix = ".pkl" if start.startswith(_PICKLE_STARTS) else path.suffix.lower()
    if advice := _advice_on(suffix):
        raise UserError(f"{origin} {advice}")
    if suffix == ".npz":
        return "npz"
    if suffix == ".zip" or start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "npz" if _holds_only_arrays(path) else "zip"
    return "idx" if _named_like_idx(path.name) else "table"


def is_image_set(tree: FileTree) -> bool:
    """Whether images are the data. A few loose ones beside data files are only figures."""
    found = [file.steps[:-1] for file in tree.files if file.suffix in images.SUFFIXES]
    has_data = any(
        file.suffix in {".npz", *_TABLE_SUFFIXES} - {".txt"} or _named_like_idx(file.steps[-1])
        for file in tree.files
    )
    in_classes = any(count > 1 for count in Counter(map(len, set(found))).values())
    return bool(found) and (not has_data or in_classes or len(found) > _MOST_FIGURES)


def data_files(tree: FileTree) -> tuple[Format, list[TreeFile]]:
    """The format and files of the one data set in a folder or zip that is not a set of images."""
    files = [file for file in tree.files if not _DOCUMENT.match(file.steps[-1])]
    texts = [file for file in files if file.suffix in _TABLE_SUFFIXES]
    by_split = _by_split(texts)
    kinds: dict[Format, list[TreeFile]] = {
        "idx": [file for file in files if _named_like_idx(file.steps[-1])],
        "npz": [file for file in files if file.suffix == ".npz"],
        "table": by_split or [file for file in texts if file.suffix != ".txt"] or texts,
    }
    if kinds["idx"] or kinds["npz"]:  # beside these, a text file is a list of names or the like
        kinds["table"] = [file for file in kinds["table"] if file.suffix != ".txt"]
    found = [file for some in kinds.values() for file in some]
    if not found:
        folders.refuse_unsupported(tree.name, files)
        for file in files:
            if advice := _advice_on(file.suffix):
                raise UserError(f"{file.path} in {tree.name} {advice}")
        only = f", only {listed([file.path for file in tree.files])}" if tree.files else ""
        raise UserError(
            f"{tree.name} holds no images, tables, .npz or IDX files{only}. Unpack any archive "
            f"inside it. {ACCEPTED}"
        )
    kind = next(kind for kind, some in kinds.items() if some)
    belong_together = len(found) == 1 or kind == "idx" or found == _by_split(found)
    if not belong_together or found != kinds[kind] or len(found) > _MOST_DATA_FILES:
        raise UserError(
            f"{tree.name} holds several data files: {listed([file.path for file in found])}. Add "
            "the one that you mean, or name them train, test and val."
        )
    return kind, found


def _by_split(files: list[TreeFile]) -> list[TreeFile]:
    """Those that their own names assign to a split, or their folders' names if those differ."""
    homes = {file: split_named_in("".join(file.steps[-2:-1]), folder=True) for file in files}
    sorted_in = len(set(homes.values()) - {None}) > 1
    only_txt = all(file.suffix == ".txt" for file in files)
    return [
        file
        for file in files
        if split_named_in(file.steps[-1])
        or (sorted_in and homes[file] and (only_txt or file.suffix != ".txt"))
    ]


def _named_like_idx(name: str) -> bool:
    name = name.lower()
    return ("idx" in name or "ubyte" in name) and not name.endswith((*_TABLE_SUFFIXES, ".npz"))


def _advice_on(suffix: str) -> str | None:
    return next((text for suffixes, text in _ADVICE.items() if suffix in suffixes.split()), None)


def _holds_only_arrays(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {PurePosixPath(name).suffix for name in archive.namelist()} == {".npy"}
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return False
