"""How a figure is to look on paper."""

import re
from typing import Annotated, Literal

from pydantic import Field, model_validator

from labcore.registry.settings import Settings, setting

COLUMN_INCHES = {"one-column": 3.25, "two-columns": 6.75}
_UNITS_PER_INCH = {"in": 1, "mm": 25.4, "cm": 2.54, "pt": 72}
_NUMBER = r"([0-9]{1,4}(?:\.[0-9]+)?|\.[0-9]+)"
_LEAST_INCHES, _MOST_INCHES = 1, 20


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
    labels: dict[str, Annotated[str, Field(max_length=300)]] = Field(default_factory=dict)
    """New wording for titles, axis labels and legend entries, by their old wording."""

    @model_validator(mode="after")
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
