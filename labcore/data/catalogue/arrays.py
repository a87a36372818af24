"""The benchmarks that are published as arrays: MNIST, Fashion-MNIST and the two CIFARs."""

import gzip
import hashlib
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from labcore.data.catalogue.benchmark import Benchmark, RemoteFile, broken, read_lines
from labcore.data.readers.idx import open_decompressed
from labcore.data.readers.raw import RawDataset, RawSplit
from labcore.errors import UserError

MNIST_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
# Of the files once decompressed: Debian compresses them anew, so torchvision's sums fail there.
CONTENT_MD5 = {
    "mnist": (
        "6bbc9ace898e44ae57da46a324031adb",
        "a25bea736e30d166cdddb491f175f624",
        "2646ac647ad5339dbf082846283269ea",
        "27ae3e4e09519cfbb04c329615203637",
    ),
    "fashion-mnist": (
        "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "9018921c3c673c538a1fc5bad174d6f9",
        "8181f5470baa50b63fa0f6fddb340f0a",
        "15d484375f8d13e6eb1aabb0c3f46965",
    ),
}
_IMAGES_HEADER, _LABELS_HEADER = 16, 8
_LARGEST_FILE = _IMAGES_HEADER + 60_000 * 28 * 28
_CIFAR_PIXELS = 3 * 32 * 32


def _torchvision(name: str) -> Any:
    """Torchvision's class for a data set, which has its addresses and checksums."""
    from torchvision import datasets

    return getattr(datasets, name)


def _mnist_paths(folder: Path) -> list[Path]:
    """The paths of those among `MNIST_FILES` that are there. Some copies spell `-idx` as `.idx`."""
    paths = []
    for file in MNIST_FILES:
        spellings = (f"{file}.gz", file, file.replace("-idx", ".idx"))
        paths += [folder / name for name in spellings if (folder / name).is_file()][:1]
    return paths


def _holds_mnist(folder: Path) -> bool:
    return len(_mnist_paths(folder)) == len(MNIST_FILES)


def _read_mnist(name: str, folder: Path, side: int) -> RawDataset:
    contents = [
        _checked_content(name, path, md5)
        for path, md5 in zip(_mnist_paths(folder), CONTENT_MD5[name], strict=True)
    ]
    train, test = (
        RawSplit(
            np.frombuffer(images, np.uint8, offset=_IMAGES_HEADER).reshape(-1, 1, side, side),
            np.frombuffer(labels, np.uint8, offset=_LABELS_HEADER).astype(np.int64),
        )
        for images, labels in (contents[:2], contents[2:])
    )
    names = "0123456789" if name == "mnist" else _torchvision("FashionMNIST").classes
    return RawDataset(list(names), {"train": train, "test": test})


def _checked_content(name: str, path: Path, md5: str) -> bytes:
    """A file's content, whose checksum alone tells MNIST from Fashion-MNIST."""
    try:
        with open_decompressed(path) as stream:
            content = stream.read(_LARGEST_FILE + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        content = b""
    found = hashlib.md5(content, usedforsecurity=False).hexdigest()
    if found == md5:
        return content
    for other, sums in CONTENT_MD5.items():
        if other != name and found in sums:
            raise UserError(
                f"{path} belongs to {other}, not to {name}: the two use the same file names. Give "
                f"the files of {name}, or get {other}."
            )
    raise UserError(
        f"{path} is damaged or not of {name}: its checksum is not the published one. Delete it "
        "and fetch it again, or add it as your own data (`flatlab data add`)."
    )


def _mnist_downloads(torchvision_name: str) -> list[RemoteFile]:
    published = _torchvision(torchvision_name)
    return [
        RemoteFile(file, [mirror + file for mirror in published.mirrors], md5)
        for file, md5 in published.resources
    ]


_MNIST_LAYOUT = "The four IDX files (train-images-idx3-ubyte and so on), gzipped or not, from"

MNIST = Benchmark(
    name="mnist",
    label="MNIST",
    description="Ten handwritten digits in 28×28 grey images: 60,000 to train and 10,000 to test.",
    citation="LeCun, Bottou, Bengio and Haffner 1998, Proceedings of the IEEE 86(11)",
    classes=10,
    layout=f"{_MNIST_LAYOUT} yann.lecun.com/exdb/mnist or torchvision's MNIST/raw folder.",
    side=28,
    holds=_holds_mnist,
    read=partial(_read_mnist, "mnist"),
    folders=("raw",),
    download_bytes=11_594_722,
    remote_files=partial(_mnist_downloads, "MNIST"),
)
FASHION_MNIST = Benchmark(
    name="fashion-mnist",
    label="Fashion-MNIST",
    description="Ten kinds of clothing in 28×28 grey images: 60,000 to train and 10,000 to test.",
    citation="Xiao, Rasul and Vollgraf 2017, arXiv:1708.07747",
    classes=10,
    layout=f"{_MNIST_LAYOUT} github.com/zalandoresearch/fashion-mnist or Debian's "
    "dataset-fashion-mnist.",
    side=28,
    holds=_holds_mnist,
    read=partial(_read_mnist, "fashion-mnist"),
    folders=("raw", "fashion"),
    system_folders=(Path("/usr/share/datasets/fashion-mnist"),),
    download_bytes=30_878_645,
    remote_files=partial(_mnist_downloads, "FashionMNIST"),
)


@dataclass(frozen=True)
class _Cifar:
    """Reads CIFAR-10 or CIFAR-100, in the publishers' Python or binary version."""

    classes: int
    train_batches: tuple[str, ...]
    test_batch: str
    names_file: str
    label_bytes: int
    """Before each image of the binary version. The last of them is the class."""

    def remote_files(self) -> list[RemoteFile]:
        published = _torchvision(f"CIFAR{self.classes}")
        return [RemoteFile(published.filename, [published.url], published.tgz_md5)]

    def holds(self, folder: Path) -> bool:
        return self._has_batches(folder, ".bin") or self._has_batches(folder, "")

    def _has_batches(self, folder: Path, suffix: str) -> bool:
        batches = (*self.train_batches, self.test_batch)
        return all((folder / f"{batch}{suffix}").is_file() for batch in batches)

    def read(self, folder: Path, side: int) -> RawDataset:
        if self._has_batches(folder, ".bin"):
            return self._read_binary(folder)
        return self._read_python(folder)

    def _read_python(self, folder: Path) -> RawDataset:
        """Loads the pickles through torchvision, which loads none whose checksum differs."""
        in_place = type("InPlace", (_torchvision(f"CIFAR{self.classes}"),), {"base_folder": ""})
        try:
            train, test = (in_place(folder, train=train) for train in (True, False))
        except RuntimeError:
            raise UserError(
                f"The files in {folder} are incomplete, or their checksums are not those of "
                f"CIFAR-{self.classes}, so they were not loaded. Delete them and fetch them again."
            ) from None
        parts = [
            RawSplit(split.data.transpose(0, 3, 1, 2), np.array(split.targets, np.int64))
            for split in (train, test)
        ]
        return RawDataset(list(train.classes), {"train": parts[0], "test": parts[1]})

    def _read_binary(self, folder: Path) -> RawDataset:
        names = [line for line in read_lines(folder / self.names_file) if line]
        parts = []
        for batches in (self.train_batches, (self.test_batch,)):
            records = np.concatenate(
                [self._records(folder / f"{batch}.bin", len(names)) for batch in batches]
            )
            images = records[:, self.label_bytes :].reshape(-1, 3, 32, 32)
            parts.append(RawSplit(images, records[:, self.label_bytes - 1].astype(np.int64)))
        counts = (len(parts[0].y), len(parts[1].y))
        note = "This copy has {:,} training and {:,} test images; CIFAR has 50,000 and 10,000."
        notes = [] if counts == (50_000, 10_000) else [note.format(*counts)]
        return RawDataset(names, {"train": parts[0], "test": parts[1]}, notes=notes)

    def _records(self, path: Path, classes: int) -> np.ndarray:
        width, size = self.label_bytes + _CIFAR_PIXELS, path.stat().st_size
        if not size or size % width:
            raise broken(path, f"is cut short: it is not made of whole records of {width:,} bytes")
        records = np.fromfile(path, np.uint8).reshape(-1, width)
        if records[:, self.label_bytes - 1].max() >= classes:
            raise broken(path, f"has a class beyond the {classes} that {self.names_file} names")
        return records


def _cifar(cifar: _Cifar, folders: tuple[str, str], download_bytes: int) -> Benchmark:
    archives = (f"cifar-{cifar.classes}-python.tar.gz", f"cifar-{cifar.classes}-binary.tar.gz")
    return Benchmark(
        name=f"cifar{cifar.classes}",
        label=f"CIFAR-{cifar.classes}",
        description=f"{cifar.classes} kinds of animals and things in 32×32 colour images: 50,000 "
        "to train and 10,000 to test.",
        citation="Krizhevsky 2009, Learning Multiple Layers of Features from Tiny Images",
        classes=cifar.classes,
        layout=f"{' or '.join(archives)} from cs.toronto.edu/~kriz/cifar.html, or the folder in "
        f"it ({' or '.join(folders)}).",
        side=32,
        holds=cifar.holds,
        read=cifar.read,
        folders=folders,
        archives=archives,
        download_bytes=download_bytes,
        remote_files=cifar.remote_files,
    )


CIFAR10 = _cifar(
    _Cifar(10, tuple(f"data_batch_{n}" for n in range(1, 6)), "test_batch", "batches.meta.txt", 1),
    ("cifar-10-batches-py", "cifar-10-batches-bin"),
    170_498_071,
)
CIFAR100 = _cifar(
    _Cifar(100, ("train",), "test", "fine_label_names.txt", 2),
    ("cifar-100-python", "cifar-100-binary"),
    169_001_437,
)
