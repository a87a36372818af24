"""What stands round the panels: title and legend above, colour bars, caption and notes below."""

from typing import Any

from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.transforms import offset_copy

from labcore.figures.description import Figure
from labcore.figures.printing import PrintStyle
from labcore.figures.renderers.paper_layout import EDGE
from labcore.figures.renderers.paper_marks import INK, MUTED, colour_map, legend_key
from labcore.figures.renderers.paper_text import sized, text_width, wrapped
from labcore.figures.scales import ColourScale


def add_head(sheet: Any, figure: Figure, style: PrintStyle, width: float) -> float:
    """Returns the height taken, in points."""
    taken = 0.0
    if style.title and figure.title:
        title = wrapped(figure.title, width - 2 * EDGE, sized(9))
        look = {"size": sized(9), "ha": "center", "va": "top"}
        taken += _height(sheet.text(0.5, 1, title, transform=_below(sheet, EDGE), **look))
    if style.legend and figure.legend():
        taken += _height(_add_legend(sheet, figure, width, _below(sheet, EDGE + taken)))
    return taken


def add_foot(sheet: Any, figure: Figure, style: PrintStyle, width: float) -> float:
    """From the bottom up. Returns the height taken, in points."""
    taken = 0.0
    blocks = ((style.notes, figure.notes, 5.5, MUTED), (style.caption, (figure.caption,), 6.5, INK))
    for wanted, texts, size, colour in blocks:
        if wanted and any(texts):
            lines = "\n".join(wrapped(text, width - 3 * EDGE, sized(size)) for text in texts)
            at = offset_copy(sheet.transFigure, sheet, EDGE, EDGE + taken, "points")
            look = {"size": sized(size), "color": colour, "linespacing": 1.3, "va": "bottom"}
            taken += _height(sheet.text(0, 0, lines, transform=at, **look))
    return taken


def add_colour_bar(sheet: Any, scale: ColourScale, lying: bool) -> Any:
    bar = sheet.colorbar(
        ScalarMappable(Normalize(0, 1), colour_map(scale)),
        cax=sheet.add_axes((0, 0, 1, 1)),
        orientation="horizontal" if lying else "vertical",
    )
    bar.outline.set_visible(False)
    bar.solids.set(rasterized=False, edgecolor="face")
    return bar


def fit_colour_bar(bar: Any, scale: ColourScale, length: float) -> None:
    positions, texts = scale.ticks()
    widest = max((text_width(text, sized(6.5)) for text in texts), default=0)
    needed = widest + sized(2) if bar.orientation == "horizontal" else sized(7.5)
    kept: list[int] = []
    for index, position in enumerate(positions):
        if not kept or (position - positions[kept[-1]]) * length >= needed:
            kept.append(index)
    bar.set_ticks(positions[kept], labels=[texts[index] for index in kept])
    bar.set_label(wrapped(scale.label, length + sized(8), sized(7)))


def _below(sheet: Any, points: float) -> Any:
    return offset_copy(sheet.transFigure, sheet, y=-points, units="points")


def _height(artist: Any) -> float:
    """With the gap to what comes next."""
    return artist.get_window_extent().height * 72 / artist.figure.dpi + sized(3)


def _add_legend(sheet: Any, figure: Figure, width: float, anchor: Any) -> Any:
    """In as few rows as fit the page."""
    entries, size = figure.legend(), sized(7)
    key, gap, room = 2.5 * size, 1.2 * size, width - 2 * EDGE
    labels = [wrapped(label, room - key, size) for label in entries]
    widths = [key + text_width(label, size) for label in labels]

    def total(columns: int) -> float:
        # Matplotlib fills column by column, and the first ones take the remainder.
        rows, longer = divmod(len(widths), columns)
        starts = [column * rows + min(column, longer) for column in range(columns + 1)]
        each = (max(widths[starts[n] : starts[n + 1]]) for n in range(columns))
        return sum(each) + gap * (columns - 1)

    legend = sheet.legend(
        [legend_key(mark) for mark in entries.values()],
        [""] * len(labels),
        loc="upper center",
        bbox_to_anchor=(0.5, 1),
        bbox_transform=anchor,
        ncols=max(n for n in range(1, len(labels) + 1) if n == 1 or total(n) <= room),
        frameon=False,
        borderaxespad=0,
        borderpad=0,
        labelspacing=0.3,
        columnspacing=1.2,
        handletextpad=0.5,
    )
    # Set afterwards, because a legend may drop labels that begin with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    return legend
