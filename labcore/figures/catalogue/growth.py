"""What a growing network costs: its parameters after each task, and what is stored beside it."""

from typing import Any

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Figure, Line, Panel
from labcore.figures.parts.axes import grid, task_axis
from labcore.figures.parts.notes import divergence_notes, run_notes
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.scales import finite_range

_MOST_MARKERS = 20
_PAIR = ("teacher_parameters", "student_parameters")


def _sizes(run: PlottedRun) -> list[dict[str, Any]]:
    """Each `task_end` event, merged with its method's report."""
    return [(end.get("method") or {}) | end for end in run.history.events("task_end")]


def _grows(run: PlottedRun) -> bool:
    sizes = _sizes(run)
    counts = {size.get("parameters") for size in sizes}
    return len(counts) > 1 or any("teacher_parameters" in size for size in sizes)


@registry.register(
    "figure",
    "growth",
    label="Growth",
    description="The network's parameters after each task, and the bytes stored beside it.",
    order=45,
)
@of_training(
    _grows,
    needs="growing network",
    hint="The methods 'der', 'foster' and 'memo' have one once their second task has ended.",
)
def growth(runs: list[PlottedRun]) -> Figure:
    def lines(*keys: str) -> list[Line]:
        return [line for run in runs for key in keys if (line := _line(run, key))]

    total, trainable = lines("parameters"), lines("trainable_parameters")
    pairs, stored = lines(*_PAIR), lines("stored_bytes")
    counts = _axis("Parameters", [*total, *pairs], ("", "k", "M", "G"))
    x = task_axis("After task", "after_task", 1, max(run.task_count for run in runs))
    parts = (
        ("The scored network", [*total, *pairs], counts),
        ("Its trainable part", trainable, counts),
        ("Stored beside it", stored, _axis("Bytes", stored, ("", " kB", " MB", " GB"))),
    )
    note = "The faint line is whichever of teacher and student is not scored."
    paired = [(run, note) for run in runs if _line(run, _PAIR[0])]
    return Figure(
        title="Growth",
        caption="A network that grows buys its accuracy with memory, so weigh methods by the first "
        "and last panels together; a parameter takes 4 bytes. Stored are the remembered samples "
        "and any second network. Only the trainable part is perturbed by a step, or measured by "
        "the Hessian.",
        panels=tuple(
            Panel(tuple(marks), x, y, title=title, cell=cell)
            for (title, marks, y), cell in zip(parts, grid(3, 3), strict=True)
        ),
        row_heights=(220,),
        notes=(*run_notes(paired, len(runs)), *divergence_notes(runs)),
    )


def _line(run: PlottedRun, key: str) -> Line | None:
    sizes = [size for size in _sizes(run) if key in size]
    if not sizes:
        return None
    return Line(
        x=numbers([size["task"] for size in sizes]),
        y=numbers([size[key] for size in sizes]),
        quantity=key,
        markers=run.task_count <= _MOST_MARKERS,
        opacity=0.35 if key in _PAIR else 1.0,
        **run.look,
    )


def _axis(label: str, lines: list[Line], suffixes: tuple[str, ...]) -> Axis:
    """From zero, with a suffix for each power of 1000."""
    top = 1.08 * max(finite_range([np.zeros(1), *(line.y for line in lines)])[1], 1)
    decade = 10 ** np.floor(np.log10(top))
    step = next(decade * part for part in (0.2, 0.5, 1, 2) if top / (decade * part) <= 6)
    power = min(int(np.log10(top) // 3), len(suffixes) - 1)
    ticks = tuple(
        (value, f"{value / 1000**power:g}{suffixes[power]}" if value else "0")
        for value in np.arange(0, top, step).tolist()
    )
    return Axis(label, limits=(0, top), ticks=ticks)
