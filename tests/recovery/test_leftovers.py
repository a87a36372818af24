"""What killed commands leave behind is cleared away, and nothing else is."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import tiny
import torch

import labcore
from labcore.sharing.importing import import_archive
from labcore.sharing.packing import write_archive
from labcore.store import drafts
from labcore.store.files import write_file
from labcore.store.runs import run_ids, stored_run
from labcore.store.schema.run import Status

# Each piece of work stops half-way, inside the one before it.
PROGRAM = """
import sys
from pathlib import Path
from labcore.paths import home
from labcore.store.drafts import draft_folder, temporary_folder
from labcore.store.files import replacing

with (
    draft_folder(home() / "runs", "import") as run,
    draft_folder(home() / "datasets", "draft") as data,
    draft_folder(home() / "downloads" / "mnist", "download") as download,
    temporary_folder() as bundle,
    replacing(Path(sys.argv[1])) as archive,
):
    for folder in (run, data, download, bundle):
        (folder / "half").write_text("half")
    archive.write(b"half")
    print(flush=True)
    sys.stdin.read()
"""


def hidden_in(folder):
    return sorted(folder.rglob(".*"))


@pytest.fixture
def writer(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "runs.zip").write_text("earlier")
    command = [sys.executable, "-c", PROGRAM, tmp_path / "runs.zip"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_sigterm_cleans_up_before_it_ends_the_process(writer, tmp_path):
    assert hidden_in(tmp_path)
    writer.terminate()
    assert writer.wait(60) == -signal.SIGTERM
    assert hidden_in(tmp_path) == [] and (tmp_path / "runs.zip").read_text() == "earlier"


def test_drafts_stay_while_their_writer_lives_and_go_after_sigkill(writer, tmp_path, monkeypatch):
    monkeypatch.setattr(drafts, "UNLOCKED_SECONDS", -1)
    live = hidden_in(tmp_path)
    write_archive([tiny.new_run()], tmp_path / "other.zip")
    import_archive(tmp_path / "other.zip")
    assert len(live) == 10 and hidden_in(tmp_path) == live
    writer.kill()
    writer.wait()
    write_file(tmp_path / "report.html", b"")
    drafts.tidy_store()
    assert hidden_in(tmp_path) == [] and (tmp_path / "runs.zip").read_text() == "earlier"


def test_drafts_without_a_lock_go_when_old_and_a_users_files_never(private_store, tmp_path):
    old = ["runs/.import-k3_x9abc", "runs/.20260101-120000-abcdef", "datasets/.draft-0123abcd"]
    old += ["weights/.a.safetensors.0123abcd.tmp", "downloads/.unpacked-cub200"]
    own = ["runs/.my-notes", "runs/.import-plans.txt", "datasets/.notes.tmp", "downloads/.git"]
    young = ["studies/.study-1.json.0123abcd.tmp"]
    for name in (*old, *own, *young):
        (path := private_store / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        if name not in young:
            os.utime(path, (0, 0))
    tiny.new_run()
    assert hidden_in(private_store) == sorted(private_store / name for name in (*own, *young))


def test_a_data_set_that_is_replaced_leaves_no_copy(private_store, tmp_path):
    np.savez(tmp_path / "own.npz", x=np.eye(20), y=np.arange(20) % 2)
    for _ in range(2):
        labcore.add_data(tmp_path / "own.npz", name="own", replace=True)
    assert len(list((private_store / "datasets").iterdir())) == 1


def test_a_tracked_run_whose_script_dies_at_its_start_is_not_left_queued(monkeypatch):
    def die(_):
        raise SystemExit

    monkeypatch.setattr("labcore.store.run.RunFolder.claim", die)
    model, tasks = torch.nn.Linear(2, 2), [[(torch.eye(2), torch.arange(2))]]
    with pytest.raises(SystemExit):
        labcore.track(model, torch.nn.functional.cross_entropy, tasks=tasks)
    assert [stored_run(run_id).status for run_id in run_ids()] == [Status.INTERRUPTED]
