"""Findings in words, the same for the page, the figure and the command."""

from collections import Counter
from collections.abc import Sequence
from math import isfinite
from statistics import fmean

from labcore.claims.claim import Check, Measure
from labcore.claims.findings import DONE, MISSING, Finding, Result
from labcore.claims.outlook import WorkLeft
from labcore.claims.verdicts import Verdict
from labcore.comparison.labels import counted
from labcore.comparison.metrics import METRICS
from labcore.comparison.tables import TextTable
from labcore.durations import duration
from labcore.store.run import RunFolder

CONTROL = "control"
_NOTHING = "–"


def quantity(measure: Measure) -> str:
    sign = " ÷ " if measure.kind == "ratio" else " − "
    metric = METRICS[measure.metric]
    if measure.per:
        return f"{_slope(measure, 'doubling of')}: {measure.arm}"
    name = metric.heading if measure.kind == "level" else metric.label
    return f"{name}: {sign.join(measure.arms)}"


def axis_label(measure: Measure) -> str:
    """The quantity, short enough for half a figure's width."""
    return _slope(measure, "2×") if measure.per else quantity(measure)


def _slope(measure: Measure, doubling: str) -> str:
    per, *held = (METRICS[key].brief for key in measure.predictors)
    fixed = f", at equal {' and '.join(held)}" if held else ""
    return f"{METRICS[measure.metric].label} per {doubling} {per}{fixed}"


def claimed(measure: Measure) -> str:
    if not isinstance(measure, Check):
        return _NOTHING
    if isfinite(measure.above) and isfinite(measure.below):
        return _signed(f"{measure.above:g} to {measure.below:g}")
    side = f"above {measure.above:g}" if isfinite(measure.above) else f"below {measure.below:g}"
    return _signed(side)


def measured(result: Result) -> str:
    """The mean and its 95% interval."""
    found = result.estimate
    if found is None:
        if result.arms:
            return "no ratio: a value is 0 or less"
        return "a seed gives no value" if result.done else _NOTHING
    form = {"ratio": ".3f", "level": ".2f"}.get(result.measure.kind, "+.2f")
    ends = "" if found.low is None else f" ({found.low:{form}} to {found.high:{form}})"
    return _signed(f"{found.mean:{form}}{ends}")


def arm_means(result: Result) -> str:
    if result.measure.kind == "slope":
        return (
            f"Above 0 in {sum(v > 0 for v in result.seeds.values())} of {len(result.seeds)} seeds"
        )
    means = {arm: fmean(values.values()) for arm, values in result.arms.items()}
    decimals = METRICS[result.measure.metric].decimals
    return "; ".join(f"{arm}: {_signed(f'{mean:,.{decimals}f}')}" for arm, mean in means.items())


def progress(finding: Finding) -> str:
    others = Counter(slot.state for slot in finding.slots if slot.state not in (DONE, MISSING))
    parts = [f"{finding.done} of {len(finding.slots)} runs done"]
    return ", ".join(parts + [f"{count} {state}" for state, count in others.items()])


def work(left: WorkLeft) -> str:
    megabytes = left.disk_bytes / 1e6
    disk = f"{megabytes / 1000:.1f} GB" if megabytes >= 1000 else f"{max(megabytes, 1):.0f} MB"
    return (
        f"{counted(left.runs, 'run')} to train: about {duration(left.seconds)} and {disk} of disk"
    )


def headline(finding: Finding) -> str:
    """The verdict in one sentence, with the check that decides it."""
    if finding.verdict is Verdict.UNMEASURED:
        return f"There is no verdict yet, with {progress(finding)}."
    deciding = next(result for result in finding.results if result.verdict is finding.verdict)
    verb = "is " * (finding.verdict is Verdict.UNRESOLVED) + finding.verdict
    return (
        f"The claim {verb}. {quantity(deciding.measure)} is {measured(deciding)}, and is claimed "
        f"to be {claimed(deciding.measure)}."
    )


def cautions(finding: Finding) -> list[str]:
    """How many of the runs behind a verdict have warnings, and those of the first."""
    warned = [(run, texts) for run in finding.runs if (texts := run.warnings())]
    return [
        f"Claim {finding.claim.number} has {counted(len(warned), 'run')} with warnings, such as "
        f"{run.name} ({run.id}): {' '.join(texts)}"
        for run, texts in warned[:1]
    ]


def failure(run: RunFolder) -> str:
    state = run.state()
    return f"{run.name} ({run.id}) {state.status}. {state.message}".strip()


def outcome(finding: Finding) -> str:
    unmeasured = finding.verdict is Verdict.UNMEASURED
    return f"{finding.verdict} ({progress(finding)})" if unmeasured else str(finding.verdict)


def findings_table(findings: Sequence[Finding]) -> TextTable:
    """A row for each check and control. A claim's own cells are in its first row."""
    rows = []
    for finding in findings:
        lead = [f"{finding.claim.number}. {finding.claim.title}", outcome(finding)]
        for result in finding.results:
            cells = [quantity(result.measure), claimed(result.measure), measured(result)]
            seeds = str(result.estimate.count) if result.estimate else _NOTHING
            rows.append([*lead, *cells, seeds, str(result.verdict or CONTROL)])
            lead = ["", ""]
    columns = [
        "Claim",
        "Verdict",
        "Measure",
        "Claimed",
        "Measured (95% interval)",
        "Seeds",
        "Check",
    ]
    failures = [failure(run) for finding in findings for run in finding.failures]
    warnings = [text for finding in findings for text in cautions(finding)]
    return TextTable(columns, rows, cautions=[*dict.fromkeys(failures), *warnings])


def _signed(numbers: str) -> str:
    return numbers.replace("-", "−")
