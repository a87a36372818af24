"""`train` and `resume`."""

import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from labcore.cli.output import AsJson, RunArgument, console, print_json, print_run, print_runs
from labcore.store.run import RunFolder
from labcore.store.runs import find_run

INTERRUPTED_EXIT_CODE = 130
PresetName = Annotated[str | None, typer.Option(help="See 'flatlab list presets'.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key, as in optimizer.lr=0.01."),
]


def read_layers(
    file: Path | None, preset: str | None, assignments: list[str] | None
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The layers and the overrides that `expand` takes."""
    from labcore.config import presets, toml

    layers = [presets.preset(preset)] if preset is not None else []
    layers += [toml.read_toml(file)] if file else []
    return layers, toml.parse_overrides(assignments or [])


def train(
    file: Annotated[Path | None, typer.Argument(help="An experiment in TOML.")] = None,
    preset: PresetName = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Train an experiment, or all the runs of a preset. Ctrl-C pauses."""
    layers, overrides = read_layers(file, preset, assignments)

    from labcore.config.sweep_files import expand, is_sweep
    from labcore.jobs.foreground import new_runs

    experiments = expand(*layers, overrides=overrides)
    train_all(new_runs(experiments), as_json, several=is_sweep(*layers))


def resume(run: RunArgument, as_json: AsJson = False) -> None:
    """Carry on a paused, interrupted or failed run from its newest checkpoint."""
    train_all([find_run(run)], as_json, several=False)


def train_all(runs: Iterable[RunFolder], as_json: bool, several: bool) -> None:
    summaries: list[dict[str, Any]] = []
    for run in runs:
        if summaries and summaries[-1]["status"] == "paused":
            run.set_state("paused")
            print(f"{run.name} has not started: flatlab resume {run.id}", file=sys.stderr)
            summaries.append(run.summary())
        else:
            summaries.append(_train_one(run))
    if as_json:
        print_json(summaries if several else summaries[0])
    elif several:
        print_runs(summaries)
    else:
        print_run(summaries[0])
    statuses = {summary["status"] for summary in summaries}
    if statuses != {"finished"}:
        raise typer.Exit(INTERRUPTED_EXIT_CODE if "paused" in statuses else 1)


def _train_one(run: RunFolder) -> dict[str, Any]:
    from labcore.jobs.foreground import train_here

    print(f"Training {run.name} as {run.id}", file=sys.stderr)
    errors = console(stderr=True)
    columns = (TextColumn("{task.description}"), BarColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)
    line = bar.add_task("starting", total=None)

    def watch(progress: dict[str, Any]) -> None:
        where = f"task {progress['task']} of {progress['tasks']}"
        bar.update(
            line, description=where, completed=progress["step"], total=progress["total_steps"]
        )

    with bar, _pausing_on_interrupt(run):
        train_here(run, watch)
    summary = run.summary()
    for note in run.history().events("note"):
        print(f"Note: {note['text']}", file=sys.stderr)
    if summary["status"] == "paused":
        print(f"Paused. Carry on with: flatlab resume {run.id}", file=sys.stderr)
    elif summary["status"] != "finished":
        print(f"Run {run.id} {summary['status']}. {summary['message']}", file=sys.stderr)
    return summary


@contextmanager
def _pausing_on_interrupt(run: RunFolder) -> Iterator[None]:
    """The first Ctrl-C pauses after the current step; a second one stops at once."""

    def pause(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        run.request_pause()

    before = signal.signal(signal.SIGINT, pause)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
