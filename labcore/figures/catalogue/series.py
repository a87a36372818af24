"""Any series that a method, a step or a tracked loop has logged."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import field_validator

from labcore import registry
from labcore.comparison.labels import some_of
from labcore.errors import unknown
from labcore.figures.description import FULL_WIDTH, HALF_WIDTH, Axis, Figure, Line, Panel
from labcore.figures.parts.axes import grid, step_axis, suits_log, task_boundaries
from labcore.figures.parts.notes import divergence_notes
from labcore.figures.parts.steps import smoothing_window, step_line, with_running_mean
from labcore.figures.parts.time_axis import TimeOptions, along_time
from labcore.figures.plotted_run import PlottedRun
from labcore.figures.recipe import of_training
from labcore.settings import setting

SERIES = "series"
_MOST_PANELS = 24
_MOST_MARKERS = 30
# A series is noisy if it changes direction at more than this share of its values.
_NOISY = 0.25


class SeriesOptions(TimeOptions):
    series: str = setting(
        "",
        "The names of the series to draw, with commas between them. Empty: those that no other "
        "figure shows, or all if there are none.",
        max_length=2000,
    )
    log: bool = setting(False, "Use a logarithmic scale where it fits.", label="Log scale")

    @field_validator("series", mode="before")
    @classmethod
    def _may_be_a_list(cls, names: Any) -> Any:
        return ",".join(map(str, names)) if isinstance(names, list) else names


def unshown_series(runs: list[PlottedRun]) -> list[str]:
    """The series that no other figure draws, in the order of their first values."""
    recipes = [entry.target for entry in registry.declared("figure") if entry.target.series]
    names = (
        name
        for run in runs
        for name in run.history.series_names()
        if not any(recipe.draws(name) and recipe.applies(run) for recipe in recipes)
    )
    return sorted(dict.fromkeys(names), key="epoch".__eq__)  # a counter says the least


@of_training(
    SERIES,
    label="Logged series",
    description="Any number that a method, a step or your own loop has logged, step by step.",
    settings=SeriesOptions,
    order=48,
    applies=lambda run: bool(run.history.series_names()),
    live=lambda run: bool(unshown_series([run])),
    needs="logged series",
    hint="Wait until training has begun.",
)
@along_time
def series(runs: list[PlottedRun], options: SeriesOptions) -> Figure:
    names = _chosen(runs, options.series)
    shown = names
    if len(names) > _MOST_PANELS and not options.series:  # such as a queue for each past task
        shown = [name for name in names if not name.rpartition("/")[2].isdigit()] or names
    shown = shown[:_MOST_PANELS]
    cut = [name for name in names if name not in shown]
    window, alone, cells = smoothing_window(runs, 40, options), len(shown) == 1, grid(len(shown), 3)
    panels, smoothed, gaps = [], False, []
    for name, cell in zip(shown, cells, strict=True):
        lines = {run: step_line(run, name, *run.series(name)) for run in runs}
        lines = {run: line for run, line in lines.items() if len(line.x)}
        y = Axis(log=options.log and suits_log([line.y for line in lines.values()]))
        if not all(np.isfinite(line.y).all() for line in lines.values()):
            gaps.append(name)
        if noisy := any(_is_noisy(line, window) for line in lines.values()):
            marks = with_running_mean(list(lines), list(lines.values()), window)
        else:
            marks = [replace(each, markers=len(each.x) <= _MOST_MARKERS) for each in lines.values()]
        smoothed |= noisy
        boundaries = task_boundaries(runs, named=alone)
        title, y = ("", replace(y, label=name)) if alone else (name, y)
        panels.append(Panel((*boundaries, *marks), step_axis(runs), y, title=title, cell=cell))

    caption = "Each value as it was logged."
    if not options.overlay:
        caption += " Dotted lines are task boundaries."
    if smoothed:
        caption += f" A noisy series is faint, under its running mean of {window} values."
    cautions = [f"Values that are not finite leave gaps in {some_of(gaps, 6, ', ')}."] * bool(gaps)
    if cut:
        cautions.append(f"Left out for room: {some_of(cut, 6, ', ')}. Name the series to draw.")
    return Figure(
        title=shown[0] if alone else "Logged series",
        caption=caption,
        panels=panels,
        heights=(250 if alone else 170,),
        cautions=tuple(cautions),
        notes=divergence_notes(runs),
        width=HALF_WIDTH if alone else FULL_WIDTH,
    )


def _chosen(runs: list[PlottedRun], wanted: str) -> list[str]:
    known = dict.fromkeys(name for run in runs for name in run.history.series_names())
    if wanted in known:  # which may itself hold a comma
        return [wanted]
    names = list(dict.fromkeys(filter(None, map(str.strip, wanted.split(",")))))
    for name in names:
        if name not in known:
            raise unknown("series", name, known)
    return names or unshown_series(runs) or list(known)


def _is_noisy(line: Line, window: int) -> bool:
    slopes = np.sign(np.diff(line.y))
    long = len(line.y) > max(_MOST_MARKERS, 3 * window)
    return long and float(np.mean(slopes[1:] * slopes[:-1] < 0)) > _NOISY
