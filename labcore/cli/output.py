"""What commands print: tables for people, JSON for programs, and progress."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, TextColumn, TimeRemainingColumn

from labcore.cli.table_layout import fitted_tables
from labcore.comparison.labels import shown_names
from labcore.errors import UserError
from labcore.figures.scales import sampled_tasks
from labcore.store.derived.scores import by_kind, empty_score_notes
from labcore.store.files import to_json
from labcore.store.listing import disk_bytes
from labcore.store.run import RunFolder
from labcore.store.runs import stored_run
from labcore.store.schema.base import Table
from labcore.store.schema.run import Scores

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's id or folder.")]
_MOST_WHOLE_TASKS = 20
_FIGURES = {
    "last_accuracy": "Last %",
    "average_accuracy": "Average %",
    "old_task_accuracy": "Old %",
    "new_task_accuracy": "New %",
    "forgetting": "Forgetting",
    "backward_transfer": "Backward transfer",
}


def console(stderr: bool = False) -> Console:
    """Prints users' text as it is, and cuts no line short in a pipe."""
    plain = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not plain.is_terminal:
        plain.width = 200
    return plain


def say(text: str) -> None:
    """Print progress on standard error, since standard output may be promised to --json."""
    print(text, file=sys.stderr, flush=True)


def progress_bars(*extra: ProgressColumn) -> Progress:
    """Bars that show only in a terminal, and vanish at the end."""
    errors, text = console(stderr=True), TextColumn("{task.description}", markup=False)
    columns = (text, BarColumn(), *extra, TimeRemainingColumn())
    return Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)


def print_json(value: Any) -> None:
    print(to_json(value))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]], keys: int = 1) -> None:
    """Columns that do not fit go on below, after the first `keys` columns again."""
    terminal = console()
    for index, table in enumerate(fitted_tables(columns, list(rows), terminal.width, keys)):
        terminal.line(min(index, 1))
        terminal.print(table)


def number(value: float | None, form: str = ".1f") -> str:
    return "–" if value is None else format(value, form)


def print_runs(summaries: Sequence[Table]) -> None:
    figures, runs = ("last_accuracy", "average_accuracy", "forgetting"), {}
    for summary in summaries:
        with suppress(UserError):  # a damaged run goes by its id
            runs[summary["id"]] = stored_run(summary["id"]).checked()
    names = {summary["id"]: summary["name"] for summary in summaries}
    names |= zip(runs, shown_names(list(runs.values()), short=True), strict=True)
    print_table(
        ["Run", "Name", "Status", "Last %", "Average %", "Forgetting"],
        (
            [s["id"], names[s["id"]], s["status"], *(number(s.get(f)) for f in figures)]
            for s in summaries
        ),
    )
    for summary in summaries:
        for text in summary.get("warnings", ()):
            print(f"Warning for {summary['id']}: {text}")


def print_run(run: RunFolder) -> None:
    state = run.state()
    results = state.results
    print(f"{run.name} ({run.id}): {state.status}. {state.message}".strip())
    for text in run.warnings():
        print(f"Warning: {text}")
    speed = f", {results.images_per_second:,.0f} images/s" if results.images_per_second else ""
    print(
        f"{results.steps:,} steps, {results.gradient_passes:,} gradient passes, "
        f"{results.gate_rate:.0%} with extra passes{speed} on {run.manifest.device or '–'}"
    )
    print(f"{disk_bytes(run.path) / 1e6:,.1f} MB on disk")
    matrix = results.accuracy_matrix
    if not matrix:
        return
    rows: dict[str, Scores | None] = {
        **{name.capitalize(): row for name, row in by_kind(results).items()},
        **{name.capitalize(): row for name, row in results.other_classifiers.items()},
        "Validation": results.validation,
    }
    print()
    print_table(
        [f"By {results.classifier}", *_FIGURES.values()],
        ([name, *(number(getattr(row, f)) for f in _FIGURES)] for name, row in rows.items() if row),
    )
    for text in empty_score_notes(run.manifest):
        print(text)
    if results.forward_transfer is not None:
        print(f"Forward transfer {number(results.forward_transfer)}")
    if results.min_accuracy is not None:
        print(f"Minimum accuracy of old tasks (min-ACC) {number(results.min_accuracy)}")
    if results.online_accuracy is not None:
        print(f"Online accuracy {number(results.online_accuracy)}")
    print()
    _print_matrix(matrix, run.id)


def _print_matrix(matrix: Sequence[Sequence[float | None]], run_id: str) -> None:
    """Of a long stream, as many evenly spread tasks as fit side by side."""
    count = len(matrix)
    fitting = (console().width - len("Accuracy on task")) // len("  100.0")
    tasks = sampled_tasks(count, fitting if count > _MOST_WHOLE_TASKS else count)
    print_table(
        ["Accuracy on task", *map(str, tasks)],
        (
            [f"after task {after}", *(number(matrix[after - 1][t - 1]) for t in tasks[:shown])]
            for shown, after in enumerate(tasks, start=1)
        ),
    )
    if len(tasks) < count:
        print(f"These are {len(tasks)} of the {count} tasks. For the whole matrix:")
        print(f"  flatlab export accuracy {run_id} -o accuracy.csv")
