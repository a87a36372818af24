"""How far a study has come, and what it has found."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from labcore.comparison.groups import Group, has_validation
from labcore.comparison.metrics import CURVATURE, METRICS
from labcore.comparison.tables import Table, comparison_table
from labcore.comparison.winners import pick_winner
from labcore.config.experiment import Experiment, parse_experiment
from labcore.config.sweep_files import SweepOptions
from labcore.errors import UserError
from labcore.jobs.attendance import ENDED, attended_runs, lacks_curvature
from labcore.jobs.runs import plan_all
from labcore.jobs.slots import MOST_AT_ONCE, most_at_once, need_of, usable_cores
from labcore.store.run import ACTIVE, RunFolder
from labcore.training.estimate import Plan

_SCORES = ("last_accuracy", "average_accuracy", "forgetting")


class SweepProgress:
    """A study's runs at one moment."""

    def __init__(self, runs: Sequence[RunFolder], options: SweepOptions) -> None:
        attended = attended_runs()
        self.states = {run: run.state() for run in runs}
        self.counts = Counter(state["status"] for state in self.states.values())
        self.under_way: list[RunFolder] = []
        self.stalled: list[RunFolder] = []
        """Those with work left that nobody is going to do."""
        for run, state in self.states.items():
            status = state["status"]
            unmeasured = options.curvature and lacks_curvature(run)
            if status == "running" or (run.id in attended and (status in ACTIVE or unmeasured)):
                self.under_way.append(run)
            elif status not in ENDED or unmeasured:
                self.stalled.append(run)

    @property
    def share_done(self) -> float:
        return sum(map(_share_done, self.states.values())) / max(len(self.states), 1)

    def seconds_left(self) -> float | None:
        """For the runs under way; None if this machine cannot plan them."""
        try:
            each = [_seconds_left(run, self.states[run]) for run in self.under_way]
            fitting = most_at_once(need_of(run.config) for run in self.under_way[:MOST_AT_ONCE])
        except UserError:
            return None
        # A cluster trains more at once than fit here.
        return max([*each, sum(each) / max(self.counts["running"], fitting, 1)])


def _share_done(state: dict[str, Any]) -> float:
    if state["status"] in ENDED:
        return 1.0
    progress = state.get("progress")
    return min(progress["step"] / progress["total_steps"], 1.0) if progress else 0.0


def _seconds_left(run: RunFolder, state: dict[str, Any]) -> float:
    measured = state.get("progress", {}).get("seconds_left")
    if state["status"] == "running" and measured is not None:
        return measured
    return _planned_seconds(run.path) * (1 - _share_done(state))


@lru_cache(maxsize=4096)
def _planned_seconds(folder: Path) -> float:
    return plan_all([parse_experiment(RunFolder(folder).config)])[0].seconds


def sweep_table(groups: Sequence[Group], options: SweepOptions) -> Table:
    """With validation data the study is for tuning, so test scores stay out of sight."""
    metrics = dict.fromkeys([*_SCORES, options.select, *CURVATURE * options.curvature])
    split = "validation" if has_validation(groups) else "test"
    return comparison_table(groups, list(metrics), None, split)


@dataclass(frozen=True)
class Selection:
    winner: Group | None
    text: str
    test_scores: Table | None = None
    """Of the winner alone."""


def choose_winner(groups: Sequence[Group], options: SweepOptions) -> Selection:
    if len(groups) < 2:
        return Selection(None, "No winner is picked, as there is only one setting.")
    if not any(group.config.get("data.validation") for group in groups):
        return Selection(
            None,
            "No winner is picked: data.validation is 0, and picking on test data would flatter "
            "the winner. Set data.validation = 0.1 to have one picked.",
        )
    winner, metric = pick_winner(groups, options.select), METRICS[options.select]
    if winner is None or (mean := winner.estimate(metric.key, "validation")) is None:
        return Selection(
            None,
            f"No winner is picked: no setting has validation {metric.label.lower()} for all its "
            "seeds yet.",
        )
    score = f"validation {metric.label.lower()} {mean.mean:.{metric.decimals}f}{metric.unit}"
    outcomes = [outcome for group in groups for outcome in group.outcomes.values()]
    if unfinished := sum(outcome.status not in ENDED for outcome in outcomes):
        left = f"{unfinished} of {len(outcomes)} runs unfinished"
        return Selection(winner, f"Leading, with {left}: {winner.label} ({score}).")
    scores = comparison_table([winner], list(dict.fromkeys([*_SCORES, metric.key])), None, "test")
    return Selection(winner, f"Winner: {winner.label} ({score}).", scores)


def to_train(found: Sequence[RunFolder | None]) -> list[int]:
    """The positions of the experiments that have no run that has ended."""
    return [index for index, run in enumerate(found) if run is None or run.status not in ENDED]


def estimate_seconds(
    experiments: Sequence[Experiment], plans: Sequence[Plan], jobs: int | None = None
) -> float:
    """Until the last of these runs is done, if the machine has nothing else to do."""
    lanes, cores = [0.0] * min(jobs or MOST_AT_ONCE, len(plans)), [0.0] * len(usable_cores())
    gpus: dict[str, float] = {}
    for experiment, planned in zip(experiments, plans, strict=True):
        need = need_of(experiment.model_dump(include={"device", "train"}))
        gpu = min(need.gpus, key=lambda gpu: gpus.get(gpu, 0.0), default="")
        end = max(lanes[0], cores[need.cores - 1], gpus.get(gpu, 0.0)) + planned.seconds
        lanes = sorted([*lanes[1:], end])
        cores = sorted([*cores[need.cores :], *[end] * need.cores])
        if gpu:
            gpus[gpu] = end
    return max(cores)


Standing = SweepProgress  # MOVED
study_table = sweep_table  # MOVED
