"""Numbers as spreadsheets write them. Works on blocks of rows, since a cell at a time is slow."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from labcore.data.readers.labels import looks_missing
from labcore.errors import UserError

BETWEEN_CELLS = "\x1f"
CellLocator = Callable[[int, int], str]
"""Where the user finds the cell at a row and column of the numbers."""
_OTHER_MARK = {".": ",", ",": "."}
_PLAIN_CHARACTERS = {"−": "-", "–": "-", "’": "'", "\xa0": " ", "\u202f": " ", "\u2009": " "}
_TRUTH = re.compile(r"\b(?:(true)|false)\b", re.IGNORECASE)
_NUMBER_LIKE = re.compile(
    r"\s*([-+−–]?[.,]?[0-9][0-9.,'’\s]*(e[-+−]?[0-9]+)?|true|false)\s*", re.IGNORECASE
)


def _cell(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\x1f\n])[ \t]*[-+]?(?:{pattern})[ \t]*(?![^\x1f\n])")


def _grouped(mark: str) -> str:
    return rf"[1-9]\d{{0,2}}(?:[{_OTHER_MARK[mark]} ']\d{{3}})+"


_AMBIGUOUS = {mark: _cell(rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in ".,"}
_GROUPED = {mark: _cell(rf"{_grouped(mark)}(?:[{mark}]\d*)?") for mark in ".,"}
_PROOF = {
    mark: _cell(
        rf"(?![1-9]\d{{0,2}}[{mark}]\d{{3}}(?![\deE]))(?:\d*|{_grouped(mark)})[{mark}]\d+"
        rf"(?:[eE][-+]?\d+)?|[1-9]\d{{0,2}}(?:[{other}]\d{{3}}){{2,}}"
    )
    for mark, other in _OTHER_MARK.items()
}


class NotANumberError(UserError):
    """A feature's cell holds text. The caller knows which options would cure that."""

    def __init__(self, place: str, cell: str) -> None:
        super().__init__(
            f"{place} holds '{cell[:60]}', and a feature must be a plain, finite number."
        )
        self.cell = cell


@dataclass(frozen=True)
class TextBlock:
    text: str
    """A line for each row, with `BETWEEN_CELLS` between its cells."""
    first_row: int


def looks_numeric(cell: str) -> bool:
    return _NUMBER_LIKE.fullmatch(cell) is not None


def holds_several_numbers(cell: str) -> bool:
    """True of `1.5 20`, but not of `1 500`."""
    pieces = cell.split(maxsplit=2)[:2]
    if len(pieces) < 2 or not all(map(looks_numeric, pieces)):
        return False
    return not any(one.fullmatch(block_of([cell], 0).text) for one in _GROUPED.values())


def block_of(lines: list[str], first_row: int) -> TextBlock:
    text = "\n".join(lines)
    if not text.isascii():
        for fancy, plain in _PLAIN_CHARACTERS.items():
            text = text.replace(fancy, plain)
    return TextBlock(text, first_row)


def read_numbers(
    blocks: list[TextBlock], shape: tuple[int, int], delimiter: str | None, place: CellLocator
) -> np.ndarray:
    mark = _decimal_mark(blocks, delimiter, place)
    numbers = np.empty(shape, dtype=np.float32)
    for block in blocks:
        values = _parse(block.text, mark, shape[1])
        if values is None:
            raise _fault_in(block, mark, shape[1], place)
        numbers[block.first_row : block.first_row + len(values)] = values
    return numbers


def _decimal_mark(blocks: list[TextBlock], delimiter: str | None, place: CellLocator) -> str:
    """The one mark of the whole file, shown by any number that can be read in only one way."""

    def first(pattern: re.Pattern[str], marks: str) -> str | None:
        for block in blocks:
            if any(mark in block.text for mark in marks) and (match := pattern.search(block.text)):
                *rows, line = block.text[: match.start()].split("\n")
                where = place(block.first_row + len(rows), line.count(BETWEEN_CELLS))
                return f"{where} holds {match[0].strip()}"
        return None

    if delimiter in (",", " ", None) and not any("," in block.text for block in blocks):
        return "."
    point, comma = first(_PROOF["."], ".,"), None
    if not point or any("," in block.text for block in blocks):
        comma = first(_PROOF[","], ".,")
    if point and comma:
        raise UserError(f"{point}, but {comma}. Use one decimal mark throughout.")
    if point or comma:
        return "." if point else ","
    if doubt := first(_AMBIGUOUS[","], ",") or first(_AMBIGUOUS["."], "."):
        raise UserError(
            f"{doubt}, where the mark could separate decimals or thousands. Save the file without "
            "thousands separators, or with another number of decimals than three."
        )
    return "."


def _parse(text: str, mark: str, width: int) -> np.ndarray | None:
    """The numbers of some rows, or None unless every cell is a finite number."""
    # A point beside decimal commas must be well placed, and NumPy would not check that.
    if mark == "." or "." not in text:
        values = _parse_plain(text.replace(mark, "."), width)
        if values is not None:
            return values
    separators = str.maketrans("", "", f"{_OTHER_MARK[mark]} '")
    text = _GROUPED[mark].sub(lambda match: match[0].translate(separators), text)
    text = _TRUTH.sub(lambda match: "1" if match[1] else "0", text)
    return None if _OTHER_MARK[mark] in text else _parse_plain(text.replace(mark, "."), width)


def _parse_plain(text: str, width: int) -> np.ndarray | None:
    lines = text.split("\n")
    if not all(lines):
        return None
    try:
        values = np.loadtxt(lines, np.float32, comments=None, delimiter=BETWEEN_CELLS, ndmin=2)
    except ValueError:
        return None
    return values if values.shape == (len(lines), width) and np.isfinite(values).all() else None


def _fault_in(block: TextBlock, mark: str, width: int, place: CellLocator) -> UserError:
    lines = enumerate(block.text.split("\n"), block.first_row)
    row, line = next((row, line) for row, line in lines if _parse(line, mark, width) is None)
    column, cell = next(
        (column, cell.strip())
        for column, cell in enumerate(line.split(BETWEEN_CELLS))
        if _parse(cell, mark, 1) is None
    )
    if cell and not looks_missing(cell):
        return NotANumberError(place(row, column), cell)
    fault = f"holds '{cell}', which marks a missing value" if cell else "is empty"
    return UserError(
        f"{place(row, column)} {fault}. Fill it in, leave out such rows with --drop-incomplete, or "
        "leave out the column with --drop."
    )
