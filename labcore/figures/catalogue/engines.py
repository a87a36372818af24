"""Lanczos and PyHessian side by side: their answers, residuals and times."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Bars, Cell, Figure, Line, Panel
from labcore.figures.palette import task_colour
from labcore.figures.parts.notes import converged, eigenvalue_name, measured_on, run_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import task_ticks, value_text

# Not run colours, since each row is one run.
_ENGINES = {
    "lanczos": {"label": "Lanczos", "colour": task_colour(1, 4)},
    "pyhessian": {"label": "PyHessian", "colour": task_colour(3, 4)},
}
_TIMED = np.array(["eigenvalues", "trace"])
_COLUMNS = 15
_FIRST_COLUMNS_AND_SPANS = ((0, 4), (4, 3), (7, 3), (10, 5))
# With a standard error above this share of the trace, agreement says little.
_NOISY = 0.1


@registry.register(
    "figure",
    "engines",
    label="Cross-check",
    description="Lanczos and PyHessian side by side: eigenvalues, residuals, trace and time.",
    order=78,
)
@of_analysis("engines", "hessian --cross-check")
def engines(runs: list[PlottedRun]) -> Figure:
    notes = run_notes(((run, measured_on(run.record)) for run in runs), len(runs))
    notes += run_notes(((s, text) for s in runs for text in _findings(s)), len(runs))
    return Figure(
        title="Cross-check with PyHessian",
        caption="Two methods measure the same Hessian, so paired bars of eigenvalues and trace "
        "should be level. Where they are not, trust the eigenvalue with the smaller residual, and "
        "the trace with the shorter error bar; an exact trace has none.",
        panels=tuple(panel for row, run in enumerate(runs) for panel in _row(run, row)),
        row_heights=(max(120, 220 // len(runs)),) * len(runs),
        notes=(
            *notes,
            "Error bars are one standard error. Each time is of one computation from scratch. "
            "PyHessian's stopping rules are tightened, and its time includes Flatlab's check of "
            "its eigenvectors.",
        ),
    )


def _row(run: PlottedRun, row: int) -> list[Panel]:
    result = run.record["result"]
    count = len(result["lanczos"]["eigenvalues"])
    x = np.arange(1.0, count + 1)
    values, residuals, traces, times = [], [], [], []
    for engine, style in _ENGINES.items():
        if not (found := result[engine]):
            continue
        details = {"engine": engine, "measured_on": measured_on(run.record)}
        look: dict[str, Any] = {**style, "run": run.style, "details": details}
        flags, residual = converged(found), numbers(found["residuals"])
        judged: dict[str, Any] = look | {
            "details": details | {"residual": residual, "converged": flags}
        }
        y = numbers(found["eigenvalues"])
        values.append(Bars(x=x, y=y, doubtful=~flags, quantity="eigenvalue", **judged))
        residuals.append(Line(x=x, y=residual, markers=True, width=1, quantity="residual", **look))
        error = numbers([found["trace_stderr"]]) if found["trace_stderr"] else None
        traces.append(
            Bars(x=x[:1], y=numbers([found["trace"]]), error=error, quantity="trace", **look)
        )
        seconds = numbers([found["eigenvalue_seconds"], found["trace_seconds"]])
        timed: dict[str, Any] = look | {"details": details | {"time_of": _TIMED}}
        times.append(Bars(x=numbers([1, 2]), y=seconds, quantity="seconds", **timed))

    ticks = tuple((rank, eigenvalue_name(int(rank))) for rank, _ in task_ticks(1, count, most=5))
    ranks = Axis("", "rank", limits=(0.5, count + 0.5), ticks=ticks)
    total = Axis(limits=(0.5, 1.5), ticks=((1, "Total"),))
    jobs = Axis(limits=(0.5, 2.5), ticks=((1, "Eigenvalues"), (2, "Trace")))
    positive = np.concatenate([line.y[line.y > 0] for line in residuals])
    span = (positive.min(initial=1e-4) / 3, 3 * positive.max(initial=1e-3))
    cells = [Cell(row, first, _COLUMNS, column_span=n) for first, n in _FIRST_COLUMNS_AND_SPANS]
    return [
        Panel(tuple(values), ranks, Axis("Eigenvalue"), title=run.style.label, cell=cells[0]),
        Panel(tuple(residuals), ranks, Axis("Residual", log=True, limits=span), cell=cells[1]),
        Panel(tuple(traces), total, Axis("Trace"), cell=cells[2]),
        Panel(tuple(times), jobs, Axis("Seconds"), cell=cells[3]),
    ]


def _findings(run: PlottedRun) -> Iterator[str]:
    result = run.record["result"]
    if comparison := result["comparison"]:
        values = "agree" if comparison["eigenvalues_agree"] else "DISAGREE"
        traces = "agree within" if comparison["traces_agree"] else "DISAGREE by more than"
        yield (
            f"The eigenvalues {values} (at most "
            f"{_percent(max(comparison['eigenvalue_differences']))} apart). The traces {traces} "
            f"three standard errors ({_percent(comparison['trace_difference'])} apart)."
        )
    else:
        yield "PyHessian has not finished."
    for engine, style in _ENGINES.items():
        if not (found := result[engine]):
            continue
        if not converged(found).all():
            yield f"{style['label']} did not converge (hollow bars)."
        if found["trace_stderr"] > _NOISY * abs(found["trace"]):
            yield f"The {style['label']} trace is too noisy to be much of a check."


def _percent(share: float) -> str:
    return value_text(float(f"{100 * share:.2g}")) + "%"
