"""COLD's queues: over steps, and as they stood at each task's end."""

from dataclasses import replace

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Cell, Figure, HeatMap, Line, Panel
from labcore.figures.palette import task_colour
from labcore.figures.parts.axes import step_axis, task_axis, task_boundaries
from labcore.figures.parts.notes import divergence_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.scales import Array, ColourScale, finite_range, task_ticks

_PREFIX = "queue/"


def _past_tasks(run: PlottedRun) -> list[int]:
    names = (name for name in run.history.series_names() if name.startswith(_PREFIX))
    return sorted(int(name.removeprefix(_PREFIX)) for name in names)


def _final_queues(run: PlottedRun) -> dict[int, list[float | None]]:
    reports = {end["task"]: end.get("method") or {} for end in run.history.events("task_end")}
    return {task: report["queues"] for task, report in reports.items() if report.get("queues")}


@registry.register(
    "figure",
    "queues",
    label="COLD's queues",
    description="The weight of each past task, step by step and after each task.",
    order=40,
)
@of_training(
    lambda run: bool(_past_tasks(run) or _final_queues(run)),
    needs="queues",
    hint="The methods 'cold' and 'cold-oracle' keep them from the second task on.",
)
def queues(runs: list[PlottedRun]) -> Figure:
    tasks = max(2, *(run.task_count for run in runs))
    tables = [_table(run, tasks) for run in runs]
    scale = ColourScale("Queue", 0, finite_range([*tables, np.zeros(1)])[1])
    past, after = np.arange(1.0, tasks), np.arange(2.0, tasks + 1)
    panels = []
    for row, (run, table) in enumerate(zip(runs, tables, strict=True)):
        is_last = run is runs[-1]
        panels.append(
            Panel(
                (*task_boundaries([run]), *_lines(run, tasks)),
                step_axis(runs, labelled=is_last),
                Axis("Queue", share="queue"),
                title=run.style.label,
                cell=Cell(row, 0, columns=3, column_span=2),
            )
        )
        heat_map = HeatMap(
            x=after,
            y=past,
            values=table,
            scale=scale,
            decimals=2,
            quantity="queue_at_task_end",
            run=run.style,
        )
        x = task_axis("After task", "after_task", 2, tasks)
        panels.append(
            Panel(
                (heat_map,),
                x if is_last else replace(x, label="", numbered=False),
                task_axis("Past task", "past_task", 1, tasks - 1, downward=True),
                title="At each task's end",
                cell=Cell(row, 2, columns=3),
            )
        )
    return Figure(
        title="COLD's queues",
        caption="A past task's queue grows while its loss stays above its reference, and a longer "
        "queue gives that task more weight in training. Queues that keep growing mean forgetting "
        "that is not being repaid.",
        panels=tuple(panels),
        row_heights=({1: 240, 2: 180}.get(len(runs), 140),) * len(runs),
        notes=divergence_notes(runs),
    )


def _table(run: PlottedRun, tasks: int) -> Array:
    """Indexed by the task just ended, from 2, and the past task, from 1."""
    table = np.full((tasks - 1, tasks - 1), np.nan)
    for task, lengths in _final_queues(run).items():
        earlier = numbers(lengths[: task - 1])
        table[task - 2, : len(earlier)] = earlier
    return table


def _lines(run: PlottedRun, tasks: int) -> list[Line]:
    # With many tasks the legend samples the ramp of colours.
    in_legend = {1, *dict(task_ticks(1, tasks - 1))}
    lines = []
    for task in _past_tasks(run):
        steps, values = run.series(f"{_PREFIX}{task}")
        lines.append(
            Line(
                x=steps,
                y=values,
                quantity="queue",
                run=run.style,
                label=f"Task {task}" if task in in_legend else "",
                colour=task_colour(task, tasks - 1),
                width=1.4,
                details={"past_task": task},
            )
        )
    return lines
