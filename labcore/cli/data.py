"""`data add`, `data get` and `data remove`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.progress import TaskProgressColumn

from labcore.cli.output import AsJson, print_json, print_table, progress_bars, say

if TYPE_CHECKING:
    from labcore.data.library import DatasetManifest
    from labcore.data.library.previewing import ImportPreview
    from labcore.data.readers.raw import Progress

app = typer.Typer(help="Add, download and remove data sets.", no_args_is_help=True)

Size = Annotated[int | None, typer.Option(help="Store images as squares of this side.")]
Replace = Annotated[bool, typer.Option("--replace", help="Replace a stored set of this name.")]
Yes = Annotated[bool, typer.Option("--yes", help="Go on without asking.")]
_MOST_ROWS = 20


def _columns(help: str) -> Any:
    return typer.Option(metavar="COLUMN", help=f"{help} Repeat it, or give several with commas.")


@app.command()
def add(
    path: Annotated[
        Path, typer.Argument(help="A folder, zip or tar; a table; or an .npz or IDX file.")
    ],
    name: Annotated[str, typer.Option(help="What to call it, as in data.name.")],
    label: Annotated[str | None, typer.Option(help="The column or array with the labels.")] = None,
    drop: Annotated[list[str] | None, _columns("Leave out a column.")] = None,
    one_hot: Annotated[
        list[str] | None, _columns("Give each value of a column a feature of its own.")
    ] = None,
    drop_incomplete: Annotated[
        bool, typer.Option("--drop-incomplete", help="Leave out rows that lack a value or image.")
    ] = False,
    image_column: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column that names or holds the images."),
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="The workbook's sheet to read.")] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Leave out a file or folder, or those like '*.txt'."),
    ] = None,
    size: Size = None,
    preview: Annotated[
        bool, typer.Option("--preview", help="Show what would be stored, and store nothing.")
    ] = False,
    replace: Replace = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Copy your own images or features into the store."""
    from labcore.data.library.importing import add_dataset
    from labcore.data.library.previewing import preview_dataset
    from labcore.data.library.storing import check_name

    options: dict[str, Any] = {
        "label": label,
        "size": size,
        "drop": drop or (),
        "one_hot": one_hot or (),
        "drop_incomplete": drop_incomplete,
        "image_column": image_column,
        "sheet": sheet,
        "ignore": ignore or (),
    }
    if preview:
        with _progress_bar() as progress:
            shown = preview_dataset(path, name, progress=progress, **options)
        _report_preview(shown, as_json)
        return
    check_name(name, replace)
    _warn_of_runs(name, yes)
    with _progress_bar() as progress:
        manifest = add_dataset(path, name, replace=replace, progress=progress, **options)
    _report(manifest, as_json)


@app.command()
def get(
    name: Annotated[str, typer.Argument(help="See 'flatlab list datasets'.")],
    folder: Annotated[
        Path | None, typer.Option("--from", help="Read the publishers' files from this folder.")
    ] = None,
    size: Size = None,
    replace: Replace = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Download a benchmark once, or read it from a folder that has it."""
    from labcore.data import library
    from labcore.data.catalogue.obtain import BENCHMARKS, needs_download, obtain
    from labcore.data.readers import limits
    from labcore.errors import unknown

    if name not in BENCHMARKS:
        raise unknown("benchmark", name, BENCHMARKS)
    stored = library.manifests().get(name)
    if stored and not (stored.own or replace or folder or size):
        _report(stored, as_json)
        return
    if replace:
        _warn_of_runs(name, yes)
    download_bytes = BENCHMARKS[name].download_bytes
    if folder is None and download_bytes and needs_download(name):
        say(f"{name} is a download of {limits.in_units(download_bytes)}.")
        _ask(yes, default=True)
    with _progress_bar() as progress:
        manifest = obtain(name, folder=folder, size=size, replace=replace, progress=progress)
    _report(manifest, as_json)


@app.command()
def remove(name: str, yes: Yes = False, as_json: AsJson = False) -> None:
    """Delete the store's copy of a data set. Its runs still show, but need it to be measured."""
    from labcore.data import library

    if name in library.names():
        _warn_of_runs(name, yes)
    library.remove(name)
    if as_json:
        print_json({"name": name})
    else:
        print(f"Removed '{name}'.")


def _warn_of_runs(name: str, yes: bool) -> None:
    from labcore.data.library.dependents import dependents_of

    dependents = dependents_of(name)
    for warning in dependents.warnings():
        say(f"Warning: {warning}")
    if dependents.queued:
        _ask(yes, default=False)


def _ask(yes: bool, default: bool) -> None:
    if not yes and sys.stdin.isatty():
        typer.confirm("Go on?", default=default, abort=True, err=True)


@contextmanager
def _progress_bar() -> "Iterator[Progress]":
    with progress_bars(TaskProgressColumn()) as bar:
        line = bar.add_task("Reading", total=None)
        yield lambda doing, done, total: bar.update(
            line, description=doing, completed=done, total=total
        )


def _report(manifest: "DatasetManifest", as_json: bool) -> None:
    from labcore.data import library

    for note in manifest.notes:
        say(f"Note: {note}")
    if as_json:
        print_json(library.summary(manifest))
    else:
        print(f"'{manifest.name}' is stored. {library.describe(manifest)}")


def _report_preview(preview: "ImportPreview", as_json: bool) -> None:
    from labcore.data import library

    for note in preview.notes:
        say(f"Note: {note}")
    if as_json:
        print_json(preview.summary())
        return
    print(f"Nothing was stored. '{preview.name}' would have {library.describe(preview)}\n")
    counts = ([f"{count:,}" for count in counts] for counts in preview.counts.values())
    _print_first(["Class", *preview.counts], list(zip(preview.classes, *counts, strict=True)))
    if preview.feature_names:
        print()
        values = ([f"{value:g}" for value in sample] for sample in preview.samples[:3])
        rows = list(zip(preview.feature_names, *values, strict=True))
        _print_first(["Feature", *(f"A sample of {label}" for label in preview.labels[:3])], rows)


def _print_first(columns: list[str], rows: list[tuple[str, ...]]) -> None:
    print_table(columns, rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        print(f"and {len(rows) - _MOST_ROWS:,} more")
