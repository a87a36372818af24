"""The Hessian's top and lowest eigenvalues, and its trace, at a checkpoint."""

from typing import Any

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Bars, Cell, Figure, Panel
from labcore.figures.parts.notes import converged, eigenvalue_name, measured_on, run_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import finite_range, task_ticks


@registry.register(
    "figure",
    "eigenvalues",
    label="Top eigenvalues",
    description="The Hessian's top and lowest eigenvalues, its trace and the Fisher trace.",
    order=70,
)
@of_analysis("hessian")
def eigenvalues(runs: list[PlottedRun]) -> Figure:
    tops = tuple(_eigenvalue_bars(run, "") for run in runs)
    lowest = tuple(_eigenvalue_bars(run, "lowest_") for run in runs)
    traces = tuple(map(_trace_bars, runs))
    fishers = tuple(map(_fisher_bars, runs))
    caption = (
        "Each eigenvalue of the Hessian is the loss's curvature along one direction, λ₁ along the "
        "sharpest. Shorter bars mean a flatter minimum."
    )
    lower = [(traces, _lone_axis("Sum of all eigenvalues"), "Trace")]
    if any(np.isfinite(bars.y).any() for bars in fishers):
        lower.append((fishers, _lone_axis("Mean squared gradient norm"), "Empirical Fisher trace"))
        caption += (
            " The empirical Fisher trace, which some papers report as the trace, measures single "
            "samples' gradients, and can be far from the Hessian's."
        )
    if any(len(bars.x) for bars in lowest):
        lower.insert(0, (lowest, _rank_axis(lowest, lowest=True), "Lowest eigenvalues"))
        caption += " A negative eigenvalue is a direction in which the loss curves downwards."
    panels = [Panel(tops, _rank_axis(tops, lowest=False), Axis("Eigenvalue"))]
    for place, (marks, across, title) in enumerate(lower):
        upward = _axis_below_zero(marks) if marks is lowest else Axis()
        panels.append(Panel(marks, across, upward, title=title, cell=Cell(1, place, len(lower))))

    notes = run_notes(((run, measured_on(run.record)) for run in runs), len(runs))
    for warning in (_top_warning, _lowest_warning):
        notes += run_notes(((s, warning(s.record["result"])) for s in runs), len(runs))
    if any(bars.error is not None for bars in traces):
        notes += ("Error bars are one standard error of a stochastic trace.",)
    return Figure(
        title="Top eigenvalues and trace",
        caption=caption,
        panels=tuple(panels),
        row_heights=(190, 140),
        notes=notes,
    )


def _lone_axis(name: str) -> Axis:
    return Axis(limits=(0.5, 1.5), ticks=((1, name),))


def _axis_below_zero(marks: tuple[Bars, ...]) -> Axis:
    """With room above zero, where the numbers of hanging bars go."""
    low, high = finite_range([np.zeros(1), *(bars.y for bars in marks)])
    return Axis(limits=(1.05 * low, high + 0.2 * (high - low)))


def _rank_axis(marks: tuple[Bars, ...], *, lowest: bool) -> Axis:
    count = max(1, *(len(bars.x) for bars in marks))
    if lowest:
        ticks = task_ticks(1, count)
    else:
        ticks = tuple((r, eigenvalue_name(int(r))) for r, _ in task_ticks(1, count, most=20))
    label = "Rank from the bottom" if lowest else ""
    return Axis(label, "rank", limits=(0.5, count + 0.5), ticks=ticks)


def _eigenvalue_bars(run: PlottedRun, prefix: str) -> Bars:
    keys = ("eigenvalues", "residuals", "converged")
    result = {key: run.record["result"].get(prefix + key, []) for key in keys}
    values = numbers(result["eigenvalues"])
    return Bars(
        x=np.arange(1.0, len(values) + 1),
        y=values,
        doubtful=~converged(result),
        quantity=f"{prefix}eigenvalue",
        details={
            "residual": numbers(result["residuals"]),
            "converged": converged(result),
            "measured_on": measured_on(run.record),
        },
        **run.look,
    )


def _trace_bars(run: PlottedRun) -> Bars:
    return _lone_bar(run, "trace", run.record["result"].get("trace_stderr"))


def _fisher_bars(run: PlottedRun) -> Bars:
    return _lone_bar(run, "fisher_trace", error=None)


def _lone_bar(run: PlottedRun, key: str, error: float | None) -> Bars:
    return Bars(
        x=np.ones(1),
        y=numbers([run.record["result"].get(key)]),
        error=numbers([error]) if error else None,
        quantity=key,
        details={"measured_on": measured_on(run.record)},
        **run.look,
    )


def _top_warning(result: dict[str, Any]) -> str:
    ranks = np.flatnonzero(~converged(result)) + 1
    names = ", ".join(eigenvalue_name(rank) for rank in ranks.tolist())
    return f"{names} did not converge (hollow bars), and may be inaccurate." if names else ""


def _lowest_warning(result: dict[str, Any]) -> str:
    if result.get("lowest_converged") is not False:
        return ""
    return (
        "The lowest eigenvalues did not converge (hollow bars); the true ones may be lower. "
        "Raise their budget, lowest_products."
    )
