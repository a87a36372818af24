import gzip
import io
import struct

import numpy as np
import pytest
from image_files import noise, pictures, write_folder, write_zip

from labcore.data import library
from labcore.data.library.importing import add_dataset
from labcore.errors import UserError

X, Y = noise(0, 10, 8, 8), np.arange(10, dtype=np.uint8) % 2
TABLE = b"a,b,label\n" + b"".join(b"%d,0.5,%d\n" % (row, row % 2) for row in range(10))


def npz(count=10):
    buffer = io.BytesIO()
    np.savez(buffer, x=X[:count], y=Y[:count])
    return buffer.getvalue()


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


IDX = {"train-images-idx3-ubyte.gz": gzip.compress(idx(X)), "train-labels-idx1-ubyte": idx(Y)}


def stored():
    return sorted(path.name for path in library.folder().glob("*"))


@pytest.mark.parametrize(
    ("files", "shape"),
    [
        ({"own.npz": npz()}, [1, 8, 8]),
        (IDX, [1, 8, 8]),
        ({"own.CSV": TABLE}, [2]),
        ({"own.txt": TABLE}, [2]),
    ],
)
def test_a_file_its_folder_and_a_zip_of_it_agree(tmp_path, files, shape):
    wrapped = {f"data/{name}": content for name, content in files.items()} | {"README.txt": b"Hi"}
    folder = write_folder(tmp_path / "own", wrapped)
    paths = [folder / next(iter(wrapped)), folder, write_zip(tmp_path / "own.zip", wrapped)]
    manifests = [add_dataset(path, name) for path, name in zip(paths, "abc", strict=True)]
    assert [manifest.shape for manifest in manifests] == [shape] * 3
    assert len({manifest.fingerprint for manifest in manifests}) == 1
    assert stored() == ["a", "b", "c"]


def test_tables_named_after_splits(tmp_path):
    files = {"train.csv": TABLE, "test.csv": TABLE, "sample_submission.csv": b"id\n1\n"}
    manifest = add_dataset(write_zip(tmp_path / "own.zip", files), "own")
    assert manifest.sizes == {"train": 10, "test": 10}
    assert "sample_submission.csv" in manifest.notes[-1]


@pytest.mark.parametrize("write", [write_zip, write_folder])
@pytest.mark.parametrize(
    "names",
    [
        "train.csv testset.csv",
        "traindata.csv eval.csv",
        "SemEval_train.csv hold_out.csv",
        "train/data.csv test/data.csv",
        "train.npz test.npz",
        "all/Training/x.npz all/test_set/x.npz",
    ],
)
def test_a_file_for_each_split_beside_a_plot(tmp_path, write, names):
    contents = (npz(), npz(4)) if "npz" in names else (TABLE, b"\n".join(TABLE.split()[:5]))
    files = dict(zip(names.split(), contents, strict=True))
    files["plot.png"] = pictures("a")["a/0.png"]
    manifest = add_dataset(write(tmp_path / "own", files), "own")
    assert (manifest.sizes["train"], manifest.sizes["test"]) == (10, 4)
    assert "plot.png" in " ".join(manifest.notes)


def test_content_decides_without_a_suffix(tmp_path):
    write_folder(tmp_path, {"arrays": npz()})
    write_zip(tmp_path / "images", pictures("cat", "dog"))
    assert add_dataset(tmp_path / "arrays", "a").classes == ["0", "1"]
    assert add_dataset(tmp_path / "images", "b", origin="pets.zip").origin == "pets.zip"


def test_size_applies_to_arrays_and_folders(tmp_path):
    folder = write_folder(tmp_path / "own", {"own.npz": npz()})
    assert add_dataset(folder, "a", size=4).shape == [1, 4, 4]
    assert add_dataset(write_folder(folder, pictures("x", "y")), "b", size=4).shape == [3, 4, 4]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (pictures("cat", "dog"), {"label": "y"}, "--label.*folders"),
        (IDX, {"label": "y"}, "--label.*file of labels"),
        ({"own.csv": TABLE}, {"size": 8}, "--size.*2 features"),
        (pictures("cat", "dog"), {"size": 0}, "--size must be"),
        ({"a.csv": TABLE, "b.csv": TABLE}, {}, "several data files: 'a.csv', 'b.csv'"),
        ({"a.npz": npz(), "b.npz": npz()}, {}, "several data files"),
        ({"a.npz": npz(), "train.csv": TABLE}, {}, "several data files"),
        ({"a/train.csv": TABLE, "b/train.csv": TABLE}, {}, "several files named train.csv"),
        (dict.fromkeys(["train.csv", "val.csv", "eval.csv"], TABLE), {}, "both 'eval' and 'val'"),
        (dict.fromkeys(["train1.npz", "train2.npz"], npz()), {}, "both hold the train split"),
        (dict.fromkeys(["test.npz", "val.npz"], npz()), {}, "No sample .* is for training"),
        ({"train/a.csv": TABLE, "test/a.csv": TABLE + b"1,2,"}, {}, "test/a.csv, row 12"),
        ({"own.npz": b"broken"}, {}, "own.npz"),
        ({"cat/1.heic": b"x"}, {}, "cat/1.heic.*Convert"),
        ({"book.xls": b"x"}, {}, "book.xls in own.zip is a workbook"),
        ({"inner.zip": b"x"}, {}, "only 'inner.zip'"),
        ({}, {}, "holds no images"),
    ],
)
def test_a_refused_zip_leaves_nothing(tmp_path, files, options, message):
    with pytest.raises(UserError, match=message):
        add_dataset(write_zip(tmp_path / "own.zip", files), "own", **options)
    assert stored() == []


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("book.ods", b"PK\x03\x04", "as .xlsx or CSV"),
        ("all.7z", b"7z", "Unpack it"),
        ("model.pt", b"PK\x03\x04", "pickle"),
        ("data_batch_1", b"\x80\x02}", "pickle"),
        ("x.npy", b"\x93NUMPY", "numpy.savez"),
        ("cat.JPG", b"x", "one image"),
        ("own.csv", b"", "is empty"),
        ("own.zip", b"<html>", "not a whole zip"),
    ],
)
def test_other_files_get_advice(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        add_dataset(write_folder(tmp_path, {name: content}) / name, "own")


def test_the_name_is_checked_before_the_path(tmp_path):
    with pytest.raises(UserError, match="no file or folder at"):
        add_dataset(tmp_path / "missing", "own")
    with pytest.raises(UserError, match="name must have"):
        add_dataset(tmp_path / "missing", "")


def test_a_failed_replacement_keeps_the_old_data(tmp_path):
    files = pictures("cat", "dog")
    before = add_dataset(write_folder(tmp_path / "own", files), "own")
    write_folder(tmp_path / "own", {"dog/2.png": files["dog/2.png"][:-60]})
    with pytest.raises(UserError, match=r"dog/2\.png"):
        add_dataset(tmp_path / "own", "own", replace=True)
    assert library.open_stored("own").fingerprint == before.fingerprint
    assert stored() == ["own"]
