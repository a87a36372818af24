"""Every metric that is read from an analysis, from the request to the table."""

import json
from types import SimpleNamespace

import pytest
import tiny
from typer.testing import CliRunner

import labcore
from labcore.analysis.measure import make_request
from labcore.cli.app import app
from labcore.comparison.analysed import READINGS
from labcore.comparison.metrics import missing_analyses, value_of

# These change how much is reported, or what is beside the number that is read.
HARMLESS = {
    "hessian": {"top", "lowest", "lowest_products"},
    "adaptive": {"ascent_steps"},
    "interpolation": {"points", "samples", "split"},
    "forgetting": {"top"},
    "features": {"layers", "split"},
}


def test_a_record_is_comparable_only_with_every_key_that_matters():
    run = tiny.train()
    for reading in READINGS.values():
        source = reading.source
        keys = make_request(run, *source.wanted(2)).to_table().keys()
        assert keys - {"task", *source.fixed} <= HARMLESS.get(source.kind, set())


def test_a_comparison_measures_the_columns_that_it_is_asked_for():
    run = tiny.train({"model.hidden": [4]})
    columns = [word for key in READINGS for word in ("-m", key)]
    answer = CliRunner().invoke(app, ["compare", run.id, *columns, "--json"])
    (row,) = json.loads(answer.stdout)["groups"]
    assert None not in [row[key] for key in READINGS] and not missing_analyses(run, READINGS)
    measure = labcore.open_run(run.id).measure
    first, second = (measure("hessian", task=task).eigenvalues[0] for task in (1, 2))
    assert row["lambda_max_before"] == pytest.approx((first * second) ** 0.5, rel=1e-3)
    assert row["lambda_max"] == pytest.approx(measure("hessian").eigenvalues[0])
    assert row["adaptive_trace"] == pytest.approx(measure("hessian", adaptive=True).trace)
    overlaps = measure("overlap").overlaps
    assert row["overlap"] == pytest.approx((overlaps[0][1] + overlaps[0][2] + overlaps[1][2]) / 3)
    assert row["probe_accuracy"] == pytest.approx(measure("features").joint_probe)
    assert value_of(run, "probe_accuracy", "validation") is None


def test_a_sharpness_estimate_below_zero_still_counts():
    records = [SimpleNamespace(result=SimpleNamespace(average=[rise])) for rise in (5.0, -1.0)]
    assert READINGS["adaptive_sharpness_before"].value(records) == 2.0


def test_a_run_of_one_task_has_no_switch_to_measure():
    run = tiny.train({"data.tasks": 1})
    keys = ["lambda_max_before", "move_length", "forgetting_bound"]
    assert not missing_analyses(run, keys)
    assert [value_of(run, key) for key in keys] == [None] * 3
