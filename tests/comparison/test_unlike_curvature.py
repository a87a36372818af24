"""Curvature over different parameters is not ranked."""

from made_up_runs import MEASURED_ON
from scored_runs import add_curvature, scored_run
from test_finding import FLAT, SHARP, run_of

from labcore.comparison.cautions import curvature_cautions
from labcore.comparison.finding import finding
from labcore.comparison.groups import group_runs


def test_live_names_no_flattest_run(monkeypatch):
    sharp = run_of("A", *SHARP)
    monkeypatch.setitem(MEASURED_ON, "parameters", 4000)
    said = finding([sharp, run_of("B", *FLAT)])
    assert said == "After task 2, accuracy runs from 75.0% (A) to 85.0% (B)."


def test_a_comparison_has_a_caution(monkeypatch):
    runs = [add_curvature(scored_run(step=step), 30.0) for step in ("plain", "sam")]
    assert curvature_cautions(group_runs(runs)) == []
    monkeypatch.setitem(MEASURED_ON, "parameters", 4000)
    wider = add_curvature(scored_run(step="cflat"), 3.0)
    (caution,) = curvature_cautions(group_runs([runs[0], wider]))
    assert caution.endswith("parameters: 1,000 (SGD) / 4,000 (C-Flat).")
