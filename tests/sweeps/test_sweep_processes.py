"""`flatlab sweep` and `flatlab train` with their real worker processes."""

import json
import os
import signal

import pytest
from small_sweeps import launch, local_hashes, wait_until, write, write_plugin

from labcore.jobs.slots import usable_cores
from labcore.store.runs import run_ids, stored_run
from labcore.store.schema.run import Status
from labcore.store.studies import sweep_ids


def statuses():
    return sorted(stored_run(run_id).status for run_id in run_ids())


def test_a_sweep_survives_sigkill_ctrl_c_and_a_dying_worker(tmp_path, private_store):
    arms = [{"method": {"name": "fated", "fate": "dawdle"}, "seed": seed} for seed in (0, 1)]
    arms.insert(1, {"method": {"name": "fated", "fate": "die"}})
    arguments = [write(tmp_path, runs=arms), "--plugin", write_plugin(tmp_path), "--jobs", 1]
    private_store.mkdir()
    (private_store / "slow").touch()

    for sign, left_as in ((signal.SIGKILL, Status.INTERRUPTED), (signal.SIGINT, Status.PAUSED)):
        command = launch(*arguments)
        wait_until((private_store / f"parent-{command.pid}").exists)
        command.send_signal(sign)
        # The worker shares the pipe, so this also waits for the orphan to leave.
        _, errors = command.communicate(timeout=60)
        assert errors.startswith("3 runs, 0 already finished. 3 to train: about")
        assert statuses() == [left_as] * 3
    assert command.returncode == 130

    (private_store / "slow").unlink()
    ids, command = run_ids(), launch(*arguments)
    output, errors = command.communicate(timeout=180)
    first, died, last = json.loads(output)
    assert command.returncode == 1, errors
    assert died["status"] == "failed" and "out of memory" in died["message"]
    assert list((private_store / "jobs").iterdir()) == []
    assert (run_ids(), len(sweep_ids())) == (ids, 1)
    assert [first["weights_sha256"], last["weights_sha256"]] == local_hashes([0, 1])


def test_a_sweep_pauses_when_all_its_processes_get_sigterm(tmp_path, private_store):
    file = write(tmp_path, method={"name": "fated", "fate": "dawdle"}, sweep={"seed": [0, 1]})
    private_store.mkdir()
    (private_store / "slow").touch()
    command = launch(file, "--plugin", write_plugin(tmp_path), "--jobs", 1)
    (worker,) = wait_until(lambda: list(private_store.glob("worker-*")))
    for process in (int(worker.name.removeprefix("worker-")), command.pid, command.pid):
        os.kill(process, signal.SIGTERM)
    output, errors = command.communicate(timeout=120)
    started, waiting = runs = json.loads(output)
    assert (command.returncode, [run["status"] for run in runs]) == (130, ["paused"] * 2), errors
    assert errors.splitlines()[-1].startswith("Paused. The same command")
    assert stored_run(started["id"]).checkpoints.names("step") and waiting["steps"] == 0


def test_when_everything_dies_at_once_no_run_stays_queued(tmp_path, private_store, flatlab):
    file = write(tmp_path, method={"name": "fated", "fate": "dawdle"}, sweep={"seed": [0, 1]})
    private_store.mkdir()
    (private_store / "slow").touch()
    command = launch(file, "--plugin", write_plugin(tmp_path), "--jobs", 1)
    (worker,) = wait_until(lambda: list(private_store.glob("worker-*")))
    assert statuses() == [Status.QUEUED, Status.RUNNING]
    command.send_signal(signal.SIGSTOP)  # so that it cannot notice its worker's death
    os.kill(int(worker.name.removeprefix("worker-")), signal.SIGKILL)
    command.kill()
    command.communicate(timeout=60)
    wait_until(lambda: statuses() == [Status.INTERRUPTED] * 2, seconds=5)
    unstarted, _ = flatlab("list", "runs", "--json")
    assert "was to train it has stopped. Resume it" in flatlab("show", unstarted["id"])


def test_a_store_that_is_moved_during_a_sweep_is_named(tmp_path, private_store):
    command = launch(write(tmp_path))
    wait_until(lambda: list(private_store.glob("jobs/*.json")))
    private_store.rename(tmp_path / "moved")
    _, errors = command.communicate(timeout=60)
    assert command.returncode == 2 and "was moved or deleted during training" in errors


def test_a_plugin_that_changes_before_the_workers_load_it_stops_the_sweep(tmp_path):
    plugin = write_plugin(tmp_path)
    plugin.write_text(plugin.read_text() + "open(__file__, 'a').write('# edited\\n')\n")
    command = launch(write(tmp_path, method={"name": "fated"}), "--plugin", plugin)
    _, errors = command.communicate(timeout=180)
    assert command.returncode == 2 and "A plugin differs" in errors
    assert statuses() == [Status.PAUSED]


@pytest.mark.skipif(len(usable_cores()) < 2, reason="needs two cores")
def test_train_trains_several_runs_side_by_side_and_reports_them_in_order(tmp_path, private_store):
    seeds = list(range(min(len(usable_cores()), 8) + 1))
    file = write(tmp_path, method={"name": "fated", "fate": "dawdle"}, sweep={"seed": seeds})
    arguments = (file, "--plugin", write_plugin(tmp_path))
    private_store.mkdir()
    (private_store / "slow").touch()
    command = launch(*arguments, verb="train")
    wait_until(lambda: len(list(private_store.glob("worker-*"))) > 1)
    command.send_signal(signal.SIGINT)
    output, errors = command.communicate(timeout=60)
    paused = json.loads(output)
    assert (command.returncode, statuses()) == (130, [Status.PAUSED] * len(seeds))
    assert f"Paused. Carry on with: flatlab resume {paused[0]['id']}" in errors
    assert f"has not started: flatlab resume {paused[-1]['id']}" in errors
    assert stored_run(paused[0]["id"]).checkpoints.names("step")

    (private_store / "slow").unlink()
    command = launch(*arguments, verb="train")
    output, errors = command.communicate(timeout=180)
    runs = json.loads(output)
    assert command.returncode == 0, errors
    assert errors.splitlines() == [f"Training {run['name']} as {run['id']}" for run in runs]
    assert (len(run_ids()), sweep_ids()) == (2 * len(seeds), [])
    assert all(run["device"] for run in runs)
    assert [run["weights_sha256"] for run in runs] == local_hashes(seeds)


def test_train_exits_130_also_if_a_second_ctrl_c_left_no_run_paused(flatlab, monkeypatch, tmp_path):
    def stop_at_once(runs, **_):
        for run in runs:
            run.set_state(Status.RUNNING)
        raise KeyboardInterrupt

    monkeypatch.setattr("labcore.jobs.wait.gains_from_workers", lambda _: True)
    monkeypatch.setattr("labcore.jobs.wait.train_and_wait", stop_at_once)
    runs = flatlab("train", write(tmp_path, sweep={"seed": [0, 1]}), "--json", code=130)
    assert [run["status"] for run in runs] == ["interrupted"] * 2
