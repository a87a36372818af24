"""Which figures a report holds, within a bound on its size."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from labcore import registry
from labcore.comparison.groups import Group
from labcore.errors import UserError
from labcore.figures.build import build_figure, live_figure_names
from labcore.figures.render.screen import to_plotly
from labcore.store.results import AnalysisRecord
from labcore.store.run import RunFolder
from labcore.store.studies import Sweep

MOST_OVERLAID = 6
MOST_FIGURE_BYTES = 10 * 2**20
# Each takes a WebGL context, and browsers drop the oldest after 16.
MOST_SCENES = 12
COMPARING = ("compare-differences", "compare-curves", "compare-flatness", "compare-cost")

Wanted = tuple[str, str, list[RunFolder], list[AnalysisRecord] | None, dict[str, Any]]
"""A section, and the arguments of `build_figure`."""


def report_figures(
    runs: Sequence[RunFolder], groups: Sequence[Group], study: Sweep | None
) -> tuple[dict[str, list[dict[str, Any]]], list[str]]:
    """The figures of each section, and what was left out."""
    sections: dict[str, list[dict[str, Any]]] = {"comparison": [], "training": [], "measured": []}
    wanted = list(_of_groups(list(runs), groups, study))
    left_out = []
    if len(runs) <= MOST_OVERLAID:
        wanted += [*_of_training(list(runs)), *_of_records(runs)]
    else:
        left_out.append(
            f"The runs' own figures are in reports of up to {MOST_OVERLAID} runs: "
            "flatlab report RUN -o FILE.html."
        )
    room, scenes, too_much = MOST_FIGURE_BYTES, MOST_SCENES, []
    for section, name, shown, records, options in wanted:
        try:
            figure = build_figure(name, shown, records, options)
        except UserError:
            continue  # these runs have no data for it
        plot = to_plotly(figure)
        del plot["layout"]["template"]
        size, solid = len(json.dumps(plot)), sum(panel.z is not None for panel in figure.panels)
        if size > room or solid > scenes:
            too_much.append(figure.title)
            continue
        room, scenes = room - size, scenes - solid
        texts = {"title": figure.title, "caption": figure.caption, "notes": figure.notes}
        sections[section].append({**texts, "plot": plot, "height": plot["layout"]["height"]})
    if too_much:
        left_out.append(f"Left out to keep the file small: {', '.join(dict.fromkeys(too_much))}.")
    return sections, left_out


def _of_groups(
    runs: list[RunFolder], groups: Sequence[Group], study: Sweep | None
) -> Iterator[Wanted]:
    if len(groups) > 1:
        select = study and study.options.get("select")
        yield "comparison", "sweep", runs, None, {"metric": select} if select else {}
    for name in COMPARING if groups else ():
        yield "comparison", name, runs, None, {}


def _of_training(runs: list[RunFolder]) -> Iterator[Wanted]:
    for name in live_figure_names(runs):
        yield "training", name, runs, None, {}


def _of_records(runs: Sequence[RunFolder]) -> Iterator[Wanted]:
    """Every complete record, side by side with those of other runs that answer the same request."""
    for entry in registry.declared("figure"):
        alike: dict[str, dict[RunFolder, AnalysisRecord]] = {}
        for run in runs if entry.target.analysis else ():
            for record in run.results.records(entry.target.analysis):
                if record["complete"]:
                    request = json.dumps(record["request"], sort_keys=True)
                    alike.setdefault(request, {})[run] = record
        for records in alike.values():
            yield "measured", entry.name, list(records), list(records.values()), {}
