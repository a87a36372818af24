"""A sweep's groups: the keys that go on its summary's axes, its table and its winner."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from labcore.comparison.differences import number_text
from labcore.comparison.groups import Group, has_validation, label_of, poolable_keys
from labcore.comparison.labels import some_of
from labcore.comparison.metrics import CURVATURE, Metric, metric_named
from labcore.comparison.orders import ORDER
from labcore.comparison.tables import TextTable, comparison_table
from labcore.errors import UserError, suggestion
from labcore.store.studies import Sweep

if TYPE_CHECKING:
    from labcore.config.sweep_files import SweepOptions

NO_KEY = "none"
_SCORES = ("last_accuracy", "average_accuracy", "forgetting")


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def swept_keys(groups: Sequence[Group]) -> list[str]:
    """In the config's order, but numbers first, and then those that vary alone."""
    differing = {key for group in groups for key in group.settings}
    keys = dict.fromkeys(key for group in groups for key in group.config if key in differing)
    return sorted(
        keys,
        key=lambda key: (
            not all(map(is_number, values_of(groups, key))),
            not _varies_alone(groups, key),
        ),
    )


def sweeps_a_number(groups: Sequence[Group]) -> bool:
    """Whether some number varies between groups that are otherwise alike."""
    numeric = [key for key in swept_keys(groups) if all(map(is_number, values_of(groups, key)))]
    return any(_varies_alone(groups, key) for key in numeric if key != ORDER)


def _varies_alone(groups: Sequence[Group], key: str) -> bool:
    return any(len(line) > 1 for line in slices(groups, [key])[0].values())


def values_of(groups: Sequence[Group], key: str) -> list[Any]:
    """Each once. Numbers rise, and anything else keeps its order."""
    values = list({repr(g.config[key]): g.config[key] for g in groups if key in g.config}.values())
    return sorted(values) if all(map(is_number, values)) else values


def choose_axes(groups: Sequence[Group], x: str = "", y: str = "") -> tuple[str, str]:
    """Fills in the keys that are not given. An empty y means lines, and no heat map."""
    keys = swept_keys(groups)
    if not keys:
        raise UserError("These runs differ in no key but the seed, so there is no sweep to draw.")
    for key in (x, "" if y == NO_KEY else y):
        if key and key not in keys:
            raise UserError(
                f"These runs do not sweep '{key}'.{suggestion(key, keys)} "
                f"They sweep: {', '.join(keys)}."
            )
    x = x or next((key for key in keys if key != y), y)
    if x == y:
        raise UserError(f"x and y are both '{x}'. For lines, set y to {NO_KEY}.")
    if y and y != NO_KEY and not any(x in g.config and y in g.config for g in groups):
        raise UserError(f"No run has both {x} and {y}. For lines, set y to {NO_KEY}.")
    crossed = (
        key
        for key in keys
        if key != x
        and all(map(is_number, values_of(groups, key)))
        and all(_varies_alone(groups, each) for each in (x, key))
        and any(key in g.settings and x in g.settings for g in groups)
    )
    return x, "" if y == NO_KEY else y or next(crossed, "")


def slices(
    groups: Sequence[Group], axes: Sequence[str]
) -> tuple[dict[str, list[Group]], list[Group]]:
    """The groups that differ only along `axes`, by what else they are; and those without them."""
    along: dict[str, list[Group]] = defaultdict(list)
    apart = []
    for group in groups:
        if not all(key in group.config for key in axes):
            apart.append(group)
            continue
        name = label_of({k: v for k, v in group.settings.items() if k not in axes}, group.naming)
        # Forks of different parents can have all their settings in common.
        if any(all(g.config[key] == group.config[key] for key in axes) for g in along[name]):
            name = group.label
        along[name].append(group)
    return along, apart


def figure_options(sweep: Sweep | None) -> dict[str, Any]:
    """The options with which the figure `sweep` picks the same winner as the sweep does."""
    select, missing = (sweep.options.get("select"), sweep.missing()) if sweep else (None, 0)
    return {"metric": select or "average_accuracy", "missing": missing}


def sweep_table(groups: Sequence[Group], options: "SweepOptions", missing: int = 0) -> TextTable:
    """The sweep's scores. With validation data it is for tuning, so test scores stay hidden."""
    metrics = dict.fromkeys([*_SCORES, options.select, *CURVATURE * options.curvature])
    split = "validation" if has_validation(groups) else "test"
    return comparison_table(groups, list(metrics), None, split, missing)


@dataclass(frozen=True)
class Selection:
    """A sweep's winner, if it has one, and a sentence about it."""

    winner: Group | None
    text: str
    test_scores: TextTable | None = None
    """Of the winner alone."""


def choose_winner(groups: Sequence[Group], key: str, missing: int = 0) -> Selection:
    """The best mean on validation data, and of equals the first, once the sweep is complete.

    `missing` counts the runs that the sweep no longer has. A group is passed over if a seed has no
    value, as when it diverged, since leaving that seed out would flatter it.
    """
    metric = metric_named(key)
    if reason := _why_no_winner(groups, metric, missing):
        return Selection(None, f"No winner is picked: {reason}.")
    what = f"validation {metric.label.lower()}" if metric.by_split else metric.label
    means = {
        group: found.mean
        for group in groups
        if (found := group.estimate(key, "validation")) and found.count == len(group.runs)
    }
    fair = [group for group in means if not group.is_flattered(key)]
    if not fair:
        lack = "warnings" if means else f"no {what} for some seed"
        return Selection(None, f"No winner is picked: every setting has {lack}.")
    winner = (max if metric.higher_is_better else min)(fair, key=means.__getitem__)
    text = f"Winner: {winner.label} ({what} {number_text(means[winner], metric)}{metric.unit})."
    if passed_over := [group.label for group in groups if group not in fair]:
        text += f" Passed over, for a seed with no value or with warnings: {some_of(passed_over)}."
    scores = comparison_table([winner], list(dict.fromkeys([*_SCORES, key])), None, "test")
    return Selection(winner, text, scores)


def _why_no_winner(groups: Sequence[Group], metric: Metric, missing: int) -> str:
    if len(groups) < 2 and not missing:
        return "there is only one setting"
    if ORDER in poolable_keys(groups):
        return f"a class order is not a setting to choose. Compare them pooled over {ORDER}"
    if metric.higher_is_better is None:
        return f"having more or fewer {metric.label.lower()} is no merit"
    held_out = has_validation(groups) or any(g.config.get("data.validation") for g in groups)
    if metric.by_split and not held_out:
        return (
            "data.validation is 0, and picking on test data would flatter the winner. Set "
            "data.validation = 0.1 to have one picked"
        )
    outcomes = [outcome for group in groups for outcome in group.outcomes.values()]
    total = len(outcomes) + missing
    if unfinished := sum(not outcome.status.ended for outcome in outcomes):
        return f"only {len(outcomes) - unfinished} of the {total} runs ended so far"
    if metric.key in CURVATURE and any(o.finished and not o.curvature for o in outcomes):
        return "the curvature of some runs is not measured"
    seeds = max((group.outcomes.keys() for group in groups), key=len)
    short = [
        f"{group.label} lacks seed {some_of(list(map(str, sorted(lacked))), 3, ', ')}"
        for group in groups
        if len(group.runs) < len(seeds) and (lacked := seeds - group.outcomes.keys())
    ]
    if missing:
        lost = f"{missing} of the {total} runs {'is' if missing == 1 else 'are'} missing"
        return f"{lost}{f' ({some_of(short, 3)})' * bool(short)}. Start the sweep again to fill it"
    return some_of(short, 3)
