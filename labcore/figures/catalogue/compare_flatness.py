"""Whether flatter runs score higher: accuracy against λmax and against the trace."""

from typing import Literal

from labcore import registry
from labcore.comparison.cautions import curvature_cautions
from labcore.comparison.groups import Group
from labcore.comparison.metrics import CURVATURE, MEASUREMENT_TEXT, METRICS
from labcore.errors import UserError
from labcore.figures.description import Axis, Cell, Figure, Mark, Panel, Points
from labcore.figures.parts.groups import (
    SplitOptions,
    group_notes,
    looks,
    require_results,
    spans_decades,
)
from labcore.figures.plotted_run import numbers
from labcore.figures.recipe import of_groups
from labcore.settings import setting


class FlatnessOptions(SplitOptions):
    metric: Literal["last_accuracy", "average_accuracy", "forgetting"] = setting(
        "last_accuracy", "What to draw against the curvature."
    )


@registry.register(
    "figure",
    "compare-flatness",
    label="Accuracy against curvature",
    description="Each run's accuracy against its λmax and against its Hessian's trace.",
    settings=FlatnessOptions,
    order=92,
)
@of_groups
def compare_flatness(groups: list[Group], options: FlatnessOptions) -> Figure:
    require_results(groups, options.split)
    if not any(group.by_seed("lambda_max") for group in groups):
        run = next(run for group in groups for run in group.finished)
        raise UserError(
            "None of these runs has its curvature measured. Open them on the Compare page, or "
            f"run 'flatlab hessian {run.id}' and the same for the others."
        )
    return Figure(
        title=f"{METRICS[options.metric].label} against curvature",
        caption="A dot is a seed, and further left is flatter. A trend across groups does not show "
        "that flatness is its cause: an underfitted network is often flat too.",
        panels=tuple(_panel(groups, key, options, place) for place, key in enumerate(CURVATURE)),
        row_heights=(280,),
        notes=group_notes(
            groups,
            options,
            f"Scores are on {options.split} data. {MEASUREMENT_TEXT}",
            *curvature_cautions(groups),
        ),
    )


def _panel(groups: list[Group], key: str, options: FlatnessOptions, column: int) -> Panel:
    marks: list[Mark] = []
    for group, look in looks(groups).items():
        curvature, scores = group.by_seed(key), group.by_seed(options.metric, options.split)
        if seeds := [seed for seed in curvature if seed in scores]:
            marks.append(
                Points(
                    x=numbers([curvature[seed] for seed in seeds]),
                    y=numbers([scores[seed] for seed in seeds]),
                    quantity=options.metric,
                    details={"group": group.label, "seed": numbers(seeds)},
                    **look,
                )
            )
    log = spans_decades([value for group in groups for value in group.by_seed(key).values()])
    y = Axis("" if column else METRICS[options.metric].heading, share="score")
    return Panel(tuple(marks), Axis(METRICS[key].label, key, log=log), y, cell=Cell(0, column, 2))
