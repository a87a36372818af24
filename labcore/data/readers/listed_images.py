"""Images whose labels, or at least whose splits, are in tables beside them."""

import re
from dataclasses import replace

from labcore.data.readers import folders, images
from labcore.data.readers.companions import Listing, find_listings
from labcore.data.readers.folders import FolderLayout
from labcore.data.readers.label_signs import are_pieces
from labcore.data.readers.matching import Matched, lost_rows, match_rows, without_image
from labcore.data.readers.naming import listed
from labcore.data.readers.options import ImportOptions
from labcore.data.readers.raw import Progress, RawDataset, SplitName
from labcore.data.readers.tables import rows
from labcore.data.readers.tables.columns import NoLabelsError, assign_columns, label_column
from labcore.data.readers.tables.image_names import ImageNames
from labcore.data.readers.tables.numerals import looks_numeric
from labcore.data.readers.tables.rows import Table
from labcore.data.readers.tree import FileTree, TreeFile
from labcore.data.readers.unsorted_tests import labels_unsorted_tests, with_tests_sorted
from labcore.errors import UserError


def read_listed_images(
    tree: FileTree, options: ImportOptions, progress: Progress
) -> RawDataset | None:
    """None if no table lists the images. `tree` must stay open until the result is stored."""
    found = [file for file in tree.files if file.suffix in images.SUFFIXES]
    if not found:
        return None
    names = ImageNames(found)
    layout, in_classes = folders.layout_of(tree) or (None, [])
    class_of = {file: file.steps[layout.class_level] for file in in_classes} if layout else {}
    classes = set(class_of.values())
    chose_a_column = options.label is not None or options.image_column is not None
    trust = bool(classes) and not are_pieces(classes) and not chose_a_column
    listings, doubts = find_listings(tree, names, classes, trust, options)
    matched = [match_rows(listing, names, options) for listing in listings]
    of_tests = [one for one in matched if labels_unsorted_tests(one, names, class_of)]
    rest = [one for one in matched if one not in of_tests]
    if (
        layout
        and of_tests
        and not doubts
        and (not rest or (trust and _agree(rest, class_of, trust)))
    ):
        return with_tests_sorted(tree, layout, class_of, of_tests, rest, options, progress)
    if not matched or (layout and options.label is None and _agree(matched, class_of, trust)):
        if doubts:
            raise UserError(doubts[0])
        if not matched or not layout:
            return None
        return _by_folders(tree, layout, in_classes, matched, options, progress)
    tables, notes = _tables_of(matched, names, bool(layout), options)
    notes += doubts
    used = {table.file for table in tables}
    if layout:
        notes.append(
            f"The classes come from {listed(sorted(used))}, and not from the folders "
            f"{listed(sorted(classes), 4)}. To take the folders, leave out the "
            "table with --ignore."
        )
    images_of = {one.listing.file.path: one.images for one in matched}
    tables = [_with_images(table, images_of[table.file], options, notes) for table in tables]
    tables = [table for table in tables if table.numbers]
    targets = rows.targets_of(tables)
    samples = _one_row_each(tables, images_of, targets, names, notes)
    if all(split != "train" for _, split in samples.values()):
        raise UserError(
            f"No training image is labelled in {listed(sorted(used))}. Add a table for them, or "
            "leave this out with --ignore to take the classes from folders."
        )
    if unlisted := [file.path for file in found if file not in samples]:
        notes.append(
            f"Images without a labelled row were left out ({len(unlisted):,} of {len(found):,}): "
            f"{listed(unlisted, 5)}."
        )
    others = [f for f in tree.files if f.suffix not in images.SUFFIXES and f.path not in images_of]
    notes += folders.left_out_notes(others)
    # In the order of class folders, so that both layouts give the same data.
    chosen = [
        (*samples[file], folders.image_file(tree.name, file)) for file in found if file in samples
    ]
    domain = targets.y * 0 if targets.domain is None else targets.domain
    chosen.sort(key=lambda sample: (domain[sample[0]], targets.y[sample[0]]))
    return rows.image_set(targets, chosen, notes, options.size, progress)


def _agree(matched: list[Matched], class_of: dict[TreeFile, str], trust: bool) -> bool:
    """Whether the tables tell no other classes than the folders do.

    With `trust` in the folders, other names for them and columns about other things do not count.
    """

    def pairs_in(one: Matched, at: int) -> set[tuple[str, str]]:
        cells = zip(one.listing.rows, one.listing.column(at), strict=True)
        folder = {number: class_of.get(file) for number, file in one.images.items()}
        return {
            (name, cell) for (number, _), cell in cells if cell and (name := folder.get(number))
        }

    labelled: set[tuple[str, str]] = set()
    for one in matched:
        listing = one.listing
        try:
            labelled |= pairs_in(one, label_column(listing.cells, None))
            if not labelled or any(file not in class_of for file in one.images.values()):
                return False
        except UserError:  # no column of labels, or several
            others = one.likely_labels() if trust else one.other_columns()
            if not others and listing.named_for_labels and not trust:
                return False
            if trust and any(_one_to_one(pairs_in(one, at)) for at in others):
                continue
            for at in others:
                pairs = pairs_in(one, at)
                varies_in_a_folder = len(pairs) > len({name for name, _ in pairs})
                recurs = len({cell for _, cell in pairs}) <= 0.8 * len(listing.rows)
                measured = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", cell) for _, cell in pairs)
                if varies_in_a_folder and recurs and not measured:
                    return False
    same_words = trust or all(
        looks_numeric(cell) or cell.casefold() == name.casefold() for name, cell in labelled
    )
    return _one_to_one(labelled) and same_words and any(one.images for one in matched)


def _one_to_one(pairs: set[tuple[str, str]]) -> bool:
    return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))


def _by_folders(
    tree: FileTree,
    layout: FolderLayout,
    found: list[TreeFile],
    matched: list[Matched],
    options: ImportOptions,
    progress: Progress,
) -> RawDataset:
    """The folders give the classes. The tables give the splits, if they have other ones."""
    options.refuse("one_hot", because=f"the samples of {tree.name} are images")
    tables = listed([one.listing.file.path for one in matched])
    splits: dict[TreeFile, SplitName] = {}
    for one in matched:
        for number, file in one.images.items():
            if (split := one.splits[number]) and splits.setdefault(file, split) != split:
                raise UserError(
                    f"{tables} put {file.path} in two splits. Correct that, or leave out a table "
                    "with --ignore."
                )
    notes = [f"The folders give the classes, and {tables} shows no others; --label takes a column."]
    given = set(splits.values())
    differ = any(split != layout.split_of(file.steps[:-1]) for file, split in splits.items())
    if resplit := differ and "train" in given and len(given) > 1:
        notes.append(f"The splits come from {tables}.")
        if unlisted := {file: file.path for file in found if file not in splits}:
            notes.append(
                f"Images without a split were left out ({len(unlisted):,} of {len(found):,}): "
                f"{listed([*unlisted.values()], 5)}."
            )
            tree = replace(tree, files=[file for file in tree.files if file not in unlisted])
    for one in matched:
        if lost := without_image(one.listing, one.images):
            notes.append(f"{lost}.")
    listings = [one.listing.file for one in matched]
    tree = replace(tree, files=[file for file in tree.files if file not in listings])
    raw = folders.read_images(
        tree, size=options.size, progress=progress, splits=splits if resplit else None
    )
    return replace(raw, notes=[*notes, *raw.notes])


def _tables_of(
    matched: list[Matched], names: ImageNames, has_folders: bool, options: ImportOptions
) -> tuple[list[Table], list[str]]:
    """The listings that have labels, and notes on the others."""
    if options.label is None and not any(_has_labels(one.listing) for one in matched):
        options = replace(options, label=_only_column(matched[0], has_folders))
    tables: list[Table] = []
    unlabelled: dict[str, NoLabelsError] = {}
    for one in matched:
        listing, first = one.listing, tables[0].columns if tables else None
        cells = replace(listing.cells, rows=((number, [*row]) for number, row in listing.rows))
        roles = {"image": listing.image_column}
        if one.split_column is not None:
            roles["split"] = one.split_column
        try:
            columns = assign_columns(cells, options, first, **roles)
        except NoLabelsError as error:
            if listing.split == "train":
                raise
            unlabelled[cells.file] = error
            continue
        # So that a test folder's own table may hide its labels.
        homes = {names.split_of(file) for file in one.images.values()}
        split = listing.split or (homes.pop() if len(homes) == 1 and len(matched) > 1 else None)
        tables.append(rows.gather(cells, columns, split, options))
    if not tables:
        raise next(iter(unlabelled.values()))
    unsplit = [one.listing.file for one in matched if not one.listing.split]
    unsplit = [file for file in unsplit if file.path not in unlabelled]
    if len({re.sub(r"\d+", "", file.steps[-1]) for file in unsplit}) > 1:
        raise UserError(
            f"{listed([file.path for file in unsplit])} could each hold the labels. Leave out the "
            "others with --ignore, or name them train, test and val."
        )
    tables, notes = rows.usable(tables, options)
    return tables, [*notes, *map(rows.unlabelled_note, unlabelled)]


def _has_labels(listing: Listing) -> bool:
    try:
        label_column(listing.cells, None)
    except NoLabelsError:
        return False
    return True


def _only_column(matched: Matched, has_folders: bool) -> str:
    """A table's one further column must be the labels, unless nothing rules out the folders."""
    cells = matched.listing.cells
    titles = [cells.names[at] or str(at + 1) for at in matched.other_columns()]
    if len(titles) == 1 and (matched.listing.named_for_labels or not has_folders):
        return titles[0]
    otherwise = " If the folders are the classes, leave the table out with --ignore."
    raise UserError(
        f"{cells.file} names the images, but no column is clearly their labels among "
        f"{listed(titles) or 'no others'}. Choose one with --label.{otherwise * has_folders}"
    )


def _with_images(
    table: Table, found: dict[int, TreeFile], options: ImportOptions, notes: list[str]
) -> Table:
    named = zip(table.numbers, table.cells("image"), strict=True)
    if lost := {number: cell for number, cell in named if number not in found}:
        fault = lost_rows(table.file, lost, len(table.numbers))
        if len(lost) == len(table.numbers):
            raise UserError(
                f"{fault}. Add the images, choose their column with --image-column, or leave out "
                "the table with --ignore."
            )
        if not options.drop_incomplete:
            raise UserError(f"{fault}. Add the images, or {rows.REMOVAL}.")
        notes.append(f"{fault}. Those rows were left out.")
    return table.keeping([number in found for number in table.numbers])


def _one_row_each(
    tables: list[Table],
    images_of: dict[str, dict[int, TreeFile]],
    targets: rows.Targets,
    names: ImageNames,
    notes: list[str],
) -> dict[TreeFile, tuple[int, SplitName]]:
    """Each image's position in `targets`, and its split: the table's, or else its folder's."""
    samples: dict[TreeFile, tuple[int, SplitName]] = {}
    places: list[str] = []
    by_folder: set[SplitName] = set()
    for table in tables:
        given = table.split or "split" in table.columns.roles
        for number, split in zip(table.numbers, table.splits(), strict=True):
            file, at = images_of[table.file][number], len(places)
            places.append(f"{table.file}, row {number:,}")
            if not given and (its_folder := names.split_of(file)):
                split = its_folder
                by_folder.add(split)
            earlier, its_split = samples.setdefault(file, (at, split))
            if targets.y[earlier] != targets.y[at] or its_split != split:
                raise UserError(
                    f"{places[earlier]} and {places[at]} give {file.path} different "
                    f"{'labels' if its_split == split else 'splits'}. Keep one row for each image, "
                    "or leave out a table with --ignore."
                )
    if by_folder - {"train"}:
        notes.append("The images' folders give their splits.")
    if repeats := len(places) - len(samples):
        notes.append(f"Rows that repeat an image were left out ({repeats:,}).")
    return samples
