"""What each group paid: gradient passes, time, parameters and stored bytes."""

from labcore import registry
from labcore.comparison.groups import Group
from labcore.comparison.metrics import COSTS, METRICS
from labcore.figures.description import Axis, Bars, Cell, Figure, Panel
from labcore.figures.parts.axes import grid
from labcore.figures.parts.groups import (
    GroupOptions,
    errors,
    group_notes,
    looks,
    means,
    require_results,
    seed_counts,
)
from labcore.figures.plotted_run import numbers
from labcore.figures.recipe import of_groups


@registry.register(
    "figure",
    "compare-cost",
    label="Cost over seeds",
    description="Each group's gradient passes, time in steps, parameters and stored bytes.",
    settings=GroupOptions,
    order=93,
)
@of_groups
def compare_cost(groups: list[Group], options: GroupOptions) -> Figure:
    require_results(groups)
    cells = grid(len(COSTS), 4 if len(groups) <= 5 else 2 if len(groups) <= 30 else 1)
    return Figure(
        title="Cost",
        caption="Passes and time are of the steps alone, without evaluations, probes or a method's "
        "work between tasks. Time is by the wall clock, so runs that shared a machine slowed each "
        "other. Stored is what a method holds beside the network after the last task.",
        panels=tuple(_panel(groups, key, cell) for key, cell in zip(COSTS, cells, strict=True)),
        row_heights=(190,) * (cells[-1].row + 1),
        notes=group_notes(groups, options, seed_counts([g.estimate(COSTS[0]) for g in groups])),
    )


def _panel(groups: list[Group], key: str, cell: Cell) -> Panel:
    found = {group: each for group in groups if (each := group.estimate(key))}
    look = looks(groups)
    bars = tuple(
        Bars(
            x=numbers([0]),
            y=means([each]),
            error=errors([each]),
            quantity=key,
            details={"group": group.label, "seeds": each.count},
            **look[group],
        )
        for group, each in found.items()
    )
    top = max((each.high or each.mean for each in found.values()), default=0)
    x = Axis(limits=(-0.5, 0.5), ticks=(), numbered=False)
    return Panel(bars, x, Axis(limits=(0, 1.15 * top or 1)), title=METRICS[key].heading, cell=cell)
