"""Each group's paired differences from a baseline."""

from labcore import registry
from labcore.comparison.differences import difference, direction, multiplicity_notes
from labcore.comparison.groups import Group, baseline_of
from labcore.comparison.metrics import CURVATURE, METRICS, Metric
from labcore.comparison.statistics import seed_differences
from labcore.errors import UserError
from labcore.figures.description import Axis, Cell, Figure, Line, Mark, Panel
from labcore.figures.palette import RUN_COLOURS
from labcore.figures.parts.axes import grid
from labcore.figures.parts.groups import (
    SplitOptions,
    errors,
    group_notes,
    looks,
    means,
    require_results,
    seed_counts,
)
from labcore.figures.plotted_run import numbers
from labcore.figures.recipe import of_groups
from labcore.figures.scales import task_ticks
from labcore.settings import setting

_SHOWN = ("last_accuracy", "average_accuracy", "forgetting", *CURVATURE)


class DifferenceOptions(SplitOptions):
    baseline: int = setting(
        0,
        "The baseline's number among the groups. 0: the first with a plain step, or the first.",
        ge=0,
        le=10_000,
    )


@registry.register(
    "figure",
    "compare-differences",
    label="Paired differences",
    description="Each group less the baseline, seed by seed, with the interval of the mean.",
    settings=DifferenceOptions,
    order=91,
)
@of_groups
def compare_differences(groups: list[Group], options: DifferenceOptions) -> Figure:
    require_results(groups, options.split)
    baseline, split = baseline_of(groups, options.baseline), options.split
    others = [group for group in groups if group is not baseline]
    found = {key: [difference(g, baseline, key, split) for g in others] for key in _SHOWN}
    shown = [METRICS[key] for key in found if any(found[key])]
    if not shown:
        raise UserError(
            "Paired differences need two groups that have finished the same seed. Add runs that "
            "differ in a key other than the seed."
        )
    cells = grid(len(shown), 5 if len(others) <= 4 else 3 if len(others) <= 20 else 1)
    every = [each for estimates in found.values() for each in estimates]
    return Figure(
        title=f"Paired differences from {baseline.label}",
        caption="An interval that crosses the dotted line is no detectable difference. The faint "
        "dots beside it are the seeds.",
        panels=tuple(
            _panel(groups, baseline, metric, split, cell)
            for metric, cell in zip(shown, cells, strict=True)
        ),
        row_heights=(220,) * (cells[-1].row + 1),
        notes=group_notes(
            groups,
            options,
            f"The baseline is {baseline.label}. Scores are on {split} data. {seed_counts(every)}",
            *multiplicity_notes(every),
        ),
    )


def _panel(groups: list[Group], baseline: Group, metric: Metric, split: str, cell: Cell) -> Panel:
    # With many groups, a group stands at its number, which the legend gives.
    numbered = len(groups) > len(RUN_COLOURS)
    placed = [group for group in groups if numbered or group is not baseline]
    ends = (0.4, len(placed) + 0.6)
    marks: list[Mark] = [Line(x=numbers(ends), y=numbers([0, 0]), width=1, dash="dot")]
    look = looks(groups)
    for place, group in enumerate(placed, start=1):
        found = difference(group, baseline, metric.key, split)
        if group is baseline or found is None:
            continue
        seeds = seed_differences(*(g.by_seed(metric.key, split) for g in (group, baseline)))
        details = {"group": group.label, "baseline": baseline.label}
        marks += [
            Line(
                x=numbers([place + 0.18] * len(seeds)),
                y=numbers(list(seeds.values())),
                width=0,
                opacity=0.45,
                markers=True,
                quantity=f"{metric.key}_seed_difference",
                details=details | {"seed": numbers(list(seeds))},
                **look[group],
            ),
            Line(
                x=numbers([place]),
                y=means([found]),
                error=errors([found]),
                markers=True,
                quantity=f"{metric.key}_difference",
                details=details | {"seeds": found.count, "verdict": direction(found)},
                **look[group],
            ),
        ]
    x = Axis(limits=ends, ticks=task_ticks(1, len(placed)) if numbered else (), numbered=numbered)
    y = Axis("Difference" if cell.column == 0 else "")
    return Panel(tuple(marks), x, y, title=metric.label, cell=cell)
