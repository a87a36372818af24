"""What the readers of photo benchmarks share: class folders, list files, and the data they make."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from labcore.data.catalogue.archives import leads_outside
from labcore.data.catalogue.benchmark import broken, read_lines, subfolders, visible_names
from labcore.data.readers.images import SUFFIXES, ImageFile, LabelledImage, image_split
from labcore.data.readers.raw import RawDataset, SplitName
from labcore.data.readers.tree import opener
from labcore.errors import UserError

Key = TypeVar("Key", bound=Hashable)


class Photo(NamedTuple):
    path: Path
    key: Hashable
    """The class, as the publishers identify it."""
    domain: int | None = None


def photo_dataset(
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


def has_class_folders(root: Path) -> bool:
    return bool(subfolders(root / "train")) and any(
        (root / split).is_dir() for split in ("test", "val")
    )


def read_class_folders(root: Path, side: int, classes: list[str] | None = None) -> RawDataset:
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
    splits = {split: photos_by_folder(folder, classes) for split, folder in folders.items()}
    return photo_dataset({name: name for name in classes}, splits, side)


def photos_by_folder(folder: Path, classes: Sequence[str], within: str = "") -> list[Photo]:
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


def read_pairs(path: Path, *, value_is_last_word: bool = False) -> list[tuple[str, str]]:
    """Each line as its first word and the rest, or as the rest and its last word."""
    pairs = []
    for number, line in enumerate(read_lines(path), 1):
        words = line.rsplit(maxsplit=1) if value_is_last_word else line.split(maxsplit=1)
        if len(words) == 1:
            raise broken(path, f"has only one column in line {number:,}")
        if words:
            pairs.append((words[0], words[1]))
    return pairs


def read_labelled(path: Path, folder: Path) -> list[tuple[Path, int]]:
    """Reads a list file of lines `image number`."""
    samples = []
    for image, label in read_pairs(path, value_is_last_word=True):
        if not label.isdecimal():
            raise broken(path, f"gives '{image}' the class '{label}', which is not a number")
        samples.append((listed_image(path, folder, image), int(label)))
    return samples


def listed_image(listing: Path, folder: Path, image: str) -> Path:
    if leads_outside(image):
        raise broken(listing, f"names '{image}', which lies outside {folder}")
    path = folder / image
    if not path.is_file():
        raise UserError(
            f"{listing} names '{image}', which is not in {folder}. Check that every archive was "
            "unpacked in full."
        )
    return path
