"""Paired differences against a baseline, in numbers and in words."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from labcore.comparison.groups import Group
from labcore.comparison.labels import some_of
from labcore.comparison.metrics import METRICS, Metric
from labcore.comparison.statistics import (
    LEVEL,
    Estimate,
    PooledSeed,
    estimate,
    paired_difference,
    seed_differences,
)

UNDETECTED = "no detectable difference"
MANY_COMPARISONS = 5


def difference(group: Group, baseline: Group, key: str, split: str) -> Estimate | None:
    return paired_difference(group.by_seed(key, split), baseline.by_seed(key, split))


def between_orders(group: Group, baseline: Group, key: str, split: str) -> Estimate | None:
    """The difference with each class order counted once, by the mean of its pairs.

    None unless several orders are pooled and one of them has several pairs.
    """
    differences = seed_differences(group.by_seed(key, split), baseline.by_seed(key, split))
    by_order = defaultdict(list)
    for seed, value in differences.items():
        by_order[seed.order if isinstance(seed, PooledSeed) else None].append(value)
    if not 1 < len(by_order) < len(differences):
        return None
    return estimate(map(fmean, by_order.values()))


def is_flattered(group: Group, baseline: Group, metric: Metric, found: Estimate) -> bool:
    """Whether the better of the two may owe that to having learnt nothing."""
    better = group if (found.mean > 0) == metric.higher_is_better else baseline
    return bool(found.mean) and better.is_flattered(metric.key)


def interval_text(found: Estimate, metric: Metric) -> str:
    mean = number_text(found.mean, metric, signed=True)
    if found.low is None or found.high is None:
        return mean
    low, high = (number_text(end, metric, signed=True) for end in (found.low, found.high))
    return f"{mean}; {LEVEL:.0%} interval {low} to {high}"


def _pairs(group: Group, found: Estimate) -> str:
    return f"{found.count} paired {'runs' if group.over else 'seeds'}"


def number_text(value: float, metric: Metric, signed: bool = False) -> str:
    """With more decimals where the metric's own would show a value as 0 that is not."""
    sign = "+" if signed and value else ""
    small = 0 < abs(value) < 10**-metric.decimals / 2
    form = f"{sign}.1g" if small else f"{sign},.{metric.decimals}f"
    return format(value + 0.0, form).replace("-", "−")


def direction(found: Estimate | None) -> str:
    if found is None:
        return "no shared seed"
    if found.count == 1:
        return "one seed, no interval"
    if not found.excludes_zero:
        return UNDETECTED
    return "higher" if found.mean > 0 else "lower"


def verdict(group: Group, baseline: Group, metric: Metric, split: str) -> str:
    found = difference(group, baseline, metric.key, split)
    subject = f"{metric.label}, {group.label} against {baseline.label}"
    if found is None:
        return f"{subject}: no seed has a value in both, so there is nothing to pair."
    mean = number_text(found.mean, metric, signed=True)
    if is_flattered(group, baseline, metric, found):
        better = group if (found.mean > 0) == metric.higher_is_better else baseline
        return (
            f"{subject}: not judged ({mean}), since {better.label} has warnings, and a run that "
            "learns nothing scores well by this measure."
        )
    if found.low is None or found.high is None:
        return f"{subject}: {mean} on one seed. One seed has no interval, so this may be chance."
    if found.low == found.high:
        return f"{subject}: {direction(found)} ({mean} in each of {_pairs(group, found)})."
    said = (
        f"{subject}: {direction(found)} ({interval_text(found, metric)}; {_pairs(group, found)})."
    )
    if by_order := between_orders(group, baseline, metric.key, split):
        said += (
            f" Between the {by_order.count} class orders, each by its mean: {direction(by_order)} "
            f"({interval_text(by_order, metric)})."
        )
    return said


def headline(groups: Sequence[Group], baseline: Group, split: str) -> str:
    """One sentence on last accuracy: the highest of the other groups, against the baseline."""
    key = "last_accuracy"
    paired = {
        group: found
        for group in groups
        if group is not baseline and (found := difference(group, baseline, key, split))
    }
    if not paired:
        ends = [f"{g.label} ends at {e.mean:.1f}%" for g in groups if (e := g.estimate(key, split))]
        return f"{some_of(ends, 3)} in {split} accuracy." if ends else ""
    best = max(paired, key=lambda group: paired[group].mean)
    by_order = between_orders(best, baseline, key, split)
    found = by_order or paired[best]
    pairs = f"{found.count} class orders" if by_order else _pairs(best, found)
    who = best.label + f", the highest of the {len(paired)} others," * (len(paired) > 1)
    gap = f"{number_text(abs(found.mean), METRICS[key])} points"
    side = f"{gap} {'above' if found.mean > 0 else 'below'}" if found.mean else "level with"
    if found.count == 1:
        evidence = "but on one seed that may be chance"
    elif found.excludes_zero:
        evidence = f"and its {LEVEL:.0%} interval over {pairs} excludes 0"
    else:
        evidence = f"which over {pairs} is {UNDETECTED}"
    return f"{who} ends {side} {baseline.label} in {split} accuracy, {evidence}."


def multiplicity_notes(found: Sequence[Estimate | None]) -> list[str]:
    count = sum(bool(each and each.half_width) for each in found)
    if count < MANY_COMPARISONS:
        return []
    return [
        f"The {count} intervals of differences are not corrected for multiple comparisons: where "
        f"nothing differs, 1 in {1 / (1 - LEVEL):.0f} still excludes 0. Confirm a finding on new "
        "seeds."
    ]
