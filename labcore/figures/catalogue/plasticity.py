"""Online accuracy, and the signs of lost plasticity in each layer, from task to task."""

import numpy as np

from labcore.figures.description import Axis, Figure, Line, Panel
from labcore.figures.palette import NEUTRAL, task_colour
from labcore.figures.parts.axes import grid, task_axis
from labcore.figures.parts.notes import for_each, run_notes, stored_text, what_was_measured
from labcore.figures.plotted_run import AnalysedRun, numbers
from labcore.figures.recipe import of_analysis
from labcore.figures.scales import Array
from labcore.store.derived.scores import ONLINE_ACCURACY
from labcore.store.schema.representations import PlasticityResult

Run = AnalysedRun[PlasticityResult]
_PANELS = {
    "dormant": "Dormant units (%)",
    "dead": "Dead units (%)",
    "effective_rank": "Effective rank",
    "approximate_rank": "Approximate rank",
    "weight_size": "Mean |weight|",
}
_MOST_MARKERS = 12
_MOST_NAMED_LAYERS = 6


@of_analysis(
    "plasticity",
    kind="plasticity",
    command="measure plasticity",
    label="Plasticity",
    description="Online accuracy, dormant units, ranks and weight sizes from task to task.",
    order=78,
)
def plasticity(runs: list[Run]) -> Figure:
    alone, last = len(runs) == 1, max(row.task for run in runs for row in run.result.tasks)
    online = [_online_line(run, alone) for run in runs if np.isfinite(_online(run)).any()]
    lines = {"Online accuracy (%)": online} if online else {}
    for key, label in _PANELS.items():
        lines[label] = [line for run in runs for line in _layer_lines(run, key, alone)]
    tasks = task_axis("Task", "task", 1, last)
    cells = grid(len(lines), 3)
    return Figure(
        title="Plasticity",
        caption="Online accuracy scores each batch before it is trained on. Where tasks are "
        "equally hard, its fall from task to task is a loss of plasticity. The other panels are "
        "the usual signs, at each task's start: more idle units, lower ranks and larger weights."
        + ("" if alone else " Bold lines are each run's last hidden layer."),
        panels=[
            Panel(marks, tasks, Axis(label), cell=cell)
            for (label, marks), cell in zip(lines.items(), cells, strict=True)
        ],
        heights=(170,),
        finding=_finding(runs),
        notes=run_notes(runs, what_was_measured, _definitions, _no_online),
    )


def _tasks(run: Run) -> Array:
    return numbers([row.task for row in run.result.tasks])


def _by_layer(run: Run, key: str) -> Array:
    """Layers × tasks."""
    return numbers([getattr(row, key) for row in run.result.tasks]).T


def _online(run: Run) -> Array:
    """Each task's mean over its steps."""
    steps, values = run.series(ONLINE_ACCURACY)
    owners = np.where(np.isfinite(values), run.tasks_of(steps), 0)
    each = (values[owners == task] for task in _tasks(run))
    return numbers([own.mean() if len(own) else None for own in each])


def _online_line(run: Run, alone: bool) -> Line:
    tasks = _tasks(run)
    return Line(
        x=tasks,
        y=_online(run),
        markers=len(tasks) <= _MOST_MARKERS,
        quantity="online_accuracy",
        **(run.look | {"label": "", "colour": NEUTRAL} if alone else run.look),
    )


def _layer_lines(run: Run, key: str, alone: bool) -> list[Line]:
    """A lone run's layers differ in colour. Among several runs, all but the last are faint."""
    names, tasks, lines = run.result.layers, _tasks(run), []
    by_layer = _by_layer(run, key)
    known = np.flatnonzero(np.isfinite(by_layer).any(1))
    for place, name in enumerate(names):
        look, bold = run.look, alone or place in known[-1:]
        if alone:
            named = len(names) <= _MOST_NAMED_LAYERS or place in (0, len(names) - 1)
            look |= {"label": name * named, "colour": task_colour(place + 1, len(names))}
        lines.append(
            Line(
                x=tasks,
                y=by_layer[place],
                markers=bold and len(tasks) <= _MOST_MARKERS,
                width=1.8 if bold else 1,
                opacity=1 if bold else 0.3,
                quantity=key,
                details=run.details(layer=name),
                **look,
            )
        )
    return lines


def _ends(run: Run) -> tuple[slice, slice]:
    """The first and the last fifth of the tasks. Task 1 starts untrained, and so is unlike them."""
    count = len(run.result.tasks)
    first, width = int(count > 2 and run.result.tasks[0].task == 1), max(count // 5, 1)
    return slice(first, first + width), slice(count - width, count)


def _finding(runs: list[Run]) -> str:
    if any(len(run.result.tasks) < 2 for run in runs):
        return ""
    dormant = for_each(runs, lambda run: _change(run, _by_layer(run, "dormant")[-1]))
    said = f"the last layer's share of dormant units goes {dormant}"
    if all(np.isfinite(_online(run)).all() for run in runs):
        online = for_each(runs, lambda run: _change(run, _online(run)))
        said = f"online accuracy goes {online}, and {said}"
    spans = {_span(run) for run in runs}
    return f"From {'the first tasks to the last' if len(spans) > 1 else spans.pop()}, {said}."


def _change(run: Run, percents: Array) -> str:
    early, late = (stored_text(percents[end].mean()) for end in _ends(run))
    return f"from {early}% to {late}%"


def _span(run: Run) -> str:
    ends = [[row.task for row in run.result.tasks[end]] for end in _ends(run)]
    return " to ".join(f"tasks {e[0]}–{e[-1]}" if e[1:] else f"task {e[0]}" for e in ends)


def _no_online(run: Run) -> str:
    if run.has_series(ONLINE_ACCURACY):
        return ""
    if run.folder.manifest.tracked:
        return f"For online accuracy, log it with run.step(loss, {ONLINE_ACCURACY}=PERCENT)."
    return "For online accuracy, train with probe.stability."


def _definitions(run: Run) -> str:
    return (
        "A dormant unit's mean absolute activation is at most "
        f"{stored_text(run.result.dormant_below)} of its layer's, and a dead one's is 0. A "
        "convolution's unit is its channel. Ranks cannot exceed the units or the samples."
    )
