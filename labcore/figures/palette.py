"""Colours that stay apart under colour blindness, on white and on black."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from labcore.comparison.labels import shown_names
from labcore.store.run import RunFolder

Dash = Literal["solid", "dash", "dot", "dashdot"]
DASHES: tuple[Dash, ...] = ("solid", "dash", "dot", "dashdot")

# Okabe and Ito's palette, with grey for its black and no yellow: each vanishes in one theme.
RUN_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#8C8C8C")
# Petroff's accessible ten (arXiv:2107.02270).
CLASS_COLOURS = (
    "#3F90DA", "#FFA90E", "#BD1F01", "#94A4A2", "#832DB6",
    "#A96B59", "#E76300", "#B9AC70", "#717581", "#92DADD",
)  # fmt: skip
VIRIDIS = (
    "#440154", "#482878", "#3E4989", "#31688E", "#26828E",
    "#1F9E89", "#35B779", "#6ECE58", "#B5DE2B", "#FDE725",
)  # fmt: skip
# The middle of Matplotlib's plasma: tasks are ordered, and must not be mistaken for runs.
_TASK_RAMP = ("#6A3FC8", "#B12A90", "#E16462", "#FCA636")
ALERT = "#D55E00"
NEUTRAL = "#8C8C8C"
LONGEST_LABEL = 44


@dataclass(frozen=True)
class RunStyle:
    """How one run appears among those shown with it."""

    id: str
    name: str
    label: str
    """Short, and unlike any other run's."""
    colour: str
    dash: Dash


def run_colour(run: RunFolder) -> str:
    return RUN_COLOURS[run.colour_index % len(RUN_COLOURS)]


def run_styles(runs: Sequence[RunFolder]) -> list[RunStyle]:
    """Runs that share a colour differ in dash; those that share a name, by the end of the id.

    A run whose colour has no dash left takes the colour that is used least.
    """
    names = shown_names(runs)
    labels = [shorten(" ".join(name.split()), LONGEST_LABEL) for name in names]
    for suffixes in ([run.id[-6:] for run in runs], range(1, len(runs) + 1)):
        counts = Counter(labels)
        labels = [
            f"{label} ({suffix})" if counts[label] > 1 else label
            for label, suffix in zip(labels, suffixes, strict=True)
        ]
    styles: list[RunStyle] = []
    uses: Counter[str] = Counter()
    for run, name, label in zip(runs, names, labels, strict=True):
        if uses[colour := run_colour(run)] >= len(DASHES):
            colour = min(RUN_COLOURS, key=uses.__getitem__)
        styles.append(RunStyle(run.id, name, label, colour, DASHES[uses[colour] % len(DASHES)]))
        uses[colour] += 1
    return styles


def shorten(text: str, longest: int) -> str:
    """Cuts the middle, because similar runs' names tend to differ at the end."""
    if len(text) <= longest:
        return text
    head = longest // 2
    return f"{text[:head]}…{text[len(text) - (longest - head - 1) :]}"


def task_colour(task: int, tasks: int) -> str:
    return blend(_TASK_RAMP, (task - 1) / max(tasks - 1, 1))


def blend(ramp: Sequence[str], position: float) -> str:
    """The colour at `position`, from 0 to 1, along evenly spaced colours."""
    place = min(max(position, 0), 1) * (len(ramp) - 1)
    below = min(int(place), len(ramp) - 2)
    channels = zip(rgb(ramp[below]), rgb(ramp[below + 1]), strict=True)
    return "#" + "".join(f"{round(a + (b - a) * (place - below)):02X}" for a, b in channels)


def text_colour_on(background: str) -> str:
    red, green, blue = rgb(background)
    return "#111111" if 0.299 * red + 0.587 * green + 0.114 * blue > 120 else "#FFFFFF"


def rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))
