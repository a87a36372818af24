"""Finds the table in a delimited text file: its delimiter, its header and its rows."""

import csv
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path

from labcore.data.readers.labels import looks_missing
from labcore.data.readers.numerals import looks_numeric
from labcore.errors import UserError

Row = tuple[int, list[str]]
"""Its number as a spreadsheet counts it, and its cells."""

# Commas last: they lose a tie, since they are also written within numbers.
_DELIMITERS = "\t;|,"
# What np.savetxt puts before its header.
_SAVETXT_MARK = re.compile(r"^#\s*(?=[^\W\d])|^# +(?=\d)")
_HEAD_LINES = 200
_CELLS_JUDGED = 50
_SURE_RUN = 6
"""So many evenly spaced numbers in a first row are not a sample."""


@dataclass(frozen=True)
class CellTable:
    """A table's cells as text, before any column has a use."""

    delimiter: str
    header: list[str] | None
    width: int
    last_title: int | None
    """The number of the last row of text above the table."""
    rows: Iterator[Row]


@contextmanager
def open_table(path: Path, label_names: Collection[str], name: str) -> Iterator[CellTable]:
    """Opens a file as rows of cells. A row with one of `label_names` is likely its header."""
    try:
        with path.open("rb") as binary:
            # Tells UTF-8, -16 and -32 apart. A guess among code pages would misspell classes.
            encoding = json.detect_encoding(binary.read(4))
        with path.open(encoding=encoding) as file:
            lines = (line.lstrip("\ufeff") for line in file)  # joined files keep their BOMs
            head = _head_of(lines)
            if any("\0" in line for line in head):
                raise UnicodeError
            if head and (stated := re.match(r'"?sep=(.)"?[\s,;]*$', head[0], re.IGNORECASE)):
                # Excel hides this line, and does not count it.
                delimiter, head = stated[1], head[1:]
            else:
                delimiter = max(_DELIMITERS, key=lambda one: _fitness(head, one))
            rows = _rows_of(chain(head, lines), delimiter, name)
            yield _find_table(rows, delimiter, label_names, name)
    except UnicodeError:
        raise UserError(
            f"{name} is not UTF-8 text, and does not say how its letters are encoded. Save it "
            "as UTF-8 (in Excel, as 'CSV UTF-8')."
        ) from None
    except OSError as error:
        raise UserError(f"Cannot read {name} ({error.strerror}). Check the path.") from None


def _head_of(lines: Iterator[str]) -> list[str]:
    head, count = [], 0
    for line in lines:
        head.append(line)
        count += bool(line.strip(f'{_DELIMITERS} "\n'))
        if count == _HEAD_LINES:
            break
    return head


def _rows_of(lines: Iterator[str], delimiter: str, file: str) -> Iterator[Row]:
    """Splits lines into numbered rows, and leaves out blank ones."""
    number = 0
    try:
        for number, cells in enumerate(
            csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
        ):
            if any(map(str.strip, cells)):
                yield number, cells
    except csv.Error:
        raise UserError(
            f"{file}, row {number + 1:,} has a cell that does not end. Close its quotation mark."
        ) from None


def _fitness(head: list[str], delimiter: str) -> float:
    """The share of numbers in the rows that the delimiter splits, plus a little for splitting."""
    try:
        rows = [_trimmed(cells) for _, cells in _rows_of(iter(head), delimiter, "")]
    except UserError:
        return 0
    judged = (cells[:_CELLS_JUDGED] for cells in rows if len(cells) > 1)
    return sum(0.1 + numbers_in(cells) / len(cells) for cells in judged)


def _find_table(
    rows: Iterator[Row], delimiter: str, label_names: Collection[str], file: str
) -> CellTable:
    head = list(islice(rows, _HEAD_LINES))
    cells = [_trimmed([_SAVETXT_MARK.sub("", row[0]), *row[1:]]) for _, row in head]
    wide = [row for row in cells if _filled(row) > 1]
    if len(wide) < 2:
        raise UserError(
            f"{file} holds no table. It needs a row for each sample, with commas, semicolons, "
            "tabs or pipes between its label and its features."
        )
    # From the end, so that the rows of data win a tie with the titles.
    width = Counter(map(len, reversed(wide))).most_common(1)[0][0]
    numbers = Counter(map(numbers_in, reversed(wide))).most_common(1)[0][0]
    clean = next(
        (at for at, row in enumerate(cells) if len(row) >= width and numbers_in(row) >= numbers),
        len(cells) - 1,
    )
    header_at = _header_in(cells, clean, label_names, file)
    if header_at is None:
        header = None
        start = next(
            at
            for at, row in enumerate(cells)
            if at == clean or (_filled(row) > 1 and numbers_in(row))
        )
    else:
        header, start = [" ".join(cell.split()) for cell in cells[header_at]], header_at + 1
        width = len(header)
    top = start if header_at is None else header_at
    last_title = head[top - 1][0] if top else None
    return CellTable(delimiter, header, width, last_title, chain(head[start:], rows))


def _header_in(
    rows: list[list[str]], clean: int, label_names: Collection[str], file: str
) -> int | None:
    """Finds the header at or above `clean`, the first row that has as many numbers as most.

    It is the row that names the labels, else a row of words, else one that numbers the columns.
    """

    def names_the_label(at: int) -> bool:
        for column, cell in enumerate(rows[at]):
            if " ".join(cell.split()).casefold() in label_names:
                # Among numbers, "Y" or "target" may be a class.
                recurs = any(row[column : column + 1] == [cell] for row in rows[at + 1 :])
                if at < clean or (not recurs and (len(cell) > 1 or cell in label_names)):
                    return True
        return False

    above = [at for at in range(clean + 1) if _filled(rows[at]) > 1]
    if named := [at for at in above if names_the_label(at)]:
        return max(named, key=lambda at: (_filled(rows[at]), at))
    wide = [at for at in above if len(rows[at]) >= len(rows[clean])]
    worded = [
        at
        for at in wide
        if at < clean
        and not numbers_in(rows[at])
        and 2 * sum(map(looks_missing, rows[at])) <= len(rows[at])
    ]
    if worded:
        return max(worded, key=lambda at: (_filled(rows[at]), -at))
    return next((at for at in wide[-2:] if _numbers_the_columns(rows[at:], file)), None)


def _numbers_the_columns(rows: list[list[str]], file: str) -> bool:
    """Whether the first row is an even run of numbers, such as pandas' 0, 1, 2, and no sample."""
    first, *below = rows
    names = first[1:] if first[0] == "" else first  # pandas leaves its index unnamed
    try:
        numbers = [float(name.replace(",", ".")) for name in names]
    except ValueError:
        return False
    steps = {after - before for before, after in pairwise(numbers)}
    counts = names == [str(at) for at in range(len(names))]
    if not below or len(steps) != 1 or steps == {0} or not (counts or len(names) > 2):
        return False
    columns = zip(*(row for row in rows if len(row) == len(first)), strict=True)
    unlike_its_column = any(
        name.isdigit() and not any(cell.lstrip("-").isdigit() for cell in cells)
        for name, *cells in columns
    )
    if unlike_its_column or len(names) >= _SURE_RUN or (counts and not first[0]):
        return True
    if counts:
        raise UserError(
            f"In {file}, the row {', '.join(first)} could be a header or a sample. Put a header "
            "of words in its place, or above it if it is a sample."
        )
    return False


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def numbers_in(cells: list[str]) -> int:
    return sum(map(looks_numeric, cells))
