"""A table as cells of text, whatever its format, and where its header and its rows begin."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise

from labcore.data.readers.labels import looks_missing
from labcore.data.readers.tables.numerals import looks_numeric
from labcore.errors import UserError

Row = tuple[int, list[str]]
"""Its number as a spreadsheet counts it, and its cells."""

HEAD_LINES = 200
SAVETXT_MARK = re.compile(r"^#\s*(?=[^\W\d])|^# +(?=\d)")
"""What np.savetxt puts before its header."""
_SURE_RUN = 6
"""So many evenly spaced numbers in a first row are not a sample."""


class NoTableError(UserError):
    """A file or sheet has no two columns, as prose and lists of names have not."""


@dataclass(frozen=True)
class CellTable:
    """A table's cells as text, before any column has a use."""

    file: str
    """As messages give it."""
    delimiter: str | None
    """None unless the file is text."""
    header: list[str] | None
    width: int
    rows: Iterator[Row]
    notes: Sequence[str] = ()
    class_names: Mapping[int, list[str]] = field(default_factory=dict)
    """For each column that has them, the names that its numbers stand for."""
    images: Mapping[int, Sequence[bytes | None]] = field(default_factory=dict)
    """For each column that holds image files, those of rows 1, 2, …."""
    sheets: Sequence[str] = ()
    """Of its workbook."""

    @property
    def names(self) -> list[str]:
        """Empty for a column without one."""
        return self.header or [""] * self.width


def find_table(
    rows: Iterator[Row], delimiter: str | None, label_names: Collection[str], file: str
) -> CellTable:
    head = list(islice(rows, HEAD_LINES))
    cells = [trimmed([SAVETXT_MARK.sub("", row[0]), *row[1:]]) for _, row in head]
    wide = [row for row in cells if _filled(row) > 1]
    if len(wide) < 2:
        raise NoTableError(
            f"{file} holds no table. It needs a row for each sample, with commas, semicolons, "
            "tabs, pipes or spaces between its label and its features."
        )
    # From the end, so that the rows of data win a tie with the titles.
    width = Counter(map(len, reversed(wide))).most_common(1)[0][0]
    numbers = Counter(map(numbers_in, reversed(wide))).most_common(1)[0][0]
    clean = next(
        (at for at, row in enumerate(cells) if len(row) >= width and numbers_in(row) >= numbers),
        len(cells) - 1,
    )
    if delimiter == " ":
        cells[:clean] = [_unless_title(row, width, label_names) for row in cells[:clean]]
    header_at = _header_in(cells, clean, label_names, file)
    if header_at is None and not numbers and _recurs_nowhere(cells[clean:]):
        header_at = clean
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
    note = f"In {file}, the text down to row {head[top - 1][0]} was left out as a title."
    return CellTable(file, delimiter, header, width, chain(head[start:], rows), [note] * (top > 0))


def _unless_title(row: list[str], width: int, label_names: Collection[str]) -> list[str]:
    """Joins the words of a title again, which were split at spaces as if they were columns."""
    names_the_label = any(cell.casefold() in label_names for cell in row)
    short_header = names_the_label and len(row) == width - 1  # refused later, not lost
    is_row = len(row) == width or short_header or 2 * numbers_in(row) >= len(row)
    return row if is_row else [" ".join(row)]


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


def _recurs_nowhere(rows: list[list[str]]) -> bool:
    """In a table of words alone, a header differs from a sample by sharing no cell with another."""
    first, *below = rows
    return not any(cell == other for row in below for cell, other in zip(first, row, strict=False))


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


def trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def numbers_in(cells: list[str]) -> int:
    return sum(map(looks_numeric, cells))
