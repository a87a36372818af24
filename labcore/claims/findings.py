"""What the store's runs say about the claims. No verdict is kept: each is computed anew."""

import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path

from labcore.claims.claim import SCALES, Check, Claim, Measure, Scale
from labcore.claims.verdicts import BySeed, Verdict, interval, judge, overall, per_seed, slope
from labcore.comparison.groups import BROKEN
from labcore.comparison.metrics import Outcome
from labcore.comparison.statistics import Estimate
from labcore.config.dotted import Flat, flatten
from labcore.config.experiment import Experiment
from labcore.config.sweep_files import SweepOptions, expand, sweep_options
from labcore.config.toml import read_toml
from labcore.data.dataset import load_dataset
from labcore.errors import UserError
from labcore.jobs.sweeps import matching_runs, prepare_sweep
from labcore.paths import home
from labcore.store.run import RunFolder
from labcore.store.runs import run_ids
from labcore.store.studies import Sweep

DONE, MISSING, UNMEASURED = "done", "not started", "not measured"
_MATCH_SECONDS = 30


@dataclass(frozen=True)
class Slot:
    """One run that a sweep asks for."""

    experiment: Experiment
    run: RunFolder | None
    state: str
    """DONE, MISSING, UNMEASURED, or the status of a run that has not finished."""
    outcome: Outcome | None = None
    """Once it is DONE."""

    @cached_property
    def config(self) -> Flat:
        return flatten(self.experiment.to_table())


@dataclass(frozen=True)
class Result:
    measure: Measure
    estimate: Estimate | None
    """None while `arms` is empty, and for a ratio of values that are not all positive."""
    seeds: BySeed
    arms: dict[str, BySeed]
    """Empty until every seed of every arm is done, and if one of them gives no value."""
    done: bool = True

    @property
    def verdict(self) -> Verdict | None:
        """None for a control."""
        if not isinstance(self.measure, Check):
            return None
        return judge(self.measure, self.estimate) if self.done else Verdict.UNMEASURED


@dataclass(frozen=True)
class Finding:
    claim: Claim
    scale: Scale
    slots: tuple[Slot, ...]
    results: tuple[Result, ...]

    @property
    def runs(self) -> list[RunFolder]:
        return [slot.run for slot in self.slots if slot.run]

    @property
    def done(self) -> int:
        return sum(slot.state == DONE for slot in self.slots)

    @property
    def failures(self) -> list[RunFolder]:
        return [slot.run for slot in self.slots if slot.run and slot.state in BROKEN]

    @property
    def verdict(self) -> Verdict:
        if self.done < len(self.slots):
            return Verdict.UNMEASURED
        return overall(result.verdict for result in self.results if result.verdict)


@cache
def read_sweep(path: Path) -> tuple[list[Experiment], SweepOptions]:
    table = read_toml(path)
    return expand(table), sweep_options(table)


def prepare_claim(claim: Claim, scale: Scale) -> Sweep:
    """The sweep that `flatlab sweep` makes of the same file."""
    return prepare_sweep(*read_sweep(claim.sweep_file(scale)))


def assess(claims: Sequence[Claim], scale: Scale) -> list[Finding]:
    """Looks through the store once for all of them."""
    files = tuple(claim.sweep_file(scale) for claim in claims)
    runs = iter(_stored_runs(files))
    findings = []
    for claim, (experiments, options) in zip(claims, map(read_sweep, files), strict=True):
        slots = tuple(_slot(each, next(runs), options.metrics) for each in experiments)
        results = tuple(_result(claim, scale, each, slots) for each in claim.measures(scale))
        findings.append(Finding(claim, scale, slots, results))
    return findings


def _stored_runs(files: tuple[Path, ...]) -> list[RunFolder | None]:
    """For each experiment of these sweeps, in order.

    Reading every config takes a second for 1,000 runs, too long for a live page. So matches last
    while the runs and data stay the same, but only briefly: of two twins, the first to end wins.
    """
    names = {each.data.name for file in files for each in read_sweep(file)[0]}
    data = frozenset((name, mark) for name in names if (mark := _fingerprint(name)))
    moment = time.monotonic() // _MATCH_SECONDS
    return _matches(files, data, (home(), tuple(run_ids()), moment))


@lru_cache(maxsize=len(SCALES))
def _matches(
    files: tuple[Path, ...], data: frozenset[tuple[str, str]], store: Hashable
) -> list[RunFolder | None]:
    experiments, at_hand = [each for file in files for each in read_sweep(file)[0]], dict(data)
    runs = iter(matching_runs([each for each in experiments if each.data.name in at_hand]))
    return [next(runs) if each.data.name in at_hand else None for each in experiments]


def _fingerprint(name: str) -> str | None:
    """None for a data set that this store lacks, which no run can be shown to be on."""
    try:
        return load_dataset(name).fingerprint
    except UserError:
        return None


def _slot(experiment: Experiment, run: RunFolder | None, metrics: list[str]) -> Slot:
    if run is None:
        return Slot(experiment, None, MISSING)
    outcome = Outcome(run)
    if not outcome.finished:
        return Slot(experiment, run, outcome.status)
    if outcome.missing(metrics):
        return Slot(experiment, run, UNMEASURED)
    return Slot(experiment, run, DONE, outcome)


def _result(claim: Claim, scale: Scale, measure: Measure, slots: Sequence[Slot]) -> Result:
    members = {arm: _members(claim, scale, measure, arm, slots) for arm in measure.arms}
    if len({frozenset(by_seed) for by_seed in members.values()}) > 1:
        raise UserError(
            f"Claim {claim.number} pairs {' with '.join(measure.arms)}, but their seeds differ. "
            f"Give both the same seeds in {claim.sweep_file(scale)}."
        )
    used = (slot for by_seed in members.values() for own in by_seed.values() for slot in own)
    if any(slot.state != DONE for slot in used):
        return Result(measure, None, {}, {}, done=False)
    arms: dict[str, BySeed] = {arm: {} for arm in members}
    for arm, by_seed in members.items():
        for seed, own in by_seed.items():
            if (value := _value(measure, own)) is None:
                return Result(measure, None, {}, {})
            arms[arm][seed] = value
    measured = interval(measure, arms)
    return Result(measure, measured, per_seed(measure, arms) if measured else {}, arms)


def _value(measure: Measure, slots: Sequence[Slot]) -> float | None:
    """Of an arm's runs with one seed."""
    keys, rows = (measure.metric, *measure.predictors), []
    for slot in slots:
        values = (slot.outcome.value(key) for key in keys if slot.outcome)
        rows.append([value for value in values if value is not None])
        if len(rows[-1]) < len(keys):
            return None
    if measure.kind != "slope":
        return rows[0][0]
    return slope([row[0] for row in rows], [row[1:] for row in rows])


def _members(
    claim: Claim, scale: Scale, measure: Measure, arm: str, slots: Sequence[Slot]
) -> dict[int, list[Slot]]:
    keys = flatten(claim.arms_at(scale)[arm]).items()
    chosen = [slot for slot in slots if keys <= slot.config.items()]
    by_seed = defaultdict(list)
    for slot in chosen:
        by_seed[slot.experiment.seed].append(slot)
    counts = set(map(len, by_seed.values()))
    if measure.kind == "slope":
        fewest = len(measure.predictors) + 2
        fits, needed = min(counts, default=0) >= fewest, f"{fewest} or more runs"
    else:
        fits, needed = counts == {1}, "one run"
    if not fits:
        raise UserError(
            f"The arm '{arm}' of claim {claim.number} picks {len(chosen)} runs with "
            f"{len(by_seed)} seeds from {claim.sweep_file(scale)}. Give it keys that pick "
            f"{needed} for each seed."
        )
    return by_seed
