"""Text, numbers and colours as Plotly wants them."""

import html
import math
from typing import Any

from labcore.figures.description import Mark
from labcore.figures.palette import rgb
from labcore.figures.scales import Array, ColourScale

Json = dict[str, Any]

_GREY = "#8C8C8C"


def escape(text: str) -> str:
    """Plotly reads tags and entities, `$…$` as TeX and `%{…}` as a template."""
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%", "&#37;")


def colour_stops(scale: ColourScale) -> list[tuple[float, str]]:
    last = len(scale.colours) - 1
    return [(index / last, colour) for index, colour in enumerate(scale.colours)]


def listed(values: Array) -> list[Any]:
    """As JSON: null for what is not finite, and no more digits than a zoom can show."""
    if values.ndim > 1:
        return [listed(row) for row in values]
    return [float(f"{value:.7g}") if math.isfinite(value) else None for value in values.tolist()]


def exact(values: Array) -> list[float | None]:
    """As JSON with every digit, since a step's number may have more than `listed` keeps."""
    return [value if math.isfinite(value) else None for value in values.tolist()]


def translucent(colour: str | None, opacity: float) -> str:
    return "rgba({},{},{},{})".format(*rgb(colour or _GREY), opacity)


def coloured(mark: Mark) -> Json:
    return {"color": mark.colour} if mark.colour else {}


def hover_text(mark: Mark, *lines: str) -> str:
    heading = [f"<b>{escape(mark.run.label)}</b>"] if mark.run else []
    fixed = [f"{words(name)} {v}" for name, v in mark.details.items() if isinstance(v, int)]
    return "<br>".join([*heading, *fixed, *lines]) + "<extra></extra>"


def words(name: str) -> str:
    return escape(name.replace("_", " "))
