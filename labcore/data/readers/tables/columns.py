"""What each column of a table is for, by its name and the user's options."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from labcore.data.readers.naming import listed
from labcore.data.readers.options import ImportOptions
from labcore.data.readers.tables.cells import CellTable
from labcore.errors import UserError

LABEL_NAMES = ("label", "labels", "class", "target", "y")
_INDEX = re.compile(r"|unnamed: 0(\.\d+)?|index|#|((row|sample|image)[ _]?)?id")


class NoLabelsError(UserError):
    """No column of a table is known to be the labels."""


@dataclass(frozen=True)
class Columns:
    names: list[str]
    """Empty for a column without one."""
    roles: dict[str, int]
    """The `label` column, and perhaps `split`, `domain` and `image`."""
    indexes: list[int]
    dropped: list[int]
    one_hot: list[int]
    features: list[int]
    """Those that must hold numbers. Beside images there are none."""

    def title(self, column: int) -> str:
        return self.names[column] or f"column {column + 1}"

    def describe(self, column: int) -> str:
        name = self.names[column]
        return f"column '{name[:60]}'" if name else f"column {column + 1}"


def header_words(options: ImportOptions) -> list[str]:
    """A row with one of these is likely the header."""
    chosen = filter(None, [options.label, options.image_column, *options.drop, *options.one_hot])
    words = [word for word in chosen if not word.isdecimal()]
    return [*LABEL_NAMES, *words, *map(str.casefold, words)]


def assign_columns(
    table: CellTable, options: ImportOptions, first: Columns | None = None, **roles: int
) -> Columns:
    """`first` are the training table's columns, and `roles` those that are known already."""
    names, folded = table.names, [name.casefold() for name in table.names]
    if first is None:
        dropped = _all_chosen(table, options.drop, "--drop")
        one_hot = _all_chosen(table, options.one_hot, "--one-hot")
    else:
        wanted = [word for word in options.drop if not word.isdecimal()]
        dropped = [at for word in wanted for at in _named(names, word)]
        dropped += _same_columns(first, first.dropped, names)
        one_hot = _same_columns(first, first.one_hot, names)
    if "label" not in roles:
        roles["label"] = label_column(table, options.label, [*dropped, *one_hot], first)
    for at in (*dropped, *one_hot):
        if at in roles.values() or (at in dropped and at in one_hot):
            raise UserError(
                f"In {table.file}, column {repr(names[at]) if names[at] else at + 1} was given two "
                "uses. Take it out of --drop or --one-hot."
            )
    if table.images and (image := _embedded_images(table, options, dropped)) is not None:
        roles["image"] = image
    rest = [at for at in range(table.width) if at not in {*roles.values(), *dropped, *one_hot}]
    for role in ("split", "domain"):
        if role in folded and role not in roles and folded.index(role) in rest:
            roles[role] = folded.index(role)
            rest.remove(roles[role])
    if "image" in roles:
        options.refuse("one_hot", because=f"the samples of {table.file} are images")
        return Columns(names, roles, [], sorted({*dropped, *rest}), [], [])
    options.refuse("image_column", because=f"{table.file} comes with no images")
    indexes = [
        at
        for at in rest
        if table.header and _INDEX.fullmatch(folded[at]) and (names[at] or at == 0)
    ]
    features = sorted(set(rest) - set(indexes))
    if not features and not one_hot:
        raise UserError(
            f"{table.file} has no column of features beside its labels. Put the features and the "
            "labels in one table, or leave this one out with --ignore. If it labels images, add "
            "the folder that holds both."
        )
    return Columns(names, roles, indexes, sorted(set(dropped)), one_hot, features)


def label_column(
    table: CellTable, label: str | None, taken: Sequence[int] = (), first: Columns | None = None
) -> int:
    at = _usual_label(table, taken) if label is None else chosen_column(table, label, "--label")
    if first is not None:
        # A test table without labels has another column under the same number.
        others = [first.names[other] for other in (*first.features, *first.dropped, *first.one_hot)]
        unnamed = not table.header and table.width < len(first.names)
        if unnamed or (table.names[at] and table.names[at] in others):
            raise NoLabelsError(f"{table.file} lacks the labels' column. Add it.")
    return at


def chosen_column(table: CellTable, wanted: str, flag: str) -> int:
    """The column that an option means: by name if there is such a name, else by number."""
    matches = _named(table.names, wanted)
    if len(matches) == 1:
        return matches[0]
    if not matches and wanted.strip().isdecimal() and 1 <= int(wanted) <= table.width:
        return int(wanted) - 1
    known = f", or one of {listed(table.names)}" if any(table.names) else ""
    raise (NoLabelsError if flag == "--label" and not matches else UserError)(
        f"{table.file} has {'several columns' if matches else 'no column'} '{wanted}'. Give {flag} "
        f"a column's number, from 1 to {table.width:,}{known}."
    )


def _named(names: list[str], wanted: str) -> list[int]:
    wanted = " ".join(wanted.split())
    return [at for at, name in enumerate(names) if name == wanted] or [
        at for at, name in enumerate(names) if name.casefold() == wanted.casefold()
    ]


def _all_chosen(table: CellTable, wanted: Sequence[str], flag: str) -> list[int]:
    """Commas part several columns, unless they are in a column's name."""
    words = (
        word for one in wanted for word in ([one] if _named(table.names, one) else one.split(","))
    )
    return sorted({chosen_column(table, word, flag) for word in words})


def _same_columns(first: Columns, columns: list[int], names: list[str]) -> list[int]:
    """Finds columns of the training table in another, in the same order."""
    if [name.casefold() for name in names] == [name.casefold() for name in first.names]:
        return columns
    return [at for column in columns for at in _named(names, first.names[column])[:1]]


def _usual_label(table: CellTable, taken: Sequence[int]) -> int:
    names, file = table.names, table.file
    if not any(names):
        raise NoLabelsError(
            f"{file} has no header row of words. Add one, or give --label the name of the labels' "
            f"column, or its number from 1 to {len(names):,}."
        )
    folded = [name.casefold() for name in names]
    y_is_a_coordinate = "x" in folded and len(names) > 2
    candidates = [
        at
        for at, name in enumerate(folded)
        if name in LABEL_NAMES and not (name == "y" and y_is_a_coordinate) and at not in taken
    ] or [at for at in table.class_names if at not in taken]
    if len(candidates) > 1:
        raise UserError(
            f"In {file}, {listed([names[at] for at in candidates])} could each be the labels. "
            "Choose one with --label, and leave out the others with --drop unless they are "
            "features."
        )
    if not candidates:
        raise NoLabelsError(
            f"{file} has no column that is clearly the labels among {listed(names)}. Name it "
            "'label', or choose it with --label. A file without labels cannot be used."
        )
    return candidates[0]


def _embedded_images(table: CellTable, options: ImportOptions, dropped: list[int]) -> int | None:
    found = [at for at in table.images if at not in dropped]
    if options.image_column is not None:
        chosen = chosen_column(table, options.image_column, "--image-column")
        if chosen in found:
            return chosen
    elif len(found) < 2:
        return next(iter(found), None)
    raise UserError(
        f"{table.file} has images in {listed([table.names[at] for at in table.images])}. Choose "
        "one with --image-column."
    )
