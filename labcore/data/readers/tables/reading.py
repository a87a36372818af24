"""Makes a data set of tables whose rows hold features, pixels or image files, and a label."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from labcore.data.readers import images, limits, samples
from labcore.data.readers.labels import lookalike_notes, looks_missing, natural_key
from labcore.data.readers.naming import listed, names_of_files, split_named_in, splits_of_files
from labcore.data.readers.options import NO_OPTIONS, ImportOptions
from labcore.data.readers.raw import Progress, RawDataset, SplitName, divided, no_progress
from labcore.data.readers.tables import rows
from labcore.data.readers.tables.cells import NoTableError
from labcore.data.readers.tables.columns import Columns, NoLabelsError, assign_columns
from labcore.data.readers.tables.numerals import (
    BETWEEN_CELLS,
    NotANumberError,
    block_of,
    looks_numeric,
    read_numbers,
)
from labcore.data.readers.tables.opening import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, open_table
from labcore.data.readers.tables.rows import Table
from labcore.data.readers.tree import file_at
from labcore.errors import UserError

CELLS_IN_A_BLOCK = 200_000
SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)\b.*|(?:part[-.]\d+\b.*|\d+)\.parquet")
"""The names that Hugging Face, Spark and Dask give to the pieces of one table."""
_ROWS_JUDGED = 100
# Names, with # for each number.
_PIXEL = re.compile(r"(pixel|pix|px)([\W_]*#)+|#x#")
_NEUTRAL = re.compile(r"|(|[xvpc]|col|column|var|feat|feature)[\W_]*#")


def read_tables(
    files: Sequence[Path], options: ImportOptions = NO_OPTIONS, progress: Progress = no_progress
) -> RawDataset:
    """Reads one file, the shards of one, or several named for their splits."""
    if not any(path.suffix.lower() in WORKBOOK_SUFFIXES for path in files):
        options.refuse("sheet", because=f"{files[0].name} is not a workbook")
    tables, unlabelled = _gather_all(files, options)
    tables, notes = rows.usable(tables, options)
    notes += [*map(rows.unlabelled_note, unlabelled), *_missing_shard_notes(files)]
    first = tables[0]
    for table in tables[1:]:
        _check_same_columns(first, table)
    splits = [split for table in tables for split in table.splits()]
    if "image" in first.columns.roles:
        found = [file for table in tables for file in _embedded_images(table)]
        numbered = zip(range(len(found)), splits, found, strict=True)
        return rows.image_set(rows.targets_of(tables), numbered, notes, options.size, progress)
    arrays = {table.file: _in_order_of(first, table, _numbers_of(table)) for table in tables}
    targets = rows.targets_of(tables)
    names = [first.columns.title(at) for at in first.columns.features]
    if first.columns.one_hot:
        x, added, decided = _with_one_hot(np.concatenate([*arrays.values()]), tables)
        names += added
    else:
        shaped, decided = _as_samples(arrays, _feature_names(first))
        x = shaped[first.file] if len(shaped) == 1 else np.concatenate([*shaped.values()])
    parts = divided(x, targets.y, targets.domain, splits)
    notes += [*decided, *targets.notes()]
    return RawDataset(
        targets.class_names, parts, targets.domain_names, notes, names * (x.ndim == 2)
    )


def _gather_all(files: Sequence[Path], options: ImportOptions) -> tuple[list[Table], list[str]]:
    """The tables, and the names of the test files that have no column of labels."""
    paths = sorted(set(files), key=lambda path: (split_named_in(path.stem) != "train", path))
    if all(path.suffix in PARQUET_SUFFIXES for path in paths):
        paths.sort(key=lambda path: natural_key(str(path)))  # part.2 before part.10
    limits.check_in_memory(listed([*names_of_files(paths)]), sum(p.stat().st_size for p in paths))
    splits = _splits_of(paths)
    named = list(zip(paths, names_of_files(paths), splits, strict=True))
    tables: dict[Path, Table] = {}
    unlabelled = []
    for path, name, split in sorted(named, key=lambda one: one[2] != "train"):
        first = next((table.columns for table in tables.values()), None)
        if table := _gather(path, name, split, first, options):
            tables[path] = table
        else:
            unlabelled.append(name)
    return [tables[path] for path in paths if path in tables], unlabelled


def _gather(
    path: Path, name: str, split: SplitName, first: Columns | None, options: ImportOptions
) -> Table | None:
    """None for a test file without labels. `first` are the training table's columns."""
    try:
        with open_table(file_at(path), name, options) as cells:
            return rows.gather(cells, assign_columns(cells, options, first), split, options)
    except (NoTableError, NoLabelsError) as error:
        if first is None or split == "train":
            raise
        # Without a header but as wide as the training table, it may well have labels.
        if (
            isinstance(error, NoLabelsError)
            and not cells.header
            and cells.width >= len(first.names)
        ):
            raise
        return None


def _splits_of(paths: list[Path]) -> list[SplitName]:
    one_table = len({(path.parent, split_named_in(path.stem)) for path in paths}) == 1
    if len(paths) == 1 or (one_table and all(SHARD.fullmatch(path.name) for path in paths)):
        return ["train"] * len(paths)
    return splits_of_files(paths)


def _missing_shard_notes(paths: Sequence[Path]) -> list[str]:
    shards = filter(None, (SHARD.fullmatch(path.name) for path in paths))
    counts = Counter((shard[1], int(shard[3])) for shard in shards if shard[3])
    return [
        f"Only {count:,} of the {total:,} shards of '{name}' were given."
        for (name, total), count in counts.items()
        if count < total
    ]


def _embedded_images(table: Table) -> list[images.ImageFile]:
    column, found = table.columns.roles["image"], []
    for row, number in enumerate(table.numbers):
        if not (content := table.source.images[column][number - 1]):
            raise UserError(f"{table.place(row, column)} has no image. Add it, or {rows.REMOVAL}.")
        found.append(images.ImageFile(table.place(row, column), partial(io.BytesIO, content)))
    return found


def _feature_names(table: Table) -> list[str]:
    return [table.columns.names[at].casefold() for at in table.columns.features]


def _check_same_columns(first: Table, table: Table) -> None:
    def used(one: Table) -> list[str]:
        columns = one.columns
        return [*_feature_names(one), *(columns.names[at].casefold() for at in columns.one_hot)]

    wanted, found = used(first), used(table)
    if wanted == found or (sorted(wanted) == sorted(found) and len(set(found)) == len(found)):
        return
    if unshared := sorted(set(wanted) ^ set(found)):
        difference = f"only one has {listed(unshared)}"
    else:
        difference = f"they have {len(wanted):,} and {len(found):,} features"
    raise UserError(
        f"{first.file} and {table.file} differ in their columns: {difference}. Make them the same, "
        "or leave out a column with --drop or a file with --ignore."
    )


def _in_order_of(first: Table, table: Table, x: np.ndarray) -> np.ndarray:
    """The table's features, in the order of the first table's columns."""
    wanted, found = _feature_names(first), _feature_names(table)
    position = {name: at for at, name in enumerate(found)}
    return x if wanted == found else x[:, [position[name] for name in wanted]]


def _numbers_of(table: Table) -> np.ndarray:
    features, count = table.columns.features, len(table.lines)
    if not features:
        return np.empty((count, 0), np.float32)
    step = max(1, CELLS_IN_A_BLOCK // len(features))
    try:
        x = read_numbers(
            [block_of(table.lines[at : at + step], at) for at in range(0, count, step)],
            (count, len(features)),
            table.source.delimiter,
            lambda row, feature: table.place(row, features[feature]),
        )
    except NotANumberError as error:
        raise UserError(f"{error} {_cure_for_text(table, error.cell)}") from None
    if (row := _row_of_sums(x, table.cells("label"))) is not None:
        raise UserError(
            f"{table.file}, row {table.numbers[row]:,} holds the totals of the other rows. "
            "Remove it."
        )
    return x


def _cure_for_text(table: Table, cell: str) -> str:
    """Names every column of words, so that one more attempt is enough."""
    if Path(cell).suffix.lower() in images.SUFFIXES:
        return (
            "If the table labels images, add the folder or archive that holds both. Otherwise "
            "leave out the column with --drop."
        )
    head = zip(*(line.split(BETWEEN_CELLS) for line in table.lines[:_ROWS_JUDGED]), strict=True)
    worded = []
    for column, cells in zip(table.columns.features, head, strict=True):
        filled = [one for one in map(str.strip, cells) if one and not looks_missing(one)]
        if 2 * sum(map(looks_numeric, filled)) < len(filled):
            worded.append(table.columns.title(column))
    cure = (
        "Correct it, leave out the column with --drop, or give each of its values a feature with "
        "--one-hot. If it is the labels, give it to --label."
    )
    if split_named_in(cell):
        cure += " If it gives the splits, name it 'split'."
    return f"{cure} The columns with text are {listed(worded, 30)}." if worded[1:] else cure


def _with_one_hot(x: np.ndarray, tables: list[Table]) -> tuple[np.ndarray, list[str], list[str]]:
    """Appends a feature for each value of each chosen column. Gives their names, and notes."""
    columns, hot, notes = tables[0].columns, [], []
    names: list[str] = []
    for order, column in enumerate(columns.one_hot):

        def column_of(table: Table, order: int = order) -> int:
            return table.columns.one_hot[order]

        values, positions = rows.categories(tables, column_of, "value")
        hot.append(x.shape[1] + len(names) + positions)
        names += [f"{columns.title(column)}={value}" for value in values]
        note = f"The {columns.describe(column)} became {len(values):,} features: {listed(values)}."
        if doubtful := sorted(rows.marks_among(values)):
            note += f" If {listed(doubtful)} marks a missing value, {rows.REMOVAL}."
        notes += [note, *lookalike_notes(values)]
    shape, what = (len(x), x.shape[1] + len(names)), f"With --one-hot, {tables[0].file}"
    limits.check_shape(what, shape)
    limits.check_in_memory(what, limits.stored_bytes(shape))
    x = np.pad(x, [(0, 0), (0, len(names))])
    x[np.arange(len(x)), np.array(hot)] = 1
    return x, names, notes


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


def _row_of_sums(x: np.ndarray, labels: list[str]) -> int | None:
    """A row that adds up the others, under a label of its own in whatever language."""
    counts, total = Counter(labels), x.sum(axis=0, dtype=np.float64)
    alone = [row for row, label in enumerate(labels) if counts[label] == 1]
    sums = np.isclose(x[alone], total - x[alone], rtol=1e-3, atol=0).all(axis=1)
    return alone[sums.argmax()] if len(x) > 3 and total.any() and sums.any() else None
