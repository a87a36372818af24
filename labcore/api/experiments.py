"""Training from Python: `labcore.train`, `labcore.sweep` and `labcore.preset`."""

import copy
import itertools
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labcore.api import display
from labcore.api.run import Run
from labcore.errors import UserError
from labcore.jobs.queue import owning_briefly
from labcore.registry.loading import edited_files
from labcore.signals import deferring_sigterm
from labcore.store import studies
from labcore.store.run import RunFolder
from labcore.store.schema.base import Table
from labcore.store.schema.run import Status

if TYPE_CHECKING:
    from labcore.api.comparison import Baseline, Comparison
    from labcore.config.experiment import Experiment
    from labcore.config.sweep_files import SweepOptions

Source = str | os.PathLike[str] | Mapping[str, Any]


class Sweep:
    """A stored sweep."""

    def __init__(self, stored: studies.Sweep) -> None:
        self._stored = stored
        self.id, self.name = stored.id, stored.name

    @property
    def runs(self) -> list[Run]:
        """In the sweep's order, without those that were deleted."""
        return list(map(Run, self._stored.runs()))

    def compare(
        self,
        baseline: "Baseline" = None,
        metrics: str | Sequence[str] | None = None,
        over: str | Sequence[str] | None = None,
        split: str = "test",
        *,
        fair: bool = False,
    ) -> "Comparison":
        """As `labcore.compare` on its runs."""
        from labcore.api.comparison import compare

        return compare(self, baseline, metrics, over, split, fair=fair)

    def __iter__(self) -> Iterator[Run]:
        return iter(self.runs)

    def __repr__(self) -> str:
        return f"<Sweep {self.id} {self.name!r} of {len(self._stored.run_ids)} runs>"

    def _repr_html_(self) -> str:
        from labcore.comparison.groups import group_runs
        from labcore.comparison.sweeps import choose_winner, sweep_table
        from labcore.config.sweep_files import sweep_options

        groups, missing = group_runs(self._stored.runs()), self._stored.missing()
        options = sweep_options({"study": self._stored.options})
        table = sweep_table(groups, options, missing)
        return display.block(
            display.paragraphs([f"{self.name} ({self.id})"], "b"),
            display.table(table.columns, table.rows),
            display.paragraphs(table.cautions),
            display.paragraphs(
                [*table.notes, choose_winner(groups, options.select, missing).text], "small"
            ),
        )


def preset(name: str) -> dict[str, Any]:
    """One of `flatlab list presets`, as a dict for `train` or `sweep`."""
    from labcore.config import presets

    return copy.deepcopy(presets.preset(name))


@owning_briefly()
def train(experiment: Source, changes: Mapping[str, Any] | None = None) -> Run | list[Run]:
    """Train a TOML file or a dict of the same shape here and now, with `changes` as for `--set`.

    One with a `sweep` or `runs` key gives a list. With a `study` table, the new runs are also
    stored as a sweep. A run that diverges or fails is returned with that status; bad input raises
    a UserError before anything starts. SIGTERM pauses the runs, and then takes its usual course.
    """
    from labcore.config.sweep_files import has_study, is_sweep
    from labcore.jobs.runs import new_runs
    from labcore.jobs.sweeps import store_as_sweep

    table, experiments, options = _read(experiment, changes, "train")
    checked, runs = new_runs(experiments), list[Run]()
    with deferring_sigterm() as terminated:
        for folder in checked:
            if runs and terminated():
                folder.set_state(Status.PAUSED)
                runs.append(Run(folder))
            else:
                runs.append(Run(folder)._train())
    if has_study([table], changes or {}):
        store_as_sweep([run._folder for run in runs], experiments, options, not terminated())
    return runs if is_sweep(table) else runs[0]


@owning_briefly()
def sweep(
    experiment: Source,
    changes: Mapping[str, Any] | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    fresh: bool = False,
) -> Sweep:
    """Train a grid of runs side by side and wait, reusing those that are finished.

    The arguments are those of `flatlab sweep`. After an interrupt, the same call carries on.
    """
    from labcore.jobs import sweeps
    from labcore.jobs.runs import plan_all, warn_of_devices
    from labcore.jobs.wait import workers_can_train
    from labcore.landscape.problem.checks import whole_number

    _, experiments, options = _read(experiment, changes, "sweep")
    jobs = None if jobs is None else whole_number("jobs", jobs, 1)
    plan_all(experiments, elsewhere=scheduler is not None)
    if scheduler is None:
        warn_of_devices(experiments)
    stored = sweeps.prepare_sweep(experiments, options, fresh=fresh, planned=True)
    left, total = len(sweeps.runs_left(stored)), len(stored.run_ids)
    _say(f"Sweep {stored.id}: {total - left} of {total} runs are reused, and {left} are to do.")
    for file in edited_files():
        _say(f"{file} has been edited. To use the new code, call labcore.load_plugin again.")
    if left and not all(workers_can_train(experiments)):
        _say("Workers cannot load what this program has declared, so it trains those runs itself.")
    with deferring_sigterm() as terminated:
        train_and_report(stored, jobs, scheduler)
        if terminated():
            _say("Paused by SIGTERM. The same call, without fresh=True, carries on.")
    return Sweep(stored)


def train_and_report(
    stored: studies.Sweep, jobs: int | None = None, scheduler: str | None = None
) -> bool:
    """Prints a line as each run ends. True if nothing went wrong beside the runs themselves."""
    from labcore.jobs.sweeps import run_sweep, runs_left

    total, numbers, problems = len(runs_left(stored)), itertools.count(1), []

    def report(run: RunFolder, problem: str) -> None:
        state = run.state()
        if problem:
            problems.append(problem := f"It was not measured: {problem}")
        words = f"{run.name} ({run.id}) {state.status}. {problem or state.message}"
        _say(f"[{next(numbers)}/{total}] {words}".strip())

    run_sweep(stored, jobs, scheduler, report)
    return not problems


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _read(
    source: Source, changes: Mapping[str, Any] | None, caller: str
) -> "tuple[Table, list[Experiment], SweepOptions]":
    from labcore.config.sweep_files import expand_sweep
    from labcore.config.toml import read_toml

    name = ""
    if isinstance(source, str | os.PathLike):
        name, source = Path(source).stem, read_toml(Path(source))
    if not isinstance(source, Mapping):
        raise UserError(f"{caller} takes a TOML file's path or a dict, not {source!r}.")
    if not isinstance(changes, Mapping | None):
        raise UserError(f"changes must be a dict, such as {{'step.name': 'sam'}}, not {changes!r}.")
    return dict(source), *expand_sweep([source], changes or {}, name)
