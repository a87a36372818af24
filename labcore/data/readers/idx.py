"""IDX files, the format of MNIST and its relatives."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from labcore.data.readers import limits
from labcore.data.readers.labels import encode, labels_of_array
from labcore.data.readers.naming import SPLIT_WORDS, listed, split_named_in, words_of
from labcore.data.readers.raw import RawDataset, RawSplit, SplitName
from labcore.data.readers.samples import as_samples
from labcore.errors import UserError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_LABEL_WORDS = {"label", "labels", "target", "targets", "y"}
_SAMPLE_WORDS = {"image", "images", "data", "features", "x"}
_FORMAT_WORDS = re.compile(r"idx\d?|ubyte|\b(gz|int|float|double)\b", re.IGNORECASE)
Header = tuple[np.dtype, tuple[int, ...]]


def is_idx(path: Path) -> bool:
    try:
        _header_of(path)
    except UserError:
        return False
    return True


def read_idx(files: Sequence[Path], label: str | None = None) -> RawDataset:
    """Reads the files of one data set. Given one, it finds the others that lie beside it."""
    if label is not None:
        raise UserError(
            f"--label names a column or an array, but the classes of {files[0].name} come from "
            "its file of labels. Leave it out."
        )
    if len(files) == 1:
        family = _family_of(files[0])
        beside = (path for path in files[0].parent.glob("*") if not path.name.startswith("."))
        files = [
            files[0],
            *(path for path in beside if _family_of(path) == family and is_idx(path)),
        ]
    headers = {path: _header_of(path) for path in _without_duplicates(files)}
    size = sum(dtype.itemsize * math.prod(shape) for dtype, shape in headers.values())
    limits.check_in_memory(listed([path.name for path in headers]), size)
    pairs, unlabelled = _pair_up(headers)
    names, y = encode(
        {split: labels_of_array(_read(path), path.name) for split, (_, path) in pairs.items()}
    )
    x, notes = as_samples({str(path): _read(path) for path, _ in pairs.values()})
    if _family_of(files[0]).startswith("emnist") and all(one.ndim == 4 for one in x.values()):
        x = {where: images.swapaxes(2, 3) for where, images in x.items()}
        notes.append("EMNIST stores its images transposed, so they were set upright.")
    notes += [f"{path.name} has no labels, so it was left out." for path in unlabelled]
    parts = {split: RawSplit(x[str(path)], y[split]) for split, (path, _) in pairs.items()}
    return RawDataset(names, parts, notes=notes)


def _family_of(path: Path) -> str:
    """What the files of one data set have in common: `emnist-digits`, or nothing for MNIST."""
    telling = _LABEL_WORDS | _SAMPLE_WORDS
    return "-".join(w for w in _words_in(path) if w not in telling and not split_named_in(w))


def _words_in(path: Path) -> list[str]:
    return words_of(_FORMAT_WORDS.sub(" ", path.name))


def _without_duplicates(files: Sequence[Path]) -> list[Path]:
    """Of a .gz file and its unpacked twin keeps the .gz, whose checksum shows any damage."""
    packed_last = sorted(files, key=lambda path: path.suffix.lower() == ".gz")
    return sorted({(path.parent, *_words_in(path)): path for path in packed_last}.values())


def _pair_up(headers: dict[Path, Header]) -> tuple[dict[SplitName, tuple[Path, Path]], list[Path]]:
    """The file of samples and the file of labels of each split, and the unlabelled test files."""
    found: dict[tuple[SplitName, str], Path] = {}
    for path, (_, shape) in headers.items():
        role = "labels" if len(shape) == 1 or _LABEL_WORDS & {*_words_in(path)} else "images"
        split = split_named_in(path.name) or SPLIT_WORDS.get(path.parent.name.lower(), "train")
        if (rival := found.setdefault((split, role), path)) != path:
            raise UserError(
                f"Both {rival.name} and {path.name} could be the {split} {role}. Add one file of "
                "the data set that you mean, and the rest of it will be found."
            )
    pairs, unlabelled = {}, []
    for (split, role), path in found.items():
        other = "images" if role == "labels" else "labels"
        if (split, other) not in found:
            if split != "train" and role == "images" and ("train", "labels") in found:
                unlabelled.append(path)
                continue
            raise UserError(
                f"{path.name} has no readable file of {split} {other} beside it. Put both in one "
                "folder, named like train-images-idx3-ubyte and train-labels-idx1-ubyte."
            )
        pairs[split] = found[split, "images"], found[split, "labels"]
    for images, labels in pairs.values():
        samples, count = headers[images][1][0], headers[labels][1][0]
        if samples != count or count == 0:
            raise UserError(
                f"{images.name} has {samples:,} samples and {labels.name} {count:,} labels. Use "
                "files that belong together and are not empty."
            )
    return pairs, unlabelled


def open_decompressed(path: Path) -> BufferedIOBase:
    """Tells gzip by content, because browsers decompress a download and keep its name."""
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if packed else path.open("rb")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[BufferedIOBase, Header]]:
    """Gives the file at its first value, and the values' type and shape."""
    try:
        with open_decompressed(path) as file:
            zeros, code, axes = struct.unpack(">HBB", file.read(4))
            if zeros or code not in _TYPES or not 1 <= axes <= 4:
                raise OSError("it has no IDX header")
            yield file, (np.dtype(_TYPES[code]), struct.unpack(f">{axes}I", file.read(4 * axes)))
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise UserError(f"Cannot read {path.name}: {error}. Download or copy it again.") from None


def _header_of(path: Path) -> Header:
    with _opened(path) as (_, header):
        return header


def _read(path: Path) -> np.ndarray:
    with _opened(path) as (file, (dtype, shape)):
        size = dtype.itemsize * math.prod(shape)
        if isinstance(file, gzip.GzipFile):
            limits.check_expansion(path.name, path.stat().st_size, size)
        content = file.read(size + 1)
        if len(content) != size:
            raise OSError(f"its length does not fit the shape {shape} in its header")
    return np.frombuffer(content, dtype).reshape(shape)
