"""Images with a table of their labels. Each image's pixels are its number."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from image_files import encoded, write_folder, write_zip
from PIL import Image

from labcore.data import library
from labcore.data.library.importing import add_dataset
from labcore.errors import UserError

TREES = ("ash", "elm", "oak")
ALL = range(12)


def pictures(path, numbers=ALL):
    """`path` may use the number `n`, its `part` of two and its `tree` of three."""
    return {spelt(path, n): encoded(Image.new("L", (4, 4), n)) for n in numbers}


def table(header, row, numbers=ALL):
    return "\n".join(filter(None, [header, *(spelt(row, n) for n in numbers)])).encode()


def spelt(form, n):
    split = "train" if n < 9 else "test"
    return form.format(n=n, part=1 + n % 2, tree=TREES[n % 3], k=n % 3, split=split, own=n % 9)


def saved(method, **options):
    buffer = io.BytesIO()
    getattr(pd.read_csv(io.BytesIO(LABELS)), method)(buffer, **options)
    return buffer.getvalue()


LABELS = table("filename,label", "{n}.png,{tree}")
PARTS, FLAT, SORTED = (pictures(f"{f}/{{n}}.png") for f in ("part_{part}", "images", "{tree}"))
SITES = pictures("oslo/{n}.png", ALL[::2]) | pictures("rome/{n}.png", ALL[1::2])


@pytest.fixture
def add(tmp_path):
    def add(files, **options):
        return add_dataset(write_zip(tmp_path / "own.zip", files), "own", replace=True, **options)

    return add


def numbers_in(split):
    """Checks that each image has its own label."""
    data = library.open_stored("own")
    numbers = np.asarray(getattr(data, split).x)[:, 0, 0, 0].tolist()
    assert [data.class_names[y] for y in getattr(data, split).y] == [TREES[n % 3] for n in numbers]
    return sorted(numbers)


@pytest.mark.parametrize(
    ("files", "options"),
    [
        (PARTS | {"labels.csv": LABELS}, {}),
        (PARTS | {"labels.csv.gz": gzip.compress(LABELS)}, {}),
        (PARTS | {"labels.xlsx": saved("to_excel")}, {}),
        (PARTS | {"labels.parquet": saved("to_parquet")}, {}),
        (PARTS | {"labels.xlsx": saved("to_excel"), "labels.csv": LABELS}, {}),
        (PARTS | {"a.tsv": table("id\tClass", "{n}\t{tree}")}, {}),
        (PARTS | {"a.csv": table("label;path", "{tree};.\\part_{part}\\{n}.PNG")}, {}),
        (PARTS | {"a.csv": table("path,label", "/home/me/part_{part}/{n}.png,{tree}")}, {}),
        (PARTS | {"a.csv": table("file,age,dx", "{n}.png,{part},{tree}")}, {"label": "dx"}),
        (PARTS | {"a.txt": table("", "{n}.png {tree}")}, {"label": "2"}),
        (PARTS | {"a.csv": LABELS, "classes.csv": b"id,label\n0,ash\n1,elm"}, {}),
        (PARTS | {"a.csv": LABELS + b"\n3.png,ash"}, {}),
        (PARTS | {"labels.txt": table("", "{n}.png {tree}")}, {}),
        (
            PARTS | {f"part_{1 + p}/a.csv": table("f,y", "{n},{tree}", ALL[p::2]) for p in (0, 1)},
            {},
        ),
        (FLAT | {"a.csv": table("image,species", "{n}.png,{tree}")}, {}),
        (FLAT | {"a.csv": table("", "{n}.png,{tree}")}, {}),
        (pictures("i{n}.png") | {"a.csv": table("", "i{n},{tree}")}, {}),
        (pictures("{n}/scan.png") | {"a.csv": table("file,label", "{n}/scan.png,{tree}")}, {}),
        (pictures("{n:04}.png") | {"a.csv": table("id,label", "{n},{tree}")}, {}),
        (pictures("x/ISIC_{n}.png") | {"a.csv": table("image,dx", "ISIC_{n},{tree}")}, {}),
        (
            FLAT | {"a.csv": table("a,b,y", "{n}.png,{own}.png,{tree}")},
            {"image_column": "a"},
        ),
    ],
)
def test_every_image_gets_the_label_of_its_row(add, files, options):
    assert add(files, **options).classes == list(TREES)
    assert sorted(numbers_in("train") + numbers_in("test")) == list(ALL)


def test_a_table_and_class_folders_give_the_same_data(add):
    assert add(FLAT | {"labels.csv": LABELS}).fingerprint == add(SORTED).fingerprint


TRAIN, TEST = ALL[:9], ALL[9:]
UNSORTED_TESTS = pictures("train/{tree}/{n}.png", TRAIN) | pictures("test/{n}.png", TEST)


@pytest.mark.parametrize(
    "files",
    [
        FLAT | {"a.csv": table("file,label,split", "{n}.png,{tree},{split}")},
        FLAT | {"a.csv": table("file,label,data set", "{n}.png,{tree},{split}")},
        SORTED | {"a.csv": table("file,split", "{n}.png,{split}")},
        pictures("{split}/{n}.png") | {"labels.csv": LABELS},
        pictures("{split}/{own}.png")
        | {
            "train.csv": table("id,label", "{own},{tree}", TRAIN),
            "test.csv": table("id,label", "{own},{tree}", TEST),
        },
        pictures("{split}/{own}.png")
        | {
            "train/metadata.csv": table("file_name,label", "{own}.png,{tree}", TRAIN),
            "test/metadata.csv": table("file_name,label", "{own}.png,{tree}", TEST),
        },
        SORTED | {"a.csv": table("file,split,camera", "{n}.png,{split},{part}")},
        UNSORTED_TESTS | {"test.csv": table("file,label", "{n}.png,{tree}", TEST)},
        UNSORTED_TESTS | {"a.csv": table("file,width,species", "{n}.png,4,{tree}", TEST)},
        UNSORTED_TESTS | {"test_annotations.txt": table("", "{n}.png {tree} 0 {part}", TEST)},
        SORTED
        | {
            "train.txt": table("", "{tree}/{n}.png {k}", TRAIN),
            "test.txt": table("", "{tree}/{n}.png {k}", TEST),
        },
    ],
)
def test_the_splits_are_those_given(add, files):
    add(files)
    assert (numbers_in("train"), numbers_in("test")) == (list(TRAIN), list(TEST))


@pytest.mark.parametrize(
    "test",
    [
        {},
        {"test.csv": table("id", "{own}", TEST)},
        {"test.csv": table("id,width", "{own},4", TEST)},
        {"test.csv": table("id,label", "{own},-1", TEST)},
        {"sample_submission.csv": table("id,label", "{own},ash", TEST)},
    ],
)
def test_a_competitions_test_images_are_left_out_and_named(add, test):
    labels = {"train.csv": table("id,label", "{own},{tree}", TRAIN)}
    notes = " ".join(add(pictures("{split}/{own}.png") | labels | test).notes)
    assert sorted(numbers_in("train") + numbers_in("test")) == list(TRAIN)
    assert "(3 of 12): 'test/0.png'" in notes and all(name in notes for name in test)


@pytest.mark.parametrize("folder", ["test", "test/unknown", "test1/test1"])
def test_a_test_folder_without_classes_is_left_out(add, folder):
    notes = add(pictures("train/{tree}/{n}.png", TRAIN) | pictures(folder + "/{n}.png", TEST)).notes
    assert sorted(numbers_in("train") + numbers_in("test")) == list(TRAIN)
    assert f"The images in {folder} are in no class folder" in notes[0]


def test_a_missing_image_is_named_and_no_namesake_takes_its_place(add):
    files = pictures("{split}/{own}.png", ALL[1:])
    files["train.csv"] = table("id,label", "{own},{tree}", TRAIN)
    with pytest.raises(UserError, match=r"no image for 1 of 9 rows: '0' \(row 2\).*-incomplete"):
        add(files)
    assert "'0' (row 2)" in " ".join(add(files, drop_incomplete=True).notes)
    assert sorted(numbers_in("train") + numbers_in("test")) == list(TRAIN[1:])


@pytest.mark.parametrize(
    "companion",
    [
        {"a.csv": LABELS},
        {"a.csv": table("file,ClassId", "{tree}/{n}.png,{k}")},
        {"a.csv": table("file,label", "{n}.png,{k}")},
        {"a.csv": table("file,width,caption", "{n}.png,4,tree {n}")},
        {"classes.csv": b"id,label\n0,ash\n1,elm\n2,oak", "labels.txt": b"ash\nelm\noak"},
        {"labels.json": b'{"0": "ash", "1": "elm", "2": "oak"}'},
        {"credits.csv": table("file,author,licence", "{n}.png,A{part},CC-BY")},
        {"credits.csv": table("file,author", "{n}.png,Jose").replace(b"e", b"\xe9")},
        {"a.csv": table("file,species,site", "{n}.png,{tree},{part}")},
        {"a.csv": table("file,label,class", "{n}.png,{k},{tree}")},
        {"a.csv": table("file,label", "{n}.png,{tree} tree", ALL[:5])},
        {"pairs.csv": table("a,b,same", "{n}.png,{own}.png,{part}")},
        {"predictions.csv": table("file,label", "{n}.png,ash")},
        {"features.csv": table("size,label", "{n}.5,{tree}")},
        {"a.jsonl": table("", '{{"file": "{n}.png", "text": "tree {n}"}}')},
        {"a.jsonl": table("", '{{"file": "{n}.png", "label": "{tree}"}}')},
        {"notes.xls": b"x", "label_encoder.pkl": b"x"},
        {"md5sums.txt": table("", "{n:032x}  {tree}/{n}.png")},
        {f"ash/{n}.txt": b"0 0.5 0.5 1 1\n0 0.1 0.2 1 1" for n in (0, 3)},
    ],
)
def test_class_folders_stand_if_no_companion_tells_otherwise(add, companion):
    manifest = add(SORTED | companion)
    assert (manifest.classes, manifest.fingerprint) == (list(TREES), add(SORTED).fingerprint)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", table("file,dx", "{n}.png,{tree}"), "a.csv .* among 'dx'.* --label"),
        ("a.csv", table("id,label", "scan{n},{tree}"), "a.csv .* none of its columns names"),
        ("a.csv", table("file,label", "{n}.jpg,{tree}"), "a.csv, there is no image for 12 of 12"),
        ("a.csv", LABELS.replace(b"ash", b"fr\xeane"), "a.csv is not UTF-8"),
        ("a.csv", LABELS + b"\n3.png,elm", "row 5 and a.csv, row 14 give part_2/3.png different"),
        ("a.jsonl", table("", '{{"file": "{n}.png", "y": {k}}}'), "a.jsonl .* format is not read"),
        ("labels.txt", table("", "{tree}"), "labels.txt holds no table"),
        ("labels.csv", b"", "labels.csv holds no table"),
        ("labels.csv", table("file,split", "{n}.png,{split}"), "no column is clearly their labels"),
        ("labels.json", table("", '"{n}": {k},'), "labels.json .* format is not read"),
        ("part_1/0.txt", b"ash", "look like pieces of one set.* 'part_1/0.txt'"),
        ("train.lst", LABELS, "look like pieces of one set.* 'train.lst'"),
        ("labels.npy", b"x", "labels.npy may hold the images' labels"),
    ],
)
def test_doubt_about_a_companion_is_refused_until_it_is_ignored(add, name, content, message):
    with pytest.raises(UserError, match=f"{message}.*--ignore"):
        add(PARTS | {name: content})
    manifest = add(PARTS | {name: content}, ignore=[name])
    assert (manifest.classes, manifest.options) == (["part_1", "part_2"], {"ignore": [name]})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (FLAT | {"a.csv": table("a,b,y", "{n},{own},{tree}")}, "'a', 'b' .* --image-column"),
        (FLAT | {"a.csv": LABELS, "b.csv": LABELS}, "'a.csv', 'b.csv' could each hold"),
        (FLAT | {"train.csv": LABELS, "test.csv": LABELS}, "different splits"),
        (SITES | {"a.csv": table("file,dx,age", "{n}.png,{tree},{n}")}, "among 'dx', 'age'"),
        (SITES | {"a.jsonl": table("", '{{"f": "{n}.png", "label": {k}}}')}, "format is not read"),
        (
            UNSORTED_TESTS | {"test.csv": table("file,label", "{n}.png,{k}", TEST)},
            "'0', '1', '2' are not the names of class folders",
        ),
        (FLAT | {"test.csv": LABELS}, "No training image is labelled in 'test.csv'"),
        (FLAT | pictures("masks/{n}.png") | {"a.csv": LABELS}, "could be 'images/0.png', 'masks"),
    ],
)
def test_ambiguous_tables(add, files, message):
    with pytest.raises(UserError, match=message):
        add(files)


def test_folders_that_a_table_groups_are_not_taken_for_classes(add):
    with pytest.raises(UserError, match=r"a\.csv may hold the images' labels"):
        add(pictures("p{own}/s{n}.png") | {"a.csv": table("patient,label", "p{n},{tree}", TRAIN)})


def test_a_first_row_with_a_label_of_its_own_is_no_header(add):
    manifest = add(FLAT | {"a.csv": table("", "{n}.png,{tree}").replace(b"ash", b"yew", 1)})
    assert (manifest.classes, sum(manifest.sizes.values())) == ([*TREES, "yew"], 12)


def test_the_table_alone_points_to_its_folder(tmp_path):
    with pytest.raises(UserError, match="add the folder or archive that holds both"):
        add_dataset(write_folder(tmp_path, FLAT | {"a.csv": LABELS}) / "a.csv", "own")
