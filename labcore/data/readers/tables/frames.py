"""Workbooks and Parquet files, which pandas reads. Their values become cells of text."""

import json
import re
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from labcore.data.readers import limits
from labcore.data.readers.naming import listed
from labcore.data.readers.tables.cells import CellTable, NoTableError, Row, find_table
from labcore.errors import UserError

if TYPE_CHECKING:
    from pandas import DataFrame

_CELLS_AT_ONCE = 1_000_000
_THREE_DECIMALS = re.compile(r"-?\d+\.\d{3}")
_HIDDEN_LABEL = -1


class SheetError(UserError):
    """It is unclear which of a workbook's `sheets` is meant."""

    def __init__(self, fault: str, sheets: list[str]) -> None:
        super().__init__(f"{fault}. Give --sheet one of {listed(sheets)}.")
        self.sheets = sheets


def read_workbook(
    stream: IO[bytes], size: int, label_names: Collection[str], name: str, sheet: str | None
) -> CellTable:
    """The chosen sheet, or the only one that holds a table."""
    import pandas as pd

    with _reading(name, "an .xlsx workbook", "openpyxl"):
        with zipfile.ZipFile(stream) as archive:
            limits.check_expansion(name, size, sum(one.file_size for one in archive.infolist()))
        frames = pd.read_excel(
            stream, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )

    def table_in(title: str) -> CellTable:
        rows = (row for row in _rows_of(frames[title]) if any(map(str.strip, row[1])))
        return find_table(rows, None, label_names, name)

    if sheet is None:
        with_tables = []
        for title in frames:
            with suppress(NoTableError):
                table_in(title)
                with_tables.append(title)
        if len(with_tables) > 1:
            raise SheetError(f"{name} has a table on several sheets", with_tables)
        sheet = next(iter(with_tables or frames))
    if sheet not in frames:
        raise SheetError(f"{name} has no sheet '{sheet}'", list(frames))
    table = replace(table_in(sheet), sheets=list(frames))
    if others := [title for title in frames if title != sheet and frames[title].size]:
        note = f"In {name}, the sheet '{sheet}' was read, and not {listed(others)}."
        table = replace(table, notes=[note, *table.notes])
    return table


def read_parquet(stream: IO[bytes], name: str) -> CellTable:
    """Also takes the images and the class names of a Hugging Face data set."""
    import pandas as pd

    with _reading(name, "a Parquet file", "pyarrow"):
        from pyarrow import parquet

        about = parquet.read_metadata(stream)
        groups = map(about.row_group, range(about.num_row_groups))
        # A value that repeats takes no room in the file.
        size = 8 * about.num_rows * about.num_columns + sum(one.total_byte_size for one in groups)
        limits.check_in_memory(name, size)
        frame = pd.read_parquet(stream, engine="pyarrow")
        frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
        declared = json.loads((about.metadata or {}).get(b"huggingface", "{}"))
        names_of = {
            column: [str(each) for each in feature["names"]]
            for column, feature in declared.get("info", {}).get("features", {}).items()
            if isinstance(feature, dict) and "names" in feature
        }
    header, columns, class_names, images = [], [], {}, {}
    for title, column in frame.items():
        title, first = " ".join(str(title).split()), next(iter(column.dropna()), None)
        if isinstance(first, np.ndarray) and column.str.len().nunique() == 1:
            header += [f"{title}_{at}" for at in range(len(first))]
            columns.append(pd.DataFrame([() if one is None else tuple(one) for one in column]))
            continue
        if isinstance(first, bytes) or (isinstance(first, dict) and "bytes" in first):
            files = [one["bytes"] if isinstance(one, dict) else one for one in column]
            if any(isinstance(file, bytes) and not file.isascii() for file in files):
                images[len(header)] = files
                column = pd.Series(["image" if file else "" for file in files])
            elif isinstance(first, dict):  # the images lie beside the table
                column = column.str.get("path")
        elif title in names_of:
            class_names[len(header)] = names_of[title]
            column = column.mask(column == _HIDDEN_LABEL)
        header.append(title)
        columns.append(column)
    if len(header) < 2:
        raise NoTableError(f"{name} has fewer than two columns. It needs samples and their labels.")
    rows = _rows_of(pd.concat(columns, axis=1))
    return CellTable(name, None, header, len(header), rows, (), class_names, images)


@contextmanager
def _reading(name: str, kind: str, package: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except ImportError:
        raise UserError(
            f"Reading {name} needs the package {package}. Install it (pip install {package}), or "
            "save the table as CSV."
        ) from None
    except Exception as error:  # both libraries raise many kinds
        raise UserError(
            f"Cannot read {name} as {kind} ({str(error)[:200]}). Download it or save it again, "
            "without a password."
        ) from None


def _rows_of(frame: "DataFrame") -> Iterator[Row]:
    step = max(1, _CELLS_AT_ONCE // max(1, frame.shape[1]))
    for start in range(0, len(frame), step):
        part = frame.iloc[start : start + step]
        values = part.astype(object).to_numpy(copy=True)
        values[part.isna().to_numpy()] = ""
        for number, row in enumerate(values.tolist(), start + 1):
            yield number, list(map(_text_of, row))


def _text_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    text = str(value).removesuffix(".0")
    # With a fourth decimal, 1.234 cannot be taken for thousands.
    return text + "0" if _THREE_DECIMALS.fullmatch(text) else text
