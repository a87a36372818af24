"""`compare`."""

from pathlib import Path
from typing import Annotated

import typer

from labcore.cli.output import AsJson, print_json, print_table
from labcore.comparison.differences import verdict
from labcore.comparison.groups import baseline_of, group_runs
from labcore.comparison.metrics import METRICS, SPLITS, USUAL, metric_named
from labcore.comparison.table_formats import FORMATS, to_text
from labcore.comparison.tables import Table, comparison_table
from labcore.errors import UserError, unknown
from labcore.store.files import write_bytes
from labcore.store.studies import find_runs


def compare(
    references: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Runs' ids or folders, or a study's id.")
    ],
    baseline: Annotated[
        int, typer.Option(help="A group's number. Default: the first with a plain step.")
    ] = 0,
    split: Annotated[str, typer.Option(help=" | ".join(SPLITS))] = "test",
    keys: Annotated[
        list[str] | None,
        typer.Option("--metric", "-m", help=f"A column; may be repeated. {', '.join(METRICS)}."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Ends in .csv, .md or .tex.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare runs: means over seeds, and paired differences against a baseline."""
    if split not in SPLITS:
        raise unknown("split", split, SPLITS)
    groups = group_runs(find_runs(references))
    base = baseline_of(groups, baseline)
    measured = [key for key in USUAL if any(group.by_seed(key, split) for group in groups)]
    metrics = [metric_named(key) for key in dict.fromkeys(keys or measured or USUAL[:3])]
    table = comparison_table(groups, metrics, base, split)
    verdicts = [verdict(g, base, metrics[0], split) for g in groups if g is not base]
    if output:
        _write(table, output)
    if as_json:
        members = ([run.id for run in group.runs] for group in groups)
        print_json(
            {
                "baseline": base.label,
                "split": split,
                "groups": [r | {"run_ids": m} for r, m in zip(table.records, members, strict=True)],
                "verdicts": verdicts,
                "notes": table.notes,
                "cautions": table.cautions,
                "path": str(output.resolve()) if output else None,
            }
        )
        return
    numbered = enumerate(table.rows, start=1)
    print_table(
        ["#", *table.columns], ([str(n) if n <= len(groups) else "", *row] for n, row in numbered)
    )
    written = [f"Wrote {output}"] if output else []
    for lines in (verdicts, table.notes, [f"Caution: {text}" for text in table.cautions], written):
        if lines:
            print("", *lines, sep="\n")


def _write(table: Table, path: Path) -> None:
    format = path.suffix.lower().removeprefix(".")
    if format not in FORMATS:
        raise UserError(f"Cannot tell a format from '{path.name}'. End it with .csv, .md or .tex.")
    try:
        write_bytes(path, to_text(table, format).encode())
    except OSError as error:
        raise UserError(
            f"Cannot write {path} ({error.strerror}). "
            "Choose a file in a folder that exists and that you can write to."
        ) from None
