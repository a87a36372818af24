"""Each task's low-loss region on the plane through three checkpoints, and the path across them."""

from dataclasses import replace
from typing import Any

import numpy as np

from labcore import registry
from labcore.figures.description import (
    HALF_WIDTH,
    Axis,
    Boundaries,
    Cell,
    Figure,
    Line,
    Mark,
    Panel,
    Points,
    Region,
)
from labcore.figures.palette import task_colour
from labcore.figures.parts.notes import measured_on, run_notes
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
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import Array, finite_range, value_text
from labcore.settings import Choice, setting

_SHARED_COLOUR = "#00C896"
_FINE_POINTS = 140
# Heights of a map and of the curves below it, by the number of columns.
_HEIGHTS = {1: (464, 120), 2: (420, 120), 3: (258, 95)}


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

    def cost(self, value: Any) -> Any:
        """Low is good: the loss, or the error rate."""
        return value if self.measure == "loss" else 100 - value

    def holds(self, value: float) -> bool:
        return bool(self.cost(value) < self.cost(self.level))


@registry.register(
    "figure",
    "forgetting-map",
    label="Forgetting map",
    description="Where each of three tasks has low loss, and the path that training took.",
    settings=MapOptions,
    order=15,
)
@of_analysis("tasks", "surface --plane tasks", variant_of="surface")
def forgetting_map(runs: list[PlottedRun], options: MapOptions) -> Figure:
    # Spread over the whole ramp: in a long run, neighbouring tasks' own colours are nearly equal.
    shown = sorted({task for s in runs for task in s.record["result"]["through"]} - {0})
    colours = {task: task_colour(rank, len(shown)) for rank, task in enumerate(shown, 1)}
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
    verdicts = run_notes(((s, _verdict(s, options)) for s in runs), len(runs))
    return Figure(
        title="Forgetting map",
        caption="A slice of weight space through three checkpoints. Each colour is where one "
        f"task's {rule}, and green is where that holds for all of them. A path of training that "
        "leaves a colour forgets that task; one that ends in the green keeps them all. The "
        "checkpoints lie on the slice and the rest of the path is projected, so the curves below "
        f"give each task's true {options.measure} along it. Each run has its own slice; both axes "
        "are distances between weights.",
        panels=tuple(panels),
        row_heights=_HEIGHTS[places[0][0].columns] * (places[-1][0].row // 2 + 1),
        notes=(key, *verdicts, *plane_notes(runs)),
        **({"width": HALF_WIDTH} if len(runs) == 1 else {}),
    )


def _map(run: PlottedRun, options: MapOptions, colours: dict[int, str], cell: Cell) -> Panel:
    corners = run.record["result"]["through"]
    x, y, tasks = (on_path(run, name) for name in ("x", "y", "task"))
    details = path_details(run) | {"y": y, "value": on_path(run, "distance")}
    path = Line(x=x, y=y, markers=True, width=1.8, label="Training path")
    marks: list[Mark] = [
        *_regions(run, options, colours),
        *holes(run),
        replace(path, quantity="distance from the plane", run=run.style, details=details),
    ]
    for task in corners:
        row = np.flatnonzero(tasks == task)[-1:]
        colour = colours.get(task, NEUTRAL)
        marks.append(Points(x=x[row], y=y[row], names=(_theta(task),), colour=colour))
    along = f"Along {_theta(corners[1])} − {_theta(corners[0])}"
    across = "At right angles to it" if cell.column == 0 else ""
    x_limits, y_limits = (finite_range([stored(run, name)]) for name in "xy")
    inside = [options.holds(value) for value in _at_end(run, options).values()]
    # In a narrow panel it would crowd out the run's name.
    ending = f": ends in {sum(inside)} of {len(inside)} regions" if cell.columns < 3 else ""
    return Panel(
        tuple(marks),
        Axis(along, "x", limits=x_limits),
        Axis(across, "y", limits=y_limits),
        title=run.style.label + ending,
        cell=cell,
        equal_aspect=True,
    )


def _regions(run: PlottedRun, options: MapOptions, colours: dict[int, str]) -> list[Region]:
    x, y, level = stored(run, "x"), stored(run, "y"), options.cost(options.level)
    regions = [
        Region(
            x=x,
            y=y,
            values=options.cost(numbers(entry[KEYS[options.measure]])),
            levels=tuple(level / 2**ring for ring in range(options.contours)),
            quantity=options.cost_name,
            run=run.style,
            label=f"Task {entry['task']}",
            colour=colours[entry["task"]],
            details={"task": entry["task"], "measured_on": measured_on(run.record)},
        )
        for entry in run.record["result"]["tasks"]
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


def _curves(run: PlottedRun, options: MapOptions, colours: dict[int, str], cell: Cell) -> Panel:
    steps, measure = on_path(run, "step"), options.measure
    ends = steps[on_path(run, "checkpoint") > 0]
    marks: list[Mark] = [
        Boundaries(x=tuple(ends[1:-1])),
        Line(x=steps[[0, -1]], y=np.full(2, options.level), colour=NEUTRAL, dash="dot", width=1),
    ]
    marks += [
        Line(
            x=steps,
            y=numbers(entry[f"path_{KEYS[measure]}"]),
            markers=True,
            quantity=f"true {measure}",
            run=run.style,
            label=f"Task {entry['task']}",
            colour=colours[entry["task"]],
            details=path_details(run) | {"task": entry["task"]},
        )
        for entry in run.record["result"]["tasks"]
    ]
    label = f"True {LABELS[measure].lower()}" if cell.column == 0 else ""
    return Panel(tuple(marks), Axis("Step", "step"), Axis(label, share="true"), cell=cell)


def _at_end(run: PlottedRun, options: MapOptions) -> dict[int, float]:
    """Each task's true loss or accuracy at the last checkpoint."""
    key = f"path_{KEYS[options.measure]}"
    return {e["task"]: numbers(e[key])[-1] for e in run.record["result"]["tasks"]}


def _verdict(run: PlottedRun, options: MapOptions) -> str:
    parts = [
        f"{value_text(value) or 'not finite'} on task {task} "
        f"({'inside' if options.holds(value) else 'outside'})"
        for task, value in _at_end(run, options).items()
    ]
    last = _theta(run.record["result"]["through"][-1])
    return f"{LABELS[options.measure]} at {last}: {', '.join(parts)}."


def _theta(task: int) -> str:
    return "θ" + str(task).translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"))
