"""Colour scales and ticks, worked out once so that both renderers agree."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from labcore.errors import UserError
from labcore.figures.palette import VIRIDIS

Array = NDArray[np.float64]


@dataclass(frozen=True)
class ColourScale:
    label: str
    low: float
    high: float
    log: bool = False
    colours: tuple[str, ...] = VIRIDIS

    def position(self, values: Array) -> Array:
        """0 at `low` and 1 at `high`; NaN where a value has no place on the scale."""
        with np.errstate(all="ignore"):
            if self.log:
                position = np.log(values / self.low) / math.log(self.high / self.low)
                position = np.where(values == 0, 0, position)  # such as a loss that underflowed
            else:
                position = (values - self.low) / (self.high - self.low)
        return np.where(np.isfinite(position), position, np.nan)

    def ticks(self) -> tuple[Array, list[str]]:
        """Positions and their labels."""
        values = (log_ticks if self.log else linear_ticks)(self.low, self.high)
        return self.position(np.array(values)), [tick_text(value) for value in values]


def finite_range(arrays: Iterable[Array]) -> tuple[float, float]:
    """The least and greatest finite value, moved apart if they are equal; (0, 1) if none."""
    finite = np.concatenate([np.empty(0), *(array[np.isfinite(array)] for array in arrays)])
    if not finite.size:
        return 0.0, 1.0
    low, high = float(finite.min()), float(finite.max())
    return (low, high) if high > low else (low, low + max(abs(low), 1.0))


def require_drawable(*ends: float) -> None:
    """Refuses a range that no analysis gives, and that would overflow as its ticks are found."""
    for end in ends:
        if end and not 1e-100 < abs(end) < 1e100:
            raise UserError(
                f"This figure would have to reach {end:g}, so its data is damaged. Train or "
                "measure the run again."
            )


def linear_ticks(low: float, high: float, most: int = 6) -> list[float]:
    decade = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(decade * m for m in (1, 2, 5, 10, 20) if (high - low) / (decade * m) < most)
    first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    return [step * index for index in range(first, last + 1)]


def log_ticks(low: float, high: float, most: int = 7) -> list[float]:
    if high < 4 * low:
        return linear_ticks(low, high)
    exponents = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for multiples in ((1, 2, 5), (1, 3), (1,)):
        ticks = [m * 10.0**e for e in exponents for m in multiples if low <= m * 10.0**e <= high]
        if len(ticks) <= most:
            break
    return ticks[:: math.ceil(len(ticks) / most)] if len(ticks) > 1 else linear_ticks(low, high)


def round_step(tasks: int, most: int) -> int:
    """The least of 1, 2, 5, 10, 20 and so on that cuts the tasks into at most `most` stretches."""
    steps = (multiple * 10**power for power in count() for multiple in (1, 2, 5))
    return next(step for step in steps if tasks <= step * max(most, 1))


def task_ticks(first: int, last: int, most: int = 10) -> tuple[tuple[float, str], ...]:
    step = round_step(last - first + 1, most)
    return tuple((task, str(task)) for task in range(first, last + 1) if task % step == 0)


def sampled_tasks(last: int, most: int) -> list[int]:
    """All the tasks if they are at most `most`, or else the first, the last and round numbers."""
    step = 1 if last <= most else round_step(last, most - 1)
    return [task for task in range(1, last + 1) if task in (1, last) or task % step == 0]


def tick_text(value: float) -> str:
    if value == 0 or 1e-3 <= abs(value) < 1e6:
        text = f"{value:g}"
    else:
        mantissa, exponent = f"{value:.3e}".split("e")
        text = f"{float(mantissa):g}e{int(exponent)}"
    return text.replace("-", "−")


def value_text(value: float) -> str:
    """Three significant digits, for a number written on a mark. No digit is rounded to a 0."""
    if 1000 <= abs(value) < 999_999.5:
        return tick_text(round(value))
    return tick_text(float(f"{value:.3g}")) if math.isfinite(value) else ""
