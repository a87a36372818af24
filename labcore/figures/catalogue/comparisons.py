"""Groups of seeds compared: their accuracy, paired differences, curvature and cost."""

from dataclasses import replace
from typing import Literal

from labcore.comparison.cautions import curvature_cautions
from labcore.comparison.curves import CurvePoint, accuracy_curve
from labcore.comparison.differences import difference, direction, headline, multiplicity_notes
from labcore.comparison.groups import Group, baseline_of
from labcore.comparison.metrics import COSTS, CURVATURE, CURVATURE_NOTE, METRICS, Metric
from labcore.comparison.statistics import Estimate, estimate, seed_differences
from labcore.errors import UserError
from labcore.figures.description import Axis, Band, Bars, Cell, Figure, Line, Mark, Panel, Points
from labcore.figures.palette import RUN_COLOURS
from labcore.figures.parts.axes import grid
from labcore.figures.parts.groups import (
    GroupOptions,
    SplitOptions,
    errors,
    group_cautions,
    group_notes,
    looks,
    means,
    means_finding,
    require_results,
    seed_columns,
    seed_counts,
    spans_decades,
)
from labcore.figures.plotted_run import Look, numbers
from labcore.figures.recipe import of_groups
from labcore.figures.scales import Array, task_ticks
from labcore.settings import setting
from labcore.store.derived.scores import summarise

_MOST_MARKERS = 12
_DIFFERENCES = ("last_accuracy", "average_accuracy", "forgetting", *CURVATURE)


class DifferenceOptions(SplitOptions):
    baseline: int = setting(
        0,
        "The baseline's number among the groups. 0: the first with a plain step, or the first.",
        ge=0,
        le=10_000,
    )


class CurveOptions(DifferenceOptions):
    within_tasks: bool = setting(
        False, "Also draw the evaluations between the ends of tasks, as a single task always does."
    )
    passes: bool = setting(True, "Add the panel against gradient passes.", label="Against passes")
    metric: Literal["accuracy", "forgetting"] = setting(
        "accuracy", "Accuracy on the tasks seen, or forgetting as it stood at each task's end."
    )
    task: int = setting(
        0, "Draw only this task, with all its evaluations. 0: every task.", ge=0, le=10_000
    )


@of_groups(
    "compare-curves",
    label="Accuracy over seeds",
    description="Each group's accuracy with its interval, by task and by gradient passes.",
    settings=CurveOptions,
    order=90,
)
def compare_curves(groups: list[Group], options: CurveOptions) -> Figure:
    require_results(groups, options.split)
    curves = _curves(groups, options)
    last = round(max((curve[-1].tasks for curve in curves.values()), default=1))
    x = Axis("Tasks trained", "tasks", ticks=task_ticks(1, last) if last > 1 else None)
    if options.task:
        x = Axis(f"Steps of task {options.task} taken (%)", "percent_of_task")
    banded = len(curves) <= len(RUN_COLOURS)
    by_task: list[Mark] = []
    by_passes: list[Mark] = []
    for group, look in looks(groups).items():
        if curve := curves.get(group, []):
            tasks = numbers([point.tasks for point in curve])
            along = (100 * (tasks - options.task + 1)).round(9) if options.task else tasks
            by_task += _curve_marks(group, along, curve, options.metric, look, banded)
            passes = numbers([point.gradient_passes for point in curve])
            by_passes += _curve_marks(group, passes, curve, options.metric, look, banded)

    if options.metric == "accuracy":
        name = "accuracy on the tasks seen (%)"
        finding = headline(groups, baseline_of(groups, options.baseline), options.split)
    else:
        name = "forgetting (points)"
        finding = means_finding(groups, "forgetting", "Final forgetting runs", options.split)
    y = Axis(f"{options.split.capitalize()} {name}", share=options.metric)
    any_passes = any(point.gradient_passes for curve in curves.values() for point in curve)
    columns = 2 if options.passes and by_passes and any_passes else 1
    cost = Axis("Gradient passes", "gradient_passes")
    panels = (
        Panel(by_task, x, y, cell=Cell(0, 0, columns)),
        Panel(by_passes, cost, Axis(share=options.metric), cell=Cell(0, 1, 2)),
    )
    compute = (
        " Equal gradient passes are equal compute in steps. A cheaper group has seen more "
        "tasks by then, so for a like-for-like test give it more epochs."
    )
    return Figure(
        title=f"{options.metric.capitalize()} over seeds",
        caption="Bands that overlap can still hide a difference, which pairing by seed shows."
        + compute * (columns == 2),
        panels=panels[:columns],
        heights=(260,),
        finding=finding,
        cautions=group_cautions(groups, options),
        notes=group_notes(
            groups,
            options,
            seed_counts([curve[-1].accuracy for curve in curves.values() if curve]),
            "Bands are left out for this many groups." * (not banded),
        ),
    )


def _curves(groups: list[Group], options: CurveOptions) -> dict[Group, list[CurvePoint]]:
    """The points to draw, of the groups that have any."""
    curves = {group: accuracy_curve(group, options.split) for group in groups}
    last = round(max((curve[-1].tasks for curve in curves.values() if curve), default=1))
    if options.task > last:
        raise UserError(f"These runs have no task {options.task}. Set task to at most {last}.")
    if options.metric == "forgetting":
        if (options.task or last) == 1:
            raise UserError("Nothing is forgotten before a second task. Draw the accuracy instead.")
        curves = {g: _forgetting_curve(g, curve, options.split) for g, curve in curves.items()}

    def is_drawn(point: CurvePoint) -> bool:
        if options.task:
            return options.task - 1 < point.tasks <= options.task
        return options.within_tasks or last == 1 or point.tasks.is_integer()

    return {g: drawn for g, curve in curves.items() if (drawn := list(filter(is_drawn, curve)))}


def _forgetting_curve(group: Group, curve: list[CurvePoint], split: str) -> list[CurvePoint]:
    """The ends of the second and later tasks, with forgetting in place of accuracy."""
    results = [run.state().results for run in group.finished]
    scores = results if split == "test" else [each.validation for each in results]
    matrices = [each.accuracy_matrix for each in scores if each]

    def after(tasks: int) -> Estimate:
        # Forgetting weighs all tasks alike, whatever their sizes.
        values = (summarise(matrix[:tasks], [1] * tasks).forgetting for matrix in matrices)
        return estimate(value for value in values if value is not None)

    ends = (point for point in curve if point.tasks >= 2 and point.tasks.is_integer())
    return [replace(point, accuracy=after(int(point.tasks))) for point in ends]


def _curve_marks(
    group: Group, x: Array, curve: list[CurvePoint], metric: str, look: Look, banded: bool
) -> list[Mark]:
    scores = [point.accuracy for point in curve]
    low, high = numbers([s.low for s in scores]), numbers([s.high for s in scores])
    line = Line(
        x=x,
        y=means(scores),
        markers=len(x) <= _MOST_MARKERS,
        quantity=metric,
        details={"group": group.label, "seeds": scores[0].count, "low": low, "high": high},
        **look,
    )
    if not banded or scores[0].count == 1:
        return [line]
    possible = (0 if metric == "accuracy" else -100, 100)
    band = Band(x=x, low=low.clip(*possible), high=high.clip(*possible), opacity=0.14, **look)
    return [band, line]


@of_groups(
    "compare-differences",
    label="Paired differences",
    description="Each group less the baseline, seed by seed, with the interval of the mean.",
    settings=DifferenceOptions,
    order=91,
)
def compare_differences(groups: list[Group], options: DifferenceOptions) -> Figure:
    require_results(groups, options.split)
    baseline, split = baseline_of(groups, options.baseline), options.split
    others = [group for group in groups if group is not baseline]
    found = {key: [difference(g, baseline, key, split) for g in others] for key in _DIFFERENCES}
    shown = [METRICS[key] for key in found if any(found[key])]
    if not shown:
        raise UserError(
            "Paired differences need two groups that have finished the same seed. Add runs that "
            "differ in a key other than the seed."
        )
    cells = grid(len(shown), 5 if len(others) <= 4 else 3 if len(others) <= 20 else 1)
    every = [each for estimates in found.values() for each in estimates]
    return Figure(
        title=f"Paired differences from {baseline.label}",
        caption="An interval that crosses the dotted line is no detectable difference. The faint "
        "dots beside it are the seeds.",
        panels=[
            _difference_panel(groups, baseline, metric, split, cell)
            for metric, cell in zip(shown, cells, strict=True)
        ],
        heights=(220,),
        finding=_intervals_finding(every),
        cautions=group_cautions(groups, options),
        notes=group_notes(
            groups,
            options,
            f"The baseline is {baseline.label}. Scores are on {split} data. {seed_counts(every)}",
            *multiplicity_notes(every),
        ),
    )


def _intervals_finding(estimates: list[Estimate | None]) -> str:
    judged = [each.excludes_zero for each in estimates if each and each.count > 1]
    if not judged:
        return "With one seed, any of these differences may be chance."
    return f"The interval excludes 0 for {sum(judged)} of these {len(judged)} differences."


def _difference_panel(
    groups: list[Group], baseline: Group, metric: Metric, split: str, cell: Cell
) -> Panel:
    # With many groups, a group stands at its number, which the legend gives.
    numbered = len(groups) > len(RUN_COLOURS)
    placed = [group for group in groups if numbered or group is not baseline]
    ends = (0.4, len(placed) + 0.6)
    marks: list[Mark] = [Line(x=numbers(ends), y=numbers([0, 0]), width=1, dash="dot")]
    look = looks(groups)
    for place, group in enumerate(placed, start=1):
        found = difference(group, baseline, metric.key, split)
        if group is baseline or found is None:
            continue
        seeds = seed_differences(*(g.by_seed(metric.key, split) for g in (group, baseline)))
        details = {"group": group.label, "baseline": baseline.label}
        marks += [
            Line(
                x=numbers([place + 0.18] * len(seeds)),
                y=numbers(list(seeds.values())),
                width=0,
                opacity=0.45,
                markers=True,
                quantity=f"{metric.key}_seed_difference",
                details=details | seed_columns(group, seeds),
                **look[group],
            ),
            Line(
                x=numbers([place]),
                y=means([found]),
                error=errors([found]),
                markers=True,
                quantity=f"{metric.key}_difference",
                details=details | {"seeds": found.count, "verdict": direction(found)},
                **look[group],
            ),
        ]
    x = Axis(limits=ends, ticks=task_ticks(1, len(placed)) if numbered else (), numbered=numbered)
    y = Axis("Difference" if cell.column == 0 else "")
    return Panel(marks, x, y, title=metric.label, cell=cell)


class ScoreOptions(SplitOptions):
    metric: Literal["last_accuracy", "average_accuracy", "forgetting"] = setting(
        "last_accuracy", "What to draw upwards."
    )


@of_groups(
    "compare-flatness",
    label="Accuracy against curvature",
    description="Each run's accuracy against its λmax and against its Hessian's trace.",
    settings=ScoreOptions,
    order=92,
    needs_curvature=True,
)
def compare_flatness(groups: list[Group], options: ScoreOptions) -> Figure:
    require_results(groups, options.split)
    if not any(group.by_seed("lambda_max") for group in groups):
        run = next(run for group in groups for run in group.finished)
        raise UserError(
            "None of these runs has its curvature measured. Open them on the Compare page, or "
            f"run 'flatlab hessian {run.id}' and the same for the others."
        )
    return Figure(
        title=f"{METRICS[options.metric].label} against curvature",
        caption="A dot is a seed, and further left is flatter. A trend across groups does not show "
        "that flatness is its cause: an underfitted network is often flat too.",
        panels=[_scatter(groups, key, options, place) for place, key in enumerate(CURVATURE)],
        heights=(280,),
        finding=means_finding(groups, "lambda_max", "Mean λmax runs"),
        cautions=group_cautions(groups, options),
        notes=group_notes(
            groups,
            options,
            f"Scores are on {options.split} data. {CURVATURE_NOTE}",
            *curvature_cautions(groups),
        ),
    )


def _scatter(groups: list[Group], key: str, options: ScoreOptions, column: int) -> Panel:
    marks: list[Mark] = []
    for group, look in looks(groups).items():
        across, scores = group.by_seed(key), group.by_seed(options.metric, options.split)
        if seeds := [seed for seed in across if seed in scores]:
            marks.append(
                Points(
                    x=numbers([across[seed] for seed in seeds]),
                    y=numbers([scores[seed] for seed in seeds]),
                    quantity=options.metric,
                    details={"group": group.label} | seed_columns(group, seeds),
                    **look,
                )
            )
    log = spans_decades([value for group in groups for value in group.by_seed(key).values()])
    y = Axis("" if column else METRICS[options.metric].heading, share="score")
    return Panel(marks, Axis(METRICS[key].heading, key, log=log), y, cell=Cell(0, column, 2))


@of_groups(
    "compare-cost",
    label="Cost over seeds",
    description="Each group's gradient passes, time in steps, parameters and stored bytes.",
    settings=GroupOptions,
    order=93,
)
def compare_cost(groups: list[Group], options: GroupOptions) -> Figure:
    require_results(groups)
    cells = grid(len(COSTS), 4 if len(groups) <= 5 else 2 if len(groups) <= 30 else 1)
    return Figure(
        title="Cost",
        caption="Passes and time are of the steps alone, without evaluations, probes or a method's "
        "work between tasks. Time is by the wall clock, so runs that shared a machine slowed each "
        "other. Stored is what a method holds beside the network after the last task.",
        panels=[_cost_panel(groups, key, cell) for key, cell in zip(COSTS, cells, strict=True)],
        heights=(190,),
        finding=means_finding(groups, "gradient_passes", "Gradient passes run"),
        cautions=group_cautions(groups, options),
        notes=group_notes(groups, options, seed_counts([g.estimate(COSTS[0]) for g in groups])),
    )


def _cost_panel(groups: list[Group], key: str, cell: Cell) -> Panel:
    found = {group: each for group in groups if (each := group.estimate(key))}
    look = looks(groups)
    bars = tuple(
        Bars(
            x=numbers([0]),
            y=means([each]),
            error=errors([each]),
            quantity=key,
            details={"group": group.label, "seeds": each.count},
            **look[group],
        )
        for group, each in found.items()
    )
    top = max((each.high or each.mean for each in found.values()), default=0)
    x = Axis(limits=(-0.5, 0.5), ticks=(), numbered=False)
    return Panel(bars, x, Axis(limits=(0, 1.15 * top or 1)), title=METRICS[key].heading, cell=cell)


@of_groups(
    "compare-efficiency",
    label="Accuracy against cost",
    description="Each run's accuracy against its gradient passes and against its time in steps.",
    settings=ScoreOptions,
    order=94,
)
def compare_efficiency(groups: list[Group], options: ScoreOptions) -> Figure:
    require_results(groups, options.split)
    label, costs = METRICS[options.metric].label, ("gradient_passes", "step_seconds")
    scores = means_finding(groups, options.metric, f"{label} runs", options.split)
    return Figure(
        title=f"{label} against cost",
        caption="A dot is a seed, and further left is cheaper. Passes and time are of the steps "
        "alone, without evaluations, probes or a method's work between tasks.",
        panels=[_scatter(groups, key, options, place) for place, key in enumerate(costs)],
        heights=(280,),
        finding=f"{scores} {means_finding(groups, costs[0], 'Gradient passes run')}".strip(),
        cautions=group_cautions(groups, options),
        notes=group_notes(
            groups,
            options,
            f"Scores are on {options.split} data. Time is by the wall clock, so runs that shared "
            "a machine slowed each other.",
        ),
    )
