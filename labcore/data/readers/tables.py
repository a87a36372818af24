"""Tables with a row for each sample: features or pixels, and a label."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from labcore.data.readers import limits, samples
from labcore.data.readers.delimited import CellTable, numbers_in, open_table
from labcore.data.readers.labels import Labels, encode, missing_value_notes
from labcore.data.readers.naming import (
    listed,
    names_of_files,
    split_named_in,
    splits_of_cells,
    splits_of_files,
)
from labcore.data.readers.numerals import (
    BETWEEN_CELLS,
    TextBlock,
    block_of,
    looks_numeric,
    read_numbers,
)
from labcore.data.readers.raw import SPLITS, RawDataset, SplitName, divided
from labcore.errors import UserError

CELLS_IN_A_BLOCK = 200_000
_LABEL_NAMES = ("label", "labels", "class", "target", "y")
_TOTAL = re.compile(r"\s*((grand |sub-?)?totals?|sum|average|mean):?\s*", re.IGNORECASE)
_INDEX = re.compile(r"|unnamed: 0(\.\d+)?|index|#|((row|sample|image)[ _]?)?id")
# Names, with # for each number.
_PIXEL = re.compile(r"(pixel|pix|px)([\W_]*#)+|#x#")
_NEUTRAL = re.compile(r"|(|[xvpc]|col|column|var|feat|feature)[\W_]*#")


@dataclass(frozen=True)
class _ParsedTable:
    """One file's numbers and columns of text."""

    file: str
    feature_names: list[str]
    x: np.ndarray
    texts: dict[str, Labels]
    """The `label` column, and perhaps `split` and `domain`."""
    notes: list[str]


@dataclass(frozen=True)
class _Columns:
    """What each column of a table is for."""

    names: list[str]
    """Empty for a column without one."""
    roles: dict[str, int]
    """The `label` column, and perhaps `split` and `domain`."""
    indexes: list[int]
    features: list[int]

    def describe(self, column: int) -> str:
        name = self.names[column]
        return f"column '{name[:60]}'" if name else f"column {column + 1}"


def read_tables(files: Sequence[Path], label: str | None = None) -> RawDataset:
    """Reads one file, or several named for their splits. `label` is a column's name or number."""
    paths = sorted(set(files), key=lambda path: (split_named_in(path.stem) != "train", path))
    names = names_of_files(paths)
    tables = [_read_table(path, label, name) for path, name in zip(paths, names, strict=True)]
    first = tables[0]
    features = {str(paths[at]): _in_order_of(first, table) for at, table in enumerate(tables)}
    class_names, y = encode({at: table.texts["label"] for at, table in enumerate(tables)})
    domain_names, domains = encode(
        {at: table.texts["domain"] for at, table in enumerate(tables) if "domain" in table.texts},
        kind="domain",
    )
    splits = _splits_of(tables, paths)
    shaped, notes = _as_samples(features, first.feature_names)
    domain = _joined([*domains.values()]) if domains else None
    parts = divided(_joined([*shaped.values()]), _joined([*y.values()]), domain, splits)
    notes = [*(note for table in tables for note in table.notes), *notes]
    notes += missing_value_notes(class_names, domain_names)
    return RawDataset(class_names, parts, domain_names, notes)


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _in_order_of(first: _ParsedTable, table: _ParsedTable) -> np.ndarray:
    """The table's features, in the order of the first table's columns."""
    wanted, found = ([name.casefold() for name in one.feature_names] for one in (first, table))
    if ("domain" in first.texts) != ("domain" in table.texts):
        difference = "only one has 'domain'"
    elif wanted == found:
        return table.x
    elif sorted(wanted) == sorted(found) and len(set(found)) == len(found):
        position = {name: at for at, name in enumerate(found)}
        return table.x[:, [position[name] for name in wanted]]
    elif unshared := sorted(set(wanted) ^ set(found)):
        difference = f"only one has {listed(unshared)}"
    else:
        difference = f"they have {len(wanted):,} and {len(found):,} features"
    raise UserError(
        f"{first.file} and {table.file} differ in their columns: {difference}. Make them the same."
    )


def _splits_of(tables: list[_ParsedTable], paths: list[Path]) -> list[SplitName]:
    """Each row's split, from its `split` column or else its file's name."""
    unsplit = [path for path, one in zip(paths, tables, strict=True) if "split" not in one.texts]
    by_name = iter(splits_of_files(unsplit) if len(paths) > 1 else SPLITS[:1])
    splits: list[SplitName] = []
    for table in tables:
        if column := table.texts.get("split"):
            splits += splits_of_cells(column.values.tolist(), column.place)
        else:
            splits += [next(by_name)] * len(table.x)
    return splits


def _as_samples(arrays: samples.Arrays, names: list[str]) -> tuple[samples.Arrays, list[str]]:
    """Images if the columns are named as pixels, or are merely numbered and look like pixels."""
    forms = {re.sub(r"\d+", "#", name.casefold()) for name in names}
    numbers = [tuple(map(int, re.findall(r"\d{1,9}", name))) for name in names]
    shape = _grid_of(numbers) or samples.square_shape(len(names))
    if not shape or len(forms) > 1:
        return arrays, []
    form = forms.pop()
    neutral = _NEUTRAL.fullmatch(form) or len(names) in samples.FAMILIAR_ROWS
    if not (_PIXEL.fullmatch(form) or (neutral and samples.look_like_pixels(arrays))):
        return arrays, []
    if numbers != sorted(numbers) and len(set(numbers)) == len(numbers):
        order = sorted(range(len(names)), key=numbers.__getitem__)
        arrays = {where: array[:, order] for where, array in arrays.items()}
    return samples.unflatten(arrays, shape)


def _grid_of(numbers: list[tuple[int, ...]]) -> tuple[int, int, int] | None:
    """The shape of an image whose names give a row and a column, as 1x2 or pixel_0_1 do."""
    if all(len(pair) == 2 for pair in numbers):
        height, width = (len(set(axis)) for axis in zip(*numbers, strict=True))
        if height * width == len(numbers) and min(height, width) >= samples.SMALLEST_SIDE:
            return 1, height, width
    return None


def _read_table(path: Path, label: str | None, file: str) -> _ParsedTable:
    chosen = [] if label is None or label.isdecimal() else [label, label.casefold()]
    with open_table(path, [*_LABEL_NAMES, *chosen], file) as text:
        limits.check_in_memory(file, path.stat().st_size)
        columns = _assign_columns(text, label, file)
        rows, blocks, aside = _gather(text, columns, file)

    def place(row: int, column: int) -> str:
        return f"{file}, row {rows[row]:,}, {columns.describe(column)}"

    for column, cells in aside.items():
        _check_texts(cells, text.delimiter, partial(place, column=column))
    label_at = columns.roles["label"]
    labels = aside[label_at]
    if text.header is None:
        _check_first_label(labels, place(0, label_at))
    x = read_numbers(
        blocks,
        (len(rows), len(columns.features)),
        text.delimiter,
        lambda row, feature: place(row, columns.features[feature]),
    )
    if (row := _row_of_sums(x, labels)) is not None:
        raise UserError(f"{file}, row {rows[row]:,} holds the totals of the other rows. Remove it.")
    texts = {
        role: Labels(np.array(aside[column], dtype=object), partial(place, column=column))
        for role, column in columns.roles.items()
    }
    notes = [
        f"In {file}, {columns.describe(at)} was left out as an index." for at in columns.indexes
    ]
    if numbers_in(columns.names) and columns.names[label_at].casefold() not in _LABEL_NAMES:
        notes.append(
            f"In {file}, the row {listed(columns.names, 4)} was read as the header, and column "
            f"{label_at + 1} (counting from 1) as the labels."
        )
    if text.last_title:
        notes.append(f"In {file}, the text down to row {text.last_title} was left out as a title.")
    return _ParsedTable(file, [columns.names[at] for at in columns.features], x, texts, notes)


def _gather(
    text: CellTable, columns: _Columns, file: str
) -> tuple[list[int], list[TextBlock], dict[int, list[str]]]:
    """The rows' numbers, their features as text, and the cells of every other column."""
    width, features = text.width, len(columns.features)
    others = sorted(set(range(width)) - set(columns.features), reverse=True)
    aside: dict[int, list[str]] = {column: [] for column in others}
    rows: list[int] = []
    blocks: list[TextBlock] = []
    lines: list[str] = []
    for number, cells in text.rows:
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise UserError(
                f"{file}, row {number:,} has {len(cells):,} {'cells' if cells[1:] else 'cell'} "
                f"where the table has {width:,} columns. Complete or remove the row, and put "
                f"quotation marks around any cell that contains {text.delimiter!r}."
            )
        del cells[width:]
        for column in others:
            aside[column].append(cells.pop(column))
        rows.append(number)
        line = BETWEEN_CELLS.join(cells)
        if line.count(BETWEEN_CELLS) >= features:
            raise UserError(f"{file}, row {number:,} holds a control character. Remove it.")
        lines.append(line.replace("\n", "\t"))
        if len(lines) * features >= CELLS_IN_A_BLOCK:
            limits.check_shape(file, (len(rows), features))
            limits.check_in_memory(file, limits.stored_bytes((len(rows), features)))
            blocks.append(block_of(lines, len(rows) - len(lines)))
            lines = []
    if not rows:
        raise UserError(f"{file} has no rows below its header. Add a row for each sample.")
    if lines:
        blocks.append(block_of(lines, len(rows) - len(lines)))
    return rows, blocks, aside


def _check_texts(cells: list[str], delimiter: str, place: Callable[[int], str]) -> None:
    """Refuses what would pass unseen in a column that need not hold numbers."""
    for cell, count in Counter(cells).items():
        if count == 1 and _TOTAL.fullmatch(cell):
            raise UserError(
                f"{place(cells.index(cell))} holds '{cell.strip()}', so the row looks like totals "
                "and not a sample. Remove it."
            )
        if delimiter in cell.partition("\n")[2]:
            raise UserError(
                f"{place(cells.index(cell))} opens a quotation that swallows the next rows. Close "
                "its quotation mark."
            )


def _check_first_label(labels: list[str], place: str) -> None:
    """Refuses a first row whose label may be the column's name, beside numbers such as 400, 410."""
    first, others_recur = labels[0], len(set(labels)) < len(labels)
    if others_recur and labels.count(first) == 1 and not looks_numeric(first):
        raise UserError(
            f"{place} holds '{first[:60]}', which no other row has, so the row could be a header "
            "or a sample. Give --label that name if it is a header, or put a header of words "
            "above it."
        )


def _row_of_sums(x: np.ndarray, labels: list[str]) -> int | None:
    """A row that adds up the others, under a label of its own in whatever language."""
    counts, total = Counter(labels), x.sum(axis=0, dtype=np.float64)
    alone = [row for row, label in enumerate(labels) if counts[label] == 1]
    sums = np.isclose(x[alone], total - x[alone], rtol=1e-3, atol=0).all(axis=1)
    return alone[sums.argmax()] if len(x) > 3 and total.any() and sums.any() else None


def _assign_columns(text: CellTable, label: str | None, file: str) -> _Columns:
    names = text.header or [""] * text.width
    folded = [name.casefold() for name in names]
    roles = {"label": _usual_label(names, file) if label is None else _chosen(names, label, file)}
    for role in ("split", "domain"):
        if role in folded and folded.index(role) != roles["label"]:
            roles[role] = folded.index(role)
    rest = [at for at in range(text.width) if at not in roles.values()]
    indexes = [
        at for at in rest if text.header and _INDEX.fullmatch(folded[at]) and (names[at] or at == 0)
    ]
    features = [at for at in rest if at not in indexes]
    if not features:
        raise UserError(f"{file} has no column of features beside its labels. Add some.")
    return _Columns(names, roles, indexes, features)


def _usual_label(names: list[str], file: str) -> int:
    if not any(names):
        raise UserError(
            f"{file} has no header row of words. Add one, or give --label the name of the labels' "
            f"column, or its number from 1 to {len(names):,}."
        )
    folded = [name.casefold() for name in names]
    y_is_a_coordinate = "x" in folded and len(names) > 2
    candidates = [
        at
        for at, name in enumerate(folded)
        if name in _LABEL_NAMES and not (name == "y" and y_is_a_coordinate)
    ]
    if len(candidates) > 1:
        raise UserError(
            f"In {file}, {listed([names[at] for at in candidates])} could each be the labels. "
            "Remove the others, or choose one with --label and the others become features."
        )
    if not candidates:
        raise UserError(
            f"{file} has no column that is clearly the labels among {listed(names)}. Name it "
            "'label', or choose it with --label. A file without labels cannot be used."
        )
    return candidates[0]


def _chosen(names: list[str], label: str, file: str) -> int:
    """The column that --label means: by name if there is such a name, else by number."""
    wanted = " ".join(label.split())
    matches = [at for at, name in enumerate(names) if name == wanted] or [
        at for at, name in enumerate(names) if name.casefold() == wanted.casefold()
    ]
    if len(matches) == 1:
        return matches[0]
    if not matches and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    known = f", or one of {listed(names)}" if any(names) else ""
    raise UserError(
        f"{file} has {'several columns' if matches else 'no column'} '{label}'. Give --label a "
        f"column's number, from 1 to {len(names):,}{known}."
    )
