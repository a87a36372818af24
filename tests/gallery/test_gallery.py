from dataclasses import replace

import pytest
import tiny
import tomli_w
from app_pages import open_page

from labcore import registry
from labcore.analysis.measure import measure
from labcore.errors import UserError
from labcore.figures.description import Axis, Figure, Line, Panel
from labcore.figures.export.table import to_frame
from labcore.figures.palette import RUN_COLOURS
from labcore.figures.plotted_run import numbers
from labcore.figures.sheet import Excerpt, sheet
from labcore.gallery import entry as gallery
from labcore.gallery.drawing import entry_figure
from labcore.gallery.progress import progress_of
from labcore.jobs import control
from labcore.jobs.runs import plan_all
from labcore.settings import validate
from labcore.store.runs import run_ids, stored_run
from labcore.store.schema.run import Status

ENTRIES = gallery.entries()
ABOUT = {"source": "Nobody", "title": "Small", "draws": "Little.", "scale": "Tiny.", "columns": 2}
EARLY = {"figure": "eigenvalues", "analysis": {"epoch": 1, "top": 1}, "panels": [1]}
PARTS = [
    {"figure": "compare-curves", "panels": [2], "set": {"sweep": {"seed": [0, 1]}}},
    EARLY,
    EARLY | {"analysis": {"top": 1}, "set": {"step": {"name": "sam"}}},
]


@pytest.fixture
def small(tmp_path, monkeypatch):
    """A gallery of one entry on the tiny data set."""
    table = tiny.BASE | {"train": tiny.BASE["train"] | {"save_epochs": [1]}}
    table |= {"about": ABOUT | {"parts": PARTS}, "sweep": {"step.name": ["plain", "sam"]}}
    (path := tmp_path / "small-2.toml").write_text(tomli_w.dumps(table))
    entry = gallery.read_entry(path)
    monkeypatch.setattr(gallery, "entries", lambda: {entry.name: entry})
    monkeypatch.setattr("labcore.jobs.sweeps.run_sweep", tiny.train_sweep_here)
    return entry


def test_it_has_the_figures_of_both_papers():
    wanted = {"cflat": (3, 4, 5, 6, 8, 9), "cold": (1, 4, 5, 6, 7, 8)}
    assert [*ENTRIES] == [f"{paper}-{number}" for paper, own in wanted.items() for number in own]


@pytest.mark.parametrize("entry", ENTRIES.values(), ids=ENTRIES)
def test_an_entry_can_be_planned_and_names_what_exists(entry):
    assert len(plan_all(list(entry.experiments.values()))) == len(entry.experiments)
    for part, experiments in zip(entry.parts, entry.part_experiments, strict=True):
        if part.figure:
            validate(registry.get("figure", part.figure).settings, part.options | {"name": "any"})
        if part.kind:
            asked = validate(
                registry.get("analysis", part.kind).settings, part.analysis | {"task": 1}
            )
            assert all(asked.epoch in (None, *each.train.save_epochs) for each in experiments)
        else:
            assert not part.analysis


def test_entries_share_their_runs():
    for fewer, more in (("cflat-3", "cflat-5"), ("cflat-6", "cflat-9"), ("cold-8", "cold-5")):
        assert ENTRIES[fewer].experiments.keys() < ENTRIES[more].experiments.keys()


def test_the_toy_needs_no_run(flatlab, tmp_path):
    flatlab("gallery", "cold-1", "-o", tmp_path / "new")
    assert (tmp_path / "new" / "cold-1.pdf").read_bytes().startswith(b"%PDF")
    assert run_ids() == []
    panels = entry_figure(*progress_of([ENTRIES["cold-1"]])).panels
    assert [(p.x.log, p.y.log) for p in panels] == [(True, True), (False, False), (False, False)]
    assert [p.x.label for p in panels] == ["V", "V", "After task"]


def test_the_command_trains_and_measures_only_what_is_missing(small, flatlab, tmp_path):
    assert flatlab("gallery", "--json")[0]["state"] == "0 of 4 runs trained"
    (made,) = flatlab("gallery", "small-2", "-o", tmp_path / "small.csv", "--json")
    assert made["path"] == str(tmp_path / "small.csv")
    assert flatlab("gallery", "--json")[0]["state"] == "ready"
    first = run_ids()
    flatlab("gallery", "--all", "-o", tmp_path)
    assert (tmp_path / "small-2.pdf").exists()
    assert run_ids() == first
    assert len(first) == 4

    (progress,) = progress_of([small])
    table = to_frame(entry_figure(progress))
    (sam,) = progress.parts()[2][1]
    tops = {
        r.request.get("epoch"): r.result.eigenvalues[0] for r in sam.analyses.records("hessian")
    }
    drawn = table[table.run_id == sam.id].set_index("panel").value
    assert (drawn["b"], drawn["c"]) == (tops[1], tops[None])
    assert tops[1] != tops[None]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["small-3"], "small-2"),
        (["small-2", "--all"], "not both"),
        (["-o", "x.pdf"], "Say what to make"),
        (["small-2", "-o", "x.gif"], "End it with one of"),
    ],
)
def test_a_slip_is_refused_before_any_training(small, flatlab, words, message):
    assert message in flatlab("gallery", *words, code=2)
    assert run_ids() == []


def test_a_faulty_entry_names_its_key(tmp_path):
    (path := tmp_path / "bad-1.toml").write_text(tomli_w.dumps({"about": ABOUT | {"parts": [{}]}}))
    with pytest.raises(UserError, match=r"about\.parts\.0.*either 'figure' or 'toy'"):
        gallery.read_entry(path)


def test_the_page_says_the_cost_stops_and_then_draws(small, monkeypatch):
    charts = []
    monkeypatch.setattr("labcore.ui.widgets.figures.chart", lambda drawn, *_: charts.append(drawn))
    monkeypatch.setattr("streamlit.delta_generator.DeltaGenerator.page_link", lambda *_, **__: None)
    monkeypatch.setattr("labcore.jobs.pool.ensure_workers", lambda: None)
    monkeypatch.setattr(control, "ensure_workers", lambda: None)
    monkeypatch.setattr(
        control.RunAnalysis, "submit", lambda own: list(measure(own.run, own.kind, own.request))
    )
    page = open_page("gallery")
    assert any("4 runs to train" in caption.value for caption in page.caption)
    page.button(key="gallery-draw").click().run().button(key="gallery-stop").click().run()
    assert {stored_run(each).status for each in run_ids()} == {Status.PAUSED}
    page.button(key="gallery-draw").click().run()
    tiny.work()
    assert not page.run().exception
    assert [panel.title for panel in charts[-1].panels] == ["(a)", "(b)", "(c)"]


def test_a_sheet_gives_each_label_one_colour_and_each_remark_its_panels():
    def figure(labels, finding):
        lines = [
            Line(x=numbers([0]), y=numbers([0]), label=label, colour=colour)
            for label, colour in zip(labels, RUN_COLOURS, strict=False)
        ]
        panel = Panel(lines, Axis("x", share="x"), Axis("y", share="y"))
        panels = [panel, replace(panel, y=Axis(share="y", numbered=False))]
        return Figure(
            title="", caption="", panels=panels, heights=(9,), finding=finding, notes=("Both.",)
        )

    excerpts = [Excerpt(figure("AB", "One.")), Excerpt(figure("BC", "Two."), [2], "Late")]
    made = sheet(excerpts, title="", caption="", columns=2, height=9, downward=True)
    colours = {(mark.label, mark.colour) for panel in made.panels for mark in panel.marks}
    assert colours == set(zip("ABC", RUN_COLOURS, strict=False))
    assert (made.finding, made.notes) == ("(a, b) One. (c) Two.", ("Both.",))
    assert [(p.cell.row, p.cell.column) for p in made.panels] == [(0, 0), (1, 0), (0, 1)]
    first, _, last = made.panels
    assert (last.title, last.y.label, last.y.numbered) == ("(c) Late", "y", True)
    assert first.y.share != last.y.share
    with pytest.raises(UserError, match="no panel 3"):
        Excerpt(figure("A", ""), [3]).panels()
