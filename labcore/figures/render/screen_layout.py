"""Where panels and colour bars go on a screen, in pixels from the top left."""

from dataclasses import dataclass

from labcore.figures.description import Figure, Panel
from labcore.figures.palette import shorten
from labcore.figures.render.geometry import CHARACTER_WIDTH, Box, colour_bar_places
from labcore.figures.scales import ColourScale

_LEFT_MARGIN = 62
_COLOUR_BAR_GAP = 14
COLOUR_BAR_WIDTH = 12
_COLOUR_BAR_PITCH = 70
_LONGEST_COLOUR_BAR = 260


@dataclass(frozen=True)
class ScreenLayout:
    width: float
    height: float
    area: Box
    """The least box round all plotting areas."""
    panels: list[Box]
    colour_bars: dict[ColourScale, Box]


def lay_out(figure: Figure) -> ScreenLayout:
    """Place the panels with fixed room for their text, which only a browser could measure."""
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
    inner_width = figure.width - _LEFT_MARGIN - 14 - _COLOUR_BAR_PITCH * lanes
    area = Box(_LEFT_MARGIN, tops[0], inner_width, bottoms[-1] - tops[0])

    boxes = []
    for panel, box in zip(figure.panels, rows, strict=True):
        cell, gap = panel.cell, _column_gap(figure, panel)
        pitch = (area.width + gap) / cell.columns
        left = area.left + cell.column * pitch
        boxes.append(Box(left, box.top, cell.column_span * pitch - gap, box.height))

    left = area.right + _COLOUR_BAR_GAP
    colour_bars = {
        scale: Box(left + bar.lane * _COLOUR_BAR_PITCH, bar.top, COLOUR_BAR_WIDTH, bar.length)
        for scale, bar in bars.items()
    }
    return ScreenLayout(figure.width, height, area, boxes, colour_bars)


def _room_above(panel: Panel) -> int:
    if panel.title:
        return 28
    return 20 if panel.has_task_names else 4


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
    return shorten(panel.title, max(8, int((box.width + 20) / (12 * CHARACTER_WIDTH))))
