"""What both renderers draw, worked out once so that they agree.

Lengths are in the description's pixels, from the top left.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from contourpy import contour_generator
from numpy.typing import NDArray

from labcore.figures.description import (
    Axis,
    Band,
    Bars,
    Figure,
    HeatMap,
    Line,
    Panel,
    Points,
    Region,
    Strip,
)
from labcore.figures.palette import Dash, blend, text_colour_on
from labcore.figures.scales import Array, ColourScale, linear_ticks, log_ticks, value_text

MOST_POINTS = 1000
"""Longer series are thinned for drawing. The description, and so the CSV, keeps every number."""
_MOST_MARKERS = 60
_LEAST_PARTED_CELL = 8
_MOST_ERROR_BARS = 30
SCENE_HEIGHT = 0.75  # of the floor's side
LEAST_STRIP_OPACITY = 0.06
CLASS_OPACITY = 0.35
_HOLLOW_OPACITY = 0.12
CHARACTER_WIDTH = 0.6  # of the font size
# The opacity of all a region's fills together. More would hide the regions beneath it.
_DEEPEST_OPACITY = 0.42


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


def extremes(values: Array, most: int = MOST_POINTS) -> NDArray[np.intp]:
    """Indices of both ends and of each stretch's least and greatest value, so spikes survive."""
    count = len(values)
    if count <= most:
        return np.arange(count)
    stretch = math.ceil(count / (most // 2))
    rows = np.pad(values, (0, -count % stretch), constant_values=np.nan).reshape(-1, stretch)
    finite = np.isfinite(rows)
    starts = np.arange(len(rows)) * stretch
    least = starts + np.where(finite, rows, np.inf).argmin(axis=1)
    greatest = starts + np.where(finite, rows, -np.inf).argmax(axis=1)
    return np.unique(np.concatenate([[0, count - 1], least, greatest]))


def drawn_line(line: Line) -> Line:
    """Thinned, with NaN where it is broken. A long one has no markers, and some error bars."""
    stretches = np.zeros(len(line.x)) if line.stretches is None else line.stretches
    ends = np.flatnonzero(np.diff(stretches))[:MOST_POINTS]
    doubtful = doubtful_points(line)
    kept = np.unique(np.concatenate([extremes(line.y), np.flatnonzero(doubtful), ends, ends + 1]))
    breaks = np.flatnonzero(np.diff(stretches[kept])) + 1
    crowded = line.width > 0 and len(kept) > _MOST_MARKERS

    def drawn(values: NDArray[Any]) -> Array:
        return np.insert(values[kept].astype(float), breaks, np.nan)

    error = None if line.error is None else drawn(line.error)
    if crowded and error is not None:
        error[np.arange(len(error)) % math.ceil(len(error) / _MOST_ERROR_BARS) > 0] = np.nan
    return replace(
        line,
        x=drawn(line.x),
        y=drawn(line.y),
        error=error,
        doubtful=drawn(doubtful) == 1,
        markers=line.markers and not crowded,
    )


def doubtful_points(mark: Line | Bars) -> NDArray[np.bool_]:
    return np.zeros(len(mark.x), bool) if mark.doubtful is None else mark.doubtful


def marked_points(line: Line) -> NDArray[np.bool_]:
    """Where a `drawn_line` has markers. A point without neighbours would otherwise not show."""
    known = np.pad(np.isfinite(line.y), 1)
    return (known[1:-1] & ~known[:-2] & ~known[2:]) | line.markers


def marker_shape(mark: Line | Points) -> Dash:
    """The dash that chooses the shape of its markers, where no line shows that dash."""
    return "solid" if isinstance(mark, Line) and mark.width else mark.dash


def band_points(band: Band) -> NDArray[np.intp]:
    return np.union1d(extremes(band.low, MOST_POINTS // 2), extremes(band.high, MOST_POINTS // 2))


def strip_shares(strip: Strip) -> tuple[Array, Array]:
    """Edges of stretches of steps, and the share of each on which the event happened.

    A share rather than a maximum, which would paint a long run's strip solid.
    """
    count = len(strip.x)
    starts = np.arange(0, count, math.ceil(count / MOST_POINTS))
    shares = np.add.reduceat(np.nan_to_num(strip.happened), starts) / np.diff([*starts, count])
    half = np.abs(np.diff(strip.x)).min(initial=1) / 2  # of a step, which along epochs is below 1
    return np.append(strip.x[starts] - half, strip.x[-1] + half), shares


def bar_places(panel: Panel, bars: Bars) -> tuple[Array, float]:
    """Centres and width of `bars` among the panel's other bars."""
    group = panel.marks_of(Bars)
    pitch = min(0.8 / len(group), 0.5)
    return bars.x + (group.index(bars) - (len(group) - 1) / 2) * pitch, 0.9 * pitch


def bar_opacities(bars: Bars) -> list[float]:
    return [_HOLLOW_OPACITY if doubtful else 1 for doubtful in doubtful_points(bars)]


def bar_texts(panel: Panel, bars: Bars, box: Box) -> list[str]:
    """The numbers to write on the bars; empty where the panel's would run into each other."""
    group = panel.marks_of(Bars)
    low, high = panel.x.limits or (0, max(len(mark.x) for mark in group))
    room = box.width / (high - low) * 0.8 / len(group)
    longest = max((len(value_text(value)) for mark in group for value in mark.y), default=0)
    fits = longest * 10 * CHARACTER_WIDTH <= room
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


def height_ticks(low: float, high: float, log: bool) -> list[float]:
    """A scene's, with none at its floor, where it would touch a number of another axis."""
    ticks = log_ticks(low, high, 5) if log else linear_ticks(low, high)
    return [tick for tick in ticks if tick > low]


def heights(values: Array, panel: Panel) -> Array:
    """`values` with NaN where the panel's z axis has no place for them."""
    return np.where(values > 0, values, np.nan) if panel.z and panel.z.log else values


class CellText(NamedTuple):
    x: float
    y: float
    text: str
    colour: str


def has_gaps(heat_map: HeatMap, box: Box) -> bool:
    """Whether lines part the cells. Among small ones, they would be all that is seen."""
    return min(box.width / len(heat_map.x), box.height / len(heat_map.y)) >= _LEAST_PARTED_CELL


def cell_texts(heat_map: HeatMap, box: Box) -> tuple[list[CellText], float]:
    """The cells' numbers and their font size; none if they would be too small to read."""
    width, height = box.width / len(heat_map.x), box.height / len(heat_map.y)
    largest = max(abs(heat_map.scale.low), abs(heat_map.scale.high))
    if heat_map.decimals is None:
        return [], 12
    for decimals in (heat_map.decimals, max(heat_map.decimals - 1, 0)):
        characters = len(f"{largest:.{decimals}f}")
        size = min(12, 0.8 * height, (width - 2) / (characters * CHARACTER_WIDTH))
        if size >= (10 if decimals == heat_map.decimals else 7):
            positions = heat_map.scale.position(heat_map.values)
            return [
                CellText(
                    float(heat_map.x[i]),
                    float(heat_map.y[j]),
                    f"{heat_map.values[i, j]:z.{decimals}f}",
                    text_colour_on(blend(heat_map.scale.colours, positions[i, j])),
                )
                for i, j in np.argwhere(np.isfinite(positions))
            ], size
    return [], 12


class Outline(NamedTuple):
    level: float
    rings: list[Array]
    """Closed, as rows of (x, y). Holes run the other way round."""
    lines: list[Array]
    """The contour alone, without the edges of the grid and of its gaps."""
    width: float


def outlines(region: Region) -> list[Outline]:
    """Trace the region at each of its levels, from the lowest up."""
    if min(region.values.shape) < 2:
        return []
    values = np.ma.masked_invalid(region.values.T)
    tracer: Any = contour_generator(region.x, region.y, values, fill_type="OuterOffset")
    found = []
    for rank, level in enumerate(sorted(region.levels)):
        shapes = zip(*tracer.filled(-np.inf, level), strict=True)
        rings = [ring for points, starts in shapes for ring in np.split(points, starts[1:-1])]
        found.append(Outline(level, rings, tracer.lines(level), 1.2 if rank else 2.0))
    return found


def fill_opacity(region: Region) -> float:
    """The opacity of one level's fill."""
    return round(1 - (1 - _DEEPEST_OPACITY) ** (1 / max(len(region.levels), 2)), 3)


def join_paths(paths: list[Array]) -> tuple[Array, Array]:
    """The x and y of all paths, with NaN after each."""
    gap = np.full((1, 2), np.nan)
    points = np.concatenate([part for path in paths for part in (path, gap)] or [gap])
    return points[:, 0], points[:, 1]


class ColourBarPlace(NamedTuple):
    lane: int
    """Counted outward from the panels."""
    top: float
    length: float


def colour_bar_places(
    figure: Figure, boxes: list[Box], longest: float
) -> dict[ColourScale, ColourBarPlace]:
    """Put each bar level with a panel that uses it, and further out if another is there already."""
    places: dict[ColourScale, ColourBarPlace] = {}
    for scale in figure.colour_scales():
        users = [n for n, panel in enumerate(figure.panels) if scale in panel.colour_scales()]
        # Beside a flat panel if it can be, as a 3-D panel's labels reach into the margin.
        beside = boxes[min(users, key=lambda index: figure.panels[index].z is not None)]
        length = min(beside.height, longest)
        top = beside.top + (beside.height - length) / 2
        taken = {b.lane for b in places.values() if b.top < top + length and top < b.top + b.length}
        places[scale] = ColourBarPlace(min(set(range(len(taken) + 1)) - taken), top, length)
    return places
