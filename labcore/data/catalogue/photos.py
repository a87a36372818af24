"""The benchmarks that are published as image files, each read in its publishers' layout."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from labcore.data.catalogue.archives import leads_outside
from labcore.data.catalogue.benchmark import (
    Benchmark,
    RemoteFile,
    broken,
    read_lines,
    subfolders,
    visible_names,
)
from labcore.data.readers.images import SUFFIXES, ImageFile, LabelledImage, image_split
from labcore.data.readers.raw import RawDataset, SplitName
from labcore.data.readers.tree import opener
from labcore.errors import UserError

TINY_ARCHIVE = RemoteFile(
    "tiny-imagenet-200.zip",
    ["https://cs231n.stanford.edu/tiny-imagenet-200.zip"],
    "90528d7ca1a48142e341f4ef8d21d0de",
)
DOMAINS = ("clipart", "infograph", "painting", "quickdraw", "real", "sketch")
_of_many_sizes = partial(Benchmark, side=224, photos=True)
Key = TypeVar("Key", bound=Hashable)


class Photo(NamedTuple):
    path: Path
    key: Hashable
    """The class, as the publishers identify it."""
    domain: int | None = None


def _wnids(folder: Path) -> list[str]:
    """The subfolders that are named by WordNet id, as ImageNet's classes are."""
    return [name for name in subfolders(folder) if re.fullmatch(r"n\d{8}", name)]


def _named(wnids: list[str], listing: Path) -> dict[str, str]:
    """Each id's first synonym, where the file gives one. A name that two share keeps its id."""
    lines = read_lines(listing) if listing.is_file() else []
    words = dict(line.split(maxsplit=1) for line in lines if re.match(r"n\d{8}\s", line))
    names = {wnid: words.get(wnid, wnid).split(",")[0] for wnid in wnids}
    uses = Counter(names.values())
    return {wnid: name if uses[name] == 1 else f"{name} ({wnid})" for wnid, name in names.items()}


def _holds_tiny(root: Path) -> bool:
    return (root / "val" / "val_annotations.txt").is_file() and (root / "train").is_dir()


def _read_tiny(root: Path, side: int) -> RawDataset:
    wnids = _wnids(root / "train")
    train = _photos_by_folder(root / "train", wnids, within="images")
    listing, validation = root / "val" / "val_annotations.txt", []
    for image, columns in _read_pairs(listing):
        if (wnid := columns.split()[0]) not in wnids:
            raise broken(listing, f"gives '{image}' the class {wnid}, which train lacks")
        validation.append(Photo(_listed_image(listing, root / "val" / "images", image), wnid))
    classes = _named(wnids, root / "words.txt")
    return _photo_dataset(classes, {"train": train, "validation": validation}, side)


TINY_IMAGENET = Benchmark(
    name="tiny-imagenet",
    label="Tiny-ImageNet",
    description="200 ImageNet classes in 64×64 colour images: 100,000 to train, and the 10,000 "
    "validation images to test.",
    citation="Le and Yang 2015, Tiny ImageNet Visual Recognition Challenge",
    classes=200,
    layout="tiny-imagenet-200.zip from cs231n.stanford.edu, or the folder in it (train, val and "
    "words.txt).",
    side=64,
    holds=_holds_tiny,
    read=_read_tiny,
    folders=("tiny-imagenet-200",),
    archives=(TINY_ARCHIVE.name,),
    download_bytes=248_100_043,
    remote_files=lambda: [TINY_ARCHIVE],
)


def _holds_imagenet(root: Path) -> bool:
    return _has_class_folders(root) and bool(_wnids(root / "train"))


def _read_imagenet100(root: Path, side: int) -> RawDataset:
    wnids = _wnids(root / "train")
    if len(wnids) == 1000:
        wnids = [wnids[n] for n in sorted(np.random.RandomState(1993).permutation(1000)[:100])]
        note = (
            "Of ImageNet's 1,000 classes, PyCIL's 100 were kept: the first after a shuffle with "
            "seed 1993."
        )
    else:
        note = (
            "The folder's own classes were kept. Several subsets are called ImageNet-100; for "
            "PyCIL's, give the folder of all 1,000 classes."
        )
    return replace(_read_class_folders(root, side, wnids), notes=[note])


IMAGENET100 = _of_many_sizes(
    name="imagenet100",
    label="ImageNet-100",
    description="100 of ImageNet's classes: about 130,000 photos to train, and 5,000 validation "
    "photos to test.",
    citation="Russakovsky et al. 2015, arXiv:1409.0575",
    classes=100,
    layout="A folder with train/WNID/ and val/WNID/ for 100 classes, or for all 1,000 of "
    "ILSVRC 2012 from image-net.org.",
    holds=_holds_imagenet,
    read=_read_imagenet100,
    folders=("imagenet-sub", "imagenet-subset", "imagenet", "ILSVRC2012"),
)


def _read_imagenet_r(root: Path, side: int) -> RawDataset:
    if _holds_imagenet(root):
        raw = _read_class_folders(root, side)
        return replace(raw, class_names=[*_named(raw.class_names, root / "README.txt").values()])
    note = (
        "ImageNet-R is published without a split, so the test images differ from those of the "
        "papers' train/test copy. Give that copy to compare with their numbers."
    )
    wnids = _wnids(root)
    classes = _named(wnids, root / "README.txt")
    return _photo_dataset(classes, {"train": _photos_by_folder(root, wnids)}, side, notes=[note])


IMAGENET_R = _of_many_sizes(
    name="imagenet-r",
    label="ImageNet-R",
    description="200 ImageNet classes in 30,000 renditions, such as cartoons, paintings and toys.",
    citation="Hendrycks et al. 2021, arXiv:2006.16241",
    classes=200,
    layout="imagenet-r.tar from github.com/hendrycks/imagenet-r, the folder in it (200 WNID "
    "folders), or the papers' copy with train/WNID/ and test/WNID/.",
    holds=lambda root: _holds_imagenet(root) or bool(_wnids(root)),
    read=_read_imagenet_r,
    archives=("imagenet-r.tar", "imagenet-r.zip"),
)


def _read_cub(root: Path, side: int) -> RawDataset:
    if not (root / "images.txt").is_file():
        note = "The split is the folder's own, and may differ from the publishers'."
        return replace(_read_class_folders(root, side), notes=[note])
    classes = dict(_read_pairs(root / "classes.txt"))
    class_of = dict(_read_pairs(root / "image_class_labels.txt"))
    is_training = dict(_read_pairs(root / "train_test_split.txt"))
    splits: dict[SplitName, list[Photo]] = {"train": [], "test": []}
    for number, image in _read_pairs(root / "images.txt"):
        if class_of.get(number) not in classes:
            raise broken(
                root / "image_class_labels.txt", f"gives image {number} no class of classes.txt"
            )
        if is_training.get(number) not in ("0", "1"):
            raise broken(root / "train_test_split.txt", f"gives image {number} no 0 or 1")
        photo = Photo(_listed_image(root / "images.txt", root / "images", image), class_of[number])
        splits["train" if is_training[number] == "1" else "test"].append(photo)
    return _photo_dataset(classes, splits, side)


CUB200 = _of_many_sizes(
    name="cub200",
    label="CUB-200",
    description="200 species of bird in 11,788 photos.",
    citation="Wah, Branson, Welinder, Perona and Belongie 2011, Caltech CNS-TR-2011-001",
    classes=200,
    layout="CUB_200_2011.tgz from vision.caltech.edu/datasets/cub_200_2011, the folder in it "
    "(images/, images.txt and the other lists), or a copy with train/CLASS/ and test/CLASS/.",
    holds=lambda root: (root / "images.txt").is_file() or _has_class_folders(root),
    read=_read_cub,
    folders=("CUB_200_2011", "cub"),
    archives=("CUB_200_2011.tgz", "cub.zip"),
)


def _realm_listing(realm: Path, split: str) -> Path:
    """A realm's list file, which the publishers' README and download script name differently."""
    paths = [
        realm / folder / file
        for folder in (f"{realm.name}.{split}", split)
        for file in ("record.txt", "records.txt")
    ]
    return next((path for path in paths if path.is_file()), paths[0])


def _realms(root: Path) -> list[Path]:
    folders = [root, *(root / name for name in subfolders(root))]
    return [folder for folder in folders if _realm_listing(folder, "train").is_file()]


def _read_omnibenchmark(root: Path, side: int) -> RawDataset:
    if not (realms := _realms(root)):
        return _read_class_folders(root, side)
    classes: dict[tuple[int, int], str] = {}
    # The test lists are left out, because the publishers put placeholders for their labels.
    splits: dict[SplitName, list[Photo]] = {"train": [], "validation": []}
    for position, realm in enumerate(realms):
        for folder, photos in zip(("train", "val"), splits.values(), strict=True):
            listing = _realm_listing(realm, folder)
            for path, number in _read_labelled(listing, listing.parent):
                # Each realm numbers its classes from 0.
                classes[position, number] = f"{realm.name} {number}"
                photos.append(Photo(path, (position, number)))
    note = "These are the publishers' whole realms, not the papers' sample of 300 classes."
    return _photo_dataset(dict(sorted(classes.items())), splits, side, notes=[note])


OMNIBENCHMARK = _of_many_sizes(
    name="omnibenchmark",
    label="OmniBenchmark",
    description="Photos of many realms, from birds to aircraft. Class-incremental papers use 300 "
    "of its classes.",
    citation="Zhang, Yin, Shao and Liu 2022, arXiv:2207.07106",
    classes=300,
    layout="The papers' copy with train/CLASS/ and test/CLASS/ from "
    "github.com/sun-hailong/LAMDA-PILOT, or the realm folders (REALM/REALM.train/record.txt) from "
    "github.com/ZhangYuanhan-AI/OmniBenchmark.",
    holds=lambda root: bool(_realms(root)) or _has_class_folders(root),
    read=_read_omnibenchmark,
    folders=("meta",),
    archives=("omnibenchmark.zip",),
)


def _read_domainnet(root: Path, side: int) -> RawDataset:
    domains = [domain for domain in DOMAINS if (root / domain).is_dir()]
    classes: dict[int, str] = {}
    splits: dict[SplitName, list[Photo]] = {"train": [], "test": []}
    for position, domain in enumerate(domains):
        for split, photos in splits.items():
            listing = root / f"{domain}_{split}.txt"
            for path, number in _read_labelled(listing, root):
                if classes.setdefault(number, name := path.parent.name) != name:
                    raise broken(
                        listing, f"gives '{name}' the number {number}, that of '{classes[number]}'"
                    )
                photos.append(Photo(path, number, position))
    absent = [domain for domain in DOMAINS if domain not in domains]
    notes = [f"Of DomainNet's six domains, this copy lacks {', '.join(absent)}."] if absent else []
    return _photo_dataset(dict(sorted(classes.items())), splits, side, domains=domains, notes=notes)


DOMAINNET = _of_many_sizes(
    name="domainnet",
    label="DomainNet",
    description="345 classes in six domains, from clip art to photos: about 600,000 images.",
    citation="Peng et al. 2019, arXiv:1812.01754",
    classes=345,
    layout="The six unpacked domain folders (clipart/ and so on) beside their DOMAIN_train.txt "
    "and DOMAIN_test.txt lists, from ai.bu.edu/M3SDA.",
    holds=lambda root: any((root / domain).is_dir() for domain in DOMAINS),
    read=_read_domainnet,
)


def _photo_dataset(
    classes: Mapping[Key, str],
    splits: Mapping[SplitName, list[Photo]],
    side: int,
    *,
    domains: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> RawDataset:
    """Numbers the classes in the order of `classes`, which gives each key's name."""
    labels: dict[Hashable, int] = {key: label for label, key in enumerate(classes)}
    parts = {}
    for split, photos in splits.items():
        images = [
            LabelledImage(ImageFile(str(path), opener(path)), labels[key], domain)
            for path, key, domain in photos
        ]
        parts[split] = image_split(images, (3, side, side))
    return RawDataset(list(classes.values()), parts, list(domains), list(notes))


def _has_class_folders(root: Path) -> bool:
    return bool(subfolders(root / "train")) and any(
        (root / split).is_dir() for split in ("test", "val")
    )


def _read_class_folders(root: Path, side: int, classes: list[str] | None = None) -> RawDataset:
    """Reads `train/CLASS/`, and `test/CLASS/` or else `val/CLASS/`, of all classes or some."""
    tested = next((root / name for name in ("test", "val") if subfolders(root / name)), None)
    if tested is None:
        raise UserError(
            f"{root} has no val or test folder with a folder for each class. Sort the validation "
            "images into such folders, as the training images are."
        )
    classes = classes or sorted({*subfolders(root / "train"), *subfolders(tested)})
    held: SplitName = "test" if tested.name == "test" else "validation"
    folders: dict[SplitName, Path] = {"train": root / "train", held: tested}
    splits = {split: _photos_by_folder(folder, classes) for split, folder in folders.items()}
    return _photo_dataset({name: name for name in classes}, splits, side)


def _photos_by_folder(folder: Path, classes: Sequence[str], within: str = "") -> list[Photo]:
    """Lists `folder/CLASS/`, or the subfolder `within` of it, for each class."""
    photos = []
    for name in classes:
        own = folder / name / within
        paths = [own / file for file in visible_names(own) if Path(file).suffix.lower() in SUFFIXES]
        if not paths:
            raise UserError(
                f"There are no images in {own}. Check that every archive was unpacked in full."
            )
        photos += [Photo(path, name) for path in paths]
    return photos


def _read_pairs(path: Path, *, value_is_last_word: bool = False) -> list[tuple[str, str]]:
    """Each line as its first word and the rest, or as the rest and its last word."""
    pairs = []
    for number, line in enumerate(read_lines(path), 1):
        words = line.rsplit(maxsplit=1) if value_is_last_word else line.split(maxsplit=1)
        if len(words) == 1:
            raise broken(path, f"has only one column in line {number:,}")
        if words:
            pairs.append((words[0], words[1]))
    return pairs


def _read_labelled(path: Path, folder: Path) -> list[tuple[Path, int]]:
    """Reads a list file of lines `image number`."""
    samples = []
    for image, label in _read_pairs(path, value_is_last_word=True):
        if not label.isdecimal():
            raise broken(path, f"gives '{image}' the class '{label}', which is not a number")
        samples.append((_listed_image(path, folder, image), int(label)))
    return samples


def _listed_image(listing: Path, folder: Path, image: str) -> Path:
    if leads_outside(image):
        raise broken(listing, f"names '{image}', which lies outside {folder}")
    path = folder / image
    if not path.is_file():
        raise UserError(
            f"{listing} names '{image}', which is not in {folder}. Check that every archive was "
            "unpacked in full."
        )
    return path
