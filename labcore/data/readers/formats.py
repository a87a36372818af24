"""Tells which reader a file calls for, and which files of a folder hold its data."""

import re
import tarfile
import zipfile
import zlib
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import Literal

from labcore.data.readers import folders, idx, images
from labcore.data.readers.folders import ACCEPTED
from labcore.data.readers.naming import listed, split_named_in
from labcore.data.readers.options import ImportOptions
from labcore.data.readers.tables import opening
from labcore.data.readers.tables.columns import label_column
from labcore.data.readers.tables.reading import SHARD
from labcore.data.readers.tree import FileTree, TreeFile
from labcore.errors import UserError

Format = Literal["npz", "idx", "table"]

_DOCUMENT = re.compile(
    r"read.?me|licen[cs]e|copying|citation|changelog|sample.?submission", re.IGNORECASE
)
_TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_MOST_DATA_FILES = 1000
_MOST_FIGURES = 20
_AS_NPZ = "Save the arrays with numpy.savez('data.npz', x=samples, y=labels) and add that."
_ADVICE = {
    ".xlsb .xls .ods .numbers": "is a workbook of a kind that is not read. Save it as .xlsx or CSV "
    "and add that.",
    ".bz2 .xz .zst .7z .rar": "is packed, but not as a zip, tar or gzip. Unpack it and add the "
    "result.",
    ".pkl .pickle .p .pt .pth .joblib": "is a pickle, which is never opened because it can run "
    f"code. {_AS_NPZ}",
    ".npy": f"is one array, without labels. {_AS_NPZ}",
    ".h5 .hdf5 .mat .safetensors .tfrecord": f"is in a format that is not read. {_AS_NPZ}",
    ".feather .arrow .json .jsonl .arff": "is in a format that is not read. Save the "
    "table as CSV or Parquet and add that.",
    " ".join(images.SUFFIXES | images.UNSUPPORTED_SUFFIXES): "is one image. Add the folder or zip "
    f"that holds them all. {ACCEPTED}",
}
# CIFAR's batches are pickles without a suffix.
_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


def format_of(path: Path, origin: str) -> Format | Literal["zip", "tar"]:
    """Goes by content and then by name, and advises on a format that is not read."""
    with path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise UserError(f"{origin} is empty. Save it or download it again.")
    if idx.is_idx(path):
        return "idx"
    suffix = ".pkl" if start.startswith(_PICKLE_STARTS) else path.suffix.lower()
    if path.name.lower().endswith(_TAR_SUFFIXES) or (suffix in ("", ".gz") and _is_tar(path)):
        return "tar"
    if advice := advice_on(suffix):
        raise UserError(f"{origin} {advice}")
    if suffix in opening.WORKBOOK_SUFFIXES:
        return "table"
    if suffix == ".npz":
        return "npz"
    if suffix == ".zip" or start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "npz" if _holds_only_arrays(path) else "zip"
    return "idx" if _named_like_idx(path.name) else "table"


def is_image_set(tree: FileTree) -> bool:
    """Whether images are the data. A few loose ones beside data files are only figures."""
    found = [file.steps[:-1] for file in tree.files if file.suffix in images.SUFFIXES]
    has_data = any(
        (opening.is_table(file) and file.suffix != ".txt")
        or file.suffix == ".npz"
        or _named_like_idx(file.steps[-1])
        for file in tree.files
    )
    in_classes = any(count > 1 for count in Counter(map(len, set(found))).values())
    return bool(found) and (not has_data or in_classes or len(found) > _MOST_FIGURES)


def companions_of(tree: FileTree) -> list[TreeFile]:
    """The files that may hold data or labels: no images, documents or second copies of a table."""
    files = [
        file
        for file in tree.files
        if file.suffix not in images.SUFFIXES and not _DOCUMENT.match(file.steps[-1])
    ]
    best: dict[str, TreeFile] = {}
    for file in sorted(filter(opening.is_table, files), key=_rank):
        if file.suffix != ".txt":  # which may describe its namesake
            best.setdefault(opening.table_name(file), file)
    unpacked = {f"{file.path}.gz" for file in files}
    return [
        file
        for file in files
        if file.suffix in opening.TEXT_SUFFIXES
        or not opening.is_table(file)
        or (best[opening.table_name(file)] == file and file.path not in unpacked)
    ]


def data_files(tree: FileTree, options: ImportOptions) -> tuple[Format, list[TreeFile]]:
    """The format and files of the one data set in a tree that is not a set of images."""
    files = companions_of(tree)
    kinds: dict[Format, list[TreeFile]] = {
        "idx": [file for file in files if _named_like_idx(file.steps[-1])],
        "npz": [file for file in files if file.suffix == ".npz"],
    }
    tables = list(filter(opening.is_table, files))
    if kinds["idx"] or kinds["npz"]:  # beside these, the rest is a list of names or the like
        tables = [file for file in tables if _rank(file) == 0]
    kinds["table"] = _data_tables(tables, options)
    found = [file for some in kinds.values() for file in some]
    if not found:
        folders.refuse_unsupported(tree.name, files)
        for file in files:
            if advice := advice_on(file.suffix):
                raise UserError(f"{file.path} in {tree.name} {advice}")
        only = f", only {listed([file.path for file in tree.files])}" if tree.files else ""
        raise UserError(
            f"{tree.name} holds no images, tables, .npz or IDX files{only}. Unpack any archive "
            f"inside it. {ACCEPTED}"
        )
    kind = next(kind for kind, some in kinds.items() if some)
    if (
        not (kind == "idx" or _belong_together(found))
        or found != kinds[kind]
        or len(found) > _MOST_DATA_FILES
    ):
        raise UserError(
            f"{tree.name} holds several data files: {listed([file.path for file in found])}. Add "
            "the one that you mean, leave out the others with --ignore, or name them train, test "
            "and val."
        )
    return kind, found


def _rank(file: TreeFile) -> int:
    """Among tables of several formats, the lowest is likeliest to be the data and not about it."""
    if file.suffix in opening.TEXT_SUFFIXES:
        return 2 if file.suffix == ".txt" else 0
    return 3 if file.suffix in opening.WORKBOOK_SUFFIXES else 1


def _data_tables(tables: list[TreeFile], options: ImportOptions) -> list[TreeFile]:
    """Those named for splits, or else those of the first format in which one has labels."""

    def has_labels(file: TreeFile) -> bool:
        try:
            with opening.open_table(file, file.path, options) as table:
                label_column(table, options.label)
        except UserError:
            return False
        return True

    by_split = _by_split(tables)
    if "train" in map(_split_of, by_split):
        in_text = {_split_of(file) for file in by_split if _rank(file) in (0, 2)}
        return [f for f in by_split if _rank(f) in (0, 2) or _split_of(f) not in in_text]
    tables = [file for file in tables if file not in by_split or has_labels(file)] or tables
    groups = [some for rank in range(4) if (some := [f for f in tables if _rank(f) == rank])]
    if len(groups) > 1:
        groups.sort(key=lambda group: not any(map(has_labels, group)))
    return groups[0] if groups else []


def _belong_together(files: list[TreeFile]) -> bool:
    """Shards of one split lie in one folder. In several, they are versions of the data."""
    if all(SHARD.fullmatch(file.steps[-1]) for file in files):
        if len({(file.steps[:-1], re.sub(r"\d.*", "", file.steps[-1])) for file in files}) == 1:
            return True
        homes = {(file.steps[:-1], _split_of(file)) for file in files}
        if len(homes) > len({split for _, split in homes}):
            return False
    return len(files) == 1 or files == _by_split(files)


def _split_of(file: TreeFile) -> str | None:
    return split_named_in(file.steps[-1]) or split_named_in("".join(file.steps[-2:-1]), folder=True)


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
    return ("idx" in name or "ubyte" in name) and not name.endswith((*opening.SUFFIXES, ".npz"))


def advice_on(suffix: str) -> str | None:
    return next((text for suffixes, text in _ADVICE.items() if suffix in suffixes.split()), None)


def _is_tar(path: Path) -> bool:
    try:
        return tarfile.is_tarfile(path)
    except (EOFError, zlib.error):  # the table's reader says that it is damaged
        return False


def _holds_only_arrays(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {PurePosixPath(name).suffix for name in archive.namelist()} == {".npy"}
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return False
