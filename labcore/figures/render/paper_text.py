"""Text on paper: finding fonts that cover it, and measuring and wrapping it in points."""

from functools import cache

from matplotlib import font_manager, ft2font, rcParams
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

# Both come with Matplotlib, so every machine draws them alike.
_MAIN_FAMILY = "DejaVu Sans"
_SERIF_FAMILY = "STIXGeneral"
DESIGN_SIZE = 7
"""The font size for which the sizes in the renderer are written."""
POINTS_PER_PIXEL = 0.6
"""Printer's points to a pixel of the description, at that size."""
_LONGEST_WHOLE_WORD = 14


def scaled(points: float) -> float:
    """A size that grows with the style's font."""
    return points * rcParams["font.size"] / DESIGN_SIZE


def in_pixels(points: float) -> float:
    """A length on the page in the description's pixels, in which text is about 12 high."""
    return points / scaled(POINTS_PER_PIXEL)


def text_width(text: str, size: float) -> float:
    families = tuple(rcParams["font.family"])
    return size * max(sum(_advance(c, families) for c in line) for line in text.split("\n"))


@cache
def _advance(character: str, families: tuple[str, ...]) -> float:
    """A character's width in font sizes. Sums ignore kerning, and so err on the wide side."""
    font = FontProperties(family=list(families), size=1)
    between, bare = (
        text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
        for text in (f"|{character}|", "||")
    )
    return between - bare


def wrapped(text: str, width: float, size: float) -> str:
    """Make text printable and break it at spaces, or within a long word that fits no line."""
    return "\n".join(_wrapped_line(line, width, size) for line in text.split("\n"))


def evenly_wrapped(text: str, width: float, size: float) -> str:
    """As many lines as `wrapped` gives, but alike in length, so that no word is left alone."""
    lines = wrapped(text, width, size).split("\n")
    mean = sum(text_width(line, size) for line in lines) / len(lines)
    even = wrapped(text, min(width, 1.25 * mean), size).split("\n")
    return "\n".join(even if len(even) == len(lines) else lines)


def _wrapped_line(text: str, width: float, size: float) -> str:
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


def families_for(text: str, font: str) -> list[str]:
    """The chosen family, and the installed ones that supply what it lacks."""
    first = [_SERIF_FAMILY, _MAIN_FAMILY] if font == "serif" else [_MAIN_FAMILY]
    needed = {_family_with(character) for character in set(text)}
    return [*first, *sorted(family for family in needed if family and family not in first)]


def printable(text: str) -> str:
    """Spell out the code of a character that no font has, as empty boxes all look alike."""
    return "".join(c if _family_with(c) else f"[U+{ord(c):04X}]" for c in text)


@cache
def _family_with(character: str) -> str | None:
    regular = {
        font.name: font.fname
        for font in font_manager.fontManager.ttflist
        # Last Resort has a box for every character.
        if (font.style, font.weight) == ("normal", 400) and not font.name.startswith("Last Resort")
    }
    families = sorted(regular, key=lambda family: (family != _MAIN_FAMILY, family))
    return next((name for name in families if _has_glyph(regular[name], character)), None)


def _has_glyph(path: str, character: str) -> bool:
    try:
        font = ft2font.FT2Font(path)
    except (OSError, RuntimeError):
        return False  # removed since Matplotlib listed it, or unreadable
    return font.scalable and font.get_char_index(ord(character)) != 0
