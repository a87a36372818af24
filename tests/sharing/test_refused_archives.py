import io
import json
import shutil
import stat
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
from zips import changed, files_in, folder_files, packed, zipped

from labcore.analysis.measure import make_request, measure
from labcore.errors import UserError
from labcore.sharing.importing import import_archive
from labcore.store.results import Analyses


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLATLAB_HOME", str(tmp_path_factory.mktemp("theirs")))
        run = tiny.train()
        list(measure(run, "hessian", make_request(run, "hessian", {"samples": 24, "top": 1})))
    return run


@pytest.fixture
def refused(tmp_path):
    def check(file, cause):
        with pytest.raises(UserError, match=f"nothing was imported.*{cause}"):
            import_archive(file)
        left = {path.name for path in tmp_path.rglob("*")}
        assert left <= {"home", "runs", "import.lock"}

    return check


@pytest.mark.parametrize(
    "name", ["../x", "a/../../x", "{tmp}/x", "a\\..\\x", "C:/x", "C:x", "//x", "a//state.json"]
)
def test_names_that_lead_elsewhere(name, run, refused, tmp_path):
    refused(zipped(folder_files(run) | {name.format(tmp=tmp_path): "x"}), "not a plain path")


def test_links_twins_passwords_and_rare_compression(run, refused):
    files = folder_files(run)
    link = zipfile.ZipInfo("analysis")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    refused(zipped(files | {link: ".."}), "is a link")
    refused(zipped(files | {"STATE.json": "{}"}), "2 files named")
    refused(zipped({"state.json": "{}"}, zipfile.ZIP_BZIP2), "another method")
    locked = bytearray(zipped(files).getvalue())
    locked[locked.rindex(b"PK\x01\x02") + 8] |= 1
    refused(io.BytesIO(locked), "encrypted")


def test_bombs_and_a_full_disk(run, refused, monkeypatch):
    files = folder_files(run)
    bomb = {"checkpoints/task-0009.safetensors": bytes(65 * 2**20)}
    refused(zipped(files | bomb, zipfile.ZIP_DEFLATED), "would swell")
    refused(zipped(files | {"config.toml": bytes(2**21)}), "the limit is")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**6))
    refused(zipped(files), "1 MB free")


def test_what_is_no_archive(run, refused, tmp_path):
    whole = packed([run]).getvalue()
    refused(io.BytesIO(b"text"), "not a zip")
    refused(io.BytesIO(whole[:-200]), "not a zip")
    middle = whole.index(b"model.backbone")
    refused(io.BytesIO(whole[:middle] + b"X" + whole[middle + 1 :]), "CRC")
    refused(zipped({"a.png": ""}), "holds no run")
    refused(zipped({"state.json": "{}"}), "lacks config.toml")
    refused(tmp_path / "absent.zip", "could not be read")


def test_a_newer_format_is_refused_by_name(run, refused):
    files, name = files_in(packed([run])), "flatlab-archive.json"
    refused(zipped(files | {name: changed(files[name], "format", 2)}), "in format 2.*Upgrade")
    refused(zipped(files | {name: changed(files[name], "runs", ["x"])}), "does not hold it")
    refused(zipped(folder_files(run) | {"manifest.json": '{"format": 7}'}), "format 7.*Upgrade")


FORK = {"parent": "p", "checkpoint": "task-0001", "task": 1, "step": 6}
FORK |= {"events_offset": 0, "changes": {}}


@pytest.mark.parametrize(
    ("start", "key", "value"),
    [
        ("manifest", "created", "yesterday"),
        ("manifest", "created", "0001-01-01T00:00:00+14:00"),
        ("manifest", "tasks", [{}]),
        ("manifest", "fork", FORK | {"parent": "../../x"}),
        ("manifest", "fork", FORK | {"checkpoint": "../x"}),
        ("label", "name", ["a"]),
        ("label", "name", "\ud800"),
        ("label", "colour", "red"),
        ("state", "status", "done"),
        ("state", "results", None),
        ("state", "results.gate_rate", float("nan")),
        pytest.param("state", "message", "x" * 100_001, id="long-message"),
        ("state", "results.last_accuracy", "high"),
        ("state", "results.average_accuracy", None),
        ("state", "results.accuracy_matrix", [[1, 2]]),
        ("state", "progress.total_steps", -1),
        ("checkpoints/task-0001.json", "events_offset", 10**13),
        ("checkpoints/task-0001.json", "spec.model.source", "\\\\share\\model"),
        ("analysis/hessian", "key", "../../../x"),
        ("analysis/hessian", "time", "now"),
        ("analysis/hessian", "result", {}),
        ("analysis/hessian", "result.residuals", []),
        ("analysis/hessian", "result.trace", float("inf")),
        ("analysis/hessian", "measured_on.tasks", None),
    ],
)
def test_one_damaged_run_keeps_all_out(start, key, value, run, refused):
    files = folder_files(run, "b/")
    name = next(name for name in files if name.startswith(f"b/{start}"))
    files[name] = changed(files[name], key, value)
    refused(zipped(folder_files(run, "a/") | files), f"'b', {name[2:]} is damaged")


@pytest.mark.parametrize(
    ("name", "added"),
    [
        ("config.toml", b"when = 2020-01-01"),
        ("config.toml", b"[data]"),
        ("events.jsonl", b'{"type": "note"}\n'),
        ("events.jsonl", b'{"type": "evaluation", "task": 1000000000, "step": 1}\n'),
        ("events.jsonl", b'{"type":"steps","task":1,"step":1,"first":1,"values":{"a":[1e999]}}\n'),
        ("events.jsonl", b'{"text": "no type"}\n'),
        ("events.jsonl", b"[" * 100_000 + b"\n"),
    ],
    ids=["date", "twice", "note", "task", "overflow", "untyped", "nested"],
)
def test_damaged_configs_and_logs(name, added, run, refused):
    files = folder_files(run)
    refused(zipped(files | {name: files[name] + added}), f"{name} is damaged")


def test_a_log_of_more_tasks_than_the_manifest_has(run, refused):
    files = folder_files(run)
    files["manifest.json"] = changed(files["manifest.json"], "tasks", [])
    refused(zipped(files), "events.jsonl is damaged .it is of task 1, and the run has 0")


def test_a_failure_on_the_way_in_is_undone(run, refused, monkeypatch):
    files = folder_files(run, "a/") | folder_files(run, "b/")
    files["b/config.toml"] = files["b/config.toml"].replace(b"seed = 0", b"seed = 1")
    rename = Path.rename

    def failing(path, target):
        if path.name == "1":
            raise OSError("no space")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing)
    refused(zipped(files), "no space")


def test_a_torn_log_and_control_characters_are_taken_in(run):
    files = folder_files(run)
    files["events.jsonl"] += b'{"type": "ste'
    files["label.json"] = changed(files["label.json"], "name", "a\x1b[2Jb")
    assert import_archive(zipped(files)).added[0].name == "a [2Jb"


def test_keys_and_events_of_a_later_release_are_kept_and_shadow_nothing(run):
    files = folder_files(run)
    files["events.jsonl"] += b'{"type": "later", "value": 1}\n'
    files["state.json"] = changed(files["state.json"], "results.id", "../x")
    files["manifest.json"] = changed(files["manifest.json"], "fork", FORK | {"later": 1})
    (copy,) = import_archive(zipped(files)).added
    assert copy.events_path.read_bytes() == files["events.jsonl"]
    assert (copy.summary()["id"], copy.fork.later) == (copy.id, 1)


def test_a_records_key_never_leads_out_of_its_folder(run, tmp_path):
    analyses, record = Analyses(tmp_path / "analysis"), run.analyses.latest("hessian")
    analyses.write(record.replace(key="hessian-1"))
    stray = record.replace(key="../x")
    (tmp_path / "analysis" / "hessian-1.json").write_text(json.dumps(stray.to_table()))
    assert analyses.read("hessian-1") is None
    with pytest.raises(UserError, match="not the key"):
        analyses.write(stray)
    assert not (tmp_path / "x.json").exists()
