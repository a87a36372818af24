"""From a figure's name and run folders to its description."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from labcore import registry
from labcore.comparison.groups import Group, group_runs
from labcore.errors import UserError
from labcore.figures.description import FULL_WIDTH, Figure
from labcore.figures.palette import RUN_COLOURS, RunStyle
from labcore.figures.parts.axes import rules_note
from labcore.figures.parts.notes import analysis_cautions
from labcore.figures.plotted_run import AnalysedRun, PlottedRun, plotted_runs
from labcore.figures.recipe import Draw, Recipe
from labcore.figures.records import Records, find_records
from labcore.figures.scales import require_drawable
from labcore.registry import Declaration
from labcore.settings import Choice, validate
from labcore.store.run import RunFolder
from labcore.store.schema.base import Stored


def build_figure(
    name: str,
    runs: list[RunFolder],
    records: Records | None = None,
    options: Mapping[str, object] | None = None,
    styles: Sequence[RunStyle] = (),
) -> Figure:
    """The figure of those of `runs` that have its data. `options` are the figure's own keys.

    A figure of an analysis draws `records`, one for each run, or else the newest that they share.
    `styles`, one for each run, replace the labels and colours that the runs have in the lab.
    """
    declaration = registry.get("figure", name)
    if not runs:
        raise UserError(f"The figure '{name}' needs at least one run.")
    if records is None:
        declaration = chosen_variant(name, runs, options)
    recipe: Recipe = declaration.target
    if recipe.grouped:
        settings = validate(declaration.settings, {**(options or {}), "name": declaration.name})
        return draw_figure(declaration, group_runs(runs, getattr(settings, "over", ())), options)
    plotted = plotted_runs(runs)
    if styles:
        plotted = [replace(run, style=own) for run, own in zip(plotted, styles, strict=True)]
    if not recipe.analysis:
        return draw_figure(declaration, _applicable(name, recipe, plotted), options)
    pairs = list(zip(plotted, records or find_records(declaration.name, runs), strict=True))
    analysed: list[AnalysedRun[Stored]] = [
        AnalysedRun(run.folder, run.style, run.history, record) for run, record in pairs if record
    ]
    left_out = tuple(run.style for run, record in pairs if not record)
    figure = draw_figure(declaration, analysed, options)
    cautions = (*analysis_cautions(analysed, left_out), *figure.cautions)
    return replace(figure, cautions=cautions, left_out=left_out)


def draw_figure(
    declaration: Declaration,
    drawn: Sequence[PlottedRun] | Sequence[Group],
    options: Mapping[str, object] | None,
) -> Figure:
    """The figure of runs that have been read, or grouped, as its recipe asks."""
    draw: Draw = declaration.target.draw
    settings = validate(declaration.settings, {**(options or {}), "name": declaration.name})
    figure = draw(drawn) if type(settings) is Choice else draw(drawn, settings)
    for scale in figure.colour_scales():
        require_drawable(scale.low, scale.high)
    for panel in figure.panels:
        for axis in filter(None, (panel.x, panel.y, panel.z)):
            require_drawable(*axis.limits or ())
    if len(drawn) > len(RUN_COLOURS):  # their legend would take half of a narrow figure
        figure = replace(figure, width=FULL_WIDTH)
    return replace(figure, notes=(*figure.notes, *rules_note(figure)))


def _applicable(name: str, recipe: Recipe, runs: list[PlottedRun]) -> list[PlottedRun]:
    applicable = [run for run in runs if recipe.applies(run)]
    if not applicable:
        lone = f"run {runs[0].folder.id} has none"
        which = lone if len(runs) == 1 else "none of these runs has any"
        raise UserError(f"The figure '{name}' shows {recipe.needs}, and {which}. {recipe.hint}")
    if len(applicable) < recipe.fewest:
        raise UserError(
            f"The figure '{name}' compares at least {recipe.fewest} {recipe.needs}, and was "
            f"given {len(applicable)}. {recipe.hint}"
        )
    return applicable


def live_figure_names(runs: list[RunFolder]) -> list[str]:
    """The figures of training that have data for these runs, in the order to show them."""
    plotted = plotted_runs(runs)
    able = (entry for entry in figures_of("") if entry.target.has_enough(plotted))
    return [entry.name for entry in able if any(map(entry.target.live, plotted))]


def figures_of(kind: str) -> list[Declaration]:
    """The figures that draw this kind of analysis ("" for none), in the order to show them."""
    return [entry for entry in registry.declared("figure") if entry.target.analysis == kind]


def chosen_variant(
    name: str, runs: list[RunFolder], options: Mapping[str, object] | None = None
) -> Declaration:
    """The figure that `name` draws, so that `export surface` draws the plane measured last.

    Only a variant that all the runs have counts, and one that takes `options` comes first.
    """
    asked = registry.get("figure", name)
    variants = [e for e in registry.declared("figure") if e.target.variant_of == asked.name]
    ranked = []
    for entry in [asked, *variants] if variants else []:
        latest = (run.analyses.latest(entry.target.analysis) for run in runs)
        times = [record.time for record in latest if record]
        if len(times) == len(runs):
            takes_options = set(options or {}) <= set(entry.settings.model_fields)
            ranked.append(((takes_options, max(times)), entry))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else asked
