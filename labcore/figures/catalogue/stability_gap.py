"""The old tasks' accuracy in the steps after each switch of task."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from labcore.figures.description import Axis, Figure, Line, Mark, Panel, Points
from labcore.figures.parts.axes import faint_lines, grid
from labcore.figures.parts.notes import count_range, divergence_notes, for_each, run_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.scales import Array
from labcore.store.derived.stability import min_accuracy, recovered_gap, worst_case_accuracy
from labcore.store.schema.events import Stability

_MOST_PANELS, _MOST_COLUMNS = 8, 4
# Where the logarithmic axis has the end of the task before, and step 0.
_BEFORE, _START = 0.25, 0.45
_PERCENT = Axis("Old tasks (%)", share="old tasks")


@dataclass(frozen=True, eq=False)
class _Switch:
    """The mean over the old tasks, at each reading of a task. `before` is NaN if unknown."""

    task: int
    steps: Array
    accuracy: Array
    before: float


@of_training(
    "stability-gap",
    label="Stability gap",
    description="The old tasks' accuracy in the steps after each switch of task.",
    order=52,
    applies=lambda run: any(event.task > 1 for event in run.history.events(Stability)),
    needs="stability readings after a switch of task",
    hint="Train with probe.stability = true, or track with stability=True, until the second task.",
    instrument=True,
)
def stability_gap(runs: list[PlottedRun]) -> Figure:
    switches = {run: _switches(run) for run in runs}
    x = _step_axis(max(switch.steps.max() for own in switches.values() for switch in own))
    means = [_mean_line(run, own) for run, own in switches.items()]
    last = max(max(run.task_count, own[-1].task) for run, own in switches.items())
    if last - 1 <= _MOST_PANELS:
        reading = "Each panel begins at a switch of task, and shows the old tasks' mean accuracy."
        panels = _panel_per_switch(switches, last, x)
    else:
        faint = faint_lines(
            [_line(run, each) for run, own in switches.items() for each in own], 0.2
        )
        reading = "Bold lines are the old tasks' mean accuracy, averaged over the switches of task."
        reading += " Each faint line is one switch." * bool(faint[0].opacity)
        panels = [Panel((*faint, *means), x, _PERCENT)]
    return Figure(
        title="Stability gap",
        caption=f"{reading} The point left of step 0 is the end of the task before. A fall from "
        "there to step 0 is not due to training, and a later dip that recovers is the gap, which "
        "evaluation at tasks' ends misses. The steps are on a logarithmic axis.",
        panels=panels,
        heights=(280 if len(panels) == 1 else 210,),
        finding=_finding(runs),
        cautions=tuple(_cautions(switches)),
        notes=(*run_notes(runs, _measured_on), *divergence_notes(runs)),
        tile=[[Panel(means, x, replace(_PERCENT, label="Old tasks, all switches (%)"))]],
    )


def _switches(run: PlottedRun) -> list[_Switch]:
    by_task = defaultdict(list)
    for event in run.history.events(Stability):
        by_task[event.task].append(event)
    return [
        _Switch(
            task,
            numbers([max(event.step - own[0].step, 0) for event in own]),
            numbers([event.accuracy[:-1] for event in own]).mean(axis=1),
            float(np.mean(by_task[task - 1][-1].accuracy)) if task - 1 in by_task else np.nan,
        )
        for task, own in sorted(by_task.items())
        if task > 1
    ]


def _step_axis(last: float) -> Axis:
    powers = [10**n for n in range(0, 7, 1 + (last >= 10_000)) if 10**n <= last]
    named = sorted([*powers, *(n for n in (3, 30) if n <= last < 1000)])
    ticks = ((_START, "0"), *((n, f"{n:,}") for n in named))
    return Axis("Steps since the switch", "position", log=True, share="switch", ticks=ticks)


def _line(run: PlottedRun, switch: _Switch) -> Line:
    """The first point is at the end of the task before, and has no step."""
    return Line(
        x=np.append(_BEFORE, np.maximum(switch.steps, _START)),
        y=np.append(switch.before, switch.accuracy),
        quantity="old_task_accuracy",
        width=1.6,
        details={"task": switch.task, "steps_since_switch": np.append(np.nan, switch.steps)},
        **run.look,
    )


def _mean_line(run: PlottedRun, switches: list[_Switch]) -> Line:
    """Over the finished switches if there are any, as far as the shortest of them goes."""
    ended = set(run.ended_tasks())
    switches = [switch for switch in switches if switch.task in ended] or switches
    steps = min((switch.steps for switch in switches), key=max)
    rows = [
        switch.accuracy
        if np.array_equal(switch.steps, steps)
        else np.interp(steps, switch.steps, switch.accuracy)
        for switch in switches
    ]
    before = float(np.mean([switch.before for switch in switches]))
    line = _line(run, _Switch(0, steps, np.mean(rows, axis=0), before))
    details = {"steps_since_switch": line.details["steps_since_switch"]}
    return replace(line, quantity="mean_over_switches", width=2.2, details=details)


def _panel_per_switch(switches: dict[PlottedRun, list[_Switch]], last: int, x: Axis) -> list[Panel]:
    panels = []
    for task, cell in enumerate(grid(last - 1, _MOST_COLUMNS), start=2):
        marks: list[Mark] = []
        for run, own in switches.items():
            for line in (_line(run, switch) for switch in own if switch.task == task):
                marks += [line, Points(x=line.x[:1], y=line.y[:1], **run.look)]
        y = replace(_PERCENT, label="", numbered=False) if cell.column else _PERCENT
        own_x = x if task + cell.columns > last else replace(x, label="")
        panels.append(Panel(marks, own_x, y, title=f"Task {task}", cell=cell))
    return panels


def _finding(runs: list[PlottedRun]) -> str:
    def figures(run: PlottedRun) -> str:
        events = run.history.events(Stability)
        found = min_accuracy(events), worst_case_accuracy(events), recovered_gap(events)
        lowest, worst, recovered = (
            "unknown" if value is None else f"{value:.1f}{unit}"
            for value, unit in zip(found, ("%", "%", " points"), strict=True)
        )
        return f"{lowest}, {worst} and {recovered}"

    return f"min-ACC, WC-ACC and the last task's recovered gap are {for_each(runs, figures)}."


def _cautions(switches: dict[PlottedRun, list[_Switch]]) -> Iterator[str]:
    runs = list(switches)
    readings = {run: run.history.events(Stability) for run in runs}
    why = "A minimum of noisy values is biased low, and more so with"
    sizes = {run: readings[run][-1].samples for run in runs}
    if any(len(set(counts)) > 1 for counts in zip(*sizes.values(), strict=False)):
        each = for_each(runs, lambda run: count_range(sizes[run]))
        yield f"The runs were not scored alike: a task's samples are {each}. {why} fewer samples."
    schedules = defaultdict(set)
    for run in runs:
        for switch in switches[run]:
            if switch.task in run.ended_tasks():
                schedules[switch.task].add(tuple(switch.steps))
    if any(len(own) > 1 for own in schedules.values()):
        yield f"The runs' tasks differ in steps, and so in their readings. {why} more readings."
    if len({own[-1].task for own in readings.values()}) > 1:
        each = for_each(runs, lambda run: f"task {readings[run][-1].task}")
        yield f"The figures cover different tasks: the readings end in {each}."


def _measured_on(run: PlottedRun) -> str:
    samples = count_range(run.history.events(Stability)[-1].samples)
    text = f"Scored on {samples} fixed test samples of each task, in evaluation mode, by the "
    if run.folder.manifest.tracked:
        return text + "model's largest output."
    return (
        f"{text}{run.folder.state().results.classifier or 'classifier'} as it stands. What a "
        "method rebuilds at a task's end enters only with that task's last reading."
    )
