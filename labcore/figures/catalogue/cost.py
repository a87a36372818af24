"""What runs pay for their results: a growing network, the bytes stored, and time in steps."""

from dataclasses import replace

import numpy as np

from labcore.figures.description import Axis, Bars, Cell, Figure, Line, Panel
from labcore.figures.parts.axes import grid, task_axis
from labcore.figures.parts.notes import divergence_notes, run_notes
from labcore.figures.plotted_run import PlottedRun, number, numbers
from labcore.figures.recipe import of_training
from labcore.figures.render.geometry import bar_places
from labcore.figures.scales import finite_range
from labcore.store.schema.base import Count, Stored
from labcore.store.schema.events import TaskEnd
from labcore.store.schema.run import Status

_MOST_MARKERS = 20


class _SizeReport(Stored):
    trainable_parameters: Count


class _PairReport(Stored):
    """Of a method that keeps two networks, and scores one."""

    teacher_parameters: Count
    student_parameters: Count


def _grows(run: PlottedRun) -> bool:
    counts = {end.parameters for end in run.history.events(TaskEnd)}
    return len(counts) > 1 or bool(run.reports(_PairReport))


@of_training(
    "growth",
    label="Growth",
    description="The network's parameters after each task, and the bytes stored beside it.",
    order=45,
    applies=_grows,
    needs="growing network",
    hint="The methods 'der', 'foster' and 'memo' have one once their second task has ended.",
)
def growth(runs: list[PlottedRun]) -> Figure:
    lines = [line for run in runs for line in _size_lines(run)]

    def of(*quantities: str) -> list[Line]:
        return [line for line in lines if line.quantity in quantities]

    total, trainable = of("parameters"), of("trainable_parameters")
    pairs, stored = of(*_PairReport.model_fields), of("stored_bytes")
    counts = _count_axis("Parameters", [*total, *pairs], ("", "k", "M", "G"))
    x = task_axis("After task", "after_task", 1, max(run.task_count for run in runs))
    parts = (
        ("The scored network", [*total, *pairs], counts),
        ("Its trainable part", trainable, counts),
        ("Stored beside it", stored, _count_axis("Bytes", stored, ("", " kB", " MB", " GB"))),
    )
    note = "The faint line is whichever of teacher and student is not scored."
    notes = run_notes(runs, lambda run: note if run.reports(_PairReport) else "")
    return Figure(
        title="Growth",
        caption="A network that grows buys its accuracy with memory, so weigh methods by the first "
        "and last panels together; a parameter takes 4 bytes. Stored are the remembered samples "
        "and any second network. Only the trainable part is perturbed by a step, or measured by "
        "the Hessian.",
        panels=tuple(
            Panel(marks, x, y, title=title, cell=cell)
            for (title, marks, y), cell in zip(parts, grid(3, 3), strict=True)
        ),
        heights=(220,),
        notes=notes + divergence_notes(runs),
    )


def _size_lines(run: PlottedRun) -> list[Line]:
    ends = {end.task: end for end in run.history.events(TaskEnd)}
    trainable, pairs = run.reports(_SizeReport), run.reports(_PairReport)
    sizes = {
        "parameters": {task: end.parameters for task, end in ends.items()},
        "stored_bytes": {task: end.stored_bytes for task, end in ends.items()},
        "trainable_parameters": {task: own.trainable_parameters for task, own in trainable.items()},
        "teacher_parameters": {task: pair.teacher_parameters for task, pair in pairs.items()},
        "student_parameters": {task: pair.student_parameters for task, pair in pairs.items()},
    }
    return [
        Line(
            x=numbers(list(by_task)),
            y=numbers(list(by_task.values())),
            quantity=quantity,
            markers=run.task_count <= _MOST_MARKERS,
            opacity=0.35 if quantity in _PairReport.model_fields else 1.0,
            **run.look,
        )
        for quantity, by_task in sizes.items()
        if by_task
    ]


def _count_axis(label: str, lines: list[Line], suffixes: tuple[str, ...]) -> Axis:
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


def _is_costed(run: PlottedRun) -> bool:
    state = run.folder.state()
    known = state.results.stored_bytes is not None and state.results.step_seconds > 0
    return state.status is Status.FINISHED and known


@of_training(
    "cost",
    label="Cost",
    description="The bytes that finished runs stored and their time in steps, with the ratios.",
    order=46,
    applies=_is_costed,
    needs="finished runs",
    hint="Choose more, or let them finish.",
    fewest=2,
)
def cost(runs: list[PlottedRun]) -> Figure:
    results = [run.folder.state().results for run in runs]
    stored = [number(each.stored_bytes) / 1e6 for each in results]
    seconds = [each.step_seconds for each in results]
    differences: dict[str, set[object]] = {
        "These runs took different numbers of steps.": {each.steps for each in results},
        "These runs ran on different devices.": {run.folder.manifest.device for run in runs},
    }
    sizes = _ratio_panel(runs, "stored_mb", stored, max(stored), "Against the largest", "MB")
    times = _ratio_panel(
        runs, "step_seconds", seconds, min(seconds), "Against the quickest", "Seconds"
    )
    panels = (
        replace(sizes, title="Stored beside the network", cell=Cell(0, 0, 2)),
        replace(times, title="Time in steps", cell=Cell(0, 1, 2)),
    )
    return Figure(
        title="Cost",
        caption="Stored is what a method holds after the last task: samples, gradients, bases or a "
        "second network. The time leaves out evaluations, probes and a method's work between "
        "tasks. It is wall-clock time, so runs that shared a machine slowed each other.",
        panels=panels,
        heights=(220,),
        notes=tuple(note for note, values in differences.items() if len(values) > 1),
    )


def _ratio_panel(
    runs: list[PlottedRun], quantity: str, values: list[float], base: float, x: str, y: str
) -> Panel:
    """A bar for each run, with its ratio to `base` below it."""
    bars = tuple(
        Bars(
            x=numbers([0]),
            y=numbers([value]),
            quantity=quantity,
            details={"ratio": value / base if base else ""},
            **run.look,
        )
        for run, value in zip(runs, values, strict=True)
    )
    panel = Panel(bars, Axis(), Axis(y, limits=(0, 1.15 * max(values) or 1)))
    ticks = tuple(
        (float(bar_places(panel, bar)[0][0]), f"{value / base:.3g}×" if base else "–")
        for bar, value in zip(bars, values, strict=True)
    )
    return replace(panel, x=Axis(x, limits=(-0.5, 0.5), ticks=ticks))
