"""What a per-layer gate did with each update, and the cosines that it decided by."""

from typing import Any

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Band, Cell, Figure, HeatMap, Line, Panel
from labcore.figures.parts.axes import task_axis
from labcore.figures.parts.notes import divergence_notes, run_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.scales import ColourScale, task_ticks

Report = dict[str, Any]

_SHARE = ColourScale("Share of steps (%)", 0, 100)
_DECISIONS = {"accept": "Accepted", "project": "Projected", "discard": "Discarded"}
_THRESHOLDS = ("project_above", "accept_above")
_NEARLY_ALL = 0.8
_MOST_LAYERS_NAMED = 8


def _ended(run: PlottedRun) -> dict[int, Report]:
    reports = {end["task"]: end.get("method") or {} for end in run.history.events("task_end")}
    return {task: report["decisions"] for task, report in reports.items() if "decisions" in report}


def _latest(run: PlottedRun) -> dict[int, Report]:
    """The newest counts among the series, which leave out zeros."""
    steps, _ = run.series("decisions/layers")
    if not len(steps):
        return {}

    def logged(name: str) -> float:
        at, values = run.series(f"decisions/{name}")
        return float(values[at == steps[-1]].sum())

    lengths = dict.fromkeys(_DECISIONS, logged("layers")) | {"cosines": logged("bins")}
    report = {name: [logged(f"{name}/{i}") for i in range(int(n))] for name, n in lengths.items()}
    task = int(run.tasks_of(steps)[-1])
    return {task: report | {name: logged(name) for name in _THRESHOLDS}}


@registry.register(
    "figure",
    "decisions",
    label="Gate decisions",
    description="Each layer's share of accepted, projected and discarded updates, and the cosines "
    "against both thresholds.",
    order=42,
)
@of_training(
    lambda run: run.has_series("decisions/layers") or bool(_ended(run)),
    needs="the decisions of a per-layer gate",
    hint="The method 'sfao' makes them from its second task on.",
)
def decisions(runs: list[PlottedRun]) -> Figure:
    panels, heights, notes = [], [], []
    for index, run in enumerate(runs):
        reports = dict(sorted((_latest(run) | _ended(run)).items()))
        layers = len(reports[max(reports)]["accept"])
        x = task_axis("Task", "task", 2, max(run.task_count, 2))
        for column, (name, title) in enumerate(_DECISIONS.items()):
            y = Axis(
                "" if column else "Layer",
                "layer",
                limits=(layers + 0.5, 0.5),
                ticks=task_ticks(1, layers, most=8),
            )
            cell = Cell(2 * index + 1, column, 3)
            panels.append(Panel((_shares(run, reports, name),), x, y, title=title, cell=cell))
        panels.append(_histogram(run, reports, Cell(2 * index)))
        heights += [170 if len(runs) == 1 else 110, min(max(22 * layers, 90), 240)]
        notes.append((run, _stalled(reports)))
    return Figure(
        title="Gate decisions",
        caption="A layer's update is discarded if its largest cosine with the sampled old "
        "gradients is at most λ_proj, accepted if it is above λ_accept, and projected in between. "
        "The histogram pools all layers and steps. Layers count from the input; the first task "
        "has no gate, and a task under way shows its steps so far.",
        panels=tuple(panels),
        row_heights=tuple(heights),
        notes=run_notes(notes, len(runs)) + divergence_notes(runs),
    )


def _shares(run: PlottedRun, reports: dict[int, Report], name: str) -> HeatMap:
    counts = numbers([report[name] for report in reports.values()])
    steps = sum(numbers([report[kind] for report in reports.values()]) for kind in _DECISIONS)
    values = np.full((max(run.task_count, *reports) - 1, counts.shape[1]), np.nan)
    values[np.array(list(reports)) - 2] = 100 * counts / steps
    return HeatMap(
        x=np.arange(2.0, len(values) + 2),
        y=np.arange(1.0, counts.shape[1] + 1),
        values=values,
        scale=_SHARE,
        decimals=0,
        quantity=f"{name}_percent",
        run=run.style,
        details={"count": counts.ravel()},
    )


def _histogram(run: PlottedRun, reports: dict[int, Report], cell: Cell) -> Panel:
    counts = numbers([report["cosines"] for report in reports.values()]).sum(axis=0)
    shares = 100 * counts / max(counts.sum(), 1)
    x = np.repeat(np.linspace(-1, 1, len(counts) + 1).round(9), 2)[1:-1]
    y, top = np.repeat(shares, 2), 1.1 * max(shares.max(), 1)
    lower, upper = (reports[max(reports)][name] for name in _THRESHOLDS)

    def rule(quantity: str, at: float, **look: Any) -> Line:
        ends = numbers([0, top])
        return Line(x=np.full(2, at), y=ends, quantity=quantity, run=run.style, width=1.4, **look)

    colour = run.style.colour
    marks = (
        Band(x=x, low=np.zeros_like(y), high=y, colour=colour, opacity=0.35),
        Line(x=x, y=y, quantity="cosine_percent", run=run.style, colour=colour, width=1.4),
        rule("project_above", lower, label="λ_proj", dash="dash"),
        rule("accept_above", upper, label="λ_accept", dash="dot"),
    )
    reach = 1.02 * max(1, abs(lower), abs(upper))
    return Panel(
        marks,
        Axis("Largest sampled cosine", "cosine", limits=(-reach, reach)),
        Axis("Updates (%)", limits=(0, top)),
        title=run.style.label,
        cell=cell,
    )


def _stalled(reports: dict[int, Report]) -> str:
    task = max(reports)
    counts = {name: numbers(reports[task][name]) for name in _DECISIONS}
    stalled = np.flatnonzero(counts["discard"] >= _NEARLY_ALL * sum(counts.values())) + 1
    if not len(stalled):
        return ""
    few = len(stalled) <= _MOST_LAYERS_NAMED
    which = f"layer {', '.join(map(str, stalled))}" if few else f"{len(stalled)} layers"
    return f"At least {_NEARLY_ALL:.0%} of task {task}'s updates were discarded in {which}."
