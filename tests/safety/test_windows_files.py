"""Windows' rules for open files, imitated from what /proc knows of this process's."""

import errno
import gc
import os
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from app_pages import open_page

import labcore
from labcore.data import library
from labcore.data.dataset import load_dataset
from labcore.errors import UserError
from labcore.jobs import control
from labcore.jobs.queue import command_owner, jobs_of
from labcore.jobs.runs import train_here
from labcore.jobs.worker import Worker
from labcore.paths import home
from labcore.sharing.packing import write_archive
from labcore.store import files
from labcore.store.checkpoints import step_name, task_name
from labcore.store.runs import delete_run, run_ids
from labcore.store.schema.run import Status

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the imitation reads /proc")


def open_or_mapped():
    found = [
        line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()
    ]
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            found.append(str(descriptor.readlink()))
    return found


def denied(path):
    return PermissionError(errno.EACCES, "Access is denied", str(path))


@pytest.fixture
def refusals(monkeypatch):
    """Refuses to change a file that is open, or a folder that holds one. Counts them by name."""
    counts = Counter()

    def guard(name):
        real = getattr(os, name)

        def guarded(*paths, **options):
            busy = open_or_mapped()
            for path in paths:
                if any(f"{file}/".startswith(f"{path}/") for file in busy):
                    counts[Path(path).name] += 1
                    raise denied(path)
            return real(*paths, **options)

        monkeypatch.setattr(os, name, guarded)

    for name in ("replace", "rename", "unlink"):
        guard(name)
    return counts


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(files, "CHANGE_SECONDS", 0.05)


@contextmanager
def reading(path, refusals):
    """Keeps a file open until it has stood in the way twice more."""
    enough, file = refusals.total() + 2, path.open("rb")

    def close_later():
        while refusals.total() < enough and not file.closed:
            time.sleep(0.001)
        file.close()

    threading.Thread(target=close_later).start()
    with file:
        yield
    assert refusals.total() >= enough


def test_watching_a_run_does_not_fail_it(refusals, monkeypatch):
    run = tiny.new_run()
    with reading(run.path / "state.json", refusals):
        tiny.train_until(run, 8, monkeypatch)
    with reading(run.checkpoints.tensor_path(step_name(8)), refusals):
        train_here(run)
    assert run.status is Status.FINISHED and run.checkpoints.names("step") == []
    with reading(run.path / "label.json", refusals):
        run.rename("Watched")
    assert run.name == "Watched"


def test_a_checkpoint_that_stays_open_costs_only_space(refusals, impatient, monkeypatch):
    keys = {"train.checkpoint_mib": 0}
    run = tiny.new_run(keys)
    tiny.train_until(run, 8, monkeypatch)
    old, thinned = (run.checkpoints.tensor_path(name) for name in (step_name(8), task_name(1)))
    with old.open("rb"), thinned.open("rb"):
        train_here(run)
    assert refusals[old.name] and refusals[thinned.name]
    assert tiny.weights_hash(run) == tiny.weights_hash(tiny.train(keys))
    run.checkpoints.read(task_name(1))


@pytest.mark.parametrize("action", ["remove", "stop", "clear"])
def test_a_job_leaves_the_queue_while_it_is_being_read(action, refusals):
    with command_owner() as owner:
        ((job, _),) = control.submit([tiny.new_run()], owner, sweep=False)
        with reading(home() / "jobs" / f"{job.name}.json", refusals):
            getattr(job, action)()
        assert jobs_of(owner) == []


def test_a_file_that_is_being_replaced_is_neither_damaged_nor_gone(monkeypatch, tmp_path):
    run, tries, real_open = tiny.train(), Counter(), Path.open

    def every_other_time(path, mode="r", *arguments, **options):
        if mode == "rb" and path.name in replaced:
            tries[path] += 1
            if tries[path] % 2:
                raise denied(path)
        return real_open(path, mode, *arguments, **options)

    with command_owner() as owner:
        ((job, _),) = control.submit([run], owner, sweep=False)
        owner.stop("No plugin.")
        replaced = {"state.json", "label.json", f"{job.name}.json", "stop"}
        replaced |= {"task-0001.json", "task-0001.safetensors"}
        monkeypatch.setattr(Path, "open", every_other_time)
        assert run.summary()["status"] == "finished"
        assert run.checkpoints.read(task_name(1))[0].task == 1
        assert len(jobs_of(owner)) == 1 and owner.error.endswith("No plugin.")
    assert {path.name for path in tries} == replaced


def test_a_run_is_deleted_once_its_reader_lets_go_and_else_stays_whole(refusals, monkeypatch):
    run = tiny.train()
    with monkeypatch.context() as patch, run.events_path.open("rb"):
        patch.setattr(files, "CHANGE_SECONDS", 0.05)
        with pytest.raises(UserError, match="Close any program"):
            delete_run(run.id)
    assert run.summary()["status"] == "finished" and not run.is_claimed()
    with reading(run.events_path, refusals):
        delete_run(run.id)
    assert list((home() / "runs").iterdir()) == []


def test_an_archive_replaces_one_that_is_being_read(refusals, tmp_path):
    (target := tmp_path / "runs.zip").touch()
    with reading(target, refusals):
        write_archive([tiny.train()], target)
    assert target.stat().st_size > 0


def test_a_tracked_run_that_was_measured_keeps_no_file_open(refusals, impatient, tmp_path):
    model, loss = torch.nn.Linear(2, 2), torch.nn.functional.cross_entropy
    tasks = [[(torch.eye(2), torch.arange(2))]]
    torch.save(model.state_dict(), tmp_path / "1.pt")
    run = labcore.from_checkpoints(model, loss, [tmp_path / "1.pt"], tasks=tasks, test=tasks)
    again = labcore.open_run(run.id, model=model, loss_fn=loss)
    again.measure("surface", plane="random", points=3)
    delete_run(run.id)
    assert run_ids() == []


@pytest.fixture
def own_data(tmp_path):
    random = np.random.default_rng(0)
    np.savez(tmp_path / "own.npz", x=random.normal(size=(120, 3)), y=np.arange(120) % 6)
    labcore.add_data(tmp_path / "own.npz", name="own")
    return tmp_path / "own.npz"


def test_a_data_set_in_use_is_refused_and_stays_whole(refusals, impatient, own_data):
    in_use = load_dataset("own")
    with pytest.raises(UserError, match="Close any program"):
        library.remove("own")
    with pytest.raises(UserError, match="Close any program"):
        labcore.add_data(own_data, name="own", replace=True)
    assert load_dataset("own").fingerprint == in_use.fingerprint
    del in_use
    labcore.add_data(own_data, name="own", replace=True)
    library.remove("own")
    assert list(library.folder().iterdir()) == []


@pytest.fixture
def no_collecting():
    """An idle process allocates too little to start the garbage collector."""
    gc.disable()
    yield
    gc.enable()


def test_an_idle_worker_keeps_no_data_set_open(refusals, own_data, no_collecting):
    run = tiny.new_run({"data.name": "own"})
    gc.collect()
    with command_owner() as owner:
        ((job, _),) = control.submit([run], owner, sweep=False)
        worker = threading.Thread(target=Worker(replace(owner, is_command=False)).serve_lab)
        worker.start()
        while worker.is_alive() and not job.removed:
            time.sleep(0.05)
        files.remove_folder(library.folder_of("own"))  # as another process, it collects nothing
    worker.join()
    assert run.status is Status.FINISHED and library.names() == []


def test_the_data_page_can_remove_the_data_set_that_it_shows(
    refusals, impatient, own_data, no_collecting
):
    page = open_page("data", **{"data.name": "own"})
    for label in ("Remove from the store", "Yes, remove"):
        next(button for button in page.button if button.label == label).click().run()
    assert library.names() == []


def test_a_run_whose_state_stays_open_stops_and_can_be_resumed(refusals, impatient):
    run, held = tiny.new_run(), []

    def open_the_state(_progress):
        held.append((run.path / "state.json").open("rb"))

    with suppress(PermissionError):
        train_here(run, open_the_state)
    for file in held:
        file.close()
    assert run.status.resumable
    train_here(run)
    assert tiny.weights_hash(run) == tiny.weights_hash(tiny.train())
