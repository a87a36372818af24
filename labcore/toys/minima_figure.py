"""The toy of sharp and flat minima: its controls and its figure."""

from functools import cache, lru_cache

import numpy as np

from labcore.figures.description import Axis, Contours, Figure, Line, Mark, Panel, Points
from labcore.figures.palette import RUN_COLOURS
from labcore.figures.scales import Array, ColourScale, value_text
from labcore.registry.settings import Settings, setting
from labcore.toys.minima import HALF_HEIGHT, HALF_WIDTH, STEPS, Walk, loss_at, top_eigenvalue, walk
from labcore.toys.toy import Toy

# Each line is thinner than the one under it, so that paths that agree all stay in sight.
_STEPS = {
    "plain": ("SGD", RUN_COLOURS[0], 6.0),
    "sam": ("SAM", RUN_COLOURS[3], 4.0),
    "cflat": ("C-Flat", RUN_COLOURS[1], 2.6),
    "cflat++": ("C-Flat++", RUN_COLOURS[2], 1.4),
}
_GATED = "cflat++"
_GREYS = ("#FFFDF2", "#D3D7DE", "#A3AAB7", "#737B8B", "#4A5160")
_INK = "#1A1A1A"
_SAME_PLACE = 0.5
_LABEL_WIDTH, _LABEL_HEIGHT = 3.2, 0.42


class MinimaSettings(Settings):
    x: float = setting(
        -2.5, "Where all four start.", ge=-HALF_WIDTH, le=HALF_WIDTH, label="Start x"
    )
    y: float = setting(
        -2.0, "Where all four start.", ge=-HALF_HEIGHT, le=HALF_HEIGHT, label="Start y"
    )
    step: int = setting(
        STEPS, "Drag it to watch the paths grow.", ge=1, le=STEPS, label="Steps shown"
    )
    rho: float = setting(0.3, "How far around them all but SGD look.", ge=0, le=1, label="Radius ρ")
    lam: float = setting(
        0.2, "C-Flat's penalty on steep ground nearby. 0 is SAM.", ge=0, le=2, label="Penalty λ"
    )
    lr: float = setting(
        0.05, "A step is this times the gradient.", gt=0, le=1, label="Learning rate"
    )
    A: float = setting(
        5.0, "The lower it is, the more often C-Flat++ fires.", ge=0, le=10, label="Gate height A"
    )


@lru_cache(maxsize=32)
def _walks(start: tuple[float, float], lr: float, **keys: float) -> dict[str, Walk]:
    return {name: walk(name, keys, start, lr) for name in _STEPS}


@cache
def _landscape() -> Contours:
    x, y = np.linspace(-HALF_WIDTH, HALF_WIDTH, 129), np.linspace(-HALF_HEIGHT, HALF_HEIGHT, 81)
    values = loss_at(np.stack(np.meshgrid(x, y, indexing="ij"), -1))
    scale = ColourScale("Loss", 0, float(values.max()), colours=_GREYS)
    return Contours(x=x, y=y, values=values, scale=scale, levels=24, quantity="loss")


def draw(chosen: MinimaSettings) -> Figure:
    start = (chosen.x, chosen.y)
    whole = _walks(start, chosen.lr, rho=chosen.rho, lam=chosen.lam, A=chosen.A)
    walks = {name: each.until(chosen.step) for name, each in whole.items()}
    lines: list[Mark] = []
    ends: list[Mark] = []
    notes, taken = [_agreement(walks, chosen.step)], [np.array(start)]
    for name, each in walks.items():
        label, colour, width = _STEPS[name]
        x, y = each.path.T
        details = {"step_rule": label, "step": np.arange(len(x))}
        lines.append(
            Line(
                x=x,
                y=y,
                quantity="path_y",
                label=label,
                colour=colour,
                width=width,
                details=details,
            )
        )
        reading = _reading(each, gated=name == _GATED)
        notes.append(f"{label}: {reading}; {each.passes.sum():.0f} gradients; {_motion(each)}.")
        if each.on_the_map:
            taken.append(_free_place(each.path[-1], taken))
            ends += _labelled_end(each.path[-1], taken[-1], name, reading)
    origin = Points(x=np.array(start[:1]), y=np.array(start[1:]), colour=_INK, names=("Start",))
    panel = Panel(
        (_landscape(), *lines, *ends, origin),
        Axis("x", "x", limits=(-HALF_WIDTH, HALF_WIDTH)),
        Axis("y", "y", limits=(-HALF_HEIGHT, HALF_HEIGHT)),
        equal_aspect=True,
    )
    return Figure(
        title="Four ways down a made-up landscape",
        caption="Lighter is lower. λmax, the Hessian's top eigenvalue, is how sharply the ground "
        f"curves where a path ends. ρ = {chosen.rho:g}, λ = {chosen.lam:g}, learning rate "
        f"{chosen.lr:g}, A = {chosen.A:g}.",
        panels=(panel,),
        row_heights=(420,),
        notes=tuple(notes),
        width=860,
    )


def _reading(each: Walk, gated: bool) -> str:
    end = each.path[-1]
    text = f"loss {value_text(float(loss_at(end)))}, λmax {value_text(top_eigenvalue(end))}"
    return f"{text}, fired on {each.firing_rate:.1%}" if gated else text


def _motion(each: Walk) -> str:
    if not each.on_the_map:
        return "off the map"
    if each.at_rest:
        return "at rest"
    if each.swinging:
        return f"not converged: it jumps back and forth by {each.stride:.2g}"
    return "still on its way"


def _agreement(walks: dict[str, Walk], step: int) -> str:
    groups: list[tuple[Array, list[str]]] = []
    for name, each in walks.items():
        end = each.path[-1]
        near = [names for place, names in groups if np.linalg.norm(end - place) < _SAME_PLACE]
        if near:
            near[0].append(_STEPS[name][0])
        else:
            groups.append((end, [_STEPS[name][0]]))
    if len(groups) == 1:
        return f"After step {step}, all four are in the same place, to within {_SAME_PLACE:g}."
    places = " and ".join(f"({', '.join(names)})" for _, names in groups)
    return f"After step {step}, they are in {len(groups)} parts of the map: {places}."


def _free_place(end: Array, taken: list[Array]) -> Array:
    """For a label: the nearest row above `end`, or else below, that no other label has."""
    x = np.clip(end[0], _LABEL_WIDTH / 2 - HALF_WIDTH, HALF_WIDTH - _LABEL_WIDTH / 2)
    rows = end[1] + _LABEL_HEIGHT * np.array([*range(1, 12), *range(-2, -12, -1)])
    places = [np.array([x, y]) for y in rows if -HALF_HEIGHT < y < HALF_HEIGHT - _LABEL_HEIGHT]
    room = (_LABEL_WIDTH, 0.9 * _LABEL_HEIGHT)
    return min(places, key=lambda place: any((abs(place - other) < room).all() for other in taken))


def _labelled_end(end: Array, place: Array, name: str, reading: str) -> list[Mark]:
    label, colour, _ = _STEPS[name]
    x, y = np.stack([end, place], 1)
    names = (f"{label}: {reading}",)
    return [
        Line(x=x, y=y, label=label, colour=_INK, width=0.8, opacity=0.4),
        Points(x=x[:1], y=y[:1], label=label, colour=colour),
        Points(x=x[1:], y=y[1:], label=label, colour=colour, symbol="cross", names=names),
    ]


MINIMA = Toy(
    name="minima",
    label="Sharp and flat minima",
    description="Click the landscape to start SGD, SAM, C-Flat and C-Flat++ there.",
    about="**The landscape is made up**, after Figure 1 of the C-Flat++ paper: a bowl with four "
    "narrow wells and a wide one. The steps are the code that trains the networks, here without "
    "batch noise. The first start was chosen because they disagree there; from many they agree.",
    settings=MinimaSettings,
    stops={
        "step": (1, *range(2, STEPS + 1, 2)),
        "rho": (0.0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6, 0.8, 1.0),
        "lam": (0.0, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 2.0),
        "lr": (0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0),
        "A": (0.0, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0),
    },
    draw=draw,
    clicked=("x", "y"),
)
