"""Each old task's rise in loss over one task, beside its second-order prediction."""

from typing import Any

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Bars, Cell, Figure, Line, Mark, Panel
from labcore.figures.palette import task_colour
from labcore.figures.parts.axes import task_axis
from labcore.figures.parts.notes import measured_on, run_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import Array, value_text

# Each bar's key in the result, its name and its colour; None is the colour of text.
_MEASURED = (("rise", "Measured rise", None),)
_BY_CAUSE = (
    ("buffers_rise", "from BatchNorm statistics", "#C9B458"),
    ("weights_rise", "from the weights", "#8C8C8C"),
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
_MOST_TASKS_IN_THE_LEGEND = 10


@registry.register(
    "figure",
    "forgetting",
    label="Forgetting explained",
    description="Each old task's rise in loss, beside what its slope and curvature predict.",
    order=74,
)
@of_analysis("forgetting", "hessian --forgetting")
def forgetting(runs: list[PlottedRun]) -> Figure:
    old_tasks = max(run.record["result"]["from_task"] for run in runs)
    tasks = task_axis("Old task", "task", 1, old_tasks)
    fraction = Axis("Fraction of the move Δ", "fraction", limits=(0, 1))
    rise = Axis("Rise in loss")
    panels: list[Panel] = []
    for row, run in enumerate(runs):
        share = Axis(f"Share along the top {run.record['result']['top']}", log=True, share="top")
        titles = ("Along the way", "Sharpest directions") if row == 0 else ("", "")
        wide, middle, right = Cell(row, 0, 4, column_span=2), Cell(row, 2, 4), Cell(row, 3, 4)
        panels += [
            Panel(_bars(run), tasks, rise, title=run.style.label, cell=wide),
            Panel(_paths(run, old_tasks), fraction, rise, title=titles[0], cell=middle),
            Panel(_shares(run), tasks, share, title=titles[1], cell=right),
        ]
    notes: tuple[str, ...] = ()
    for note in (lambda run: measured_on(run.record), _verdict, _buffers, _doubts):
        notes += run_notes(((run, note(run)) for run in runs), len(runs))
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
        panels=tuple(panels),
        row_heights=(260 if len(runs) == 1 else 180,) * len(runs),
        notes=notes,
    )


def _column(run: PlottedRun, key: str) -> Array:
    return numbers([row[key] for row in run.record["result"]["tasks"]])


def _about(run: PlottedRun, quantity: str, **details: Any) -> dict[str, Any]:
    details["measured_on"] = measured_on(run.record)
    return {"run": run.style, "quantity": quantity, "details": details}


def _bars(run: PlottedRun) -> tuple[Mark, ...]:
    by_cause = _BY_CAUSE if run.record["result"]["buffers_changed"] else ()
    poor = _column(run, "poor") > 0
    return tuple(
        Bars(
            x=_column(run, "task"),
            y=_column(run, key),
            doubtful=poor if key == "predicted" else None,
            label=label,
            colour=colour,
            **_about(run, key, poor=poor),
        )
        for key, label, colour in (*_MEASURED, *by_cause, *_PREDICTED)
    )


def _paths(run: PlottedRun, old_tasks: int) -> tuple[Mark, ...]:
    result, lines = run.record["result"], []
    x = numbers(result["fractions"])
    for row in result["tasks"]:
        task, (linear, quadratic) = row["task"], numbers([row["linear"], row["quadratic"]])
        named = old_tasks <= _MOST_TASKS_IN_THE_LEGEND or task in (1, old_tasks)
        look: dict[str, Any] = {
            "label": f"Task {task}" if named else "",
            "colour": task_colour(task, run.task_count),
        }
        measured = _about(run, "path_rise", old_task=task)
        predicted = _about(run, "path_predicted", old_task=task)
        lines += [
            Line(x=x, y=numbers(row["path_rises"]), **look, **measured),
            Line(x=x, y=linear * x + quadratic * x**2, dash="dot", width=1.4, **look, **predicted),
        ]
    return tuple(lines)


def _shares(run: PlottedRun) -> tuple[Mark, ...]:
    result, tasks = run.record["result"], _column(run, "task")
    converged = _column(run, "converged") > 0
    chance = Line(
        x=np.array([0.5, result["from_task"] + 0.5]),
        y=np.full(2, result["random_share"]),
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
            **_about(run, key, random_share=result["random_share"], converged=converged),
        )
        for key, label, colour in _SHARES
    )
    return (*lines, chance)


def _verdict(run: PlottedRun) -> str:
    result = run.record["result"]
    poor, count = int(_column(run, "poor").sum()), len(result["tasks"])
    limit = f"{result['poor_beyond']:.0%}"
    verdict = (
        f"is off by more than {limit} for {poor} of {count} (hollow bars)"
        if poor
        else f"is within {limit} for {count} of {count}"
    )
    return f"‖Δ‖ = {value_text(result['move_norm'])}; the prediction {verdict}."


def _buffers(run: PlottedRun) -> str:
    if not run.record["result"]["buffers_changed"]:
        return ""
    return (
        "BatchNorm's running statistics changed too, and are no part of Δ. The prediction and the "
        "curves along the way are of the rise from the weights, under the old statistics; the rest "
        "comes from then changing the statistics. The other order would split it differently."
    )


def _doubts(run: PlottedRun) -> str:
    shares, doubts = _column(run, "quadratic_share"), []
    if not _column(run, "converged").all():
        doubts.append("At hollow points the eigenvectors did not converge.")
    if ((shares > 1) | (shares < 0)).any():
        doubts.append(
            "A share of ½ΔᵀHΔ above 1 means negative curvature in other directions; so does one "
            "below 0, which is not drawn."
        )
    return " ".join(doubts)
