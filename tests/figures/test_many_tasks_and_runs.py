"""Figures of long streams and of many runs."""

import io
from dataclasses import replace

import numpy as np
import pytest
from made_up_runs import made_up_run
from PIL import Image

from labcore.figures.build import build_figure
from labcore.figures.description import FULL_WIDTH, Axis, Boundaries, Figure, Line, Panel, Points
from labcore.figures.export.files import render
from labcore.figures.export.table import to_frame
from labcore.figures.palette import DASHES, run_styles
from labcore.figures.parts.axes import heat_map
from labcore.figures.print_style import PrintStyle
from labcore.figures.render.geometry import drawn_line, marked_points
from labcore.figures.render.paper import to_matplotlib
from labcore.figures.render.screen import to_plotly
from labcore.figures.scales import ColourScale, sampled_tasks
from labcore.store.events import EventWriter
from labcore.store.files import write_json
from labcore.store.schema.events import Steps


def figure_of(*marks, y=None):
    panel = Panel(marks, Axis(), y or Axis())
    return Figure(title="", caption="", panels=[panel], heights=(200,))


def test_a_hundred_tasks_have_a_few_named_rules_and_legend_entries():
    run = made_up_run(tasks=100, steps=2, queues=True, probes=False)
    figure = build_figure("loss", [run])
    (rules,) = figure.panels[0].marks_of(Boundaries)
    assert rules.x == (40, 80, 120, 160)
    assert rules.names == tuple((2 * task, f"Task {task}") for task in (20, 40, 60, 80))
    assert figure.notes == ("A dotted line stands after every 20 tasks.",)
    chosen = build_figure("loss", [run], options={"tasks": [7, 8]})
    assert (chosen.panels[0].marks_of(Boundaries)[0].x, chosen.notes) == ((12, 14, 16), ())
    assert [*build_figure("queues", [run]).legend()] == [
        f"Task {task}" for task in (1, 20, 40, 60, 80, 99)
    ]
    titles = [panel.title for panel in build_figure("series", [run]).panels]
    assert titles == ["loss", "grad_norm_sq"]


def test_twelve_long_runs_draw_their_means_and_export_every_task():
    runs = [made_up_run(f"Run {n}", tasks=20, steps=2, probes=False) for n in range(12)]
    figure = build_figure("accuracy", runs)
    assert sum(trace.get("mode") == "lines" for trace in to_plotly(figure)["data"]) == 12
    numbers = to_frame(figure).query("quantity == 'accuracy'")
    assert len(numbers.groupby(["run_id", "task"])) == 12 * 20
    assert build_figure("loss", runs).width == FULL_WIDTH > build_figure("loss", runs[:2]).width
    for run in runs:  # as every seventh run of a store has
        write_json(run.path / "label.json", {"name": run.name, "colour": 0})
    assert len({(style.colour, style.dash) for style in run_styles(runs)}) == 12


@pytest.mark.parametrize(("cells", "parted"), [(5, True), (35, False), (100, False)])
def test_lines_part_only_large_cells(cells, parted):
    figure = figure_of(heat_map(np.zeros((cells, cells)), ColourScale("", 0, 1), "", decimals=None))
    assert to_plotly(figure)["data"][0]["xgap"] == parted
    image = Image.open(io.BytesIO(render(figure, "png", PrintStyle(dpi=200)))).convert("L")
    width, height = image.size
    middle = np.asarray(image.crop((0.2 * width, 0.2 * height, 0.7 * width, 0.7 * height)))
    assert (middle.max() > middle.min()) == parted


def test_dots_of_one_colour_differ_in_shape():
    one = np.ones(1)
    figure = figure_of(*(Points(x=one, y=one, colour="#000000", dash=dash) for dash in DASHES))
    assert len({trace["marker"]["symbol"] for trace in to_plotly(figure)["data"]}) == 4
    assert len({line.get_marker() for line in to_matplotlib(figure).axes[0].lines}) == 4


def test_a_long_line_keeps_only_the_markers_of_lone_points_and_some_error_bars():
    x = np.arange(100.0)
    line = Line(x=x, y=np.where(np.isin(x, (49, 51)), np.nan, x), error=x, markers=True)
    assert np.flatnonzero(marked_points(drawn_line(line))).tolist() == [50]
    assert np.isfinite(drawn_line(line).error).sum() == 25
    assert marked_points(drawn_line(replace(line, width=0))).all()


@pytest.mark.parametrize(
    ("steps", "drawn"),
    [
        ([1, 2, 3, 11, 12, 13], [1, 2, 3, None, 11, 12, 13]),
        ([5, 10, 15, 20], [5, 10, 15, 20]),
        ([1, 2, 4, 8, 16], [1, 2, 4, 8, 16]),
    ],
)
def test_a_series_is_not_drawn_across_its_pauses(steps, drawn):
    run = made_up_run(tasks=1)
    log = EventWriter(run.events_path, run.events_path.stat().st_size)
    for step in steps:
        log.write(Steps(first=step, step=step, task=1, values={"online_accuracy": [50.0]}))
    log.close()
    figure = build_figure("series", [run])
    assert to_plotly(figure)["data"][0]["x"] == drawn
    on_paper = to_matplotlib(figure).axes[0].lines[-1].get_xdata()
    np.testing.assert_array_equal(on_paper, np.array(drawn, dtype=float))
    assert to_frame(figure)["step"].tolist() == steps


def test_a_shared_logarithmic_axis_spans_its_limits_on_screen():
    line, y = Line(x=np.ones(1), y=np.ones(1)), Axis(log=True, limits=(0.01, 1000), share="y")
    axis = to_plotly(figure_of(line, y=y))["layout"]["yaxis"]
    assert axis["range"] == [-2, 3]
    assert axis["autorangeoptions"] == {"clipmin": 0.01, "clipmax": 1000}


def test_a_sample_of_tasks_has_both_ends_and_never_too_many():
    assert sampled_tasks(100, 9) == [1, 20, 40, 60, 80, 100]
    for last in range(1, 300):
        for most in (2, 6, 9, 20):
            tasks = sampled_tasks(last, most)
            assert (tasks[0], tasks[-1]) == (1, last)
            assert len(tasks) == last if last <= most else len(tasks) <= most
