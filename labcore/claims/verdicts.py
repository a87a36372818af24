"""From values by seed to an interval, and from intervals to a verdict."""

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from math import exp, log

import numpy as np

from labcore.claims.claim import Check, Measure
from labcore.comparison.statistics import Estimate, estimate, paired_difference

BySeed = dict[int, float]


class Verdict(StrEnum):
    HOLDS = "holds"
    FAILS = "does not hold"
    UNRESOLVED = "not resolved at this scale"
    UNMEASURED = "not measured"


def slope(outcomes: Sequence[float], predictors: Sequence[Sequence[float]]) -> float | None:
    """The outcome's change with a doubling of the first predictor, the others being held fixed.

    It is by least squares, with a row of `predictors` for each outcome. None where the rows do not
    decide it, or hold a value that has no logarithm.
    """
    if np.min(predictors) <= 0:
        return None
    design = np.column_stack([np.log2(predictors), np.ones(len(outcomes))])
    coefficients, _, rank, _ = np.linalg.lstsq(design, np.array(outcomes))
    return float(coefficients[0]) if rank == design.shape[1] else None


def per_seed(measure: Measure, arms: Mapping[str, BySeed]) -> BySeed:
    """The measure within each seed. Every arm must have the same seeds."""
    own = arms[measure.arm]
    if measure.against is None:
        return own
    other = arms[measure.against]
    if measure.kind == "ratio":
        return {seed: own[seed] / other[seed] for seed in own}
    return {seed: own[seed] - other[seed] for seed in own}


def interval(measure: Measure, arms: Mapping[str, BySeed]) -> Estimate | None:
    """A ratio's is taken over logarithms, so that swapping its arms inverts it exactly.

    A ratio of values that are not all positive has none.
    """
    own = arms[measure.arm]
    if measure.against is None:
        return estimate(list(own.values()))
    other = arms[measure.against]
    if measure.kind == "difference":
        return paired_difference(own, other)
    if min(*own.values(), *other.values()) <= 0:
        return None
    logs = estimate([log(ratio) for ratio in per_seed(measure, arms).values()])
    low, high = (None if end is None else exp(end) for end in (logs.low, logs.high))
    return Estimate(mean=exp(logs.mean), low=low, high=high, count=logs.count)


def judge(check: Check, measured: Estimate | None) -> Verdict:
    """Of runs that are done. An interval that touches a bound lies on neither side of it."""
    if measured is None or measured.low is None or measured.high is None:
        return Verdict.UNRESOLVED
    if check.above < measured.low and measured.high < check.below:
        return Verdict.HOLDS
    if measured.high < check.above or check.below < measured.low:
        return Verdict.FAILS
    return Verdict.UNRESOLVED


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    precedence = (Verdict.UNMEASURED, Verdict.FAILS, Verdict.UNRESOLVED, Verdict.HOLDS)
    return next((verdict for verdict in precedence if verdict in found), Verdict.UNMEASURED)
