"""Checking experiments, creating their runs, and training a run in this process."""

from collections.abc import Iterator, Sequence

from labcore.config.experiment import Experiment
from labcore.config.naming import run_names
from labcore.errors import UserError
from labcore.store.run import RunFolder
from labcore.store.runs import create_run
from labcore.training.estimate import Plan, plan
from labcore.training.runner import Watcher, train_run


def plan_all(experiments: Sequence[Experiment], elsewhere: bool = False) -> list[Plan]:
    """Raises a UserError that names the first that cannot run.

    `elsewhere` is for a cluster, whose GPUs this machine may lack: the plans are for a CPU.
    """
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


def new_runs(experiments: Sequence[Experiment]) -> Iterator[RunFolder]:
    """Checks them all first, then creates each run only when its turn comes."""
    plan_all(experiments)
    for experiment, name in zip(experiments, run_names(experiments), strict=True):
        yield create_run(experiment.to_table(), name)


def train_here(run: RunFolder, watcher: Watcher | None = None) -> None:
    """Train a new, paused, interrupted or failed run. A finished one stays as it is."""
    with run.claim():
        run.reread_manifest()  # another process may have trained it since it was opened
        if run.stored_status == "diverged":
            raise UserError(f"Run {run.id} diverged and would again. {run.state()['message']}")
        if run.stored_status != "finished":
            run.clear_pause()
            train_run(run, watcher)
