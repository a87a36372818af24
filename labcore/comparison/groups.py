"""Runs that differ only in their seed, and what tells such groups apart."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

from labcore.comparison.labels import OBSERVING, naming_of, told_apart
from labcore.comparison.metrics import WON_BY_NOT_LEARNING, Outcome
from labcore.comparison.orders import ORDER, refuse_copies
from labcore.comparison.statistics import Estimate, PooledSeed, Seed, estimate
from labcore.config.dotted import Flat, flatten
from labcore.config.naming import PLAIN, Naming, differing_keys, key_text, value_text
from labcore.errors import UserError, unknown
from labcore.store.derived.health import failed_to_learn
from labcore.store.forks import ForkPoint
from labcore.store.run import RunFolder
from labcore.store.schema.run import Status

FORK, DATA_VERSION, CODE_VERSION = "fork", "data.fingerprint", "plugin.code"
_POOLED = "several"
BROKEN = (Status.DIVERGED, Status.FAILED)


@dataclass(frozen=True, eq=False)
class Group:
    """Results are read once. Group the runs again to see newer ones."""

    label: str
    settings: Flat
    """Only the keys that differ between the groups, with `fork` and `data.fingerprint`."""
    naming: Naming
    runs: list[RunFolder]
    """One for each seed."""
    repeats: list[RunFolder] = field(default_factory=list)
    """Further runs of those seeds, which do not count."""
    over: tuple[str, ...] = ()
    """Keys that are pooled: each of their values makes a further seed."""

    @property
    def config(self) -> Flat:
        return self.naming.config

    @cached_property
    def outcomes(self) -> dict[Seed, Outcome]:
        return {_pooled_seed(run, self.over): Outcome(run) for run in self.runs}

    @property
    def finished(self) -> list[RunFolder]:
        return [run for run in self.runs if self.outcomes[_pooled_seed(run, self.over)].finished]

    @property
    def broken(self) -> bool:
        """Whether every run diverged or failed."""
        return all(outcome.status in BROKEN for outcome in self.outcomes.values())

    @property
    def warnings(self) -> dict[Seed, list[str]]:
        """By seed, of the finished runs that have any."""
        return {seed: each.warnings for seed, each in self.outcomes.items() if each.warnings}

    def is_flattered(self, key: str) -> bool:
        """Whether a good score by this metric may come from a run that learnt nothing."""
        return key in WON_BY_NOT_LEARNING and any(map(failed_to_learn, self.warnings.values()))

    def by_seed(self, key: str, split: str = "test") -> dict[Seed, float]:
        values = {seed: outcome.value(key, split) for seed, outcome in self.outcomes.items()}
        return {seed: value for seed, value in values.items() if value is not None}

    def estimate(self, key: str, split: str = "test") -> Estimate | None:
        values = self.by_seed(key, split)
        return estimate(values.values()) if values else None


def seed_of(run: RunFolder) -> int:
    return run.config["seed"]


def _pooled_seed(run: RunFolder, over: Sequence[str]) -> Seed:
    """What pairs a run with those of other groups, such as `0 with order 2`."""
    if not over:
        return seed_of(run)
    config = _config(run)
    values = (f"{key_text(key)} {value_text(config.get(key))}" for key in over)
    return PooledSeed(
        seed_of(run), " and ".join(values), config.get(ORDER) if ORDER in over else None
    )


def _pooled_keys(runs: Sequence[RunFolder], over: Sequence[str]) -> tuple[str, ...]:
    """A tracked run's own setting may be named without its table."""
    known = dict.fromkeys(key for run in runs for key in _config(run)) if over else {}
    keys = [key if key in known else f"user.{key}" for key in over if key != "seed"]
    for key in keys:
        if key not in known:
            raise unknown("key to pool over", key.removeprefix("user."), known)
    return tuple(dict.fromkeys(keys))


def group_runs(runs: Iterable[RunFolder], over: Sequence[str] = ()) -> list[Group]:
    """In order of first appearance. Runs that differ only in the keys `over` are one group."""
    distinct = list({run.id: run for run in runs}.values())
    over = _pooled_keys(distinct, over)
    for run in distinct:
        run.reread_manifest()  # it may have started since it was opened
    if ORDER in over:
        refuse_copies(distinct)
    # A run that has not started will train on the data as it was last seen.
    latest = {
        run.config["data"]["name"]: run.manifest.data_fingerprint
        for run in sorted(distinct, key=lambda run: run.manifest.created)
        if run.manifest.data_fingerprint
    }
    edited = _edited_plugins(distinct)
    members: dict[str, list[RunFolder]] = defaultdict(list)
    identities: dict[str, Flat] = {}
    for run in distinct:
        identity = {k: v for k, v in _config(run).items() if not k.startswith(OBSERVING)}
        fingerprint = run.manifest.data_fingerprint or latest.get(identity["data.name"])
        if "data.name" in over:
            fingerprint = None  # each data set has its own
        if run.manifest.tracked:  # whose script may have left before its last task
            identity["data.tasks"] = len(run.manifest.tasks)
        identity |= dict.fromkeys(over, _POOLED)
        place = f"fork {ForkPoint.of(run.fork).words}" if run.fork else None
        identity |= {DATA_VERSION: fingerprint and fingerprint[:8], FORK: place}
        if code := _code_version(run, edited):
            identity[CODE_VERSION] = code
        key = repr((sorted(identity.items()), fingerprint, _lineage(run)))
        identities[key] = identity
        members[key].append(run)

    flats = list(identities.values())
    groups = [
        _group(runs, {key: identity.get(key) for key in keys}, over)
        for runs, identity, keys in zip(members.values(), flats, differing_keys(flats), strict=True)
    ]
    labels = told_apart([group.label for group in groups])
    return [replace(group, label=label) for group, label in zip(groups, labels, strict=True)]


def label_of(settings: Flat, naming: Naming) -> str:
    """Such as `C-Flat, ρ 0.1`, for some of a group's `settings`. Empty if there are none."""
    keys = [key for key in settings if key not in (FORK, CODE_VERSION)]
    keys += [CODE_VERSION] * bool(settings.get(CODE_VERSION))
    words = replace(naming, config=naming.config | settings).brief(keys)
    return ", ".join(filter(None, [words, settings.get(FORK)]))


def _edited_plugins(runs: Sequence[RunFolder]) -> list[str]:
    """The parts of which these runs have met more than one version."""
    met = {(name, *codes) for run in runs for name, codes in run.manifest.plugin_code.items()}
    return sorted(name for name, count in Counter(name for name, *_ in met).items() if count > 1)


def _code_version(run: RunFolder, edited: Sequence[str]) -> str:
    own = run.manifest.plugin_code
    versions = ("→".join(code[:6] for code in own[name]) for name in edited if name in own)
    return "/".join(dict.fromkeys(versions))


def _config(run: RunFolder) -> Flat:
    return {key: value for key, value in naming_of(run).config.items() if key != "seed"}


def _group(runs: list[RunFolder], settings: Flat, over: tuple[str, ...]) -> Group:
    counted: dict[Seed, RunFolder] = {}
    for run in runs:
        rival = counted.setdefault(seed := _pooled_seed(run, over), run)
        if rival is not run and rival.status != Status.FINISHED and run.status == Status.FINISHED:
            counted[seed] = run
    repeats = [run for run in runs if run not in counted.values()]
    naming = replace(naming_of(runs[0]), config=_config(runs[0]))
    if over:
        pooled = dict.fromkeys(over, _POOLED)
        naming = Naming(naming.config | pooled, {**naming.labels, **pooled})
    label = label_of(settings, naming) or naming.title
    return Group(label, settings, naming, [counted[s] for s in sorted(counted)], repeats, over)


def _lineage(run: RunFolder, depth: int = 20) -> list[Any]:
    """Equal for forks that were made in the same way from the seeds of one experiment."""
    if not (fork := run.fork):
        return []
    changes = sorted(c for c in fork.changes.items() if not c[0].startswith(OBSERVING))
    place = [fork.checkpoint, [change for change in changes if change[0] != "seed"]]
    if "seed" not in fork.changes and depth:
        try:
            return [*place, _lineage(RunFolder(run.path.parent / fork.parent), depth - 1)]
        except UserError:
            pass  # without the parent, nothing shows that two forks have like pasts
    return [*place, fork.parent]


def poolable_keys(groups: Sequence[Group]) -> list[str]:
    """The settings in which the groups differ, the class order first."""
    keys = dict.fromkeys(key for g in groups for key in g.settings if key in g.config)
    return sorted(keys, key=lambda key: key != ORDER)


def has_validation(groups: Iterable[Group]) -> bool:
    return any(outcome.has_validation for group in groups for outcome in group.outcomes.values())


def leading_split(groups: Sequence[Group]) -> str:
    """Settings that all hold out validation data are being tuned, so that data comes first."""
    held_out = [has_validation([group]) for group in groups if group.finished]
    return "validation" if len(groups) > 1 and held_out and all(held_out) else "test"


def baseline_of(groups: Sequence[Group], number: int = 0) -> Group:
    """The group with this number, from 1.

    By default the first with a plain step, or the first, of those whose runs did not all break.
    """
    if not 0 <= number <= len(groups):
        raise UserError(f"baseline must be a group's number, 1 to {len(groups)}, not {number}.")
    if number:
        return groups[number - 1]
    return min(groups, key=lambda group: (group.broken, group.config.get("step.name") != PLAIN))


def find_baseline(groups: Sequence[Group], wanted: int | str | Mapping[str, Any]) -> Group:
    """The one group with this number, label, run's id, settings or value of a differing setting."""
    if isinstance(wanted, Mapping):
        settings = flatten(wanted).items()
        found = [
            group
            for group in groups
            if all(group.config.get(k, group.config.get(f"user.{k}")) == v for k, v in settings)
        ]
    elif isinstance(wanted, Integral):
        return baseline_of(groups, int(wanted))
    else:
        found = [g for g in groups if wanted in (g.label, *(r.id for r in g.runs + g.repeats))]
        found = found or [group for group in groups if wanted in group.settings.values()]
    if len(found) != 1:
        listed = "; ".join(f"{number}: {group.label}" for number, group in enumerate(groups, 1))
        raise UserError(
            f"The baseline {wanted!r} fits {len(found)} groups. Give one of these numbers or "
            f"labels: {listed}."
        )
    return found[0]


def one_seed_each(groups: Sequence[Group]) -> list[RunFolder]:
    """A finished run of each group: of the seed that most groups have, whatever it scored."""
    counts = Counter(seed_of(run) for group in groups for run in group.finished)
    return [
        min(group.finished, key=lambda run: (-counts[seed_of(run)], seed_of(run)))
        for group in groups
        if group.finished
    ]
