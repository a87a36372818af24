"""A Matplotlib figure of exactly the printed size, laid out by measuring its text."""

from typing import Any

import matplotlib.figure
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.transforms import Bbox

from labcore.figures.description import HALF_WIDTH, Figure
from labcore.figures.layout import Box, colour_bar_places
from labcore.figures.printing import PrintStyle
from labcore.figures.reflow import reflowed
from labcore.figures.renderers.paper_axes import add_axes, finish_axes, fit_text, part_corners
from labcore.figures.renderers.paper_layout import EDGE, Page, Room, place
from labcore.figures.renderers.paper_margins import (
    add_colour_bar,
    add_foot,
    add_head,
    fit_colour_bar,
)
from labcore.figures.renderers.paper_marks import POINTS, draw
from labcore.figures.renderers.paper_notes import annotate
from labcore.figures.renderers.paper_text import sized
from labcore.figures.scales import ColourScale

# Text is fitted to the boxes and the boxes to the text, so they take turns.
_MOST_FITTINGS = 5
_SETTLED_POINTS = 0.5


class Sheet:
    """Lengths are in points from the top left."""

    def __init__(self, figure: Figure, style: PrintStyle) -> None:
        width, height = style.inches("one-column" if figure.width <= HALF_WIDTH else "two-columns")
        self.width, self.asked_height = 72 * width, height and 72 * height
        pixels = self.width / sized(POINTS)
        self.figure = reflowed(figure, pixels)
        self.drawing = matplotlib.figure.Figure(figsize=(width, width), dpi=144)
        self.canvas = FigureCanvasAgg(self.drawing)
        leaders: dict[tuple[str, str], Any] = {}
        self.panels = [(p, add_axes(self.drawing, p, leaders)) for p in self.figure.panels]
        for panel, axes in self.panels:
            for mark in panel.marks:
                draw(axes, mark, panel)
        # Only now is the range of a shared axis known.
        for panel, axes in self.panels:
            finish_axes(axes, panel, style)
        self.lying = pixels < HALF_WIDTH  # a narrow page has its colour bars below
        self.bars = {s: add_colour_bar(self.drawing, s, self.lying) for s in figure.colour_scales()}
        self.head = add_head(self.drawing, figure, style, self.width)
        self.foot = add_foot(self.drawing, figure, style, self.width)
        self.rooms = [Room(left=sized(18) * (panel.z is None)) for panel, _ in self.panels]
        self.bar_pitch = sized(36)
        self.lanes = 1
        self._settle()

    def _settle(self) -> None:
        self._place(height=None)
        for _ in range(_MOST_FITTINGS):
            before = self.boxes
            self._fit()
            self._place(self.asked_height)
            pairs = zip(before, self.boxes, strict=True)
            if max(abs(a.width - b.width) + abs(a.height - b.height) for a, b in pairs) < (
                _SETTLED_POINTS
            ):
                break
        for (panel, axes), box in zip(self.panels, self.boxes, strict=True):
            if panel.z is not None:
                self._place_scene_text(axes)
                part_corners(axes)
            pixel = sized(POINTS)
            annotate(axes, panel, Box(0, 0, box.width / pixel, box.height / pixel))

    def _place(self, height: float | None) -> None:
        lying = self.bar_pitch * len(self.bars) if self.lying else 0
        standing = self.bar_pitch * self.lanes if self.bars and not self.lying else 0
        page = Page(self.width, height, Room(0, self.head, standing, self.foot + lying))
        self.boxes, self.height = place(self.figure, self.rooms, page)
        self.drawing.set_size_inches(self.width / 72, self.height / 72)
        for (_, axes), box in zip(self.panels, self.boxes, strict=True):
            self._move(axes, box)
        self.bar_boxes = self._lying_bars() if self.lying else self._standing_bars()
        for scale, box in self.bar_boxes.items():
            self._move(self.bars[scale].ax, box)

    def _lying_bars(self) -> dict[ColourScale, Box]:
        top = self.height - EDGE - self.foot - self.bar_pitch * len(self.bars) + sized(7)
        return {
            scale: Box(0.2 * self.width, top + n * self.bar_pitch, 0.6 * self.width, sized(6))
            for n, scale in enumerate(self.bars)
        }

    def _standing_bars(self) -> dict[ColourScale, Box]:
        places = colour_bar_places(self.figure, self.boxes, longest=sized(140))
        self.lanes = 1 + max((at.lane for at in places.values()), default=0)
        left = self.width - EDGE - self.bar_pitch * self.lanes + sized(7)
        return {
            scale: Box(left + at.lane * self.bar_pitch, at.top, sized(6), at.length)
            for scale, at in places.items()
        }

    def _move(self, axes: Any, box: Box) -> None:
        across, up = self.width, self.height
        axes.set_position(
            (box.left / across, 1 - box.bottom / up, box.width / across, box.height / up)
        )

    def _fit(self) -> None:
        placed = list(zip(self.panels, self.boxes, strict=True))
        # The narrowest last, since panels that share an axis share its ticks.
        for (panel, axes), box in sorted(placed, key=lambda pair: -pair[1].width):
            fit_text(axes, panel, box, self.width)
        self.rooms = [self._room(axes, box, panel.headed) for (panel, axes), box in placed]
        reaches = []
        for scale, box in self.bar_boxes.items():
            fit_colour_bar(self.bars[scale], scale, box.width if self.lying else box.height)
            room = self._room(self.bars[scale].ax, box, headed=False)
            reaches.append(room.bottom if self.lying else room.right)
        self.bar_pitch = sized(13) + max(reaches, default=0)

    def _place_scene_text(self, axes: Any) -> None:
        """Matplotlib places it only as it draws. The meshes are slow, and can wait."""
        for mesh in axes.collections:
            mesh.set_visible(False)
        axes.draw(self.canvas.get_renderer())
        for mesh in axes.collections:
            mesh.set_visible(True)

    def _room(self, axes: Any, box: Box, headed: bool) -> Room:
        renderer = self.canvas.get_renderer()
        parts = [axes.xaxis, axes.yaxis, *([axes.title] if axes.get_title() else [])]
        if axes.name == "3d":
            self._place_scene_text(axes)
            parts.append(axes.zaxis)
        axes.apply_aspect()
        extents = [part.get_tightbbox(renderer) for part in parts]
        reach = Bbox.union([axes.bbox, *(extent for extent in extents if extent is not None)])
        left, low, right, high = (edge * 72 / self.drawing.dpi for edge in reach.extents)
        # A marker on the edge of a panel reaches beyond it.
        return Room(
            max(box.left - left, 1),
            max(box.top - (self.height - high), sized(8) if headed else 1),
            max(right - box.right, 1),
            max(self.height - low - box.bottom, 1),
        )
