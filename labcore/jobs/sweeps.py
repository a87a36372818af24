"""Sweeps: studies that reuse the runs already stored, trained in the lab or in the foreground."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

from filelock import FileLock

from labcore.config.experiment import Experiment, parse_experiment
from labcore.config.naming import run_names
from labcore.config.sweep_files import SweepOptions
from labcore.data.dataset import load_dataset
from labcore.errors import UserError
from labcore.jobs import control
from labcore.jobs.attendance import ENDED, attended_runs, runs_left, unqueue
from labcore.jobs.dispatch import run_study
from labcore.jobs.runs import plan_all
from labcore.paths import home
from labcore.store.run import RunFolder
from labcore.store.runs import create_run, delete_run, run_ids, stored_run
from labcore.store.studies import Sweep, delete_sweep, save_sweep, stored_sweep, stored_sweeps


def sweep_id(experiments: Sequence[Experiment], options: SweepOptions) -> str:
    """The same runs under the same name are the same study."""
    text = "\n".join([options.name, *(each.model_dump_json() for each in experiments)])
    return f"study-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:10]}"


def prepare_sweep(
    experiments: Sequence[Experiment],
    options: SweepOptions,
    study_id: str | None = None,
    *,
    fresh: bool = False,
    planned: bool = False,
) -> Sweep:
    """Reuses matching runs, unless `fresh`, and creates the others; or none if one cannot run.

    `planned` says that the caller has checked them with `plan_all`.
    """
    if not planned:
        plan_all(experiments)
    study_id = study_id or sweep_id(experiments, options)
    turn = FileLock(home() / "sweeps.lock")  # so that simultaneous starts make no doubles
    created: list[RunFolder] = []
    try:
        with turn:
            found = [None] * len(experiments) if fresh else matching_runs(experiments, study_id)
            ids = []
            for experiment, name, run in zip(
                experiments, run_names(experiments), found, strict=True
            ):
                if run is None:
                    created.append(run := create_run(experiment.to_table(), name))
                ids.append(run.id)
            return save_sweep(options.name or "Sweep", ids, options.model_dump(), study_id)
    except BaseException as error:
        unqueue(created, "paused")
        if isinstance(error, OSError):
            raise UserError(
                f"Cannot write to {home()} ({error.strerror}). Free some space, or set "
                "FLATLAB_HOME to a folder you can write to."
            ) from None
        raise


def start_sweep(study: Sweep) -> None:
    """Hands what is left to the lab's workers, and returns. A second call is harmless."""
    attended = attended_runs()
    left = [run for run in runs_left(study) if control.requeue(run) or run.id not in attended]
    control.queue_sweep(left, study.options.get("curvature", False))


def pause_sweep(study: Sweep) -> None:
    for run in reversed(study.runs()):  # from the back, or the next would start as each one stops
        control.pause(run)


def discard_sweep(study: Sweep, with_runs: bool) -> None:
    """Runs that another study has too are left as they are."""
    shared = {i for other in stored_sweeps() if other.id != study.id for i in other.run_ids}
    own = [run for run in study.runs() if run.id not in shared]
    for run in reversed(own):
        control.pause(run)
    if with_runs:
        if any(run.is_claimed() for run in own):
            raise UserError("Some of its runs are still pausing. Try again in a moment.")
        for run in own:
            delete_run(run.id)
    delete_sweep(study.id)


def matching_runs(
    experiments: Sequence[Experiment], study_id: str | None = None
) -> list[RunFolder | None]:
    """For each, the stored run with the same resolved config on the same data.

    Never a fork, nor an imported run, whose results are someone else's word. Of several, the one
    already in the study, else one that has ended, else the newest.
    """
    own: set[str] = set()
    with suppress(UserError):
        own = set(stored_sweep(study_id).run_ids if study_id else ())
    keys = [experiment.model_dump_json() for experiment in experiments]
    wanted, outlines = set(keys), {(e.seed, e.data.name, e.method.name) for e in experiments}
    fingerprints = {name: load_dataset(name).fingerprint for name in {o[1] for o in outlines}}
    best: dict[str, tuple[tuple[bool, bool, str], RunFolder]] = {}
    for run_id in run_ids():
        # Damaged, of a newer format, or of a plugin that is not loaded.
        with suppress(UserError, KeyError, TypeError):
            run = stored_run(run_id)
            data = run.config["data"]["name"]
            if (
                not {"fork", "imported"} & run.manifest.keys()
                and (run.config["seed"], data, run.config["method"]["name"]) in outlines
                and run.manifest.get("data_fingerprint") in (None, fingerprints[data])
                # Parsed, so that a key added since the run was stored takes its default.
                and (key := parse_experiment(run.config).model_dump_json()) in wanted
            ):
                rank = (run_id in own, run.stored_status in ENDED, run.manifest["created"])
                if key not in best or rank > best[key][0]:
                    best[key] = (rank, run)
    return [best[key][1] if key in best else None for key in keys]


prepare_study = prepare_sweep  # MOVED
start_study = start_sweep  # MOVED
pause_study = pause_sweep  # MOVED
discard_study = discard_sweep  # MOVED
run_sweep = run_study
