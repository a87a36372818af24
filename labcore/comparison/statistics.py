"""Means over seeds, with Student's t intervals."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

LEVEL = 0.95


@dataclass(frozen=True, order=True)
class PooledSeed:
    """A seed, together with the values of the keys that are pooled."""

    seed: int
    values: str
    """Such as `order 2`."""
    order: int | None = None
    """The class order's seed, if that is among them."""

    def __str__(self) -> str:
        return f"{self.seed} with {self.values}"

    def __float__(self) -> float:
        return float(self.seed)


Seed = int | str | PooledSeed
"""What pairs runs."""
S = TypeVar("S", bound=Seed)


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float | None
    high: float | None
    """Both are None for one value."""
    count: int

    @property
    def half_width(self) -> float | None:
        return None if self.high is None else self.high - self.mean

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high


def estimate(values: Iterable[float], level: float = LEVEL) -> Estimate:
    """Of one value or more."""
    sample = list(values)
    count = len(sample)
    # About the first value, so that equal values have exactly their mean and no spread.
    mean = sample[0] + math.fsum(value - sample[0] for value in sample) / count
    if count == 1:
        return Estimate(mean, None, None, 1)
    variance = math.fsum((value - mean) ** 2 for value in sample) / (count - 1)
    half_width = _quantile(count - 1, level) * math.sqrt(variance / count)
    return Estimate(mean, mean - half_width, mean + half_width, count)


def seed_differences(a: Mapping[S, float], b: Mapping[S, float]) -> dict[S, float]:
    return {seed: a[seed] - b[seed] for seed in sorted(a.keys() & b.keys())}


def paired_difference(
    a: Mapping[S, float], b: Mapping[S, float], level: float = LEVEL
) -> Estimate | None:
    """a − b over the seeds that both have; None if they share none."""
    differences = seed_differences(a, b)
    return estimate(differences.values(), level) if differences else None


@cache
def _quantile(degrees: int, level: float) -> float:
    from scipy.special import stdtrit  # slow to import, and most commands do without it

    return float(stdtrit(degrees, (1 + level) / 2))
