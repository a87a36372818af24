"""One table in every format, in archives, and beside other files."""

import gzip
import io
import json
import sys
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from image_files import encoded, noise, pictures, write_folder
from PIL import Image
from pyarrow import parquet

from labcore.data import library
from labcore.data.library.importing import add_dataset
from labcore.data.readers import limits
from labcore.errors import UserError

FRAME = pd.DataFrame({"a": 1.125 + np.arange(12), "b": np.arange(12) * 100, "label": [0, 1, 2] * 4})
CSV = FRAME.to_csv(index=False).encode()


def written(write, *arguments, **options):
    write(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


def workbook(**sheets):
    with pd.ExcelWriter(buffer := io.BytesIO(), engine="openpyxl") as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False, startrow=2, startcol=1)
    return buffer.getvalue()


def tar(files, *members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    return buffer.getvalue()


@pytest.fixture
def add(tmp_path_factory):
    def add(files, **options):
        root = write_folder(tmp_path_factory.mktemp("own"), files)
        path = root / next(iter(files)) if len(files) == 1 else root
        return add_dataset(path, "own", replace=True, **options)

    return add


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"a.csv.gz": gzip.compress(CSV)}, {}),
        ({"a.csv.gz": CSV}, {}),
        ({"a.tar.gz": tar({"./a/a.csv.gz": gzip.compress(CSV), "a/._a.csv": b"x"})}, {}),
        ({"a.xlsx": workbook(Notes=pd.DataFrame({"About": ["Trees"]}), Data=FRAME)}, {}),
        ({"a.xlsx": workbook(Old=FRAME[:6], New=FRAME)}, {"sheet": "New"}),
        ({"a.parquet": FRAME.set_axis(range(5, 17)).to_parquet()}, {}),
        ({"a.parquet": FRAME.astype({"label": "category"}).set_index("label").to_parquet()}, {}),
        ({"a.parquet": FRAME[["label"]].assign(x=[*FRAME[["a", "b"]].values]).to_parquet()}, {}),
        ({f"part.{n}.parquet": FRAME[n : n + 1].to_parquet() for n in range(12)}, {}),
        ({"a.txt": written(np.savetxt, FRAME)}, {"label": "3"}),
        ({"a.txt": written(np.savetxt, FRAME, "%8.3f", header="My trees, 2024\na b label")}, {}),
        ({"a.data": FRAME.to_string(index=False).encode()}, {}),
        ({"a.data": written(np.savetxt, FRAME, "%g  %g\t%g")}, {"label": "3"}),
        ({"a.csv": CSV, "a.xlsx": b"x", "codebook.xlsx": b"x", "a.parquet": b"x"}, {}),
        (
            {"a.xlsx": workbook(Data=FRAME), "~$a.xlsx": b"x", "a.txt": b"Of some trees\nin 2024"},
            {},
        ),
        ({"a.parquet": FRAME.to_parquet(), "columns.csv": b"name,unit\na,m\nb,kg"}, {}),
        ({"a.csv": CSV, "b.csv": CSV}, {"ignore": ["b.*"]}),
        ({"a.csv": CSV, "test.csv": b"a,b\n1,2\n3,4"}, {}),
    ],
)
def test_every_format_gives_the_data_of_the_csv(add, files, options):
    assert add(files, **options).fingerprint == add({"a.csv": CSV}).fingerprint


@pytest.mark.parametrize(
    ("train", "test", "label"),
    [
        (CSV, b"id,a,b\n1,2,3\n4,5,6", None),
        (CSV, b"id,a,b\n1,2,3\n4,5,6", "3"),
        (CSV, b"id\n1\n2", None),
        (CSV, b"a,b,label\n1,oops,\n4,5,", None),
        (CSV, b"a,b,label\n1,2,?\n4,5,?", None),
        (CSV, b"a,b,label\n1,2,-1\n4,5,-1", None),
        (CSV.partition(b"\n")[2], b"1.5,2\n4.5,5", "3"),
    ],
)
def test_a_test_table_without_labels_is_left_out(add, train, test, label):
    manifest = add({"train.csv": train, "test.csv": test}, label=label)
    assert manifest.fingerprint == add({"a.csv": CSV}).fingerprint
    assert "test.csv has no labels, so it was left out." in manifest.notes


def test_minus_one_is_a_class_if_training_rows_have_it(add):
    files = {"train.csv": b"a,y\n1,-1\n2,1", "test.csv": b"a,y\n3,-1\n4,-1"}
    assert add(files).sizes == {"train": 2, "test": 2}


def test_test_arrays_without_labels_are_left_out(add):
    x, y = noise(0, 12, 8, 8), np.arange(12) % 2
    alone = written(np.savez, x=x, y=y)
    for files in (
        {"a.npz": written(np.savez, x_train=x, y_train=y, x_test=x)},
        {"train.npz": alone, "test.npz": written(np.savez, x=x)},
    ):
        manifest = add(files)
        assert "has no labels, so it was left out" in manifest.notes[0]
        assert manifest.fingerprint == add({"a.npz": alone}).fingerprint


def shard(numbers, labels, names=("zebra", "ant", "moth")):
    """As the `datasets` library writes it. Each image's pixels are its number."""
    images = [{"bytes": encoded(Image.new("L", (4, 4), n)), "path": None} for n in numbers]
    features = {"img": {"_type": "Image"}, "kind": {"names": names, "_type": "ClassLabel"}}
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"img": images, "source": ["web"] * len(labels), "kind": labels})
    parquet.write_table(table.replace_schema_metadata(about), buffer := io.BytesIO())
    return buffer.getvalue()


def test_a_hugging_face_image_set(add):
    manifest = add(
        {
            "data/train-00000-of-00003.parquet": shard([0, 1, 2], [0, 1, 2]),
            "data/train-00001-of-00003.parquet": shard([3, 4], [0, 1]),
            "data/validation-00000-of-00001.parquet": shard([5, 6, 7], [2, 0, 1]),
            "data/test-00000-of-00001.parquet": shard([8, 9], [-1, -1]),
            "README.md": b"# Animals",
        }
    )
    data, notes = library.open_stored("own"), " ".join(manifest.notes)
    assert data.class_names == ["zebra", "ant", "moth"]
    for split, numbers in ((data.train, [0, 1, 2, 3, 4]), (data.test, [5, 6, 7])):
        assert np.asarray(split.x)[:, 0, 0, 0].tolist() == numbers
        assert split.y.tolist() == [n % 3 for n in numbers]
    assert "test-00000-of-00001.parquet has no labels" in notes and "2 of the 3 shards" in notes


def test_a_hidden_label_among_others_is_no_class(add):
    files = {"a.parquet": shard(range(5), [0, 2, -1, 0, 2])}
    with pytest.raises(UserError, match=r"row 3, column 'kind' has no label.*--drop-incomplete"):
        add(files)
    assert add(files, drop_incomplete=True, size=2).classes == ["zebra", "moth"]


def test_a_tar_is_read_like_its_folder(add):
    files = pictures("cat", "dog")
    linked = tar(files, ("dog/3.png", tarfile.LNKTYPE, "dog/0.png"))
    expected = add(files | {"dog/3.png": files["dog/0.png"]})
    assert add({"a.tgz": linked}).fingerprint == expected.fingerprint
    assert [path.name for path in library.folder().iterdir()] == ["own"]


PETS, ONE = pictures("cat", "dog"), shard([0, 1], [0, 1])


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"a.tar.gz": tar(PETS | {"../9.png": b"x"})}, {}, "leads outside"),
        ({"a.tar.gz": tar(PETS, ("dog/9.png", tarfile.SYMTYPE, "../x"))}, {}, "9.png .* is a link"),
        ({"a.tar.gz": tar(PETS)[:-6]}, {}, "not a whole tar"),
        ({"a.csv.gz": gzip.compress(CSV)[:-6]}, {}, "cut short"),
        ({"a.parquet": FRAME.to_parquet()[:-6]}, {}, "Cannot read a.parquet as a Parquet file"),
        (
            {"a.xlsx": workbook(A=FRAME, B=FRAME)},
            {},
            "several sheets. Give --sheet one of 'A', 'B'",
        ),
        ({"a.xlsx": workbook(A=FRAME)}, {"sheet": "B"}, "no sheet 'B'"),
        ({"a.xlsx": workbook(A=FRAME.replace(100, None))}, {}, "row 5, column 'b' is empty"),
        ({"a.csv": CSV}, {"sheet": "B"}, "--sheet does not apply"),
        ({"a.csv": CSV, "b.csv": CSV}, {"ignore": ["c.csv"]}, "matches no file"),
        ({"data.csv": CSV, "test.csv": CSV}, {}, "several data files"),
        ({f"{v}/train-00000-of-00001.parquet": ONE for v in ("v1", "v2")}, {}, "several data"),
        ({"train.parquet": ONE, "test.parquet": shard([0], [0], "ab")}, {}, "classes differently"),
    ],
)
def test_faults_are_named_and_leave_nothing(add, files, options, message):
    with pytest.raises(UserError, match=message):
        add(files, **options)
    assert not list(library.folder().glob("*"))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.tar.gz", "a.xlsx"])
def test_how_far_a_file_unpacks_is_limited(add, monkeypatch, name):
    monkeypatch.setattr(limits, "SMALL_ARCHIVE", 0)
    monkeypatch.setattr(limits, "MOST_EXPANSION", 2)
    contents = [gzip.compress(CSV * 50), tar({"a.csv": CSV * 50}), workbook(A=FRAME)]
    with pytest.raises(UserError, match="unpacks from"):
        add({name: contents[["a.csv.gz", "a.tar.gz", "a.xlsx"].index(name)]})


def test_a_missing_library_is_named(add, monkeypatch):
    files = {"a.xlsx": workbook(A=FRAME)}
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(UserError, match="pip install openpyxl"):
        add(files)
