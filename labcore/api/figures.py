"""Figures of stored runs: `labcore.figure`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from labcore import registry
from labcore.api.selection import Runs, Selection
from labcore.comparison.metrics import CURVATURE
from labcore.errors import unknown
from labcore.figures.build import chosen_variant
from labcore.figures.export.request import ExportRequest
from labcore.figures.plot import Plot
from labcore.figures.records import find_records
from labcore.settings import validate
from labcore.sharing.bundle import save_figure


class StoredPlot(Plot):
    def __init__(self, request: ExportRequest) -> None:
        super().__init__(request.figure())
        self._request = request

    def save(self, path: str | os.PathLike[str], **style: Any) -> None:
        """Write it as pdf, svg, png, gif, html or csv, or as zip for a bundle that redraws it."""
        request = replace(self._request, style=self._style(style))
        save_figure(request, self._figure, Path(path).expanduser())


def figure(name: str, runs: Runs, **options: Any) -> Plot:
    """One of `flatlab list figures`, of a run, several runs or a sweep.

    A figure of an analysis draws the newest that the runs share, and measures the runs that have
    none. `options` are the figure's own keys, and those of its analysis, such as `task=2`.
    """
    chosen, declared = Selection(runs), registry.get("figure", name)
    if declared.target.needs_curvature:
        for run in chosen.runs:
            run._measure_metrics(CURVATURE)
    keys: list[str] = []
    if kind := declared.target.analysis:
        if request := _for_analysis(declared, options):
            options = {key: options[key] for key in options if key not in request}
            validate(declared.settings, options | {"name": name})  # before the long wait
            keys = [run._measure(kind, request).key for run in chosen.runs]
        else:
            _measure_missing(name, chosen, options)
    return StoredPlot(ExportRequest.of(name, chosen.folders, chosen.sweep, options, keys))


def _for_analysis(declared: registry.Declaration, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not the figure's own."""
    own = [key for key in declared.settings.model_fields if key != "name"]
    others = {key: options[key] for key in options if key not in own}
    known = (
        registry.get("analysis", declared.target.analysis).settings.model_fields if others else {}
    )
    for key in others.keys() - known.keys():
        raise unknown("option", key, [*own, *known])
    return others


def _measure_missing(name: str, chosen: Selection, options: Mapping[str, Any]) -> None:
    """In the way that the others were measured, so that the figure compares like with like."""
    declared = chosen_variant(name, chosen.folders, options)
    kind = declared.target.analysis
    lacking = [run for run in chosen.runs if not run._folder.analyses.latest(kind)]
    if not lacking:
        return
    validate(declared.settings, {**options, "name": declared.name})  # before the long wait
    measured = [run._folder for run in chosen.runs if run not in lacking]
    model = find_records(declared.name, measured)[0] if measured else None
    for run in lacking:
        run._measure(kind, model.request if model else {})
