"""`sweep`."""

import itertools
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from labcore.cli.output import AsJson, print_json, print_table
from labcore.cli.training import INTERRUPTED_EXIT_CODE, Assignments, PresetName, read_layers
from labcore.config.sweep_files import SweepOptions
from labcore.durations import duration
from labcore.errors import UserError
from labcore.store.run import RunFolder
from labcore.store.studies import Sweep

if TYPE_CHECKING:
    from labcore.config.experiment import Experiment


def sweep(
    file: Annotated[Path | None, typer.Argument(help="A sweep in TOML.")] = None,
    preset: PresetName = None,
    assignments: Assignments = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Train on this Dask scheduler's workers.")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, help="The most runs at once. Default: as many as fit, up to 8 here."),
    ] = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Reuse no stored run, as after editing a plugin.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs and the time, and start nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train a grid of runs side by side, skipping those that are finished. Ctrl-C pauses."""
    if file is None and preset is None:
        raise UserError("Give a sweep file, as in 'flatlab sweep FILE.toml', or --preset NAME.")
    layers, overrides = read_layers(file, preset, assignments)

    from labcore.config.sweep_files import expand, sweep_options
    from labcore.jobs import sweeps

    of_study = {key: overrides.pop(key) for key in list(overrides) if key.startswith("study.")}
    options = sweep_options(
        {"study": {"name": file.stem if file else preset}},
        *layers,
        {"study": {key.removeprefix("study."): value for key, value in of_study.items()}},
    )
    experiments = expand(*layers, overrides=overrides)
    found: Sequence[RunFolder | None] = [None] * len(experiments)
    if not fresh:
        found = sweeps.matching_runs(experiments, sweeps.sweep_id(experiments, options))
    _announce(experiments, found, jobs, on_cluster=scheduler is not None)
    if dry_run:
        _list(experiments, found, as_json)
        return
    if scheduler is not None:
        from labcore.jobs.cluster import count_workers

        workers = count_workers(scheduler)
        _say(f"Workers on the cluster: {workers or 'none yet, so the sweep waits for some'}.")
    study = sweeps.prepare_study(experiments, options, fresh=fresh, planned=True)
    _say(f"Study {study.id}: follow it on the lab's Sweeps page.")
    went_well = _train(study, jobs, scheduler)
    _conclude(study, options, went_well, as_json)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _announce(
    experiments: Sequence["Experiment"],
    found: Sequence[RunFolder | None],
    jobs: int | None,
    on_cluster: bool,
) -> None:
    from labcore.jobs.planning import estimate_seconds, plan_all, to_train

    plans = plan_all(experiments, elsewhere=on_cluster)
    left = to_train(found)
    statuses = [run.status for run in found if run]
    text = f"{len(plans):,} run{'s' * (len(plans) > 1)}, {statuses.count('finished'):,} already "
    text += "finished" + (f", {count} diverged" if (count := statuses.count("diverged")) else "")
    if not left:
        _say(f"{text}. Nothing to train.")
    elif on_cluster:
        seconds = sum(plans[index].seconds for index in left)
        _say(f"{text}. {len(left):,} to train: about {duration(seconds)} on one CPU worker.")
    else:
        seconds = estimate_seconds([experiments[i] for i in left], [plans[i] for i in left], jobs)
        _say(f"{text}. {len(left):,} to train: about {duration(seconds)} on {plans[0].device}.")
    for note in dict.fromkeys(note for index in left for note in plans[index].notes):
        if not (on_cluster and "GPU" in note):
            _say(f"Note: {note}")


def _list(
    experiments: Sequence["Experiment"], found: Sequence[RunFolder | None], as_json: bool
) -> None:
    from labcore.config.naming import run_names

    rows: list[dict[str, Any]] = [
        run.summary() if run else {"id": None, "name": name, "status": "new", "config": config}
        for run, name, config in zip(
            found, run_names(experiments), (each.to_table() for each in experiments), strict=True
        )
    ]
    if as_json:
        print_json(rows)
    else:
        print_table(
            ["Run", "Name", "Status"], ([r["id"] or "–", r["name"], r["status"]] for r in rows)
        )


def _train(study: Sweep, jobs: int | None, scheduler: str | None) -> bool | None:
    """Whether nothing went wrong beside the runs themselves; None if it was interrupted."""
    from labcore.jobs.attendance import runs_left
    from labcore.jobs.sweeps import run_study

    total, numbers, problems = len(runs_left(study)), itertools.count(1), []

    def report(run: RunFolder, problem: str) -> None:
        state = run.state()
        if problem:
            problems.append(problem := f"Its curvature was not measured: {problem}")
        words = f"{run.name} ({run.id}) {state['status']}. {problem or state['message']}"
        _say(f"[{next(numbers)}/{total}] {words}".strip())

    def interrupt(*_: object) -> None:
        _say("Pausing after the current steps.")
        raise KeyboardInterrupt

    # SIGTERM is how Slurm and containers ask.
    before = {each: signal.signal(each, interrupt) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        run_study(study, jobs, scheduler, report)
    except KeyboardInterrupt:
        return None
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
    return not problems


def _conclude(study: Sweep, options: SweepOptions, went_well: bool | None, as_json: bool) -> None:
    from labcore.comparison.groups import group_runs
    from labcore.jobs.overview import choose_winner, study_table

    runs = study.runs()
    summaries, groups = [run.summary() for run in runs], group_runs(runs)
    statuses = {summary["status"] for summary in summaries}
    choice = choose_winner(groups, options)
    if as_json:
        print_json(summaries)
        _say(choice.text)
    elif "finished" in statuses:
        table = study_table(groups, options)
        print_table(table.columns, table.rows)
        print("", *table.notes, *table.cautions, "", choice.text, sep="\n")
        if choice.test_scores:
            print("On test data:")
            print_table(choice.test_scores.columns, choice.test_scores.rows)
    for summary in summaries:
        if summary["status"] in ("failed", "diverged"):
            _say(f"{summary['name']} ({summary['id']}) {summary['status']}. {summary['message']}")
    if deleted := len(study.run_ids) - len(runs):
        _say(f"{deleted} of the runs were deleted meanwhile. The same command trains them again.")
    if went_well is None or "paused" in statuses:
        _say("Paused. The same command, without --fresh, carries on from here.")
        raise typer.Exit(INTERRUPTED_EXIT_CODE)
    if deleted or not went_well or statuses != {"finished"}:
        raise typer.Exit(1)
