"""The Matplotlib axes of panels and colour bars, with ticks and labels fitted to their size."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullFormatter

from labcore.errors import UserError
from labcore.figures.description import Axis, Bars, Field, Panel
from labcore.figures.print_style import PrintStyle
from labcore.figures.render.geometry import SCENE_HEIGHT, Box, height_ticks
from labcore.figures.render.paper_marks import colour_map
from labcore.figures.render.paper_text import evenly_wrapped, printable, scaled, text_width, wrapped
from labcore.figures.scales import ColourScale, log_ticks, require_drawable, tick_text

TICK_SIZE = 6.5
TITLE_SIZE = 7.5


def add_axes(drawing: Any, panels: Sequence[Panel]) -> list[Any]:
    """Add axes for each panel, yet to be placed. Those that share a range follow the first."""
    added = []
    first: dict[tuple[str, str], Any] = {}
    for panel in panels:
        if panel.z is not None:
            # Marks keep their order, so that a surface cannot hide a point in its hollow.
            added.append(drawing.add_axes((0, 0, 1, 1), projection="3d", computed_zorder=False))
            continue
        shares = {"sharex": panel.x.share, "sharey": panel.y.share}
        keys = [(keyword, name) for keyword, name in shares.items() if name]
        axes = drawing.add_axes((0, 0, 1, 1), **{key[0]: first.get(key) for key in keys})
        for key in keys:
            first.setdefault(key, axes)
        if panel.x.log:
            axes.set_xscale("log", nonpositive="mask")
        if panel.y.log:
            axes.set_yscale("log", nonpositive="mask")
        added.append(axes)
    return added


def finish_axes(axes: Any, panel: Panel, style: PrintStyle) -> None:
    """Set limits, grid and camera: all that does not depend on the panel's size."""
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
    """Set as many ticks as there is room for, and wrap the title and labels to the box."""
    if panel.heads_row:
        title = wrapped(panel.title, page_width - box.left - scaled(6), scaled(TITLE_SIZE))
        axes.set_title(title, x=0, y=1, ha="left")
    elif panel.title:
        axes.set_title(wrapped(panel.title, box.width + scaled(6), scaled(TITLE_SIZE)), y=1)
    lengths = {"x": box.width, "y": box.height}
    if panel.z is not None:
        side = min(box.width, box.height)
        lengths = {"x": 0.62 * side, "y": 0.45 * side, "z": 0.55 * side}
    elif panel.equal_aspect:
        axes.apply_aspect()
        drawn = axes.get_position().size * axes.figure.get_size_inches() * 72
        if not drawn.all():
            raise UserError(
                "One axis of this plane vanishes beside the other, so its data is damaged. "
                "Measure the run again."
            )
        lengths = dict(zip("xy", drawn, strict=True))
    for letter, axis in _by_letter(axes, panel).items():
        drawn, length = getattr(axes, f"{letter}axis"), lengths[letter]
        room = max(length + scaled(8), scaled(60) if panel.z else scaled(44))
        drawn.set_label_text(evenly_wrapped(axis.label, room, drawn.label.get_size()))
        if axis.ticks is None:
            _set_automatic_ticks(drawn, axis, length, horizontal=letter == "x")
        else:
            _set_given_ticks(drawn, axis, length, page_width)


def place_scene_text(axes: Any) -> None:
    """Draw a scene without its slow meshes, since Matplotlib places its text only as it draws."""
    for mesh in axes.collections:
        mesh.set_visible(False)
    axes.draw(axes.figure.canvas.get_renderer())
    for mesh in axes.collections:
        mesh.set_visible(True)


def drop_touching_ticks(axes: Any) -> None:
    """Leave out the later of two numbers that touch where a scene's axes meet."""
    place_scene_text(axes)
    taken: list[Any] = []
    for drawn in (axes.xaxis, axes.zaxis, axes.yaxis):
        places, kept = drawn.get_majorticklocs(), []
        for place, tick in zip(places, drawn.get_major_ticks(len(places)), strict=True):
            extent = tick.label1.get_window_extent()
            if not any(extent.overlaps(other) for other in taken):
                taken.append(extent.padded(scaled(2) * axes.figure.dpi / 72))
                kept.append(place)
        drawn.set_major_locator(FixedLocator(kept))


def add_colour_bar(drawing: Any, scale: ColourScale, horizontal: bool) -> Any:
    bar = drawing.colorbar(
        ScalarMappable(Normalize(0, 1), colour_map(scale)),
        cax=drawing.add_axes((0, 0, 1, 1)),
        orientation="horizontal" if horizontal else "vertical",
    )
    bar.outline.set_visible(False)
    bar.solids.set(rasterized=False, edgecolor="face")
    return bar


def fit_colour_bar(bar: Any, scale: ColourScale, length: float) -> None:
    """Keep the ticks that there is room for, and wrap the label to the bar."""
    positions, texts = scale.ticks()
    widest = max((text_width(text, scaled(TICK_SIZE)) for text in texts), default=0)
    needed = widest + scaled(2) if bar.orientation == "horizontal" else scaled(7.5)
    kept: list[int] = []
    for index, position in enumerate(positions):
        if not kept or (position - positions[kept[-1]]) * length >= needed:
            kept.append(index)
    bar.set_ticks(positions[kept], labels=[texts[index] for index in kept])
    bar.set_label(wrapped(scale.label, length + scaled(8), scaled(7)))


def _by_letter(axes: Any, panel: Panel) -> dict[str, Axis]:
    if panel.z is None:
        return {"x": panel.x, "y": panel.y}
    return {"x": panel.x, "y": panel.y, "z": _height_axis(axes, panel.z)}


def _set_automatic_ticks(drawn: Any, axis: Axis, length: float, horizontal: bool) -> None:
    def text(value: float, _: object = None) -> str:
        return tick_text(round(value, 12) or value)

    low, high = sorted(drawn.get_view_interval())
    require_drawable(max(-low, high))
    most = min(max(int(length / scaled(36 if horizontal else 24)) + 1, 4 if axis.log else 3), 7)
    if axis.log:
        ticks = log_ticks(low, high, max(most, 4))
        drawn.set_minor_formatter(NullFormatter())
    else:
        slack = 1e-9 * (high - low)
        found = MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high)
        ticks = [float(tick) for tick in found if low - slack <= tick <= high + slack]
    size = scaled(TICK_SIZE)
    widest = max((text_width(text(tick), size) for tick in ticks), default=0)
    needed = widest + scaled(2) if horizontal else 1.15 * size
    stride = math.ceil(needed / _tick_spacing(drawn, ticks, length))
    start = ticks.index(0) % stride if 0 in ticks else 0
    drawn.set_major_locator(FixedLocator(ticks[start::stride]))
    drawn.set_major_formatter(FuncFormatter(text))


def _set_given_ticks(drawn: Any, axis: Axis, length: float, page_width: float) -> None:
    """Thin out crowded numbers, but keep all names: wrapped, or else turned upright."""
    texts, size = dict(axis.ticks or ()), scaled(TICK_SIZE)
    pitch, across = _tick_spacing(drawn, list(texts), length), drawn.axis_name == "x"
    # Like a name, a bar's ratio cannot be told from its neighbours'.
    named = any(sum(map(str.isalpha, text)) > 1 or "×" in text for text in texts.values())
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


def _height_axis(axes: Any, z: Axis) -> Axis:
    """A scene's upright axis. It is always linear, so logarithms of heights are drawn on it."""
    low, high = z.limits or (10.0**end if z.log else end for end in axes.get_zlim())
    place = math.log10 if z.log else float
    ticks = tuple((place(tick), tick_text(tick)) for tick in height_ticks(low, high, z.log))
    return Axis(z.label, limits=(place(low), place(high)), ticks=ticks)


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
