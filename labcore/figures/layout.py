"""Where panels go on a screen, and bars and colour bars in both renderers, from the top left."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from labcore.figures.description import Axis, Bars, Figure, HeatMap, Panel, Points
from labcore.figures.palette import blend, shorten, text_colour_on
from labcore.figures.scales import Array, ColourScale, value_text

LEFT_MARGIN = 62
COLOUR_BAR_GAP = 14
COLOUR_BAR_WIDTH = 12
_COLOUR_BAR_PITCH = 70
_LONGEST_COLOUR_BAR = 260
_CHARACTER_WIDTH = 0.6  # of the font size


@dataclass(frozen=True)
class Box:
    left: float
    top: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def bottom(self) -> float:
        return self.top + self.height


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    area: Box
    """The least box round all plotting areas."""
    panels: list[Box]
    colour_bars: dict[ColourScale, Box]


def lay_out(figure: Figure) -> Layout:
    tops, bottoms, height = [], [], 0.0
    for row, row_height in enumerate(figure.row_heights):
        starting = [panel for panel in figure.panels if panel.cell.row == row]
        ending = [panel for panel in figure.panels if panel.cell.end_row == row + 1]
        tops.append(height + max(map(_room_above, starting), default=0))
        bottoms.append(tops[-1] + row_height)
        height = bottoms[-1] + max(map(_room_below, ending), default=0)

    rows = [
        Box(0, tops[panel.cell.row], 0, bottoms[panel.cell.end_row - 1] - tops[panel.cell.row])
        for panel in figure.panels
    ]
    bars = colour_bar_places(figure, rows, _LONGEST_COLOUR_BAR)
    lanes = max((bar.lane + 1 for bar in bars.values()), default=0)
    inner_width = figure.width - LEFT_MARGIN - 14 - _COLOUR_BAR_PITCH * lanes
    area = Box(LEFT_MARGIN, tops[0], inner_width, bottoms[-1] - tops[0])

    boxes = []
    for panel, box in zip(figure.panels, rows, strict=True):
        cell, gap = panel.cell, _column_gap(figure, panel)
        pitch = (area.width + gap) / cell.columns
        left = area.left + cell.column * pitch
        boxes.append(Box(left, box.top, cell.column_span * pitch - gap, box.height))

    left = area.right + COLOUR_BAR_GAP
    colour_bars = {
        scale: Box(left + bar.lane * _COLOUR_BAR_PITCH, bar.top, COLOUR_BAR_WIDTH, bar.length)
        for scale, bar in bars.items()
    }
    return Layout(figure.width, height, area, boxes, colour_bars)


class BarPlace(NamedTuple):
    lane: int
    """Counted outward from the panels."""
    top: float
    length: float


def colour_bar_places(
    figure: Figure, boxes: list[Box], longest: float
) -> dict[ColourScale, BarPlace]:
    """Each bar level with a panel that uses it, and further out if another is there already."""
    places: dict[ColourScale, BarPlace] = {}
    for scale in figure.colour_scales():
        users = [n for n, panel in enumerate(figure.panels) if scale in panel.colour_scales()]
        # Beside a flat panel if it can be, as a 3-D panel's labels reach into the margin.
        beside = boxes[min(users, key=lambda index: figure.panels[index].z is not None)]
        length = min(beside.height, longest)
        top = beside.top + (beside.height - length) / 2
        taken = {b.lane for b in places.values() if b.top < top + length and top < b.top + b.length}
        places[scale] = BarPlace(min(set(range(len(taken) + 1)) - taken), top, length)
    return places


def _room_above(panel: Panel) -> int:
    if panel.title:
        return 28
    return 20 if panel.headed else 4


def _room_below(panel: Panel) -> int:
    if panel.z is not None:
        return 12
    return 2 + 22 * panel.x.numbered + 26 * bool(panel.x.label)


def _column_gap(figure: Figure, panel: Panel) -> int:
    """One gap for all panels with the same columns, so that their edges line up."""
    inner = [
        other.y
        for other in figure.panels
        if other.cell.column and other.cell.columns == panel.cell.columns
    ]
    return 20 + max((32 * y.numbered + 26 * bool(y.label) for y in inner), default=0)


def fitted_title(panel: Panel, box: Box) -> str:
    return shorten(panel.title, max(8, int((box.width + 20) / (12 * _CHARACTER_WIDTH))))


def bar_places(panel: Panel, bars: Bars) -> tuple[Array, float]:
    """Centres and width of `bars` among the panel's other bars."""
    group = [mark for mark in panel.marks if isinstance(mark, Bars)]
    pitch = min(0.8 / len(group), 0.5)
    return bars.x + (group.index(bars) - (len(group) - 1) / 2) * pitch, 0.9 * pitch


def bar_texts(panel: Panel, bars: Bars, box: Box) -> list[str]:
    """The numbers to write on the bars; empty where the panel's would run into each other."""
    group = [mark for mark in panel.marks if isinstance(mark, Bars)]
    low, high = panel.x.limits or (0, max(len(mark.x) for mark in group))
    room = box.width / (high - low) * 0.8 / len(group)
    longest = max((len(value_text(value)) for mark in group for value in mark.y), default=0)
    fits = longest * 10 * _CHARACTER_WIDTH <= room
    return [value_text(value) if fits else "" for value in bars.y]


def bar_tips(bars: Bars) -> Array:
    """Where a bar's number goes: above the bar, its error bar and the zero line."""
    return np.maximum(bars.y + (0 if bars.error is None else np.nan_to_num(bars.error)), 0)


def named_places(points: Points, panel: Panel) -> list[tuple[str, list[float]]]:
    """Each name with its point's coordinates, for the points that the panel can show."""
    axes = [axis for axis in (panel.x, panel.y, panel.z) if axis]
    columns = (points.x, points.y, points.z)
    places = np.column_stack([column for column in columns if column is not None])
    return [
        (name, place.tolist())
        for name, place in zip(points.names, places, strict=False)
        if name and all(map(_shows, axes, place))
    ]


def _shows(axis: Axis, value: float) -> bool:
    low, high = sorted(axis.limits or (-np.inf, np.inf))
    return bool(np.isfinite(value) and low <= value <= high and (value > 0 or not axis.log))


def height_label(panel: Panel) -> str:
    """Empty where a colour bar says it, since a scene has little room beside it."""
    barred = [scale.label for scale in panel.colour_scales()]
    return panel.z.label if panel.z and panel.z.label not in barred else ""


def heights(values: Array, panel: Panel) -> Array:
    """`values` with NaN where the panel's z axis has no place for them."""
    return np.where(values > 0, values, np.nan) if panel.z and panel.z.log else values


class CellText(NamedTuple):
    x: float
    y: float
    text: str
    colour: str


def cell_texts(heat_map: HeatMap, box: Box) -> tuple[list[CellText], float]:
    """The cells' numbers and their font size; none if they would be too small to read."""
    width, height = box.width / len(heat_map.x), box.height / len(heat_map.y)
    largest = max(abs(heat_map.scale.low), abs(heat_map.scale.high))
    if heat_map.decimals is None:
        return [], 12
    for decimals in (heat_map.decimals, max(heat_map.decimals - 1, 0)):
        characters = len(f"{largest:.{decimals}f}")
        size = min(12, 0.8 * height, (width - 2) / (characters * _CHARACTER_WIDTH))
        if size >= (10 if decimals == heat_map.decimals else 7):
            positions = heat_map.scale.position(heat_map.values)
            return [
                CellText(
                    float(heat_map.x[i]),
                    float(heat_map.y[j]),
                    f"{heat_map.values[i, j]:.{decimals}f}",
                    text_colour_on(blend(heat_map.scale.colours, positions[i, j])),
                )
                for i, j in np.argwhere(np.isfinite(positions))
            ], size
    return [], 12
