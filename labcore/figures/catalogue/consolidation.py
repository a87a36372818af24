"""DUCT's two consolidations: the task vectors that it merges, and its transport plans."""

from typing import Any

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Bars, Cell, Figure, HeatMap, Line, Panel
from labcore.figures.palette import shorten
from labcore.figures.parts.axes import grid, task_axis
from labcore.figures.parts.notes import divergence_notes, run_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.scales import ColourScale, finite_range

_SHARE = ColourScale("Share (%)", 0, 100)
_PLANS_IN_A_ROW = 3


def _reports(run: PlottedRun) -> dict[int, dict[str, Any]]:
    ends = {end["task"]: end.get("method") or {} for end in run.history.events("task_end")}
    return {task: report for task, report in ends.items() if "task_vector" in report}


@registry.register(
    "figure",
    "consolidation",
    label="DUCT's consolidation",
    description="Each domain's task vector, and the plans that carry its classifier to the others.",
    order=46,
)
@of_training(
    lambda run: bool(_reports(run)),
    needs="task vectors",
    hint="The method 'duct' has one once its first task has ended.",
)
def consolidation(runs: list[PlottedRun]) -> Figure:
    tasks = max(2, *(run.task_count for run in runs))
    x = task_axis("Domain", "domain", 1, tasks)
    bars = [Bars(**_by_domain(run, "task_vector")) for run in runs]
    merged = [Line(**_by_domain(run, "merged_vector"), markers=True) for run in runs]
    length = Axis("Length", limits=(0, 1.08 * _top([*bars, *merged])))
    percent = Axis("%", limits=(0, 105))
    parts: list[tuple[str, list[Any], Axis]] = [
        ("Task vector ‖φₜ − φ₀‖", bars, length),
        ("Merged ‖φ − φ₀‖", merged, length),
        ("Carried to the same class", _lines(runs, "same_class"), percent),
    ]
    if similarities := _lines(runs, "similarity"):
        parts.append(("Similarity", similarities, percent))
    panels = [
        Panel(tuple(marks), x, y, title=title, cell=cell)
        for (title, marks, y), cell in zip(parts, grid(len(parts), 4), strict=True)
    ]
    planned = [run for run in runs if _latest(run).get("plan")]
    cells = grid(len(planned), _PLANS_IN_A_ROW, first_row=1) if planned else []
    panels += map(_plan, planned, cells)
    keys = [(run, _class_key(run)) for run in planned]
    return Figure(
        title="DUCT's consolidation",
        caption="Each domain is tuned from φ₀, and a share of its task vector joins the merged "
        "backbone. A plan then sends the new domain's class vectors to an old domain's classes; "
        "the line is the mean over the old domains, and the map is the latest domain's most mixed "
        "plan. Mass off the diagonal teaches an old class another class's vector.",
        panels=tuple(panels),
        row_heights=(180, *[260] * len({cell.row for cell in cells})),
        notes=(*run_notes(keys, len(runs)), *divergence_notes(runs)),
    )


def _top(marks: list[Bars | Line]) -> float:
    return finite_range([np.zeros(1), *(mark.y for mark in marks)])[1]


def _by_domain(run: PlottedRun, key: str, factor: float = 1) -> dict[str, Any]:
    """A mark's arguments. A report's list stands for its mean."""
    own = {task: numbers(report[key]) for task, report in _reports(run).items() if key in report}
    y = factor * numbers([values.mean() for values in own.values()])
    return {"x": numbers(list(own)), "y": y, "quantity": key, **run.look}


def _lines(runs: list[PlottedRun], key: str) -> list[Line]:
    lines = (Line(**_by_domain(run, key, 100), markers=True) for run in runs)
    return [line for line in lines if len(line.x)]


def _latest(run: PlottedRun) -> dict[str, Any]:
    task, report = max(_reports(run).items())
    return report | {"task": task}


def _class_key(run: PlottedRun) -> str:
    names = run.folder.manifest["tasks"][0]["classes"]
    shown = names[: len(_latest(run)["plan"])]
    listed = ", ".join(f"{number} {shorten(name, 20)}" for number, name in enumerate(shown, 1))
    return f"Classes: {listed}." + " The others are not shown." * (len(shown) < len(names))


def _plan(run: PlottedRun, cell: Cell) -> Panel:
    report = _latest(run)
    shares = 100 * numbers(report["plan"])
    classes = np.arange(1.0, len(shares) + 1)
    new, old = f"Class in domain {report['task']}", f"Class in domain {report['plan_to']}"
    heat_map = HeatMap(
        x=classes,
        y=classes,
        values=shares.T,
        scale=_SHARE,
        decimals=0,
        quantity="plan",
        run=run.style,
    )
    return Panel(
        (heat_map,),
        task_axis(old, "old_class", 1, len(shares)),
        task_axis(new, "new_class", 1, len(shares), downward=True),
        title=run.style.label,
        cell=cell,
    )
