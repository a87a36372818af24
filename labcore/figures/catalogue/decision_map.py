"""The class that each run predicts across a plane of two features, as training goes on."""

from dataclasses import replace

import numpy as np

from labcore.figures.description import FEW_RUNS, Cell, Classes, Figure, Frame, Panel
from labcore.figures.palette import CLASS_COLOURS
from labcore.figures.parts.axes import grid
from labcore.figures.parts.classes import class_dots, feature_axes, on_one_scale
from labcore.figures.parts.frames import FrameOptions
from labcore.figures.parts.notes import divergence_notes, range_finding
from labcore.figures.plotted_run import PlottedRun
from labcore.figures.recipe import of_training
from labcore.store.schema.events import DecisionMap

_MOST_COLUMNS = 6
_SCENARIO_CAUTIONS = {
    "task": "A task-incremental run is scored with each sample's task given. The map is not told "
    "the task, so it shows more forgetting than the accuracy does.",
    "permuted": "The map is of the present task, whose features may be swapped.",
}


@of_training(
    "decision-map",
    label="Decision map",
    description="The class predicted at each point of the plane, for data with two features.",
    settings=FrameOptions,
    order=6,
    instrument=True,
    applies=lambda run: bool(_maps(run)),
    needs="maps of predicted classes",
    hint="Train on a data set with two features, such as spirals.",
)
def decision_map(runs: list[PlottedRun], options: FrameOptions) -> Figure:
    names = list(dict.fromkeys(name for run in runs for name in _arrivals(run)))
    cells = grid(len(runs), _MOST_COLUMNS)
    scenarios = {run.folder.config["data"]["scenario"] for run in runs}
    cautions = [text for scenario, text in _SCENARIO_CAUTIONS.items() if scenario in scenarios]
    if len(names) > len(CLASS_COLOURS):
        cautions.append(f"These {len(names):,} classes share {len(CLASS_COLOURS)} colours.")
    return Figure(
        title="Decision map",
        caption="Each region has the colour of the class that the method predicts there, and the "
        "dots are training samples of the classes seen so far. A class is forgotten when its dots "
        "lie in another's colour.",
        panels=[_panel(*each, names, options, len(runs)) for each in zip(runs, cells, strict=True)],
        heights=(260,),
        finding=_finding(runs),
        cautions=(*divergence_notes(runs), *cautions),
    )


def _maps(run: PlottedRun) -> list[DecisionMap]:
    return run.history.events(DecisionMap)


def _arrivals(run: PlottedRun) -> list[str]:
    """The classes' names, by the numbers that a map has for them."""
    names = [name for task in run.folder.manifest.tasks for name in task.classes]
    last = max(
        max(each.classes + (each.samples.classes if each.samples else [])) for each in _maps(run)
    )
    return names + [f"Class {number}" for number in range(len(names), last + 1)]


def _panel(
    run: PlottedRun, cell: Cell, names: list[str], options: FrameOptions, runs: int
) -> Panel:
    places = {name: index for index, name in enumerate(names)}
    indices = np.array([places[name] for name in _arrivals(run)])
    colours = tuple(CLASS_COLOURS[index % len(CLASS_COLOURS)] for index in range(len(names)))
    points, classes = np.empty((0, 2)), np.empty(0, dtype=int)
    dots = keys = class_dots(points, classes, names)
    frames = []
    for each in _maps(run):
        if each.samples:
            points = np.vstack([points, np.column_stack([each.samples.x, each.samples.y])])
            classes = np.append(classes, indices[each.samples.classes])
            dots = class_dots(points, classes, names)
        x, y = np.linspace(each.low, each.high, each.side).T
        regions = Classes(
            x=x,
            y=y,
            values=indices[each.classes].repeat(each.repeats).reshape(each.side, -1).astype(float),
            colours=colours,
            names=tuple(names),
            quantity="predicted_class",
            run=run.style,
            details={"task": each.task},
        )
        frames.append(Frame(each.step, (regions, *dots), f"Step {each.step:,} · task {each.task}"))
    across, up = feature_axes(each.low, each.high)
    return Panel(
        keys,
        across,
        replace(up, label="") if cell.column else up,
        title=run.style.label,
        cell=cell,
        equal_aspect=on_one_scale(each.low, each.high),
        frames=options.with_printed(run, frames, runs),
    )


def _finding(runs: list[PlottedRun]) -> str:
    shares = {}
    for run in runs:
        newest, tasks = _maps(run)[-1], run.folder.manifest.tasks
        old = sum(len(task.classes) for task in tasks[: newest.task - 1])
        if old and tasks[0].classes != tasks[-1].classes:
            shares[run] = float(np.average(np.array(newest.classes) < old, weights=newest.repeats))
    if len(shares) > FEW_RUNS:
        subject = "The share of the newest map that earlier tasks' classes hold"
        return range_finding(subject, list(shares), lambda run: round(100 * shares[run]), "%")
    each = ", ".join(f"{share:.0%} under {run.style.label}" for run, share in shares.items())
    return each and f"Of the newest map, earlier tasks' classes hold {each}."
