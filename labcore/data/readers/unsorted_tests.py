"""Test images in one folder, which a table labels, beside training images in class folders."""

from collections.abc import Set
from dataclasses import replace

from labcore.data.readers import folders, images
from labcore.data.readers.companions import Listing
from labcore.data.readers.folders import FolderLayout
from labcore.data.readers.label_signs import suggests_labels
from labcore.data.readers.matching import Matched, without_image
from labcore.data.readers.naming import listed
from labcore.data.readers.options import ImportOptions
from labcore.data.readers.raw import Progress, RawDataset
from labcore.data.readers.tables import rows
from labcore.data.readers.tables.columns import label_column
from labcore.data.readers.tables.image_names import ImageNames
from labcore.data.readers.tree import FileTree, Steps, TreeFile
from labcore.errors import UserError


def labels_unsorted_tests(one: Matched, names: ImageNames, class_of: dict[TreeFile, str]) -> bool:
    """Whether it is about nothing but test images that lie beside the class folders."""
    files = one.images.values()
    unsorted = (file not in class_of and names.split_of(file) for file in files)
    return bool(class_of and files) and all(unsorted)


def with_tests_sorted(
    tree: FileTree,
    layout: FolderLayout,
    class_of: dict[TreeFile, str],
    of_tests: list[Matched],
    rest: list[Matched],
    options: ImportOptions,
    progress: Progress,
) -> RawDataset:
    """Reads the test images as if they lay in the class folders that their table names."""
    homes = {name: file.steps[:-1] for file, name in class_of.items()}
    homes = {_plain(name): home for name, home in homes.items()} | homes
    moved: dict[TreeFile, TreeFile] = {}
    notes = []
    for one in of_tests:
        listing = one.listing
        if (column := _column_of_folders(one, homes.keys(), options)) is None:
            notes.append(rows.unlabelled_note(listing.file.path))
            continue
        if layout.domain_level is not None:
            raise UserError(
                f"{listing.file.path} gives the test images no domains. Sort them into folders "
                "like the training images, or leave out the table with --ignore."
            )
        if lost := without_image(listing, one.images):
            notes.append(f"{lost}.")
        for (number, _), cell in zip(listing.rows, listing.column(column), strict=True):
            if file := one.images.get(number):
                there = _moved(file, homes.get(cell) or homes[_plain(cell)], layout.class_level)
                if moved.setdefault(file, there) != there:
                    raise UserError(
                        f"{listing.file.path}, row {number:,} gives {file.path} a second label. "
                        "Keep one row for each image."
                    )
        notes.append(f"{listing.file.path} labels the images that are in no class folder.")
    emptied = {file.steps[:-1] for file in moved}
    strays = [f for f in tree.files if f.steps[:-1] in emptied and f not in moved]
    if unlisted := [file.path for file in strays if file.suffix in images.SUFFIXES]:
        notes.append(
            f"Images without a labelled row were left out ({len(unlisted):,}): "
            f"{listed(unlisted, 5)}."
        )
    gone = {*strays, *(one.listing.file for one in (*of_tests, *rest))}
    notes += folders.left_out_notes([one.listing.file for one in rest])
    tree = replace(tree, files=[moved.get(file, file) for file in tree.files if file not in gone])
    raw = folders.read_images(tree, size=options.size, progress=progress)
    return replace(raw, notes=[*notes, *raw.notes])


def _moved(file: TreeFile, home: Steps, class_level: int) -> TreeFile:
    """Into a folder like `home`, but of its own split."""
    theirs, own = next(pair for pair in zip(home, file.steps, strict=False) if len(set(pair)) > 1)
    above = (own if step == theirs else step for step in home[:class_level])
    return replace(file, steps=(*above, *home[class_level:], file.steps[-1]))


def _column_of_folders(one: Matched, classes: Set[str], options: ImportOptions) -> int | None:
    """The column that names class folders. None if the table has no labels, or hides them."""
    listing, label = one.listing, options.label
    columns = one.likely_labels() if label is None else [label_column(listing.cells, label)]
    values = {at: set(map(_plain, listing.column(at))) for at in columns}
    fitting = [at for at in columns if values[at] <= classes]
    if len({tuple(listing.column(at)) for at in fitting}) > 1:
        raise UserError(f"{listing.file.path} has several columns of classes. Give --label one.")
    varied = [at for at in columns if len(values[at]) > 1 and not _is_index(listing, at)]
    if varied and not fitting:
        raise UserError(
            f"In {listing.file.path}, the labels {listed(sorted(values[varied[0]] - classes), 4)} "
            "are not the names of class folders. Write those names, choose another column with "
            "--label, or leave out the table with --ignore."
        )
    return next(iter(fitting), None)


def _is_index(listing: Listing, column: int) -> bool:
    cells = listing.column(column)
    return len(set(cells)) == len(cells) and not suggests_labels(listing.cells.names[column])


def _plain(name: str) -> str:
    """A table has 7 where the folder is 00007."""
    return str(int(name)) if name.isdecimal() else name
