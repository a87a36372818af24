"""Reports, archives and data sets: what goes out of the store, and what comes in."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from labcore.api.run import Run
from labcore.api.selection import Runs, Selection
from labcore.errors import UserError
from labcore.out_of_memory import refusing_out_of_memory
from labcore.store.files import write_file

File = str | os.PathLike[str]


def report(
    runs: Runs, path: File, title: str | None = None, over: str | Sequence[str] = ()
) -> None:
    """Write runs or a sweep as one self-contained HTML report, pooled `over` these keys."""
    from labcore.sharing.report import report_html, title_of

    path, chosen = _ending_in(path, ".html"), Selection(runs)
    title = title or title_of(chosen.folders, chosen.sweep)
    page = report_html(
        chosen.folders, title, chosen.sweep, [over] if isinstance(over, str) else over
    )
    write_file(path, page.encode(errors="replace"))


@refusing_out_of_memory("packing runs")
def pack(runs: Runs, path: File, checkpoints: bool = True) -> None:
    """Write runs or a sweep as a zip that another lab imports."""
    from labcore.sharing.packing import write_archive

    path, chosen = _ending_in(path, ".zip"), Selection(runs)
    write_archive(chosen.folders, path, chosen.sweep, checkpoints=checkpoints)


@refusing_out_of_memory("importing runs")
def import_runs(path: File) -> list[Run]:
    """Add an archive's runs to the store, and give them with those that it had already."""
    from labcore.sharing.importing import import_archive

    imported = import_archive(Path(path).expanduser())
    for note in imported.notes:
        warnings.warn(note, stacklevel=2)
    return [Run(folder) for folder in (*imported.added, *imported.present)]


@refusing_out_of_memory("reading the data")
def add_data(
    path: File,
    name: str,
    *,
    label: str | None = None,
    size: int | None = None,
    replace: bool = False,
    drop: str | Sequence[str] = (),
    one_hot: str | Sequence[str] = (),
    drop_incomplete: bool = False,
    image_column: str | None = None,
    sheet: str | None = None,
    ignore: str | Sequence[str] = (),
    preview: bool = False,
) -> dict[str, Any]:
    """Copy your own images or features into the store, as `flatlab data add --json` does.

    Each argument is the flag of that name. With `preview`, nothing is stored.
    """
    from labcore.data import library
    from labcore.data.library.dependents import dependents_of
    from labcore.data.library.importing import add_dataset
    from labcore.data.library.previewing import preview_dataset
    from labcore.data.library.storing import check_name

    options: dict[str, Any] = {
        "label": None if label is None else str(label),
        "size": size,
        "drop": _texts(drop),
        "one_hot": _texts(one_hot),
        "drop_incomplete": drop_incomplete,
        "image_column": None if image_column is None else str(image_column),
        "sheet": sheet,
        "ignore": _texts(ignore),
    }
    source = Path(path).expanduser()
    if preview:
        return preview_dataset(source, name, **options).summary()
    check_name(name, replace)
    for warning in dependents_of(name).warnings():
        warnings.warn(warning, stacklevel=2)
    return library.summary(add_dataset(source, name, replace=replace, **options))


@refusing_out_of_memory("reading the data")
def get_data(
    name: str, folder: File | None = None, *, size: int | None = None, replace: bool = False
) -> dict[str, Any]:
    """Download a benchmark once, or read it from `folder`, as `flatlab data get --json` does."""
    from labcore.data import library
    from labcore.data.catalogue.obtain import obtain

    source = None if folder is None else Path(folder).expanduser()
    return library.summary(obtain(name, folder=source, size=size, replace=replace))


def _texts(given: str | Sequence[str]) -> list[str]:
    return [str(given)] if isinstance(given, str | int | os.PathLike) else list(map(str, given))


def _ending_in(file: File, suffix: str) -> Path:
    path = Path(file).expanduser()
    if path.suffix.lower() != suffix:
        raise UserError(f"'{path.name}' must end in {suffix}.")
    return path
