"""The path of training on a plane: its principal plane, or that through three checkpoints."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from labcore.figures.description import (
    FEW_RUNS,
    FULL_WIDTH,
    HALF_WIDTH,
    Axis,
    Boundaries,
    Cell,
    Contours,
    Figure,
    Line,
    Mark,
    Panel,
    Points,
    Region,
)
from labcore.figures.palette import NEUTRAL, blend, task_colour
from labcore.figures.parts.axes import holes, rule_step, stacked_cells, task_label
from labcore.figures.parts.notes import (
    for_each,
    holes_note,
    range_finding,
    run_notes,
    subscripted,
    what_was_measured,
)
from labcore.figures.plotted_run import (
    MEASURE_LABELS,
    AnalysedRun,
    Details,
    Measure,
    heights,
    numbers,
)
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import Array, ColourScale, finite_range, value_text
from labcore.settings import Choice, setting
from labcore.store.schema.analyses import ForgettingMapResult, PathPlane, TrajectoryResult

# Quiet, so that the tasks' colours stand out on it. Light is good.
_SLATE = ("#F4F7FA", "#B4C3D1", "#6F869C", "#34485C")
# Heights of the plane and of the two rows of curves, by the number of columns.
_PATH_HEIGHTS = {2: (370, 110, 70), 3: (225, 95, 60)}
# Heights of a map and of the curves below it, by the number of columns.
_MAP_HEIGHTS = {1: (464, 120), 2: (420, 120), 3: (258, 95)}
# Without the orange of the tasks' own colours, whose translucent fill is brown on a dark page.
_REGION_RAMP = ("#2FA8FF", "#7C4DFF", "#FF4F9A")
_SHARED_COLOUR = "#00C896"
_FINE_POINTS = 140
Cost = TypeVar("Cost", float, Array)


class TrajectoryOptions(Choice):
    measure: Measure = setting("loss", "What the shading of the plane shows.")
    log: bool = setting(True, "Shade the loss on a logarithmic scale.", label="Log scale")


@of_analysis(
    "trajectory",
    kind="trajectory",
    command="surface --plane trajectory",
    variant_of="surface",
    label="Training path",
    description="The path of the weights on its principal plane, with the loss there.",
    settings=TrajectoryOptions,
    order=60,
)
def trajectory(runs: list[AnalysedRun[TrajectoryResult]], options: TrajectoryOptions) -> Figure:
    measure = options.measure
    if measure == "loss":
        low, high = finite_range(numbers(run.result.losses) for run in runs)
        scale = ColourScale("Loss", low, high, options.log and low > 0, _SLATE)
    else:
        scale = ColourScale(MEASURE_LABELS[measure], 0, 100, colours=_SLATE[::-1])
    alone = len(runs) == 1
    beside = [Cell(0, 0, 2, row_span=2), Cell(0, 1, 2), Cell(1, 1, 2)]
    places = [beside] if alone else stacked_cells(len(runs), 3)
    tasks = max(run.task_count for run in runs)
    unit = " of the variance" * (len(runs) <= FEW_RUNS)  # else the finding alone says so
    panels = []
    for run, (plane, values, distances) in zip(runs, places, strict=True):
        panels.append(_plane(run, measure, scale, tasks, plane, unit))
        panels += _checks(run, measure, values, distances, alone)
    return Figure(
        title="Training path",
        caption="The path of the weights, coloured by task, on the plane that holds most of its "
        f"variance; the shading is the {measure} over all the tasks seen. The path does not lie "
        f"in the plane: where its true {measure} differs from the plane's, or its distance "
        "from the plane is large, the shading is not what training met.",
        panels=panels,
        heights=(230, 130) if alone else _PATH_HEIGHTS[places[0][0].columns],
        finding=range_finding(
            "The share of the path's variance that lies in the plane",
            runs,
            lambda run: 100 * numbers(run.result.explained).sum(),
            "%",
        ),
        cautions=run_notes(runs, _path_warnings),
        notes=run_notes(runs, what_was_measured),
    )


def _plane(
    run: AnalysedRun[TrajectoryResult],
    measure: Measure,
    scale: ColourScale,
    tasks: int,
    cell: Cell,
    unit: str,
) -> Panel:
    result = run.result
    x, y = numbers(result.x), numbers(result.y)
    values = heights(measure, result.losses, result.accuracies)
    shading = Contours(
        x=x, y=y, values=values, scale=scale, quantity=measure, run=run.style, details=run.details()
    )
    marks = [shading, *holes(x, y, numbers(result.losses))]
    path_x, path_y, task_of = map(numbers, (result.path.x, result.path.y, result.path.task))
    trained = sorted(set(result.path.task) - {0})
    few = rule_step(len(trained)) == 1
    ends = [Points(x=path_x[:1], y=path_y[:1], names=("start",), colour=NEUTRAL)]
    for task in trained:
        rows = np.flatnonzero(task_of == task)
        stretch, end = slice(max(rows[0] - 1, 0), rows[-1] + 1), rows[-1:]
        colour, label = task_colour(task, tasks), task_label(task, trained)
        marks.append(
            Line(x=path_x[stretch], y=path_y[stretch], markers=few, colour=colour, label=label)
        )
        if few or (label and task != trained[0]):  # which would cover "start"
            names = (str(task) if label else "",)
            ends.append(Points(x=path_x[end], y=path_y[end], names=names, colour=colour))
    first, second = (
        Axis(f"PC {rank}: {share:.0%}{unit}", column, limits=finite_range([axis]))
        for rank, share, column, axis in zip(
            (1, 2), numbers(result.explained), "xy", (x, y), strict=True
        )
    )
    title = run.style.label
    return Panel((*marks, *ends), first, second, title=title, cell=cell, equal_aspect=True)


def _checks(
    run: AnalysedRun[TrajectoryResult], measure: Measure, upper: Cell, lower: Cell, alone: bool
) -> list[Panel]:
    path, rules = run.result.path, _checkpoint_rules(run)
    details = _path_details(run) | {"x": numbers(path.x), "y": numbers(path.y)}
    curve = partial(Line, x=numbers(path.step), width=1.6, run=run.style, details=details)
    true = curve(
        y=heights(measure, path.losses, path.accuracies),
        quantity=f"true {measure}",
        label=f"True {measure}",
        markers=True,
    )
    projected = curve(
        y=heights(measure, path.plane_losses, path.plane_accuracies),
        quantity=f"{measure} on the plane",
        label="On the plane",
        colour=NEUTRAL,
        dash="dash",
    )
    distance = curve(y=numbers(path.distance), quantity="distance from the plane", markers=True)
    labelled, share = alone or upper.column == 0, f"step of {run.style.id}"
    step = Axis("Step", "step", share=share)
    height = Axis(MEASURE_LABELS[measure] if labelled else "", share="true")
    away = Axis("Distance" if labelled else "", share="distance")
    return [
        Panel(
            (rules, projected, true), replace(step, label="", numbered=False), height, cell=upper
        ),
        Panel((rules, distance), step, away, cell=lower),
    ]


class MapOptions(Choice):
    measure: Measure = setting(
        "loss", "Whether a task's region is where its loss is low or where its accuracy is high."
    )
    loss_level: float = setting(
        1.0, "A task's region is where its loss is below this, in every run.", gt=0, le=1e6
    )
    accuracy_level: float = setting(
        60.0,
        "With accuracy as the measure, a task's region is where it is above this percentage.",
        gt=0,
        lt=100,
    )
    contours: int = setting(
        1,
        "Contours for each task. Each further one halves the loss, or the share of mistakes.",
        ge=1,
        le=6,
    )

    @property
    def level(self) -> float:
        return self.loss_level if self.measure == "loss" else self.accuracy_level

    @property
    def cost_name(self) -> str:
        return "loss" if self.measure == "loss" else "error rate"

    def cost(self, value: Cost) -> Cost:
        """Low is good: the loss, or the error rate."""
        return value if self.measure == "loss" else 100 - value

    def holds(self, value: float) -> bool:
        return bool(self.cost(value) < self.cost(self.level))


@of_analysis(
    "forgetting-map",
    kind="tasks",
    command="surface --plane tasks",
    variant_of="surface",
    label="Forgetting map",
    description="Where each of three tasks has low loss, and the path that training took.",
    settings=MapOptions,
    order=15,
)
def forgetting_map(runs: list[AnalysedRun[ForgettingMapResult]], options: MapOptions) -> Figure:
    shown = sorted({task for run in runs for task in run.result.through} - {0})
    colours = {
        task: blend(_REGION_RAMP, n / max(len(shown) - 1, 1)) for n, task in enumerate(shown)
    }
    places = stacked_cells(len(runs), 2)
    panels = []
    for run, (upper, lower) in zip(runs, places, strict=True):
        panels += [_map(run, options, colours, upper), _curves(run, options, colours, lower)]
    rule = f"loss is below {options.level:g}"
    if options.measure == "accuracy":
        rule = f"accuracy is above {options.level:g}%"
    key = f"A task's region is where its {rule}. θ with a number is the weights after that task."
    if options.contours > 1:
        key += f" Each inner contour halves the {options.cost_name}."
    notes = run_notes(runs, lambda run: _verdict(run, options), what_was_measured)
    kept = for_each(runs, lambda run: _tasks_kept(run, options))
    return Figure(
        title="Forgetting map",
        caption="A slice of weight space through three checkpoints. Each colour is where one "
        f"task's {rule}, and green is where that holds for all of them. A path of training that "
        "leaves a colour forgets that task; one that ends in the green keeps them all. The "
        "checkpoints lie on the slice and the rest of the path is projected, so the curves below "
        f"give each task's true {options.measure} along it. Each run has its own slice; both axes "
        "are distances between weights.",
        panels=panels,
        heights=_MAP_HEIGHTS[places[0][0].columns],
        finding=f"At the end of the path, the {rule} on {kept}.",
        cautions=run_notes(runs, _path_warnings),
        notes=(key, *notes),
        width=HALF_WIDTH if len(runs) == 1 else FULL_WIDTH,
    )


def _map(
    run: AnalysedRun[ForgettingMapResult], options: MapOptions, colours: dict[int, str], cell: Cell
) -> Panel:
    result, corners = run.result, run.result.through
    x, y, tasks = map(numbers, (result.path.x, result.path.y, result.path.task))
    grid_x, grid_y = numbers(result.x), numbers(result.y)
    details = _path_details(run) | {"y": y, "value": numbers(result.path.distance)}
    path = Line(x=x, y=y, markers=True, width=1.8, label="Training path")
    marks: list[Mark] = [
        *_regions(run, options, colours),
        *holes(grid_x, grid_y, numbers(result.losses)),
        replace(path, quantity="distance from the plane", run=run.style, details=details),
    ]
    for task in corners:
        row = np.flatnonzero(tasks == task)[-1:]
        colour = colours[task] if task else NEUTRAL
        marks.append(Points(x=x[row], y=y[row], names=(_theta(task),), colour=colour))
    along = f"Along {_theta(corners[1])} − {_theta(corners[0])}"
    across = "At right angles to it" if cell.column == 0 else ""
    x_limits, y_limits = finite_range([grid_x]), finite_range([grid_y])
    return Panel(
        marks,
        Axis(along, "x", limits=x_limits),
        Axis(across, "y", limits=y_limits),
        title=run.style.label,
        cell=cell,
        equal_aspect=True,
    )


def _regions(
    run: AnalysedRun[ForgettingMapResult], options: MapOptions, colours: dict[int, str]
) -> list[Region]:
    x, y, level = numbers(run.result.x), numbers(run.result.y), options.cost(options.level)
    regions = [
        Region(
            x=x,
            y=y,
            values=options.cost(heights(options.measure, entry.losses, entry.accuracies)),
            levels=tuple(level / 2**ring for ring in range(options.contours)),
            quantity=options.cost_name,
            run=run.style,
            label=f"Task {entry.task}",
            colour=colours[entry.task],
            details=run.details(task=entry.task),
        )
        for entry in run.result.tasks
    ]
    if len(regions) < 2:
        return regions
    # On a finer grid, or the corners where two outlines cross would be cut off.
    worst = np.max([_finer(_finer(region.values).T).T for region in regions], axis=0)
    shared = Region(
        x=_finer(x),
        y=_finer(y),
        values=worst,
        levels=(level,),
        label="All of them at once",
        colour=_SHARED_COLOUR,
    )
    return [*regions, shared, replace(shared)]  # twice, to show through three other fills


def _finer(values: Array) -> Array:
    """Linearly interpolated along the first axis."""
    parts = max(1, _FINE_POINTS // len(values))
    steps = np.linspace(values[:-1], values[1:], parts, endpoint=False, axis=1)
    return np.concatenate([steps.reshape(-1, *values.shape[1:]), values[-1:]])


def _curves(
    run: AnalysedRun[ForgettingMapResult], options: MapOptions, colours: dict[int, str], cell: Cell
) -> Panel:
    steps, measure = numbers(run.result.path.step), options.measure
    marks: list[Mark] = [
        _checkpoint_rules(run),
        Line(x=steps[[0, -1]], y=np.full(2, options.level), colour=NEUTRAL, dash="dot", width=1),
    ]
    marks += [
        Line(
            x=steps,
            y=heights(measure, entry.path_losses, entry.path_accuracies),
            markers=True,
            quantity=f"true {measure}",
            run=run.style,
            label=f"Task {entry.task}",
            colour=colours[entry.task],
            details=_path_details(run) | {"task": entry.task},
        )
        for entry in run.result.tasks
    ]
    label = f"True {MEASURE_LABELS[measure].lower()}" if cell.column == 0 else ""
    return Panel(marks, Axis("Step", "step"), Axis(label, share="true"), cell=cell)


def _at_end(run: AnalysedRun[ForgettingMapResult], options: MapOptions) -> dict[int, float]:
    """Each task's true loss or accuracy at the last checkpoint."""
    return {
        entry.task: heights(options.measure, entry.path_losses, entry.path_accuracies)[-1]
        for entry in run.result.tasks
    }


def _tasks_kept(run: AnalysedRun[ForgettingMapResult], options: MapOptions) -> str:
    inside = [options.holds(value) for value in _at_end(run, options).values()]
    return f"{sum(inside)} of {len(inside)} task{'s' * (len(inside) > 1)}"


def _verdict(run: AnalysedRun[ForgettingMapResult], options: MapOptions) -> str:
    parts = [
        f"{value_text(value) or 'not finite'} on task {task} "
        f"({'inside' if options.holds(value) else 'outside'})"
        for task, value in _at_end(run, options).items()
    ]
    last = _theta(run.result.through[-1])
    return f"{MEASURE_LABELS[options.measure]} at {last}: {', '.join(parts)}."


def _theta(task: int) -> str:
    return subscripted("θ", task)


def _checkpoint_rules(run: AnalysedRun[PathPlane]) -> Boundaries:
    path = run.result.path
    steps, tasks = (numbers(column)[path.checkpoint][1:-1] for column in (path.step, path.task))
    every = rule_step(len(steps) + 1)
    return Boundaries(x=tuple(steps[tasks % every == 0]), every=every)


def _path_details(run: AnalysedRun[PathPlane]) -> Details:
    """CSV columns for a mark with a value at each point of the path."""
    path = run.result.path
    return run.details(step=numbers(path.step), training_task=numbers(path.task))


def _path_warnings(run: AnalysedRun[PathPlane]) -> Iterator[str]:
    yield holes_note(numbers(run.result.losses))
    if skipped := run.result.skipped_snapshots:
        yield f"Snapshots left out as damaged or of another shape: {skipped}."
    if all(run.result.path.checkpoint):
        yield (
            "The run has no snapshots from within these tasks (see train.snapshots), so the path "
            "only joins the checkpoints."
        )
