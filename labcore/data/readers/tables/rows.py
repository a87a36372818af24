"""The rows of a data set's tables: which are kept, and their classes, domains and splits."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from labcore.data.readers import images, limits
from labcore.data.readers.labels import (
    Labels,
    encode,
    lookalike_notes,
    looks_missing,
    missing_value_notes,
    names_of_numbers,
)
from labcore.data.readers.naming import listed, split_named_in, splits_of_cells
from labcore.data.readers.options import ImportOptions
from labcore.data.readers.raw import Progress, RawDataset, SplitName
from labcore.data.readers.tables.cells import CellTable, numbers_in
from labcore.data.readers.tables.columns import LABEL_NAMES, Columns
from labcore.data.readers.tables.numerals import BETWEEN_CELLS, looks_numeric
from labcore.errors import UserError

REMOVAL = "leave out such rows with --drop-incomplete"
_TOTAL = re.compile(r"\s*((grand |sub-?)?totals?|sum|average|mean):?\s*", re.IGNORECASE)
_MINUS_ONE = re.compile(r"-1(\.0*(e\+0+)?)?")
_ROWS_BETWEEN_CHECKS = 1000


@dataclass(frozen=True)
class Table:
    """One file's rows, once its columns have their uses."""

    source: CellTable
    columns: Columns
    split: SplitName | None
    """Of its rows, unless a column gives theirs."""
    numbers: list[int]
    """Of the rows, as the user counts them."""
    lines: list[str]
    """Each row's features, with `BETWEEN_CELLS` between them."""
    texts: dict[int, list[str]]
    """The cells of every other column."""

    @property
    def file(self) -> str:
        return self.source.file

    def place(self, row: int, column: int) -> str:
        return f"{self.file}, row {self.numbers[row]:,}, {self.columns.describe(column)}"

    def cells(self, role: str) -> list[str]:
        return self.texts[self.columns.roles[role]]

    def labels(self, column: int) -> Labels:
        values = np.array(self.texts[column], dtype=object)
        return Labels(values, partial(self.place, column=column), REMOVAL)

    def splits(self) -> list[SplitName]:
        if (column := self.columns.roles.get("split")) is None:
            return [self.split or "train"] * len(self.numbers)
        return splits_of_cells(self.texts[column], partial(self.place, column=column))

    def keeping(self, kept: Sequence[bool]) -> "Table":
        return replace(
            self,
            numbers=list(compress(self.numbers, kept)),
            lines=list(compress(self.lines, kept)),
            texts={at: list(compress(cells, kept)) for at, cells in self.texts.items()},
        )


def gather(
    source: CellTable, columns: Columns, split: SplitName | None, options: ImportOptions
) -> Table:
    width, features, file = source.width, len(columns.features), source.file
    others = sorted(set(range(width)) - set(columns.features), reverse=True)
    table = Table(source, columns, split, [], [], {column: [] for column in others})
    for number, cells in source.rows:
        if len(cells) < width and options.drop_incomplete:
            cells = [""] * width  # which of its cells are missing is unknown
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise _misfit(source, number, len(cells))
        del cells[width:]
        for column in others:
            table.texts[column].append(cells.pop(column))
        line = BETWEEN_CELLS.join(cells)
        if line.count(BETWEEN_CELLS) >= max(1, features):
            raise UserError(f"{file}, row {number:,} holds a control character. Remove it.")
        table.numbers.append(number)
        table.lines.append(line.replace("\n", "\t"))
        if (count := len(table.lines)) % _ROWS_BETWEEN_CHECKS == 0:
            limits.check_shape(file, (count, features))
            limits.check_in_memory(file, limits.stored_bytes((count, features)))
    if not table.numbers:
        raise UserError(f"{file} has no rows below its header. Add a row for each sample.")
    return table


def _misfit(source: CellTable, number: int, cells: int) -> UserError:
    cure = "Correct it"
    if cells < source.width:
        cure = f"Complete it, or {REMOVAL}"
    elif source.delimiter:
        cure += f", and put quotation marks around any cell that contains {source.delimiter!r}"
    return UserError(
        f"{source.file}, row {number:,} has {cells:,} {'cell' if cells == 1 else 'cells'} where "
        f"the table has {source.width:,} columns. {cure}."
    )


def usable(tables: list[Table], options: ImportOptions) -> tuple[list[Table], list[str]]:
    """Leaves out unlabelled test rows and, if asked, incomplete rows; and notes what was done."""
    trained = {
        label.strip()
        for table in tables
        for label, split in zip(table.cells("label"), _loose_splits(table), strict=True)
        if split == "train"
    }
    kept, notes = [], []
    for table in tables:
        _check_quotations(table)
        notes += _notes_on_columns(table)
        table = _without_hidden_labels(table, trained, notes)
        if options.drop_incomplete:
            table = _complete(table, notes)
        if table.numbers:
            _check_totals(table)
            _check_first_label(table)
            kept.append(table)
    if not kept:
        raise UserError(
            f"No row is left. {' '.join(notes[-1:])} Leave out the emptiest columns with --drop."
        )
    return kept, list(dict.fromkeys(notes))


def unlabelled_note(file: str) -> str:
    return f"{file} has no labels, so it was left out."


def _loose_splits(table: Table) -> list[SplitName | None]:
    """Each row's split, before any row has been checked."""
    if "split" not in table.columns.roles:
        return [table.split or "train"] * len(table.numbers)
    named = {cell: split_named_in(cell) for cell in set(table.cells("split"))}
    return [named[cell] for cell in table.cells("split")]


def _without_hidden_labels(table: Table, trained: set[str], notes: list[str]) -> Table:
    """A competition gives every test row an empty label, or a mark that training rows lack."""
    for split in ("test", "validation"):
        inside = [its == split for its in _loose_splits(table)]
        labels = {label.strip() for label in compress(table.cells("label"), inside)}
        marks = (looks_missing(one) or _MINUS_ONE.fullmatch(one) for one in labels - {""})
        if labels and all(marks) and not (labels - {""}) & trained:
            notes.append(
                unlabelled_note(table.file)
                if all(inside)
                else f"The {sum(inside):,} {split} rows of {table.file} have no labels, so they "
                "were left out."
            )
            table = table.keeping([not one for one in inside])
    return table


def _complete(table: Table, notes: list[str]) -> Table:
    columns = table.columns
    gaps: dict[int, list[int]] = {}
    for column in (*columns.roles.values(), *columns.one_hot):
        cells = table.texts[column]
        marks = marks_among(cells)
        gaps[column] = [row for row, cell in enumerate(cells) if cell in marks]
    for row, line in enumerate(table.lines if columns.features else ()):
        for column, cell in zip(columns.features, line.split(BETWEEN_CELLS), strict=True):
            if not cell[-1:].isdigit() and _is_gap(cell):
                gaps.setdefault(column, []).append(row)
    lost = {row for rows in gaps.values() for row in rows}
    if lost:
        emptiest = sorted(filter(gaps.get, gaps), key=lambda at: (-len(gaps[at]), at))
        counts = ", ".join(f"{len(gaps[at]):,} in {columns.describe(at)}" for at in emptiest[:3])
        notes.append(
            f"In {table.file}, {len(lost):,} of {len(table.numbers):,} rows were left out as "
            f"incomplete ({rows_listed([table.numbers[row] for row in sorted(lost)])}). Missing "
            f"values: {counts}{', and others' * (len(emptiest) > 3)}."
        )
    kept = table.keeping([row not in lost for row in range(len(table.numbers))])
    labels = table.cells("label")
    if kept.numbers and (gone := set(labels) - set(kept.cells("label")) - marks_among(labels)):
        notes.append(f"In {table.file}, no complete row has the label {listed(sorted(gone))}.")
    return kept


def rows_listed(numbers: list[int], most: int = 5) -> str:
    shown = ", ".join(map(str, numbers[:most])) + ", …" * (len(numbers) > most)
    return f"row{'s' * (len(numbers) > 1)} {shown}"


def _is_gap(cell: str) -> bool:
    return not cell.strip() or looks_missing(cell.strip())


def marks_among(cells: Iterable[str]) -> set[str]:
    """The cells that stand for no value. Among other words, 'none' is an answer."""
    distinct = set(cells)
    marks = set(filter(_is_gap, distinct))
    if all(map(looks_numeric, distinct - marks)):
        return marks
    return {cell for cell in marks if cell.strip().casefold() not in ("none", "nil")}


def _check_quotations(table: Table) -> None:
    """An open quotation mark passes unseen in a column that need not hold numbers."""
    if (delimiter := table.source.delimiter) is None:
        return
    for column, cells in table.texts.items():
        # Free text may have a delimiter on its second line, but not a whole row's.
        least = table.source.width - 1 if column in table.columns.dropped else 1
        for row, cell in enumerate(cells):
            if "\n" in cell and any(one.count(delimiter) >= least for one in cell.split("\n")[1:]):
                raise UserError(
                    f"{table.place(row, column)} opens a quotation that swallows the next rows. "
                    "Close its quotation mark."
                )


def _check_totals(table: Table) -> None:
    for column, cells in table.texts.items():
        free_text = column in (*table.columns.dropped, *table.columns.one_hot)
        for cell, count in Counter(cells).items():
            if count == 1 and _TOTAL.fullmatch(cell) and (cell == cells[-1] or not free_text):
                raise UserError(
                    f"{table.place(cells.index(cell), column)} holds '{cell.strip()}', so the row "
                    "looks like totals and not a sample. Remove it."
                )


def _check_first_label(table: Table) -> None:
    """Refuses a first row whose label may be the column's name, beside numbers such as 400, 410."""
    if table.source.header is not None or "image" in table.columns.roles:
        return
    labels = table.cells("label")
    first, others_recur = labels[0], len(set(labels)) < len(labels)
    if others_recur and labels.count(first) == 1 and not looks_numeric(first):
        raise UserError(
            f"{table.place(0, table.columns.roles['label'])} holds '{first[:60]}', which no other "
            "row has, so the row could be a header or a sample. Give --label that name if it is a "
            "header, or put a header of words above it."
        )


def _notes_on_columns(table: Table) -> list[str]:
    columns, file, label = table.columns, table.file, table.columns.roles["label"]
    notes = [
        f"In {file}, {columns.describe(at)} was left out as an index." for at in columns.indexes
    ]
    if columns.dropped:
        notes.append(
            f"These columns were left out: {listed([*map(columns.title, columns.dropped)])}."
        )
    numbered = table.source.delimiter and numbers_in(columns.names)
    if numbered and columns.names[label].casefold() not in LABEL_NAMES:
        notes.append(
            f"In {file}, the row {listed(columns.names, 4)} was read as the header, and column "
            f"{label + 1} (counting from 1) as the labels."
        )
    return [*notes, *table.source.notes]


def categories(
    tables: list[Table], column_of: Callable[[Table], int], kind: str
) -> tuple[list[str], np.ndarray]:
    """The names in one column of every table, and each row's position in them."""
    names, positions = encode(
        {at: table.labels(column_of(table)) for at, table in enumerate(tables)}, kind
    )
    first, *others = (table.source.class_names.get(column_of(table)) for table in tables)
    for table, declared in zip(tables[1:], others, strict=True):
        if declared != first:
            raise UserError(
                f"{tables[0].file} and {table.file} name their classes differently, so they are "
                "not of one data set. Leave one out with --ignore."
            )
    if first and all(name.isdecimal() for name in names):
        names = names_of_numbers(list(map(int, names)), first, tables[0].file)
    return names, np.concatenate([*positions.values()])


@dataclass(frozen=True)
class Targets:
    """The class and domain of every row, through all the tables."""

    class_names: list[str]
    y: np.ndarray
    domain_names: list[str]
    domain: np.ndarray | None

    def notes(self) -> list[str]:
        classes, domains = (
            sorted(marks_among(one)) for one in (self.class_names, self.domain_names)
        )
        answers = [name for name in self.class_names if name.casefold() in ("none", "nil")]
        return [
            *missing_value_notes(classes, domains, REMOVAL),
            *missing_value_notes(answers, []),
            *lookalike_notes(self.class_names),
        ]


def targets_of(tables: list[Table]) -> Targets:
    classes, y = categories(tables, lambda table: table.columns.roles["label"], "label")
    with_domains = [table.file for table in tables if "domain" in table.columns.roles]
    if not with_domains:
        return Targets(classes, y, [], None)
    if len(with_domains) < len(tables):
        raise UserError(
            f"The tables differ in their columns: only {listed(with_domains)} has 'domain'. Make "
            "them the same, or leave it out with --drop."
        )
    return Targets(
        classes, y, *categories(tables, lambda one: one.columns.roles["domain"], "domain")
    )


def image_set(
    targets: Targets,
    rows: Iterable[tuple[int, SplitName, images.ImageFile]],
    notes: list[str],
    size: int | None,
    progress: Progress,
) -> RawDataset:
    """`rows` has the position in `targets`, the split and the image of each sample."""
    y = targets.y.tolist()
    domain = [None] * len(y) if targets.domain is None else targets.domain.tolist()
    labelled = [(split, images.LabelledImage(file, y[at], domain[at])) for at, split, file in rows]
    parts, decided = images.image_splits(labelled, size, progress)
    notes = [*notes, *targets.notes(), *decided]
    return RawDataset(targets.class_names, parts, targets.domain_names, notes)
