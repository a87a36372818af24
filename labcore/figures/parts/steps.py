"""Lines over steps, and their running means."""

from dataclasses import replace

import numpy as np

from labcore.figures.description import Line
from labcore.figures.parts.time_axis import TimeOptions
from labcore.figures.plotted_run import PlottedRun
from labcore.figures.scales import Array


def step_line(
    run: PlottedRun, quantity: str, steps: Array, values: Array, width: float = 2.0
) -> Line:
    details = {"task": run.tasks_of(steps)}
    line = Line(x=steps, y=values, width=width, quantity=quantity, details=details, **run.look)
    return replace(line, stretches=_stretches(steps))


def _stretches(steps: Array) -> Array | None:
    """Numbers the stretches between the pauses of a series that is otherwise logged regularly."""
    gaps = np.diff(steps)
    if not len(gaps) or np.mean(gaps == gaps.min()) < 0.5:
        return None
    return np.append(0, np.cumsum(gaps > 2 * gaps.min()))


def smoothing_window(runs: list[PlottedRun], parts: int, options: TimeOptions) -> int:
    """An odd number of steps, of which the axis has about `parts`."""
    shown = 1 if options.overlay else len({*options.tasks}) or np.inf
    steps = max(run.planned_steps * min(shown / run.task_count, 1) for run in runs)
    return int(np.clip(steps // parts, 5, 201)) | 1


def running_mean(values: Array, tasks: Array, window: int) -> Array:
    """The centred mean of an odd `window`, within each task, over the finite values."""

    def window_sums(part: Array) -> Array:
        # Not by cumulative sums, in which one huge value would drown all later ones.
        return np.convolve(part, np.ones(window))[window // 2 : window // 2 + len(part)]

    parts = []
    for part in np.split(values, np.flatnonzero(np.diff(tasks)) + 1):
        finite = np.isfinite(part)
        so_far = np.pad(finite, (window // 2 + 1, window // 2)).cumsum()
        counts = np.maximum(so_far[window:] - so_far[:-window], 1)
        parts.append(np.where(finite, window_sums(np.where(finite, part, 0)) / counts, np.nan))
    return np.concatenate(parts)


def with_running_mean(runs: list[PlottedRun], lines: list[Line], window: int) -> list[Line]:
    """Each run's line, faint, and then their running means."""
    faintness = 0.3 if len(runs) <= 2 else 0.6 / len(runs)
    raw, smooth = [], []
    for run, line in zip(runs, lines, strict=True):
        raw.append(replace(line, dash="solid", width=1, opacity=faintness))
        mean = running_mean(line.y, run.tasks_of(line.x), window)
        smooth.append(step_line(run, f"{line.quantity}_mean_of_{window}", line.x, mean))
    return raw + smooth
