import struct
import unicodedata
import zipfile
import zlib

import numpy as np
import pytest
from image_files import pictures, write_folder, write_zip

from labcore.data import library
from labcore.data.library.importing import add_dataset
from labcore.data.readers import limits
from labcore.errors import UserError

PETS = pictures("cat", "dog")


@pytest.fixture
def add(tmp_path):
    def add(files):
        return add_dataset(write_zip(tmp_path / "own.zip", files), "own", replace=True)

    return add


def crossed(outer, inner):
    return [f"{a}/{b}" for a in outer for b in inner]


def assert_refused(path, message):
    with pytest.raises(UserError, match=message):
        add_dataset(path, "own")
    assert not list(library.folder().glob("*"))


def test_labels_follow_the_folders_in_natural_order(add):
    files = pictures(*crossed(["train", "test"], ["10", "2", "b", "C"]))
    files |= {name: files["train/10/0.png"] for name in files if "/10/" in name}
    assert add(files).classes == ["2", "10", "b", "C"]
    test = library.read_split(library.folder_of("own"), "test")
    assert test.y.tolist() == [0] * 3 + [1] * 3 + [2] * 3 + [3] * 3
    assert (np.asarray(test.x) == np.asarray(test.x)[3]).all((1, 2, 3)).nonzero()[0].tolist() == [
        3,
        4,
        5,
    ]


def test_an_untidy_zip_equals_the_clean_folder(add, tmp_path):
    clean = pictures("café", "猫", count=12)
    untidy = {
        unicodedata.normalize("NFD", f"My data/v2/{name}")
        .replace(".png", ".PNG")
        .replace("/", "\\"): content
        for name, content in reversed(clean.items())
    }
    junk = [".DS_Store", "猫/._0.png", "猫/Thumbs.db", "desktop.ini", ".ipynb_checkpoints/0.png"]
    untidy |= {f"My data/v2/{name}": b"junk" for name in [*junk, "README.md"]}
    untidy |= {"__MACOSX/My data/0.png": b"junk", "My data/v2/bird/": b""}
    expected, found = add_dataset(write_folder(tmp_path / "clean", clean), "clean"), add(untidy)
    assert (found.fingerprint, found.classes) == (expected.fingerprint, ["café", "猫"])
    assert found.notes[:2] == [
        "Folders without images were left out: 'My data/v2/bird'.",
        "1 other file was left out: 'My data/v2/README.md'.",
    ]


def test_utf8_names_without_the_flag(tmp_path):
    path = write_zip(tmp_path / "own.zip", pictures("QQQ", "dog"), zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(b"QQQ/", "猫/".encode()))
    assert add_dataset(path, "own").classes == ["dog", "猫"]


def test_names_in_a_code_page_are_refused_only_for_folders(tmp_path):
    files = pictures("cat", "dog")
    files |= {"dog/QQQ.png": files["dog/0.png"], "dog/ZZZ.png": files["dog/1.png"]}
    path = write_zip(tmp_path / "own.zip", files, zipfile.ZIP_STORED)
    content = path.read_bytes().replace(b"QQQ.", "été.".encode("cp850"))
    path.write_bytes(content := content.replace(b"ZZZ.", "ètè.".encode("cp850")))
    assert sum(add_dataset(path, "kept").sizes.values()) == 8
    path.write_bytes(content.replace(b"cat/", "thé/".encode("cp850")))
    with pytest.raises(UserError, match=r"folder names 'th.' are not in UTF-8.* Unpack"):
        add_dataset(path, "own")


def test_names_in_the_unicode_field(add):
    files = pictures("dog")
    for name, content in pictures("_").items():
        member = zipfile.ZipInfo(name)
        field = struct.pack("<BI", 1, zlib.crc32(name.encode())) + name.replace("_", "猫").encode()
        member.extra = struct.pack("<HH", 0x7075, len(field)) + field
        files[member] = content
    assert add(files).classes == ["dog", "猫"]


@pytest.mark.parametrize(
    "splits",
    [
        ("train", "test", "val"),
        ("Training", "TESTING", "Validation"),
        ("Training Set", "Hold-out Set", "Evaluation Set"),
        ("seg_train", "seg_test", "seg_eval"),
        ("all/trainset", "all/test_set", "all/valid"),
        ("seg_train/seg_train", "seg_test/seg_test", "seg_val/seg_val"),
    ],
)
def test_spellings_of_splits(add, splits):
    files = {}
    for split, count in zip(splits, (3, 2, 1), strict=True):
        files |= pictures(f"{split}/cat", f"{split}/dog", count=count)
    manifest = add(files)
    assert manifest.sizes == {"train": 6, "test": 4, "validation": 2}
    assert (manifest.classes, manifest.domains) == (["cat", "dog"], [])


def test_domain_and_split_nest_either_way(add):
    splits, domains, classes = ["train", "test"], ["photo", "sketch"], ["cat", "dog"]
    first = add(pictures(*crossed(crossed(splits, domains), classes)))
    second = add(pictures(*crossed(crossed(domains, splits), classes)))
    assert first.fingerprint == second.fingerprint
    assert (second.domains, second.classes) == (domains, classes)
    train = library.read_split(library.folder_of("own"), "train")
    assert train.domain.tolist() == [0] * 6 + [1] * 6


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (["car", "train"], ["car", "train"]),
        (["train/car", "train/train", "test/car", "test/train"], ["car", "train"]),
        (["train/cat", "train/dog"], ["cat", "dog"]),
        (crossed(["cat", "dog"], ["training_set", "test_set"]), ["cat", "dog"]),
        (crossed(["cat", "dog"], ["seg_train", "seg_eval"]), ["cat", "dog"]),
        (crossed(["Training Set", "Evaluation Set"], ["cat", "dog"]), ["cat", "dog"]),
        (["test tube", "train station"], ["test tube", "train station"]),
        (["cat/images", "dog/images"], ["cat", "dog"]),
        (crossed(["cat", "dog"], ["train", "test"]), ["cat", "dog"]),
    ],
)
def test_layouts_with_one_reading(add, folders, classes):
    manifest = add(pictures(*folders))
    assert (manifest.classes, manifest.domains) == (classes, [])


def test_a_class_that_one_domain_lacks_is_noted(add):
    folders = [*crossed(["photo", "sketch"], ["cat", "dog"]), "photo/fox"]
    assert "There is no training image of 'fox in sketch'." in add(pictures(*folders)).notes


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["."], "such as 0.png, are not sorted into two or more class folders"),
        (["training_set", "test_set"], "not sorted into two or more class folders"),
        (["train", "test"], "not sorted into two or more class folders"),
        (["cat", "dog", "."], "different depths, such as 0.png and cat/0.png"),
        (["cat", "dog", "dog/old"], "different depths.*dog/old/0.png"),
        (["train/cat", "train/dog", "test/cat", "test"], "test/0.png is in no class folder"),
        (["cat/manx", "cat/rex", "dog/pug"], "whether cat/manx/0.png has the class 'cat' or"),
        (crossed(["train", "test", "extra"], ["cat", "dog"]), "'extra'.*not train, test or val"),
        (crossed(["train", "val", "valid"], ["cat", "dog"]), "both 'val' and 'valid'"),
        (crossed(["test", "val"], ["cat", "dog"]), "no training images"),
        (crossed(crossed("ab", "cd"), "ef"), "more levels"),
    ],
)
def test_ambiguous_layouts(tmp_path, folders, message):
    assert_refused(write_folder(tmp_path / "own", pictures(*folders)), message)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"dog/IMG_1.HEIC": b"x"}, "dog/IMG_1.HEIC.*Convert"),
        ({"dog/9.png": PETS["dog/0.png"][:-60]}, "dog/9.png in own.zip"),
        ({"../9.png": b"x"}, "leads outside"),
        ({"cat\\..\\..\\9.png": b"x"}, "leads outside"),
        ({"/cat/9.png": b"x"}, "leads outside"),
        ({"C:\\cat\\9.png": b"x"}, "leads outside"),
        ({"cat\\0.png": b"x"}, "two files named cat/0.png"),
    ],
)
def test_faulty_entries(tmp_path, extra, message):
    assert_refused(write_zip(tmp_path / "own.zip", PETS | extra), message)


def test_links_are_followed_but_not_round_a_loop(tmp_path):
    root = write_folder(tmp_path / "own", pictures("cat"))
    (root / "dog").symlink_to(write_folder(tmp_path / "other", pictures("dog")) / "dog")
    (root / "cat" / "back").symlink_to(root)
    (root / "cat" / "up").symlink_to(tmp_path)
    (root / "self").symlink_to(root / "self")
    assert add_dataset(root, "own").sizes == {"train": 4, "test": 2}


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (8, b"\x01\x00", "encrypted"),
        (10, b"\x09\x00", "other than Deflate"),
        (16, b"\0\0\0\0", "damaged at cat/0.png"),
        (24, struct.pack("<I", 10), "damaged at cat/0.png"),
        (24, struct.pack("<I", 2**31), "unpacks from"),
    ],
)
def test_what_the_directory_declares(tmp_path, offset, value, message):
    path = write_zip(tmp_path / "own.zip", PETS)
    content = bytearray(path.read_bytes())
    start = content.index(b"PK\x01\x02") + offset
    content[start : start + len(value)] = value
    path.write_bytes(content)
    assert_refused(path, message)


def test_a_truncated_zip(tmp_path):
    path = write_zip(tmp_path / "own.zip", PETS)
    path.write_bytes(path.read_bytes()[:-100])
    assert_refused(path, "own.zip is not a whole zip")


@pytest.mark.parametrize("write", [write_zip, write_folder])
def test_too_many_entries(tmp_path, monkeypatch, write):
    monkeypatch.setattr(limits, "MOST_ARCHIVE_ENTRIES", 5)
    assert_refused(write(tmp_path / "own", PETS), "more than 5 files")
