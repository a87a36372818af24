"""DUCT's two consolidations: the task vectors that it merges, and its transport plans."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from labcore.figures.description import Axis, Bars, Cell, Figure, Line, Mark, Panel
from labcore.figures.palette import shorten
from labcore.figures.parts.axes import grid, heat_map, task_axis
from labcore.figures.parts.notes import divergence_notes, run_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.scales import ColourScale, finite_range
from labcore.store.schema.base import Count, Number, Stored, require_same_length

_SHARE = ColourScale("Share (%)", 0, 100)
_PLANS_IN_A_ROW = 3
_MOST_BARS = 40


class _MergeReport(Stored):
    """The first domain's has no similarity, and no plan."""

    task_vector: Number
    merged_vector: Number
    similarity: Number = None
    same_class: list[Number] | None = None
    """For each old domain, the share of its plan's mass on the diagonal."""


class _PlanReport(_MergeReport):
    plan: Annotated[list[list[Number]], Field(min_length=1)]
    """By new class and old class."""
    plan_to: Count

    @model_validator(mode="after")
    def _is_square(self) -> Self:
        require_same_length(self.plan, *self.plan)
        return self


@of_training(
    "consolidation",
    label="DUCT's consolidation",
    description="Each domain's task vector, and the plans that carry its classifier to the others.",
    order=46,
    applies=lambda run: bool(run.reports(_MergeReport)),
    needs="task vectors",
    hint="The method 'duct' has one once its first task has ended.",
    instrument=True,
)
def consolidation(runs: list[PlottedRun]) -> Figure:
    tasks = max(2, *(run.task_count for run in runs))
    x = task_axis("Domain", "domain", 1, tasks)
    crowded = tasks * len(runs) > _MOST_BARS
    by_run = (_domain_marks(run, crowded) for run in runs)
    bars, merged, carried, similarities = zip(*by_run, strict=True)
    _, longest = finite_range([np.zeros(1), *(mark.y for mark in (*bars, *merged))])
    length, percent = Axis("Length", limits=(0, 1.08 * longest)), Axis("%", limits=(0, 105))
    parts: list[tuple[str, Sequence[Mark], Axis]] = [
        ("Task vector ‖φₜ − φ₀‖", bars, length),
        ("Merged ‖φ − φ₀‖", merged, length),
        ("Carried to the same class", [line for line in carried if len(line.x)], percent),
    ]
    if similar := [line for line in similarities if len(line.x)]:
        parts.append(("Similarity", similar, percent))
    panels = [
        Panel(marks, x, y, title=title, cell=cell)
        for (title, marks, y), cell in zip(parts, grid(len(parts), 4), strict=True)
    ]
    planned = [run for run in runs if run.reports(_PlanReport)]
    cells = grid(len(planned), _PLANS_IN_A_ROW, first_row=1) if planned else []
    panels += map(_plan, planned, cells)
    return Figure(
        title="DUCT's consolidation",
        caption="Each domain is tuned from φ₀, and a share of its task vector joins the merged "
        "backbone. A plan then sends the new domain's class vectors to an old domain's classes; "
        "the line is the mean over the old domains, and the map is the latest domain's most mixed "
        "plan. Mass off the diagonal teaches an old class another class's vector.",
        panels=panels,
        heights=(180, *[260] * len({cell.row for cell in cells})),
        notes=run_notes(runs, _class_key) + divergence_notes(runs),
        tile=[[panel] for panel in panels[:2]],
    )


def _domain_marks(run: PlottedRun, crowded: bool) -> tuple[Bars | Line, Line, Line, Line]:
    """The run's mark in each of the upper panels."""
    reports = run.reports(_MergeReport)

    def line(quantity: str, values: Mapping[int, Number], factor: float = 1) -> Line:
        x, y = numbers(list(values)), factor * numbers(list(values.values()))
        return Line(x=x, y=y, markers=True, quantity=quantity, **run.look)

    lengths = numbers([report.task_vector for report in reports.values()])
    merged = {task: report.merged_vector for task, report in reports.items()}
    carried = {t: numbers(r.same_class).mean() for t, r in reports.items() if r.same_class}
    similar = {t: r.similarity for t, r in reports.items() if "similarity" in r.model_fields_set}
    kind = partial(Line, markers=True) if crowded else Bars
    return (
        kind(x=numbers(list(reports)), y=lengths, quantity="task_vector", **run.look),
        line("merged_vector", merged),
        line("same_class", carried, 100),
        line("similarity", similar, 100),
    )


def _class_key(run: PlottedRun) -> str:
    plans, tasks = run.reports(_PlanReport), run.folder.manifest.tasks
    if not (plans and tasks):
        return ""
    names = tasks[0].classes
    shown = names[: len(plans[max(plans)].plan)]
    listed = ", ".join(f"{place} {shorten(name, 20)}" for place, name in enumerate(shown, 1))
    return f"Classes: {listed}." + " The others are not shown." * (len(shown) < len(names))


def _plan(run: PlottedRun, cell: Cell) -> Panel:
    *_, (task, report) = run.reports(_PlanReport).items()
    shares = 100 * numbers(report.plan)
    new, old = f"Class in domain {task}", f"Class in domain {report.plan_to}"
    return Panel(
        [heat_map(shares.T, _SHARE, "plan", decimals=0, run=run.style)],
        task_axis(old, "old_class", 1, len(shares)),
        task_axis(new, "new_class", 1, len(shares), downward=True),
        title=run.style.label,
        cell=cell,
    )
