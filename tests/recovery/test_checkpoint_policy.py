import os

import numpy as np
import pytest
import tiny
import torch

import labcore
from labcore.comparison.groups import group_runs
from labcore.errors import UserError
from labcore.jobs.forks import fork_run
from labcore.jobs.runs import train_here
from labcore.models.serialization import Checkpoint
from labcore.sharing.importing import import_archive
from labcore.sharing.packing import write_archive
from labcore.store import checkpoints
from labcore.store.forks import fork_points
from labcore.training.parts.retention import StateBudget

FIVE_TASKS = {"data.tasks": 5, "data.scenario": "permuted", "train.epochs": 1}
NO_BUDGET = {"train.checkpoint_mib": 0}


def forkable(run):
    return [point.task for point in fork_points(run)]


def test_thinning_keeps_what_analyses_read_and_changes_no_result(tmp_path, monkeypatch):
    whole, thin = tiny.train(FIVE_TASKS), tiny.train(FIVE_TASKS, NO_BUDGET)
    assert (forkable(whole), forkable(thin)) == ([0, 1, 2, 3, 4], [0, 4])
    assert [bool(r.checkpoints.header("task-0005").thinned_from) for r in (thin, whole)] == [1, 0]
    assert tiny.weights_hash(thin) == tiny.weights_hash(whole)
    assert thin.summary()["disk_bytes"] < whole.summary()["disk_bytes"]
    models = (labcore.open_run(run.id).model(2).state_dict() for run in (whole, thin))
    torch.testing.assert_close(*models, rtol=0, atol=0)
    memories = [Checkpoint(run, "task-0002").state("memory_ids") for run in (whole, thin)]
    assert len(memories[0]) > 0
    np.testing.assert_array_equal(*memories)
    other_seed = tiny.new_run(FIVE_TASKS, {"seed": 1})
    train_here(other_seed)
    assert len(group_runs([thin, other_seed])) == 1
    with pytest.raises(UserError, match=r"keeps only its weights.*train\.checkpoint_mib"):
        fork_run(thin, 2)

    fork = fork_run(whole, 1, NO_BUDGET)
    train_here(fork)
    assert forkable(fork) == [0, 1, 4]

    write_archive([thin], tmp_path / "thin.zip")
    monkeypatch.setenv("FLATLAB_HOME", str(tmp_path / "another"))
    (imported,) = import_archive(tmp_path / "thin.zip").added
    assert forkable(imported) == [0, 4]


def test_the_budget_goes_to_the_newest_tasks():
    run = tiny.train(FIVE_TASKS, {"optimizer.momentum": 0.9})
    tensors = Checkpoint(run, "task-0003")._tensors
    state_bytes = sum(t.nbytes for key, t in tensors.items() if not key.startswith("model."))
    StateBudget(run, state_bytes).thin_old_tasks(5)
    assert forkable(run) == [0, 3, 4]


def test_a_crash_between_its_two_writes_leaves_a_sound_checkpoint(monkeypatch):
    run, write = tiny.new_run(NO_BUDGET), checkpoints.write_bytes

    def crashing(path, content):
        if path.exists():
            raise KeyboardInterrupt
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "write_bytes", crashing)
        train_here(run)
    header, before = run.checkpoints.read("task-0001")
    assert header.thinned_from
    train_here(run)
    assert len(run.checkpoints.read("task-0001")[1]) < len(before)


def test_disk_use_is_that_of_the_files_and_follows_a_change(flatlab):
    run = tiny.train()
    for long_ago in (1, 2):
        files = [path for path in run.path.rglob("*") if path.is_file()]
        total = sum(path.stat().st_size for path in files)
        assert flatlab("show", run.id, "--json")["disk_bytes"] == total
        os.utime(run.path / "checkpoints", (long_ago, long_ago))  # old enough to be remembered
        assert f"{total / 1e6:.1f} MB on disk" in flatlab("show", run.id)
        run.checkpoints.remove("task-0001")
