"""Finding fonts for users' text, which Matplotlib's own font may not cover."""

from functools import cache

from matplotlib import font_manager, ft2font

# Both come with Matplotlib, so every machine draws them alike.
MAIN_FAMILY = "DejaVu Sans"
_SERIF_FAMILY = "STIXGeneral"


def families_for(text: str, font: str) -> list[str]:
    """The chosen family, and the installed ones that supply what it lacks."""
    first = [_SERIF_FAMILY, MAIN_FAMILY] if font == "serif" else [MAIN_FAMILY]
    needed = {_family_with(character) for character in set(text)}
    return [*first, *sorted(family for family in needed if family and family not in first)]


def printable(text: str) -> str:
    """A character that no font has becomes its code, as empty boxes would make names look alike."""
    return "".join(c if _family_with(c) else f"[U+{ord(c):04X}]" for c in text)


@cache
def _family_with(character: str) -> str | None:
    regular = {
        font.name: font.fname
        for font in font_manager.fontManager.ttflist
        # Last Resort has a box for every character.
        if (font.style, font.weight) == ("normal", 400) and not font.name.startswith("Last Resort")
    }
    families = sorted(regular, key=lambda family: (family != MAIN_FAMILY, family))
    return next((name for name in families if _has_glyph(regular[name], character)), None)


def _has_glyph(path: str, character: str) -> bool:
    try:
        font = ft2font.FT2Font(path)
    except (OSError, RuntimeError):
        return False  # removed since Matplotlib listed it, or unreadable
    return font.scalable and font.get_char_index(ord(character)) != 0
