"""Pieces that several figures share."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labcore.figures.description import Axis, Boundaries, Cell, Points
from labcore.figures.scales import Array, task_ticks
from labcore.figures.sources import Source

# A task narrower than this share of the axis has no room for its name.
_NAMED_SHARE = 0.09


def step_axis(sources: Sequence[Source], *, labelled: bool = True) -> Axis:
    last = max(source.last_step for source in sources)
    # The slack keeps a marker on the last step whole.
    limits = (0, 1.015 * last) if last else None
    return Axis("Step" if labelled else "", "step", limits=limits, share="step", numbered=labelled)


def task_axis(label: str, column: str, first: int, last: int, *, downward: bool = False) -> Axis:
    low, high = first - 0.5, last + 0.5
    limits = (high, low) if downward else (low, high)
    return Axis(label, column, limits=limits, ticks=task_ticks(first, last))


def layer_axis(label: str, sizes: Sequence[float] | Array) -> Axis:
    """Downward from the input, with each layer's size after its number."""
    ticks = task_ticks(1, len(sizes)) if len(sizes) else ()
    named = tuple((at, f"{text} ({sizes[int(at) - 1]:,.0f})") for at, text in ticks)
    return Axis(label, "layer", limits=(max(len(sizes), 1) + 0.5, 0.5), ticks=named)


def task_boundaries(sources: Sequence[Source], *, named: bool = False) -> tuple[Boundaries, ...]:
    """Neutral, except that where runs disagree a boundary of one run alone has its colour."""
    starts = [source.task_starts() for source in sources]
    longest = max(starts, key=len)
    agree = all(
        own == longest[: len(own)]
        and (len(own) == len(longest) or source.last_step <= longest[len(own)])
        for source, own in zip(sources, starts, strict=True)
    )
    if not agree:
        owners = Counter(step for own in starts for step in own[1:])
        lone = (
            Boundaries(x=tuple(step for step in own if owners[step] == 1), colour=s.style.colour)
            for s, own in zip(sources, starts, strict=True)
        )
        return (Boundaries(x=tuple(step for step in owners if owners[step] > 1)), *lone)
    last = max(source.last_step for source in sources)
    names = tuple(
        ((start + end) / 2, f"Task {task}")
        for task, (start, end) in enumerate(pairwise([*longest, last]), 1)
        if named and end - start > _NAMED_SHARE * last
    )
    return (Boundaries(x=tuple(longest[1:]), names=names),)


def grid(count: int, most_columns: int, first_row: int = 0) -> list[Cell]:
    """Cells for `count` panels, in rows as even as they can be."""
    columns = math.ceil(count / math.ceil(count / most_columns))
    return [Cell(first_row + index // columns, index % columns, columns) for index in range(count)]


def suits_log(arrays: Sequence[Array]) -> bool:
    return any((array > 0).any() for array in arrays) and not any((a < 0).any() for a in arrays)


def run_notes(notes: Iterable[tuple[Source, str]], runs: int) -> tuple[str, ...]:
    """Each text once, headed by the runs that it is about unless that is all of several."""
    labels: dict[str, dict[str, None]] = defaultdict(dict)
    for source, text in notes:
        if text:
            labels[text][source.style.label] = None
    return tuple(
        text if len(about) == runs else f"{', '.join(about)}: {text}"
        for text, about in labels.items()
    )


def divergence_notes(sources: Sequence[Source]) -> tuple[str, ...]:
    return tuple(
        f"{source.style.label} diverged; its history ends at step {source.last_step}."
        for source in sources
        if source.run.status == "diverged"
    )


def measured_on(record: dict[str, Any]) -> str:
    """The sentence of a record or a probe that says what it was measured on."""
    return (record.get("measured_on") or {}).get("text", "")


def converged(result: dict[str, Any]) -> NDArray[np.bool_]:
    """A flag for each eigenvalue, whether the result holds one for each or one for all."""
    flags = np.array(result["converged"], dtype=bool)
    return np.broadcast_to(flags, len(result["eigenvalues"]))


def eigenvalue_name(rank: int) -> str:
    return "λ" + str(rank).translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"))


def diverged_cells(places: Sequence[tuple[int, int]], label: str) -> list[Points]:
    """Crosses on a heat map, where blank cells would look like numbers still to come."""
    if not places:
        return []
    x, y = np.array(places, dtype=np.float64).T
    return [Points(x=x, y=y, symbol="cross", label=label)]
