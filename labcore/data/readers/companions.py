"""Looks at the files beside a set of images, for tables that list them."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import PurePosixPath

from labcore.data.readers import formats, images
from labcore.data.readers.label_signs import (
    ABOUT_LABELS,
    MODEL_OUTPUT,
    are_pieces,
    suggests_labels,
)
from labcore.data.readers.naming import listed, split_named_in
from labcore.data.readers.options import ImportOptions
from labcore.data.readers.raw import SplitName
from labcore.data.readers.tables.cells import CellTable, NoTableError, Row
from labcore.data.readers.tables.columns import LABEL_NAMES, chosen_column
from labcore.data.readers.tables.image_names import ImageNames
from labcore.data.readers.tables.opening import TEXT_SUFFIXES, is_table, open_table
from labcore.data.readers.tree import FileTree, TreeFile
from labcore.errors import UserError

_ROWS_JUDGED = 1000
_BYTES_JUDGED = 2**22
_OTHER_TEXT = (".json", ".jsonl", ".xml", ".yaml", ".yml")
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods")
# As JSON, YAML and XML write them.
_KEY_AND_VALUE = re.compile(r'\b(\w+)"?[:>] *"?([\w -]+)')


@dataclass(frozen=True)
class Listing:
    """A table with a row for each image."""

    file: TreeFile
    cells: CellTable
    rows: list[Row]
    image_column: int

    @property
    def split(self) -> SplitName | None:
        """The one that its name gives."""
        return split_named_in(self.file.steps[-1])

    @property
    def named_for_labels(self) -> bool:
        return "label" in self.file.stem.lower()

    def column(self, at: int) -> list[str]:
        return _column(self.rows, at)


def find_listings(
    tree: FileTree, names: ImageNames, folders: Collection[str], trust: bool, options: ImportOptions
) -> tuple[list[Listing], list[str]]:
    """The tables that name the images, the training one first; and doubts about other files.

    A doubt says that a file may label the images in a way that cannot be read. With `trust` in the
    class `folders`, only a file that speaks of labels or splits is looked into.
    """
    stems, only_figures = {file.stem for file in names.files}, not formats.is_image_set(tree)
    companions, classes = formats.companions_of(tree), len(folders)
    listings, doubts = [], []
    for file in companions:
        if file.stem in stems and file.suffix in (".txt", *_OTHER_TEXT):
            continue  # one image's caption or boxes
        if trust and not _may_overrule(file, folders, options):
            continue
        try:
            if not is_table(file):
                _check_unread(file, names, classes)
            elif listing := _listing_in(file, names, folders, only_figures, options):
                listings.append(listing)
        except _DoubtError as doubt:
            doubts.append(f"{doubt} If it holds no labels, leave it out with --ignore.")
    if companions and not listings and are_pieces(folders):
        doubts.append(
            f"The folders {listed(sorted(folders), 4)} look like pieces of one set, and its labels "
            f"may be in {listed([file.path for file in companions], 4)}. Put them in a CSV table "
            "of file names and labels. If the folders are the classes, leave out the other files "
            "with --ignore."
        )
    listings.sort(key=lambda one: (one.split != "train", one.split is not None))
    return listings, [] if only_figures else doubts


class _DoubtError(Exception):
    """A file may hold the images' labels, but they cannot be taken from it."""


def _may_overrule(file: TreeFile, folders: Collection[str], options: ImportOptions) -> bool:
    """False of credits, sizes, captions, a model's output and whatever repeats the folders."""
    if MODEL_OUTPUT.search(file.stem):
        return False
    named_so = bool(ABOUT_LABELS.search(file.stem) or split_named_in(file.steps[-1]))
    known = {name.casefold() for name in folders}
    if file.suffix in _OTHER_TEXT:
        pairs = _KEY_AND_VALUE.findall(text := _text_of(file).casefold())
        if labels := {value.strip() for key, value in pairs if suggests_labels(key)}:
            numbers = set(filter(str.isdecimal, labels))
            return not (known <= labels or (len(numbers) <= len(known) and labels == numbers))
        return named_so and not all(f'"{name}"' in text for name in known)
    if not is_table(file):
        return named_so and file.suffix in _OTHER_WORKBOOKS
    try:
        with open_table(file, file.path, options) as cells:
            head = list(islice(cells.rows, _ROWS_JUDGED))
    except UserError:
        titles = _text_of(file).partition("\n")[0] if file.suffix in TEXT_SUFFIXES else ""
        return named_so or suggests_labels(titles)
    has_splits = any(cell.casefold() in ("train", "training") for _, row in head for cell in row)
    return (
        named_so
        or has_splits
        or any(suggests_labels(name) or "split" in name.casefold() for name in cells.names)
    )


def _listing_in(
    file: TreeFile,
    names: ImageNames,
    folders: Collection[str],
    only_figures: bool,
    options: ImportOptions,
) -> Listing | None:
    classes = len(folders)
    with _opened(file, names, classes, options) as cells:
        if cells is None or cells.images:
            return None
        head = list(islice(cells.rows, max(_ROWS_JUDGED, classes + 1)))
        column = _image_column(cells, head, file, names, only_figures, options)
        short = len(head) <= classes and not split_named_in(file.steps[-1])
        # A list of the classes numbers them, as the images may be numbered.
        if column is not None and not (short and all(map(str.isdecimal, _column(head, column)))):
            return _with_first_row(
                Listing(file, cells, list(chain(head, cells.rows)), column), names
            )
        words = {*LABEL_NAMES, (options.label or "y").casefold()}
        labels = [at for at, name in enumerate(cells.names) if name.casefold() in words]
        if any(set(_column(head, at)) <= set(folders) for at in labels):
            return None
        if short:  # it may group the folders, as when each holds one patient's images
            suspect = any(1 < len(set(_column(head, at))) < 0.9 * len(head) for at in labels)
        else:
            long = 2 * len(head) >= min(len(names.files), _ROWS_JUDGED)
            about_labels = bool(labels or ABOUT_LABELS.search(file.stem))
            suspect = (long and about_labels) or len(head) == len(names.files)
        if suspect:
            raise _DoubtError(
                f"{file.path} may hold the images' labels, but none of its columns names an image, "
                f"such as {names.files[0].path}. Add a column of their file names."
            )
    return None


@contextmanager
def _opened(
    file: TreeFile, names: ImageNames, classes: int, options: ImportOptions
) -> Iterator[CellTable | None]:
    """Gives None for a file that is no table, and shows no sign of holding labels."""
    opened = False
    try:
        with open_table(file, file.path, options) as cells:
            opened = True
            yield cells
    except UserError as error:
        if opened:
            raise
        if isinstance(error, NoTableError):
            lines = _text_of(file).count("\n") if file.suffix in TEXT_SUFFIXES else 0
            emptied = lines <= 1 and file.suffix != ".txt"
            one_label_a_line = lines > max(classes + 1, len(names.files) / 2)
            suspect = ABOUT_LABELS.search(file.stem) and (emptied or one_label_a_line)
        else:
            suspect = file.suffix not in TEXT_SUFFIXES or _names_images(file, names, classes)
        if suspect:
            raise _DoubtError(error) from None
        yield None


def _check_unread(file: TreeFile, names: ImageNames, classes: int) -> None:
    if file.suffix in _OTHER_TEXT:
        suspect = _names_images(file, names, classes)
    else:
        named_so = formats.advice_on(file.suffix) and ABOUT_LABELS.search(file.stem)
        suspect = bool(named_so) or file.suffix in _OTHER_WORKBOOKS
    if suspect:
        raise _DoubtError(
            f"{file.path} may hold the images' labels, but its format is not read. Save it as a "
            "CSV table of file names and labels."
        )


def _text_of(file: TreeFile) -> str:
    with file.open() as stream:
        return stream.read(_BYTES_JUDGED).decode(errors="replace")


def _names_images(file: TreeFile, names: ImageNames, classes: int) -> bool:
    words = set(re.findall(r"[\w.-]+", _text_of(file)))
    if not ABOUT_LABELS.search(file.stem):  # any file has numbers
        words = {word for word in words if not word.isdecimal()}
    return sum(bool(names.named(word, ())) for word in words) > max(1, classes)


def _column(rows: list[Row], at: int) -> list[str]:
    return [cells[at].strip() if at < len(cells) else "" for _, cells in rows]


def _has_image_suffix(cell: str) -> bool:
    return PurePosixPath(cell).suffix.lower() in images.SUFFIXES


def _image_column(
    cells: CellTable,
    head: list[Row],
    file: TreeFile,
    names: ImageNames,
    only_figures: bool,
    options: ImportOptions,
) -> int | None:
    """A column of file names goes before one of bare numbers, which any count would match."""
    if options.image_column is not None:
        try:
            return chosen_column(cells, options.image_column, "--image-column")
        except UserError as error:
            raise _DoubtError(error) from None
    by_name, by_number = {}, {}
    for at in range(cells.width):
        column = _column(head, at)
        distinct = set(column) - {""}
        spelt_out = 2 * sum(map(_has_image_suffix, column)) > len(column)
        if not spelt_out and 2 * len(distinct) <= len(column):
            continue
        found = {cell: names.named(cell, file.steps[:-1]) for cell in distinct}
        matched = [cell for cell in distinct if found[cell]]
        if only_figures and 2 * len(matched) < len(distinct):
            continue
        if spelt_out or not all(map(str.isdecimal, matched)):
            by_name[at] = [found.get(cell) for cell in column]
        elif matched and 2 * len(matched) >= min(len(distinct), len(names.files)):
            by_number[at] = [found.get(cell) for cell in column]
    if cells.header and not cells.header[0] and len(by_number) > 1:
        by_number.pop(0, None)  # pandas' index
    candidates = by_name or by_number
    matching = {at: files for at, files in candidates.items() if any(files)} or candidates
    first = next(iter(matching), None)
    if first is not None and any(files != matching[first] for files in matching.values()):
        titles = [cells.names[at] or str(at + 1) for at in matching]
        raise UserError(
            f"In {file.path}, the columns {listed(titles)} could each name the images. Choose one "
            "with --image-column."
        )
    return first


def _with_first_row(listing: Listing, names: ImageNames) -> Listing:
    """What passed for a header is a sample if it names an image."""
    header = listing.cells.header
    name = header[listing.image_column] if header else ""
    if not header or not (_has_image_suffix(name) or names.named(name, listing.file.steps[:-1])):
        return listing
    rows = [(listing.rows[0][0] - 1, header), *listing.rows]
    return replace(listing, cells=replace(listing.cells, header=None), rows=rows)
