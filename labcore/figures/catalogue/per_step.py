"""Loss and gradient norm: noisy series with a value for every step."""

import numpy as np

from labcore import registry
from labcore.figures.description import HALF_WIDTH, Axis, Figure, Line, Panel
from labcore.figures.parts.axes import step_axis, suits_log, task_boundaries
from labcore.figures.parts.notes import divergence_notes
from labcore.figures.plotted_run import PlottedRun
from labcore.figures.recipe import of_training
from labcore.figures.scales import Array

_HINT = "Wait until training has begun."


@registry.register(
    "figure", "loss", label="Training loss", description="The loss on each batch.", order=10
)
@of_training(lambda run: run.has_series("loss"), needs="training steps", hint=_HINT)
def loss(runs: list[PlottedRun]) -> Figure:
    reading = (
        "The loss on each batch tends to jump when a new task begins, and falls as it is learnt."
    )
    return _smoothed(runs, "loss", "Training loss", "Loss", reading)


@registry.register(
    "figure",
    "gradient-norm",
    label="Gradient norm",
    description="The squared norm of the gradient on each batch.",
    order=20,
)
@of_training(lambda run: run.has_series("grad_norm_sq"), needs="training steps", hint=_HINT)
def gradient_norm(runs: list[PlottedRun]) -> Figure:
    reading = "How steep the loss is where the weights stand: it shrinks as they settle."
    return _smoothed(runs, "grad_norm_sq", "Gradient norm", "Squared gradient norm", reading)


def _smoothed(runs: list[PlottedRun], series: str, title: str, axis: str, reading: str) -> Figure:
    window = int(np.clip(max(run.planned_steps for run in runs) // 40, 5, 201)) | 1
    faintness = 0.3 if len(runs) <= 2 else 0.6 / len(runs)
    raw, means = [], []
    for run in runs:
        steps, values = run.series(series)
        tasks = run.tasks_of(steps)
        common = {"x": steps, "details": {"task": tasks}, **run.look}
        faint = {**common, "dash": "solid", "width": 1, "opacity": faintness}
        raw.append(Line(y=values, quantity=series, **faint))
        mean = running_mean(values, tasks, window)
        means.append(Line(y=mean, quantity=f"{series}_mean_of_{window}", **common))

    log = suits_log([line.y for line in raw])
    notes = divergence_notes(runs)
    if log and any((line.y == 0).any() for line in raw):
        notes += ("Values of exactly 0 have no place on the logarithmic axis.",)
    marks = (*task_boundaries(runs, named=True), *raw, *means)
    return Figure(
        title=title,
        caption=f"{reading} Faint lines show every step, bold lines a running mean of {window} "
        "steps that restarts at each dotted task boundary.",
        panels=(Panel(marks, step_axis(runs), Axis(axis, log=log)),),
        row_heights=(250,),
        notes=notes,
        width=HALF_WIDTH,
    )


def running_mean(values: Array, tasks: Array, window: int) -> Array:
    """The centred mean of an odd `window`, within each task, over the finite values."""

    def window_sums(part: Array) -> Array:
        # Not by cumulative sums, in which one huge value would drown all later ones.
        return np.convolve(part, np.ones(window))[window // 2 : window // 2 + len(part)]

    means = []
    for part in np.split(values, np.flatnonzero(np.diff(tasks)) + 1):
        finite = np.isfinite(part)
        so_far = np.pad(finite, (window // 2 + 1, window // 2)).cumsum()
        counts = np.maximum(so_far[window:] - so_far[:-window], 1)
        means.append(np.where(finite, window_sums(np.where(finite, part, 0)) / counts, np.nan))
    return np.concatenate(means)
