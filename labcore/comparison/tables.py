"""The comparison as a table: each group's means, then its differences from the baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from labcore.comparison.cautions import cautions, curvature_cautions, pooling_notes
from labcore.comparison.differences import (
    UNDETECTED,
    between_orders,
    difference,
    multiplicity_notes,
    number_text,
)
from labcore.comparison.groups import Group, has_validation
from labcore.comparison.metrics import CURVATURE, METRICS, Metric, metric_named, source_notes
from labcore.comparison.plugin_metrics import plugin_metrics
from labcore.comparison.series import SERIES_NOTE, series_names, split_key
from labcore.comparison.statistics import LEVEL, Estimate, Seed
from labcore.config.dotted import Flat
from labcore.errors import UserError, unknown
from labcore.registry.lookup import plugin_hint

_UNDETECTED_MARK = "n.d."
_RECORD_KEYS = ("group", "split", "runs", "finished", "runs_with_warnings", "baseline", "run_ids")


@dataclass(frozen=True)
class TextTable:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    """How to read it."""
    cautions: Sequence[str] = ()
    records: Sequence[Flat] = field(default=(), repr=False)
    """The same as numbers, unrounded: one for each group."""
    first_difference: int | None = None
    """The row at which the differences begin."""


def comparison_table(
    groups: Sequence[Group],
    metrics: Sequence[Metric | str],
    baseline: Group | None,
    split: str = "test",
    missing: int = 0,
) -> TextTable:
    """`missing` counts the runs that the groups' sweep no longer has."""
    chosen = [metric_of(groups, each) if isinstance(each, str) else each for each in metrics]
    require_split(groups, split)
    rows, difference_rows, records = [], [], []
    differing = dict.fromkeys(key for group in groups for key in group.settings)
    compared: list[Estimate | None] = []
    for group in groups:
        count, planned = len(group.finished), len(group.runs)
        means = [group.estimate(metric.key, split) for metric in chosen]
        cells = [cell_of(mean, metric, count) for mean, metric in zip(means, chosen, strict=True)]
        rows.append(
            [_marked(group), str(count) if count == planned else f"{count} of {planned}", *cells]
        )
        record: Flat = {"group": group.label, "split": split}
        record |= {key: group.settings.get(key, group.config.get(key)) for key in differing}
        record |= {"runs": planned, "finished": count, "runs_with_warnings": len(group.warnings)}
        for metric, mean in zip(chosen, means, strict=True):
            record |= fields_of(metric.key, mean)
        if baseline is not None and group is not baseline:
            pairs = len(_finished_seeds(group) & _finished_seeds(baseline))
            found = [difference(group, baseline, metric.key, split) for metric in chosen]
            row = [f"{_marked(group)} − {_marked(baseline)}", str(pairs)]
            record["baseline"] = baseline.label
            for metric, each in zip(chosen, found, strict=True):
                row.append(cell_of(each, metric, pairs, signed=True))
                record |= fields_of(f"{metric.key}_difference", each)
                if by_order := between_orders(group, baseline, metric.key, split):
                    record |= fields_of(f"{metric.key}_order_difference", by_order)
            difference_rows.append(row)
            compared += found
        records.append(record)

    curved = any(metric.key in CURVATURE for metric in chosen)
    notes = [f"Mean ± half of its {LEVEL:.0%} t interval over n seeds. Scores are on {split} data."]
    if any(len(group.finished) == 1 for group in groups):
        notes.append("One seed has no interval.")
    notes += pooling_notes(groups)
    if any(metric.of_series for metric in chosen):
        notes.append(SERIES_NOTE)
    if difference_rows:
        notes.append(
            f"Differences are paired by seed. {_UNDETECTED_MARK}: {UNDETECTED}, as the interval "
            "covers 0. That does not show that the two are equal."
        )
    return TextTable(
        columns=["Group", "n", *(metric.heading for metric in chosen)],
        rows=rows + difference_rows,
        notes=[*notes, *multiplicity_notes(compared), *source_notes(m.key for m in chosen)],
        cautions=cautions(groups, missing) + (curvature_cautions(groups) if curved else []),
        records=records,
        first_difference=len(rows) if difference_rows else None,
    )


def metric_of(groups: Sequence[Group], key: str) -> Metric:
    """A declared metric, or a series that some of the runs have logged."""
    if key in METRICS:
        return metric_named(key)
    if own := plugin_metrics().get(key):
        decimals = _decimals(groups, key)
        return Metric(key, own.label, own.higher_is_better, decimals, own.unit)
    runs, (summary, name) = [run for group in groups for run in group.runs], split_key(key)
    if not any(name in series_names([run]) for run in runs):
        error = unknown("metric", key, [*METRICS, *plugin_metrics(), *series_names(runs)])
        raise UserError(f"{error} {plugin_hint()}")
    if key in _RECORD_KEYS:
        key = f"{summary}:{name}"
    return Metric(key, f"{name} ({summary})", None, _decimals(groups, key), of_series=True)


def _decimals(groups: Sequence[Group], key: str) -> int:
    """Enough for four digits of the largest value, which may have any scale."""
    largest = max((abs(v) for group in groups for v in group.by_seed(key).values()), default=0)
    return min(max(3 - math.floor(math.log10(largest or 1)), 0), 10)


def _finished_seeds(group: Group) -> set[Seed]:
    return {seed for seed, outcome in group.outcomes.items() if outcome.finished}


def require_split(groups: Sequence[Group], split: str) -> None:
    if split == "validation" and any(g.finished for g in groups) and not has_validation(groups):
        raise UserError(
            "These runs have no validation data. Use the test split, or train them with "
            "data.validation = 0.1."
        )


def _marked(group: Group) -> str:
    return f"{group.label} (warning)" if group.warnings else group.label


def cell_of(found: Estimate | None, metric: Metric, expected: int, signed: bool = False) -> str:
    if found is None:
        return "–"
    text = number_text(found.mean, metric, signed)
    if found.half_width is not None and (found.half_width or metric.by_split):
        text += f" ± {number_text(found.half_width, metric)}"
    if signed and found.count > 1 and not found.excludes_zero:
        text += f" {_UNDETECTED_MARK}"
    return text if found.count == expected else f"{text} (n = {found.count})"


def fields_of(name: str, found: Estimate | None) -> Flat:
    values = (found.mean, found.low, found.high, found.count) if found else (None, None, None, 0)
    return dict(zip((name, f"{name}_low", f"{name}_high", f"{name}_n"), values, strict=True))
