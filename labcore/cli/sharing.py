"""`report`, `pack` and `import`."""

from pathlib import Path
from typing import Annotated

import typer

from labcore.cli.output import AsJson, print_json, print_runs
from labcore.errors import UserError
from labcore.store.files import write_bytes
from labcore.store.studies import find_runs, find_sweep

References = Annotated[
    list[str], typer.Argument(metavar="RUN...|STUDY", help="Runs' ids or folders, or a study's id.")
]


def report(
    references: References,
    output: Annotated[Path, typer.Option("--output", "-o", help="Ends in .html.")],
    title: Annotated[str | None, typer.Option(help="Default: the run's or study's name.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write runs or a study as one self-contained HTML report."""
    from labcore.sharing.report import report_html, title_of

    _require_suffix(output, ".html")
    runs, study = find_runs(references), find_sweep(references)
    page = report_html(runs, title or title_of(runs, study), study)
    try:
        write_bytes(output, page.encode(errors="replace"))
    except OSError as error:
        raise UserError(
            f"Cannot write {output} ({error.strerror}). "
            "Choose a file in a folder that exists and that you can write to."
        ) from None
    _wrote(output, [run.id for run in runs], as_json)


def pack(
    references: References,
    output: Annotated[Path, typer.Option("--output", "-o", help="Ends in .zip.")],
    checkpoints: Annotated[
        bool, typer.Option(help="Without them, figures work, but not measuring or resuming.")
    ] = True,
    as_json: AsJson = False,
) -> None:
    """Write runs or a study as a zip that another lab imports."""
    from labcore.sharing.archive import write_archive

    _require_suffix(output, ".zip")
    runs = find_runs(references)
    write_archive(runs, output, find_sweep(references), checkpoints=checkpoints)
    _wrote(output, [run.id for run in runs], as_json)


def import_runs(
    file: Annotated[
        Path, typer.Argument(metavar="FILE.zip", help="From 'flatlab pack', or a zipped run.")
    ],
    as_json: AsJson = False,
) -> None:
    """Add another lab's runs to this one. None of them starts."""
    from labcore.sharing.archive import import_archive

    imported = import_archive(file)
    if as_json:
        runs = {"added": imported.added, "present": imported.present}
        ids = {name: [run.id for run in each] for name, each in runs.items()}
        print_json({**ids, "study": imported.study and imported.study.id, "notes": imported.notes})
        return
    print(imported.headline)
    print_runs([run.summary() for run in (*imported.added, *imported.present)])
    if imported.study:
        print(f"They form the study '{imported.study.name}' ({imported.study.id}).")
    for note in imported.notes:
        print(f"Note: {note}")


def _require_suffix(output: Path, suffix: str) -> None:
    if output.suffix.lower() != suffix:
        raise UserError(f"'{output.name}' must end in {suffix}.")


def _wrote(output: Path, run_ids: list[str], as_json: bool) -> None:
    size, count = output.stat().st_size, len(run_ids)
    if as_json:
        print_json({"path": str(output.resolve()), "bytes": size, "runs": run_ids})
    else:
        print(f"Wrote {output}: {count} run{'' if count == 1 else 's'}, {size / 1e6:,.1f} MB")
