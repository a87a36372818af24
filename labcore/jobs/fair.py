"""A comparison's fair baselines: every arm at a tuned rate, and the baseline at equal passes.

Nothing is remembered but runs and sweeps. `next_stage` works out from the store what is still to
be trained, so whoever asks again carries on.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Final

from labcore.comparison.analysed import READINGS
from labcore.comparison.controls import AS_RUN, EQUAL_PASSES, TUNED, Controls, Pairing
from labcore.comparison.groups import Group, poolable_keys, seed_of
from labcore.comparison.labels import counted, some_of
from labcore.comparison.metrics import missing_analyses
from labcore.comparison.orders import ORDER, order_of
from labcore.config.dotted import Flat, flatten
from labcore.config.experiment import Experiment, parse_experiment
from labcore.config.naming import value_text
from labcore.config.sweep_files import MOST_RUNS, SweepOptions, nest
from labcore.errors import UserError
from labcore.jobs.more_runs import require_repeatable
from labcore.jobs.sweeps import matching_runs, prepare_sweep
from labcore.store.run import RunFolder
from labcore.store.studies import Sweep, delete_sweep, stored_sweeps

TUNED_BY: Final = "last_accuracy"
VALIDATION = 0.1
TUNING_SEEDS = 3
# Rates are the arm's own times 2 to a power: at first within ±2, and never beyond ±4.
FIRST_POWER, LAST_POWER = 2, 4
_COSTLIER = 1.05
_CLOSE_MATCH = 1.15
_IN_EPOCHS = ("train.epochs", "train.first_epochs")
_MILESTONES = ("optimizer.milestones", "optimizer.first_milestones")
Change = Callable[[Flat], Flat]
"""From a run's config to the keys that a control sets in it."""


@dataclass(frozen=True)
class Stage:
    """The runs that the fair baselines need next: first to tune the rates, then the controls."""

    runs: list[tuple[Experiment, RunFolder | None]]
    """With the stored run of each, if any."""
    tuning: bool
    later: int = 0
    """The most runs that follow, unless a grid has to be extended."""
    measure: tuple[str, ...] = ()
    """The metrics from analyses that the comparison has, and so its controls need."""
    controls: Controls | None = None
    """Once all of them have ended."""

    @property
    def to_train(self) -> int:
        return sum(run is None or not run.status.ended for _, run in self.runs)

    @property
    def unmeasured(self) -> list[RunFolder]:
        return [run for _, run in self.runs if run and missing_analyses(run, self.measure)]

    @property
    def text(self) -> str:
        if not self.tuning:
            return f"{counted(self.to_train, 'run')} of the controls"
        return (
            f"{counted(self.to_train, 'run')} to tune the rates, then up to {self.later} for the "
            "controls, and a few more if a best rate is at its grid's end"
        )

    def store(self, name: str) -> Sweep:
        """As a sweep, which takes the place of the one with a narrower grid."""
        name += ", tuning the rates" if self.tuning else ", fair baselines"
        options = SweepOptions(name=name, select=TUNED_BY, measure=list(self.measure))
        experiments = [experiment for experiment, _ in self.runs]
        # Looked up again, since another page or command may have started them meanwhile.
        found = [
            own or new for (_, own), new in zip(self.runs, matching_runs(experiments), strict=True)
        ]
        sweep = prepare_sweep(experiments, options, found=found)
        for earlier in stored_sweeps():
            if earlier.name == sweep.name and set(earlier.run_ids) < set(sweep.run_ids):
                delete_sweep(earlier.id)
        return sweep


def next_stage(groups: Sequence[Group], baseline: Group) -> Stage:
    """Raises a UserError for a comparison that can have no fair baselines. It starts nothing."""
    _check(groups)
    runs = _Runs(groups)
    grids = {group: _Grid(group, runs) for group in groups}
    longer = {g: factor for g in groups if (factor := _more_epochs(g, baseline))}
    runs.look_up(e for grid in grids.values() for e in grid.experiments(LAST_POWER))
    for grid in grids.values():
        grid.extend()
    tuning = runs.of([e for grid in grids.values() for e in grid.experiments()])
    later = sum(len(g.runs) for g in groups) + len(set(longer.values())) * len(baseline.runs)
    if (stage := Stage(tuning, tuning=True, later=later)).to_train:
        return stage

    tuned = {g: _changed(g.runs, _at_rate(g, grid.best() or 0)) for g, grid in grids.items()}
    extended = {g: _changed(baseline.runs, _for_longer(factor)) for g, factor in longer.items()}
    wanted = [e for each in (*tuned.values(), *extended.values()) for e in each]
    runs.look_up(wanted)
    as_run = [parse_experiment(run.config) for group in groups for run in group.runs]
    measure = tuple(key for key in READINGS if any(group.by_seed(key) for group in groups))
    stage = Stage(runs.of([*as_run, *wanted]), tuning=False, measure=measure)
    if stage.to_train:
        return stage

    at_best = {g: runs.group(g, tuned[g], f"at rate {grids[g].rate_text()}") for g in groups}
    controls = Controls([], [_tuning_note(grids)])
    controls.cautions.extend(filter(None, (grid.caution() for grid in grids.values())))
    for group in (group for group in groups if group is not baseline):
        pairings = [Pairing(AS_RUN, group, baseline)]
        if grids[group].best() is not None and grids[baseline].best() is not None:
            pairings.append(Pairing(TUNED, at_best[group], at_best[baseline]))
        if group in extended:
            epochs = counted(extended[group][0].train.epochs, "epoch")
            control = runs.group(baseline, extended[group], f"for {epochs}")
            pairings.append(Pairing(EQUAL_PASSES, group, control))
        _say_match(controls, pairings[-1] if group in extended else pairings[0])
        controls.arms.append(pairings)
    return replace(stage, controls=controls)


def train_controls(
    groups: Sequence[Group],
    baseline: Group,
    name: str,
    train: Callable[[Sweep], object],
    say: Callable[[str], None],
) -> Controls:
    """Has `train` work off one stage after another."""
    stage = next_stage(groups, baseline)
    while stage.to_train or stage.unmeasured:
        say(f"Fair baselines: {stage.text if stage.to_train else 'measuring their runs'}.")
        train(sweep := stage.store(name))
        if left := [run for run in sweep.runs() if not run.status.ended]:
            states = [f"{run.id} {run.status}. {run.state().message}".strip() for run in left]
            raise UserError(
                f"Some runs of the fair baselines did not end: {some_of(states, 2)} Ask again to "
                "carry on."
            )
        was_last, stage = not stage.tuning, next_stage(groups, baseline)
        if was_last and stage.controls:
            break  # an analysis that fails would be tried for ever
    assert stage.controls is not None
    return stage.controls


def _check(groups: Sequence[Group]) -> None:
    if len(groups) < 2:
        raise UserError("Fair baselines test a difference. Compare two settings or more.")
    if sum(min(len(g.runs), TUNING_SEEDS) for g in groups) * (2 * FIRST_POWER + 1) > MOST_RUNS:
        raise UserError(f"Tuning {len(groups)} groups takes too many runs. Compare fewer.")
    require_repeatable(groups)
    if ORDER in poolable_keys(groups):
        raise UserError(f"These groups differ in their class order. Pool over {ORDER} first.")
    for group in groups:
        experiment = parse_experiment(group.runs[0].config)
        method = experiment.declaration("method").target
        if not (method.rate_keys and method.takes_steps(experiment)):
            raise UserError(f"{group.label} has no learning rate to tune. Compare without it.")
        set_here = (*method.rate_keys, *_IN_EPOCHS, *_MILESTONES, "data.validation", "method.name")
        if pooled := [key for key in group.over if key in set_here]:
            raise UserError(f"Fair baselines cannot be pooled over {pooled[0]}. Pool without it.")
        if not all(outcome.status.ended for outcome in group.outcomes.values()):
            raise UserError(
                f"Fair baselines need every run's gradient passes. Finish those of {group.label}."
            )


class _Runs:
    """The stored run of each experiment. The comparison's own come first, even if imported."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self._found: dict[str, RunFolder | None] = {
            parse_experiment(run.config).model_dump_json(): run for g in groups for run in g.runs
        }

    def look_up(self, experiments: Iterable[Experiment]) -> None:
        new = {key: e for e in experiments if (key := e.model_dump_json()) not in self._found}
        self._found |= zip(new, matching_runs(list(new.values())), strict=True)

    def of(self, experiments: Sequence[Experiment]) -> list[tuple[Experiment, RunFolder | None]]:
        """Each once, since arms that differ only in their rate share some."""
        distinct = {experiment.model_dump_json(): experiment for experiment in experiments}
        return [(experiment, self._found[key]) for key, experiment in distinct.items()]

    def group(self, like: Group, experiments: Sequence[Experiment], words: str = "") -> Group:
        runs = [run for _, run in self.of(experiments) if run]
        return replace(like, label=f"{like.label} {words}", runs=runs, repeats=[])


class _Grid:
    """The rates tried for one arm, as powers of 2. It reads validation scores and no others."""

    def __init__(self, arm: Group, runs: _Runs) -> None:
        self.arm, self._runs = arm, runs
        self.tuned_on = _spread(arm.runs)
        self.powers = list(range(-FIRST_POWER, FIRST_POWER + 1))
        self._trials = {
            power: _changed(self.tuned_on, _at_rate(arm, power), _with_validation)
            for power in range(-LAST_POWER, LAST_POWER + 1)
        }
        self._scores: dict[int, float | None] = {}

    def experiments(self, within: int = 0) -> list[Experiment]:
        powers = range(-within, within + 1) if within else self.powers
        return [experiment for power in powers for experiment in self._trials[power]]

    def extend(self) -> None:
        """By a rate beyond the best, for as long as that is at an end and all runs have ended."""
        while all(run and run.status.ended for _, run in self._runs.of(self.experiments())):
            best = self.best()
            end = self.powers[0] if best is None else best  # if all diverge, look lower
            if end not in (self.powers[0], self.powers[-1]) or abs(end) == LAST_POWER:
                return
            self.powers = sorted([*self.powers, end + (1 if end > 0 else -1)])

    def best(self) -> int | None:
        """Of equals, the nearest to the arm's own. A rate at which a seed diverged is out."""
        for power in set(self.powers) - self._scores.keys():
            found = self._runs.group(self.arm, self._trials[power]).estimate(TUNED_BY, "validation")
            whole = found and found.count == len(self.tuned_on)
            self._scores[power] = found.mean if found and whole else None
        scored = {power: score for power, score in self._scores.items() if score is not None}
        return max(sorted(scored, key=lambda p: (abs(p), p)), key=scored.__getitem__, default=None)

    def rate_text(self, power: int | None = None) -> str:
        change = _at_rate(self.arm, (self.best() or 0) if power is None else power)
        return " and ".join(map(value_text, change(flatten(self.arm.runs[0].config)).values()))

    def caution(self) -> str:
        if (best := self.best()) is None:
            return f"{self.arm.label} diverged at every rate tried, so it has no tuned control."
        if abs(best) < LAST_POWER:
            return ""
        return (
            f"The best rate of {self.arm.label}, {self.rate_text()}, is at the end of the extended "
            f"grid, so a {'higher' if best > 0 else 'lower'} one may be better still."
        )


def _spread(runs: Sequence[RunFolder]) -> list[RunFolder]:
    """A few runs to tune on, which differ in both seed and class order, as far as they can."""
    left, chosen = list(runs), list[RunFolder]()
    marks = {run: {("seed", seed_of(run)), ("order", order_of(run))} for run in runs}
    while left and len(chosen) < TUNING_SEEDS:
        chosen.append(min(left, key=lambda run: sum(len(marks[run] & marks[c]) for c in chosen)))
        left.remove(chosen[-1])
    return chosen


def _changed(runs: Sequence[RunFolder], *changes: Change) -> list[Experiment]:
    experiments = []
    for run in runs:
        config = flatten(run.config)
        for change in changes:
            config |= change(config)
        experiments.append(parse_experiment(nest(config)))
    return experiments


def _at_rate(arm: Group, power: int) -> Change:
    """A method's several rates keep their ratio. Powers of 2 multiply without rounding."""
    keys = parse_experiment(arm.runs[0].config).declaration("method").target.rate_keys
    return lambda config: {key: config[key] * 2.0**power for key in keys}


def _with_validation(config: Flat) -> Flat:
    return {"data.validation": config["data.validation"] or VALIDATION}


def _for_longer(factor: float) -> Change:
    """Milestones that count epochs keep their place in the task."""

    def change(config: Flat) -> Flat:
        longer: Flat = {key: round(config[key] * factor) for key in _IN_EPOCHS if key in config}
        if config["optimizer.schedule"] == "milestones":
            for key in config.keys() & _MILESTONES:
                longer[key] = [at if at < 1 else at * factor for at in config[key]]
        return longer

    return change


def _passes(group: Group) -> float:
    passes = group.by_seed("gradient_passes")
    return fmean(passes.values()) if passes else 0.0


def _more_epochs(arm: Group, baseline: Group) -> float | None:
    """The factor on the baseline's epochs that comes nearest, if the arm is costlier."""
    if not 0 < _COSTLIER * _passes(baseline) < _passes(arm):
        return None
    epochs = baseline.config["train.epochs"]
    return max(round(epochs * _passes(arm) / _passes(baseline)), epochs + 1) / epochs


def _say_match(controls: Controls, pairing: Pairing) -> None:
    arm, baseline = pairing.arm, pairing.baseline
    if not (_passes(arm) and _passes(baseline)):
        controls.cautions.append(
            f"{arm.label} and {baseline.label} cannot be matched in passes, as one has no result."
        )
        return
    share = _passes(baseline) / _passes(arm)
    said = (
        f"{baseline.label} takes {_passes(baseline):,.0f} gradient passes, {share:.0%} of the "
        f"{_passes(arm):,.0f} of {arm.label}"
    )
    if pairing.control == AS_RUN:
        controls.notes.append(f"{said}, so it needs no more.")
    elif 1 / _CLOSE_MATCH <= share <= _CLOSE_MATCH:
        controls.notes.append(f"{said}.")
    else:
        controls.cautions.append(f"The passes match only roughly: {said}.")


def _tuning_note(grids: Mapping[Group, _Grid]) -> str:
    tried = [
        f"{grid.rate_text(grid.powers[0])} to {grid.rate_text(grid.powers[-1])} for {group.label}, "
        f"{counted(len(grid.tuned_on), 'run')} a rate"
        for group, grid in grids.items()
    ]
    return (
        "Each rate has the best mean last accuracy on validation data, of a grid in steps of 2: "
        f"{some_of(tried)}. The winners were then trained as their groups. Equal passes keep the "
        "rates as run."
    )
