"""Splits a text file, gzipped or not, into rows of cells."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, cast

from labcore.data.readers import limits
from labcore.data.readers.tables.cells import (
    HEAD_LINES,
    SAVETXT_MARK,
    CellTable,
    Row,
    find_table,
    numbers_in,
    trimmed,
)
from labcore.data.readers.tables.numerals import holds_several_numbers
from labcore.errors import UserError

# Commas last: they lose a tie, since they are also written within numbers.
_DELIMITERS = "\t;|,"
_CELLS_JUDGED = 50


@contextmanager
def open_text(
    stream: IO[bytes], size: int, label_names: Collection[str], name: str
) -> Iterator[CellTable]:
    try:
        stream = _unpacked(stream, size, name)
        # Tells UTF-8, -16 and -32 apart. A guess among code pages would misspell classes.
        encoding = json.detect_encoding(stream.read(4))
        stream.seek(0)
        with io.TextIOWrapper(stream, encoding) as file:
            lines = (line.lstrip("\ufeff") for line in file)  # joined files keep their BOMs
            head = _head_of(lines)
            if any("\0" in line for line in head):
                raise UnicodeError
            if head and (stated := re.match(r'"?sep=(.)"?[\s,;]*$', head[0], re.IGNORECASE)):
                # Excel hides this line, and does not count it.
                delimiter, head = stated[1], head[1:]
            else:
                delimiter = _delimiter_of(head)
            rows = _rows_of(chain(head, lines), delimiter, name)
            yield find_table(rows, delimiter, label_names, name)
    except UnicodeError:
        raise UserError(
            f"{name} is not UTF-8 text, and does not say how its letters are encoded. Save it "
            "as UTF-8 (in Excel, as 'CSV UTF-8')."
        ) from None
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise UserError(f"{name} is cut short or damaged. Download it or pack it again.") from None


def _unpacked(stream: IO[bytes], size: int, name: str) -> IO[bytes]:
    """Tells gzip by content, because browsers decompress a download and keep its name."""
    packed = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    if packed:
        stream = cast(IO[bytes], gzip.GzipFile(fileobj=stream))
        unpacked = stream.seek(limits.most_unpacked(size) + 1)  # stops at the end
        limits.check_expansion(name, size, unpacked)
        size = unpacked
        stream.seek(0)
    limits.check_in_memory(name, size)
    return stream


def _delimiter_of(head: list[str]) -> str:
    """Spaces also stand within cells, so they count only if no other delimiter parts the rows."""
    best = max(_DELIMITERS, key=lambda one: _fitness(head, one))
    rows = [line.strip().split(best) for line in head if line.strip()]
    lower = rows[len(rows) // 2 :]  # below any title
    crowded = [len(row) == 1 or any(map(holds_several_numbers, row)) for row in lower]
    if 2 * sum(crowded) <= len(lower):
        return best
    has_header = len(rows[0]) == len(rows[-1]) > 1 and not numbers_in(rows[0])
    return best if has_header else " "


def _head_of(lines: Iterator[str]) -> list[str]:
    head, count = [], 0
    for line in lines:
        head.append(line)
        count += bool(line.strip(f'{_DELIMITERS} "\n'))
        if count == HEAD_LINES:
            break
    return head


def _rows_of(lines: Iterator[str], delimiter: str, file: str) -> Iterator[Row]:
    """Splits lines into numbered rows, and leaves out blank ones."""
    number = 0
    if delimiter == " ":
        lines = (SAVETXT_MARK.sub("", line).replace("\t", " ").strip() + "\n" for line in lines)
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
        rows = [trimmed(cells) for _, cells in _rows_of(iter(head), delimiter, "")]
    except UserError:
        return 0
    judged = (cells[:_CELLS_JUDGED] for cells in rows if len(cells) > 1)
    return sum(0.1 + numbers_in(cells) / len(cells) for cells in judged)
