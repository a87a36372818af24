"""Runs that differ only in their seed, and what tells such groups apart."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from labcore.comparison.labels import DATA_VERSION, FORK, PLAIN, label_of, told_apart, whole_label
from labcore.comparison.metrics import Outcome
from labcore.comparison.statistics import Estimate, estimate
from labcore.config.dotted import Flat, flatten
from labcore.errors import UserError
from labcore.store.forks import ForkPoint
from labcore.store.run import RunFolder

# These watch a run, and never change it.
_OBSERVING = ("probe.", "train.snapshots", "train.evaluations", "train.checkpoint_mib")
BROKEN = ("diverged", "failed")


@dataclass(frozen=True, eq=False)
class Group:
    """Results are read once. Group the runs again to see newer ones."""

    label: str
    settings: Flat
    """Only the keys that differ between the groups, with `fork` and `data.fingerprint`."""
    config: Flat
    runs: list[RunFolder]
    """One for each seed."""
    repeats: list[RunFolder] = field(default_factory=list)
    """Further runs of those seeds, which do not count."""

    @cached_property
    def outcomes(self) -> dict[int, Outcome]:
        return {seed_of(run): Outcome(run) for run in self.runs}

    @property
    def finished(self) -> list[RunFolder]:
        return [run for run in self.runs if self.outcomes[seed_of(run)].finished]

    @property
    def broken(self) -> bool:
        """Whether every run diverged or failed."""
        return all(outcome.status in BROKEN for outcome in self.outcomes.values())

    def by_seed(self, key: str, split: str = "test") -> dict[int, float]:
        values = {seed: outcome.value(key, split) for seed, outcome in self.outcomes.items()}
        return {seed: value for seed, value in values.items() if value is not None}

    def estimate(self, key: str, split: str = "test") -> Estimate | None:
        values = self.by_seed(key, split)
        return estimate(values.values()) if values else None


def seed_of(run: RunFolder) -> int:
    return run.config.get("seed", 0)


def group_runs(runs: Iterable[RunFolder]) -> list[Group]:
    """In order of first appearance."""
    distinct = list({run.id: run for run in runs}.values())
    for run in distinct:
        run.reread_manifest()  # it may have started since it was opened
    # A run that has not started will train on the data as it was last seen.
    fingerprints = {
        _config(run).get("data.name"): run.manifest["data_fingerprint"]
        for run in sorted(distinct, key=lambda run: run.manifest["created"])
        if "data_fingerprint" in run.manifest
    }
    members: dict[str, list[RunFolder]] = defaultdict(list)
    identities: dict[str, Flat] = {}
    for run in distinct:
        identity = {k: v for k, v in _config(run).items() if not k.startswith(_OBSERVING)}
        fingerprint = run.manifest.get(
            "data_fingerprint", fingerprints.get(identity.get("data.name"))
        )
        identity |= {DATA_VERSION: fingerprint and fingerprint[:8], FORK: _fork_text(run)}
        key = repr((sorted(identity.items()), fingerprint, _lineage(run)))
        identities[key] = identity
        members[key].append(run)

    flats = list(identities.values())
    differences = _differences(flats)
    labels = told_apart(
        [
            label_of(own, flat) or whole_label(flat)
            for own, flat in zip(differences, flats, strict=True)
        ]
    )
    return [_group(*each) for each in zip(labels, differences, members.values(), strict=True)]


def _config(run: RunFolder) -> Flat:
    return {key: value for key, value in flatten(run.config).items() if key != "seed"}


def _group(label: str, settings: Flat, runs: list[RunFolder]) -> Group:
    counted: dict[int, RunFolder] = {}
    for run in runs:
        rival = counted.setdefault(seed_of(run), run)
        if rival is not run and rival.status != "finished" and run.status == "finished":
            counted[seed_of(run)] = run
    repeats = [run for run in runs if counted[seed_of(run)] is not run]
    return Group(label, settings, _config(runs[0]), [counted[s] for s in sorted(counted)], repeats)


def _fork_text(run: RunFolder) -> str | None:
    fork = run.fork
    return f"fork {ForkPoint.of(fork).words}" if fork else None


def _lineage(run: RunFolder, depth: int = 20) -> list[Any]:
    """Equal for forks that were made in the same way from the seeds of one experiment."""
    if not (fork := run.fork):
        return []
    changes = sorted(c for c in fork["changes"].items() if not c[0].startswith(_OBSERVING))
    place = [fork["checkpoint"], [change for change in changes if change[0] != "seed"]]
    if "seed" not in fork["changes"] and depth:
        try:
            return [*place, _lineage(RunFolder(run.path.parent / fork["parent"]), depth - 1)]
        except UserError:
            pass  # without the parent, nothing shows that two forks have like pasts
    return [*place, fork["parent"]]


def _differences(flats: Sequence[Flat]) -> list[Flat]:
    """A key of one step, method, model or optimizer is no difference against one that lacks it."""
    differences: list[Flat] = [{} for _ in flats]
    for key in dict.fromkeys(key for flat in flats for key in flat):
        table = key.partition(".")[0]
        owned = table in ("method", "step", "model", "optimizer") and key != f"{table}.name"
        owner = f"{table}.name" if owned or key == DATA_VERSION else ""
        values: dict[Any, set[str]] = defaultdict(set)
        for flat in flats:
            values[flat.get(owner)].add(repr(flat.get(key)))
        # Keys of two methods, or two steps, may share a name and mean different things.
        shared = table in ("model", "optimizer")
        held = {repr(flat[key]) for flat in flats if key in flat} if shared else set()
        for own, flat in zip(differences, flats, strict=True):
            if len(values[flat.get(owner)]) > 1 or (key in flat and len(held) > 1):
                own[key] = flat.get(key)
    return differences


def has_validation(groups: Iterable[Group]) -> bool:
    return any(outcome.has_validation for group in groups for outcome in group.outcomes.values())


def baseline_of(groups: Sequence[Group], number: int = 0) -> Group:
    """The group with this number, from 1.

    By default the first with a plain step, or the first, of those whose runs did not all break.
    """
    if not 0 <= number <= len(groups):
        raise UserError(f"baseline must be a group's number, 1 to {len(groups)}, not {number}.")
    if number:
        return groups[number - 1]
    return min(groups, key=lambda group: (group.broken, group.config.get("step.name") != PLAIN))


def one_seed_each(groups: Sequence[Group]) -> list[RunFolder]:
    """A finished run of each group: of the seed that most groups have, whatever it scored."""
    counts = Counter(seed_of(run) for group in groups for run in group.finished)
    return [
        min(group.finished, key=lambda run: (-counts[seed_of(run)], seed_of(run)))
        for group in groups
        if group.finished
    ]
