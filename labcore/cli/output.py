"""Tables for people and JSON for programs."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from labcore.store.files import to_json

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's id or folder.")]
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


def print_json(value: Any) -> None:
    print(to_json(value))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for index, column in enumerate(columns):
        table.add_column(column, overflow="fold", no_wrap=index == 0)
    for row in rows:
        table.add_row(*row)
    console().print(table)


def number(value: float | None, form: str = ".1f") -> str:
    return "–" if value is None else format(value, form)


def print_runs(summaries: Sequence[dict[str, Any]]) -> None:
    figures = ("last_accuracy", "average_accuracy", "forgetting")
    print_table(
        ["Run", "Name", "Status", "Last %", "Average %", "Forgetting"],
        (
            [s["id"], s["name"], s["status"], *(number(s.get(f)) for f in figures)]
            for s in summaries
        ),
    )


def print_run(summary: dict[str, Any]) -> None:
    print(f"{summary['name']} ({summary['id']}): {summary['status']}. {summary['message']}".strip())
    print(
        f"{summary['steps']:,} steps, {summary['gradient_passes']:,} gradient passes, "
        f"{summary['gate_rate']:.0%} sharpness-aware, "
        f"{number(summary['images_per_second'], ',.0f')} images/s on {summary['device'] or '–'}"
    )
    print(f"{summary['disk_bytes'] / 1e6:,.1f} MB on disk")
    matrix = summary["accuracy_matrix"]
    if not matrix:
        return
    rows = {
        "Class-incremental": summary["class_incremental"],
        "Task-incremental": summary["task_incremental"],
        **{name.capitalize(): row for name, row in summary.get("other_classifiers", {}).items()},
        "Validation": summary.get("validation"),
    }
    print()
    print_table(
        [f"By {summary['classifier']}", *_FIGURES.values()],
        ([name, *(number(row[f]) for f in _FIGURES)] for name, row in rows.items() if row),
    )
    print(f"Forward transfer {number(summary['forward_transfer'])}")
    print()
    print_table(
        ["Accuracy on task", *map(str, range(1, len(matrix) + 1))],
        ([f"after task {after}", *map(number, row)] for after, row in enumerate(matrix, start=1)),
    )
