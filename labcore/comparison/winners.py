"""Choosing among a sweep's groups, without looking at test data."""

from collections.abc import Sequence

from labcore.comparison.groups import Group
from labcore.comparison.metrics import metric_named
from labcore.comparison.statistics import estimate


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
