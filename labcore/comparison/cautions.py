"""What a reader must know before trusting a comparison."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from labcore.comparison.groups import BROKEN, CODE_VERSION, DATA_VERSION, Group
from labcore.comparison.labels import some_of
from labcore.comparison.orders import order_of, orders_of, same_tasks
from labcore.config.naming import key_text
from labcore.store.schema.run import Status

_MOST_WARNED = 3
# What is seldom meant to differ: its name, its keys or their table, and what follows from it.
_CONDITIONS = (
    ("batch size", ("train.batch_size",), "That changes the steps taken and their noise."),
    ("epochs", ("train.epochs", "train.first_epochs"), "They did not train for equally long."),
    ("memory", ("method.memory", "method.per_class"), "More memory alone tends to help."),
    ("replay batch", ("method.replay_batch",), "They did not replay equally much."),
    ("data", ("data.",), "They did not solve the same problem."),
    ("model", ("model.",), "Curvature is not comparable between architectures."),
    ("threads", ("train.threads",), "That changes rounding and time."),
    (
        "arithmetic",
        ("train.precision", "train.compile", "train.graph"),
        "That changes rounding and time.",
    ),
)


def cautions(groups: Sequence[Group], missing: int = 0) -> list[str]:
    return [*troubles(groups, missing), *unlike_conditions(groups)]


def troubles(groups: Sequence[Group], missing: int = 0) -> list[str]:
    """What went wrong with runs. `missing` counts those that their sweep no longer has."""
    found = [*_warnings(groups), *_left_out(groups)]
    if missing:
        total = missing + sum(len(group.runs) + len(group.repeats) for group in groups)
        found.append(
            f"Deleted or damaged, and left out: {missing} of this sweep's {total} runs. That may "
            "bias the means."
        )
    return found


def unlike_conditions(groups: Sequence[Group]) -> list[str]:
    seeds = [*_seeds(groups), *order_cautions(groups)]
    return [*seeds, *_names(groups), *_conditions(groups), *_machines(groups)]


def pooling_notes(groups: Sequence[Group]) -> list[str]:
    if not (over := next((group.over for group in groups), ())):
        return []
    return [
        f"Pooled over {' and '.join(over)}: each pairing of a seed with a value counts as a "
        "seed, and the intervals take these to be independent."
    ]


def order_cautions(groups: Sequence[Group]) -> list[str]:
    runs, found = [run for group in groups for run in group.runs], []
    if len(orders_of(runs)) < 2:
        return []
    if alike := same_tasks(runs):
        found.append(
            f"The orders {alike} have the same classes in every task, so they are no evidence "
            "about other orders."
        )
    by_order = (Counter(map(order_of, group.runs)) for group in groups)
    if any(len(counts) > 1 and max(counts.values()) > 1 for counts in by_order):
        found.append(
            "The runs of one class order are not independent evidence about orders, so intervals "
            "over runs hold for these orders only. For others, read the interval between orders."
        )
    return found


def _warnings(groups: Sequence[Group]) -> Iterator[str]:
    """Of each group's first run that has any, since those of its other seeds mostly repeat them."""
    warned = [group for group in groups if group.warnings]
    for group in warned[:_MOST_WARNED]:
        seed, texts = next(iter(group.warnings.items()))
        which = f", seed {seed} ({len(group.warnings)} of {len(group.runs)} seeds have warnings)"
        yield f"{group.label}{which * (len(group.runs) > 1)}: {' '.join(texts)}"
    if others := [group.label for group in warned[_MOST_WARNED:]]:
        yield f"These groups have warnings too: {some_of(others)}."


def _left_out(groups: Sequence[Group]) -> list[str]:
    """The runs that are in no mean."""

    def listed(among: Sequence[Group], wanted: Callable[[Status], bool]) -> str:
        parts = []
        for group in among:
            counts = Counter(o.status for o in group.outcomes.values() if wanted(o.status))
            if counts:
                statuses = ", ".join(f"{count} {status}" for status, count in counts.items())
                parts.append(f"{group.label} ({statuses} of {len(group.runs)})")
        return some_of(parts)

    found = []
    if lost := listed([g for g in groups if g.broken], lambda status: status in BROKEN):
        found.append(f"No result, as no run survived: {lost}.")
    if broken := listed([g for g in groups if not g.broken], lambda status: status in BROKEN):
        found.append(
            f"Left out of the means: {broken}. This biases them, since only the runs that "
            "survived are counted."
        )
    if waiting := listed(groups, lambda status: status not in (*BROKEN, Status.FINISHED)):
        found.append(
            f"Not finished, so left out of the means: {waiting}. Until they finish, the means "
            "may be biased towards the runs that end first."
        )
    return found


def curvature_cautions(groups: Sequence[Group]) -> list[str]:
    finished = [(g, o.hessian) for g in groups for o in g.outcomes.values() if o.finished]
    found = []
    if lacking := sum(curvature is None for _, curvature in finished):
        found.append(f"λmax and the trace are not measured for {lacking} of {len(finished)} runs.")
    if doubtful := [g.label for g, curvature in finished if curvature and not curvature.converged]:
        found.append(f"Eigenvalues did not converge in: {some_of(list(dict.fromkeys(doubtful)))}.")
    sizes = {
        group: f"{outcome.curvature.measured_on.parameters:,}"
        for group in groups
        for outcome in group.outcomes.values()
        if outcome.curvature
    }
    if len(set(sizes.values())) > 1:
        found.append(
            "λmax and the trace do not compare, since they are over different numbers of "
            f"parameters: {_who_has(sizes)}."
        )
    return found


def _seeds(groups: Sequence[Group]) -> Iterator[str]:
    if repeated := [f"{g.label} ({len(g.repeats)} more)" for g in groups if g.repeats]:
        yield f"A seed that was run more than once counts once: {some_of(repeated)}."
    if twins := [g.label for g in groups if _share_a_parent(g)]:
        yield (
            f"Seeds that are forks of one run share its past: {some_of(twins)}. Their interval "
            "covers only what varies after the fork."
        )
    seeds = {group: some_of([str(seed) for seed in group.outcomes], 8, ", ") for group in groups}
    if len({tuple(group.outcomes) for group in groups}) > 1:
        yield (
            f"The groups have different seeds: {_who_has(seeds)}. A paired difference uses only "
            "those that both have, so it need not equal the difference of the means."
        )


def _names(groups: Sequence[Group]) -> Iterator[str]:
    """A tracked run's name may be all that says what its script did differently."""
    for group in groups:
        tracked = [run for run in (*group.runs, *group.repeats) if run.manifest.tracked]
        if len(names := {re.sub(r"\d+", "", run.name): run.name for run in tracked}) > 1:
            yield (
                f"{some_of(list(names.values()), 4, ', ')} count as one setting, since they were "
                "tracked with the same config. If they differ, say how in config=."
            )


def _share_a_parent(group: Group) -> bool:
    parents = [run.fork.parent for run in group.runs if run.fork]
    return len(set(parents)) < len(parents)


def _conditions(groups: Sequence[Group]) -> Iterator[str]:
    keys = list(dict.fromkeys(key for group in groups for key in group.config))

    def varies(key: str) -> bool:
        # A method without a memory has less of it, but one without a replay batch may replay.
        lack_counts = key.startswith(("data.", "train.")) or key == "method.memory"
        return len({repr(g.config.get(key)) for g in groups if lack_counts or key in g.config}) > 1

    def describe(differing: list[str]) -> str:
        return _who_has({group: _values(group, differing) for group in groups})

    for name, prefixes, consequence in _CONDITIONS:
        if differing := [key for key in keys if key.startswith(prefixes) and varies(key)]:
            yield f"The groups differ in {name}: {describe(differing)}. {consequence}"
    labelled = {key for group in groups for key in group.settings}
    if hidden := [k for k in keys if k.startswith("step.") and k not in labelled and varies(k)]:
        yield f"The steps also differ in their settings: {describe(hidden)}."
    if changed := {g: g.settings[DATA_VERSION] for g in groups if DATA_VERSION in g.settings}:
        yield f"A data set changed between these runs. Its fingerprints: {_who_has(changed)}."
    if edited := [group.label for group in groups if group.settings.get(CODE_VERSION)]:
        yield f"A plugin was edited between these runs, so they are kept apart: {some_of(edited)}."


def _values(group: Group, keys: list[str]) -> str:
    held = [key for key in keys if key in group.config]
    words = (f"{key_text(key)} {group.naming.value(key)}" for key in held)
    return ", ".join(words) or "none"


def _who_has(values: dict[Group, Any]) -> str:
    holders: dict[Any, list[str]] = {}
    for group, value in values.items():
        holders.setdefault(value, []).append(group.label)
    return some_of(
        [f"{value} ({some_of(labels, 2)})" for value, labels in holders.items()], 4, " / "
    )


def _machines(groups: Sequence[Group]) -> Iterator[str]:
    manifests = [run.manifest for group in groups for run in group.runs]
    # Two cards of one kind are one device here.
    devices = {m.device.partition(" ")[2].strip("()") or m.device for m in manifests if m.device}
    if len(devices) > 1:
        yield (
            f"The runs trained on different devices: {some_of(sorted(devices))}. That changes "
            "rounding, and their times are not comparable."
        )
    versions: dict[str, set[str]] = {}
    for manifest in manifests:
        for library, version in manifest.versions.items():
            versions.setdefault(library, set()).add(version)
    if mixed := [f"{name} {', '.join(sorted(v))}" for name, v in versions.items() if len(v) > 1]:
        yield f"The runs used different versions: {some_of(mixed)}."
