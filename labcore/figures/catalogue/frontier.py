"""Accuracy against forgetting across runs that keep queues, and their mean queue."""

from collections import defaultdict
from typing import Any

import numpy as np

from labcore import registry
from labcore.figures.description import Axis, Cell, Figure, Line, Mark, Panel, Points
from labcore.figures.palette import DASHES, RUN_COLOURS, shorten
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.recipe import of_training
from labcore.figures.scales import Array, tick_text

Config = dict[str, Any]
_PREFERRED_KEY = "method.V"


def _queues(run: PlottedRun) -> Array:
    reports = (end.get("method") or {} for end in run.history.events("task_end"))
    return numbers([length for report in reports for length in report.get("queues", [])])


@registry.register(
    "figure",
    "frontier",
    label="Accuracy against forgetting",
    description="What a sweep of V, or of any other key, does to accuracy, forgetting and queues.",
    order=39,
)
@of_training(
    lambda run: _queues(run).size > 0 and run.folder.status == "finished",
    needs="finished runs with queues",
    hint="The preset 'cold-frontier' trains several.",
    fewest=2,
)
def frontier(runs: list[PlottedRun]) -> Figure:
    configs = [_config(run) for run in runs]
    differing = [
        key
        for key in dict.fromkeys(key for config in configs for key in config)
        if len({repr(config[key]) for config in configs if key in config}) > 1
    ]
    along = _axis_key(configs, differing)
    validated = all("validation" in run.folder.summary() for run in runs)
    # The runs of a point differ in their seed alone, and the points of a curve in `along`.
    curves: dict[str, dict[float, list[PlottedRun]]] = defaultdict(lambda: defaultdict(list))
    for run, config in zip(runs, configs, strict=True):
        name = ", ".join(_words(k, config[k]) for k in differing if k in config and k != along)
        points = curves[name]
        points[config[along] if along else list(curves).index(name)].append(run)

    trade_off: list[Mark] = []
    queues: list[Mark] = []
    for index, (name, points) in enumerate(curves.items()):
        x = numbers(sorted(points))
        scores = [numbers([_scores(s, validated) for s in points[value]]) for value in x]
        forgetting, accuracy, queue = np.array([each.mean(0) for each in scores]).T
        across, up, queue_error = np.array([_deviation(each) for each in scores]).T
        colour = RUN_COLOURS[index % len(RUN_COLOURS)]
        dash = DASHES[index // len(RUN_COLOURS) % len(DASHES)]
        look: dict[str, Any] = {"label": name, "colour": colour, "dash": dash}
        details = {"curve": name, "runs": numbers([len(each) for each in scores])}
        names = tuple(_words(along, value) if along else shorten(name, 30) for value in x)
        trade_off += [
            Line(
                x=forgetting,
                y=accuracy,
                error=up if np.isfinite(up).any() else None,
                quantity="last_accuracy",
                details=details | {"forgetting_error": across} | ({along: x} if along else {}),
                **look,
            ),
            *(
                Line(x=numbers([f - e, f + e]), y=numbers([a, a]), width=1, colour=colour)
                for f, a, e in zip(forgetting, accuracy, across, strict=True)
                if e > 0
            ),
            Points(x=forgetting, y=accuracy, names=names, **look),
        ]
        error = queue_error if np.isfinite(queue_error).any() else None
        queues.append(
            Line(
                x=x,
                y=queue,
                error=error,
                markers=True,
                quantity="mean_queue",
                details=details,
                **look,
            )
        )

    counts = sorted({len(runs) for points in curves.values() for runs in points.values()})
    split = "validation" if validated else "test"
    return Figure(
        title="Accuracy against forgetting",
        caption="Up and to the left is better. The mean queue is over every past task at every "
        "task's end. A larger V favours the new task, so it should lengthen the queues and move "
        "a point to the right.",
        panels=(
            Panel(
                tuple(trade_off),
                Axis("Forgetting (points)", "forgetting"),
                Axis("Last accuracy (%)"),
                cell=Cell(0, 0, 2),
            ),
            Panel(
                tuple(queues),
                _axis(along, configs, list(curves)),
                Axis("Mean queue"),
                cell=Cell(0, 1, 2),
            ),
        ),
        row_heights=(300,),
        notes=(f"Scores on the {split} split. {_averaging(counts)}",),
    )


def _config(run: PlottedRun) -> Config:
    """By dotted key. The seed and the device, which stand outside the tables, are left out."""
    tables = {name: t for name, t in run.folder.config.items() if isinstance(t, dict)}
    return {f"{name}.{key}": value for name, t in tables.items() for key, value in t.items()}


def _axis_key(configs: list[Config], differing: list[str]) -> str:
    numeric = [k for k in differing if all(type(c.get(k)) in (int, float) for c in configs)]
    return _PREFERRED_KEY if _PREFERRED_KEY in numeric else next(iter(numeric), "")


def _axis(along: str, configs: list[Config], curves: list[str]) -> Axis:
    if not along:
        ticks = tuple((place, shorten(name, 20)) for place, name in enumerate(curves))
        return Axis(limits=(-0.5, len(curves) - 0.5), ticks=ticks)
    values = [config[along] for config in configs]
    return Axis(along.partition(".")[2], along, log=0 < 10 * min(values) <= max(values))


def _words(key: str, value: Any) -> str:
    short = key.partition(".")[2]
    text = tick_text(value) if isinstance(value, float) else str(value)
    return text if short == "name" else f"{short} = {text}"


def _scores(run: PlottedRun, validated: bool) -> tuple[float, float, float]:
    summary = run.folder.summary()
    scores = summary["validation"] if validated else summary
    return scores["forgetting"], scores["last_accuracy"], _queues(run).mean()


def _deviation(scores: Array) -> Array:
    return scores.std(0, ddof=1) if len(scores) > 1 else np.full(scores.shape[1], np.nan)


def _averaging(counts: list[int]) -> str:
    if counts == [1]:
        return "Each point is one run."
    many = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
    return f"A point is the mean of {many} runs that differ only in seed, ± a standard deviation."
