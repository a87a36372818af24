"""Runs compared over their seeds: `labcore.compare`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from labcore.api import display
from labcore.api.run import Run
from labcore.api.selection import Runs, Selection
from labcore.comparison.analysed import READINGS
from labcore.comparison.groups import find_baseline, group_runs, leading_split, poolable_keys
from labcore.comparison.orders import ORDER
from labcore.comparison.summary import Summary, summarise
from labcore.comparison.table_formats import save_table

Baseline = int | str | Run | Mapping[str, Any] | None


class Comparison(pd.DataFrame):
    """A row for each group, as in `flatlab compare --json`. It shows as that command's table.

    `controls` is None, or with `fair=True` a comparison like this one of the fair baselines.
    """

    _metadata = ["_summary", "verdicts", "notes", "cautions", "controls"]  # noqa: RUF012 (pandas's own)

    @classmethod
    def _of(cls, summary: Summary) -> "Comparison":
        comparison = cls(summary.records)
        comparison._summary, comparison.verdicts = summary, summary.verdicts
        comparison.notes = list(summary.table.notes)
        comparison.cautions = list(summary.table.cautions)
        comparison._set_controls(None)
        return comparison

    def _set_controls(self, controls: "Comparison | None") -> None:
        object.__setattr__(self, "controls", controls)  # pandas would take it for a column

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table as .csv, .md or .tex."""
        save_table(self._summary.table, Path(path).expanduser())

    def _findings(self) -> list[str]:
        return [*self.verdicts, *(f"Caution: {text}" for text in self.cautions)]

    def _repr_html_(self) -> str:
        table = self._summary.table
        return display.block(
            display.table(table.columns, table.rows),
            display.paragraphs(self._findings()),
            display.paragraphs(self.notes, "small"),
        ) + ("" if self.controls is None else self.controls._repr_html_())

    def __repr__(self) -> str:
        table = self._summary.table
        text = pd.DataFrame(table.rows, columns=table.columns).to_string(index=False)
        fair = [] if self.controls is None else ["", "Fair baselines", repr(self.controls)]
        return "\n".join([text, "", *self._findings(), *self.notes, *fair])


def compare(
    runs: Runs,
    baseline: Baseline = None,
    metrics: str | Sequence[str] | None = None,
    over: str | Sequence[str] | None = None,
    split: str = "test",
    *,
    fair: bool = False,
) -> Comparison:
    """Group runs by what differs, and give means over seeds and paired differences.

    Args:
        baseline: a group's number, label or run, or its settings, such as `{"step.name": "sam"}`.
            By default the first group with a plain step.
        metrics: of `flatlab compare`, or any logged series: `NAME` for its last value, and
            `mean:NAME`. One that comes from an analysis is measured where it is missing.
        over: config keys to pool and pair over, as well as the seed.
        fair: also train the fair baselines, or carry on with them, and judge them in `controls`:
            each group at a rate tuned on validation data, and the baseline with equal passes.
    """
    chosen, keys = Selection(runs), _listed(metrics)
    if any(key in READINGS for key in keys):
        for run in chosen.runs:
            run._measure_metrics(keys)
    groups = group_runs(chosen.folders, _listed(over))
    base = find_baseline(groups, baseline.id if isinstance(baseline, Run) else baseline or 0)
    missing = chosen.sweep.missing() if chosen.sweep else 0
    comparison = Comparison._of(summarise(groups, keys, base, split, missing))
    if split == "test" and leading_split(groups) == "validation":
        comparison.notes.append('To choose among settings, use split="validation".')
    if ORDER in poolable_keys(groups):
        comparison.notes.append(f'To pool the class orders, use over="{ORDER}".')
    if fair:
        from labcore.api.experiments import _say, train_and_report
        from labcore.jobs.fair import train_controls
        from labcore.jobs.queue import owning_briefly

        name = chosen.sweep.name if chosen.sweep else "Comparison"
        with owning_briefly():
            controls = train_controls(groups, base, name, train_and_report, _say)
        table = controls.table(keys)
        summary = Summary(table, controls.verdicts(keys), list(table.records))
        comparison._set_controls(Comparison._of(summary))
    return comparison


def _listed(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(map(str, given or ()))
