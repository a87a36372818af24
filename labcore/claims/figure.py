"""Each measure's seeds and interval, against the region that is claimed."""

from math import isfinite

import numpy as np

from labcore.claims import wording
from labcore.claims.claim import Check
from labcore.claims.findings import Finding, Result
from labcore.claims.verdicts import Verdict
from labcore.figures.description import Axis, Band, Cell, Figure, Line, Mark, Panel, Points
from labcore.figures.palette import RUN_COLOURS
from labcore.figures.plotted_run import numbers

_BLUE, _GREEN, _GREY = RUN_COLOURS[0], RUN_COLOURS[2], RUN_COLOURS[-1]
_NO_EFFECT = {"difference": 0.0, "ratio": 1.0, "slope": 0.0}
_INTERVAL_HEIGHT, _SEEDS_HEIGHT = 0.35, -0.45


def finding_figure(finding: Finding) -> Figure:
    """Of the measures that have been measured, of which there must be one."""
    shown = [result for result in finding.results if result.estimate]
    columns = min(len(shown), 2)
    cells = [Cell(*divmod(place, columns), columns) for place in range(len(shown))]
    return Figure(
        title=f"Claim {finding.claim.number}: {finding.verdict}",
        caption="A check holds if its interval lies wholly in the shaded region, and does not hold "
        "if it lies wholly outside. Controls claim nothing.",
        panels=list(map(_panel, shown, cells)),
        heights=(64,),
        finding=wording.headline(finding),
        cautions=tuple(wording.cautions(finding)),
        notes=(finding.claim.setting(finding.scale).protocol,),
    )


def _panel(result: Result, cell: Cell) -> Panel:
    measure, found = result.measure, result.estimate
    assert found is not None
    ends = [found.mean if end is None else end for end in (found.low, found.high)]
    if isinstance(measure, Check):
        rules = [bound for bound in (measure.above, measure.below) if isfinite(bound)]
    else:
        rules = [_NO_EFFECT[measure.kind]] if measure.kind in _NO_EFFECT else []
    values = [*ends, *rules, *result.seeds.values()]
    margin = 0.15 * (max(values) - min(values) or abs(values[0]) or 1)
    left, right = min(values) - margin, max(values) + margin

    marks: list[Mark] = []
    if isinstance(measure, Check):
        inside = numbers([max(measure.above, left), min(measure.below, right)])
        edge = np.ones(2)
        marks.append(Band(x=inside, low=-edge, high=edge, label="Claimed", colour=_GREEN))
    marks += [
        Line(x=numbers([rule, rule]), y=numbers([-1, 1]), width=1, dash="dash", colour=_GREY)
        for rule in rules
    ]
    named = {"measure": wording.quantity(measure)}
    marks += [
        Points(
            x=numbers(list(result.seeds.values())),
            y=np.full(len(result.seeds), _SEEDS_HEIGHT),
            quantity="seed",
            label="One seed",
            colour=_GREY,
            details=named | {"seed": np.array(list(result.seeds))},
        ),
        Line(
            x=numbers([ends[0], found.mean, ends[1]]),
            y=np.full(3, _INTERVAL_HEIGHT),
            width=3,
            markers=True,
            quantity="interval",
            label="Mean and 95% interval",
            colour=_BLUE,
            details=named | {"point": np.array(["low", "mean", "high"])},
        ),
    ]
    verdict = "not resolved" if result.verdict is Verdict.UNRESOLVED else result.verdict
    return Panel(
        marks,
        Axis(wording.axis_label(measure), column="value", limits=(left, right)),
        Axis(limits=(-1, 1), ticks=(), numbered=False),
        title=f"{measure.name} ({verdict or wording.CONTROL})",
        cell=cell,
    )
