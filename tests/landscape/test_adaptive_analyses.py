"""The adaptive analyses of a trained run, and their figures."""

import pytest
import tiny

import labcore
from labcore.errors import UserError
from labcore.figures.build import build_figure


@pytest.fixture
def folder():
    return tiny.train({"model.hidden": [4]})


def test_the_curvature_of_dhd_is_kept_apart_and_says_so(folder):
    run = labcore.open_run(folder.id)
    plain, adaptive = (run.measure("hessian", top=1, adaptive=each) for each in (False, True))
    assert adaptive["adaptive"] and "adaptive" not in plain
    assert adaptive["eigenvalues"][0] != pytest.approx(plain["eigenvalues"][0], rel=0.1)
    assert run.measure("sharpness", radii=1)["lambda_max"] == plain["eigenvalues"][0]
    records = sorted(folder.analyses.records("hessian"), key=lambda record: record.time)
    assert ["adaptive" in record.request for record in records] == [False, True]
    for record in records:
        figure = build_figure("eigenvalues", [folder], [record])
        texts = figure.finding, figure.panels[0].y.label, record.measured_on.text
        assert {"DHD" in text for text in texts} == {record.result.adaptive}
    with pytest.raises(UserError, match="cannot share an axis"):
        build_figure("eigenvalues", [folder] * 2, records)
    with pytest.raises(UserError, match="PyHessian cannot measure DHD"):
        run.measure("hessian", adaptive=True, engine="pyhessian")


def test_runs_that_share_the_plain_curvature_are_drawn_with_it(folder):
    other = tiny.train({"model.hidden": [4], "seed": 1})
    labcore.open_run(other.id).measure("hessian", top=2)
    for adaptive in (False, True):
        labcore.open_run(folder.id).measure("hessian", top=1, adaptive=adaptive)
    assert "DHD" not in build_figure("eigenvalues", [folder, other]).finding


def test_adaptive_sharpness_grows_with_the_radius_and_is_drawn(folder):
    run = labcore.open_run(folder.id)
    found = run.measure("adaptive", radius=0.04, radii=3, draws=2)
    assert found["rho"] == [0.01, 0.02, 0.04]
    assert 0 < found["worst"][0] < found["worst"][1] < found["worst"][2]
    figure = build_figure("adaptive", [folder])
    assert [panel.marks[0].y.tolist() for panel in figure.panels] == [
        found["average"],
        found["worst"],
    ]
    assert "ρ = 0.02" in figure.finding and f"{found['worst'][1]:.3g}" in figure.finding
    assert run.measure("adaptive", radius=0.02, radii=1, draws=2)["worst"] == found["worst"][1:2]


def test_normalised_logits_are_named_and_need_three_classes(folder):
    run = labcore.open_run(folder.id)
    found = run.measure("adaptive", radii=1, draws=2, normalised=True)
    assert "divided by their norm" in found.measured_on.text
    with pytest.raises(UserError, match="at least three classes"):
        run.measure("adaptive", task=1, normalised=True)
