"""A figure's finding, cautions and notes, and the names that they share with its axes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from labcore.figures.description import FEW_RUNS
from labcore.figures.palette import RunStyle
from labcore.figures.parts.ranges import as_ranges
from labcore.figures.plotted_run import AnalysedRun, PlottedRun, number
from labcore.figures.scales import Array, value_text
from labcore.store.schema.analyses import VARIANT_KEYS, Grid
from labcore.store.schema.base import Number, Stored
from labcore.store.schema.run import Status

Run = TypeVar("Run", bound=PlottedRun)
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def run_notes(
    runs: Sequence[Run], *topics: Callable[[Run], str | Iterable[str]]
) -> tuple[str, ...]:
    """What each topic says of the runs. Empty texts are left out.

    A text appears once, headed by the runs that it is about unless that is all of them. Of
    many runs, texts that differ only in their numbers become one, with the numbers' ranges.
    """
    said_of: list[tuple[str, str]] = []
    for topic in topics:
        for run in runs:
            said = topic(run)
            texts = filter(None, [said] if isinstance(said, str) else said)
            said_of += [(text, run.style.label) for text in texts]
    notes = []
    for text, about, is_range in _gathered(runs, said_of):
        others = _all_but(runs, about)
        whose = f"All but {others}" if others else ", ".join(about)
        if len(about) == len(runs):
            whose = "Across the runs" * is_range
        notes.append(f"{whose}: {text}" if whose else text)
    return tuple(notes)


def _gathered(
    runs: Sequence[Run], said_of: Sequence[tuple[str, str]]
) -> list[tuple[str, list[str], bool]]:
    """Each text once, the labels that it is paired with, and whether it stands for several."""
    ranges = as_ranges(text for text, _ in said_of) if len(runs) > FEW_RUNS else {}
    labels: dict[str, dict[str, None]] = defaultdict(dict)
    for text, label in said_of:
        labels[ranges.get(text, text)][label] = None
    return [(text, list(about), text in ranges.values()) for text, about in labels.items()]


def _all_but(runs: Sequence[Run], about: Sequence[str]) -> str:
    """The other runs, if `about` are many and those are fewer to name."""
    others = [run.style.label for run in runs if run.style.label not in about]
    return _listed(others) if len(about) > max(FEW_RUNS, len(others)) else ""


def what_was_measured(run: AnalysedRun[Stored]) -> str:
    """The topic with which the notes on every analysis begin."""
    return run.measured_on


def divergence_notes(runs: Sequence[PlottedRun]) -> tuple[str, ...]:
    return tuple(
        f"{run.style.label} diverged; its history ends at step {run.last_step}."
        for run in runs
        if run.folder.status is Status.DIVERGED
    )


def analysis_cautions(
    runs: Sequence[AnalysedRun[Stored]], left_out: Sequence[RunStyle]
) -> tuple[str, ...]:
    """What can mislead in the figure of any analysis."""
    names = _listed([style.label for style in left_out])
    missing = [f"Not measured, and so left out: {names}."] if left_out else []
    return (*missing, *_unlike_settings(runs), *divergence_notes(runs), *run_notes(runs, _preview))


def _unlike_settings(runs: Sequence[AnalysedRun[Stored]]) -> Iterator[str]:
    requests = {run: dict.fromkeys(VARIANT_KEYS, "") | run.record.request for run in runs}
    for key in requests[runs[0]]:
        values = {run: str(own[key]) or "not set" for run, own in requests.items() if key in own}
        # An older record lacks the keys that were added since.
        if len(values) == len(runs) and len(set(values.values())) > 1:
            each = for_each(runs, values.__getitem__)
            yield f"The runs were not measured alike: {key} is {each}."


def _preview(run: AnalysedRun[Stored]) -> str:
    if run.record.complete:
        return ""
    if isinstance(run.result, Grid):
        return f"A coarse preview of {len(run.result.x)} × {len(run.result.y)} points."
    return "A preview, since the analysis has not reached its end."


def for_each(runs: Sequence[Run], text_of: Callable[[Run], str]) -> str:
    """Such as "2 for A and B; 5 for C", or "2 in every run"."""
    gathered = _gathered(runs, [(text_of(run), run.style.label) for run in runs])
    if len(gathered) == 1:
        text, _, is_range = gathered[0]
        return text + (" across the runs" if is_range else " in every run" * (len(runs) > 1))
    most = [text for text, about, _ in gathered if _all_but(runs, about)]
    named = [f"{text} for {_listed(about)}" for text, about, _ in gathered if text not in most]
    return "; ".join([*named, *(f"{text} for the other runs" for text in most)])


def range_finding(
    subject: str, runs: Sequence[Run], value_of: Callable[[Run], Number], unit: str = ""
) -> str:
    """A sentence with the least and the greatest of the runs' values, and whose they are."""
    values = {run: number(value_of(run)) for run in runs}
    texts = {
        run: value_text(v) + unit if np.isfinite(v) else "not finite" for run, v in values.items()
    }
    known = sorted((run for run in runs if np.isfinite(values[run])), key=values.__getitem__)
    if len(known) < 2 or texts[known[0]] == texts[known[-1]]:
        return f"{subject} is {for_each(runs, texts.__getitem__)}."
    least, most = (f"{texts[run]} for {run.style.label}" for run in (known[0], known[-1]))
    others = _listed([run.style.label for run in runs if run not in known])
    return (
        f"{subject} ranges from {least} to {most}{others and f', and is not finite for {others}'}."
    )


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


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
