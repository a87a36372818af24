"""Measuring and wrapping text, in points, in the fonts that Matplotlib is set to."""

from functools import cache

from matplotlib import rcParams
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from labcore.figures.renderers.fonts import printable

DESIGN_SIZE = 7
"""The font size for which the sizes in the renderer are written."""
_LONGEST_WHOLE_WORD = 14


def sized(points: float) -> float:
    """A size that grows with the style's font."""
    return points * rcParams["font.size"] / DESIGN_SIZE


def text_width(text: str, size: float) -> float:
    families = tuple(rcParams["font.family"])
    return size * max(sum(_advance(c, families) for c in line) for line in text.split("\n"))


@cache
def _advance(character: str, families: tuple[str, ...]) -> float:
    """In font sizes. Sums of these ignore kerning, and so err on the wide side."""
    font = FontProperties(family=list(families), size=1)
    between, bare = (
        text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
        for text in (f"|{character}|", "||")
    )
    return between - bare


def wrapped(text: str, width: float, size: float) -> str:
    """Printable, and broken at spaces. Only a long word that fits no line is itself broken."""
    lines: list[str] = []
    for word in printable(" ".join(text.split())).split():
        if lines and text_width(f"{lines[-1]} {word}", size) <= width:
            lines[-1] += f" {word}"
        elif len(word) <= _LONGEST_WHOLE_WORD or text_width(word, size) <= width:
            lines.append(word)
        else:
            lines.append("")
            for character in word:
                if lines[-1] and text_width(lines[-1] + character, size) > width:
                    lines.append("")
                lines[-1] += character
    return "\n".join(lines)
