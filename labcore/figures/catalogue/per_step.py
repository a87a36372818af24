"""Series with a value for every step: loss, norms, projected steps and C-Flat++'s gate."""

from dataclasses import replace
from functools import partial

import numpy as np

from labcore.figures.description import HALF_WIDTH, Axis, Bars, Cell, Figure, Line, Panel, Strip
from labcore.figures.parts.axes import step_axis, suits_log, task_axis, task_boundaries
from labcore.figures.parts.notes import divergence_notes
from labcore.figures.parts.steps import running_mean, smoothing_window, step_line, with_running_mean
from labcore.figures.parts.time_axis import TimeOptions, along_time
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.scales import task_ticks
from labcore.settings import setting

_HINT = "Wait until training has begun."
_MOST_BARS = 20


class NormOptions(TimeOptions):
    squared: bool = setting(False, "Draw the square of the norm, which C-Flat++'s gate watches.")


@of_training(
    "loss",
    label="Training loss",
    description="The loss on each batch.",
    settings=TimeOptions,
    order=10,
    applies=lambda run: run.has_series("loss"),
    series=("loss",),
    needs="training steps",
    hint=_HINT,
)
@along_time
def loss(runs: list[PlottedRun], options: TimeOptions) -> Figure:
    reading = (
        "The loss on each batch tends to jump when a new task begins, and falls as it is learnt."
    )
    lines = [step_line(run, "loss", *run.series("loss")) for run in runs]
    return _smoothed(runs, lines, "Training loss", "Loss", reading, options)


@of_training(
    "gradient-norm",
    label="Gradient norm",
    description="The norm of the gradient on each batch.",
    settings=NormOptions,
    order=20,
    applies=lambda run: run.has_series("grad_norm_sq"),
    series=("grad_norm_sq",),
    needs="training steps",
    hint=_HINT,
)
@along_time
def gradient_norm(runs: list[PlottedRun], options: NormOptions) -> Figure:
    reading = "How steep the loss is where the weights stand: it shrinks as they settle."
    if options.squared:
        title = "Squared gradient norm"
        lines = [step_line(run, "grad_norm_sq", *run.series("grad_norm_sq")) for run in runs]
    else:
        title, lines = "Gradient norm", list(map(_norm_line, runs))
    return _smoothed(runs, lines, title, title, reading, options)


@of_training(
    "update-norm",
    label="Update norm",
    description="How far each step moved the weights.",
    settings=TimeOptions,
    order=21,
    applies=lambda run: run.has_series("update_norm"),
    series=("update_norm",),
    needs="the lengths of the steps",
    hint="Wait until training has begun, or train the run again if it is of an earlier release.",
)
@along_time
def update_norm(runs: list[PlottedRun], options: TimeOptions) -> Figure:
    reading = "How far each step moved the weights, with all that the optimizer and the method did."
    lines = [step_line(run, "update_norm", *run.series("update_norm")) for run in runs]
    return _smoothed(runs, lines, "Update norm", "Update norm", reading, options)


def _norm_line(run: PlottedRun) -> Line:
    steps, squares = run.series("grad_norm_sq")
    line = step_line(run, "grad_norm", steps, np.sqrt(squares))
    return replace(line, details={**line.details, "grad_norm_sq": squares})


def _smoothed(
    runs: list[PlottedRun],
    lines: list[Line],
    title: str,
    axis: str,
    reading: str,
    options: TimeOptions,
) -> Figure:
    """Each run's line, faint, under its running mean."""
    window = smoothing_window(runs, 40, options)
    log = suits_log([line.y for line in lines])
    notes = divergence_notes(runs)
    if log and any((line.y == 0).any() for line in lines):
        notes += ("Values of exactly 0 have no place on the logarithmic axis.",)
    marks = (*task_boundaries(runs, named=True), *with_running_mean(runs, lines, window))
    return Figure(
        title=title,
        caption=f"{reading} Faint lines show every step, bold lines a running mean of {window} "
        "steps that restarts with each task.",
        panels=(Panel(marks, step_axis(runs), Axis(axis, log=log)),),
        heights=(250,),
        notes=notes,
        width=HALF_WIDTH,
    )


@of_training(
    "projected-steps",
    label="Projected steps",
    description="The share of steps whose gradient would have raised an old task's loss.",
    settings=TimeOptions,
    order=45,
    applies=lambda run: run.has_series("projected"),
    series=("projected",),
    needs="a record of projected steps",
    hint="The methods 'gem' and 'a-gem' keep one from the second task on, and so does 'nccl'.",
    instrument=True,
)
@along_time
def projected_steps(runs: list[PlottedRun], options: TimeOptions) -> Figure:
    window = smoothing_window(runs, 20, options)
    lines = []
    for run in runs:
        steps, projected = run.series("projected")
        percent = 100 * running_mean(projected, run.tasks_of(steps), window)
        lines.append(step_line(run, f"projected_percent_of_{window}", steps, percent))
    marks = (*task_boundaries(runs, named=True), *lines)
    return Figure(
        title="Projected steps",
        caption="A step is projected when its gradient would raise the loss on remembered samples. "
        "A high share means that the new task keeps pulling against the old ones. Lines are "
        f"running means of {window} steps that restart with each task.",
        panels=(Panel(marks, step_axis(runs), Axis("Steps projected (%)", limits=(-3, 112))),),
        heights=(250,),
        notes=divergence_notes(runs),
        width=HALF_WIDTH,
    )


@of_training(
    "gate",
    label="C-Flat++ gate",
    description="The gate's threshold against the gradient's norm, and which steps were C-Flat's.",
    settings=TimeOptions,
    order=30,
    applies=lambda run: run.has_series("fired"),
    series=("fired", "threshold", "norm_threshold"),
    needs="the decisions of a gate",
    hint="Train with the step 'cflat++' or 'hybrid'.",
    instrument=True,
)
@along_time
def gate(runs: list[PlottedRun], options: TimeOptions) -> Figure:
    log = suits_log([run.series("grad_norm_sq")[1] for run in runs])
    panels, depth = [], 1 if options.overlay else 2
    for index, run in enumerate(runs):
        cell = Cell(depth * index, 0, columns=4, column_span=3)
        panels.append(_threshold_panel(runs, run, cell, log, options))
        if options.overlay:  # strips would hide one another
            continue
        steps, fired = run.series("fired")
        details = {"task": run.tasks_of(steps)}
        strip = Strip(x=steps, happened=fired, quantity="fired", details=details, **run.look)
        x = step_axis(runs, labelled=run is runs[-1])
        y = Axis(limits=(0, 1), ticks=((0.5, "Fired"),))
        panels.append(Panel((strip,), x, y, cell=replace(cell, row=cell.row + 1)))

    first, last = min(tasks := options.chosen(runs)), max(tasks)
    crowded = (last - first + 1) * len(runs) > _MOST_BARS
    rates = Panel(
        tuple(_rates(run, tasks, crowded) for run in runs),
        replace(task_axis("Task", "task", first, last), ticks=task_ticks(first, last, most=7)),
        Axis("Steps that fired (%)"),
        title="Firing rate",
        cell=Cell(0, 3, columns=4, row_span=depth * min(len(runs), 2)),
    )
    gated = [run for run in runs if _has_gate(run)]
    caption = [
        "The firing rate is the share of each task's steps that were C-Flat's."
        if options.overlay
        else "The strip marks the costly C-Flat steps among the plain ones, and the firing rate is "
        "their share of each task's steps."
    ]
    if gated:
        caption.append(
            "The gate fires where the gradient's norm, or its square as the axis says, reaches "
            "the threshold."
        )
    if len(gated) < len(runs):
        caption.append("Where there is no threshold, the steps were chosen beforehand.")
    return Figure(
        title="C-Flat++ gate" if gated else "C-Flat steps",
        caption=" ".join(caption),
        panels=(*panels, rates),
        heights=({1: 220, 2: 150}.get(len(runs), 110), 16)[:depth],
        notes=divergence_notes(runs),
        tile=[panels[row : row + depth] for row in range(0, len(panels), depth)],
    )


def _has_gate(run: PlottedRun) -> bool:
    return run.has_series("threshold") or run.has_series("norm_threshold")


def _threshold_panel(
    runs: list[PlottedRun], run: PlottedRun, cell: Cell, log: bool, options: TimeOptions
) -> Panel:
    line = partial(step_line, run, width=1.2)
    steps, squares = run.series("grad_norm_sq")
    if run.has_series("norm_threshold"):
        threshold, watched = "norm_threshold", replace(_norm_line(run), width=1.2)
        y = Axis("Norm", log=log, share="unsquared norm")
    else:
        threshold, watched = "threshold", line("grad_norm_sq", steps, squares)
        y = Axis("Squared norm", log=log, share="norm")
    marks = (*task_boundaries([run]), watched)
    if options.overlay:  # several tasks' noise would be a thicket
        marks = (*with_running_mean([run], [watched], smoothing_window(runs, 40, options)),)
    if _has_gate(run):
        level = line(threshold, *run.series(threshold))
        marks = (*marks, replace(level, label="Threshold", colour=None, dash="solid", width=1.6))
    x = step_axis(runs, labelled=options.overlay and run is runs[-1])
    return Panel(marks, x, y, title=run.style.label, cell=cell)


def _rates(run: PlottedRun, chosen: list[int], crowded: bool) -> Bars | Line:
    steps, fired = run.series("fired")
    tasks = run.tasks_of(steps)
    begun = np.intersect1d(tasks, chosen)
    rates = numbers([100 * fired[tasks == task].mean() for task in begun])
    mark = partial(Line, markers=True) if crowded else Bars
    return mark(x=begun, y=rates, quantity="firing_rate_percent", **run.look)
