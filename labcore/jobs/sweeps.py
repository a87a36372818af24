"""Sweeps, which reuse the runs already stored, and are trained by the lab or by a command."""

import hashlib
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress

from labcore.comparison.metrics import metric_named, missing_analyses
from labcore.config.dotted import flatten
from labcore.config.experiment import Experiment, parse_experiment
from labcore.config.naming import run_names
from labcore.config.newer_keys import newer_keys
from labcore.config.sweep_files import SweepOptions, sweep_options
from labcore.data.dataset import load_dataset
from labcore.errors import UserError
from labcore.jobs import control
from labcore.jobs.queue import runs_in_queue
from labcore.jobs.runs import (
    all_or_none,
    change_status,
    measure_metrics,
    new_run,
    plan_all,
    train_here,
)
from labcore.jobs.wait import Reporter, train_and_wait, workers_can_train
from labcore.paths import home
from labcore.store import locks
from labcore.store.run import RunFolder
from labcore.store.runs import delete_run, run_ids, stored_run
from labcore.store.schema.run import Status
from labcore.store.studies import Sweep, delete_sweep, save_sweep, stored_sweep, stored_sweeps


def _identity(experiment: Experiment) -> str:
    """Leaves out keys that are newer than some stored sweeps, where they change no result."""
    config = flatten(experiment.to_table())
    left_out = {"probe": {"surface"}, "train": {"exact_snapshots"}}
    for dotted, before in newer_keys(config).items():
        if config.get(dotted) == before:
            table, key = dotted.split(".")
            left_out.setdefault(table, set()).add(key)
    return experiment.model_dump_json(exclude=left_out)


def sweep_id(experiments: Sequence[Experiment], options: SweepOptions) -> str:
    """The same runs under the same name are the same sweep."""
    text = "\n".join([options.name, *map(_identity, experiments)])
    return f"study-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:10]}"


def matching_runs(
    experiments: Sequence[Experiment], of_sweep: str | None = None
) -> list[RunFolder | None]:
    """Find, for each experiment, the stored run with the same resolved config on the same data.

    Never a fork, nor an imported run, whose results are someone else's word, nor one that other
    code of a plugin has trained. Of several, the one already in the sweep with the id `of_sweep`,
    else one that has ended, else the newest.
    """
    own: set[str] = set()
    with suppress(UserError):
        own = set(stored_sweep(of_sweep).run_ids if of_sweep else ())
    keys = [experiment.model_dump_json() for experiment in experiments]
    wanted, outlines = set(keys), {(e.seed, e.data.name, e.method.name) for e in experiments}
    fingerprints = {name: load_dataset(name).fingerprint for name in {o[1] for o in outlines}}
    best: dict[str, tuple[tuple[bool, bool, str], RunFolder]] = {}
    for run_id in run_ids():
        # Damaged, of a newer format, or of a plugin that is not loaded.
        with suppress(UserError, KeyError, TypeError):
            run = stored_run(run_id)
            manifest, data = run.manifest, run.config["data"]["name"]
            if (
                not (manifest.fork or manifest.imported)
                and (run.config["seed"], data, run.config["method"]["name"]) in outlines
                and manifest.data_fingerprint in (None, fingerprints[data])
                and manifest.trained_only_by(parse_experiment(run.config).plugin_code())
            ):
                rank = (run_id in own, run.stored_status.ended, manifest.created)
                if (key := next((k for k in _keys_of(run) if k in wanted), None)) and (
                    key not in best or rank > best[key][0]
                ):
                    best[key] = (rank, run)
    return [best[key][1] if key in best else None for key in keys]


def _keys_of(run: RunFolder) -> list[str]:
    """The experiments that a run can stand for, as JSON. A key added since takes its default.

    A run from before `probe.surface` also counts with it on, as the presets now have it.
    """
    config = run.config
    probes = [config["probe"], {"surface": True, **config["probe"]}]
    return [parse_experiment({**config, "probe": probe}).model_dump_json() for probe in probes]


def prepare_sweep(
    experiments: Sequence[Experiment],
    options: SweepOptions,
    *,
    fresh: bool = False,
    planned: bool = False,
    found: Sequence[RunFolder | None] | None = None,
) -> Sweep:
    """Reuse matching runs, unless `fresh`, and create the others; or none if one cannot run.

    `planned` says that the caller has checked them with `plan_all`. With `found`, the caller has
    also chosen the run to reuse for each, if any.
    """
    for key in options.measure:
        metric_named(key)
    if not planned:
        plan_all(experiments)
    own_id = sweep_id(experiments, options)
    try:
        with locks.holding(home() / "sweeps.lock"):  # so that simultaneous starts make no doubles
            if found is None:
                found = [None] * len(experiments) if fresh else matching_runs(experiments, own_id)
            named = zip(experiments, run_names(experiments), found, strict=True)
            created = iter(all_or_none(new_run(e, name) for e, name, run in named if not run))
            ids = [(run or next(created)).id for run in found]
            return save_sweep(options.name or "Sweep", ids, options.model_dump(), own_id)
    except OSError as error:
        raise UserError(
            f"Cannot write to {home()} ({error.strerror}). Free some space, or set "
            "FLATLAB_HOME to a folder you can write to."
        ) from None


def runs_left(sweep: Sweep) -> list[RunFolder]:
    """The runs that are still to be trained, or to be measured."""
    metrics = _metrics(sweep)
    return [run for run in sweep.runs() if not run.status.ended or missing_analyses(run, metrics)]


def _metrics(sweep: Sweep) -> list[str]:
    return sweep_options({"study": sweep.options}).metrics


def start_sweep(sweep: Sweep) -> None:
    """Hand what is left to the lab's workers, and return. A second call is harmless."""
    queued = runs_in_queue()
    left = [run for run in runs_left(sweep) if run.status.resumable or run.id not in queued]
    for run in left:
        control.mark_queued(run)
    control.queue_runs(left, sweep=True, metrics=_metrics(sweep))


def run_sweep(
    sweep: Sweep,
    jobs: int | None = None,
    scheduler: str | None = None,
    on_end: Reporter | None = None,
) -> None:
    """Train what is left, at most `jobs` runs at once, and wait for it.

    Runs of what this program has declared itself, as in a notebook's cell, are trained here in
    turn, since no worker could load it.
    """
    left, metrics = runs_left(sweep), _metrics(sweep)
    able = workers_can_train([parse_experiment(run.config) for run in left])
    others = list(compress(left, able))
    own = [run for run in left if run not in others]
    try:
        if others:
            train_and_wait(
                others,
                at_once=jobs,
                scheduler=scheduler,
                sweep=True,
                metrics=metrics,
                on_end=on_end,
            )
        for run in own:
            if not run.status.ended:
                train_here(run)
            if run.status is Status.PAUSED:
                break
            problem = measure_metrics(run, metrics)
            if on_end:
                on_end(run, problem)
    finally:
        for run in own:  # or they would read as queued for as long as this process lives
            change_status(run, [Status.QUEUED], Status.PAUSED)


def store_as_sweep(
    runs: Sequence[RunFolder],
    experiments: Sequence[Experiment],
    options: SweepOptions,
    measure: bool = True,
) -> Sweep:
    """Make a sweep of trained runs. `measure` adds the analyses that the options ask for."""
    sweep = prepare_sweep(experiments, options, planned=True, found=runs)
    for run in sweep.runs() if measure else ():
        if problem := measure_metrics(run, options.metrics):
            warnings.warn(f"Run {run.id} was not measured: {problem}", stacklevel=3)
    return sweep


def pause_sweep(sweep: Sweep) -> None:
    control.pause_all(sweep.runs())


def discard_sweep(sweep: Sweep, with_runs: bool) -> None:
    """Delete the sweep. Runs that another sweep has too are left as they are."""
    shared = {i for other in stored_sweeps() if other.id != sweep.id for i in other.run_ids}
    own = [run for run in sweep.runs() if run.id not in shared]
    control.pause_all(own)
    if with_runs:
        if any(run.is_claimed() for run in own):
            raise UserError("Some of its runs are still pausing. Try again in a moment.")
        for run in own:
            delete_run(run.id)
    delete_sweep(sweep.id)
