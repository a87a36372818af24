"""Text written on a panel's marks, where the panel's final size leaves room for it."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.transforms import offset_copy

from labcore.figures.description import Bars, Boundaries, HeatMap, Panel, Points
from labcore.figures.layout import Box, bar_places, bar_texts, bar_tips, cell_texts, named_places
from labcore.figures.renderers.fonts import printable
from labcore.figures.renderers.paper_marks import MUTED, POINTS, raised
from labcore.figures.renderers.paper_text import sized


def annotate(axes: Any, panel: Panel, box: Box) -> None:
    """`box` is in the description's pixels."""
    for mark in panel.marks:
        match mark:
            case Bars():
                _bar_numbers(axes, mark, panel, box)
            case HeatMap():
                texts, size = cell_texts(mark, box)
                look = {"size": sized(0.88 * size * POINTS), "ha": "center", "va": "center"}
                for x, y, text, colour in texts:
                    axes.text(x, y, text, color=colour, **look)
            case Points():
                _point_names(axes, mark, panel)
            case Boundaries():
                _task_names(axes, mark)


def _bar_numbers(axes: Any, bars: Bars, panel: Panel, box: Box) -> None:
    centres, _ = bar_places(panel, bars)
    box = replace(box, width=0.85 * box.width)  # digits are wider here than on a screen
    look = {"textcoords": "offset points", "ha": "center", "size": sized(6)}
    for x, y, text in zip(centres, bar_tips(bars), bar_texts(panel, bars, box), strict=True):
        if text:
            axes.annotate(text, (x, y), (0, 2), **look)


def _point_names(axes: Any, points: Points, panel: Panel) -> None:
    """Above each point; below it or not at all where an earlier name is in the way."""
    plate = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.85, "linewidth": 0}
    look = {"size": sized(6), "ha": "center", "zorder": 6, "bbox": plate}

    def shifted(x: float, y: float) -> Any:
        return offset_copy(axes.transData, axes.figure, x, y, "points")

    for name, (x, y, *z) in named_places(points, panel):
        for lift, side in ((4.5, "bottom"), (-4.5, "top")):
            at = (x, y, *raised(np.array(z), panel))
            text = axes.text(*at, printable(name), transform=shifted(0, lift), va=side, **look)
            if z:
                break
            extent = text.get_window_extent()
            inward = max(axes.bbox.x0 - extent.x0, 0) + min(axes.bbox.x1 - extent.x1, 0)
            text.set_transform(shifted(inward * 72 / axes.figure.dpi, lift))
            if not _collides(text, axes) and extent.y1 <= axes.bbox.y1 + extent.height / 2:
                break
            text.remove()


def _task_names(axes: Any, boundaries: Boundaries) -> None:
    look = {"transform": axes.get_xaxis_transform(), "size": sized(6), "color": MUTED}
    for x, name in boundaries.names:
        text = axes.text(x, 1.015, printable(name), ha="center", **look)
        if _collides(text, axes):
            text.remove()


def _collides(text: Any, axes: Any) -> bool:
    extent = text.get_window_extent().padded(1)
    return any(extent.overlaps(other.get_window_extent()) for other in axes.texts if other != text)
