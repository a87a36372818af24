import dataclasses
import gzip
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import made_up_benchmarks as made_up
import numpy as np
import pytest
from torchvision import datasets

from labcore import registry
from labcore.data import library
from labcore.data.catalogue import obtain as catalogue
from labcore.data.catalogue.obtain import BENCHMARKS, needs_download, obtain
from labcore.data.dataset import load_dataset
from labcore.errors import UserError

DEBIAN = BENCHMARKS["fashion-mnist"].system_folders[0]


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setattr(catalogue, "download", lambda *_: pytest.fail("It tried to download"))


def test_the_catalogue_is_declared_without_torch():
    assert len(BENCHMARKS) == 10
    for name in BENCHMARKS:
        declared = registry.get("dataset", name)
        assert declared.order >= 10 and declared.citation and declared.description
    script = "import sys, labcore.data.catalogue.obtain; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_an_absent_benchmark_says_how_to_get_it():
    with pytest.raises(UserError, match=r"download of 170 MB.*`flatlab data get cifar10`"):
        load_dataset("cifar10")
    with pytest.raises(UserError, match="flatlab data get cub200 --from FOLDER"):
        load_dataset("cub200")
    assert needs_download("cifar10") and not needs_download("cub200")


@pytest.mark.parametrize("form", ["gzipped", "plain", "plain under its old name"])
def test_mnist_in_torchvisions_folder(tmp_path, monkeypatch, form):
    files, images = made_up.idx_files(monkeypatch, "mnist", 0)
    plain = {name.removesuffix(".gz"): gzip.decompress(content) for name, content in files.items()}
    if form != "gzipped":
        files = plain if form == "plain" else dict(zip(files, plain.values(), strict=True))
    made_up.write_all(tmp_path / "data" / "MNIST" / "raw", files)
    obtain("mnist", folder=tmp_path / "data")
    made_up.write_all(tmp_path / "data" / "MNIST" / "raw", plain)
    data, theirs = load_dataset("mnist"), datasets.MNIST(tmp_path / "data", train=False)
    assert np.array_equal(data.train.x[:, 0], images)
    assert np.array_equal(data.test.x[:, 0], theirs.data)
    assert np.array_equal(data.test.y, theirs.targets)


def test_mnist_and_fashion_mnist_are_told_apart(tmp_path, monkeypatch):
    digits, _ = made_up.idx_files(monkeypatch, "mnist", 0)
    made_up.idx_files(monkeypatch, "fashion-mnist", 1)
    folder = made_up.write_all(tmp_path / "idx", digits)
    with pytest.raises(UserError, match="belongs to mnist, not to fashion-mnist"):
        obtain("fashion-mnist", folder=folder)
    (folder / "t10k-images-idx3-ubyte.gz").write_bytes(digits["t10k-images-idx3-ubyte.gz"][:999])
    with pytest.raises(UserError, match=r"t10k-images-idx3-ubyte\.gz is damaged"):
        obtain("mnist", folder=folder)
    assert not library.manifests()


def test_workers_store_a_local_copy_once(tmp_path, monkeypatch):
    files, _ = made_up.idx_files(monkeypatch, "fashion-mnist", 1)
    folders = (made_up.write_all(tmp_path / "system", files),)
    entry = dataclasses.replace(BENCHMARKS["fashion-mnist"], system_folders=folders)
    monkeypatch.setitem(BENCHMARKS, entry.name, entry)
    assert not needs_download(entry.name)
    with ThreadPoolExecutor(4) as pool:
        opened = list(pool.map(catalogue.open_benchmark, [entry.name] * 4))
    assert len({data.fingerprint for data in opened}) == 1
    assert opened[0].class_names[-1] == "Ankle boot"
    assert obtain(entry.name) == library.manifest_of(entry.name)
    with pytest.raises(UserError, match="already exists"):
        obtain(entry.name, folder=folders[0])
    with pytest.raises(UserError, match="Leave out --size"):
        obtain(entry.name, size=32, replace=True)


@pytest.mark.skipif(not DEBIAN.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_debians_fashion_mnist():
    data = load_dataset("fashion-mnist")
    assert np.bincount(data.train.y).tolist() == [6000] * 10
    assert np.bincount(data.test.y).tolist() == [1000] * 10
    assert (*data.mean, *data.std) == pytest.approx((0.2860, 0.3530), abs=1e-4)
    with pytest.raises(UserError, match="belongs to fashion-mnist"):
        obtain("mnist", folder=DEBIAN)


def cifar_binary(root, classes):
    """Gives the records of the test batch."""
    rng = np.random.default_rng(0)
    tens = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    root.mkdir(parents=True)
    for batch in tens if classes == 10 else ["train", "test"]:
        fine = rng.permutation(classes)
        labels = [fine] if classes == 10 else [fine // 5, fine]
        records = np.column_stack([*labels, rng.integers(0, 256, (classes, 3072))]).astype(np.uint8)
        records.tofile(root / f"{batch}.bin")
    names = "".join(f"kind {n}\n" for n in range(classes)) + "\n"
    (root / ("batches.meta.txt" if classes == 10 else "fine_label_names.txt")).write_text(names)
    return records


@pytest.mark.parametrize(
    ("classes", "folder"), [(10, "cifar-10-batches-bin"), (100, "cifar-100-binary")]
)
def test_cifars_binary_version(tmp_path, classes, folder):
    records = cifar_binary(tmp_path / "data" / folder, classes)
    shutil.make_archive(tmp_path / f"cifar-{classes}-binary", "gztar", tmp_path / "data")
    manifest = obtain(f"cifar{classes}", folder=tmp_path)
    data = load_dataset(f"cifar{classes}")
    assert np.array_equal(data.test.y, records[:, -3073])
    # Planes of red, green and blue, each row by row.
    assert np.array_equal(data.test.x[:, 1, 2, 3], records[:, -3072:][:, 1024 + 2 * 32 + 3])
    assert len(data.class_names) == classes and "CIFAR has 50,000" in manifest.notes[0]
    with pytest.raises(UserError, match="does not hold"):
        obtain(f"cifar{110 - classes}", folder=tmp_path / "data" / folder)
    for batch in (tmp_path / "data" / folder).glob("test*.bin"):
        batch.write_bytes(batch.read_bytes()[:-1])
    with pytest.raises(UserError, match="is cut short"):
        obtain(f"cifar{classes}", folder=tmp_path / "data", replace=True)


def test_cifars_python_version_is_loaded_only_when_its_checksums_match(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3072), np.uint8)
    batch = {"data": pixels, "fine_labels": [1, 0]}
    contents = {"train": batch, "test": batch, "meta": {"fine_label_names": ["apple", "bear"]}}
    files = {name: pickle.dumps(content) for name, content in contents.items()}
    folder = made_up.write_all(tmp_path / "renamed", files)
    with monkeypatch.context() as patch:
        patch.setattr(pickle, "load", lambda *_, **__: pytest.fail("An unknown file was loaded"))
        with pytest.raises(UserError, match="checksums are not those of CIFAR-100"):
            obtain("cifar100", folder=folder)
    for split in ("train", "test"):
        monkeypatch.setattr(
            datasets.CIFAR100, f"{split}_list", [[split, made_up.md5(files[split])]]
        )
    monkeypatch.setitem(datasets.CIFAR100.meta, "md5", made_up.md5(files["meta"]))
    obtain("cifar100", folder=folder)
    data = load_dataset("cifar100")
    assert np.array_equal(data.train.x, pixels.reshape(2, 3, 32, 32))
    assert (data.class_names, data.test.y.tolist()) == (["apple", "bear"], [1, 0])
