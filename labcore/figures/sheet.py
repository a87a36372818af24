"""Panels of several figures on one sheet, lettered as in a paper."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import ceil
from string import ascii_lowercase

from labcore.errors import UserError
from labcore.figures.description import Axis, Boundaries, Cell, Figure, Mark, Panel
from labcore.figures.palette import RUN_COLOURS
from labcore.figures.parts.groups import numbered_look
from labcore.figures.render.paper_rows import with_labels


@dataclass(frozen=True)
class Excerpt:
    """Some panels of a figure."""

    figure: Figure
    numbers: Sequence[int] = ()
    """Of the panels, from 1. Empty: all of them."""
    title: str = ""
    linear: bool = False
    """Whether logarithmic axes become linear."""
    share_y: bool = False
    """Whether its vertical axes have one range with those of the others that say so."""

    def panels(self) -> list[Panel]:
        every = self.figure.panels
        if max(self.numbers, default=0) > len(every):
            raise UserError(
                f"The figure '{self.figure.title}' has no panel {max(self.numbers)}. Choose from "
                f"1 to {len(every)}."
            )
        return [every[number - 1] for number in self.numbers] or list(every)


def sheet(
    excerpts: Sequence[Excerpt],
    *,
    title: str,
    caption: str,
    columns: int,
    height: int,
    downward: bool = False,
) -> Figure:
    """Fills the rows in turn, or with `downward` the columns. Remarks name their panels."""
    count = sum(len(excerpt.panels()) for excerpt in excerpts)
    if count > len(ascii_lowercase):
        raise UserError(f"A sheet holds {len(ascii_lowercase)} panels, not {count}. Split it up.")
    panels: list[Panel] = []
    letters: list[str] = []
    legend: list[str] = []
    for number, excerpt in enumerate(excerpts):
        first, recoloured = len(panels), _recolouring(excerpt.panels(), legend)
        for place, panel in enumerate(excerpt.panels(), first):
            letter = ascii_lowercase[place]
            at = divmod(place, ceil(count / columns))[::-1] if downward else divmod(place, columns)
            words = ", ".join(filter(None, [excerpt.title, panel.title]))
            x, y = (_own_axis(panel, axis, excerpt, number) for axis in "xy")
            panels.append(
                replace(
                    panel,
                    marks=[_lettered(recoloured(mark), letter) for mark in panel.marks],
                    x=x,
                    y=y,
                    title=f"({letter}) {words}".strip(),
                    cell=Cell(at[0], at[1], columns),
                )
            )
        letters.append(ascii_lowercase[first : len(panels)])

    def remarks(of: Callable[[Figure], Iterable[str]]) -> tuple[str, ...]:
        about: dict[str, str] = {}
        for excerpt, own in zip(excerpts, letters, strict=True):
            for text in filter(None, of(excerpt.figure)):
                about[text] = about.get(text, "") + own
        return tuple(
            text if len(own) == count else f"({_spans(own)}) {text}" for text, own in about.items()
        )

    return Figure(
        title=title,
        caption=caption,
        panels=panels,
        heights=(height,),
        finding=" ".join(remarks(lambda figure: [figure.finding])),
        cautions=remarks(lambda figure: figure.cautions),
        notes=remarks(lambda figure: figure.notes),
        left_out=tuple(dict.fromkeys(run for each in excerpts for run in each.figure.left_out)),
    )


def _spans(letters: str) -> str:
    """Such as `a–c, g, h`."""
    stretches = groupby(enumerate(letters), key=lambda pair: ord(pair[1]) - pair[0])
    each = ([letter for _, letter in stretch] for _, stretch in stretches)
    return ", ".join(f"{own[0]}–{own[-1]}" if len(own) > 2 else ", ".join(own) for own in each)


def _lettered(mark: Mark, letter: str) -> Mark:
    if isinstance(mark, Boundaries):
        return replace(mark, names=())  # the panel's letter stands where they would
    return replace(mark, details={"panel": letter, **mark.details})


def _own_axis(panel: Panel, letter: str, excerpt: Excerpt, number: int) -> Axis:
    """With its label, since its neighbours may be gone, and by default a range of its own."""
    axis = with_labels(panel, letter, excerpt.figure)
    share = (
        "sheet" if letter == "y" and excerpt.share_y else axis.share and f"{axis.share} {number}"
    )
    return replace(axis, share=share, log=axis.log and not excerpt.linear)


def _recolouring(panels: Sequence[Panel], legend: list[str]) -> Callable[[Mark], Mark]:
    """Gives each label one colour on the whole sheet. `legend` grows by the labels that are new."""
    places: dict[str | None, int] = {}
    for mark in _in_run_colours(panels):
        if mark.label and mark.colour not in places:
            legend += [mark.label] * (mark.label not in legend)
            places[mark.colour] = legend.index(mark.label)

    def recoloured(mark: Mark) -> Mark:
        if mark.colour not in places:
            return mark
        look = numbered_look(places[mark.colour], mark.label)
        dash = look["dash"] if mark.dash == "solid" else mark.dash
        return replace(mark, colour=look["colour"], dash=dash)

    return recoloured


def _in_run_colours(panels: Sequence[Panel]) -> Iterator[Mark]:
    return (mark for panel in panels for mark in panel.marks if mark.colour in RUN_COLOURS)
