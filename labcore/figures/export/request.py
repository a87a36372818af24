"""Everything that decides an exported figure, and the command that says the same."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from labcore import registry
from labcore.errors import UserError
from labcore.figures.build import build_figure, latest_record
from labcore.figures.description import Figure
from labcore.figures.plotted_run import plotted_runs
from labcore.figures.print_style import DEFAULT_STYLE, PrintStyle
from labcore.settings import parameters
from labcore.store.run import RunFolder
from labcore.store.schema.analyses import AnalysisRecord


@dataclass(frozen=True)
class ExportRequest:
    name: str
    runs: Sequence[RunFolder]
    records: Sequence[AnalysisRecord] = ()
    """One for each run, if the figure draws an analysis."""
    options: Mapping[str, Any] = field(default_factory=dict)
    style: PrintStyle = DEFAULT_STYLE

    def figure(self) -> Figure:
        return build_figure(self.name, list(self.runs), list(self.records), self.options)

    def command(self, output: str, folder: str = "") -> str:
        """The `flatlab export` command for it, quoted for a POSIX shell.

        The runs are in `folder` if there is one, else in the store.
        """
        words = ["flatlab", "export", self.name, *(folder + run.id for run in self.runs)]
        for record in self.records:
            words += ["--record", record.key]
        for option in parameters(registry.get("figure", self.name).settings):
            value = self.options.get(option.key, option.default)
            if value != option.default:
                words += ["--set", f"{option.key}={json.dumps(value, ensure_ascii=False)}"]
        for setting in parameters(PrintStyle):
            value, flag = getattr(self.style, setting.key), setting.key.replace("_", "-")
            if value != setting.default:
                is_switch = isinstance(value, bool)
                words.append(
                    f"--{'' if value else 'no-'}{flag}" if is_switch else f"--{flag}={value}"
                )
        for old, new in self.style.labels.items():
            words += ["--label", f"{old}={new}"]
        return shlex.join([*words, "-o", output])


def find_records(
    name: str, runs: Sequence[RunFolder], keys: Sequence[str] = ()
) -> list[AnalysisRecord]:
    """Each run's record among `keys`, or else its latest. Empty for a figure of training."""
    recipe = registry.get("figure", name).target
    kind = recipe.analysis
    stored = [{r.key: r for r in run.analyses.records(kind)} if kind else {} for run in runs]
    for key in keys:
        if not any(key in own for own in stored):
            raise UserError(
                f"These runs have no record '{key}' that the figure '{name}' draws. Leave it out "
                "to draw each run's latest."
            )
    records = []
    for place, (run, own) in enumerate(zip(runs, stored, strict=True)):
        # Runs with the same weights have the same keys, so a key's own place comes first.
        asked = [own[key] for key in (*keys[place : place + 1], *keys) if key in own]
        if kind:
            records.append(asked[0] if asked else latest_record(run, recipe))
    return records


def drawable_figures(runs: Sequence[RunFolder]) -> dict[str, list[RunFolder]]:
    """The figures that have data, each with the runs to draw it from."""
    sources, able = plotted_runs(runs), {}
    for entry in registry.declared("figure"):
        recipe = entry.target
        if recipe.analysis:
            if measured := [run for run in runs if run.analyses.latest(recipe.analysis)]:
                able[entry.name] = measured
        elif recipe.grouped or recipe.has_enough(sources):
            able[entry.name] = list(runs)
    return able
