"""Images whose folders name their classes, and perhaps their splits and domains."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from labcore.data.readers import images, limits
from labcore.data.readers.label_signs import are_pieces
from labcore.data.readers.labels import natural_key
from labcore.data.readers.naming import FILLER, SPLIT_WORDS, listed, split_named_in, words_of
from labcore.data.readers.raw import Progress, RawDataset, SplitName, no_progress
from labcore.data.readers.tables.opening import is_table
from labcore.data.readers.tree import UNDECODED, FileTree, Steps, TreeFile
from labcore.errors import UserError

ACCEPTED = (
    "Arrange the images as class/*, train|test|val/class/* or domain/class/* (splits and domains "
    "may be combined), or put a table of their file names and labels beside them."
)
_OTHERWISE = "If a table beside them has the labels, give --label its column."
_ONLY_A_SPLIT = re.compile(rf"({'|'.join(SPLIT_WORDS)}){FILLER}\d*")
_MOST_BYTES_A_PIXEL = 8


@dataclass(frozen=True)
class FolderLayout:
    """Which levels of folders name what. Each level is a position in a folder's steps."""

    class_level: int
    split_level: int | None
    domain_level: int | None

    def split_of(self, folder: Steps) -> SplitName:
        named = None if self.split_level is None else _split_named(folder[self.split_level])
        return named or "train"


def read_images(
    tree: FileTree,
    *,
    size: int | None = None,
    progress: Progress = no_progress,
    splits: Mapping[TreeFile, SplitName] | None = None,
) -> RawDataset:
    """Labels each image by its folders. `tree` must stay open until the result is stored.

    `splits` are those that a table gives, in place of the folders'.
    """
    found, unlabelled = _labelled_images(tree)
    others = [file for file in tree.files if file.suffix not in images.SUFFIXES]
    examples = _examples_of(found)
    # One that lies above the class folders is a logo or the like, and only noted.
    refuse_unsupported(tree.name, [f for f in others if len(f.steps) >= len(found[0].steps)])
    layout = _find_layout(tree.name, examples)
    classes = _names_at(layout.class_level, examples)
    domains = [] if layout.domain_level is None else _names_at(layout.domain_level, examples)

    label_of, domain_of = (
        {name: at for at, name in enumerate(some)} for some in (classes, domains)
    )
    split_of = {folder: layout.split_of(folder) for folder in examples}
    labelled = []
    for file in found:
        label = label_of[file.steps[layout.class_level]]
        domain = None if layout.domain_level is None else domain_of[file.steps[layout.domain_level]]
        image = images.LabelledImage(image_file(tree.name, file), label, domain)
        labelled.append((splits[file] if splits else split_of[file.steps[:-1]], image))
    # So that the order does not depend on how the levels nest.
    labelled.sort(key=lambda pair: (pair[1].domain or 0, pair[1].label))
    parts, image_notes = images.image_splits(labelled, size, progress)
    doubtful = are_pieces(classes) or any(is_table(f) and f.suffix != ".txt" for f in others)
    notes = [
        *_domain_notes(layout, list(examples)),
        *_empty_folder_notes(tree, layout, list(examples)),
        *(
            f"The images in {'/'.join(folder)} are in no class folder and have no labels, so they "
            f"were left out ({count:,})."
            for folder, count in unlabelled.items()
        ),
        *(
            f"The folder '{name}' was read as a class. If it is none, leave it out with --ignore."
            for name in classes
            if name.casefold() in ("test", "val", "validation")
        ),
        *[f"The folders {listed(classes, 4)} were read as classes. {_OTHERWISE}"] * doubtful,
        *left_out_notes(others),
        *image_notes,
    ]
    return RawDataset(classes, parts, domains, notes)


def layout_of(tree: FileTree) -> tuple[FolderLayout, list[TreeFile]] | None:
    """How the folders alone would be read, and the images that they label, if they can be."""
    found, _ = _labelled_images(tree)
    try:
        return _find_layout(tree.name, _examples_of(found)), found
    except UserError:
        return None


def _examples_of(found: list[TreeFile]) -> dict[Steps, str]:
    examples: dict[Steps, str] = {}
    for file in found:
        examples.setdefault(file.steps[:-1], file.path)
    return examples


def _labelled_images(tree: FileTree) -> tuple[list[TreeFile], dict[Steps, int]]:
    """The images, and apart from them the number in each test folder that has no classes."""
    found = [file for file in tree.files if file.suffix in images.SUFFIXES]
    counts = Counter(file.steps[:-1] for file in found)
    below: dict[tuple[Steps, SplitName], list[Steps]] = {}
    for folder in counts:
        for level, step in enumerate(folder):
            if split := _split_named(step):
                below.setdefault((folder[:level], split), []).append(folder)
                break
    unlabelled = {}
    for (parent, split), (folder, *others) in below.items():
        trained = [set(one[len(parent) + 1 :]) for one in below.get((parent, "train"), [])]
        if split != "train" and not others and len(trained) > 1:
            classes = set.union(*trained) - set.intersection(*trained)
            if not classes & set(folder[len(parent) + 1 :]):
                unlabelled[folder] = counts[folder]
    return [file for file in found if file.steps[:-1] not in unlabelled], unlabelled


def refuse_unsupported(name: str, files: list[TreeFile]) -> None:
    if unsupported := [file.path for file in files if file.suffix in images.UNSUPPORTED_SUFFIXES]:
        raise UserError(
            f"{name} holds images in a format that cannot be read: {listed(unsupported)}. Convert "
            f"them to {images.FORMATS_IN_WORDS}, or remove them."
        )


def left_out_notes(files: list[TreeFile]) -> list[str]:
    count = "1 other file was" if len(files) == 1 else f"{len(files):,} other files were"
    return [f"{count} left out: {listed([file.path for file in files])}."] if files else []


def image_file(name: str, file: TreeFile) -> images.ImageFile:
    if file.size > (most := _MOST_BYTES_A_PIXEL * limits.MOST_PIXELS):
        raise UserError(
            f"{file.path} in {name} takes {limits.in_units(file.size)}; the limit for one image "
            f"is {limits.in_units(most)}. Shrink it or remove it."
        )
    return images.ImageFile(f"{file.path} in {name}", file.open)


def _find_layout(name: str, examples: Mapping[Steps, str]) -> FolderLayout:
    """Finds which level names what. `examples` has one image's path for each folder of images."""
    _check_names(name, examples)
    _check_depths(name, examples)
    folders, example = list(examples), next(iter(examples.values()))
    levels = [level for level in range(len(folders[0])) if _tells_apart(level, folders)]
    split_level = next((level for level in levels if _holds_splits(level, levels, folders)), None)
    if split_level is not None:
        _check_splits(name, split_level, examples)
        levels.remove(split_level)
    if not levels:
        raise UserError(
            f"The images of {name}, such as {example}, are not sorted into two or more class "
            f"folders. {ACCEPTED}"
        )
    if len(levels) > 2:
        raise UserError(
            f"The images of {name}, such as {example}, lie under more levels of folders than "
            f"split, domain and class. {ACCEPTED}"
        )
    if len(levels) == 2:
        _check_domains(name, levels[0], levels[1], examples)
    return FolderLayout(levels[-1], split_level, levels[0] if len(levels) == 2 else None)


def _check_names(name: str, folders: Iterable[Steps]) -> None:
    """A file's name may be garbled, but a folder's may become the name of a class."""
    if garbled := sorted({step for folder in folders for step in folder if UNDECODED in step}):
        raise UserError(
            f"In {name}, the folder names {listed(garbled)} are not in UTF-8, so some letters are "
            "unknown. Unpack a zip on the kind of computer that made it and add the folder, or "
            "rename them."
        )


def _check_depths(name: str, examples: Mapping[Steps, str]) -> None:
    shallow, deep = min(examples, key=len), max(examples, key=len)
    if len(shallow) == len(deep):
        return
    if shallow and _split_named(shallow[-1]) in ("test", "validation"):
        raise UserError(
            f"In {name}, {examples[shallow]} is in no class folder, so it has no label. Sort "
            f"{'/'.join(shallow)} into class folders, or leave it out with --ignore. {ACCEPTED}"
        )
    raise UserError(
        f"{name} has images at different depths, such as {examples[shallow]} and "
        f"{examples[deep]}, so their classes are unclear. Leave out the strays with --ignore. "
        f"{ACCEPTED}"
    )


def _tells_apart(level: int, folders: list[Steps]) -> bool:
    """False of a wrapping folder, of `images` in `cat/images`, and of `train/train`'s second."""
    repeats = level > 0 and all(folder[level] == folder[level - 1] for folder in folders)
    return not repeats and len({folder[level] for folder in folders}) > 1


def _holds_splits(level: int, levels: list[int], folders: list[Steps]) -> bool:
    names = _names_at(level, folders)
    named = {name: split for name in names if (split := _split_named(name))}
    exact = [named[name] for name in named if _ONLY_A_SPLIT.fullmatch("".join(words_of(name)))]
    several = len(set(named.values())) > 1
    if level != levels[-1]:
        return several or bool(exact)
    # Here `train` is more likely a vehicle.
    if len(levels) == 1:
        return several and len(exact) == len(names)
    return len(set(exact)) > 1 or (several and len(named) == len(names))


def _check_splits(name: str, level: int, examples: Mapping[Steps, str]) -> None:
    spelt: dict[tuple[Steps, SplitName], str] = {}
    for folder, example in examples.items():
        split = _split_named(folder[level])
        if split is None:
            raise UserError(
                f"In {name}, the folder '{folder[level]}' (with {example}) stands beside split "
                f"folders but is not train, test or val. Rename it, or leave it out with "
                f"--ignore. {ACCEPTED}"
            )
        if (other := spelt.setdefault((folder[:level], split), folder[level])) != folder[level]:
            raise UserError(
                f"In {name}, both '{other}' and '{folder[level]}' could be the {split} split. "
                "Rename or merge them, or leave one out with --ignore."
            )
    if all(split != "train" for _, split in spelt):
        raise UserError(
            f"{name} has the splits {listed(_names_at(level, examples))} but no training images. "
            "Add a train folder."
        )


def _check_domains(name: str, outer: int, inner: int, examples: Mapping[Steps, str]) -> None:
    """Domains show the same classes, or at least most of them."""
    pairs = {(folder[outer], folder[inner]) for folder in examples}
    spread = Counter(label for _, label in pairs)
    if 2 * sum(count > 1 for count in spread.values()) <= len(spread):
        folder = next(folder for folder in examples if spread[folder[inner]] == 1)
        raise UserError(
            f"In {name}, it is unclear whether {examples[folder]} has the class '{folder[outer]}' "
            f"or '{folder[inner]}': the folders {listed(_names_at(outer, examples))} hold "
            f"different sub-folders, so they cannot be domains. {ACCEPTED}"
        )


def _split_named(name: str) -> SplitName | None:
    return split_named_in(name, folder=True)


def _names_at(level: int, folders: Iterable[Steps]) -> list[str]:
    return sorted({folder[level] for folder in folders}, key=natural_key)


def _domain_notes(layout: FolderLayout, folders: list[Steps]) -> list[str]:
    if (level := layout.domain_level) is None:
        return []
    domains, classes = _names_at(level, folders), _names_at(layout.class_level, folders)
    notes = [f"The folders {listed(domains)} were read as domains, and those in them as classes."]
    for split, word in (("train", "training"), ("test", "test"), ("validation", "validation")):
        pairs = {(f[level], f[layout.class_level]) for f in folders if layout.split_of(f) == split}
        lacking = [f"{c} in {d}" for d in domains for c in classes if (d, c) not in pairs]
        if pairs and lacking:
            notes.append(f"There is no {word} image of {listed(lacking)}.")
    return notes


def _empty_folder_notes(tree: FileTree, layout: FolderLayout, filled: list[Steps]) -> list[str]:
    used = {folder[: layout.class_level + 1] for folder in filled}
    parents = {folder[:-1] for folder in used}
    empty = sorted("/".join(f) for f in tree.folders if f[:-1] in parents and f not in used)
    return [f"Folders without images were left out: {listed(empty)}."] if empty else []
