"""`train`, `resume` and `fork`."""

import gc
import signal
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from labcore.cli.output import (
    AsJson,
    RunArgument,
    print_json,
    print_run,
    print_runs,
    progress_bars,
    say,
)
from labcore.errors import UserError
from labcore.signals import deferring_sigterm, handling
from labcore.store.run import RunFolder
from labcore.store.runs import address_of, find_run
from labcore.store.schema.base import Table
from labcore.store.schema.events import Note
from labcore.store.schema.run import Progress, Status

INTERRUPTED_EXIT_CODE = 130
MOST_BARS = 16
_TERMINATED = "Received SIGTERM."
PresetName = Annotated[str | None, typer.Option(help="See 'flatlab list presets'.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key, as in optimizer.lr=0.01."),
]


def train(
    file: Annotated[Path | None, typer.Argument(help="An experiment in TOML.")] = None,
    preset: PresetName = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Train an experiment, or all the runs of a preset. Ctrl-C pauses."""
    layers, overrides = read_layers(file, preset, assignments)
    _import_torch()

    from labcore.config.sweep_files import expand_sweep, has_study, is_sweep
    from labcore.jobs.runs import all_or_none, new_runs
    from labcore.jobs.sweeps import store_as_sweep
    from labcore.jobs.wait import gains_from_workers

    experiments, options = expand_sweep(layers, overrides, file.stem if file else preset or "")
    interrupted = False
    if len(experiments) > 1 and gains_from_workers(experiments):
        runs = all_or_none(new_runs(experiments))
        interrupted = _train_in_workers(runs)
    else:
        runs = _train_in_turn(new_runs(experiments))
    if has_study(layers, overrides):
        paused = interrupted or any(
            run.path.is_dir() and run.status is Status.PAUSED for run in runs
        )
        say(f"Stored as the sweep {store_as_sweep(runs, experiments, options, not paused).id}.")
    _conclude(runs, as_json, several=is_sweep(*layers), interrupted=interrupted)


def resume(run: RunArgument, as_json: AsJson = False) -> None:
    """Carry on a paused, interrupted or failed run from its newest checkpoint."""
    _conclude(_train_in_turn([find_run(run)]), as_json)


def fork(
    run: RunArgument,
    task: Annotated[
        int | None,
        typer.Option(
            help="Start from the weights after this task; 0 is the initialisation. Default: the "
            "newest checkpoint that has training left after it."
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key, as in step.name=cflat."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The new run's name.")] = None,
    as_json: AsJson = False,
) -> None:
    """Continue a checkpoint as a new run, with another step, optimizer or value. Ctrl-C pauses."""
    from labcore.config.toml import parse_overrides

    parent, changes = find_run(run), parse_overrides(assignments or [])

    from labcore.jobs.forks import fork_run

    _conclude(_train_in_turn([fork_run(parent, task, changes, name)]), as_json)


@cache
def _import_torch() -> None:
    """Spare the garbage collector torch's objects, which last as long as the process.

    Searching them, during the import and again at exit, takes a fifth of a short run's time.
    """
    gc.disable()
    try:
        import torch  # noqa: F401
    finally:
        gc.freeze()
        gc.enable()


def read_layers(
    file: Path | None, preset: str | None, assignments: list[str] | None
) -> tuple[list[Table], Table]:
    """The layers and the overrides that `expand` takes."""
    from labcore.config import presets, toml

    layers = [presets.preset(preset)] if preset is not None else []
    layers += [toml.read_toml(file)] if file else []
    return layers, toml.parse_overrides(assignments or [])


def _train_in_turn(runs: Iterable[RunFolder]) -> list[RunFolder]:
    """Train the runs in this process. Once one is paused, the rest are paused too."""
    seen: list[RunFolder] = []
    # The command ends by itself once its runs are paused, so the signal goes no further.
    with handling(signal.SIGTERM, lambda *_: None), deferring_sigterm() as terminated:
        for run in runs:
            if seen and (terminated() or seen[-1].status is Status.PAUSED):
                run.set_state(Status.PAUSED)
                _say_not_started(run)
            else:
                _say_start(run)
                _train_one(run)
                if terminated():
                    say(_TERMINATED)
                _say_end(run)
            seen.append(run)
    return seen


def _train_one(run: RunFolder) -> None:
    """The first Ctrl-C pauses after the current step; a second one stops at once."""
    from labcore.jobs.runs import train_here

    pausing, bars = False, progress_bars()
    bar = bars.add_task("starting", total=None)

    def pause(*_: object) -> None:
        nonlocal pausing
        pausing = True
        signal.signal(signal.SIGINT, signal.default_int_handler)
        run.request_pause()

    def watch(progress: Progress) -> None:
        bars.update(bar, **_bar_fields(progress))
        if pausing:  # again, since one asked for while torch loaded was cleared as stale
            run.request_pause()

    with handling(signal.SIGINT, pause), bars:
        train_here(run, watch)


def _train_in_workers(runs: Sequence[RunFolder]) -> bool:
    """Train the runs side by side, and report them in their order. True if a signal stopped it."""
    from labcore.jobs.wait import train_and_wait

    unreported, ended, bars = list(runs), set[str](), progress_bars()
    bar_of = {run.id: bars.add_task("", visible=False) for run in runs}

    def report(run: RunFolder, _problem: str) -> None:
        ended.add(run.id)
        bars.update(bar_of[run.id], visible=False)
        while unreported and unreported[0].id in ended:
            with suppress(UserError):  # deleted meanwhile
                _say_end(unreported.pop(0))
            if unreported:
                _say_start(unreported[0])

    def draw() -> None:
        for run in [run for run in unreported if run.id not in ended][:MOST_BARS]:
            with suppress(UserError):  # deleted meanwhile
                if progress := run.state().progress:
                    fields = _bar_fields(progress, f"{run.name}: ")
                    bars.update(bar_of[run.id], visible=True, **fields)

    _say_start(runs[0])
    interrupted = False
    try:
        with bars, pausing_on_signals():
            train_and_wait(runs, on_end=report, on_poll=None if bars.disable else draw)
    except KeyboardInterrupt:
        interrupted = True
    for index, run in enumerate(unreported):
        with suppress(UserError):  # deleted meanwhile
            if run.status is Status.PAUSED and not run.state().progress:
                _say_not_started(run)
                continue
            if index:
                _say_start(run)
            _say_end(run)
    return interrupted


@contextmanager
def exiting_when_paused() -> Iterator[None]:
    """For a command that carries on from where it was when it is given again."""
    try:
        with pausing_on_signals():
            yield
    except KeyboardInterrupt:
        say("Paused. The same command carries on.")
        raise typer.Exit(INTERRUPTED_EXIT_CODE) from None


@contextmanager
def pausing_on_signals() -> Iterator[None]:
    """Raise KeyboardInterrupt at Ctrl-C, and at SIGTERM once the runs in training are paused."""
    messages = iter(["Pausing after the current steps."])

    def interrupt(number: int, _frame: object) -> None:
        say(_TERMINATED if number == signal.SIGTERM else next(messages, "Stopping at once."))
        raise KeyboardInterrupt

    with handling(signal.SIGINT, interrupt), handling(signal.SIGTERM, interrupt):
        yield


def _bar_fields(progress: Progress, prefix: str = "") -> Table:
    if encoding := progress.encoding:
        where = f"{prefix}encoding {encoding.total:,} images"
        return {"description": where, "completed": encoding.done, "total": encoding.total}
    where = f"{prefix}task {progress.task} of {progress.tasks}"
    return {"description": where, "completed": progress.step, "total": progress.total_steps}


def _say_start(run: RunFolder) -> None:
    with suppress(UserError):  # deleted meanwhile
        say(f"Training {run.name} as {run.id}")


def _say_not_started(run: RunFolder) -> None:
    say(f"{run.name} has not started: flatlab resume {run.id}")


def _say_end(run: RunFolder) -> None:
    state = run.state()
    for note in run.history().events(Note):
        say(f"Note: {note.text}")
    if state.status is Status.PAUSED:
        say(f"Paused. Carry on with: flatlab resume {quote(address_of(run))}")
    elif state.status is not Status.FINISHED:
        say(f"Run {run.id} {state.status}. {state.message}")


def _conclude(
    runs: Sequence[RunFolder], as_json: bool, several: bool = False, interrupted: bool = False
) -> None:
    """Print the results, and exit with the code that they call for."""
    kept = [run for run in runs if run.path.is_dir() or not several]
    for run in kept:
        run.reread_manifest()  # a worker has filled in the device
    if as_json:
        print_json([run.summary() for run in kept] if several else kept[0].summary())
    elif several:
        print_runs([run.summary() for run in kept])
    else:
        print_run(kept[0])
    if deleted := len(runs) - len(kept):
        say(f"{deleted} of the runs were deleted meanwhile.")
    statuses = {run.status for run in kept}
    if deleted or statuses != {Status.FINISHED}:
        raise typer.Exit(INTERRUPTED_EXIT_CODE if interrupted or Status.PAUSED in statuses else 1)
