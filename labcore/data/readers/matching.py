"""Pairs the rows of a table with the images that they name."""

from dataclasses import dataclass

from labcore.data.readers.companions import Listing
from labcore.data.readers.label_signs import ABOUT_LABELS, suggests_labels
from labcore.data.readers.naming import listed, split_named_in
from labcore.data.readers.options import ImportOptions
from labcore.data.readers.raw import SplitName
from labcore.data.readers.tables import rows
from labcore.data.readers.tables.image_names import ImageNames
from labcore.data.readers.tree import TreeFile
from labcore.errors import UserError


@dataclass(frozen=True)
class Matched:
    """A listing, and for each of its rows the image and the split that it gives."""

    listing: Listing
    split_column: int | None
    images: dict[int, TreeFile]
    """By the row's number. A row whose image is missing has none."""
    splits: dict[int, SplitName | None]

    def other_columns(self) -> list[int]:
        used = (self.listing.image_column, self.split_column)
        return [at for at in range(self.listing.cells.width) if at not in used]

    def likely_labels(self) -> list[int]:
        """The columns that their own names, or else the file's, suggest."""
        listing, others = self.listing, self.other_columns()
        if named := [at for at in others if suggests_labels(listing.cells.names[at])]:
            return named
        about_labels = listing.split or ABOUT_LABELS.search(listing.file.stem)
        no_names_tell = len(others) == 1 or not listing.cells.header
        return others if listing.named_for_labels or (about_labels and no_names_tell) else []


def match_rows(listing: Listing, names: ImageNames, options: ImportOptions) -> Matched:
    matched = Matched(listing, _split_column(listing, options), {}, {})
    column, home = matched.split_column, listing.file.steps[:-1]
    cells = [""] * len(listing.rows) if column is None else listing.column(column)
    split_of = {cell: split_named_in(cell) or listing.split for cell in set(cells)}
    named = zip(listing.rows, listing.column(listing.image_column), cells, strict=True)
    for (number, row), name, cell in named:
        matched.splits[number] = split_of[cell]
        found = names.meant(name, home, split_of[cell], row)
        if len(found) > 1:
            raise UserError(
                f"In {listing.file.path}, row {number:,}, '{name[:60]}' could be "
                f"{listed([file.path for file in found], 3)}. Write the folders in the table, or "
                "leave out a folder or the table with --ignore."
            )
        if found:
            matched.images[number] = found[0]
    return matched


def _split_column(listing: Listing, options: ImportOptions) -> int | None:
    """The column named `split`, or else one that holds nothing but the names of splits."""
    taken = [word.casefold() for word in (*options.drop, options.label or "")]
    names = [name.casefold() for name in listing.cells.names]
    free = [at for at, name in enumerate(names) if not {name or "?", str(at + 1)} & set(taken)]
    for at in sorted(free, key=lambda at: names[at] != "split"):
        if names[at] == "split":
            return at
        if len(cells := set(listing.column(at)) - {""}) <= 3 and at != listing.image_column:
            splits = {split_named_in(cell, folder=True) for cell in cells}
            if None not in splits and "train" in splits and len(splits) > 1:
                return at
    return None


def without_image(listing: Listing, found: dict[int, TreeFile]) -> str | None:
    named = zip(listing.rows, listing.column(listing.image_column), strict=True)
    lost = {number: cell for (number, _), cell in named if number not in found}
    return lost_rows(listing.file.path, lost, len(listing.rows)) if lost else None


def lost_rows(file: str, lost: dict[int, str], total: int) -> str:
    return (
        f"In {file}, there is no image for {len(lost):,} of {total:,} rows: "
        f"{listed([*lost.values()], 5)} ({rows.rows_listed([*lost])})"
    )
