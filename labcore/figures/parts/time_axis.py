"""The options of the figures that run along training: steps or epochs, and which tasks.

A figure is described along all steps, and `along_time` then moves and cuts its marks.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import wraps
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import Field, field_validator

from labcore.comparison.labels import some_of
from labcore.errors import UserError
from labcore.figures.description import (
    FULL_WIDTH,
    Axis,
    Boundaries,
    Figure,
    Line,
    Mark,
    Panel,
    Strip,
)
from labcore.figures.palette import task_colour
from labcore.figures.parts.axes import boundaries_at, grid, task_label
from labcore.figures.plotted_run import PlottedRun
from labcore.figures.scales import Array
from labcore.settings import Choice, setting

_Timed = Line | Strip


class UnitOptions(Choice):
    x: Literal["step", "epoch"] = setting(
        "step",
        "What the horizontal axis counts. Live's cursor counts steps, so along epochs the figure "
        "stays whole when the cursor goes back.",
        label="Horizontal axis",
    )


class TimeOptions(UnitOptions):
    tasks: list[Annotated[int, Field(ge=1, le=10_000)]] = setting(
        [], "The tasks to draw, such as 1, 5, 9. Empty: all.", max_length=1000
    )
    overlay: bool = setting(
        False,
        "Start each task at 0, with a colour for each task and a panel for each run. Live's "
        "cursor then has no place on the figure.",
        label="Overlay the tasks",
    )

    @field_validator("tasks", mode="before")
    @classmethod
    def _may_be_one(cls, tasks: Any) -> Any:
        return [tasks] if type(tasks) is int else tasks

    def chosen(self, runs: list[PlottedRun]) -> list[int]:
        """In order, and with those still to come, so that a task keeps its colour."""
        count = max(run.task_count for run in runs)
        if self.tasks and max(self.tasks) > count:
            raise UserError(
                f"There is no task {max(self.tasks)} to draw. Choose tasks from 1 to {count}."
            )
        return sorted({*self.tasks}) or list(range(1, count + 1))


_Options = TypeVar("_Options", bound=UnitOptions)
_Draw = Callable[[list[PlottedRun], _Options], Figure]


def along_time(draw: _Draw[_Options]) -> _Draw[_Options]:
    """Applies the options to the panels that have a `step_axis`."""

    @wraps(draw)
    def arranged(runs: list[PlottedRun], options: _Options) -> Figure:
        whole = options if isinstance(options, TimeOptions) else TimeOptions(**dict(options))
        return _TimeAxis(runs, whole).arrange(draw(runs, options))

    return arranged


class _TimeAxis:
    def __init__(self, runs: list[PlottedRun], options: TimeOptions) -> None:
        self._runs, self._options = {run.style: run for run in runs}, options
        self._tasks = options.chosen(runs)
        self._edges = {run: self._task_edges(run) for run in runs}

    def arrange(self, figure: Figure) -> Figure:
        options = self._options
        timed = [panel for panel in figure.panels if panel.x.share == "step"]
        if options.x == "step" and not options.tasks and not options.overlay:
            changed = {p: replace(p, marks=list(map(self._with_epochs, p.marks))) for p in timed}
            return replace(figure, panels=[changed.get(p, p) for p in figure.panels])
        if not timed:
            raise UserError(
                "A task of these runs takes no steps, so this figure runs along the tasks learnt. "
                "Leave x, tasks and overlay at their defaults."
            )
        changed = {panel: self._moved(panel) for panel in timed}
        if not any(mark.run for panel in changed.values() for mark in panel.marks):
            tasks = some_of([str(task) for task in self._tasks], 6, ", ")
            raise UserError(
                f"This figure has no values in task{'s' * (len(self._tasks) > 1)} {tasks}. Choose "
                "other tasks, or wait until training has come that far."
            )
        figure = replace(figure, panels=[changed.get(p, p) for p in figure.panels], tile=())
        if not options.overlay:
            return figure
        figure = replace(figure, caption=f"{figure.caption} Each task starts at 0, in its colour.")
        if len(self._runs) == 1 or all(p.title in [s.label for s in self._runs] for p in timed):
            return figure  # it has a panel for each run already
        return replace(figure, panels=self._side_by_side(figure), width=FULL_WIDTH)

    def _task_edges(self, run: PlottedRun) -> Array:
        """Where each task starts, and then where the run has come to."""
        steps = np.array([*run.task_starts(), run.last_step], dtype=np.float64)
        if self._options.x == "step":
            return steps
        lengths = np.where(np.diff(steps) > 0, run.epochs.done(steps[1:]), 0)
        for task in np.flatnonzero(np.isnan(lengths)) + 1:
            if task in self._tasks or (task < self._tasks[-1] and not self._options.overlay):
                raise UserError(_unknown_epochs(run, int(task)))
        return np.append(0, np.nan_to_num(lengths).cumsum())

    def _axis(self, panel: Panel) -> Axis:
        unit, overlay = self._options.x, self._options.overlay
        spans = np.array(
            [
                own[t - 1 : t + 1]
                for own in self._edges.values()
                for t in self._tasks
                if t < len(own)
            ]
        ).reshape(-1, 2)
        spans = spans - overlay * spans[:, :1]
        low, high = spans.min(initial=np.inf), spans.max(initial=0)
        # The column `epoch` is taken: it numbers a task's epochs, as a run's history does.
        column = ("step" if unit == "step" else "epochs") + "_in_task" * overlay
        label = unit.capitalize() + " within the task" * overlay if panel.x.label else ""
        limits = (float(low), float(high + 0.015 * (high - low))) if high > low else None
        return replace(panel.x, label=label, column=column, share=column, limits=limits)

    def _runs_in(self, panel: Panel) -> list[PlottedRun]:
        styles = {mark.run for mark in panel.marks}
        return [run for style, run in self._runs.items() if style in styles]

    def _moved(self, panel: Panel) -> Panel:
        x, runs = self._axis(panel), self._runs_in(panel)
        marks: list[Mark] = []
        if panel.marks_of(Boundaries) and runs and not self._options.overlay:
            edges = [self._edges[run].tolist() for run in runs]
            marks += boundaries_at(runs, edges, self._tasks, named=not panel.title)
        for mark in panel.marks:
            if isinstance(mark, _Timed) and mark.run:
                marks += self._pieces(self._with_epochs(mark), self._runs[mark.run])
            elif isinstance(mark, Line) and x.limits:  # a level, such as 0
                marks.append(replace(mark, x=np.array(x.limits)))
        return replace(panel, marks=marks, x=x)

    def _with_epochs(self, mark: Any) -> Any:
        """With the CSV columns that say when each value was taken."""
        if not (isinstance(mark, _Timed) and mark.run and len(mark.x)):
            return mark
        run = self._runs[mark.run]
        when = {"step": mark.x, "task": run.tasks_of(mark.x), "epoch": run.epochs.numbers(mark.x)}
        if not isinstance(mark.details.get("task", mark.x), np.ndarray):
            when["during_task"] = when["task"]  # its own `task` is the one that was tested
        return replace(mark, details=when | dict(mark.details))

    def _pieces(self, mark: _Timed, run: PlottedRun) -> Iterator[_Timed]:
        """A mark for each stretch of chosen tasks, or for each task if they are overlaid."""
        options, edges = self._options, self._edges[run]
        tasks = run.tasks_of(mark.x).astype(int).clip(1, len(edges) - 1)
        if options.x == "step":
            within = mark.x - edges[tasks - 1]
        else:
            within = np.where(mark.x > 0, run.epochs.done(mark.x), 0)
        x = within if options.overlay else edges[tasks - 1] + within
        kept = np.flatnonzero(np.isin(tasks, self._tasks))
        stretches = tasks if options.overlay else tasks - np.searchsorted(self._tasks, tasks)
        for part in filter(len, np.split(kept, np.flatnonzero(np.diff(stretches[kept])) + 1)):
            piece = _cut(replace(mark, x=x), part)
            yield self._in_colour(piece, run, tasks[part[0]]) if options.overlay else piece

    def _in_colour(self, mark: _Timed, run: PlottedRun, task: int) -> _Timed:
        """Whatever is not the run's own curve, such as a threshold, is dashed."""
        colour = task_colour(self._tasks.index(task) + 1, len(self._tasks))
        if isinstance(mark, Line) and mark.opacity < 1:
            mark = replace(mark, opacity=mark.opacity * min(3 / len(self._tasks), 1) ** 0.5)
        if mark.label != run.style.label:
            return replace(mark, colour=colour, dash="dash" if mark.dash == "solid" else mark.dash)
        return replace(mark, colour=colour, dash="solid", label=task_label(task, self._tasks))

    def _side_by_side(self, figure: Figure) -> list[Panel]:
        """Each panel once for each run, on one scale, since colours now tell the tasks apart."""
        panels: list[Panel] = []
        for index, panel in enumerate(figure.panels):
            y = replace(panel.y, label=panel.y.label or panel.title, share=f"overlay {index}")
            about = f"{panel.title}: " if panel.title and panel.y.label else ""
            cells = grid(len(self._runs), 3, panels[-1].cell.end_row if panels else 0)
            for style, cell in zip(self._runs, cells, strict=True):
                marks = [mark for mark in panel.marks if mark.run in (style, None)]
                own = replace(y, label="", numbered=False) if cell.column else y
                panels.append(Panel(marks, panel.x, own, title=about + style.label, cell=cell))
        return panels


def _cut(mark: _Timed, kept: Any) -> _Timed:
    def cut(columns: Any) -> dict[str, Any]:
        return {key: part[kept] for key, part in columns.items() if isinstance(part, np.ndarray)}

    own = cut({field.name: getattr(mark, field.name) for field in fields(mark)})
    return replace(mark, **own, details={**mark.details, **cut(mark.details)})


def _unknown_epochs(run: PlottedRun, task: int) -> str:
    if run.folder.manifest.tracked:
        why = (
            "Its loop must log them, as in run.step(loss, epoch=epoch), or its loaders need a len."
        )
    else:
        why = "The release that trained it did not log them, so train it again."
    return f"The epochs of {run.style.label} are not known in task {task}. {why} Or set x to step."
