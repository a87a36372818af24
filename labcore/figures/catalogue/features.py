"""What each task lost, parted into crowding, the features and the head; and probes by layer."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from labcore.figures.description import FEW_RUNS, Axis, Bars, Cell, Figure, Line, Mark, Panel
from labcore.figures.palette import NEUTRAL, shorten
from labcore.figures.parts.axes import grid, heat_map, stacked_cells, task_axis
from labcore.figures.parts.notes import for_each, range_finding, run_notes, what_was_measured
from labcore.figures.plotted_run import AnalysedRun, number, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import Array, ColourScale, task_ticks
from labcore.store.schema.representations import FeaturesResult

Run = AnalysedRun[FeaturesResult]
_NETWORK, _PROBE = "#D55E00", "#0072B2"
_CKA = ColourScale("CKA", 0, 1)
_CHANGE_COLOURS = ("#B35806", "#F1A340", "#F2F2F2", "#998EC3", "#542788")
_MOST_MARKERS = 12
# Points by which a probe may trail the network before it is too weak to stand for the features.
_WEAK_PROBE = 5
_CURVES = (
    ("accuracy_learnt", "Network, when learnt", _NETWORK, "dot"),
    ("accuracy", "Network, now", _NETWORK, "solid"),
    ("probe_learnt", "Probe, when learnt", _PROBE, "dot"),
    ("probe", "Probe, now", _PROBE, "solid"),
)


@of_analysis(
    "features",
    kind="features",
    command="measure features",
    label="Features or head",
    description="Each task's accuracy beside a linear probe's, and each layer's drift.",
    order=76,
)
def features(runs: list[Run]) -> Figure:
    tasks = task_axis("Task", "task", 1, max(row.task for run in runs for row in run.result.tasks))
    changes = [_by_layer(run, "within") - _by_layer(run, "within_learnt") for run in runs]
    reach = max(5.0, *(np.nanmax(np.abs(change), initial=0) for change in changes))
    change_scale = ColourScale("Change (points)", -reach, reach, colours=_CHANGE_COLOURS)
    alone = len(runs) == 1
    places = [grid(4, 2)] if alone else stacked_cells(len(runs), 4)
    panels: list[Panel] = []
    for run, change, cells in zip(runs, changes, places, strict=True):
        layers = _layer_axis(run)
        within = {
            key: _by_layer(run, key) for key in ("within_untrained", "within_learnt", "within")
        }
        probed = heat_map(change, change_scale, "within_change", run=run.style)
        drift = heat_map(_by_layer(run, "cka"), _CKA, "cka", run=run.style, decimals=2)
        panels += [
            Panel(
                _curves(run),
                tasks,
                _shared("Accuracy (%)", cells[0], alone, limits=(-4, 104)),
                title="Network and probe" if alone else run.style.label,
                cell=cells[0],
            ),
            Panel(
                _bars(run),
                tasks,
                _shared("Points lost", cells[1], alone),
                title="Where the accuracy went",
                cell=cells[1],
            ),
            Panel(
                [replace(probed, details=run.details(**within))],
                tasks,
                layers,
                title="Change in the task's own probe",
                cell=cells[2],
            ),
            Panel(
                [replace(drift, details=run.details())],
                tasks,
                layers,
                title="Likeness to when it was learnt",
                cell=cells[3],
            ),
        ]
    maps = max(90, 24 * max(len(run.result.layers) for run in runs))
    return Figure(
        title="Features or head",
        caption="A probe is a linear classifier fitted afresh to frozen features. What it still "
        "finds, the features have kept, and the network's further loss is the head's. Crowding is "
        "what a probe loses on unchanged features by having more tasks to serve. CKA is 1 where a "
        "layer has only been rotated or scaled.",
        panels=panels,
        heights=(190, maps) if alone else (140, 120, maps, maps),
        finding=_finding(runs),
        cautions=run_notes(runs, lambda run: run.result.caveat, _doubts),
        notes=(
            *run_notes(runs, what_was_measured, _served, _blank),
            "A probe uses old training data that the method did not have, so it is never the "
            "method's score. Error bars are two standard errors over the test samples, and say "
            "nothing of other seeds, or of other samples to fit on.",
        ),
    )


def _shared(label: str, cell: Cell, alone: bool, limits: tuple[float, float] | None = None) -> Axis:
    labelled = alone or cell.column == 0
    return Axis(label if labelled else "", limits=limits, share=label, numbered=labelled)


def _layer_axis(run: Run) -> Axis:
    names = run.result.layers
    ticks = tuple((at, shorten(names[int(at) - 1], 24)) for at, _ in task_ticks(1, len(names)))
    return Axis("", "layer", limits=(len(names) + 0.5, 0.5), ticks=ticks)


def _column(run: Run, key: str) -> Array:
    return numbers([getattr(row, key) for row in run.result.tasks])


def _by_layer(run: Run, key: str) -> Array:
    """Tasks × layers, from task 1 on."""
    rows = {row.task: getattr(row, key) for row in run.result.tasks}
    absent = [None] * len(run.result.layers)
    return numbers([rows.get(task, absent) for task in range(1, max(1, *rows) + 1)])


def _curves(run: Run) -> list[Mark]:
    tasks = _column(run, "task")
    return [
        Line(
            x=tasks,
            y=_column(run, key),
            markers=len(tasks) <= _MOST_MARKERS,
            width=1.4 if dash == "dot" else 2,
            label=label,
            colour=colour,
            dash="dot" if dash == "dot" else "solid",
            run=run.style,
            quantity=key,
            details=run.details(),
        )
        for key, label, colour, dash in _CURVES
    ]


def _parts(run: Run) -> dict[str, Array]:
    """Points lost by each task before the last. They add up to the network's fall."""
    learnt, crowded, now = (_column(run, k) for k in ("probe_learnt", "probe_learnt_all", "probe"))
    fall = _column(run, "accuracy_learnt") - _column(run, "accuracy")
    parts = {"head": fall - (learnt - now), "features": crowded - now, "crowding": learnt - crowded}
    return {name: part[:-1] for name, part in parts.items()}


def _bars(run: Run) -> list[Mark]:
    colours = {"head": "#E69F00", "features": "#009E73", "crowding": NEUTRAL}
    few = len(run.result.tasks) <= _MOST_MARKERS
    bars: list[Mark] = []
    for name, part in _parts(run).items():
        errors = None if name == "crowding" else np.abs(_column(run, f"{name}_stderr")[:-1])
        kind = Bars if few else Line
        bars.append(
            kind(
                x=_column(run, "task")[:-1],
                y=part,
                error=2 * errors if few and errors is not None else None,
                label=name.capitalize(),
                colour=colours[name],
                run=run.style,
                quantity=f"lost_to_{name}",
                details=run.details(**({} if errors is None else {"stderr": errors})),
            )
        )
    return bars


def _finding(runs: list[Run]) -> str:
    if any(len(run.result.tasks) < 2 for run in runs):
        return ""
    if len(runs) > FEW_RUNS:
        subject = "The old tasks' mean fall in accuracy"
        return range_finding(
            subject, runs, lambda run: sum(part.mean() for part in _parts(run).values()), " points"
        )
    return f"On average the old tasks have {for_each(runs, _lost)}."


def _lost(run: Run) -> str:
    means = {name: part.mean() for name, part in _parts(run).items()}
    total, shares = sum(means.values()), []
    if not np.isfinite(total):
        return "lost an unknown amount"
    for name, mean in means.items():
        text = f"{name} {mean if total >= 0 else -mean:z.1f}".replace("-", "−")
        if name != "crowding":
            errors = _column(run, f"{name}_stderr")[:-1]
            unresolved = mean and not abs(mean) > 2 * np.sqrt((errors**2).sum()) / len(errors)
            text += ", not resolved" * bool(unresolved)
        shares.append(text)
    return f"{'lost' if total >= 0 else 'gained'} {abs(total):.1f} points ({'; '.join(shares)})"


def _served(run: Run) -> str:
    result = run.result
    if result.task_aware:
        return "The network has outputs of its own for each task, so each task has its own probe."
    return (
        f"One probe over all the tasks seen scores {number(result.joint_probe):.1f}%, and the "
        f"network {number(result.accuracy):.1f}%."
    )


def _blank(run: Run) -> Iterator[str]:
    if any(set(row.within) == {None} for row in run.result.tasks):
        yield "A task of one class has no probe of its own, so its cells are blank."


def _doubts(run: Run) -> Iterator[str]:
    if not run.result.converged:
        yield "A probe did not converge."
    behind = number(run.result.accuracy) - _column(run, "probe").mean()
    if behind > _WEAK_PROBE:
        yield (
            f"The probes trail the network's own head by {behind:.1f} points, so they understate "
            "the features. Raise samples."
        )
