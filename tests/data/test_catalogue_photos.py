import shutil
import tarfile
import zipfile

import made_up_benchmarks as made_up
import pytest
from made_up_benchmarks import paint, shades

from labcore.data import library
from labcore.data.catalogue.obtain import BENCHMARKS, obtain
from labcore.data.catalogue.photos import DOMAINS
from labcore.data.dataset import load_dataset
from labcore.data.readers import limits
from labcore.errors import UserError

WNIDS = ["n01443537", "n01484850"]


def get(name, folder, size=8):
    manifest = obtain(name, folder=folder, size=size)
    return load_dataset(name), " ".join(manifest.notes)


@pytest.mark.parametrize("given", ["folder", "parent", "archive", "archive's folder"])
def test_tiny_imagenet(tmp_path, private_store, given):
    root = made_up.tiny_imagenet(tmp_path / "data" / "tiny-imagenet-200")
    path = {"folder": root, "parent": root.parent}.get(given)
    if path is None:
        shutil.make_archive(tmp_path / "zips" / root.name, "zip", root.parent)
        path = tmp_path / "zips" / ("tiny-imagenet-200.zip" if given == "archive" else "")
    data, notes = get("tiny-imagenet", path, None)
    assert data.class_names == ["goldfish", "crane (n02012849)", "crane (n03126707)"]
    assert shades(data.train) == [(10, 0), (20, 1), (30, 2)]
    assert shades(data.test) == [(31, 2), (11, 0), (21, 1)]
    assert data.shape == (3, 64, 64)
    assert "has 3 classes and Tiny-ImageNet has 200" in notes
    assert not list(private_store.glob("downloads/.unpacked*"))


def test_imagenet100_keeps_a_subset_as_it_is(tmp_path):
    data, notes = get("imagenet100", made_up.class_folders(tmp_path / "mine", WNIDS, "val"), None)
    assert (data.class_names, data.shape) == (WNIDS, (3, 224, 224))
    assert shades(data.test) == [(100, 0), (101, 1)]
    assert "own classes were kept" in notes


def test_imagenet100_takes_pycils_classes_from_all_of_imagenet(tmp_path):
    made_up.class_folders(tmp_path / "imagenet", [f"n{n:08}" for n in range(1000)], "val")
    data, notes = get("imagenet100", tmp_path)
    # Where the first of PyCIL's list (n01514668, n01531178, n01537544, …) stand among the 1,000.
    assert [int(name[1:]) for name in data.class_names[:8]] == [7, 11, 14, 44, 54, 62, 75, 77]
    assert shades(data.test)[:2] == [(107, 0), (111, 1)]
    assert len(data.class_names) == 100 and "seed 1993" in notes and "This copy" not in notes


def test_imagenets_unsorted_validation_images_are_explained(tmp_path):
    paint(tmp_path / "train" / WNIDS[0] / "a.JPEG", 0)
    paint(tmp_path / "val" / "ILSVRC2012_val_00000001.JPEG", 0)
    with pytest.raises(UserError, match="Sort the validation images"):
        get("imagenet100", tmp_path)


def test_imagenet_r_as_published_gets_a_split(tmp_path):
    root = tmp_path / "data" / "imagenet-r"
    for label, wnid in enumerate(WNIDS):
        for number in range(5):
            paint(root / wnid / f"art_{number}.jpg", 10 * label + number)
        (root / wnid / "._art_0.jpg").write_bytes(b"\0")
    (root / "README.txt").write_text("Renditions.\n\nn01443537 goldfish\nn01484850 shark\n")
    data, notes = get(
        "imagenet-r", tmp_path / shutil.make_archive(root, "tar", root.parent, root.name)
    )
    assert data.class_names == ["goldfish", "shark"]
    assert data.test.y.tolist() == [0, 1]
    both = sorted(shades(data.train) + shades(data.test))
    assert both == [(10 * label + number, label) for label in (0, 1) for number in range(5)]
    assert "published without a split" in notes


@pytest.mark.parametrize(
    ("name", "folder"),
    [("imagenet-r", "imagenet-r"), ("cub200", "cub"), ("omnibenchmark", "omnibenchmark")],
)
def test_the_papers_copies_are_found_and_their_neighbours_are_not(tmp_path, name, folder):
    made_up.class_folders(tmp_path / "data" / "imagenet-a", ["n00000001", "n00000002"])
    with pytest.raises(UserError, match=r"does not hold .* Expected: "):
        get(name, tmp_path / "data")
    made_up.class_folders(tmp_path / "data" / folder, WNIDS)
    data, _ = get(name, tmp_path / "data")
    assert data.class_names == WNIDS
    assert (shades(data.train), shades(data.test)) == ([(0, 0), (1, 1)], [(100, 0), (101, 1)])


def test_cub(tmp_path):
    data, _ = get("cub200", made_up.cub(tmp_path / "CUB_200_2011").parent)
    assert data.class_names == ["001.Albatross", "002.Auklet"]
    assert (shades(data.train), shades(data.test)) == ([(2, 0), (3, 1)], [(1, 0), (4, 1)])


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("images.txt", "1 ../../outside.jpg", "lies outside"),
        ("images.txt", "1 {outside}", "lies outside"),
        ("images.txt", "1 001.Albatross/z.jpg", "z.jpg', which is not in"),
        ("images.txt", "1 001.Albatross/a.jpg\n2", "line 2"),
        ("image_class_labels.txt", "1 7", "image 1 no class"),
        ("train_test_split.txt", "1 0", "image 2 no 0 or 1"),
        ("images/002.Auklet/d.jpg", "no image", "d.jpg is empty, damaged"),
    ],
)
def test_a_broken_copy_is_named_and_not_stored(tmp_path, file, text, message):
    root = made_up.cub(tmp_path / "cub")
    paint(tmp_path / "outside.jpg", 0)
    (root / file).write_text(text.format(outside=tmp_path / "outside.jpg"))
    with pytest.raises(UserError, match=message):
        get("cub200", root)
    assert not library.manifests()


@pytest.mark.parametrize("listing", ["{0}/{0}.{1}/record.txt", "{0}/{1}/records.txt"])
def test_omnibenchmarks_realms_get_classes_of_their_own(tmp_path, listing):
    for position, realm in enumerate(("bird", "car")):
        for split, base in (("train", 0), ("val", 100), ("test", 200)):
            path = tmp_path / "meta" / listing.format(realm, split)
            for label in (0, 1):
                paint(path.parent / "images" / f"{label}.jpg", base + 10 * position + label)
            path.write_text("images/0.jpg 0\nimages/1.jpg 1\n")
    data, notes = get("omnibenchmark", tmp_path)
    assert data.class_names == ["bird 0", "bird 1", "car 0", "car 1"]
    assert shades(data.test) == [(100, 0), (101, 1), (110, 2), (111, 3)]
    assert "not the papers' sample" in notes


def test_domainnet(tmp_path):
    data, notes = get("domainnet", made_up.domainnet(tmp_path / "DomainNet", DOMAINS).parent)
    assert data.class_names == ["axe", "The_Eiffel_Tower"]
    assert data.domain_names == list(DOMAINS) and "lacks" not in notes
    for split, base in ((data.train, 0), (data.test, 100)):
        assert len(split) == 12
        assert (split.x[:, 0, 0, 0] == base + 10 * split.domain + split.y).all()


def test_domainnet_says_what_it_lacks(tmp_path):
    root = made_up.domainnet(tmp_path / "two", ["real", "sketch"])
    assert "lacks clipart, infograph, painting, quickdraw." in get("domainnet", root)[1]
    (root / "sketch_test.txt").write_text("sketch/axe/test.jpg 1\n")
    with pytest.raises(UserError, match="gives 'axe' the number 1"):
        obtain("domainnet", folder=root, replace=True)
    (root / "sketch_test.txt").unlink()
    with pytest.raises(UserError, match=r"sketch_test\.txt is missing"):
        obtain("domainnet", folder=root, replace=True)
    assert load_dataset("domainnet").shape == (3, 8, 8)


def test_an_archive_writes_nothing_outside_and_makes_no_links(tmp_path, private_store):
    with zipfile.ZipFile(tmp_path / "up.zip", "w") as archive:
        archive.writestr("../../escaped.txt", "text")
    with pytest.raises(UserError, match="leads outside"):
        get("cub200", tmp_path / "up.zip")
    assert not list(tmp_path.rglob("escaped.txt"))
    link = tarfile.TarInfo("CUB_200_2011")
    link.type, link.linkname = tarfile.SYMTYPE, str(made_up.cub(tmp_path / "elsewhere"))
    with tarfile.open(tmp_path / "link.tgz", "w:gz") as archive:
        archive.addfile(link)
    with pytest.raises(UserError, match="does not hold CUB-200"):
        get("cub200", tmp_path / "link.tgz")


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_faults_in_an_archive_name_the_archive(tmp_path, monkeypatch, kind):
    root = made_up.cub(tmp_path / "data" / "any name")
    (root / "classes.txt").unlink()
    path = tmp_path / shutil.make_archive(tmp_path / "birds", kind, root.parent)
    with pytest.raises(UserError, match=rf"{path.name}.classes\.txt is missing"):
        get("cub200", path)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "SMALL_ARCHIVE", 0)
        patch.setattr(limits, "MOST_EXPANSION", 0)
        with pytest.raises(UserError, match=f"{path.name} unpacks from"):
            get("cub200", path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=f"{path.name} is damaged, cut short"):
        get("cub200", path)


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_wrong_path_is_refused(tmp_path, name):
    with pytest.raises(UserError, match="does not exist"):
        obtain(name, folder=tmp_path / "nowhere")
    with pytest.raises(UserError, match="does not hold"):
        obtain(name, folder=tmp_path)
