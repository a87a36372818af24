"""Whether the differences of a comparison survive its fair baselines."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from labcore.comparison.cautions import order_cautions, troubles
from labcore.comparison.differences import (
    UNDETECTED,
    between_orders,
    difference,
    direction,
    interval_text,
    is_flattered,
    multiplicity_notes,
)
from labcore.comparison.groups import Group
from labcore.comparison.metrics import Metric
from labcore.comparison.statistics import LEVEL, Estimate
from labcore.comparison.tables import TextTable, cell_of, fields_of, metric_of
from labcore.config.dotted import Flat

AS_RUN, TUNED, EQUAL_PASSES = "as run", "tuned rates", "equal passes"
_USUAL = ("last_accuracy", "forgetting", "lambda_max")


@dataclass(frozen=True)
class Pairing:
    """An arm and the baseline, as they were run or under one control."""

    control: str
    arm: Group
    baseline: Group


@dataclass(frozen=True)
class Controls:
    arms: list[list[Pairing]]
    """For each arm: as it was run, and then under each control that applies."""
    notes: list[str] = field(default_factory=list)
    """How the controls were chosen."""
    cautions: list[str] = field(default_factory=list)

    @property
    def groups(self) -> list[Group]:
        pairings = (pairing for arm in self.arms for pairing in arm)
        return list(dict.fromkeys(g for each in pairings for g in (each.baseline, each.arm)))

    def metrics(self, keys: Sequence[str] = ()) -> list[Metric]:
        """Without `keys`, the usual ones that some run has."""
        keys = keys or [key for key in _USUAL if any(g.by_seed(key) for g in self.groups)]
        return [metric_of(self.groups, key) for key in dict.fromkeys(keys)]

    def table(self, keys: Sequence[str] = ()) -> TextTable:
        metrics, rows, records, compared = self.metrics(keys), [], [], []
        for each in (pairing for arm in self.arms for pairing in arm):
            arm, baseline = each.arm, each.baseline
            pairs = len(arm.by_seed("gradient_passes").keys() & baseline.by_seed("gradient_passes"))
            row = [f"{arm.label} − {baseline.label}", each.control.capitalize(), str(pairs)]
            record: Flat = {"control": each.control, "group": arm.label, "baseline": baseline.label}
            for metric in metrics:
                found = difference(arm, baseline, metric.key, "test")
                row.append(cell_of(found, metric, pairs, signed=True))
                record |= fields_of(f"{metric.key}_difference", found)
                compared.append(found)
            for name, group in (("run_ids", arm), ("baseline_run_ids", baseline)):
                record[name] = [run.id for run in group.runs]
            rows.append(row)
            records.append(record)
        originals = [group for arm in self.arms for group in (arm[0].arm, arm[0].baseline)]
        added = [group for group in self.groups if group not in originals]
        reading = (
            f"Paired differences on test data, ± half of their {LEVEL:.0%} t interval. n.d.: "
            f"{UNDETECTED}, which does not show that the two are equal."
        )
        return TextTable(
            columns=["Difference", "Control", "n", *(metric.heading for metric in metrics)],
            rows=rows,
            notes=[reading, *self.notes, *multiplicity_notes(compared)],
            cautions=[*self.cautions, *troubles(added), *order_cautions(originals)],
            records=records,
        )

    def verdicts(self, keys: Sequence[str] = ()) -> list[str]:
        return [_verdict(arm, metric) for metric in self.metrics(keys) for arm in self.arms]


def _verdict(pairings: Sequence[Pairing], metric: Metric) -> str:
    first, *controls = pairings
    before = _evidence(first, metric)
    said = [f"{metric.label}, {first.arm.label} against {first.baseline.label}:"]
    said.append(
        f"{_unjudged(first, metric) or direction(before)} as run{_numbers(before, metric)}."
    )
    judged = before and before.excludes_zero and not _unjudged(first, metric)
    for each in controls:
        after = _evidence(each, metric)
        if unjudged := _unjudged(each, metric):
            outcome = f": {unjudged}"
        elif not (before and after and judged):
            outcome = f": {direction(after)}"
        else:
            outcome = f", the difference {_fate(before, after)}"
        said.append(f"With {each.control}{outcome}{_numbers(after, metric)}.")
    if between_orders(first.arm, first.baseline, metric.key, "test"):
        said.append("These intervals are between class orders.")
    return " ".join(said)


def _fate(before: Estimate, after: Estimate) -> str:
    """An interval that has merely grown wide is no evidence that the difference is gone."""
    if after.excludes_zero:
        return "survives" if after.mean * before.mean > 0 else "is reversed"
    if abs(before.mean - after.mean) <= (after.half_width or 0):
        return "is not resolved: it may be as before, or 0"
    return "does not survive"


def _evidence(pairing: Pairing, metric: Metric) -> Estimate | None:
    compared = pairing.arm, pairing.baseline, metric.key, "test"
    return between_orders(*compared) or difference(*compared)


def _unjudged(pairing: Pairing, metric: Metric) -> str:
    if not (found := _evidence(pairing, metric)):
        return "no pair of values"
    if is_flattered(pairing.arm, pairing.baseline, metric, found):
        return "not judged, for the better one's warnings"
    return "not judged on one seed" if found.count == 1 else ""


def _numbers(found: Estimate | None, metric: Metric) -> str:
    return f" ({interval_text(found, metric)})" if found else ""
