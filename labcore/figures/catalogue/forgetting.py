"""Each old task's rise in loss over one task, beside its second-order prediction."""

from functools import partial

import numpy as np

from labcore.figures.description import Axis, Bars, Cell, Figure, Line, Mark, Panel
from labcore.figures.palette import NEUTRAL, task_colour
from labcore.figures.parts.axes import task_axis, task_label
from labcore.figures.parts.notes import run_notes, stored_text, what_was_measured
from labcore.figures.plotted_run import AnalysedRun, number, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import Array
from labcore.store.schema.analyses import ForgettingResult

# Each bar's field of a `ForgottenTask`, its name and its colour; None is the colour of text.
_MEASURED = (("rise", "Measured rise", None),)
_BY_CAUSE = (
    ("buffers_rise", "from BatchNorm statistics", "#C9B458"),
    ("weights_rise", "from the weights", NEUTRAL),
)
_PREDICTED = (
    ("predicted", "gᵀΔ + ½ΔᵀHΔ", "#0072B2"),
    ("linear", "gᵀΔ", "#8FD3C1"),
    ("quadratic", "½ΔᵀHΔ", "#9CC9EC"),
)
_SHARES = (
    ("quadratic_share", "Share of ½ΔᵀHΔ", "#56B4E9"),
    ("move_share", "Share of ‖Δ‖²", "#009E73"),
)


@of_analysis(
    "forgetting",
    kind="forgetting",
    command="hessian --forgetting",
    label="Forgetting explained",
    description="Each old task's rise in loss, beside what its slope and curvature predict.",
    order=74,
)
def forgetting(runs: list[AnalysedRun[ForgettingResult]]) -> Figure:
    old_tasks = max(run.result.from_task for run in runs)
    tasks = task_axis("Old task", "task", 1, old_tasks)
    fraction = Axis("Fraction of the move Δ", "fraction", limits=(0, 1))
    rise = Axis("Rise in loss")
    panels: list[Panel] = []
    for row, run in enumerate(runs):
        share = Axis(f"Share along the top {run.result.top}", log=True, share="top")
        titles = ("Along the way", "Sharpest directions") if row == 0 else ("", "")
        wide, middle, right = Cell(row, 0, 4, column_span=2), Cell(row, 2, 4), Cell(row, 3, 4)
        panels += [
            Panel(_bars(run), tasks, rise, title=run.style.label, cell=wide),
            Panel(_paths(run, old_tasks), fraction, rise, title=titles[0], cell=middle),
            Panel(_shares(run), tasks, share, title=titles[1], cell=right),
        ]
    notes = run_notes(runs, what_was_measured, _verdict, _buffers, _doubts)
    own_scales = " Each run has its own scale of loss." if len(runs) > 1 else ""
    notes += (f"Along the way, solid lines are measured and dotted ones predicted.{own_scales}",)
    return Figure(
        title="Forgetting explained",
        caption="Learning a task moves the weights by Δ. The bars are each old task's measured "
        "rise in loss, and the prediction from its gradient g and Hessian H before the move. "
        "Along the way: the rise on the straight move (solid) and the prediction (dotted); where "
        "they part, the loss is not quadratic. Sharpest directions: how much of the move, and of "
        "the curvature term, lay along that task's own. A share of ‖Δ‖² above the dashed line is "
        "more than a random move would have.",
        panels=panels,
        heights=(260 if len(runs) == 1 else 180,),
        notes=notes,
    )


def _column(run: AnalysedRun[ForgettingResult], key: str) -> Array:
    return numbers([getattr(row, key) for row in run.result.tasks])


def _bars(run: AnalysedRun[ForgettingResult]) -> tuple[Mark, ...]:
    by_cause = _BY_CAUSE if run.result.buffers_changed else ()
    poor = _column(run, "poor") > 0
    return tuple(
        Bars(
            x=_column(run, "task"),
            y=_column(run, key),
            doubtful=poor if key == "predicted" else None,
            label=label,
            colour=colour,
            run=run.style,
            quantity=key,
            details=run.details(poor=poor),
        )
        for key, label, colour in (*_MEASURED, *by_cause, *_PREDICTED)
    )


def _paths(run: AnalysedRun[ForgettingResult], old_tasks: int) -> list[Line]:
    result, lines = run.result, []
    x = numbers(result.fractions)
    for row in result.tasks:
        line = partial(
            Line,
            x=x,
            run=run.style,
            label=task_label(row.task, range(1, old_tasks + 1)),
            colour=task_colour(row.task, run.task_count),
            details=run.details(old_task=row.task),
        )
        predicted = number(row.linear) * x + number(row.quadratic) * x**2
        lines += [
            line(y=numbers(row.path_rises), quantity="path_rise"),
            line(y=predicted, quantity="path_predicted", dash="dot", width=1.4),
        ]
    return lines


def _shares(run: AnalysedRun[ForgettingResult]) -> tuple[Mark, ...]:
    result, tasks = run.result, _column(run, "task")
    converged = _column(run, "converged") > 0
    chance = Line(
        x=np.array([0.5, result.from_task + 0.5]),
        y=np.full(2, result.random_share),
        dash="dash",
        width=1.2,
        label="A random move's share of ‖Δ‖²",
    )
    lines = (
        Line(
            x=tasks,
            y=_column(run, key),
            markers=True,
            doubtful=~converged,
            label=label,
            colour=colour,
            run=run.style,
            quantity=key,
            details=run.details(random_share=result.random_share, converged=converged),
        )
        for key, label, colour in _SHARES
    )
    return (*lines, chance)


def _verdict(run: AnalysedRun[ForgettingResult]) -> str:
    result = run.result
    poor, count = int(_column(run, "poor").sum()), len(result.tasks)
    limit = f"{result.poor_beyond:.0%}"
    verdict = (
        f"is off by more than {limit} for {poor} of {count} (hollow bars)"
        if poor
        else f"is within {limit} for {count} of {count}"
    )
    return f"‖Δ‖ = {stored_text(result.move_norm)}; the prediction {verdict}."


def _buffers(run: AnalysedRun[ForgettingResult]) -> str:
    if not run.result.buffers_changed:
        return ""
    return (
        "BatchNorm's running statistics changed too, and are no part of Δ. The prediction and the "
        "curves along the way are of the rise from the weights, under the old statistics; the rest "
        "comes from then changing the statistics. The other order would split it differently."
    )


def _doubts(run: AnalysedRun[ForgettingResult]) -> str:
    shares, doubts = _column(run, "quadratic_share"), []
    if not _column(run, "converged").all():
        doubts.append("At hollow points the eigenvectors did not converge.")
    if ((shares > 1) | (shares < 0)).any():
        doubts.append(
            "A share of ½ΔᵀHΔ above 1 means negative curvature in other directions; so does one "
            "below 0, which is not drawn."
        )
    return " ".join(doubts)
