"""An entry's figure, from its stored runs and analyses."""

from dataclasses import replace

from labcore.comparison.groups import group_runs
from labcore.errors import UserError, unknown
from labcore.figures.build import build_figure
from labcore.figures.description import Figure
from labcore.figures.palette import RunStyle
from labcore.figures.parts.groups import numbered_look
from labcore.figures.print_style import PrintStyle, apply_style, replaceable_texts
from labcore.figures.sheet import Excerpt, sheet
from labcore.gallery.entry import Part
from labcore.gallery.progress import Progress, analysis_of
from labcore.store.run import RunFolder
from labcore.toys import TOYS


def entry_figure(progress: Progress) -> Figure:
    """Of an entry that is ready."""
    entry, excerpts = progress.entry, []
    for part, runs in progress.parts():
        figure = _toy_figure(part) if part.toy else _runs_figure(part, runs, progress)
        labels = {old: entry.labels[old] for old in replaceable_texts(figure) & entry.labels.keys()}
        figure = apply_style(figure, PrintStyle(labels=labels))
        excerpts.append(Excerpt(figure, part.panels, part.title, part.linear, part.share_y))
    drawn = sheet(
        excerpts,
        title=entry.heading,
        caption=entry.draws,
        columns=entry.columns,
        height=entry.height,
        downward=entry.downward,
    )
    return replace(drawn, notes=(entry.scale, *drawn.notes))


def _toy_figure(part: Part) -> Figure:
    if part.toy not in TOYS:
        raise unknown("toy", part.toy, TOYS)
    return TOYS[part.toy].figure(part.options)


def _runs_figure(part: Part, runs: list[RunFolder], progress: Progress) -> Figure:
    analyses = [analysis_of(part, run) for run in runs] if part.kind else []
    records = [analysis.record if analysis else None for analysis in analyses]
    if part.kind and not any(records):
        raise UserError(
            f"Every run of the figure '{part.figure}' diverged, so there is nothing to draw. "
            f"{runs[0].state().message}"
        )
    among = runs if len(runs) > 1 else list(progress.runs.values())
    return build_figure(part.figure, runs, records, part.options, _styles(runs, among))


def _styles(runs: list[RunFolder], among: list[RunFolder]) -> list[RunStyle]:
    """Labels by what differs `among` some runs. A reused run's name is from another sweep."""
    labels = {
        run.id: f"{group.label}, seed {run.config['seed']}"
        if sum(each in runs for each in group.runs) > 1
        else group.label
        for group in group_runs(among)
        for run in group.runs
    }
    looks = (numbered_look(index, labels[run.id]) for index, run in enumerate(runs))
    return [
        RunStyle(run.id, run.name, look["label"], look["colour"], look["dash"])
        for run, look in zip(runs, looks, strict=True)
    ]
