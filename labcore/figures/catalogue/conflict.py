"""The cosine between the gradients of the loss's parts, which PCGrad, GradVac and CAGrad log."""

from dataclasses import replace
from typing import Any

import numpy as np

from labcore.figures.description import FULL_WIDTH, HALF_WIDTH, Axis, Figure, Line, Panel
from labcore.figures.parts.axes import grid, step_axis, task_boundaries
from labcore.figures.parts.notes import divergence_notes
from labcore.figures.parts.steps import smoothing_window, step_line, with_running_mean
from labcore.figures.parts.time_axis import TimeOptions, along_time
from labcore.figures.plotted_run import PlottedRun
from labcore.figures.recipe import of_training

_COSINE, _TARGET = "part_cosine/", "target_cosine/"


def _pairs(run: PlottedRun) -> list[str]:
    names = run.history.series_names()
    return [name.removeprefix(_COSINE) for name in names if name.startswith(_COSINE)]


@of_training(
    "conflict",
    label="Gradient conflict",
    description="The cosine between the gradients of every two parts of the loss.",
    settings=TimeOptions,
    order=31,
    applies=lambda run: bool(_pairs(run)),
    series=(f"{_COSINE}*", f"{_TARGET}*"),
    needs="cosines between parts of the loss",
    hint="The steps 'pcgrad', 'gradvac' and 'cagrad' log them once the loss has two parts.",
    instrument=True,
)
@along_time
def conflict(runs: list[PlottedRun], options: TimeOptions) -> Figure:
    pairs = list(dict.fromkeys(pair for run in runs for pair in _pairs(run)))
    window, alone = smoothing_window(runs, 40, options), len(pairs) == 1
    y = Axis("Cosine", limits=(-1.05, 1.05))
    zero = Line(x=np.array([0.0, max(run.last_step for run in runs)]), y=np.zeros(2), width=0.6)
    panels, has_target = [], False
    for pair, cell in zip(pairs, grid(len(pairs), 3), strict=True):
        cosines, targets = _lines(runs, _COSINE + pair), _lines(runs, _TARGET + pair)
        has_target |= bool(targets)
        neutral: dict[str, Any] = {"colour": None} if len(targets) == 1 else {}
        marks = (
            *task_boundaries(runs),
            zero,
            *with_running_mean(list(cosines), list(cosines.values()), window),
            *(
                replace(line, label="Target τ", dash="dash", width=1.4, **neutral)
                for line in targets.values()
            ),
        )
        title = pair.replace("-", ", ", 1).capitalize()
        panels.append(Panel(marks, step_axis(runs), y, title=title, cell=cell))
    caption = (
        "Below 0, a step down one part of the loss raises the other. The cosine is taken before "
        f"the step corrects it. Faint lines show every step, bold lines a running mean of {window} "
        "steps that restarts with each task."
    )
    if has_target:
        caption += " GradVac turns the gradients wherever their cosine is below its target τ."
    return Figure(
        title="Gradient conflict",
        caption=caption,
        panels=panels,
        heights=(250 if alone else 190,),
        notes=divergence_notes(runs),
        width=HALF_WIDTH if alone else FULL_WIDTH,
    )


def _lines(runs: list[PlottedRun], name: str) -> dict[PlottedRun, Line]:
    return {run: step_line(run, name, *run.series(name)) for run in runs if run.has_series(name)}
