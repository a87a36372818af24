"""`gallery`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from labcore.api.experiments import train_and_report
from labcore.cli.output import AsJson, print_json, print_table, say
from labcore.cli.training import exiting_when_paused
from labcore.errors import UserError

if TYPE_CHECKING:
    from labcore.figures.description import Figure
    from labcore.gallery.entry import Entry


def gallery(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Without any, lists them.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A folder for the PDFs, by default this one; or one entry's file, which ends in "
            ".pdf, .svg, .png, .html or .csv.",
        ),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Make every entry.")] = False,
    jobs: Annotated[int | None, typer.Option(min=1, help="The most runs at once.")] = None,
    as_json: AsJson = False,
) -> None:
    """Redraw the papers' figures at our scale, training and measuring what is missing."""
    if every and names:
        raise UserError("Give the entries' names or --all, and not both.")
    if not (every or names):
        if output or jobs:
            raise UserError("Say what to make, as in 'flatlab gallery cold-5', or add --all.")
        _list(as_json)
        return

    from labcore.figures.export.files import export
    from labcore.figures.print_style import PrintStyle
    from labcore.gallery.entry import entries, entry_named

    chosen = [entry_named(name) for name in dict.fromkeys(names or entries())]
    written = []
    for entry, path in zip(chosen, _paths(chosen, output or Path()), strict=True):
        with exiting_when_paused():
            figure = _make(entry, jobs)
        export(figure, path, PrintStyle(title=True, caption=True))
        for caution in figure.cautions:
            say(f"Caution: {caution}")
        written.append({"name": entry.name, "path": str(path.resolve()), "finding": figure.finding})
        if not as_json:
            print(f"Wrote {path}. {figure.finding}".strip())
    if as_json:
        print_json(written)


def _list(as_json: bool) -> None:
    from labcore.gallery.entry import entries
    from labcore.gallery.progress import progress_of

    found = [(each.entry, each.state) for each in progress_of(list(entries().values()))]
    if as_json:
        told = {"name", "source", "title", "draws", "scale"}
        print_json([entry.model_dump(include=told) | {"state": state} for entry, state in found])
    else:
        print_table(
            ["Name", "After", "Title", "State"],
            ([e.name, f"{e.source}, {e.place}", e.title, state] for e, state in found),
        )


def _paths(chosen: list["Entry"], output: Path) -> list[Path]:
    """Checked now, so that a slip does not show only after the training."""
    from labcore.figures.export.files import FORMATS, unknown_suffix

    if output.is_dir() or not output.suffix:
        folder, paths = output, [output / f"{entry.name}.pdf" for entry in chosen]
    elif len(chosen) > 1:
        raise UserError(f"'{output}' names one file, for {len(chosen)} entries. Give a folder.")
    elif output.suffix[1:].lower() not in (still := [each for each in FORMATS if each != "gif"]):
        raise unknown_suffix(output, still)
    else:
        folder, paths = output.parent, [output]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot make the folder {folder} ({error.strerror}). Choose another with -o."
        ) from None
    return paths


def _make(entry: "Entry", jobs: int | None) -> "Figure":
    from labcore.analysis.measure import measure
    from labcore.gallery.drawing import entry_figure
    from labcore.gallery.progress import prepare_entry, progress_of

    (progress,) = progress_of([entry])
    if progress.untrained:
        say(f"{entry.name}: {progress.cost(jobs)}")
        train_and_report(prepare_entry(entry), jobs, None)
        (progress,) = progress_of([entry])
    if progress.untrained:
        say(f"{entry.name} is not drawn, with {progress.state}. The same command tries again.")
        raise typer.Exit(1)
    left = [analysis for analysis in progress.analyses() if not analysis.complete]
    for number, analysis in enumerate(left, start=1):
        say(f"[{number}/{len(left)}] Measuring '{analysis.kind}' for {analysis.run.name}")
        list(measure(analysis.run, analysis.kind, analysis.request))
    return entry_figure(progress)
