"""Every release must read these stores. Never write one again: a new format gets its own.

`store-N.json` holds what the release that wrote `store-N` computed. The tolerances allow for
another processor's rounding.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from pytest import approx

import labcore
from labcore.analysis.measure import key_of, make_request, measure
from labcore.config.experiment import parse_experiment
from labcore.data.dataset import load_dataset
from labcore.errors import UserError
from labcore.figures.build import build_figure, figures_of, live_figure_names
from labcore.figures.export.files import render
from labcore.jobs.sweeps import matching_runs
from labcore.models.serialization import weights_sha256
from labcore.models.snapshots import TaskSnapshots
from labcore.sharing.importing import import_archive
from labcore.sharing.packing import write_archive
from labcore.store.path_files import PathFiles
from labcore.store.runs import read_each, stored_run
from labcore.store.schema.base import FORMAT
from labcore.store.schema.events import Note
from labcore.store.studies import stored_sweep, stored_sweeps

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request):
    return FIXTURES / f"store-{request.param}"


@pytest.fixture
def recorded(stored):
    return json.loads(stored.with_suffix(".json").read_text())


@pytest.fixture
def runs(stored, private_store):
    shutil.copytree(stored, private_store)
    found, problems = read_each(lambda run: run)
    assert problems == {}
    return {run.name: run for run in found.values()}


def losses(run):
    return run.history().series("loss")[1].tolist()


def test_it_opens_and_shows(runs, recorded, flatlab):
    assert set(runs) == {name for name, value in recorded.items() if isinstance(value, dict)}
    for name, run in runs.items():
        shown = flatlab("show", run.id, "--json")
        assert {key: shown[key] for key in recorded[name]} == recorded[name]
        assert run.id in flatlab("show", run.id)
    assert runs["fork"].fork.parent == runs["finished"].id
    (sweep,) = stored_sweeps()
    assert [run.name for run in sweep.runs()] == ["finished", "paused"]
    opened = labcore.open_run(runs["finished"].id)
    assert weights_sha256(opened.model()) == recorded["finished"]["weights_sha256"]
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


def test_it_resumes(runs, recorded, flatlab):
    assert flatlab("resume", runs["paused"].id, "--json")["status"] == "finished"
    assert losses(runs["paused"]) == approx(recorded["losses_when_resumed"], rel=1e-3)
    assert runs["paused"].history().events(Note) == []  # so it went on from the pause
    assert stored_run(runs["paused"].id).manifest.format == FORMAT
    matrix = runs["paused"].state().results.accuracy_matrix
    assert (matrix[:1], len(matrix)) == (recorded["paused"]["accuracy_matrix"], 3)


def test_it_forks(runs):
    again = labcore.open_run(runs["finished"].id).fork(2, {"optimizer.lr": 0.02})
    stored = labcore.open_run(runs["fork"].id)
    torch.testing.assert_close(
        again.model().state_dict(), stored.model().state_dict(), rtol=1e-3, atol=1e-4
    )
    for key in ("accuracy_matrix", "forgetting", "forward_transfer", "min_accuracy"):
        assert again.summary()[key] == stored.summary()[key]


def test_its_runs_count_for_their_sweep(runs):
    own = [runs["finished"], runs["paused"]]
    found = matching_runs([parse_experiment(run.config) for run in own])
    assert [run.id for run in found] == [run.id for run in own]


def test_it_is_packed_and_imported(runs, recorded, tmp_path, monkeypatch):
    write_archive(list(runs.values()), tmp_path / "all.zip", *stored_sweeps())
    monkeypatch.setenv("FLATLAB_HOME", str(tmp_path / "another"))
    imported = import_archive(tmp_path / "all.zip")
    assert len(imported.added) == len(runs)
    for run in imported.added:
        assert {key: run.summary()[key] for key in recorded[run.name]} == recorded[run.name]
    assert not [note for note in imported.notes if "Left out" in note]


@pytest.mark.parametrize("stored", [2], indirect=True)
def test_its_rounded_snapshot_and_saved_epoch_are_read(runs):
    run = runs["wide"]
    (file,) = PathFiles(run).files()
    assert file.rounded
    weights = TaskSnapshots(run, 1).read(file)  # None unless its checksum holds
    after_epoch = labcore.open_run(run.id).model(1, epoch=1)
    assert weights_sha256(after_epoch) == run.checkpoints.header("epoch-0001-000001").weights_sha256
    torch.testing.assert_close(weights, after_epoch.state_dict(), rtol=0, atol=0.1)


def test_it_is_analysed(runs, recorded):
    run = runs["finished"]

    def eigenvalues(**options):
        *_, record = measure(run, "hessian", make_request(run, "hessian", {"top": 2, **options}))
        return record.result.eigenvalues

    assert run.analyses.latest("hessian").result.eigenvalues == recorded["stored_eigenvalues"]
    assert run.analyses.read(key_of(run, "hessian", make_request(run, "hessian", {"top": 2})))
    shutil.rmtree(run.path / "analysis")
    assert eigenvalues() == approx(recorded["stored_eigenvalues"], rel=1e-3)
    thinned = recorded["eigenvalues_on_memory_after_task_1"]
    assert eigenvalues(task=1, split="memory") == approx(thinned, rel=1e-3)


@pytest.mark.parametrize("stored", [FORMAT], indirect=True)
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
