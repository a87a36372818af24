"""Marks as Matplotlib artists, all of them vector, and the text written on them."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import QuadMesh
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.transforms import offset_copy
from mpl_toolkits.mplot3d.art3d import Poly3DCollection

from labcore.figures.description import (
    Band,
    Bars,
    Boundaries,
    Classes,
    Contours,
    HeatMap,
    Line,
    Mark,
    Panel,
    Points,
    Region,
    Strip,
    Surface3D,
)
from labcore.figures.render import geometry
from labcore.figures.render.geometry import Box
from labcore.figures.render.paper_text import POINTS_PER_PIXEL, printable, scaled
from labcore.figures.scales import Array, ColourScale

INK = "#1A1A1A"
MUTED = "#666666"
_NARROW_STRIP = 200  # pixels
_DASHES = {"solid": "-", "dash": "--", "dot": ":", "dashdot": "-."}
_SHAPES = {"solid": "o", "dash": "^", "dot": "s", "dashdot": "D"}
_HATCHES = {"solid": "", "dash": "/////", "dot": ".....", "dashdot": "xxxxx"}


def colour_map(scale: ColourScale) -> LinearSegmentedColormap:
    return LinearSegmentedColormap.from_list(scale.label, scale.colours)


def _drawn_heights(values: Array, panel: Panel) -> Array:
    """Heights as they are drawn: Matplotlib's 3-D axes have no dependable log scale."""
    return np.log10(geometry.heights(values, panel)) if panel.z and panel.z.log else values


def draw_mark(axes: Any, mark: Mark, panel: Panel) -> None:
    match mark:
        case Line():
            _line(axes, mark)
        case Region():
            _region(axes, mark)
        case Classes():
            _classes(axes, mark)
        case Band():
            kept = geometry.band_points(mark)
            outline = (mark.x[kept], mark.low[kept], mark.high[kept])
            axes.fill_between(*outline, color=mark.colour or INK, alpha=mark.opacity, linewidth=0)
        case Bars():
            _bars(axes, mark, panel)
        case Strip():
            _strip(axes, mark)
        case Points():
            _points(axes, mark, panel)
        case HeatMap():
            _heat_map(axes, mark)
        case Contours():
            _contours(axes, mark)
        case Surface3D():
            _surface(axes, mark, panel)
        case Boundaries():
            _boundaries(axes, mark)
        case _:
            raise TypeError(f"Matplotlib has no artist for {type(mark).__name__}.")


def legend_key(mark: Mark) -> Artist:
    if isinstance(mark, Line):
        return Line2D([], [], **_line_style(geometry.drawn_line(mark)))
    if isinstance(mark, Points):
        return Line2D([], [], **_point_style(mark))
    colour = mark.colour or INK
    if isinstance(mark, Region | Surface3D):
        edge: dict[str, Any] = {"color": colour, "linestyle": _DASHES[mark.dash], "linewidth": 1}
        if isinstance(mark, Region) and not mark.filled:
            return Line2D([], [], **edge)
        key = Patch(**edge)
        key.set_facecolor(to_rgba(colour, 0.35))
        return key
    return Patch(facecolor=colour, edgecolor="white", hatch=_HATCHES[mark.dash])


def _line_style(line: Line) -> dict[str, Any]:
    return {
        "color": line.colour or INK,
        "linestyle": _DASHES[line.dash],
        "linewidth": line.width * POINTS_PER_PIXEL,
        "alpha": line.opacity,
        "marker": _SHAPES[geometry.marker_shape(line)] if line.markers or len(line.x) == 1 else "",
        "markersize": 2.8,
        "markeredgewidth": 0,
    }


def _point_style(points: Points) -> dict[str, Any]:
    style = {"linestyle": "", "color": points.colour or INK, "markeredgewidth": 0.6}
    if points.symbol == "cross":
        return {**style, "marker": "x", "markersize": 2.5}
    shape = _SHAPES[geometry.marker_shape(points)]
    size = 5.5 if shape == "^" else 4.5
    return {**style, "marker": shape, "markersize": size, "markeredgecolor": "white"}


def _line(axes: Any, line: Line) -> None:
    if not line.opacity:
        return
    line = geometry.drawn_line(line)
    x, y, colour, style = line.x, line.y, line.colour or INK, _line_style(line)
    if (marked := geometry.marked_points(line)).any() and not marked.all():
        style |= {"marker": "o", "markevery": marked}
    axes.plot(x, y, **style)
    if line.error is not None:
        _error_bars(axes, x, y, line.error, colour)
    if (rings := geometry.doubtful_points(line)).any():
        style = {"markersize": 4, "markerfacecolor": "white", "markeredgewidth": 0.8}
        axes.plot(x[rings], y[rings], "o", color=colour, zorder=3, **style)


def _points(axes: Any, points: Points, panel: Panel) -> None:
    height = () if points.z is None else (_drawn_heights(points.z, panel),)
    axes.plot(points.x, points.y, *height, **_point_style(points), zorder=5, clip_on=False)


def _region(axes: Any, region: Region) -> None:
    colour, dash = region.colour or INK, _DASHES[region.dash]
    for _, rings, lines, width in geometry.outlines(region):
        if region.filled and rings:
            shape = Path.make_compound_path(*(Path(ring, closed=True) for ring in rings))
            fill = to_rgba(colour, geometry.fill_opacity(region))
            axes.add_patch(PathPatch(shape, facecolor=fill, linewidth=0))
        axes.plot(
            *geometry.join_paths(lines),
            color=colour,
            linestyle=dash,
            linewidth=width * POINTS_PER_PIXEL,
            zorder=1.5,
        )


def _classes(axes: Any, classes: Classes) -> None:
    """One shape for each class, since translucent cells would show their seams."""
    for index, colour in enumerate(classes.colours):
        if (inside := np.equal(classes.values.T, index)).any():
            grid = (classes.x, classes.y, inside.astype(float))
            axes.contourf(*grid, [0.5, 1.5], colors=[colour], alpha=geometry.CLASS_OPACITY)


def _error_bars(axes: Any, x: Array, y: Array, error: Array, colour: str) -> None:
    axes.errorbar(x, y, error, fmt="none", ecolor=colour, elinewidth=0.6, capsize=1.5, capthick=0.6)


def _bars(axes: Any, bars: Bars, panel: Panel) -> None:
    centres, width = geometry.bar_places(panel, bars)
    colour = bars.colour or INK
    fills = [to_rgba(colour, opacity) for opacity in geometry.bar_opacities(bars)]
    axes.bar(centres, bars.y, width, color=fills, edgecolor=colour, linewidth=0.8)
    if hatch := _HATCHES[bars.dash]:
        axes.bar(centres, bars.y, width, fill=False, edgecolor="white", linewidth=0, hatch=hatch)
    if bars.error is not None:
        _error_bars(axes, centres, bars.y, bars.error, INK)


def _strip(axes: Any, strip: Strip) -> None:
    edges, shares = geometry.strip_shares(strip)
    # Equal neighbours merge, or viewers would show hairlines between them.
    starts = np.flatnonzero(np.diff(shares, prepend=-1))
    widths = np.diff(np.append(edges[starts], edges[-1]))
    opacities = np.interp(shares[starts], (0, 1), (geometry.LEAST_STRIP_OPACITY, 1))
    fills = [to_rgba(strip.colour or INK, opacity) for opacity in opacities]
    spans = list(zip(edges[starts], widths, strict=True))
    axes.broken_barh(spans, (0, 1), facecolors=fills, linewidth=0)


def _heat_map(axes: Any, heat_map: HeatMap) -> None:
    positions, colours = heat_map.scale.position(heat_map.values), colour_map(heat_map.scale)
    x_edges, y_edges = (np.append(c - 0.5, c[-1] + 0.5) for c in (heat_map.x, heat_map.y))
    # Edges in the cells' own colours, or viewers would show hairlines between them.
    style = {"cmap": colours, "vmin": 0, "vmax": 1, "edgecolors": "face", "linewidth": 0.3}
    axes.pcolormesh(x_edges, y_edges, np.ma.masked_invalid(positions.T), **style)


def _contours(axes: Any, contours: Contours) -> None:
    positions = np.ma.masked_invalid(np.clip(contours.scale.position(contours.values).T, 0, 1))
    if min(positions.shape) < 2 or not positions.count():
        return
    grid = (contours.x, contours.y, positions)
    levels = np.linspace(0, 1, contours.levels + 1)
    filled = axes.contourf(*grid, levels, cmap=colour_map(contours.scale), vmin=0, vmax=1)
    filled.set(edgecolor="face", linewidth=0.2)
    axes.contour(*grid, levels[1:-1], colors="white", linewidths=0.3, alpha=0.5)


def _surface(axes: Any, surface: Surface3D, panel: Panel) -> None:
    """A panel's surfaces are drawn with its first, as one mesh, so that they sort by depth."""
    surfaces = panel.marks_of(Surface3D)
    if surface is surfaces[0]:
        parts = zip(*(_facets(each, panel) for each in surfaces), strict=True)
        facets, fills, edges = map(np.concatenate, parts)
        if len(facets):
            mesh = Poly3DCollection(facets, facecolors=fills, edgecolors=edges, linewidths=0.2)
            axes.add_collection3d(mesh)


def _facets(surface: Surface3D, panel: Panel) -> tuple[Array, Array, Array]:
    """The corners, fills and edge colours of the cells that have four heights."""

    def at_corners(values: Array) -> Array:
        corners = (values[:-1, :-1], values[1:, :-1], values[1:, 1:], values[:-1, 1:])
        return np.stack(corners, axis=-1).reshape(-1, 4)

    x, y = np.meshgrid(surface.x, surface.y, indexing="ij")
    facets = np.stack(
        [at_corners(c) for c in (x, y, _drawn_heights(surface.values, panel))], axis=-1
    )
    positions = at_corners(surface.scale.position(surface.values)).mean(axis=1)
    whole = np.isfinite(positions) & np.isfinite(facets).all(axis=(1, 2))
    if surface.colour:
        fills, edges = (np.tile(to_rgba(surface.colour, a), (whole.sum(), 1)) for a in (0.3, 0.7))
    else:
        fills = colour_map(surface.scale)(positions[whole])
        edges = 0.8 * fills + 0.2  # a lighter mesh shows the shape
    return facets[whole], fills, edges


def _boundaries(axes: Any, boundaries: Boundaries) -> None:
    for x in boundaries.x:
        colour = boundaries.colour or "#999999"
        axes.axvline(x, color=colour, linewidth=0.5, linestyle=(0, (2, 3)), zorder=1)


def annotate_marks(axes: Any, panel: Panel, box: Box) -> None:
    """Write numbers and names where the panel's final size, `box` in pixels, leaves room."""
    for mark in panel.marks:
        match mark:
            case Bars():
                _bar_numbers(axes, mark, panel, box)
            case HeatMap():
                if geometry.has_gaps(mark, box):
                    for mesh in axes.findobj(QuadMesh):
                        mesh.set_edgecolor("white")
                texts, size = geometry.cell_texts(mark, box)
                size = scaled(0.88 * size * POINTS_PER_PIXEL)
                for x, y, text, colour in texts:
                    axes.text(x, y, text, color=colour, size=size, ha="center", va="center")
            case Strip() if box.width < min(len(mark.x), _NARROW_STRIP):
                for steps in axes.collections:  # snapped to a PNG's pixels, they would form bands
                    steps.set_snap(False)
            case Points():
                _point_names(axes, mark, panel)
            case Boundaries():
                _task_names(axes, mark)


def _bar_numbers(axes: Any, bars: Bars, panel: Panel, box: Box) -> None:
    centres, _ = geometry.bar_places(panel, bars)
    box = replace(box, width=0.85 * box.width)  # digits are wider here than on a screen
    look = {"textcoords": "offset points", "ha": "center", "size": scaled(6)}
    texts = geometry.bar_texts(panel, bars, box)
    for x, y, text in zip(centres, geometry.bar_tips(bars), texts, strict=True):
        if text:
            axes.annotate(text, (x, y), (0, 2), **look)


def _point_names(axes: Any, points: Points, panel: Panel) -> None:
    """Write each name above its point; below it or not at all if an earlier one is in the way."""
    plate = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.85, "linewidth": 0}
    look = {"size": scaled(6), "ha": "center", "zorder": 6, "bbox": plate}

    def shifted(x: float, y: float) -> Any:
        return offset_copy(axes.transData, axes.figure, x, y, "points")

    for name, (x, y, *z) in geometry.named_places(points, panel):
        for lift, side in ((4.5, "bottom"), (-4.5, "top")):
            at = (x, y, *_drawn_heights(np.array(z), panel))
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
    look = {"transform": axes.get_xaxis_transform(), "size": scaled(6), "color": MUTED}
    for x, name in boundaries.names:
        text = axes.text(x, 1.015, printable(name), ha="center", **look)
        if _collides(text, axes):
            text.remove()


def _collides(text: Any, axes: Any) -> bool:
    extent = text.get_window_extent().padded(1)
    return any(extent.overlaps(other.get_window_extent()) for other in axes.texts if other != text)
