"""How a figure is to look on paper, and a figure reworded and recoloured to match."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Literal

import pydantic

from labcore.errors import UserError, unknown
from labcore.figures.description import Axis, Field, Figure, Mark, Panel, Points
from labcore.figures.palette import RunStyle
from labcore.settings import Settings, setting

COLUMN_INCHES = {"one-column": 3.25, "two-columns": 6.75}
_UNITS_PER_INCH = {"in": 1, "mm": 25.4, "cm": 2.54, "pt": 72}
_NUMBER = r"([0-9]{1,4}(?:\.[0-9]+)?|\.[0-9]+)"
_LEAST_INCHES, _MOST_INCHES = 1, 20
# The light end stops short of white, which is an absent cell's.
_GREYS = ("#111111", "#424242", "#777777", "#B1B1B1", "#EEEEEE")


class PrintStyle(Settings):
    width: str = setting(
        "auto",
        "one-column (3.25 in), two-columns (6.75 in), or a length such as 5.5in or 89mm. auto "
        "takes the number of columns that suits the figure.",
        max_length=20,
    )
    height: str = setting(
        "auto",
        "A length such as 2in or 60mm, or the ratio of width to height, such as 4:3. auto takes "
        "what the panels need.",
        max_length=20,
    )
    font_size: float = setting(
        7.0,
        "Of axis labels and the legend, in points at the printed size. Numbers and notes are a "
        "little smaller.",
        label="Font size (pt)",
        ge=4,
        le=24,
    )
    font: Literal["sans", "serif"] = setting("sans", "DejaVu Sans, or STIX, which matches Times.")
    colour_map: Literal["auto", "viridis", "cividis", "magma", "inferno", "plasma", "grey"] = (
        setting("auto", "Of surfaces, contours and heat maps. auto keeps the figure's own.")
    )
    elevation: int = setting(26, "Of the 3-D camera above the floor, in degrees.", ge=0, le=90)
    azimuth: int = setting(-63, "Of the 3-D camera round the scene, in degrees.", ge=-180, le=180)
    title: bool = setting(False, "Write the figure's title above it.")
    legend: bool = setting(True, "Write the legend above the panels.")
    notes: bool = setting(True, "Write what was measured, and any warnings, under the panels.")
    caption: bool = setting(False, "Write how to read the figure under the panels.")
    dpi: int = setting(300, "A PNG's pixels to the inch.", label="PNG dpi", ge=50, le=1200)
    labels: dict[str, Annotated[str, pydantic.Field(max_length=300)]] = pydantic.Field(
        default_factory=dict
    )
    """New wording for titles, axis labels and legend entries, by their old wording."""

    @pydantic.model_validator(mode="after")
    def _lengths_can_be_read(self) -> "PrintStyle":
        self.inches("two-columns")
        return self

    def inches(self, suited: str) -> tuple[float, float | None]:
        """The width, with `suited` standing for auto; and the height unless that is auto."""
        named = suited if self.width == "auto" else self.width
        width = COLUMN_INCHES.get(named) or _length("width", named, "one-column, two-columns")
        if self.height == "auto":
            return width, None
        ratio = re.fullmatch(rf"{_NUMBER} *: *{_NUMBER}", self.height.strip())
        if ratio and float(ratio[1]):
            return width, _in_range("height", width * float(ratio[2]) / float(ratio[1]))
        return width, _length("height", self.height, "a ratio such as 4:3")


def _length(key: str, text: str, otherwise: str) -> float:
    length = re.fullmatch(rf"{_NUMBER} *({'|'.join(_UNITS_PER_INCH)})", text.strip())
    if not length:
        raise ValueError(
            f"{key} must be auto, {otherwise}, or a length with its unit (in, mm, cm or pt) "
            f"such as 89mm, not {text!r}."
        )
    return _in_range(key, float(length[1]) / _UNITS_PER_INCH[length[2]])


def _in_range(key: str, inches: float) -> float:
    if not _LEAST_INCHES <= inches <= _MOST_INCHES:
        raise ValueError(
            f"{key} must be from {_LEAST_INCHES} to {_MOST_INCHES} inches, not {inches:.3g}."
        )
    return inches


DEFAULT_STYLE = PrintStyle()


def replaceable_texts(figure: Figure) -> list[str]:
    """The texts that a style can replace, each once: the title, the legend, then the panels'."""
    found = dict.fromkeys([figure.title, *figure.legend()])

    def note(text: str) -> str:
        found[text] = None
        return text

    for panel in figure.panels:
        _reworded(panel, note)
    return [text for text in found if any(map(str.isalpha, text)) or text in figure.legend()]


def parse_labels(figure: Figure, assignments: Iterable[str]) -> dict[str, str]:
    """Read labels from OLD=NEW. Both may hold an equals sign, and OLD may be a run's id."""
    texts = replaceable_texts(figure)
    known = {run.id: run.label for run in _runs(figure)} | {text: text for text in texts}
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


def apply_style(figure: Figure, style: PrintStyle) -> Figure:
    """The figure with the style's labels and colour map. The renderer applies the rest."""
    labels, texts = style.labels, replaceable_texts(figure)
    for old in labels:
        if old not in texts:
            raise unknown("label", old, texts)
    entries = [new for old in figure.legend() if (new := labels.get(old, old))]
    if twice := next((entry for entry in entries if entries.count(entry) > 1), None):
        raise UserError(f"Two entries of the legend would read '{twice}'. Change one of them.")

    panels = [_reworded(panel, lambda text: labels.get(text, text)) for panel in figure.panels]
    if style.colour_map != "auto":
        panels = [_recoloured(panel, _named_colours(style.colour_map)) for panel in panels]
    runs = {run.label for run in _runs(figure)}
    names = {old: labels.get(old) or old for old in runs | set(figure.legend())}
    return replace(
        figure,
        title=labels.get(figure.title, figure.title),
        panels=panels,
        finding=_rename_in_note(figure.finding, names),
        cautions=tuple(_rename_in_note(caution, names) for caution in figure.cautions),
        notes=tuple(_rename_in_note(note, names) for note in figure.notes),
    )


def _rename_in_note(note: str, names: Mapping[str, str]) -> str:
    """Replace whole names, the longest first, since one run's may begin another's."""
    if not names:
        return note
    either = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(rf"(?<![^\s(])(?:{either})(?![^\s,:;.)])", lambda found: names[found[0]], note)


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
        _with_each_mark(panel, mark),
        title=new(panel.title),
        x=axis(panel.x),
        y=axis(panel.y),
        z=panel.z and axis(panel.z),
    )


def _recoloured(panel: Panel, colours: tuple[str, ...]) -> Panel:
    def mark(old: Mark) -> Mark:
        if isinstance(old, Field):
            return replace(old, scale=replace(old.scale, colours=colours))
        return old

    return _with_each_mark(panel, mark)


def _with_each_mark(panel: Panel, new: Callable[[Mark], Mark]) -> Panel:
    frames = [replace(frame, marks=tuple(map(new, frame.marks))) for frame in panel.frames]
    return replace(panel, marks=tuple(map(new, panel.marks)), frames=frames)


def _runs(figure: Figure) -> set[RunStyle]:
    marks = [mark for panel in figure.panels for mark in panel.marks]
    marks += [mark for panel in figure.panels for frame in panel.frames for mark in frame.marks]
    return {mark.run for mark in marks if mark.run}


def _named_colours(name: str) -> tuple[str, ...]:
    if name == "grey":
        return _GREYS
    from matplotlib import colormaps, colors  # slow to import

    return tuple(colors.to_hex(colormaps[name](step / 31)) for step in range(32))
