"""A sweep's summary: lines along one key, or heat maps over two, with the winner marked."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from labcore.comparison.differences import number_text
from labcore.comparison.groups import Group, has_validation
from labcore.comparison.labels import some_of, told_apart
from labcore.comparison.metrics import CURVATURE, CURVATURE_NOTE, METRICS, Metric
from labcore.comparison.statistics import Estimate
from labcore.comparison.sweeps import (
    NO_KEY,
    Selection,
    choose_axes,
    choose_winner,
    is_number,
    slices,
    values_of,
)
from labcore.config.naming import key_text
from labcore.errors import UserError
from labcore.figures.description import Axis, Figure, Line, Mark, Panel, Points
from labcore.figures.palette import ALERT, LONGEST_LABEL, RUN_COLOURS, shorten
from labcore.figures.parts.axes import diverged_cells, grid, heat_map
from labcore.figures.parts.groups import (
    GroupOptions,
    errors,
    group_cautions,
    group_notes,
    looks,
    means,
    means_finding,
    numbered_look,
    require_results,
    seed_counts,
    spans_decades,
    value_column,
)
from labcore.figures.plotted_run import numbers
from labcore.figures.recipe import of_groups
from labcore.figures.scales import ColourScale, finite_range
from labcore.settings import setting

_MOST_TICKS = 12


class SweepFigureOptions(GroupOptions):
    metric: Literal[*METRICS] = setting(  # type: ignore[valid-type]
        "average_accuracy", "What to draw, and to pick the winner by."
    )
    x: str = setting("", "The key along x, such as step.rho. Empty: the first that is swept.")
    y: str = setting(
        "", f"The heat map's other key, or {NO_KEY} for lines. Empty: a second swept number."
    )
    split: Literal["auto", "validation", "test"] = setting(
        "auto", "auto is validation where the runs have it. The winner is never picked on test."
    )
    missing: int = setting(
        0,
        "How many of the sweep's runs were deleted. With any, no winner is picked.",
        ge=0,
        le=10**6,
    )
    winner: bool = setting(True, "Pick a winner. Off, the finding gives the range of the means.")


@dataclass(frozen=True)
class _Summary:
    groups: list[Group]
    metric: Metric
    label: str
    found: dict[Group, Estimate | None]
    winner: Group | None


@of_groups(
    "sweep",
    label="Sweep summary",
    description="A metric along one swept key or over two, with the winner on validation data.",
    settings=SweepFigureOptions,
    order=89,
)
def sweep(groups: list[Group], options: SweepFigureOptions) -> Figure:
    metric, split = METRICS[options.metric], options.split
    if split == "auto":
        split = "validation" if has_validation(groups) else "test"
    x, y = choose_axes(groups, options.x, options.y)
    require_results(groups, split)
    found = {group: group.estimate(metric.key, split) for group in groups}
    if not any(found.values()):
        raise UserError(f"None of these runs has a {metric.key} on {split} data. Choose another.")
    label = f"{metric.heading}, {split}" if metric.by_split else metric.heading
    if options.winner:
        choice = choose_winner(groups, metric.key, options.missing)
    else:
        choice = Selection(None, means_finding(groups, metric.key, f"{metric.label} runs", split))
    summary = _Summary(groups, metric, label, found, choice.winner)
    optimistic = "The winner's score here is optimistic: report its test score."
    panels = _heat_maps(summary, x, y) if y else [_lines(summary, x)]
    apart = [
        f"{group.label} {number_text(each.mean, metric)}"
        for group in slices(groups, [x, y])[1]
        if y and (each := found[group])
    ]
    level = f" A level line is a group that has no {x}." * bool(slices(groups, [x])[1])
    reading = " A cell is a mean over seeds, and an empty one has no finished run." if y else level
    return Figure(
        title=f"{metric.label} by {' and '.join(key_text(key) for key in (x, y) if key)}",
        caption=f"Seeds vary, so neighbours may not truly differ.{reading}",
        panels=panels,
        heights=(300 if len(panels) <= 3 else 220,),
        finding=choice.text,
        cautions=group_cautions(groups, options, options.missing),
        notes=group_notes(
            groups,
            options,
            optimistic * bool(choice.winner and metric.by_split and split == "validation"),
            f"Outside the grid: {some_of(apart)}." * bool(apart),
            seed_counts(list(found.values()), intervals=not y),
            CURVATURE_NOTE * (metric.key in CURVATURE),
        ),
    )


def _texts(groups: list[Group], key: str) -> list[str]:
    def text(value: object) -> str:
        holders = [group for group in groups if group.config.get(key) == value]
        steps = {group.naming.step for group in holders} if key == "step.name" else set()
        steps.discard("")
        return shorten(steps.pop() if len(steps) == 1 else holders[0].naming.value(key), 18)

    return [text(value) for value in values_of(groups, key)]


def _even_axis(groups: list[Group], key: str, column: str = "") -> Axis:
    ticks = tuple(enumerate(_texts(groups, key)))
    stride = -(-len(ticks) // _MOST_TICKS)
    return Axis(key_text(key), column, limits=(-0.5, len(ticks) - 0.5), ticks=ticks[::stride])


def _line_axis(groups: list[Group], key: str) -> tuple[Axis, list[float]]:
    """With the place of each value. Names, and 0 beside decades, are spaced evenly."""
    values = values_of(groups, key)
    if all(map(is_number, values)):
        log = spans_decades([value for value in values if value > 0])
        if not log or values[0] > 0:
            few = len(values) <= _MOST_TICKS / 2
            ticks = tuple(zip(values, _texts(groups, key), strict=True)) if few else None
            return Axis(key_text(key), log=log, ticks=ticks), values
    return _even_axis(groups, key), list(range(len(values)))


def _lines(summary: _Summary, key: str) -> Panel:
    groups, found, quantity = summary.groups, summary.found, summary.metric.key
    axis, places = _line_axis(groups, key)
    values = values_of(groups, key)
    lines, apart = slices(groups, [key])
    look = looks(groups)
    # A line joins several groups, so it takes a colour that no level line has.
    taken = {look[group]["colour"] for group in apart}
    colours = [colour for colour in RUN_COLOURS if colour not in taken] or RUN_COLOURS
    place_of = {g: places[values.index(g.config[key])] for g in groups if g not in apart}
    marks: list[Mark] = []
    names = told_apart([shorten(name, LONGEST_LABEL) for name in lines])
    for index, (name, members) in enumerate(zip(names, lines.values(), strict=True)):
        members = sorted(members, key=place_of.__getitem__)
        estimates = [found[group] for group in members]
        marks.append(
            Line(
                x=numbers([place_of[group] for group in members]),
                y=means(estimates),
                error=errors(estimates),
                markers=True,
                width=2 if all(map(is_number, values)) else 0,
                quantity=quantity,
                details={
                    "group": np.array([group.label for group in members]),
                    key: _column(members, key),
                    "seeds": numbers([each.count if each else 0 for each in estimates]),
                },
                **numbered_look(index, name, colours),
            )
        )
    for group in apart:
        if each := found[group]:
            details = {"group": group.label, "seeds": each.count, "error": each.half_width or ""}
            ends, y = numbers([places[0], places[-1]]), means([each] * 2)
            level = Line(x=ends, y=y, width=1.5, quantity=quantity, details=details, **look[group])
            marks.append(replace(level, dash="dash"))
    if summary.winner and (best := found[summary.winner]):
        # A level line's mark stands between two values, so that it is not read as one of them.
        first, second = places[0], places[:2][-1]
        between = (first * second) ** 0.5 if axis.log else (first + second) / 2
        name = f"Winner: {shorten(summary.winner.label, LONGEST_LABEL)}" * (summary.winner in apart)
        marks.append(
            _winner_mark(place_of.get(summary.winner, between), best.mean, name or "Winner")
        )
    return Panel(marks, axis, Axis(summary.label))


def _heat_maps(summary: _Summary, x: str, y: str) -> list[Panel]:
    metric, maps = summary.metric, slices(summary.groups, [x, y])[0]
    inside = [group for members in maps.values() for group in members]
    xs, ys = values_of(inside, x), values_of(inside, y)
    scale = ColourScale(summary.label, *finite_range([means([summary.found[g] for g in inside])]))
    panels = []
    for (name, members), cell in zip(maps.items(), grid(len(maps), 3), strict=True):
        values = np.full((len(xs), len(ys)), np.nan)
        at = {g: (xs.index(g.config[x]), ys.index(g.config[y])) for g in members}
        for group, place in at.items():
            values[place] = means([summary.found[group]])[0]
        # The cells stand at whole numbers, so their rows of the CSV name the keys' values.
        drawn = sorted((g for g in members if summary.found[g]), key=at.__getitem__)
        details = {
            "group": np.array([group.label for group in drawn]),
            **{key: _column(drawn, key) for key in (x, y)},
            "seeds": numbers([each.count for g in drawn if (each := summary.found[g])]),
            "error": numbers([each.half_width for g in drawn if (each := summary.found[g])]),
        }
        table = heat_map(
            values, scale, metric.key, (0, 0), decimals=metric.decimals, details=details
        )
        broken = [place for group, place in at.items() if group.broken]
        marks = [table, *diverged_cells(broken, "Diverged or failed")]
        if summary.winner in at:
            column, row = at[summary.winner]
            marks.append(_winner_mark(column + 0.36, row + 0.3))
        axes = _even_axis(inside, x), _even_axis(inside, y)
        panels.append(Panel(marks, *axes, title=name, cell=cell))
    return panels


def _column(groups: list[Group], key: str) -> np.ndarray:
    return value_column([group.config[key] for group in groups])


def _winner_mark(x: float, y: float, name: str = "") -> Points:
    names = (name,) if name else ()
    return Points(x=numbers([x]), y=numbers([y]), names=names, label="Winner", colour=ALERT)
