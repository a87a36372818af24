"""The sentences and names that notes under figures share."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labcore.figures.plotted_run import PlottedRun


def run_notes(notes: Iterable[tuple[PlottedRun, str]], runs: int) -> tuple[str, ...]:
    """Each text once, headed by the runs that it is about unless that is all of several."""
    labels: dict[str, dict[str, None]] = defaultdict(dict)
    for run, text in notes:
        if text:
            labels[text][run.style.label] = None
    return tuple(
        text if len(about) == runs else f"{', '.join(about)}: {text}"
        for text, about in labels.items()
    )


def divergence_notes(runs: Sequence[PlottedRun]) -> tuple[str, ...]:
    return tuple(
        f"{run.style.label} diverged; its history ends at step {run.last_step}."
        for run in runs
        if run.folder.status == "diverged"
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
