"""Groups' accuracy as training goes on, by task and by gradient passes."""

import numpy as np

from labcore import registry
from labcore.comparison.curves import CurvePoint, accuracy_curve
from labcore.comparison.groups import Group
from labcore.figures.description import Axis, Band, Cell, Figure, Line, Mark, Panel
from labcore.figures.palette import RUN_COLOURS
from labcore.figures.parts.groups import (
    Look,
    SplitOptions,
    group_notes,
    looks,
    means,
    require_results,
    seed_counts,
)
from labcore.figures.plotted_run import numbers
from labcore.figures.recipe import of_groups
from labcore.figures.scales import Array, task_ticks
from labcore.settings import setting

_MOST_MARKERS = 12


class CurveOptions(SplitOptions):
    within_tasks: bool = setting(
        False, "Also draw the evaluations between the ends of tasks, as a single task always does."
    )
    passes: bool = setting(True, "Add the panel against gradient passes.", label="Against passes")


@registry.register(
    "figure",
    "compare-curves",
    label="Accuracy over seeds",
    description="Each group's accuracy with its interval, by task and by gradient passes.",
    settings=CurveOptions,
    order=90,
)
@of_groups
def compare_curves(groups: list[Group], options: CurveOptions) -> Figure:
    require_results(groups, options.split)
    curves = {group: curve for group in groups if (curve := accuracy_curve(group, options.split))}
    last = round(max((curve[-1].tasks for curve in curves.values()), default=1))
    within = options.within_tasks or last == 1
    if not within:
        curves = {g: [p for p in curve if p.tasks.is_integer()] for g, curve in curves.items()}
    banded = len(curves) <= len(RUN_COLOURS)
    by_task: list[Mark] = []
    by_passes: list[Mark] = []
    for group, look in looks(groups).items():
        if curve := curves.get(group, []):
            by_task += _marks(group, numbers([p.tasks for p in curve]), curve, look, banded)
            passes = numbers([point.gradient_passes for point in curve])
            if np.isfinite(passes).all():
                by_passes += _marks(group, passes, curve, look, banded)
    unlogged = any(p.gradient_passes is None for curve in curves.values() for p in curve)

    y = Axis(f"{options.split.capitalize()} accuracy on the tasks seen (%)", share="accuracy")
    columns = 2 if options.passes and by_passes else 1
    x = Axis("Tasks trained", "tasks", ticks=task_ticks(1, last) if last > 1 else None)
    panels = (
        Panel(tuple(by_task), x, y, cell=Cell(0, 0, columns)),
        Panel(
            tuple(by_passes),
            Axis("Gradient passes", "gradient_passes"),
            Axis(share="accuracy"),
            cell=Cell(0, 1, 2),
        ),
    )
    compute = (
        " Equal gradient passes are equal compute in steps. A cheaper group has seen more "
        "tasks by then, so for a like-for-like test give it more epochs."
    )
    return Figure(
        title="Accuracy over seeds",
        caption="Bands that overlap can still hide a difference, which pairing by seed shows."
        + compute * (columns == 2),
        panels=panels[:columns],
        row_heights=(300,),
        notes=group_notes(
            groups,
            options,
            seed_counts([curve[-1].accuracy for curve in curves.values() if curve]),
            "Bands are left out for this many groups." * (not banded),
            "Some runs did not log their gradient passes." * (options.passes and unlogged),
        ),
    )


def _marks(group: Group, x: Array, curve: list[CurvePoint], look: Look, banded: bool) -> list[Mark]:
    scores = [point.accuracy for point in curve]
    low, high = numbers([s.low for s in scores]), numbers([s.high for s in scores])
    line = Line(
        x=x,
        y=means(scores),
        markers=len(x) <= _MOST_MARKERS,
        quantity="accuracy",
        details={"group": group.label, "seeds": scores[0].count, "low": low, "high": high},
        **look,
    )
    if not banded or scores[0].count == 1:
        return [line]
    return [Band(x=x, low=low.clip(0, 100), high=high.clip(0, 100), opacity=0.14, **look), line]
