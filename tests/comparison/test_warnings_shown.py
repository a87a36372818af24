"""A run's warnings go wherever its scores go, and not learning wins nothing."""

import json

import pytest
from app_pages import open_page
from scored_runs import add_curvature, seeds
from typer.testing import CliRunner

from labcore.cli.app import app
from labcore.comparison.differences import verdict
from labcore.comparison.groups import group_runs
from labcore.comparison.metrics import METRICS
from labcore.comparison.sweeps import choose_winner
from labcore.figures.build import build_figure
from labcore.sharing.report import report_html
from labcore.store.derived.health import Advice, Vitals, find_warnings
from labcore.store.schema.run import Results, Status
from labcore.store.studies import save_sweep

(EXPLODED,) = find_warnings(Results(), [], Vitals(2.0, 1e14), Advice())
(STUCK_GATE,) = find_warnings(Results(), [], Vitals(gated_steps=9), Advice(gate="A"))


def sgd_and_sam(warning):
    """SAM forgets 10 points less, and its second seed has the warning."""
    runs = [*seeds(70, 72, validation=60.0), *seeds(80, 82, step="sam", validation=70.0)]
    runs[3].set_state(Status.FINISHED, results=runs[3].state().results.replace(warnings=[warning]))
    return runs


def test_every_comparison_quotes_the_warning():
    runs = sgd_and_sam(EXPLODED)
    sweep = save_sweep("Steps", [run.id for run in runs], {})
    quoted = f"SAM, seed 1 (1 of 2 seeds have warnings): {EXPLODED}"
    for name in ("compare", "sweeps"):
        page = open_page(name)
        assert quoted in " ".join(each.value for each in page.markdown).replace("\\", "")
        assert "SAM (warning)" in page.dataframe[-1].value["Group"].tolist()
    assert build_figure("compare-curves", runs).cautions == (quoted,)
    assert quoted in report_html(runs, "", sweep)
    assert f"Caution: {quoted}" in CliRunner().invoke(app, ["compare", sweep.id]).stdout
    told = json.loads(CliRunner().invoke(app, ["compare", sweep.id, "--json"]).stdout)
    assert [group["runs_with_warnings"] for group in told["groups"]] == [0, 1]
    assert EXPLODED in report_html(runs[3:], "") and EXPLODED not in report_html(runs[:3], "")


def test_the_runs_page_marks_the_run():
    runs = sgd_and_sam(EXPLODED)
    table = open_page("runs").dataframe[0].value
    assert table["Id"][table["Status"] == "finished ⚠"].tolist() == [runs[3].id]


@pytest.mark.parametrize(
    ("warning", "judged", "winner"), [(EXPLODED, "not judged", "SGD"), (STUCK_GATE, "lower", "SAM")]
)
def test_a_wrecked_run_does_not_forget_less_but_a_stuck_gate_may(warning, judged, winner):
    sgd, sam = groups = group_runs(sgd_and_sam(warning))
    assert f": {judged} (−10.00" in verdict(sam, sgd, METRICS["forgetting"], "test")
    assert choose_winner(groups, "forgetting").winner.label == winner
    assert choose_winner(groups, "last_accuracy").winner is sam


def test_the_flattest_is_not_named_before_all_are_measured():
    runs = sgd_and_sam(STUCK_GATE)
    for run, top in zip(runs, (30.0, 30.0, 20.0), strict=False):
        add_curvature(run, top)
    assert choose_winner(group_runs(runs), "lambda_max").winner is None
    add_curvature(runs[3], 20.0)
    assert choose_winner(group_runs(runs), "lambda_max").winner.label == "SAM"
