"""What finished runs paid for their results: the bytes stored, and the time spent in steps."""

from dataclasses import replace
from typing import Any

from labcore import registry
from labcore.figures.description import Axis, Bars, Cell, Figure, Panel
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.render.geometry import bar_places


def _is_costed(run: PlottedRun) -> bool:
    summary = run.folder.summary()
    known = summary.get("stored_bytes") is not None and bool(summary.get("step_seconds"))
    return summary["status"] == "finished" and known


@registry.register(
    "figure",
    "cost",
    label="Cost",
    description="The bytes that finished runs stored and their time in steps, with the ratios.",
    order=46,
)
@of_training(_is_costed, needs="finished runs", hint="Choose more, or let them finish.", fewest=2)
def cost(runs: list[PlottedRun]) -> Figure:
    summaries = [run.folder.summary() for run in runs]
    stored = [summary["stored_bytes"] / 1e6 for summary in summaries]
    seconds = [summary["step_seconds"] for summary in summaries]
    sizes = _panel(runs, "stored_mb", stored, max(stored), "Against the largest", "MB")
    times = _panel(runs, "step_seconds", seconds, min(seconds), "Against the quickest", "Seconds")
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
        row_heights=(220,),
        notes=_unlike(summaries),
    )


def _panel(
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


def _unlike(summaries: list[dict[str, Any]]) -> tuple[str, ...]:
    differences = {"steps": "took different numbers of steps", "device": "ran on different devices"}
    return tuple(
        f"These runs {text}."
        for key, text in differences.items()
        if any(summary[key] != summaries[0][key] for summary in summaries)
    )
