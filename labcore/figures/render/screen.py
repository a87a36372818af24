"""A figure as Plotly's JSON. Plain dictionaries skip the slow validation of its Python classes."""

import html
import json
import math
from dataclasses import replace
from functools import cache, partial
from importlib.resources import files
from itertools import chain
from pathlib import Path

import numpy as np

from labcore.figures.description import Axis, Bars, Boundaries, Field, Figure, Mark, Panel, Points
from labcore.figures.palette import shorten
from labcore.figures.render import geometry
from labcore.figures.render.geometry import Box
from labcore.figures.render.screen_frames import split
from labcore.figures.render.screen_layout import ScreenLayout, Spacing, lay_out
from labcore.figures.render.screen_marks import Json, colour_stops, escape, plain, traces
from labcore.figures.scales import ColourScale, finite_range, tick_text

_TASK_NAME_WIDTH = 36
_CONFIG = {
    "displaylogo": False,
    "showSendToCloud": False,
    "showTips": False,
    "scrollZoom": False,
    "doubleClick": "autosize",
    "modeBarButtonsToRemove": [
        "toImage", "select2d", "lasso2d", "zoomIn2d", "zoomOut2d", "resetScale2d",
        "resetCameraDefault3d", "orbitRotation",
    ],
}  # fmt: skip
_CAMERA = {"eye": {"x": 0.95, "y": -1.9, "z": 0.95}, "center": {"x": 0, "y": 0, "z": -0.2}}
FONT = '"Source Sans", "Source Sans Pro", "Helvetica Neue", Arial, sans-serif'
_PLATE = {"bgcolor": "rgba(255,255,255,0.85)", "font": {"size": 11, "color": "#1A1A1A"}}
_CLEAR = "rgba(0,0,0,0)"


def _template(ink: str, muted: str, grid: str, background: str) -> Json:
    """A Plotly template. A figure's own data is the same in both themes."""
    axis = {
        "gridcolor": grid,
        "linecolor": muted,
        "tickcolor": muted,
        "exponentformat": "power",
        "zeroline": False,
    }
    flat_axis = {**axis, "showline": True, "ticks": "outside", "ticklen": 3}
    scene_axis = {
        "gridcolor": muted,
        "showbackground": False,
        "showspikes": False,
        "zeroline": False,
        "exponentformat": "power",
        "nticks": 5,
        "tickangle": 0,
        "tickfont": {"size": 11},
        "title": {"font": {"size": 12}},
    }
    return {
        "data": {"bar": [{"error_y": {"color": ink}}]},
        "layout": {
            "font": {"family": FONT, "size": 13, "color": ink},
            "colorway": [ink],  # so that a mark without a colour is drawn in ink
            "paper_bgcolor": _CLEAR,
            "plot_bgcolor": _CLEAR,
            "xaxis": {**flat_axis, "showgrid": False},
            "yaxis": flat_axis,
            "scene": dict.fromkeys(("xaxis", "yaxis", "zaxis"), scene_axis),
            "shapedefaults": {"line": {"color": muted}},
            "hoverlabel": {"bgcolor": background, "font": {"color": ink, "family": FONT}},
            "modebar": {"bgcolor": _CLEAR, "color": muted, "activecolor": ink},
        },
    }


TEMPLATES = {
    "light": _template(ink="#262730", muted="#A3A8B4", grid="#ECEEF2", background="#FFFFFF"),
    "dark": _template(ink="#E6E8EE", muted="#646B7A", grid="#262A33", background="#0E1117"),
}


def to_plotly(figure: Figure) -> Json:
    """`data`, `layout` and `config`, ready for `Plotly.react`. Panels show their newest frame."""
    drawing = _drawing(figure)
    plot: Json = drawing["figure"]
    plot["layout"]["annotations"] += [
        _note(film["notes"][-1], film["home"], film["domain"]) for film in drawing["films"]
    ]
    return plot


def themed_json(figure: Figure) -> str:
    """What `player/chart.js` draws, with the `templates` from which it picks light or dark."""
    content = {**_drawing(figure), "templates": TEMPLATES}
    return json.dumps(content, separators=(",", ":"), allow_nan=False)


def _drawing(figure: Figure) -> Json:
    """The Plotly `figure`, its `stepPanels`, and the `films` of the panels that have frames."""
    still = replace(figure, panels=[panel.at(math.inf) for panel in figure.panels])
    places = lay_out(still)
    area, room, legend = places.area, places.spacing, still.legend()
    layout = _blank_layout(places)
    data: list[Json] = []
    films: list[Json] = []
    step_panels: list[Json] = []
    leaders: dict[tuple[str, str], str] = {}
    for number, (panel, box) in enumerate(zip(still.panels, places.panels, strict=True), 1):
        domain = _domain(box, area)
        if panel.z is None:
            home = _add_axes(layout, panel, number, domain, leaders, room)
            if panel.x.share == "step":
                step_panels.append({"home": home, "domain": domain})
        else:
            home = {"scene": _numbered("scene", number)}
            layout[home["scene"]] = _scene(panel, panel.z, _domain(_widened(box, area), area))
        if panel.title:
            letter = (room.font - 1) * geometry.CHARACTER_WIDTH
            text = shorten(panel.title, max(8, int((box.width + room.gap) / letter)))
            title = _text_above(text, sum(domain["x"]) / 2, "paper", domain)
            layout["annotations"].append({**title, "font": {"size": room.font, "weight": 600}})
        source = figure.panels[number - 1]
        for mark in source.marks_of(Boundaries):
            _add_boundaries(layout, mark, home["xaxis"], domain, box)
        for points in source.marks_of(Points):
            _add_names(layout, points, panel, home)
        # Frames may share marks, such as a task's samples.
        draw = cache(partial(_traces, panel=panel, box=box, home=home, legend=legend))
        if source.frames:
            tracks = split([list(chain(*map(draw, frame.marks))) for frame in source.frames])
            patches = {f"frame-{number}-{n}": changes for n, (_, changes) in enumerate(tracks)}
            data += [trace | {"uid": uid} for uid, (trace, _) in zip(patches, tracks, strict=True)]
            steps, notes = zip(*((int(f.step), f.note) for f in source.frames), strict=True)
            film = {"steps": steps, "notes": notes, "patches": patches}
            films.append({**film, "home": home, "domain": domain})
        data += chain(*map(draw, source.marks))
    data.sort(key=lambda trace: "fill" not in trace)  # so that no fill dims another mark's line
    flat = next((trace for trace in data if "xaxis" in trace), None)
    if flat is None and "xaxis" not in layout:  # the colour bars' traces need axes to stand on
        layout |= {"xaxis": {"visible": False}, "yaxis": {"visible": False}}
    home = {name: flat[name] for name in ("xaxis", "yaxis")} if flat else {}
    data += [_colour_bar(scale, places) | home for scale in places.colour_bars]
    layout["template"] = TEMPLATES["light"]
    plot = {"data": [plain(trace) for trace in data], "layout": layout, "config": _CONFIG}
    return {"figure": plot, "films": films, "stepPanels": step_panels}


def _traces(mark: Mark, panel: Panel, box: Box, home: Json, legend: dict[str, Mark]) -> list[Json]:
    """`panel` is at its newest frame, whose marks stand in the legend for the earlier ones."""
    if isinstance(mark, Boundaries):
        return []
    key = legend.get(mark.label)
    listed = key is mark or (key in panel.marks and mark not in panel.marks)
    entry = {}
    if key:
        name, rank = escape(mark.label), list(legend).index(mark.label)
        entry = {"name": name, "legendgroup": name, "legendrank": rank}
    return [
        trace | home | entry | {"showlegend": index == 0 and listed}
        for index, trace in enumerate(traces(mark, panel, box))
    ]


def plotly_script() -> Path:
    """The plotly.js of the installed Plotly."""
    return Path(str(files("plotly") / "package_data" / "plotly.min.js"))


def _blank_layout(places: ScreenLayout) -> Json:
    area, legend_height = places.area, places.legend_height
    return {
        "height": round(places.height + legend_height),
        "margin": {
            "l": area.left,
            "r": places.width - area.right,
            "t": area.top + legend_height,
            "b": places.height - area.bottom,
        },
        "showlegend": True,
        "legend": {
            "orientation": "h",
            "x": 0,
            "y": 1 + area.top / area.height,
            "yanchor": "bottom",
            "tracegroupgap": 0,
            "font": {"size": places.spacing.font},
        },
        "hovermode": "closest",
        "barmode": "overlay",
        "uirevision": "kept",
        "annotations": [],
        "shapes": [],
    }


def _numbered(name: str, number: int) -> str:
    return name if number == 1 else f"{name}{number}"


def _widened(box: Box, area: Box) -> Box:
    """A scene's box with some of the gaps beside it, since it clips its labels at its edges."""
    left, right = max(box.left - 16, area.left), min(box.right + 16, area.right)
    return Box(left, box.top, right - left, box.height)


def _domain(box: Box, area: Box) -> Json:
    def shares(*lengths: float, of: float) -> list[float]:
        return [round(length / of, 5) + 0.0 for length in lengths]

    return {
        "x": shares(box.left - area.left, box.right - area.left, of=area.width),
        "y": shares(area.bottom - box.bottom, area.bottom - box.top, of=area.height),
    }


def _add_axes(
    layout: Json,
    panel: Panel,
    number: int,
    domain: Json,
    leaders: dict[tuple[str, str], str],
    room: Spacing,
) -> dict[str, str]:
    ids = {letter: _numbered(letter, number) for letter in "xy"}
    for letter, other, axis in (("x", "y", panel.x), ("y", "x", panel.y)):
        entry = {**_axis(axis, room), "domain": domain[letter], "anchor": ids[other]}
        if axis.share and leaders.setdefault((letter, axis.share), ids[letter]) != ids[letter]:
            entry["matches"] = leaders[letter, axis.share]
        if panel.marks_of(Field):
            entry |= {"showgrid": False, "showline": False}
        if axis.ticks is not None and len(axis.ticks) == 1:
            entry["showgrid"] = False
        tips = [geometry.bar_tips(mark) for mark in panel.marks_of(Bars)]
        if tips and letter == "y" and not axis.limits:  # room for the numbers
            entry["autorangeoptions"] = {"include": 1.08 * finite_range([*tips, np.zeros(1)])[1]}
        if panel.equal_aspect:
            entry["constrain"] = "domain"
            if letter == "y":
                entry["scaleanchor"] = ids["x"]
        layout[_numbered(f"{letter}axis", number)] = entry
    return {"xaxis": ids["x"], "yaxis": ids["y"]}


def _axis(axis: Axis, room: Spacing) -> Json:
    kind = "log" if axis.log else "linear"
    entry: Json = {
        "type": kind,
        "title": {
            "text": escape(axis.label),
            "font": {"size": room.font},
            "standoff": room.standoff,
        },
        "tickfont": {"size": room.font - 1},
        "showticklabels": axis.numbered,
        "uirevision": f"{kind} {axis.column} {axis.share}",  # a zoom is void on another axis
    }
    if axis.log:
        entry |= {"minorloglabels": "complete", "tickformat": "~g", "nticks": 4}
    if axis.limits:
        low, high = sorted(axis.limits)
        # Plotly checks `minallowed` as a value, but on a logarithmic axis uses it as an exponent.
        ends = ("clipmin", "clipmax") if axis.log else ("minallowed", "maxallowed")
        entry["autorangeoptions"] = dict(zip(ends, (low, high), strict=True))
        # Shared limits grow during training, and a new `range` would discard the user's zoom.
        if axis.log or not axis.share:
            entry["range"] = _range(axis, axis.limits)
            entry["fixedrange"] = axis.ticks is not None
    if axis.ticks is not None:
        entry["tickvals"] = [place for place, _ in axis.ticks]
        entry["ticktext"] = [escape(text) for _, text in axis.ticks]
    return entry


def _range(axis: Axis, limits: tuple[float, float]) -> list[float]:
    return [math.log10(limit) if axis.log else limit for limit in limits]


def _scene(panel: Panel, z: Axis, domain: Json) -> Json:
    scene: Json = {
        "domain": domain,
        "camera": _CAMERA,
        "aspectmode": "manual",
        "aspectratio": {"x": 1, "y": 1, "z": geometry.SCENE_HEIGHT},
        "dragmode": "turntable",
    }
    for letter, axis in zip("xyz", (panel.x, panel.y, z), strict=True):
        # A scene's titles know no templates or TeX, and would show their escapes as written.
        entry: Json = {"title": {"text": html.escape(axis.label, quote=False)}}
        entry["type"] = "log" if axis.log else "linear"
        if axis.limits:
            entry["range"] = _range(axis, axis.limits)
        scene[f"{letter}axis"] = entry
    if z.limits:
        ticks = geometry.height_ticks(*z.limits, z.log)
        scene["zaxis"] |= {"tickvals": ticks, "ticktext": [tick_text(tick) for tick in ticks]}
    return scene


def _add_names(layout: Json, points: Points, panel: Panel, home: dict[str, str]) -> None:
    """Write the points' names as annotations, since only they can have a plate behind the text."""
    for name, place in geometry.named_places(points, panel):
        axes = zip("xyz", (panel.x, panel.y, panel.z), place, strict=False)
        at = {key: math.log10(value) if axis and axis.log else value for key, axis, value in axes}
        note = {"text": escape(name), "showarrow": False, "yanchor": "bottom", "yshift": 7}
        if "scene" in home:
            layout[home["scene"]].setdefault("annotations", []).append(note | _PLATE | at)
        else:
            references = {"xref": home["xaxis"], "yref": home["yaxis"], "xanchor": "center"}
            layout["annotations"].append(note | _PLATE | at | references)


def _note(text: str, home: dict[str, str], domain: Json) -> Json:
    """A frame's note, in the top left corner of its panel."""
    if "scene" in home:
        place = {"xref": "paper", "yref": "paper", "x": domain["x"][0], "y": domain["y"][1]}
    else:
        references = {f"{letter}ref": f"{home[f'{letter}axis']} domain" for letter in "xy"}
        place = {"x": 0, "y": 1, **references}
    look = {"xanchor": "left", "yanchor": "top", "showarrow": False, **_PLATE}
    return {"text": escape(text), "visible": bool(text), **place, **look}


def _colour_bar(scale: ColourScale, places: ScreenLayout) -> Json:
    """A colour bar on an empty trace, because contours and surfaces cannot share a `coloraxis`."""
    box, area, font = places.colour_bars[scale], places.area, places.spacing.font
    positions, texts = scale.ticks()
    bar = {
        "title": {"text": escape(scale.label), "side": "right", "font": {"size": font}},
        "tickvals": positions.tolist(),
        "ticktext": texts,
        "tickfont": {"size": font - 1},
        "x": 1,
        "xpad": box.left - area.right,
        "y": sum(_domain(box, area)["y"]) / 2,
        "ypad": 0,
        "len": box.height / area.height,
        "thickness": box.width,
        "outlinewidth": 0,
    }
    marker = {"color": [0], "cmin": 0, "cmax": 1, "colorscale": colour_stops(scale)}
    marker |= {"colorbar": bar, "showscale": True}
    empty = {"x": [None], "y": [None], "showlegend": False, "hoverinfo": "skip"}
    return {"type": "scatter", "mode": "markers", "marker": marker, **empty}


def _text_above(text: str, x: float, x_reference: str, domain: Json) -> Json:
    place = {"x": x, "xref": x_reference, "y": domain["y"][1], "yref": "paper"}
    anchors = {"xanchor": "center", "yanchor": "bottom"}
    return {"text": escape(text), "showarrow": False, **place, **anchors}


def _add_boundaries(layout: Json, mark: Boundaries, x_axis: str, domain: Json, box: Box) -> None:
    line = {"width": 1, "dash": "2px,3px", **({"color": mark.colour} if mark.colour else {})}
    span = {"y0": domain["y"][0], "y1": domain["y"][1], "yref": "paper"}
    layout["shapes"] += [
        {"type": "line", "layer": "below", "xref": x_axis, "x0": x, "x1": x, "line": line, **span}
        for x in mark.x
    ]
    crowded = box.width < _TASK_NAME_WIDTH * len(mark.names)
    for x, name in mark.names:
        text = _text_above(name.split()[-1] if crowded else name, x, x_axis, domain)
        layout["annotations"].append({**text, "font": {"size": 11}, "opacity": 0.65})
