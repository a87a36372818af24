"""Runs that widen a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass

from labcore import registry
from labcore.comparison.groups import Group, group_runs, seed_of
from labcore.config.experiment import Experiment, parse_experiment
from labcore.data.dataset import load_dataset
from labcore.errors import UserError
from labcore.jobs.sweeps import matching_runs
from labcore.store.run import RunFolder


@dataclass(frozen=True)
class MoreSeeds:
    """A comparison widened to more seeds: its experiments, and the stored run of each, if any."""

    experiments: list[Experiment]
    found: list[RunFolder | None]

    @property
    def to_start(self) -> int:
        """The runs that are new, or that starting the sweep would resume."""
        return sum(run is None or run.status.resumable for run in self.found)


def require_repeatable(groups: Sequence[Group]) -> None:
    """Raises a UserError if this lab cannot train the same experiments on the same data."""
    for run in (run for group in groups for run in group.runs):
        if run.manifest.tracked:
            raise UserError(
                f"{run.name} was trained in its own loop, so the lab cannot train more like it. "
                "Track further runs with that script."
            )
        if run.fork:
            raise UserError(
                f"{run.name} is a fork, which no experiment trains from the start. Compare runs "
                "that are not forks."
            )
        name = run.config["data"]["name"]
        if name not in registry.names("dataset"):
            raise UserError(f"The data set '{name}' is not in this lab. Add it on the Data page.")
        if run.manifest.data_fingerprint not in (None, load_dataset(name).fingerprint):
            raise UserError(
                f"This lab's data set '{name}' is not the one that these runs were trained on. "
                "Restore the original on the Data page, or start a new experiment on this one."
            )
        if not run.manifest.trained_only_by(parse_experiment(run.config).plugin_code()):
            raise UserError(
                "A plugin has been edited since it trained these runs, so new runs would not "
                "match them. Load the earlier code, or start a new experiment."
            )


def more_seeds(groups: Sequence[Group], count: int) -> MoreSeeds:
    """Keep the groups' own runs, imported ones too, and fill each group up to `count` seeds.

    Each value of a pooled key gets every seed.
    """
    require_repeatable(groups)
    groups = group_runs(run for group in groups for run in group.runs)
    seeds = {seed_of(run) for group in groups for run in group.runs}
    seeds |= set(sorted(set(range(count)) - seeds)[: max(count - len(seeds), 0)])
    experiments, own = [], []
    for group in groups:
        stored = {seed_of(run): run for run in group.runs}
        for seed in sorted(seeds):
            own.append(stored.get(seed))
            experiments.append(parse_experiment((own[-1] or group.runs[0]).config | {"seed": seed}))
    others = matching_runs(experiments)
    return MoreSeeds(experiments, [run or other for run, other in zip(own, others, strict=True)])
