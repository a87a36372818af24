"""Many runs' panels on one page, and their notes said once."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from labcore.figures.description import Axis, Cell, Figure, Line, Panel
from labcore.figures.palette import RunStyle
from labcore.figures.parts.axes import stacked_cells
from labcore.figures.parts.notes import for_each, run_notes
from labcore.figures.parts.ranges import as_ranges
from labcore.figures.print_style import PrintStyle
from labcore.figures.render.paper import to_matplotlib
from labcore.figures.render.paper_runs import has_many_runs, pack_runs

TWO_COLUMNS = 810
TASKS, SCORE = Axis("Task", limits=(0, 5)), Axis("Score", limits=(0, 1))


def style_of(number):
    return RunStyle(str(number), "", f"R{number}", "#000000", "solid")


def line_of(number):
    return Line(x=np.arange(2.0), y=np.arange(2.0), run=style_of(number))


def stacks(runs, depth, y_of=lambda number: SCORE):
    panels = [
        Panel([line_of(n)], TASKS, y_of(n), title=f"Kind {level}" if level else f"R{n}", cell=cell)
        for n, cells in enumerate(stacked_cells(runs, depth))
        for level, cell in enumerate(cells)
    ]
    return Figure(title="", caption="", panels=panels, heights=(200,))


def test_each_run_gets_a_column_and_a_row_says_once_what_it_shares():
    figure = stacks(12, 3)
    assert has_many_runs(figure)
    assert not has_many_runs(stacks(6, 3))
    panels = pack_runs(figure, TWO_COLUMNS).panels
    assert len(panels) == 36
    for panel in panels:
        (band, level), column = divmod(panel.cell.row, 3), panel.cell.column
        label = panel.marks[0].run.label
        assert label == f"R{6 * band + column}"
        assert panel.title == (f"Kind {level}" * (not column) if level else label)
        assert (panel.x.numbered, panel.y.numbered) == (level == 2, column == 0)


def test_scales_that_differ_keep_their_numbers_and_long_names_get_room():
    def columns(y_of):
        panels = pack_runs(stacks(12, 3, y_of), TWO_COLUMNS).panels
        assert all(panel.y.numbered for panel in panels)
        return panels[0].cell.columns

    assert columns(lambda number: Axis("Score")) == 6
    assert columns(lambda number: replace(SCORE, limits=(0, number + 1))) == 6
    assert columns(lambda number: replace(SCORE, ticks=((0, f"a layer of run {number}"),))) == 3


def test_a_panel_of_all_the_runs_goes_above_them():
    figure = stacks(12, 2)
    beside = Panel([line_of(0), line_of(1)], TASKS, SCORE, cell=Cell(0, 3, 4, row_span=4))
    first, *rest = pack_runs(replace(figure, panels=[*figure.panels, beside]), TWO_COLUMNS).panels
    assert (first.marks, first.cell) == (beside.marks, Cell(0))
    assert {panel.cell.row for panel in rest} == set(range(1, 7))


@pytest.mark.parametrize(("width", "fits"), [("two-columns", True), ("1.5in", False)])
def test_a_figure_fits_a_page_or_says_what_to_do(width, fits):
    drawing = to_matplotlib(stacks(7, 3), PrintStyle(width=width))
    notes = " ".join(text.get_text().replace("\n", " ") for text in drawing.texts)
    assert (drawing.get_figheight() <= 9) == fits
    assert ("Export fewer runs" in notes) != fits


def test_notes_of_many_runs_give_ranges_and_name_the_fewer_runs():
    runs = [SimpleNamespace(style=style_of(number), number=number) for number in range(12)]

    def score(run):
        return f"It scores {run.number - 3:.1f}% on 1,000 samples."

    def doubt(run):
        return "Raise samples." * (run.number != 4)

    assert run_notes(runs, score, doubt) == (
        "Across the runs: It scores -3.0 to 8.0% on 1,000 samples.",
        "All but R4: Raise samples.",
    )
    assert len(run_notes(runs[:6], score)) == 6
    assert for_each(runs, lambda run: str(run.number)) == "0 to 11 across the runs"
    assert for_each(runs, lambda run: "ab"[run.number == 4]) == "b for R4; a for the other runs"


@pytest.mark.parametrize(
    "text", ["Layer {} is full.", "For tasks 1, {}.", "It is 0 to {}.", "Run {0}-{0}-a."]
)
def test_places_and_ranges_are_not_made_into_ranges(text):
    assert as_ranges(map(text.format, range(2, 9))) == {}
