"""The training path on its principal plane, with what the plane leaves out."""

import numpy as np

from labcore import registry
from labcore.figures.description import (
    Axis,
    Boundaries,
    Cell,
    Contours,
    Figure,
    Line,
    Mark,
    Panel,
    Points,
)
from labcore.figures.palette import task_colour
from labcore.figures.parts.notes import measured_on
from labcore.figures.path_parts import (
    KEYS,
    LABELS,
    NEUTRAL,
    Measure,
    holes,
    on_path,
    path_details,
    plane_notes,
    stacked_cells,
    stored,
)
from labcore.figures.plotted_run import PlottedRun
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import ColourScale, finite_range
from labcore.settings import Choice, setting

# Quiet, so that the tasks' colours stand out on it. Light is good.
_SLATE = ("#F4F7FA", "#B4C3D1", "#6F869C", "#34485C")
_MOST_NAMED_TASKS = 10
# Heights of the plane and of the two rows of curves, by the number of columns.
_HEIGHTS = {2: (370, 110, 70), 3: (225, 95, 60)}


class TrajectoryOptions(Choice):
    measure: Measure = setting("loss", "What the shading of the plane shows.")
    log: bool = setting(True, "Shade the loss on a logarithmic scale.", label="Log scale")


@registry.register(
    "figure",
    "trajectory",
    label="Training path",
    description="The path of the weights on its principal plane, with the loss there.",
    settings=TrajectoryOptions,
    order=60,
)
@of_analysis("trajectory", "surface --plane trajectory", variant_of="surface")
def trajectory(runs: list[PlottedRun], options: TrajectoryOptions) -> Figure:
    measure = options.measure
    if measure == "loss":
        low, high = finite_range(stored(run, "losses") for run in runs)
        scale = ColourScale("Loss", low, high, options.log and low > 0, _SLATE)
    else:
        scale = ColourScale(LABELS[measure], 0, 100, colours=_SLATE[::-1])
    if len(runs) == 1:
        places = [[Cell(0, 0, 2, row_span=2), Cell(0, 1, 2), Cell(1, 1, 2)]]
        heights: tuple[int, ...] = (230, 130)
    else:
        places = stacked_cells(len(runs), 3)
        heights = _HEIGHTS[places[0][0].columns] * (places[-1][0].row // 3 + 1)
    tasks = max(run.task_count for run in runs)
    panels = []
    for run, (plane, values, distances) in zip(runs, places, strict=True):
        panels.append(_plane(run, measure, scale, tasks, plane))
        panels += _checks(run, measure, values, distances, len(runs) == 1)
    return Figure(
        title="Training path",
        caption="The path of the weights, coloured by task, on the plane that holds most of its "
        f"variance; the shading is the {measure} over all the tasks seen. The path does not lie "
        f"in the plane: where its true {measure} differs from the plane's, or its distance "
        "from the plane is large, the shading is not what training met.",
        panels=tuple(panels),
        row_heights=heights,
        notes=plane_notes(runs),
    )


def _plane(run: PlottedRun, measure: Measure, scale: ColourScale, tasks: int, cell: Cell) -> Panel:
    x, y, values = (stored(run, name) for name in ("x", "y", KEYS[measure]))
    details = {"measured_on": measured_on(run.record)}
    marks: list[Mark] = [
        Contours(
            x=x,
            y=y,
            values=values,
            scale=scale,
            quantity=measure,
            run=run.style,
            details=details,
        ),
        *holes(run),
    ]
    path_x, path_y, task_of = (on_path(run, name) for name in ("x", "y", "task"))
    last = int(task_of[-1])
    ends = [Points(x=path_x[:1], y=path_y[:1], names=("start",), colour=NEUTRAL)]
    for task in range(1, last + 1):
        rows = np.flatnonzero(task_of == task)
        stretch, end = slice(rows[0] - 1, rows[-1] + 1), rows[-1:]
        colour, named = task_colour(task, tasks), last <= _MOST_NAMED_TASKS or task in (1, last)
        label = f"Task {task}" if named else ""
        marks.append(
            Line(x=path_x[stretch], y=path_y[stretch], markers=True, colour=colour, label=label)
        )
        names = (str(task) if named else "",)
        ends.append(Points(x=path_x[end], y=path_y[end], names=names, colour=colour))
    first, second = (
        Axis(f"PC {rank}: {share:.0%} of the variance", column, limits=finite_range([axis]))
        for rank, share, column, axis in zip(
            (1, 2), stored(run, "explained"), "xy", (x, y), strict=True
        )
    )
    title = run.style.label
    return Panel((*marks, *ends), first, second, title=title, cell=cell, equal_aspect=True)


def _checks(
    run: PlottedRun, measure: Measure, upper: Cell, lower: Cell, alone: bool
) -> list[Panel]:
    steps, key = on_path(run, "step"), KEYS[measure]
    details = path_details(run) | {name: on_path(run, name) for name in "xy"}
    rules = Boundaries(x=tuple(steps[on_path(run, "checkpoint") > 0][1:-1]))

    def curve(name: str, quantity: str, label: str = "", *, faint: bool = False) -> Line:
        return Line(
            x=steps,
            y=on_path(run, name),
            markers=not faint,
            width=1.6,
            quantity=quantity,
            run=run.style,
            label=label,
            colour=NEUTRAL if faint else None,
            dash="dash" if faint else "solid",
            details=details,
        )

    labelled, share = alone or upper.column == 0, f"step of {run.style.id}"
    true = curve(key, f"true {measure}", f"True {measure}")
    projected = curve(f"plane_{key}", f"{measure} on the plane", "On the plane", faint=True)
    return [
        Panel(
            (rules, projected, true),
            Axis("", "step", share=share, numbered=False),
            Axis(LABELS[measure] if labelled else "", share="true"),
            cell=upper,
        ),
        Panel(
            (rules, curve("distance", "distance from the plane")),
            Axis("Step", "step", share=share),
            Axis("Distance" if labelled else "", share="distance"),
            cell=lower,
        ),
    ]
