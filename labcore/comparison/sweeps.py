"""A sweep's groups: the keys that go on its summary's axes, its table and its winner."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from labcore.comparison.groups import Group, has_validation, label_of
from labcore.comparison.metrics import CURVATURE, METRICS, metric_named
from labcore.comparison.statistics import estimate
from labcore.comparison.tables import TextTable, comparison_table
from labcore.errors import UserError, suggestion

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
    return any(_varies_alone(groups, key) for key in numeric)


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


def pick_winner(groups: Sequence[Group], key: str) -> Group | None:
    """The best mean on validation data, and of equals the first.

    Only a group with a value for every seed can win: leaving out a seed that diverged, or was
    deleted, would flatter it. None if there is no such group, or no better direction.
    """
    higher_is_better = metric_named(key).higher_is_better
    if higher_is_better is None:
        return None
    seeds = max((len(group.runs) for group in groups), default=0)
    means = {
        group: estimate(values.values()).mean
        for group in groups
        if (values := group.by_seed(key, "validation")) and len(values) == seeds
    }
    return (max if higher_is_better else min)(means, key=means.__getitem__) if means else None


def sweep_table(groups: Sequence[Group], options: "SweepOptions") -> TextTable:
    """The sweep's scores. With validation data it is for tuning, so test scores stay hidden."""
    metrics = dict.fromkeys([*_SCORES, options.select, *CURVATURE * options.curvature])
    split = "validation" if has_validation(groups) else "test"
    return comparison_table(groups, list(metrics), None, split)


@dataclass(frozen=True)
class Selection:
    """A sweep's winner, if it has one, and a sentence about it."""

    winner: Group | None
    text: str
    test_scores: TextTable | None = None
    """Of the winner alone."""


def choose_winner(groups: Sequence[Group], options: "SweepOptions") -> Selection:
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
    if unfinished := sum(not outcome.status.ended for outcome in outcomes):
        left = f"{unfinished} of {len(outcomes)} runs unfinished"
        return Selection(winner, f"Leading, with {left}: {winner.label} ({score}).")
    scores = comparison_table([winner], list(dict.fromkeys([*_SCORES, metric.key])), None, "test")
    return Selection(winner, f"Winner: {winner.label} ({score}).", scores)
