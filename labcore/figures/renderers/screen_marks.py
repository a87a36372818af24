"""Marks as Plotly traces. A mark's first trace is the one that a legend shows."""

import numpy as np

from labcore.figures.description import (
    Band,
    Bars,
    Contours,
    HeatMap,
    Line,
    Mark,
    Panel,
    Points,
    Region,
    Strip,
    Surface,
)
from labcore.figures.layout import Box, bar_places, bar_texts, bar_tips, heights
from labcore.figures.renderers.screen_fields import (
    contours_trace,
    heat_map_traces,
    region_traces,
    surface_trace,
)
from labcore.figures.renderers.screen_values import (
    Json,
    coloured,
    escape,
    exact,
    hover_text,
    listed,
    translucent,
    words,
)
from labcore.figures.sampling import band_points, line_points, strip_shares
from labcore.figures.scales import Array

_PATTERNS = {"solid": "", "dash": "/", "dot": ".", "dashdot": "x"}


def traces(mark: Mark, panel: Panel, box: Box) -> list[Json]:
    match mark:
        case Line():
            return _line(mark, panel) if mark.z is None else [_path(mark, mark.z, panel)]
        case Region():
            return region_traces(mark)
        case Band():
            return [_band(mark)]
        case Bars():
            return _bars(mark, panel, box)
        case Strip():
            return [_strip(mark, panel)]
        case Points():
            return [_points(mark, panel)]
        case HeatMap():
            return heat_map_traces(mark, panel, box)
        case Contours():
            return [contours_trace(mark, panel)]
        case Surface():
            return [surface_trace(mark, panel)]
    raise TypeError(f"Plotly has no trace for {type(mark).__name__}.")


def _error_bars(mark: Mark, error: Array) -> Json:
    return {"array": listed(error), "thickness": 1.2, "width": 3, **coloured(mark)}


def _line(line: Line, panel: Panel) -> list[Json]:
    kept = line_points(line)
    x, y = line.x[kept], line.y[kept]
    if panel.y.log:
        y = np.where(y > 0, y, np.nan)
    doubtful = np.zeros(len(kept), bool) if line.doubtful is None else line.doubtful[kept]
    hover = hover_text(
        line, f"{words(panel.x.column)} %{{x}}", f"{words(line.quantity)} %{{y:.4~g}}"
    )
    trace = {
        "type": "scatter",
        "mode": "lines+markers" if line.markers or len(kept) == 1 else "lines",
        "x": exact(x),
        "y": listed(y),
        "line": {"width": line.width, "dash": line.dash, **coloured(line)},
        "marker": {"size": 5, "line": {"width": 0}},
        "opacity": line.opacity,
        "hovertemplate": hover,
    }
    if line.error is not None:
        trace["error_y"] = _error_bars(line, line.error[kept])
    if not doubtful.any():
        return [trace]
    trace["marker"] = {
        "size": np.where(doubtful, 0, 5).tolist(),
        "opacity": 1,
        "line": {"width": 0},
    }
    rings = {
        "type": "scatter",
        "mode": "markers",
        "x": exact(x[doubtful]),
        "y": listed(y[doubtful]),
        "marker": {"size": 8, "symbol": "circle-open", "line": {"width": 1.5}, **coloured(line)},
        "hovertemplate": hover.replace("<extra>", "<br>not converged<extra>"),
    }
    return [trace, rings]


def _path(line: Line, z: Array, panel: Panel) -> Json:
    return {
        "type": "scatter3d",
        "mode": "lines+markers" if line.markers else "lines",
        "x": listed(line.x),
        "y": listed(line.y),
        "z": listed(heights(z, panel)),
        "line": {"width": 2 * line.width, "dash": line.dash, **coloured(line)},
        "marker": {"size": 2.5, **coloured(line)},
        "opacity": line.opacity,
        "hovertemplate": hover_text(line, f"{words(line.quantity)} %{{z:.4~g}}"),
    }


def _band(band: Band) -> Json:
    kept = band_points(band)
    kept = kept[np.isfinite(band.low[kept] + band.high[kept])]
    return {
        "type": "scatter",
        "mode": "none",
        "x": listed(np.concatenate([band.x[kept], band.x[kept[::-1]]])),
        "y": listed(np.concatenate([band.high[kept], band.low[kept[::-1]]])),
        "fill": "toself",
        "fillcolor": translucent(band.colour, band.opacity),
        "hoverinfo": "skip",
    }


def _bars(bars: Bars, panel: Panel, box: Box) -> list[Json]:
    centres, width = bar_places(panel, bars)
    hollow = np.zeros(len(centres), bool) if bars.doubtful is None else bars.doubtful
    lines = [f"{words(bars.quantity)} %{{y:.5~g}}"]
    trace: Json = {
        "type": "bar",
        "x": listed(centres),
        "y": listed(bars.y),
        "width": width,
        "marker": {
            "color": [translucent(bars.colour, 0.12 if flag else 1) for flag in hollow],
            "line": {"width": 1.5, **coloured(bars)},
            "pattern": {"shape": _PATTERNS[bars.dash], "fillmode": "overlay", "size": 6},
        },
    }
    if bars.error is not None:
        trace["error_y"] = {"array": listed(bars.error), "thickness": 1.2, "width": 4}
    if "residual" in bars.details:
        trace["customdata"] = listed(bars.details["residual"])
        lines.append("relative residual %{customdata:.2~g}")
    numbers = {
        "type": "scatter",
        "mode": "markers+text",
        "marker": {"size": 3, "opacity": 0},
        "x": listed(centres),
        "y": listed(bar_tips(bars)),
        "text": bar_texts(panel, bars, box),
        "textposition": "top center",
        "textfont": {"size": 11},
        "cliponaxis": False,
        "hoverinfo": "skip",
    }
    return [{**trace, "hovertemplate": hover_text(bars, *lines)}, numbers]


def _strip(strip: Strip, panel: Panel) -> Json:
    edges, shares = strip_shares(strip)
    lines = (f"{words(panel.x.column)} %{{x:.0f}}", f"{words(strip.quantity)} %{{z:.0%}}")
    return {
        "type": "heatmap",
        "x": exact(edges),
        "y": [0, 1],
        "z": [listed(shares)],
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, translucent(strip.colour, 0.06)], [1, translucent(strip.colour, 1)]],
        "showscale": False,
        "hovertemplate": hover_text(strip, *lines),
    }


def _points(points: Points, panel: Panel) -> Json:
    if points.symbol == "cross":
        marker: Json = {"symbol": "x", "size": 6 if points.z is None else 2}
    else:
        marker = {"size": 9 if points.z is None else 6, "line": {"color": "white", "width": 1.5}}
    trace = {
        "type": "scatter",
        "mode": "markers",
        "x": listed(points.x),
        "y": listed(points.y),
        "marker": {**marker, **coloured(points)},
        "hovertemplate": hover_text(points, escape(points.label)),
    }
    if points.z is None:
        return {**trace, "cliponaxis": False}
    return {**trace, "type": "scatter3d", "z": listed(heights(points.z, panel))}
