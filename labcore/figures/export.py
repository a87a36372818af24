"""Figures as files."""

from collections.abc import Iterable
from pathlib import Path

from labcore.errors import UserError, unknown
from labcore.figures.description import Figure
from labcore.figures.printing import DEFAULT_STYLE, PrintStyle
from labcore.figures.renderers.page import to_html
from labcore.figures.renderers.table import to_csv
from labcore.figures.restyle import restyled
from labcore.store.files import write_bytes

FORMATS = {
    "pdf": "application/pdf",
    "svg": "image/svg+xml",
    "png": "image/png",
    "html": "text/html",
    "csv": "text/csv",
}
"""Each format with its media type."""


def render(figure: Figure, format: str, style: PrintStyle = DEFAULT_STYLE) -> bytes:
    """HTML takes only the style's labels and colour map, and CSV none of it."""
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if format == "csv":
        return to_csv(figure).encode()
    if format == "html":
        return to_html(restyled(figure, style)).encode()
    # Matplotlib takes half a second to import, and only these formats need it.
    from labcore.figures.renderers.paper import to_image

    return to_image(figure, format, style)


def export(figure: Figure, path: Path | str, style: PrintStyle = DEFAULT_STYLE) -> None:
    """Write the figure in the format that the suffix names."""
    path = Path(path)
    format = path.suffix.lower().removeprefix(".")
    if format not in FORMATS:
        raise no_format(path, FORMATS)
    save(path, render(figure, format, style))


def no_format(path: Path, formats: Iterable[str]) -> UserError:
    suffixes = ", ".join(f".{known}" for known in formats)
    return UserError(f"Cannot tell a format from '{path.name}'. End it with one of {suffixes}.")


def save(path: Path, content: bytes) -> None:
    try:
        write_bytes(path, content)
    except OSError as error:
        raise UserError(
            f"Cannot write {path} ({error.strerror}). "
            "Choose a file in a folder that exists and that you can write to."
        ) from None
