"""Every release must read this store. Never write it again: a new format gets a store of its own.

`store-1.json` holds what the release that wrote it computed. The tolerances allow for another
processor's rounding.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from pytest import approx

import labcore
from labcore.analysis.measure import key_of, make_request, measure
from labcore.data.dataset import load_dataset
from labcore.errors import UserError
from labcore.figures.build import build_figure, figures_of, live_figure_names
from labcore.figures.export.files import render
from labcore.models.serialization import weights_sha256
from labcore.store.runs import read_each
from labcore.store.schema.events import Note
from labcore.store.studies import stored_sweep, stored_sweeps

FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORDED = json.loads((FIXTURES / "store-1.json").read_text())


@pytest.fixture
def runs(private_store):
    shutil.copytree(FIXTURES / "store-1", private_store)
    found, problems = read_each(lambda run: run)
    assert problems == {}
    return {run.name: run for run in found.values()}


def losses(run):
    return run.history().series("loss")[1].tolist()


def test_it_opens_and_shows(runs, flatlab):
    assert set(runs) == {"finished", "paused", "fork"}
    for name, run in runs.items():
        shown = flatlab("show", run.id, "--json")
        assert {key: shown[key] for key in RECORDED[name]} == RECORDED[name]
        assert run.id in flatlab("show", run.id)
    assert runs["fork"].fork.parent == runs["finished"].id
    (sweep,) = stored_sweeps()
    assert [run.name for run in sweep.runs()] == ["finished", "paused"]
    opened = labcore.open_run(runs["finished"].id)
    assert weights_sha256(opened.model()) == RECORDED["finished"]["weights_sha256"]
    first, last = (sum(map(torch.numel, opened.model(task).parameters())) for task in (1, 3))
    assert last > 2 * first


def test_it_is_drawn(runs):
    names = live_figure_names(list(runs.values()))
    assert "loss" in names
    for name in names:
        assert build_figure(name, list(runs.values()))
    for entry in (*figures_of("hessian"), *figures_of("surface")):
        assert build_figure(entry.name, [runs["finished"]])
    assert b"<svg" in render(build_figure("loss", list(runs.values())), "svg")


def test_it_resumes(runs, flatlab):
    assert flatlab("resume", runs["paused"].id, "--json")["status"] == "finished"
    assert losses(runs["paused"]) == approx(RECORDED["losses_when_resumed"], rel=1e-3)
    assert runs["paused"].history().events(Note) == []  # so it went on from the pause


def test_it_forks(runs):
    again = labcore.open_run(runs["finished"].id).fork(2, {"optimizer.lr": 0.02})
    stored = labcore.open_run(runs["fork"].id)
    torch.testing.assert_close(
        again.model().state_dict(), stored.model().state_dict(), rtol=1e-3, atol=1e-4
    )


def test_it_is_analysed(runs):
    run = runs["finished"]

    def eigenvalues(**options):
        *_, record = measure(run, "hessian", make_request(run, "hessian", {"top": 2, **options}))
        return record.result.eigenvalues

    assert run.analyses.latest("hessian").result.eigenvalues == RECORDED["stored_eigenvalues"]
    assert run.analyses.read(key_of(run, "hessian", make_request(run, "hessian", {"top": 2})))
    shutil.rmtree(run.path / "analysis")
    assert eigenvalues() == approx(RECORDED["stored_eigenvalues"], rel=1e-3)
    thinned = RECORDED["eigenvalues_on_memory_after_task_1"]
    assert eigenvalues(task=1, split="memory") == approx(thinned, rel=1e-3)


def test_a_newer_format_of_anything_is_refused_by_name(runs, private_store, flatlab):
    (sweep,) = stored_sweeps()
    for path in [*private_store.glob("*/*/manifest.json"), *private_store.glob("studies/*")]:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    assert "format 3, and this Flatlab reads formats 1 to 2" in flatlab(
        "show", runs["fork"].id, code=2
    )
    with pytest.raises(UserError, match="format 3"):
        stored_sweep(sweep.id)
    with pytest.raises(UserError, match="format 3"):
        load_dataset("blobs")
