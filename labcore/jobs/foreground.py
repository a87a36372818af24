"""Training in this process, for the command line and for Python callers."""

from collections.abc import Iterator, Sequence

from labcore.config.experiment import Experiment
from labcore.config.naming import run_names
from labcore.errors import UserError
from labcore.jobs.planning import plan_all
from labcore.store.run import RunFolder
from labcore.store.runs import create_run
from labcore.training.runner import Watcher, train_run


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
