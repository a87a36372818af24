"""Checking experiments, creating their runs, and training a run in this process.

Torch is imported on first use, since a worker must take its lock before that slow import.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from labcore.comparison.metrics import missing_analyses
from labcore.config.experiment import Experiment
from labcore.config.naming import run_names
from labcore.errors import UserError
from labcore.jobs.queue import process_owner
from labcore.signals import deferring_sigterm
from labcore.store.run import RunFolder
from labcore.store.runs import create_run, delete_run
from labcore.store.schema.run import Status
from labcore.store.writer import Watcher

if TYPE_CHECKING:
    from labcore.analysis.subject import Subject
    from labcore.training.estimate import Plan


def plan_all(experiments: Sequence[Experiment], elsewhere: bool = False) -> "list[Plan]":
    """Plan each experiment, and raise a UserError that names the first that cannot run.

    `elsewhere` is for a cluster, whose GPUs this machine may lack: the plans are for a CPU.
    """
    from labcore.training.estimate import plan

    known: dict[str, Plan] = {}
    plans = []
    for index, experiment in enumerate(experiments):
        key = experiment.model_dump_json(exclude={"seed"})
        if key not in known:
            try:
                known[key] = plan(
                    experiment.model_copy(update={"device": "cpu"}) if elsewhere else experiment
                )
            except UserError as error:
                if len(experiments) == 1:
                    raise
                raise UserError(f"{run_names(experiments)[index]}: {error}") from None
        plans.append(known[key])
    return plans


def warn_of_devices(experiments: Sequence[Experiment]) -> None:
    """Name the GPUs that failed a check now, and not only in the notes of a run that took hours."""
    from labcore.devices.choice import device_notes

    for device in {experiment.device for experiment in experiments}:
        for note in device_notes(device):
            logging.getLogger(__name__).warning("Warning: %s", note)


def new_run(
    experiment: Experiment, name: str, fill: Callable[[RunFolder], None] | None = None
) -> RunFolder:
    """Create a run, which reads as queued for as long as this process lives."""

    def complete(run: RunFolder) -> None:
        if fill:
            fill(run)
        run.set_queued(process_owner().id)

    return create_run(experiment.to_table(), name, complete, labels=experiment.labels())


def new_runs(experiments: Sequence[Experiment]) -> Iterator[RunFolder]:
    """Check them all first, then create each run only when its turn comes."""
    plan_all(experiments)
    warn_of_devices(experiments)
    return map(new_run, experiments, run_names(experiments))


def all_or_none(runs: Iterator[RunFolder]) -> list[RunFolder]:
    """Create the runs that `runs` yields, and delete them again if it fails part-way."""
    created: list[RunFolder] = []
    try:
        created.extend(runs)
    except BaseException:
        for run in created:
            delete_run(run.id)
        raise
    return created


def train_here(
    run: RunFolder, watcher: Watcher | None = None, only: Collection[Status] | None = None
) -> None:
    """Claim and train a new, paused, interrupted or failed run. A finished one stays as it is.

    A worker gives the statuses that it may train as `only`, since a pause may have been asked for
    after its job was queued. SIGTERM pauses the run, and only then takes its usual course.
    """
    from labcore.training.runner import train_run

    run.refuse_tracked("train")
    with ExitStack() as after_claim, run.claim():
        run.reread_manifest()  # another process may have trained it since it was opened
        status = run.stored_status
        if only is None:
            if status is Status.DIVERGED:
                raise UserError(f"Run {run.id} diverged and would again. {run.state().message}")
            run.clear_pause()
        if not status.ended and (only is None or status in only):
            after_claim.enter_context(deferring_sigterm(run.request_pause))
            train_run(run, watcher)


def change_status(
    run: RunFolder, old: Collection[Status], new: Status, message: str = "", **fields: object
) -> bool:
    """Set the status if it is one of `old`. False also if the run is claimed or deleted."""
    with suppress(UserError), run.claim():
        if run.stored_status in old:
            run.set_state(new, message, **fields)
            return True
    return False


def measure_metrics(run: RunFolder, keys: Sequence[str], subject: "Subject | None" = None) -> str:
    """Make here the analyses that these metrics still lack. Gives why one could not be made."""
    problem = ""
    for kind, options in missing_analyses(run, keys):
        from labcore.analysis.measure import make_request, measure

        try:
            list(measure(subject or run, kind, make_request(run, kind, options)))
        except UserError as error:
            problem = problem or str(error)
    return problem
