import html
import json
import re
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from made_up_runs import add_surface, made_up_run
from matplotlib.text import Text

from labcore.errors import UserError
from labcore.figures.build import build_figure
from labcore.figures.description import Axis, Cell, Figure, HeatMap, Line, Panel
from labcore.figures.export.files import render
from labcore.figures.print_style import PrintStyle, apply_style, parse_labels
from labcore.figures.render.paper import to_matplotlib
from labcore.figures.render.paper_rows import wrap_panels
from labcore.figures.render.paper_text import evenly_wrapped, text_width, wrapped
from labcore.figures.render.screen import themed_json, to_plotly
from labcore.figures.render.screen_layout import lay_out
from labcore.figures.scales import ColourScale
from labcore.settings import validate

AWKWARD = r"**a** <b> $\x$ ![](x) =1+1 100%_"


def runs(count):
    made = [made_up_run(f"{AWKWARD} {n}", gate=True, steps=8, tasks=5) for n in range(count)]
    for run in made:
        add_surface(run)
    return made


def figure_of(*panels):
    return Figure(title="Title", caption="Caption", panels=panels, heights=(200,))


def curve(x=(0.0, 1.0, 2.0)):
    line = Line(x=np.array(x), y=np.arange(3.0), label="a", doubtful=np.ones(3, bool))
    return figure_of(Panel((line,), Axis("Step"), Axis("Loss")))


def two_scales():
    places = np.array([1.0, 2.0])
    maps = [
        HeatMap(x=places, y=places, values=np.eye(2), scale=ColourScale(label, 0, 1))
        for label in ("First", "Second")
    ]
    return figure_of(*(Panel((m,), Axis(), Axis(), cell=Cell(0, n, 2)) for n, m in enumerate(maps)))


def drawn_texts(drawing, monkeypatch):
    """Each text that is really drawn, with its extent."""
    found, draw = {}, Text.draw

    def spy(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text():
            found[id(text)] = (text, text.get_window_extent(renderer))

    monkeypatch.setattr(Text, "draw", spy)
    drawing.canvas.draw()
    return list(found.values())


@pytest.mark.parametrize(
    ("name", "style"),
    [
        ("surface", {"width": "one-column"}),
        ("surface", {"width": "two-columns", "font_size": 9, "azimuth": 130, "elevation": 40}),
        ("accuracy", {"width": "one-column", "title": True, "caption": True}),
        ("gate", {"width": "one-column", "font_size": 9}),
    ],
)
def test_no_text_is_clipped_or_overlaps(name, style, monkeypatch):
    drawing = to_matplotlib(build_figure(name, runs(2)), PrintStyle(**style))
    texts = drawn_texts(drawing, monkeypatch)
    assert len(texts) > 20
    for text, extent in texts:
        assert all(drawing.bbox.contains(*corner) for corner in extent.corners()), text
    # A slanted label's box is mostly empty.
    level = [(text, extent) for text, extent in texts if text.get_rotation() % 90 == 0]
    for (a, first), (b, second) in combinations(level, 2):
        assert not first.padded(-0.5).overlaps(second), (a, b)


@pytest.mark.parametrize(
    ("style", "points"),
    [
        ({"width": "one-column", "height": "3:4"}, (234, 312)),
        ({"width": "127mm", "height": "2in", "font": "serif"}, (360, 144)),
    ],
)
def test_the_page_and_the_font_have_the_size_asked_for(style, points):
    style = PrintStyle(**style, font_size=9, dpi=100)
    pdf = render(two_scales(), "pdf", style)
    size = re.search(rb"/MediaBox \[ 0 0 (\S+) (\S+) \]", pdf).groups()
    assert tuple(map(float, size)) == pytest.approx(points)
    assert b"/FontFile2" in pdf
    assert not re.search(rb"/Type3|/Subtype /Image", pdf)
    assert (b"STIX" in pdf) == (style.font == "serif")
    assert int.from_bytes(render(curve(), "png", style)[16:20]) == round(points[0] / 72 * 100)
    assert to_matplotlib(curve(), style).axes[0].xaxis.label.get_size() == 9


def test_a_narrow_page_gives_each_run_a_row_and_each_row_its_numbers():
    made = runs(3)
    surface = build_figure("surface", made)
    places = [(p.cell.row, p.cell.column, bool(p.z)) for p in wrap_panels(surface, 390).panels]
    assert places == [(row, column, not column) for row in range(3) for column in range(2)]
    assert [p.cell for p in wrap_panels(surface, 810).panels] == [p.cell for p in surface.panels]
    curves = wrap_panels(build_figure("accuracy", made), 390).panels[:5]
    assert [panel.cell.row for panel in curves] == [0, 0, 0, 1, 1]
    assert [panel.y.label for panel in curves] == ["Accuracy (%)", "", "", "Accuracy (%)", ""]


def test_rows_with_different_numbers_of_columns_have_the_same_edges():
    style = PrintStyle(width="two-columns", font_size=9)
    boxes = [axes.bbox for axes in to_matplotlib(build_figure("accuracy", runs(3)), style).axes]
    curves, matrices = boxes[:5], boxes[5:8]
    assert (curves[0].x0, curves[-1].x1) == pytest.approx((matrices[0].x0, matrices[-1].x1))
    for row in (curves, matrices):
        assert np.ptp([(box.y0, box.width) for box in row], axis=0) == pytest.approx(0, abs=1e-6)


def test_labels_are_reworded_everywhere_and_stay_text():
    first, second = made_up_run("ρ=1", status="diverged"), made_up_run("ρ=1=b")
    figure = build_figure("loss", [first, second])
    labels = parse_labels(figure, [f"{first.id}={AWKWARD}", "ρ=1=b=c=d", "Step=Iteration"])
    assert labels == {"ρ=1": AWKWARD, "ρ=1=b": "c=d", "Step": "Iteration"}
    svg = html.unescape(render(figure, "svg", PrintStyle(labels=labels, width="9in")).decode())
    assert (svg.count(AWKWARD), svg.count("Iteration"), svg.count("ρ=1")) == (2, 1, 0)
    with pytest.raises(UserError, match="Did you mean 'Step'"):
        parse_labels(figure, ["Stepp=Iteration"])
    with pytest.raises(UserError, match="Two entries of the legend"):
        apply_style(figure, PrintStyle(labels={"ρ=1": "ρ=1=b"}))


def test_switches_camera_and_colours():
    figure = replace(curve(), notes=("Note",))
    for on in (True, False):
        drawing = to_matplotlib(figure, PrintStyle(title=on, caption=on, notes=on, legend=on))
        assert [text.get_text() for text in drawing.texts] == ["Title", "Note", "Caption"] * on
        assert len(drawing.legends) == on
    style = PrintStyle(elevation=50, azimuth=10, colour_map="grey")
    scene = to_matplotlib(build_figure("surface", runs(1)), style).axes[0]
    assert (scene.elev, scene.azim) == (50, 10)
    assert np.ptp(scene.collections[0].get_facecolor()[:, :3], axis=1).max() == 0


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"width": "3"}, "length with its unit"),
        ({"width": "900mm"}, "from 1 to 20 inches"),
        ({"height": "0:1"}, "ratio such as 4:3"),
        ({"colour_map": "jet"}, "viridis"),
        ({"font_size": 1}, "at least 4"),
        ({"height": "1in", "font_size": 14}, "needs a height"),
        ({"width": "1in", "font_size": 24}, "no room for the panels"),
        ({"width": "20in", "height": "20in", "dpi": 1200}, "lower dpi"),
    ],
)
def test_an_impossible_style_is_refused_with_a_hint(table, message):
    with pytest.raises(UserError, match=message):
        render(curve(), "png", validate(PrintStyle, table))


def test_a_gap_in_x_reaches_the_screen():
    traces = json.loads(themed_json(curve(x=(0, np.nan, 123456789))))["figure"]["data"]
    assert [trace["x"] for trace in traces] == [[0, None, 123456789]] * 2


def test_two_colour_bars_in_a_row_stand_apart():
    places = lay_out(two_scales())
    first, second = places.colour_bars.values()
    assert first.right + 50 < second.left < places.width - 60
    bars = [trace["marker"]["colorbar"] for trace in to_plotly(two_scales())["data"][-2:]]
    assert bars[1]["xpad"] - bars[0]["xpad"] == second.left - first.left
    first, second = (axes.get_tightbbox() for axes in to_matplotlib(two_scales()).axes[2:])
    assert not first.overlaps(second)


def test_an_axis_label_leaves_no_word_alone():
    label = "Test accuracy on the tasks seen (%)"
    width = text_width(label, 7) - 1
    assert wrapped(label, width, 7).endswith("\n(%)")
    assert evenly_wrapped(label, width, 7) == "Test accuracy on the\ntasks seen (%)"
