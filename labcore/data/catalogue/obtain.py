"""Brings a benchmark into the store, and declares every benchmark as a data set."""

import dataclasses
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

from labcore.data import library
from labcore.data.catalogue import arrays, photos
from labcore.data.catalogue.archives import download, unpacked
from labcore.data.catalogue.benchmark import Benchmark
from labcore.data.dataset import Dataset
from labcore.data.library import DatasetManifest
from labcore.data.library.storing import check_name, store_dataset
from labcore.data.readers import limits
from labcore.data.readers.images import resizing_note
from labcore.data.readers.raw import Progress, RawDataset, no_progress
from labcore.errors import UserError, unknown
from labcore.registry import register
from labcore.store import locks

BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        arrays.MNIST,
        arrays.FASHION_MNIST,
        arrays.CIFAR10,
        arrays.CIFAR100,
        photos.TINY_IMAGENET,
        photos.IMAGENET100,
        photos.IMAGENET_R,
        photos.CUB200,
        photos.OMNIBENCHMARK,
        photos.DOMAINNET,
    )
}


def _benchmark_named(name: str) -> Benchmark:
    if name not in BENCHMARKS:
        raise unknown("benchmark", name, BENCHMARKS)
    return BENCHMARKS[name]


def needs_download(name: str) -> bool:
    """Whether storing it, with no folder given, takes a download. A stored copy does not count."""
    benchmark = _benchmark_named(name)
    with _reporting_failures(benchmark):
        return benchmark.download_bytes is not None and benchmark.find_local() is None


def is_absent(name: str) -> bool:
    """Whether it is a benchmark that cannot be opened until it is downloaded, or given a folder."""
    if name not in BENCHMARKS or name in library.names():
        return False
    with _reporting_failures(BENCHMARKS[name]):
        return BENCHMARKS[name].find_local() is None


def obtain(
    name: str,
    *,
    folder: Path | None = None,
    size: int | None = None,
    replace: bool = False,
    progress: Progress = no_progress,
) -> DatasetManifest:
    """Stores the benchmark from `folder`, else from a local copy, else from a download.

    Gives the manifest, which is that of the stored copy if there is one and nothing else is asked.
    """
    benchmark = _benchmark_named(name)
    side = _side(benchmark, size)
    with _reporting_failures(benchmark), _lock(benchmark):
        stored = library.manifests().get(name)
        asks_nothing_new = not replace and folder is None
        if asks_nothing_new and stored and not stored.own and size in (None, stored.shape[1]):
            return stored
        check_name(name, replace)
        found = _find_in(benchmark, folder) if folder else _find_or_download(benchmark, progress)
        return _store(benchmark, found, side, replace, progress)


def open_benchmark(name: str) -> Dataset:
    """Opens the stored benchmark. It stores a local copy first if need be, but never downloads."""
    if name not in library.names():
        benchmark = _benchmark_named(name)
        with _reporting_failures(benchmark), _lock(benchmark):
            if name not in library.names():  # Another worker may have stored it meanwhile
                if (found := benchmark.find_local()) is None:
                    raise _absent(benchmark)
                _store(benchmark, found, benchmark.side, replace=False, progress=no_progress)
    return library.open_stored(name)


def _side(benchmark: Benchmark, size: int | None) -> int:
    limits.check_side(size)
    if not benchmark.photos and size not in (None, benchmark.side):
        raise UserError(
            f"{benchmark.label} is stored as it is published, at {benchmark.side}×{benchmark.side}."
            " Leave out --size."
        )
    return size or benchmark.side


def _find_in(benchmark: Benchmark, given: Path) -> Path:
    given = given.expanduser().resolve()
    if not given.exists():
        raise UserError(f"{given} does not exist. Check the path.")
    found = given if given.is_file() else benchmark.find(given)
    if found is None:
        raise _not_in(benchmark, given)
    return found


def _find_or_download(benchmark: Benchmark, progress: Progress) -> Path:
    found = benchmark.find_local()
    if found is None and benchmark.download_bytes is not None:
        download(benchmark, progress)
        found = benchmark.find_local()
    if found is None:
        raise _absent(benchmark)
    return found


def _store(
    benchmark: Benchmark, found: Path, side: int, replace: bool, progress: Progress
) -> DatasetManifest:
    with ExitStack() as stack:
        root: Path | None = found
        if found.is_file():
            scratch = stack.enter_context(unpacked(found, benchmark.downloads.parent, progress))
            root = benchmark.find_unpacked(scratch)
        if root is None:
            raise _not_in(benchmark, found)
        try:
            raw = _with_notes(benchmark, benchmark.read(root, side), side)
            return store_dataset(
                benchmark.name, raw, str(found), own=False, replace=replace, progress=progress
            )
        except UserError as error:
            # The unpacked files are gone by the time anyone reads this.
            raise UserError(str(error).replace(str(root), str(found))) from None


def _with_notes(benchmark: Benchmark, raw: RawDataset, side: int) -> RawDataset:
    notes = list(raw.notes)
    if (count := len(raw.class_names)) != benchmark.classes:
        notes.append(
            f"This copy has {count:,} classes and {benchmark.label} has {benchmark.classes}, so "
            "results on it do not compare with published ones."
        )
    if benchmark.photos:
        notes.append(resizing_note("many sizes", side))
    return dataclasses.replace(raw, notes=notes)


def _absent(benchmark: Benchmark) -> UserError:
    if benchmark.download_bytes is None:
        return UserError(
            f"{benchmark.label} is not stored, and Flatlab does not download it. Run `flatlab "
            f"data get {benchmark.name} --from FOLDER`, or use the Data page. Expected: "
            f"{benchmark.layout}"
        )
    return UserError(
        f"{benchmark.label} is not stored yet, and takes a download of "
        f"{limits.in_units(benchmark.download_bytes)}. Run `flatlab data get {benchmark.name}`, "
        "or use the Data page."
    )


def _not_in(benchmark: Benchmark, path: Path) -> UserError:
    return UserError(f"{path} does not hold {benchmark.label}. Expected: {benchmark.layout}")


def _lock(benchmark: Benchmark) -> AbstractContextManager[None]:
    benchmark.downloads.parent.mkdir(parents=True, exist_ok=True)
    return locks.holding(benchmark.downloads.with_name(f".{benchmark.name}.lock"))


@contextmanager
def _reporting_failures(benchmark: Benchmark) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot get {benchmark.label} ({error}). Check that its files can be read, and that "
            "FLATLAB_HOME is a folder you can write to."
        ) from None


for _order, _benchmark in enumerate(BENCHMARKS.values(), 10):
    register(
        "dataset",
        _benchmark.name,
        label=_benchmark.label,
        description=_benchmark.description,
        citation=_benchmark.citation,
        order=_order,
    )(partial(open_benchmark, _benchmark.name))
