"""Opens a table in any of its formats."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath

from labcore.data.readers.options import ImportOptions
from labcore.data.readers.tables import delimited, frames
from labcore.data.readers.tables.cells import CellTable
from labcore.data.readers.tables.columns import header_words
from labcore.data.readers.tree import TreeFile
from labcore.errors import UserError

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
PARQUET_SUFFIXES = (".parquet", ".pq")
SUFFIXES = (
    *TEXT_SUFFIXES,
    *(f"{suffix}.gz" for suffix in TEXT_SUFFIXES),
    *WORKBOOK_SUFFIXES,
    *PARQUET_SUFFIXES,
)


def is_table(file: TreeFile) -> bool:
    name = file.steps[-1].lower()
    return name.endswith(SUFFIXES) and not name.startswith("~$")  # Excel's mark of an open file


def table_name(file: TreeFile) -> str:
    """Its path without the format, which `a.csv`, `a.csv.gz` and `a.xlsx` share."""
    return str(PurePosixPath(file.path.lower().removesuffix(".gz")).with_suffix(""))


@contextmanager
def open_table(file: TreeFile, name: str, options: ImportOptions) -> Iterator[CellTable]:
    """Its rows can be read until the block ends. `name` is for messages."""
    try:
        with file.open() as stream:
            start = stream.read(4)
            stream.seek(0)
            if file.suffix in WORKBOOK_SUFFIXES:
                words = header_words(options)
                yield frames.read_workbook(stream, file.size, words, name, options.sheet)
            elif file.suffix in PARQUET_SUFFIXES or start == b"PAR1":
                yield frames.read_parquet(stream, name)
            else:
                with delimited.open_text(stream, file.size, header_words(options), name) as table:
                    yield table
    except OSError as error:
        raise UserError(f"Cannot read {name} ({error.strerror}). Check the path.") from None
