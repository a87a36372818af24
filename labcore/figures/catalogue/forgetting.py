"""Each old task's rise in loss over one task, beside its second-order prediction and its bound."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from labcore.figures.description import Axis, Bars, Cell, Figure, Line, Mark, Panel, Points
from labcore.figures.palette import NEUTRAL, task_colour
from labcore.figures.parts.axes import grid, stacked_cells, task_axis, task_line_width
from labcore.figures.parts.notes import (
    count_range,
    for_each,
    run_notes,
    stored_text,
    what_was_measured,
)
from labcore.figures.plotted_run import AnalysedRun, number, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import Array, value_text
from labcore.store.schema.analyses import ForgettingResult

# Each bar's field of a `ForgottenTask`, its name and its colour; None is the colour of text.
_MEASURED = (("rise", "Measured", None),)
_BY_CAUSE = (
    ("buffers_rise", "from BatchNorm statistics", "#C9B458"),
    ("weights_rise", "from the weights", NEUTRAL),
)
_PREDICTED = (
    ("predicted", "Predicted", "#0072B2"),
    ("linear", "gᵀΔ", "#8FD3C1"),
    ("quadratic", "½ΔᵀHΔ", "#56B4E9"),
)
_SHARES = (
    ("quadratic_share", "½ΔᵀHΔ", "#56B4E9"),
    ("move_share", "‖Δ‖²", "#009E73"),
)
_MOST_NAMED = 5
_MOST_BARS = 25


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
    fraction = Axis("Fraction of Δ", "fraction", limits=(0, 1))
    alone = len(runs) == 1
    places = [[Cell(0), *grid(2, 2, first_row=1)]] if alone else stacked_cells(len(runs), 3)
    top = count_range(run.result.top for run in runs)
    panels: list[Panel] = []
    for run, (bars, paths, shares) in zip(runs, places, strict=True):
        upward = partial(_upward, labelled=bars.column == 0)
        panels += [
            Panel(_bars(run), tasks, upward("Rise in loss"), title=run.style.label, cell=bars),
            Panel(_paths(run, old_tasks), fraction, upward("Rise on the way"), cell=paths),
            Panel(_shares(run), tasks, upward(f"Share in top {top}", log=True), cell=shares),
        ]
    return Figure(
        title="Forgetting explained",
        caption="Learning a task moves the weights by Δ. First come each old task's measured "
        "rise in loss, and the prediction from its gradient g and Hessian H before the move. "
        "Where the measured and the predicted rise part on the way, the loss is not quadratic. "
        "The shares say how much of the move, and of the curvature term, lay along that task's "
        "own sharpest directions, its top eigenvectors.",
        panels=panels,
        heights=(170, 150) if alone else (170, 120, 100),
        finding=f"The slope and the curvature predict the rise in loss to within "
        f"{runs[0].result.poor_beyond:.0%} on {for_each(runs, _well_predicted)}.",
        cautions=run_notes(runs, _buffers, _doubts),
        notes=(
            *run_notes(runs, what_was_measured),
            f"‖Δ‖ is {for_each(runs, lambda run: stored_text(run.result.move_norm))}.",
            "The prediction is gᵀΔ + ½ΔᵀHΔ, and is hollow where it is poor. On the way, solid "
            "lines are measured and dotted ones predicted, and their colours run from the first "
            "old task to the last. The dashed line is a random move's share of ‖Δ‖².",
        ),
    )


def _upward(label: str, labelled: bool, log: bool = False) -> Axis:
    """Shared by all the runs, so that they compare, and fit side by side on a narrow page."""
    return Axis(label if labelled else "", log=log, share=label, numbered=labelled)


def _column(run: AnalysedRun[ForgettingResult], key: str) -> Array:
    return numbers([getattr(row, key) for row in run.result.tasks])


def _bars(run: AnalysedRun[ForgettingResult]) -> tuple[Mark, ...]:
    by_cause = _BY_CAUSE if run.result.buffers_changed else ()
    poor = _column(run, "poor") > 0
    kind = Bars if len(poor) <= _MOST_BARS else partial(Line, width=1.2)
    return tuple(
        kind(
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
    x, width = numbers(result.fractions), task_line_width(2, old_tasks)
    for row in result.tasks:
        line = partial(
            Line,
            x=x,
            run=run.style,
            label=f"Task {row.task}" if row.task in (1, old_tasks) else "",
            colour=task_colour(row.task, run.task_count),
            details=run.details(old_task=row.task),
        )
        predicted = number(row.linear) * x + number(row.quadratic) * x**2
        lines += [
            line(y=numbers(row.path_rises), quantity="path_rise", width=width),
            line(y=predicted, quantity="path_predicted", dash="dot", width=0.7 * width),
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


def _well_predicted(run: AnalysedRun[ForgettingResult]) -> str:
    rows = run.result.tasks
    return f"{sum(not row.poor for row in rows)} of {len(rows)} old task{'s' * (len(rows) > 1)}"


def _buffers(run: AnalysedRun[ForgettingResult]) -> str:
    if not run.result.buffers_changed:
        return ""
    return (
        "BatchNorm's running statistics changed too, and are no part of Δ. The prediction and the "
        "curves along the way are of the rise from the weights, under the old statistics; the rest "
        "comes from then changing the statistics. The other order would split it differently."
    )


def _doubts(run: AnalysedRun[ForgettingResult]) -> Iterator[str]:
    shares = _column(run, "quadratic_share")
    if not _column(run, "converged").all():
        yield "At hollow points the eigenvectors did not converge."
    if ((shares > 1) | (shares < 0)).any():
        yield (
            "A share of ½ΔᵀHΔ above 1 means negative curvature in other directions; so does one "
            "below 0, which is not drawn."
        )


@of_analysis(
    "forgetting-bound",
    kind="forgetting",
    command="measure forgetting",
    label="Forgetting bound",
    description="Each old task's rise in loss against ½λmax‖Δ‖², and that bound's two factors.",
    order=75,
)
def forgetting_bound(runs: list[AnalysedRun[ForgettingResult]]) -> Figure:
    rises = [_dots(run, _column(run, "bound"), _column(run, "rise"), "rise") for run in runs]
    # A run's dots stand in one column there, where names would hide them.
    factors = [
        replace(_dots(run, _lengths(run), _tops(run), "lambda_max"), names=()) for run in runs
    ]
    left = _scatter(rises, _equality, ("Bound ½λmax‖Δ‖²", "bound"), "Rise in loss")
    right = _scatter(factors, _equal_bound, ("Length of the move ‖Δ‖", "move_norm"), "λmax")
    return Figure(
        title="Forgetting bound",
        caption="At an old task's minimum, a move Δ raises its loss by about ½ΔᵀHΔ, which is at "
        "most ½λmax‖Δ‖². Each dot is one old task of one run. On the right, lower is flatter and "
        "further left has moved less.",
        panels=(
            replace(left, title="The rise against the bound", cell=Cell(0, 0, 2)),
            replace(right, title="Flatter, or moved less?", cell=Cell(0, 1, 2)),
        ),
        heights=(300,),
        finding=_bound_finding(runs),
        cautions=(
            "The bound holds for the quadratic term alone. The slope, higher terms and BatchNorm's "
            "statistics are outside it, so the true rise can exceed it.",
            *run_notes(runs, _bound_doubts),
        ),
        notes=(
            *run_notes(runs, what_was_measured),
            "λmax is that of each old task's own loss, before the move. Along the dashed line the "
            "rise equals the bound, and along the dotted one the bound stays the same. Numbers "
            "name the old tasks.",
        ),
    )


def _tops(run: AnalysedRun[ForgettingResult]) -> Array:
    return numbers([next(iter(row.eigenvalues), None) for row in run.result.tasks])


def _lengths(run: AnalysedRun[ForgettingResult]) -> Array:
    return np.full(len(run.result.tasks), number(run.result.move_norm))


def _dots(run: AnalysedRun[ForgettingResult], x: Array, y: Array, quantity: str) -> Points:
    """Of many old tasks, only the first and the last are named."""
    tasks = [row.task for row in run.result.tasks]
    named = tasks if len(tasks) <= _MOST_NAMED else (tasks[0], tasks[-1])
    return Points(
        x=x,
        y=y,
        names=tuple(str(task) if task in named else "" for task in tasks),
        quantity=quantity,
        details=run.details(old_task=np.array(tasks)),
        **run.look,
    )


def _scatter(
    dots: list[Points],
    guide: Callable[[Array, Array, bool], list[Line]],
    across: tuple[str, str],
    upward: str,
) -> Panel:
    """On logarithmic axes, unless that would hide a dot, such as that of a loss which fell."""
    x, y = np.concatenate([each.x for each in dots]), np.concatenate([each.y for each in dots])
    x, y = x[np.isfinite(x + y)], y[np.isfinite(x + y)]
    log = bool(len(x) and x.min() > 0 and y.min() > 0)
    lines = guide(x, y, log) if len(x) else []
    return Panel((*lines, *dots), Axis(*across, log=log), Axis(upward, log=log))


def _equality(bounds: Array, rises: Array, log: bool) -> list[Line]:
    """Only the part nearest to the dots, since the bound may be far above every rise."""
    ends = np.sort([bounds.min(), rises.max()] if log else [0, np.abs(rises).max()]) * [0.8, 1.25]
    return [Line(x=ends, y=ends, dash="dash", width=1.2, colour=NEUTRAL)]


def _equal_bound(lengths: Array, tops: Array, log: bool) -> list[Line]:
    if not log:
        return []
    x = np.array([0.8 * lengths.min(), 1.25 * lengths.max()])
    return [Line(x=x, y=np.median(tops * lengths**2) / x**2, dash="dot", width=1.2, colour=NEUTRAL)]


def _bound_finding(runs: list[AnalysedRun[ForgettingResult]]) -> str:
    """Splits the ratio of the highest and the lowest run's mean bound into its two factors."""
    bounds = {run: _column(run, "bound").mean() for run in runs}
    known = sorted((run for run in runs if bounds[run] > 0), key=bounds.__getitem__)
    if len(known) < 2 or bounds[known[0]] == bounds[known[-1]]:
        return f"Over the old tasks, the mean rise in loss is {for_each(runs, _against_bound)}."
    low, high = known[0], known[-1]
    flatter = _tops(low).mean() / _tops(high).mean()
    shorter = (_lengths(low)[0] / _lengths(high)[0]) ** 2
    ours, theirs = (stored_text(_column(run, "rise").mean()) for run in (low, high))
    return (
        f"The mean bound of {low.style.label} is {value_text(bounds[low] / bounds[high])} times "
        f"that of {high.style.label}: a factor of {value_text(flatter)} from λmax, and "
        f"{value_text(shorter)} from ‖Δ‖². Its mean rise in loss is {ours} against {theirs}."
    )


def _against_bound(run: AnalysedRun[ForgettingResult]) -> str:
    rise, bound = (stored_text(_column(run, key).mean()) for key in ("rise", "bound"))
    return f"{rise} against a mean bound of {bound}"


def _bound_doubts(run: AnalysedRun[ForgettingResult]) -> Iterator[str]:
    bounds, rises = _column(run, "bound"), _column(run, "rise")
    if above := np.count_nonzero(rises > bounds):
        yield f"The rise exceeds the bound on {above} of {len(rises)} old tasks."
    if np.isnan(bounds + rises).any():
        yield "An old task whose rise or bound is not finite has no dot."
    if not _column(run, "converged").all():
        yield "Some eigenvalues did not converge, so their bounds may be too low."
