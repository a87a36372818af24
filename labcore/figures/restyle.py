"""A figure in a print style's wording and colours."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from labcore.errors import UserError, unknown
from labcore.figures.description import Axis, Field, Figure, Mark, Panel, Points
from labcore.figures.printing import PrintStyle

# The light end stops short of white, which is an absent cell's.
_GREYS = ("#111111", "#424242", "#777777", "#B1B1B1", "#EEEEEE")


def wording(figure: Figure) -> list[str]:
    """The texts that a style can replace, each once: the title, the legend, then the panels'."""
    found = dict.fromkeys([figure.title, *figure.legend()])

    def note(text: str) -> str:
        found[text] = None
        return text

    for panel in figure.panels:
        _reworded(panel, note)
    return [text for text in found if any(map(str.isalpha, text)) or text in figure.legend()]


def parse_labels(figure: Figure, assignments: Iterable[str]) -> dict[str, str]:
    """From OLD=NEW, where both may hold an equals sign and OLD may be a run's id."""
    runs = (mark.run for panel in figure.panels for mark in panel.marks if mark.run)
    texts = wording(figure)
    known = {run.id: run.label for run in runs} | {text: text for text in texts}
    labels = {}
    for assignment in assignments:
        old = max(
            (text for text in known if assignment.startswith(f"{text}=")), key=len, default=""
        )
        if "=" not in assignment:
            raise UserError(f"'{assignment}' is not OLD=NEW. Write, say, --label Step=Iteration")
        if not old:
            raise unknown("label", assignment.rpartition("=")[0], texts)
        labels[known[old]] = assignment[len(old) + 1 :]
    return labels


def restyled(figure: Figure, style: PrintStyle) -> Figure:
    labels, texts = style.labels, wording(figure)
    for old in labels:
        if old not in texts:
            raise unknown("label", old, texts)
    entries = [new for old in figure.legend() if (new := labels.get(old, old))]
    if twice := next((entry for entry in entries if entries.count(entry) > 1), None):
        raise UserError(f"Two entries of the legend would read '{twice}'. Change one of them.")

    panels = [_reworded(panel, lambda text: labels.get(text, text)) for panel in figure.panels]
    if style.colour_map != "auto":
        panels = [_recoloured(panel, _colours(style.colour_map)) for panel in panels]
    runs = {mark.run.label for panel in figure.panels for mark in panel.marks if mark.run}
    names = {old: labels.get(old) or old for old in runs | set(figure.legend())}
    return replace(
        figure,
        title=labels.get(figure.title, figure.title),
        panels=tuple(panels),
        notes=tuple(_renamed(note, names) for note in figure.notes),
    )


def _renamed(note: str, names: Mapping[str, str]) -> str:
    """The longest name first, since one run's may begin another's."""
    if not names:
        return note
    either = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(rf"(?<!\S)(?:{either})(?![^\s,:;.])", lambda found: names[found[0]], note)


def _reworded(panel: Panel, new: Callable[[str], str]) -> Panel:
    def axis(old: Axis) -> Axis:
        ticks = old.ticks and tuple((place, new(text)) for place, text in old.ticks)
        return replace(old, label=new(old.label), ticks=ticks)

    def mark(old: Mark) -> Mark:
        if isinstance(old, Field) and not old.colour:
            old = replace(old, scale=replace(old.scale, label=new(old.scale.label)))
        elif isinstance(old, Points):
            old = replace(old, names=tuple(map(new, old.names)))
        return replace(old, label=new(old.label))

    return replace(
        panel,
        title=new(panel.title),
        x=axis(panel.x),
        y=axis(panel.y),
        z=panel.z and axis(panel.z),
        marks=tuple(map(mark, panel.marks)),
    )


def _recoloured(panel: Panel, colours: tuple[str, ...]) -> Panel:
    marks = (
        replace(mark, scale=replace(mark.scale, colours=colours))
        if isinstance(mark, Field)
        else mark
        for mark in panel.marks
    )
    return replace(panel, marks=tuple(marks))


def _colours(name: str) -> tuple[str, ...]:
    if name == "grey":
        return _GREYS
    from matplotlib import colormaps, colors  # slow to import

    return tuple(colors.to_hex(colormaps[name](step / 31)) for step in range(32))
