"""Marks as Plotly traces, which hold arrays until they are made `plain`.

A mark's first trace is the one that a legend shows.
"""

import html
import math
from typing import Any

import numpy as np

from labcore.figures.description import (
    Band,
    Bars,
    Classes,
    Contours,
    Field,
    HeatMap,
    Line,
    Mark,
    Panel,
    Points,
    Region,
    Strip,
    Surface3D,
)
from labcore.figures.palette import NEUTRAL, rgb
from labcore.figures.render import geometry
from labcore.figures.render.geometry import Box
from labcore.figures.scales import Array, ColourScale, value_text

Json = dict[str, Any]
_SHAPES = {"solid": "circle", "dash": "triangle-up", "dot": "square", "dashdot": "diamond"}
_PATTERNS = {"solid": "", "dash": "/", "dot": ".", "dashdot": "x"}


def traces(mark: Mark, panel: Panel, box: Box) -> list[Json]:
    match mark:
        case Line():
            return _line(mark, panel)
        case Region():
            return _region(mark)
        case Classes():
            return [_classes(mark)]
        case Band():
            return [_band(mark)]
        case Bars():
            return _bars(mark, panel, box)
        case Strip():
            return [_strip(mark, panel)]
        case Points():
            return [_points(mark, panel)]
        case HeatMap():
            return _heat_map(mark, panel, box)
        case Contours():
            return [_contours(mark, panel)]
        case Surface3D():
            return [_surface(mark, panel)]
    raise TypeError(f"Plotly has no trace for {type(mark).__name__}.")


def _scatter(mode: str, x: Array, y: Array, **keys: object) -> Json:
    return {"type": "scatter", "mode": mode, "x": x, "y": y, **keys}


def _line(line: Line, panel: Panel) -> list[Json]:
    if not line.opacity:
        return []
    line = geometry.drawn_line(line)
    x, y = line.x, line.y
    if panel.y.log:
        y = np.where(y > 0, y, np.nan)
    doubtful, marked = geometry.doubtful_points(line), geometry.marked_points(line)
    hover = _hover_text(
        line, f"{_words(panel.x.column)} %{{x}}", f"{_words(line.quantity)} %{{y:.4~g}}"
    )
    trace: Json = {
        "type": "scatter",
        "mode": "lines+markers" if line.markers or marked.any() else "lines",
        "x": _exact_numbers(x),
        "y": y,
        "line": {"width": line.width, "dash": line.dash, **_colour_of(line)},
        "marker": {"size": 5, "symbol": _SHAPES[geometry.marker_shape(line)], "line": {"width": 0}},
        "opacity": line.opacity,
        "hovertemplate": hover,
    }
    if line.error is not None:
        caps = 0 if np.isnan(line.error).any() else 3  # Plotly caps an absent bar too
        look = {"thickness": 1.2, "width": caps, **_colour_of(line)}
        trace["error_y"] = {"array": line.error, **look}
    if marked.any() and not (shown := marked & ~doubtful).all():
        trace["marker"] |= {"size": np.where(shown, 5, 0).tolist(), "opacity": 1}
    if not doubtful.any():
        return [trace]
    rings = {
        "type": "scatter",
        "mode": "markers",
        "x": _exact_numbers(x[doubtful]),
        "y": y[doubtful],
        "marker": {"size": 8, "symbol": "circle-open", "line": {"width": 1.5}, **_colour_of(line)},
        "hovertemplate": hover.replace("<extra>", "<br>not converged<extra>"),
    }
    return [trace, rings]


def _band(band: Band) -> Json:
    kept = geometry.band_points(band)
    kept = kept[np.isfinite(band.low[kept] + band.high[kept])]
    x = np.concatenate([band.x[kept], band.x[kept[::-1]]])
    y = np.concatenate([band.high[kept], band.low[kept[::-1]]])
    colour = _translucent(band.colour, band.opacity)
    return _scatter("none", x, y, fill="toself", fillcolor=colour, hoverinfo="skip")


def _bars(bars: Bars, panel: Panel, box: Box) -> list[Json]:
    centres, width = geometry.bar_places(panel, bars)
    lines = [f"{_words(bars.quantity)} %{{y:.5~g}}"]
    trace: Json = {
        "type": "bar",
        "x": centres,
        "y": bars.y,
        "width": width,
        "marker": {
            "color": [
                _translucent(bars.colour, opacity) for opacity in geometry.bar_opacities(bars)
            ],
            "line": {"width": 1.5, **_colour_of(bars)},
            "pattern": {"shape": _PATTERNS[bars.dash], "fillmode": "overlay", "size": 6},
        },
    }
    if bars.error is not None:
        trace["error_y"] = {"array": bars.error, "thickness": 1.2, "width": 4}
    if "residual" in bars.details:
        trace["customdata"] = bars.details["residual"]
        lines.append("relative residual %{customdata:.2~g}")
    numbers = {
        "type": "scatter",
        "mode": "markers+text",
        "marker": {"size": 3, "opacity": 0},
        "x": centres,
        "y": geometry.bar_tips(bars),
        "text": geometry.bar_texts(panel, bars, box),
        "textposition": "top center",
        "textfont": {"size": 11},
        "cliponaxis": False,
        "hoverinfo": "skip",
    }
    return [{**trace, "hovertemplate": _hover_text(bars, *lines)}, numbers]


def _strip(strip: Strip, panel: Panel) -> Json:
    edges, shares = geometry.strip_shares(strip)
    lines = (f"{_words(panel.x.column)} %{{x:.0f}}", f"{_words(strip.quantity)} %{{z:.0%}}")
    return {
        "type": "heatmap",
        "x": _exact_numbers(edges),
        "y": [0, 1],
        "z": shares[np.newaxis],
        "zmin": 0,
        "zmax": 1,
        "colorscale": [
            [0, _translucent(strip.colour, geometry.LEAST_STRIP_OPACITY)],
            [1, _translucent(strip.colour, 1)],
        ],
        "showscale": False,
        "hovertemplate": _hover_text(strip, *lines),
    }


def _points(points: Points, panel: Panel) -> Json:
    if points.symbol == "cross":
        marker: Json = {"symbol": "x", "size": 6 if points.z is None else 2}
    else:
        marker = {"size": 9 if points.z is None else 6, "line": {"color": "white", "width": 1.5}}
        if points.z is None:
            marker["symbol"] = _SHAPES[geometry.marker_shape(points)]
    hover = _hover_text(points, escape(points.label))
    marker |= _colour_of(points)
    trace = _scatter("markers", points.x, points.y, marker=marker, hovertemplate=hover)
    if points.z is None:
        return {**trace, "cliponaxis": False}
    return {**trace, "type": "scatter3d", "z": geometry.heights(points.z, panel)}


def _field(field: Field, panel: Panel, value: str = "customdata") -> Json:
    """The keys that all fields' traces have. Plotly's rows run along y, hence the transposes."""
    return {
        "x": field.x,
        "y": field.y,
        "z": field.scale.position(field.values).T,
        value: field.values.T,
        **({"cmin": 0, "cmax": 1} if isinstance(field, Surface3D) else {"zmin": 0, "zmax": 1}),
        "colorscale": colour_stops(field.scale),
        "showscale": False,
        "hovertemplate": _hover_text(
            field,
            f"{escape(panel.x.label) or _words(panel.x.column)}: %{{x:.3~g}}",
            f"{escape(panel.y.label) or _words(panel.y.column)}: %{{y:.3~g}}",
            f"{escape(field.scale.label)}: %{{{value}:.4~g}}",
        ),
    }


def _heat_map(heat_map: HeatMap, panel: Panel, box: Box) -> list[Json]:
    gap = int(geometry.has_gaps(heat_map, box))
    cells = {"type": "heatmap", **_field(heat_map, panel), "xgap": gap, "ygap": gap}
    texts, size = geometry.cell_texts(heat_map, box)
    numbers = {
        "type": "scatter",
        "mode": "text",
        "x": [cell.x for cell in texts],
        "y": [cell.y for cell in texts],
        "text": [cell.text for cell in texts],
        "textfont": {"size": size, "color": [cell.colour for cell in texts]},
        "hoverinfo": "skip",
    }
    return [{**cells, "hoverongaps": False}, numbers]


def _contours(contours: Contours, panel: Panel) -> Json:
    step = 1 / contours.levels
    return {
        "type": "contour",
        **_field(contours, panel),
        "autocontour": False,
        "contours": {"start": step, "end": 1 - step / 2, "size": step, "coloring": "fill"},
        "line": {"width": 0.6, "color": "rgba(255,255,255,0.45)", "smoothing": 0.6},
        "connectgaps": False,
        "hoverongaps": False,
    }


def _surface(surface: Surface3D, panel: Panel) -> Json:
    trace = {
        "type": "surface",
        **_field(surface, panel, value="z"),
        "z": geometry.heights(surface.values, panel).T,
        "surfacecolor": np.nan_to_num(surface.scale.position(surface.values).T),
        "lighting": {"ambient": 0.85, "diffuse": 0.3, "specular": 0.03},
        "contours": {letter: {"highlight": False} for letter in "xyz"},
    }
    if not surface.colour:
        return trace
    # One translucent colour shows no shape, so it gets a mesh and stronger shading.
    mesh = {"show": True, "color": surface.colour, "width": 1, "highlight": False}
    return trace | {
        "colorscale": [(0, surface.colour), (1, surface.colour)],
        "opacity": 0.5,
        "lighting": {"ambient": 0.75, "diffuse": 0.5, "specular": 0.03},
        "contours": {"x": mesh, "y": mesh, "z": {"highlight": False}},
    }


def _region(region: Region) -> list[Json]:
    def drawn(paths: list[Array], **style: object) -> Json:
        x, y = geometry.join_paths(paths)
        return _scatter("lines", x, y, **style)

    line = {"dash": region.dash, **_colour_of(region)}
    fill = {
        "fill": "toself",
        "fillcolor": _translucent(region.colour, geometry.fill_opacity(region)),
    }
    key = drawn([], line={"width": 2, **line}, **(fill if region.filled else {}))
    fills, contours = [], []
    for level, rings, lines, width in geometry.outlines(region):
        if region.filled:
            fills.append(drawn(rings, line={"width": 0}, hoverinfo="skip", **fill))
        label = [] if region.run and region.label == region.run.label else [escape(region.label)]
        hover = _hover_text(region, *label, f"contour at {value_text(level)}")
        contours.append(drawn(lines, line={"width": width, **line}, hovertemplate=hover))
    return [key, *fills, *contours]


def _classes(classes: Classes) -> Json:
    count = len(classes.colours)
    fills = [_translucent(colour, geometry.CLASS_OPACITY) for colour in classes.colours]
    return {
        "type": "heatmap",
        "x": classes.x,
        "y": classes.y,
        "z": classes.values.T,
        "zmin": -0.5,
        "zmax": count - 0.5,
        "colorscale": [((n + end) / count, fill) for n, fill in enumerate(fills) for end in (0, 1)],
        "showscale": False,
        "hoverinfo": "skip",
    }


def escape(text: str) -> str:
    """Make text literal: Plotly reads tags and entities, `$…$` as TeX and `%{…}` as a template."""
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%", "&#37;")


def colour_stops(scale: ColourScale) -> list[tuple[float, str]]:
    last = len(scale.colours) - 1
    return [(index / last, colour) for index, colour in enumerate(scale.colours)]


def plain(value: Any) -> Any:
    """Arrays as lists: null for what is not finite, and no more digits than a zoom can show."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if not isinstance(value, np.ndarray):
        return value
    if value.ndim > 1:
        return [plain(row) for row in value]
    return [float(f"{each:.7g}") if math.isfinite(each) else None for each in value.tolist()]


def _exact_numbers(values: Array) -> list[float | None]:
    """As JSON with every digit, since a step's number may have more than seven."""
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _translucent(colour: str | None, opacity: float) -> str:
    return "rgba({},{},{},{})".format(*rgb(colour or NEUTRAL), opacity)


def _colour_of(mark: Mark) -> Json:
    return {"color": mark.colour} if mark.colour else {}


def _hover_text(mark: Mark, *lines: str) -> str:
    heading = [f"<b>{escape(mark.run.label)}</b>"] if mark.run else []
    fixed = [f"{_words(name)} {v}" for name, v in mark.details.items() if isinstance(v, int)]
    return "<br>".join([*heading, *fixed, *lines]) + "<extra></extra>"


def _words(name: str) -> str:
    return escape(name.replace("_", " "))
