import io
import json
import re
import subprocess
import sys
import zipfile

import pytest
import tiny
import tomli_w
from made_up_runs import made_up_run
from zips import ODD, files_in, folder_files, packed, zipped

from labcore.analysis.measure import make_request, measure
from labcore.errors import UserError
from labcore.figures.export.request import ExportRequest
from labcore.jobs.queue import pending_jobs
from labcore.jobs.runs import train_here
from labcore.sharing.bundle import bundle
from labcore.sharing.importing import import_archive
from labcore.sharing.packing import write_archive
from labcore.sharing.report import report_html
from labcore.store.run import RunFolder
from labcore.store.runs import run_ids, stored_run
from labcore.store.schema.events import Note, Unreadable
from labcore.store.schema.run import Status
from labcore.store.studies import find_runs, find_sweep, save_sweep, sweep_ids


@pytest.fixture
def other_lab(tmp_path, monkeypatch):
    return lambda name="other": monkeypatch.setenv("FLATLAB_HOME", str(tmp_path / name))


def hessian(run):
    *_, record = measure(run, "hessian", make_request(run, "hessian", {"samples": 24, "top": 2}))
    return record.result.eigenvalues, record.result.trace


def test_a_run_resumes_and_measures_alike_in_another_lab(other_lab, monkeypatch):
    run = tiny.new_run({"step.name": "cflat++", "probe.enabled": True})
    tiny.train_until(run, 8, monkeypatch)
    run.rename(ODD)
    file = packed([run])
    train_here(run)
    other_lab()
    (copy,) = import_archive(file).added
    assert (copy.id, copy.name, copy.status) == (run.id, ODD, Status.PAUSED)
    train_here(copy)
    assert tiny.weights_hash(copy) == tiny.weights_hash(run) is not None
    assert hessian(copy) == hessian(run)
    assert import_archive(file).added == []


@pytest.mark.parametrize("path", ["/mnt/ann/data/x.npy", "/a/x"])
def test_notes_lose_their_paths_and_the_run_still_resumes(path, other_lab, monkeypatch):
    run = tiny.new_run()
    with monkeypatch.context() as patch:
        notes = [f"Cannot read '{path}' or {run.path}/y, so it is left out. ü", f"See {path} now."]
        patch.setattr("labcore.training.runner.device_notes", lambda _: notes)
        tiny.train_until(run, 8, monkeypatch)
    file, figure = packed([run]), bundle(ExportRequest("loss", [run]))
    for content in (*files_in(file).values(), *files_in(io.BytesIO(figure)).values()):
        assert (
            re.search(f"[ ']{path}".encode(), content) is None
            and str(run.path).encode() not in content
        )
    assert import_archive(file).present[0].id == run.id
    other_lab()
    (copy,) = import_archive(file).added
    for each in (run, copy):
        train_here(each)
    assert copy.history().events(Note)[0].text.startswith("Cannot read '…/x")
    assert tiny.all_series(copy) == tiny.all_series(run) and not copy.history().events(Unreadable)


def test_nothing_local_leaves_the_lab(tmp_path, private_store):
    run = tiny.train()
    source = str(tmp_path / "my models" / "vit")
    config = {**run.config, "model": {"name": "pretrained", "source": source}}
    (run.path / "config.toml").write_text(tomli_w.dumps(config))
    header, tensors = run.checkpoints.read("task-0001")
    run.checkpoints.put("task-0001", header.replace(spec={"model": config["model"]}), tensors)
    run.set_state(
        Status.FAILED, f"Cannot read {run.path}/x, '/mnt/ann/x.npy' or C:\\Users\\ann\\y."
    )
    run.rename(f"source {source}"[:120])
    for name in ("error.txt", "pause", "notes.txt", "checkpoints/.task-0004.json.ab.tmp"):
        (run.path / name).write_text(str(tmp_path))
    run = stored_run(run.id)
    files = files_in(packed([run]))
    assert not [n for n in files if n.endswith((".txt", ".tmp", ".lock", "pause"))]
    assert b'source = "./vit"' in files[f"runs/{run.id}/config.toml"]
    for content in (*files.values(), report_html([run], run.name).encode()):
        for private in (str(tmp_path), "/mnt/ann", "Users\\ann", "Users\\\\ann"):
            assert private.encode() not in content
    assert import_archive(packed([run])).added == []


def test_a_run_that_trains_is_not_packed(tmp_path, monkeypatch):
    run, target = tiny.new_run(), tmp_path / "out" / "a.zip"
    target.parent.mkdir()
    target.write_text("kept")
    with run.claim():
        run.set_state(Status.RUNNING)
        with pytest.raises(UserError, match="Pause it"):
            write_archive([run], target)
    monkeypatch.setattr("labcore.sharing.packing._add", lambda *_: run.set_state(Status.PAUSED))
    with pytest.raises(UserError, match="Pause it"):
        write_archive([run], target)
    assert [path.read_text() for path in target.parent.iterdir()] == ["kept"]


@pytest.mark.parametrize("status", [Status.QUEUED, Status.RUNNING])
def test_nothing_imported_starts(status, other_lab):
    run = tiny.new_run()
    run.set_state(status)
    file = packed([run])
    other_lab()
    assert import_archive(file).added[0].stored_status is Status.INTERRUPTED
    assert pending_jobs() == []


def test_a_sweep_arrives_once_and_displaces_no_run(other_lab):
    runs = [tiny.train({"seed": seed}) for seed in (0, 1)]
    sweep = save_sweep(ODD, [run.id for run in runs], {"select": "forgetting"})
    assert [run.id for run in find_runs([sweep.id, runs[0].id])] == list(sweep.run_ids)
    assert (find_sweep([sweep.id]), find_sweep([runs[0].id])) == (sweep, None)
    file = packed(runs, sweep)
    assert import_archive(file).sweep == sweep
    other_lab()
    own = tiny.new_run({"seed": 7})
    own = RunFolder(own.path.rename(own.path.with_name(runs[0].id)))
    before = folder_files(own)
    first, second = import_archive(file), import_archive(file)
    assert folder_files(own) == before
    assert [run.config["seed"] for run in first.sweep.runs()] == [0, 1]
    assert (first.sweep.name, first.sweep.options) == (ODD, sweep.options)
    assert (second.added, second.sweep, sweep_ids()) == ([], first.sweep, [sweep.id])
    assert len(run_ids()) == 3


def test_checkpoints_may_stay_behind_and_follow_later(other_lab):
    run = tiny.train()
    hessian(run)
    light, whole = packed([run], checkpoints=False), packed([run])
    assert not [name for name in files_in(light) if name.endswith(".safetensors")]
    other_lab()
    imported = import_archive(light)
    assert "without checkpoints" in imported.notes[-1]
    assert "<h2>Analyses</h2>" in report_html(imported.added, "")
    assert import_archive(whole).added[0].checkpoints.tasks() == [1, 2, 3]


@pytest.mark.parametrize("top", ["", "my run (2)/", "Desktop/{id}/"])
def test_a_folder_zipped_by_hand(top, other_lab, tmp_path):
    run = tiny.train()
    top = top.format(id=run.id)
    extra = {f"__MACOSX/{top}._state.json": "", f"{top}.DS_Store": "", f"{top}plugin.py": "1/0"}
    file = zipped(folder_files(run, top) | extra)
    assert import_archive(file).added == []
    other_lab()
    imported = import_archive(file)
    (copy,) = imported.added
    assert (copy.id == run.id) == (run.id in top)
    assert folder_files(copy).keys() == folder_files(run).keys() - {"trainer.lock"}
    assert imported.notes[-1] == f"Left out, as no part of a run: {top}plugin.py."
    assert import_archive(file).added == []


def test_what_the_lab_lacks_is_said(other_lab, tmp_path):
    run = tiny.train()
    config = run.config | {"method": {"name": "theirs"}}
    config["data"]["name"] = "../../up"
    file = zipped(folder_files(run) | {"config.toml": tomli_w.dumps(config)})
    other_lab()
    imported = import_archive(file)
    assert [note.split(" is not in this lab")[0] for note in imported.notes] == [
        "The data set '../../up'",
        "The method 'theirs'",
    ]
    with pytest.raises(UserError, match="--plugin"):
        hessian(imported.added[0])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "other"]


def test_the_commands_share_a_sweep_and_write_it_without_torch(tmp_path):
    sweep = save_sweep("Two", [tiny.train({"seed": seed}).id for seed in (0, 1)], {})
    script = f"""
import os, sys
from labcore.cli.app import app
app(["report", "{sweep.id}", "-o", "r.html", "--json"], standalone_mode=False)
app(["pack", "{sweep.id}", "-o", "r.zip", "--json"], standalone_mode=False)
assert "torch" not in sys.modules
os.environ["FLATLAB_HOME"] = "other"
app(["import", "r.zip", "--json"], standalone_mode=False)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    report, archive, imported = map(json.loads, done.stdout.splitlines())
    assert report["runs"] == archive["runs"] == imported["added"] == list(sweep.run_ids)
    assert imported["study"] == sweep.id


def test_a_bundle_holds_no_path_that_a_runs_name_quotes():
    run = made_up_run("source=/home/someone/vit", steps=4)
    (run.path / "config.toml").write_text('[model]\nsource = "/home/someone/vit"\n')
    archive = zipfile.ZipFile(io.BytesIO(bundle(ExportRequest("loss", [run]))))
    assert b'"source=./vit"' in archive.read(f"runs/{run.id}/label.json")
