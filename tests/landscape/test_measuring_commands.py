"""What `measure`, `hessian`, `surface` and `export` choose and print."""

import json

import pytest
import tiny

from labcore.analysis.measure import make_request, measure
from labcore.cli.analyses import hessian, measure_any, surface
from labcore.cli.sharing import export
from labcore.errors import UserError
from labcore.figures.build import build_figure


def test_export_draws_the_newest_plane_that_fits_and_names_it(tmp_path, capsys):
    both, one = tiny.train(), tiny.train({"seed": 1})
    for run, plane in ((one, "random"), (both, "random"), (both, "line")):
        surface(run.id, plane=plane, points=3)

    def written(runs, *options):
        capsys.readouterr()
        export("surface", [run.id for run in runs], tmp_path / "a.csv", list(options))
        return capsys.readouterr().out

    assert "'interpolation'" in written([both])
    assert "'surface'" in written([both, one])
    assert "'surface'" in written([both], "layout=overlay")


def test_results_and_notes_are_printed(capsys):
    run = tiny.train({"model.hidden": [4]})
    flags = {"layers": True, "sharpness": True, "forgetting": True, "density": True}
    hessian(run.id, top=1, assignments=["radii=1", "probes=2"], **flags)
    surface(run.id, plane="line", points=3)
    printed = capsys.readouterr().out
    for figure in ("layers", "sharpness", "forgetting", "spectrum", "interpolation"):
        assert all(note in printed for note in build_figure(figure, [run]).notes)
    layers, sharp, forgot = (run.analyses.latest(kind).result for kind in list(flags)[:3])
    for value in (layers.eigenvalues[0], sharp.r1[0], forgot.tasks[1].rise, forgot.tasks[1].bound):
        assert f" {value:.4g} " in printed
    with pytest.raises(UserError, match="The plane 'tasks' does not take --on-task"):
        surface(run.id, plane="tasks", on_task=1)


def test_the_memory_is_that_of_the_latest_checkpoint_in_the_view():
    run = tiny.train({"method.name": "er"})

    def result(kind, **options):
        request = make_request(run, kind, {"split": "memory", "points": 3, **options})
        return list(measure(run, kind, request))[-1].result

    forwards = result("interpolation", task=3, from_task=1).losses
    assert result("interpolation", task=1, from_task=3).losses == pytest.approx(forwards[::-1])
    assert result("tasks", task=1, through=[1, 2, 3]) == result("tasks", task=3)


def test_measure_prints_an_analysis_that_has_no_table_of_its_own(capsys):
    run = tiny.train()
    measure_any(run.id, "interpolation", task=2, samples=24, assignments=["points=3"])
    printed, record = capsys.readouterr().out, run.analyses.latest("interpolation")
    rows = [line.split() for line in printed.splitlines()]
    assert ["losses", *(f"{loss:.4g}" for loss in record.result.losses)] in rows
    assert ["barrier", *(f"{task.barrier:.4g}" for task in record.result.tasks)] in rows
    assert all(remark in printed for remark in build_figure("interpolation", [run]).remarks)
    measure_any(run.id, "interpolation", 2, samples=24, assignments=["points=3"], as_json=True)
    assert json.loads(capsys.readouterr().out)["losses"] == record.result.losses
    with pytest.raises(UserError, match="'forgetting' does not take --epoch"):
        measure_any(run.id, "forgetting", epoch=1)
    with pytest.raises(UserError, match="Did you mean 'hessian'"):
        measure_any(run.id, "hesian")


def test_adaptive_is_labelled_and_never_silently_plain(capsys):
    run = tiny.train({"model.hidden": [4]})
    for flag in ("density", "layers", "forgetting", "cross_check"):
        with pytest.raises(UserError, match="cannot be measured with --adaptive"):
            hessian(run.id, adaptive=True, **{flag: True})
    assert run.analyses.latest("hessian") is None
    hessian(run.id, top=1, adaptive=True, sharpness=True, assignments=["radii=1", "draws=2"])
    printed = capsys.readouterr().out
    assert "Eigenvalue of DHD" in printed and "Fisher trace –" not in printed
    assert f"{run.analyses.latest('adaptive').result.worst[0]:.4g}" in printed
    assert run.analyses.latest("hessian").result.adaptive and not run.analyses.latest("sharpness")
