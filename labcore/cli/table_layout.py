"""A table fitted to a terminal. Text wraps between words, and a number is never split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.table import Table

_GAP = 2
_LONGEST_WHOLE_WORD = 32
_LEAST_TEXT_WIDTH = 12


@dataclass(frozen=True)
class _Column:
    heading: str
    cells: Sequence[str]
    least: int
    """The narrowest that it may be."""

    @property
    def widest_cell(self) -> int:
        return max(map(_width, self.cells), default=0)


def fitted_tables(
    headings: Sequence[str], rows: Sequence[Sequence[str]], width: int, keys: int = 1
) -> Iterator[Table]:
    """One table, or several if the columns do not fit. The first `keys` columns begin each."""
    columns = []
    for index, heading in enumerate(headings):
        cells = [row[index] if index < len(row) else "" for row in rows]
        text_width = width // 3 if index < keys else _LEAST_TEXT_WIDTH
        texts = [heading, *cells] if index < keys else cells
        least = (max(_unbreakable(text), min(_width(text), text_width)) for text in texts)
        columns.append(_Column(heading, cells, max([1, _unbreakable(heading), *least])))
    parts = [columns[: keys + 1]]
    for column in columns[keys + 1 :]:
        if _total([each.least for each in (*parts[-1], column)]) > width:
            parts.append(columns[:keys])
        parts[-1].append(column)
    for part in parts:
        table = Table(box=None, pad_edge=False)
        for column, own in zip(part, _widths(part, width), strict=True):
            table.add_column(column.heading, overflow="fold", width=own)
        for row in zip(*(column.cells for column in part), strict=True):
            if part is parts[0] or any(row[keys:]):
                table.add_row(*row)
        yield table


def _widths(columns: Sequence[_Column], width: int) -> list[int]:
    """The spare room goes to the cells that would wrap, and then to the headings."""
    widths = [column.least for column in columns]
    for wanted in ([c.widest_cell for c in columns], [_width(c.heading) for c in columns]):
        for _ in range(width - _total(widths)):
            if short := [n for n, own in enumerate(widths) if own < wanted[n]]:
                widths[min(short, key=widths.__getitem__)] += 1
    return widths


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)


def _width(text: str) -> int:
    return max(map(cell_len, text.split("\n")))


def _unbreakable(text: str) -> int:
    """The width of the longest word. A mean and its interval count as one."""
    words = [text] if " ± " in text else text.split()
    return min(max(map(cell_len, words), default=0), _LONGEST_WHOLE_WORD)
