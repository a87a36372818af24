"""A figure as data: panels of marks on a grid. All text is literal; renderers escape it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any, Literal, TypeVar

from numpy.typing import NDArray

from labcore.figures.palette import Dash, RunStyle
from labcore.figures.scales import Array, ColourScale

FULL_WIDTH = 1000
HALF_WIDTH = 540
FEW_RUNS = 6
"""Beyond so many runs, a figure says once what they have in common."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Mark:
    quantity: str = ""
    """What the numbers are. A mark without it repeats or decorates, and stays out of the CSV."""
    run: RunStyle | None = None
    label: str = ""
    """The legend entry. Marks with the same label share one, and are hidden together."""
    colour: str | None = None
    """None is the colour of text, which depends on the theme."""
    dash: Dash = "solid"
    details: Mapping[str, Any] = field(default_factory=dict)
    """Further CSV columns: one value, or an array with a value for each point."""


_Kind = TypeVar("_Kind", bound=Mark)


@dataclass(frozen=True, kw_only=True, eq=False)
class Line(Mark):
    x: Array
    y: Array
    width: float = 2.0
    opacity: float = 1.0
    """At 0 it is in the CSV alone."""
    markers: bool = False
    stretches: NDArray[Any] | None = None
    """A number for each point. The line is broken where it changes."""
    error: Array | None = None
    doubtful: NDArray[Any] | None = None
    """True where a point is not to be trusted. It gets a hollow marker."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Band(Mark):
    x: Array
    low: Array
    high: Array
    opacity: float = 0.2


@dataclass(frozen=True, kw_only=True, eq=False)
class Bars(Mark):
    """A panel's bars with the same x stand side by side, in a group 0.8 wide."""

    x: Array
    y: Array
    error: Array | None = None
    doubtful: NDArray[Any] | None = None
    """True where a bar is not to be trusted. It is drawn hollow."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Strip(Mark):
    """Events on consecutive steps, filling a panel: `happened` is 1 or 0 at each x."""

    x: Array
    happened: Array


@dataclass(frozen=True, kw_only=True, eq=False)
class Points(Mark):
    x: Array
    y: Array
    z: Array | None = None
    symbol: Literal["dot", "cross"] = "dot"
    """A dot takes its shape from `dash`, which tells marks of one colour apart."""
    names: tuple[str, ...] = ()
    """Text to write beside each point; an empty one is left out."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Region(Mark):
    """Where `values[i][j]`, at `x[i]` and `y[j]`, is below each level. NaN is outside them all.

    Each level has an outline and a translucent fill, so the lowest comes out darkest.
    """

    x: Array
    y: Array
    values: Array
    levels: tuple[float, ...]
    filled: bool = True


@dataclass(frozen=True, kw_only=True, eq=False)
class Classes(Mark):
    """Flat translucent regions: `values[i][j]`, at `x[i]` and `y[j]`, is a class. NaN is none."""

    x: Array
    y: Array
    values: Array
    colours: tuple[str, ...]
    """Of each class, by its index, as are the `names`."""
    names: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class Field(Mark):
    """`values[i][j]` at `x[i]`, `y[j]`. Fields with equal scales share a colour bar."""

    x: Array
    y: Array
    values: Array
    scale: ColourScale


@dataclass(frozen=True, kw_only=True, eq=False)
class HeatMap(Field):
    """Cells at whole x and y, with their numbers where those fit. NaN is an absent cell."""

    decimals: int | None = 1
    """None writes no numbers, which a browser is slow to draw by the hundred."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Contours(Field):
    levels: int = 14


@dataclass(frozen=True, kw_only=True, eq=False)
class Surface3D(Field):
    """Needs a panel with a z axis. With a `colour` it is translucent, and has no colour bar."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Boundaries(Mark):
    """Vertical rules where tasks begin."""

    x: tuple[float, ...]
    names: tuple[tuple[float, str], ...] = ()
    """Text to write above the panel, centred on these x."""
    every: int = 1
    """The tasks from one rule to the next."""


@dataclass(frozen=True)
class Axis:
    label: str = ""
    column: str = ""
    """The CSV column of this coordinate."""
    log: bool = False
    limits: tuple[float, float] | None = None
    """Start and end; a larger start reverses the axis. None fits the data."""
    share: str = ""
    """Axes with the same name have one range, and zoom together."""
    ticks: tuple[tuple[float, str], ...] | None = None
    numbered: bool = True
    """False leaves the tick labels to a neighbouring panel."""


@dataclass(frozen=True)
class Cell:
    """A place in the grid. Each row may be cut into its own number of equal `columns`."""

    row: int = 0
    column: int = 0
    columns: int = 1
    row_span: int = 1
    column_span: int = 1

    @property
    def end_row(self) -> int:
        """The first row below it."""
        return self.row + self.row_span


@dataclass(frozen=True, eq=False)
class Frame:
    """What a panel shows from a step of training until its next frame."""

    step: int
    marks: Sequence[Mark]
    note: str = ""
    """A few words to write on the panel, such as the step and a reading."""
    printed: bool = False
    """Whether it is among the few that paper shows side by side."""


@dataclass(frozen=True, eq=False)
class Panel:
    marks: Sequence[Mark]
    x: Axis
    y: Axis
    z: Axis | None = None
    title: str = ""
    cell: Cell = Cell()
    equal_aspect: bool = False
    frames: Sequence[Frame] = ()
    """In order of step. One at a time is drawn, under `marks`. All have the same kinds of mark."""
    heads_row: bool = False
    """Whether its title is that of its whole row, along which it runs on paper."""

    def at(self, step: float) -> "Panel":
        """Standing still on its frame at `step`. Before the first frame it shows none."""
        reached = [frame for frame in self.frames if frame.step <= step]
        return replace(
            self, marks=(*(reached[-1].marks if reached else ()), *self.marks), frames=()
        )

    def marks_of(self, kind: type[_Kind]) -> list[_Kind]:
        return [mark for mark in self.marks if isinstance(mark, kind)]

    @property
    def has_task_names(self) -> bool:
        """Whether tasks' names stand above it."""
        return any(mark.names for mark in self.marks_of(Boundaries))

    def colour_scales(self) -> list[ColourScale]:
        """The scales that need a colour bar."""
        return [mark.scale for mark in self.marks_of(Field) if not mark.colour]


@dataclass(frozen=True, kw_only=True, eq=False)
class Figure:
    title: str
    caption: str
    """How to read the figure."""
    panels: Sequence[Panel]
    heights: Sequence[int]
    """Of the rows' plotting areas, in pixels. They repeat if there are more rows."""
    finding: str = ""
    """What these numbers show, in one sentence computed from them."""
    cautions: tuple[str, ...] = ()
    """What would mislead a reader who did not know it. A page never folds these away."""
    notes: tuple[str, ...] = ()
    """The small print: what was measured, and how."""
    left_out: tuple[RunStyle, ...] = ()
    """The runs that were asked for and have no numbers. The CSV has a row for each."""
    width: int = FULL_WIDTH
    """The width in pixels that the figure is designed for. On a page it stretches."""
    tile: Sequence[Sequence[Panel]] = ()
    """What a small tile shows, as columns of panels. By default each panel is a column."""
    compact: bool = False
    """Whether it is itself a tile, where text is smaller and stands closer."""

    @property
    def remarks(self) -> tuple[str, ...]:
        """The finding, the cautions and the notes, as exports carry them."""
        return tuple(filter(None, (self.finding, *self.cautions, *self.notes)))

    @property
    def has_frames(self) -> bool:
        return any(panel.frames for panel in self.panels)

    @property
    def row_heights(self) -> tuple[int, ...]:
        rows = max(panel.cell.end_row for panel in self.panels)
        return tuple(islice(cycle(self.heights), rows))

    def colour_scales(self) -> list[ColourScale]:
        return list(dict.fromkeys(s for panel in self.panels for s in panel.colour_scales()))

    def legend(self) -> dict[str, Mark]:
        """The mark that stands for each label: its first that is not a faint line or a band."""

        def is_faint(mark: Mark) -> bool:
            return isinstance(mark, Line | Band) and mark.opacity < 1

        chosen: dict[str, Mark] = {}
        for mark in (mark for panel in self.panels for mark in panel.marks if mark.label):
            if mark.label not in chosen or (is_faint(chosen[mark.label]) and not is_faint(mark)):
                chosen[mark.label] = mark
        return chosen
