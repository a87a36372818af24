"""Each layer's share of the Hessian's trace, and its own top eigenvalue."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labcore import registry
from labcore.figures.description import Axis, Bars, Cell, Figure, Line, Panel
from labcore.figures.parts.notes import measured_on, run_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_analysis

_MOST_LAYERS_AS_BARS = 10
_CHARACTERS_ALONG_AXIS = 120
_MOST_NAMED = 5
_NORMALISING = ("BN ", "LN ")


@registry.register(
    "figure",
    "layers",
    label="Curvature by layer",
    description="Each layer's share of the Hessian's trace, and its own top eigenvalue.",
    order=74,
)
@of_analysis("layers", "hessian --layers")
def layers(runs: list[PlottedRun]) -> Figure:
    networks: dict[tuple[str, ...], list[PlottedRun]] = {}
    for run in runs:
        networks.setdefault(tuple(run.record["result"]["labels"]), []).append(run)

    panels: list[Panel] = []
    for index, (labels, alike) in enumerate(networks.items()):
        few = len(labels) <= _MOST_LAYERS_AS_BARS
        for title, fields in (("Trace", _traces), ("Top eigenvalue", _eigenvalues)):
            marks: tuple[Bars | Line, ...] = tuple(
                mark
                for run in alike
                for mark in ([Bars(**fields(run))] if few else _lines(fields(run), labels))
            )
            values = np.concatenate([mark.y for mark in marks])
            log = not few and bool((values > 0).any() and not (values <= 0).any())
            across = _layer_axis(labels, share=f"layers {index}")
            panels.append(Panel(marks, across, Axis(title, log=log), cell=Cell(len(panels))))

    notes = run_notes(((run, measured_on(run.record)) for run in runs), len(runs))
    notes += run_notes(((s, text) for s in runs for text in _warnings(s)), len(runs))
    if any(isinstance(m, Line) and m.opacity < 1 for panel in panels for m in panel.marks):
        notes += ("Faint lines are the normalisation layers (BN, LN).",)
    return Figure(
        title="Curvature by layer",
        caption="Layers run from the input, on the left, to the head. The traces add up to the "
        "whole network's. A layer's top eigenvalue is the sharpest curvature met when only that "
        "layer's weights move: the higher it is, the more a step in that layer can raise the loss.",
        panels=tuple(panels),
        row_heights=(170,) * len(panels),
        notes=notes,
    )


def _lines(fields: dict[str, Any], labels: tuple[str, ...]) -> Iterator[Line]:
    """Normalisation layers apart, or the line would zigzag between them and the others."""

    def chosen(values: dict[str, Any], mask: NDArray[np.bool_]) -> dict[str, Any]:
        return {key: v[mask] if isinstance(v, np.ndarray) else v for key, v in values.items()}

    normalising = np.array([label.startswith(_NORMALISING) for label in labels])
    for mask, opacity in ((~normalising, 1.0), (normalising, 0.45)):
        if mask.any():
            own: dict[str, Any] = chosen(fields, mask) | {
                "details": chosen(fields["details"], mask)
            }
            yield Line(**own, markers=True, width=1.2, opacity=opacity)


def _layer_axis(labels: tuple[str, ...], share: str) -> Axis:
    """Names as many layers as fit, counting back from the head."""
    step = math.ceil(len(labels) * (max(map(len, labels)) + 2) / _CHARACTERS_ALONG_AXIS)
    ticks = tuple(enumerate(labels, 1))[::-step][::-1]
    return Axis("", "position", limits=(0.5, len(labels) + 0.5), ticks=ticks, share=share)


def _fields(run: PlottedRun, key: str, quantity: str, **details: Any) -> dict[str, Any]:
    result = run.record["result"]
    names = {"layer": np.array(result["labels"]), "module": np.array(result["layers"])}
    return {
        "x": np.arange(1.0, len(result[key]) + 1),
        "y": numbers(result[key]),
        "quantity": quantity,
        "details": {**names, **details, "measured_on": measured_on(run.record)},
        **run.look,
    }


def _traces(run: PlottedRun) -> dict[str, Any]:
    result = run.record["result"]
    error = None if result["exact"] else numbers(result["trace_stderrs"])
    return _fields(run, "traces", "trace") | {"error": error}


def _eigenvalues(run: PlottedRun) -> dict[str, Any]:
    result = run.record["result"]
    flags = np.array(result["converged"], dtype=object)
    details = {"residual": numbers(result["residuals"]), "converged": flags}
    doubtful = np.array([flag is False for flag in flags])
    return _fields(run, "eigenvalues", "top_eigenvalue", **details) | {"doubtful": doubtful}


def _warnings(run: PlottedRun) -> Iterator[str]:
    result = run.record["result"]
    labels, flags = result["labels"], result["converged"]
    yield "Traces are exact." if result["exact"] else "Error bars are one standard error."
    if waiting := flags.count(None):
        yield f"Top eigenvalues of {len(flags) - waiting} of {len(flags)} layers so far."
    if failed := [label for label, flag in zip(labels, flags, strict=True) if flag is False]:
        names = ", ".join(failed) if len(failed) <= _MOST_NAMED else f"{len(failed)} layers"
        yield f"The top eigenvalue of {names} did not converge (hollow), and may be too low."
