"""A panel's Matplotlib axes: scales, ticks, and labels fitted to the panel's size."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullFormatter

from labcore.figures.description import Axis, Bars, Field, Panel
from labcore.figures.print_style import PrintStyle
from labcore.figures.render.geometry import SCENE_HEIGHT, Box, height_label
from labcore.figures.render.paper_text import printable, scaled, text_width, wrapped
from labcore.figures.scales import log_ticks, tick_text

TICK_SIZE = 6.5
TITLE_SIZE = 7.5


def add_axes(sheet: Any, panel: Panel, leaders: dict[tuple[str, str], Any]) -> Any:
    if panel.z is not None:
        # Marks keep their order, so that a surface cannot hide a point in its hollow.
        return sheet.add_axes((0, 0, 1, 1), projection="3d", computed_zorder=False)
    keys = (("x", panel.x.share), ("y", panel.y.share))
    axes = sheet.add_axes((0, 0, 1, 1), sharex=leaders.get(keys[0]), sharey=leaders.get(keys[1]))
    for key in keys:
        if key[1]:
            leaders.setdefault(key, axes)
    if panel.x.log:
        axes.set_xscale("log", nonpositive="mask")
    if panel.y.log:
        axes.set_yscale("log", nonpositive="mask")
    return axes


def finish_axes(axes: Any, panel: Panel, style: PrintStyle) -> None:
    """All that does not depend on the panel's size."""
    if panel.marks_of(Bars):
        axes.margins(y=0.1)  # room for the numbers
    for letter, axis in _by_letter(axes, panel).items():
        if axis.limits:
            getattr(axes, f"set_{letter}lim")(*axis.limits)
        if not axis.numbered:
            getattr(axes, f"{letter}axis").set_tick_params(label1On=False)
    if panel.z is not None:
        _finish_scene(axes, style)
    elif panel.marks_of(Field):
        axes.spines[:].set_visible(False)
    elif panel.y.ticks is None or len(panel.y.ticks) > 1:
        axes.grid(axis="y")
    if panel.equal_aspect:
        axes.set_aspect("equal")


def fit_text(axes: Any, panel: Panel, box: Box, page_width: float) -> None:
    """As many ticks as there is room for, and the title and labels wrapped to the box."""
    if panel.title:
        axes.set_title(wrapped(panel.title, box.width + scaled(6), scaled(TITLE_SIZE)), y=1)
    lengths = {"x": box.width, "y": box.height}
    if panel.z is not None:
        side = min(box.width, box.height)
        lengths = {"x": 0.62 * side, "y": 0.45 * side, "z": 0.55 * side}
    elif panel.equal_aspect:
        axes.apply_aspect()
        drawn = axes.get_position().size * axes.figure.get_size_inches() * 72
        lengths = dict(zip("xy", drawn, strict=True))
    for letter, axis in _by_letter(axes, panel).items():
        drawn, length = getattr(axes, f"{letter}axis"), lengths[letter]
        room = max(length + scaled(8), scaled(60) if panel.z else scaled(44))
        drawn.set_label_text(wrapped(axis.label, room, drawn.label.get_size()))
        if axis.ticks is None:
            _set_automatic_ticks(drawn, axis, length, sideways=letter == "x")
        else:
            _set_given_ticks(drawn, axis, length, page_width)


def drop_touching_ticks(axes: Any) -> None:
    """Of two numbers that touch where a drawn scene's axes meet, leave out the later."""
    taken: list[Any] = []
    for drawn in (axes.xaxis, axes.zaxis, axes.yaxis):
        places, kept = drawn.get_majorticklocs(), []
        for place, tick in zip(places, drawn.get_major_ticks(len(places)), strict=True):
            extent = tick.label1.get_window_extent()
            if not any(extent.overlaps(other) for other in taken):
                taken.append(extent.padded(1))
                kept.append(place)
        drawn.set_major_locator(FixedLocator(kept))


def _by_letter(axes: Any, panel: Panel) -> dict[str, Axis]:
    if panel.z is None:
        return {"x": panel.x, "y": panel.y}
    z = _in_decades(axes, panel.z) if panel.z.log else panel.z
    return {"x": panel.x, "y": panel.y, "z": replace(z, label=height_label(panel))}


def _set_automatic_ticks(drawn: Any, axis: Axis, length: float, sideways: bool) -> None:
    def text(value: float, _: object = None) -> str:
        return tick_text(round(value, 12) or value)

    low, high = sorted(drawn.get_view_interval())
    most = min(max(int(length / scaled(36 if sideways else 24)) + 1, 4 if axis.log else 3), 7)
    if axis.log:
        ticks = log_ticks(low, high, max(most, 4))
        drawn.set_minor_formatter(NullFormatter())
    else:
        slack = 1e-9 * (high - low)
        found = MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high)
        ticks = [float(tick) for tick in found if low - slack <= tick <= high + slack]
    size = scaled(TICK_SIZE)
    widest = max((text_width(text(tick), size) for tick in ticks), default=0)
    needed = widest + scaled(2) if sideways else 1.15 * size
    stride = math.ceil(needed / _tick_spacing(drawn, ticks, length))
    start = ticks.index(0) % stride if 0 in ticks else 0
    drawn.set_major_locator(FixedLocator(ticks[start::stride]))
    drawn.set_major_formatter(FuncFormatter(text))


def _set_given_ticks(drawn: Any, axis: Axis, length: float, page_width: float) -> None:
    """Crowded numbers are thinned out. Names are all kept: wrapped, or else turned upright."""
    texts, size = dict(axis.ticks or ()), scaled(TICK_SIZE)
    pitch, across = _tick_spacing(drawn, list(texts), length), drawn.axis_name == "x"
    named = any(sum(map(str.isalpha, text)) > 1 for text in texts.values())
    shown = {place: printable(text) for place, text in texts.items()}
    if named:
        room = pitch - scaled(3) if across else 0.33 * page_width
        shown = {place: wrapped(text, room, size) for place, text in texts.items()}
    widest = max((text_width(text, size) for text in shown.values()), default=0)
    needed = widest + scaled(2) if across else 1.15 * size
    if across and named:
        upright = needed > pitch or any(text.count("\n") > 3 for text in shown.values())
        drawn.set_tick_params(labelrotation=90 * upright)
        if upright:
            shown, needed = {place: printable(text) for place, text in texts.items()}, size
    drawn.set_minor_locator(FixedLocator([]))
    drawn.set_major_locator(FixedLocator(list(texts)[:: max(1, math.ceil(needed / pitch))]))
    drawn.set_major_formatter(FuncFormatter(lambda place, _: shown.get(place, "")))


def _tick_spacing(drawn: Any, ticks: list[float], length: float) -> float:
    """The least distance between two ticks."""
    start, end, *places = drawn.get_transform().transform([*drawn.get_view_interval(), *ticks])
    gaps = (b - a for a, b in pairwise(sorted(places)) if b > a)
    return min(gaps, default=abs(end - start)) / abs(end - start) * length


def _in_decades(axes: Any, z: Axis) -> Axis:
    """The linear axis on which logarithms of heights are drawn, numbered with the heights."""
    low, high = z.limits or (10.0**end for end in axes.get_zlim())
    ticks = tuple((math.log10(tick), tick_text(tick)) for tick in log_ticks(low, high, 5))
    return Axis(z.label, limits=(math.log10(low), math.log10(high)), ticks=ticks)


def _finish_scene(axes: Any, style: PrintStyle) -> None:
    axes.view_init(elev=style.elevation, azim=style.azimuth)
    axes.set_box_aspect((1, 1, SCENE_HEIGHT), zoom=1.0)
    axes.set_anchor("N")
    axes.patch.set_visible(False)
    axes.tick_params(pad=scaled(5) - 8, labelsize=scaled(5.5))
    for drawn in (axes.xaxis, axes.yaxis, axes.zaxis):
        drawn.set_rotate_label(True)
        drawn.set_pane_color((1, 1, 1, 0))
        drawn.label.set_fontsize(scaled(6.5))
        drawn.labelpad = scaled(13.5) - 21
    # The x and y axes meet in front, where their labels would touch.
    axes.yaxis.set_tick_params(pad=scaled(7) - 8)
    axes.yaxis.labelpad = scaled(16.5) - 21
    if style.elevation > 75:  # seen from above, the heights' numbers would fall on each other
        axes.zaxis.set_tick_params(label1On=False)
