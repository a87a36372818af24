import csv
import io
import json
import subprocess
import sys

import pytest
from app_pages import open_page
from markdown_it import MarkdownIt
from scored_runs import add_curvature, rho_by_lambda, scored_run, seeds

from labcore.cli.comparisons import compare
from labcore.comparison.differences import verdict
from labcore.comparison.groups import group_runs
from labcore.comparison.metrics import METRICS
from labcore.comparison.table_formats import to_text
from labcore.comparison.tables import TextTable, comparison_table
from labcore.errors import UserError
from labcore.figures.build import build_figure, live_figure_names
from labcore.figures.description import Band, Points
from labcore.figures.export.files import render
from labcore.figures.scales import value_text
from labcore.store.studies import save_sweep

AWKWARD = r"=1+1 **a** <b> $\x$ ![](x) 100%_ a|b [c] --"
FIGURES = ["compare-curves", "compare-differences", "compare-flatness", "compare-cost", "sweep"]


@pytest.fixture
def runs():
    made = [*seeds(70, 72, 74, validation=60.0), *seeds(71, 74, 77, step="cflat", validation=50.0)]
    return [add_curvature(run, 40.0 - 5 * place) for place, run in enumerate(made)]


def marks(figure, quantity):
    return [mark for panel in figure.panels for mark in panel.marks if mark.quantity == quantity]


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_table_has_means_then_paired_differences(runs):
    groups = group_runs([*runs, scored_run(seed=3, step="cflat", status="diverged")])
    table = comparison_table(groups, ["last_accuracy", "gradient_passes"], groups[0])
    assert table.rows == [
        ["SGD", "3", "72.00 ± 4.97", "20"],
        ["C-Flat", "3 of 4", "74.00 ± 7.45", "80"],
        ["C-Flat − SGD", "3", "+2.00 ± 2.48 n.d.", "+60"],
    ]
    _, row = csv_rows(to_text(table, "csv"))
    assert float(row["last_accuracy_difference_low"]) == pytest.approx(-0.484, abs=1e-3)
    assert (row["runs"], row["finished"]) == ("4", "3")
    assert all("This biases" in to_text(table, format) for format in ("md", "tex"))


def test_names_stay_text_in_every_format():
    table = TextTable(["Group", "n"], [[AWKWARD + "\n", "1"]])
    assert csv_rows(to_text(table, "csv"))[0]["Group"] == f"'{AWKWARD}\n"
    tokens = MarkdownIt().enable("table").parse(to_text(table, "md"))
    (text,) = [token for token in tokens if token.type == "inline"][2].children
    assert (text.type, text.content) == ("text", AWKWARD)
    assert (
        r"=1+1 {*}{*}a{*}{*} \textless{}b\textgreater{} \$\textbackslash{}x\$ !{[}{]}(x) 100\%\_ "
        r"a\textbar{}b {[}c{]} -{}- & 1 \\"
    ) in to_text(table, "tex")


def test_latex_needs_no_unicode_engine():
    groups = group_runs(rho_by_lambda())
    text = to_text(comparison_table(groups, ["forgetting", "lambda_max"], groups[0]), "tex")
    assert text.isascii()


@pytest.mark.parametrize(("others", "noted"), [(4, False), (5, True)])
def test_many_intervals_get_a_note(others, noted):
    runs = [r for n in range(others + 1) for r in seeds(70, 70 + n, keys={"method.memory": n})]
    groups = group_runs(runs)
    notes = comparison_table(groups, ["last_accuracy"], groups[0]).notes
    assert ("multiple comparisons" in " ".join(notes)) == noted


def test_curves_end_at_the_tables_accuracy_and_count_passes(runs):
    figure = build_figure("compare-curves", runs, options={"within_tasks": True})
    by_task, _, _, by_passes = marks(figure, "accuracy")
    assert (by_task.x.tolist(), by_task.y.tolist()) == ([0.5, 1, 1.5, 2], [50, 90, 50, 72])
    assert by_passes.x.tolist() == [20, 40, 60, 80]
    band = next(mark for mark in figure.panels[0].marks if isinstance(mark, Band))
    assert band.high[-1] == pytest.approx(72 + 4.303 * 2 / 3**0.5, abs=1e-3)
    held = build_figure("compare-curves", runs, options={"split": "validation"})
    assert marks(held, "accuracy")[1].y.tolist() == [50, 50]


def test_a_group_has_one_colour_in_every_figure(runs):
    runs = [scored_run(step="sam", status="queued"), *runs]
    legends = [build_figure(name, runs).legend() for name in FIGURES[:4]]
    assert len({legend["C-Flat"].colour for legend in legends}) == 1
    assert not set(FIGURES) & set(live_figure_names(runs))


def test_differences_and_flatness_draw_the_seeds(runs):
    figure = build_figure("compare-differences", runs, options={"baseline": 2})
    assert marks(figure, "last_accuracy_seed_difference")[0].y.tolist() == [-1, -2, -3]
    (mean,) = marks(figure, "last_accuracy_difference")
    assert mean.details["verdict"] == "no detectable difference"
    points = marks(build_figure("compare-flatness", runs), "last_accuracy")[1]
    assert (points.x.tolist(), points.y.tolist()) == ([25, 20, 15], [71, 74, 77])


def test_two_keys_make_a_heat_map_of_validation_scores():
    figure = build_figure("sweep", rho_by_lambda())
    rows = csv_rows(render(figure, "csv").decode())
    best = max(rows, key=lambda row: float(row["value"]))
    assert (len(rows), best["step.rho"], best["step.lam"], best["value"]) == (6, "0.1", "0.5", "71")
    winner = figure.legend()["Winner"]
    assert (round(winner.x[0]), round(winner.y[0])) == (1, 1)
    assert "validation" in marks(figure, "average_accuracy")[0].scale.label
    assert "Outside the grid: SGD 59.00." in figure.notes


def test_lines_are_logarithmic_and_never_win_on_test_data():
    runs = rho_by_lambda()
    figure = build_figure("sweep", runs, options={"y": "none", "split": "test"})
    assert figure.panels[0].x.log
    assert list(figure.legend()) == ["C-Flat, λ 0.1", "C-Flat, λ 0.5", "SGD", "Winner"]
    assert figure.legend()["Winner"].x.tolist() == [0.1]
    unvalidated = build_figure("sweep", rho_by_lambda(validated=False))
    assert not any(isinstance(mark, Points) for mark in unvalidated.panels[0].marks)
    with pytest.raises(UserError, match=r"Did you mean 'step\.rho'"):
        build_figure("sweep", runs, options={"x": "step.rh"})


@pytest.mark.parametrize("name", FIGURES)
def test_every_figure_renders_or_says_what_it_lacks(name, runs):
    assert render(build_figure(name, runs), "svg").count(b"<path") > 5
    with pytest.raises(UserError):
        build_figure(name, [scored_run(status="queued")])


def test_the_command_takes_a_sweep_and_needs_no_torch(runs, tmp_path):
    sweep = save_sweep("A sweep", [run.id for run in runs], {})
    script = "import sys; from labcore.cli.app import app\n"
    script += "app(standalone_mode=False); assert 'torch' not in sys.modules"
    arguments = ["compare", sweep.id, "--split", "validation", "--json", "-o", tmp_path / "t.tex"]
    result = json.loads(subprocess.check_output([sys.executable, "-c", script, *arguments]))
    assert result["groups"][1]["last_accuracy_difference"] == -10
    assert r"\toprule" in (tmp_path / "t.tex").read_text("utf-8")
    with pytest.raises(UserError, match="no validation data"):
        compare([scored_run().id], split="validation")
    with pytest.raises(UserError, match=r"End it with \.csv"):
        compare([sweep.id], output=tmp_path / "table.pdf")


def test_the_page_opens_on_the_newest_sweep(runs, monkeypatch):
    monkeypatch.setattr("labcore.ui.widgets.figures.chart", lambda *_, **__: None)
    save_sweep("Old", [runs[0].id], {})
    save_sweep(AWKWARD, [run.id for run in runs], {})
    page = open_page("compare")
    assert page.dataframe[0].value["Group"].tolist() == ["SGD", "C-Flat", "C-Flat − SGD"]
    assert any("C\\-Flat ends 10\\.00 points below SGD" in text.value for text in page.markdown)
    assert not page.error
    chosen = [run.id for run in runs[2:]]
    page = open_page("compare", run=chosen, split="validation", baseline="C-Flat")
    assert page.dataframe[0].value.iloc[2].tolist()[1:4] == ["SGD − C-Flat", "1", "+10.00"]
    assert "different seeds" in page.warning[0].value


@pytest.mark.parametrize(
    ("scores", "sentence"),
    [
        ([71, 74, 77], "2.00 points above SGD in test accuracy, which over 3 paired seeds is no"),
        ([65, 67, 68.7], "5.10 points below SGD in test accuracy, and its 95% interval over 3"),
        ([70], "level with SGD in test accuracy, but on one seed that may be chance."),
    ],
)
def test_the_curves_lead_with_a_sentence(scores, sentence):
    figure = build_figure("compare-curves", [*seeds(70, 72, 74), *seeds(*scores, step="cflat")])
    assert figure.finding.startswith(f"C-Flat ends {sentence}")


def test_the_other_figures_lead_with_a_sentence(runs):
    assert [build_figure(name, runs).finding for name in FIGURES[1:]] == [
        "The interval excludes 0 for 2 of these 5 differences.",
        "Mean λmax runs from 20.00 (C-Flat) to 35.00 (SGD).",
        "Gradient passes run from 20 (SGD) to 80 (C-Flat).",
        "Winner: SGD (validation average accuracy 60.00%).",
    ]


def test_a_printed_figure_names_its_baseline_and_seeds(runs):
    assert "The baseline is SGD." in build_figure("compare-differences", runs).notes[0]
    assert "Means of 2 seeds." in build_figure("sweep", rho_by_lambda()).notes


def test_a_bars_number_is_not_padded_with_false_zeros():
    texts = [value_text(value) for value in (12_730, 269_322, 1160.4, 580, 1.314, 11_173_962)]
    assert texts == ["12730", "269322", "1160", "580", "1.31", "1.12e7"]


def test_a_difference_that_never_varies_is_said_once():
    sgd, sam = group_runs([*seeds(70, 72), *seeds(80, 85, step="sam")])
    said = verdict(sam, sgd, METRICS["gradient_passes"], "test")
    assert said == "Gradient passes, SAM against SGD: higher (+60 in each of 2 paired seeds)."
