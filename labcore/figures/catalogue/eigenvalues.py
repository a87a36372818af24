"""The Hessian's extreme eigenvalues and trace at a checkpoint, and their cross-check."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from labcore.errors import UserError
from labcore.figures.description import HALF_WIDTH, Axis, Bars, Cell, Figure, Line, Panel
from labcore.figures.palette import task_colour
from labcore.figures.parts.axes import task_axis
from labcore.figures.parts.notes import (
    for_each,
    percent_text,
    range_finding,
    run_notes,
    subscripted,
    what_was_measured,
)
from labcore.figures.plotted_run import LONE_LOOK, AnalysedRun, Details, Look, number, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import finite_range, task_ticks
from labcore.store.schema.analyses import EnginesResult, HessianResult, TimedCurvature
from labcore.store.schema.base import Number

# Not run colours, since each row of the cross-check is one run.
_ENGINES = {
    "lanczos": ("Lanczos", task_colour(1, 4)),
    "pyhessian": ("PyHessian", task_colour(3, 4)),
}
_TIMED = np.array(["eigenvalues", "trace"])
_COLUMNS = 15
_FIRST_COLUMNS_AND_SPANS = ((0, 4), (4, 3), (7, 3), (10, 5))
# With a standard error above this share of the trace, agreement says little.
_NOISY = 0.1
_ADAPTIVE = (
    " These are of DHD, for the Hessian H and D = diag|θ|: each weight moves in proportion to its "
    "size, so rescaling layers cannot change them."
)


@of_analysis(
    "eigenvalues",
    kind="hessian",
    label="Top eigenvalues",
    description="The Hessian's top and lowest eigenvalues, its trace and the Fisher trace.",
    order=70,
)
def eigenvalues(runs: list[AnalysedRun[HessianResult]]) -> Figure:
    adaptive = runs[0].result.adaptive
    if any(run.result.adaptive != adaptive for run in runs):
        raise UserError(
            "Some of these results are of the Hessian and some of DHD, which cannot share an "
            "axis. Measure every run with adaptive, or every run without it."
        )
    of = " of DHD" * adaptive
    tops, lowest = zip(*map(_top_and_lowest, runs), strict=True)
    traces, fishers = zip(*map(_trace_and_fisher, runs), strict=True)
    caption = (
        "Each eigenvalue of the Hessian is the loss's curvature along one direction, λ₁ along the "
        "sharpest. Shorter bars mean a flatter minimum."
    ) + _ADAPTIVE * adaptive
    lower = [(traces, _lone_axis("Sum of all eigenvalues"), f"Trace{of}")]
    if any(np.isfinite(bars.y).any() for bars in fishers):
        lower.append((fishers, _lone_axis("Mean squared gradient norm"), "Empirical Fisher trace"))
        caption += (
            " The empirical Fisher trace, which some papers report as the trace, measures single "
            "samples' gradients, and can be far from the Hessian's."
        )
    if any(len(bars.x) for bars in lowest):
        lower.insert(0, (lowest, _bottom_axis(lowest), f"Lowest eigenvalues{of}"))
        caption += " A negative eigenvalue is a direction in which the loss curves downwards."
    panels = [Panel(tops, _rank_axis(tops, most_ticks=20), Axis(f"Eigenvalue{of}"))]
    for place, (marks, across, title) in enumerate(lower):
        upward = _axis_below_zero(marks) if marks is lowest else Axis()
        panels.append(Panel(marks, across, upward, title=title, cell=Cell(1, place, len(lower))))

    notes = run_notes(runs, what_was_measured)
    if any(bars.error is not None for bars in traces):
        notes += ("Error bars are one standard error of a stochastic trace.",)
    return Figure(
        title=f"Top eigenvalues and trace{of}",
        caption=caption,
        panels=panels,
        heights=(190, 140),
        finding=range_finding(
            f"The top eigenvalue{of}", runs, lambda run: run.result.eigenvalues[0]
        ),
        cautions=run_notes(runs, _top_warning, _lowest_warning),
        notes=notes,
    )


def lone_eigenvalues(
    values: list[Number], residuals: list[Number], converged: bool, adaptive: bool = False
) -> Figure:
    """Eigenvalues from either end of a spectrum, which belong to no run."""
    bars = _eigenvalue_bars(values, residuals, converged, {}, LONE_LOOK)
    across = task_axis("Rank, from the outermost", "rank", 1, len(values))
    doubt = "These did not converge (hollow bars), and may be inaccurate."
    return Figure(
        title="Eigenvalues",
        caption="Each eigenvalue of the Hessian is the loss's curvature along one direction."
        + _ADAPTIVE * adaptive,
        panels=[Panel([bars], across, Axis("Eigenvalue" + " of DHD" * adaptive))],
        heights=(190,),
        cautions=() if converged else (doubt,),
        width=HALF_WIDTH,
    )


def lone_trace(value: float, stderr: float, adaptive: bool = False) -> Figure:
    bar = _lone_bar("trace", value, stderr, {}, LONE_LOOK)
    return Figure(
        title="Trace",
        caption="The Hessian's trace is the loss's curvature, summed over all directions."
        + _ADAPTIVE * adaptive,
        panels=[
            Panel([bar], _lone_axis("Sum of all eigenvalues"), Axis("Trace" + " of DHD" * adaptive))
        ],
        heights=(190,),
        notes=("The error bar is one standard error.",) if stderr else (),
        width=HALF_WIDTH,
    )


def _lone_axis(name: str) -> Axis:
    return Axis(limits=(0.5, 1.5), ticks=((1, name),))


def _axis_below_zero(marks: tuple[Bars, ...]) -> Axis:
    """With room above zero, where the numbers of hanging bars go."""
    low, high = finite_range([np.zeros(1), *(bars.y for bars in marks)])
    return Axis(limits=(1.05 * low, high + 0.2 * (high - low)))


def _rank_axis(marks: Sequence[Bars], most_ticks: int) -> Axis:
    count = max(len(bars.x) for bars in marks)
    ticks = tuple((rank, subscripted("λ", rank)) for rank, _ in task_ticks(1, count, most_ticks))
    return Axis("", "rank", limits=(0.5, count + 0.5), ticks=ticks)


def _bottom_axis(marks: Sequence[Bars]) -> Axis:
    return task_axis("Rank from the bottom", "rank", 1, max(len(bars.x) for bars in marks))


def _eigenvalue_bars(
    values: list[Number], residuals: list[Number], converged: bool, details: Details, look: Look
) -> Bars:
    flags = np.full(len(values), converged)
    return Bars(
        x=np.arange(1.0, len(values) + 1),
        y=numbers(values),
        doubtful=~flags,
        quantity="eigenvalue",
        details={"residual": numbers(residuals), "converged": flags} | details,
        **look,
    )


def _lone_bar(quantity: str, value: Number, error: Number, details: Details, look: Look) -> Bars:
    y, errors = numbers([value]), numbers([error]) if error else None
    return Bars(x=np.ones(1), y=y, error=errors, quantity=quantity, details=details, **look)


def _top_and_lowest(run: AnalysedRun[HessianResult]) -> tuple[Bars, Bars]:
    result, bars = run.result, partial(_eigenvalue_bars, details=run.details(), look=run.look)
    top = bars(result.eigenvalues, result.residuals, result.converged)
    lowest = bars(result.lowest_eigenvalues, result.lowest_residuals, bool(result.lowest_converged))
    return top, replace(lowest, quantity="lowest_eigenvalue")


def _trace_and_fisher(run: AnalysedRun[HessianResult]) -> tuple[Bars, Bars]:
    result, bar = run.result, partial(_lone_bar, details=run.details(), look=run.look)
    trace = bar("trace", result.trace, result.trace_stderr)
    return trace, bar("fisher_trace", result.fisher_trace, None)


def _top_warning(run: AnalysedRun[HessianResult]) -> str:
    if run.result.converged:
        return ""
    names = ", ".join(subscripted("λ", rank + 1) for rank in range(len(run.result.eigenvalues)))
    return f"{names} did not converge (hollow bars), and may be inaccurate."


def _lowest_warning(run: AnalysedRun[HessianResult]) -> str:
    if run.result.lowest_converged is not False:
        return ""
    return (
        "The lowest eigenvalues did not converge (hollow bars); the true ones may be lower. "
        "Raise their budget, lowest_products."
    )


@of_analysis(
    "engines",
    kind="engines",
    command="hessian --cross-check",
    label="Cross-check",
    description="Lanczos and PyHessian side by side: eigenvalues, residuals, trace and time.",
    order=78,
)
def engines(runs: list[AnalysedRun[EnginesResult]]) -> Figure:
    return Figure(
        title="Cross-check with PyHessian",
        caption="Two methods measure the same Hessian, so paired bars of eigenvalues and trace "
        "should be level. Where they are not, trust the eigenvalue with the smaller residual, and "
        "the trace with the shorter error bar; an exact trace has none.",
        panels=tuple(panel for row, run in enumerate(runs) for panel in _row(run, row)),
        heights=(max(120, 220 // len(runs)),),
        finding=f"Lanczos and PyHessian {for_each(runs, _verdict)}.",
        cautions=run_notes(runs, _doubts),
        notes=(
            *run_notes(runs, what_was_measured, _differences),
            "Error bars are one standard error. Each time is of one computation from scratch. "
            "PyHessian's stopping rules are tightened, and its time includes Flatlab's check of "
            "its eigenvectors.",
        ),
    )


def _finished_engines(result: EnginesResult) -> dict[str, TimedCurvature]:
    both = {"lanczos": result.lanczos, "pyhessian": result.pyhessian}
    return {engine: found for engine, found in both.items() if found}


def _row(run: AnalysedRun[EnginesResult], row: int) -> list[Panel]:
    values, residuals, traces, times = [], [], [], []
    for engine, found in _finished_engines(run.result).items():
        label, colour = _ENGINES[engine]
        look = Look(run=run.style, label=label, colour=colour, dash="solid")
        details = run.details(engine=engine)
        bars = _eigenvalue_bars(found.eigenvalues, found.residuals, found.converged, {}, look)
        values.append(replace(bars, details={**details, **bars.details}))
        line = Line(x=bars.x, y=numbers(found.residuals), markers=True, width=1, **look)
        residuals.append(replace(line, quantity="residual", details=details))
        traces.append(_lone_bar("trace", found.trace, found.trace_stderr, details, look))
        seconds = numbers([found.eigenvalue_seconds, found.trace_seconds])
        timed = details | {"time_of": _TIMED}
        times.append(Bars(x=numbers([1, 2]), y=seconds, quantity="seconds", details=timed, **look))

    ranks, total = _rank_axis(values, most_ticks=5), _lone_axis("Total")
    jobs = Axis(limits=(0.5, 2.5), ticks=((1, "Eigenvalues"), (2, "Trace")))
    positive = np.concatenate([line.y[line.y > 0] for line in residuals])
    span = (positive.min(initial=1e-4) / 3, 3 * positive.max(initial=1e-3))
    cells = [Cell(row, first, _COLUMNS, column_span=n) for first, n in _FIRST_COLUMNS_AND_SPANS]
    return [
        Panel(values, ranks, Axis("Eigenvalue"), title=run.style.label, cell=cells[0]),
        Panel(residuals, ranks, Axis("Residual", log=True, limits=span), cell=cells[1]),
        Panel(traces, total, Axis("Trace"), cell=cells[2]),
        Panel(times, jobs, Axis("Seconds"), cell=cells[3]),
    ]


def _verdict(run: AnalysedRun[EnginesResult]) -> str:
    if not (comparison := run.result.comparison):
        return "are still to be compared"
    agreed = {"the eigenvalues": comparison.eigenvalues_agree, "the trace": comparison.traces_agree}
    disputed = [name for name, agree in agreed.items() if not agree]
    return f"{'DISAGREE' if disputed else 'agree'} on {' and '.join(disputed or agreed)}"


def _differences(run: AnalysedRun[EnginesResult]) -> str:
    if not (comparison := run.result.comparison):
        return ""
    values = "agree" if comparison.eigenvalues_agree else "DISAGREE"
    traces = "agree within" if comparison.traces_agree else "DISAGREE by more than"
    return (
        f"The eigenvalues {values} (at most "
        f"{percent_text(numbers(comparison.eigenvalue_differences).max())} apart). The traces "
        f"{traces} three standard errors ({percent_text(comparison.trace_difference)} apart)."
    )


def _doubts(run: AnalysedRun[EnginesResult]) -> Iterator[str]:
    for engine, found in _finished_engines(run.result).items():
        label, _ = _ENGINES[engine]
        if not found.converged:
            yield f"{label} did not converge (hollow bars)."
        if number(found.trace_stderr) > _NOISY * abs(number(found.trace)):
            yield f"The {label} trace is too noisy to be much of a check."
