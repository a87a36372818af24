"""Sharpness over the radius ρ: of zeroth and first order, and adaptive."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from labcore.figures.description import Axis, Cell, Figure, Line, Panel
from labcore.figures.parts.axes import suits_log
from labcore.figures.parts.notes import (
    for_each,
    range_finding,
    run_notes,
    stored_text,
    what_was_measured,
)
from labcore.figures.plotted_run import AnalysedRun, number, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import value_text
from labcore.store.schema.analyses import AdaptiveResult, SharpnessResult
from labcore.store.schema.base import Number

# By order: its name, the panel's title, and its multiple of ρ²λmax at a quadratic minimum.
_ORDERS = (
    ("R⁰", "Zeroth order: the largest rise in loss", 0.5, "½ρ²λmax"),
    ("R¹", "First order: ρ × the largest gradient norm", 1.0, "ρ²λmax"),
)
Run = TypeVar("Run", AnalysedRun[SharpnessResult], AnalysedRun[AdaptiveResult])


@of_analysis(
    "sharpness",
    kind="sharpness",
    command="hessian --sharpness",
    label="Sharpness",
    description="R⁰ and R¹ over the radius ρ, beside ρ²λmax.",
    order=72,
)
def sharpness(runs: list[AnalysedRun[SharpnessResult]]) -> Figure:
    across = Axis("Radius ρ", "rho", log=True, share="rho")
    panels = []
    for order, (name, title, multiple, formula) in enumerate(_ORDERS):
        found = [_found(run, order, name) for run in runs]
        predicted = [_predicted(run, multiple, formula) for run in runs]
        up = Axis(name, log=suits_log([line.y for line in (*found, *predicted)]), share="sharpness")
        panels.append(Panel((*predicted, *found), across, up, title=title, cell=Cell(0, order, 2)))

    notes = run_notes(runs, what_was_measured, _centre)
    notes += (
        "R⁰ and R¹ are the highest values that an uphill search found, so they are lower bounds. "
        "Dotted: ½ρ²λmax for R⁰, and ρ²λmax for R¹.",
    )
    return Figure(
        title="Sharpness",
        caption="How high and how steep the loss gets when the weights are pushed a distance ρ in "
        "the worst direction. Lower is flatter. Dotted lines are what a quadratic minimum with "
        "the same top eigenvalue would give. A gradient that is not zero lifts the curves above "
        "them at small ρ; at large ρ the loss is no longer quadratic.",
        panels=panels,
        heights=(300,),
        finding=_finding(
            runs,
            "Within ρ = {}, the largest rise in loss that was found",
            lambda run: run.result.r0,
        ),
        cautions=run_notes(runs, _doubts),
        notes=notes,
    )


def _found(run: AnalysedRun[SharpnessResult], order: int, name: str) -> Line:
    result = run.result
    settled = np.array(result.settled, dtype=bool)
    return Line(
        x=numbers(result.rho),
        y=numbers(result.r1 if order else result.r0),
        markers=True,
        doubtful=~settled,
        quantity=name,
        details=run.details(settled=settled),
        **run.look,
    )


def _predicted(run: AnalysedRun[SharpnessResult], multiple: float, formula: str) -> Line:
    result = run.result
    return Line(
        x=numbers(result.rho),
        y=multiple * numbers(result.rho2_lambda),
        width=1.6,
        opacity=0.6,
        quantity=formula,
        details=run.details(converged=result.converged),
        **(run.look | {"dash": "dot"}),
    )


def _finding(runs: list[Run], subject: str, values_of: Callable[[Run], Sequence[Number]]) -> str:
    """Reads the values at the middle one of the radii that every run has."""
    shared = sorted(set.intersection(*(set(run.result.rho) for run in runs)))
    if not shared:
        return ""
    rho = shared[len(shared) // 2]
    subject = subject.format(value_text(rho))
    return range_finding(subject, runs, lambda run: values_of(run)[run.result.rho.index(rho)])


def _doubts(run: AnalysedRun[SharpnessResult]) -> Iterator[str]:
    if not run.result.converged:
        yield "λmax did not converge, so the dotted lines may be too low."
    if not all(run.result.settled):
        yield "At hollow points a search was still climbing. Raise ascent_steps."


def _centre(run: AnalysedRun[SharpnessResult]) -> str:
    result = run.result
    return (
        f"λmax = {stored_text(result.lambda_max)} and "
        f"‖∇L‖ = {stored_text(result.gradient_norm)} at the checkpoint."
    )


@of_analysis(
    "adaptive",
    kind="adaptive",
    command="measure adaptive",
    label="Adaptive sharpness",
    description="The average and the worst rise in loss when each weight moves by a share ρ.",
    order=73,
)
def adaptive(runs: list[AnalysedRun[AdaptiveResult]]) -> Figure:
    across = Axis("Share ρ of each weight's size", "rho", log=True, share="rho")
    panels = []
    for place, (line_of, title) in enumerate(((_average, "Average"), (_worst, "Worst case"))):
        lines = [line_of(run) for run in runs]
        up = Axis("Rise in loss", log=suits_log([line.y for line in lines]))
        panels.append(Panel(lines, across, up, title=title, cell=Cell(0, place, 2)))
    subject = "With each weight within a share ρ = {} of its size, the worst rise in loss found"
    return Figure(
        title="Adaptive sharpness",
        caption="How far the loss rises when each weight moves in proportion to its own size: on "
        "average under Gaussian noise of ρ times that size, and at worst within ρ times it. Lower "
        "is flatter. Rescaling a ReLU network's layers changes λmax, but not these curves.",
        panels=panels,
        heights=(300,),
        finding=_finding(runs, subject, lambda run: run.result.worst)
        or "The runs were measured at different radii, so they have none to be compared at.",
        cautions=run_notes(runs, _adaptive_doubts),
        notes=(
            *run_notes(runs, what_was_measured, _adaptive_notes),
            f"The checkpoint's loss is {for_each(runs, lambda run: stored_text(run.result.loss))}.",
        ),
    )


def _average(run: AnalysedRun[AdaptiveResult]) -> Line:
    result = run.result
    y, error = numbers(result.average), numbers(result.average_stderr)
    resolved = np.abs(y) > np.maximum(2 * error, number(result.resolution))
    return Line(
        x=numbers(result.rho),
        y=y,
        error=error,
        markers=True,
        doubtful=~resolved,
        quantity="average",
        details=run.details(resolved=resolved),
        **run.look,
    )


def _worst(run: AnalysedRun[AdaptiveResult]) -> Line:
    settled = np.array(run.result.settled, dtype=bool)
    return Line(
        x=numbers(run.result.rho),
        y=numbers(run.result.worst),
        markers=True,
        doubtful=~settled,
        quantity="worst",
        details=run.details(settled=settled),
        **run.look,
    )


def _adaptive_doubts(run: AnalysedRun[AdaptiveResult]) -> Iterator[str]:
    if np.isnan(numbers([*run.result.average, *run.result.worst])).any():
        yield "Where a point is missing, the loss was not finite. Lower the radius."
    if np.any(_average(run).doubtful):
        yield (
            "A hollow average is within two standard errors of zero, or within rounding. Raise "
            "draws or the radius."
        )
    if not all(run.result.settled):
        yield "At a hollow worst case the search was still climbing. Raise ascent_steps."


def _adaptive_notes(run: AnalysedRun[AdaptiveResult]) -> Iterator[str]:
    yield (
        f"The average is over {run.result.draws} pairs of opposite moves, with one standard error. "
        "The worst case is one move for all the samples, the highest that an uphill search found, "
        "so it is a lower bound. It includes the gradient's part, which the average cancels."
    )
    if not run.result.normalised:
        yield (
            "Larger logits alone lower both on samples that are classified rightly. The key "
            "normalised removes that effect."
        )
