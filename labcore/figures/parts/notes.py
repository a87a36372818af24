"""The notes under a figure, and the names that they share with its axes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from labcore.figures.plotted_run import AnalysedRun, PlottedRun, number
from labcore.figures.scales import Array, value_text
from labcore.store.schema.analyses import Grid
from labcore.store.schema.base import Number, Stored
from labcore.store.schema.run import Status

Run = TypeVar("Run", bound=PlottedRun)
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def run_notes(
    runs: Sequence[Run], *topics: Callable[[Run], str | Iterable[str]]
) -> tuple[str, ...]:
    """What each topic says of the runs. Empty texts are left out.

    A text appears once, headed by the runs that it is about unless that is all of them.
    """
    labels: dict[str, dict[str, None]] = defaultdict(dict)
    for topic in topics:
        for run in runs:
            said = topic(run)
            for text in filter(None, [said] if isinstance(said, str) else said):
                labels[text][run.style.label] = None
    return tuple(
        text if len(about) == len(runs) else f"{', '.join(about)}: {text}"
        for text, about in labels.items()
    )


def what_was_measured(run: AnalysedRun[Stored]) -> str:
    """The topic with which the notes on every analysis begin."""
    return run.measured_on


def divergence_notes(runs: Sequence[PlottedRun]) -> tuple[str, ...]:
    return tuple(
        f"{run.style.label} diverged; its history ends at step {run.last_step}."
        for run in runs
        if run.folder.status is Status.DIVERGED
    )


def subscripted(symbol: str, index: float) -> str:
    return symbol + str(int(index)).translate(_SUBSCRIPTS)


def stored_text(value: Number) -> str:
    """A stored number for a sentence, where a null must not leave a gap."""
    return value_text(number(value)) or "unknown"


def percent_text(share: Number) -> str:
    """A share in percent, to two significant digits."""
    digits = value_text(float(f"{100 * number(share):.2g}"))
    return f"{digits}%" if digits else "an unknown share"


def count_range(counts: Iterable[int]) -> str:
    """Such as "3" or "3 to 5"."""
    least, *others = sorted(set(counts))
    return f"{least} to {others[-1]}" if others else str(least)


def holes_note(values: Array) -> str:
    count = np.count_nonzero(~np.isfinite(values))
    return f"The loss is not finite at {count} of {values.size} points (crosses)." if count else ""


def preview_note(run: AnalysedRun[Grid]) -> str:
    size = f"{len(run.result.x)} × {len(run.result.y)}"
    return "" if run.record.complete else f"A coarse preview of {size} points."
