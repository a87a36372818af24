"""SIGTERM pauses at a checkpoint, wherever a run is trained."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import tiny
import tomli_w

import labcore
from labcore.cli.app import main
from labcore.jobs import control
from labcore.jobs.pool import Pool
from labcore.jobs.queue import command_owner, process_owner
from labcore.jobs.runs import train_here
from labcore.jobs.worker import Worker
from labcore.signals import deferring_sigterm, handling
from labcore.store.runs import run_ids, stored_run
from labcore.store.schema.run import Status

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


@pytest.fixture(autouse=True)
def received():
    """The program's own handler, which notes the runs' statuses when it gets the signal."""
    statuses = []

    def handler(*_):
        statuses.append(sorted(stored_run(run_id).status for run_id in run_ids()))

    with handling(signal.SIGTERM, handler):
        yield statuses
        assert signal.getsignal(signal.SIGTERM) is handler


@pytest.fixture
def terminate_in(monkeypatch):
    """Sends the signal during a later step, and twice, as it comes under srun."""
    left, take_step = [0], tiny.Learner.step

    def step(*arguments):
        left[0] -= 1
        for _ in range(2 * (left[0] == 0)):
            signal.raise_signal(signal.SIGTERM)
        return take_step(*arguments)

    monkeypatch.setattr(tiny.Learner, "step", step)
    return lambda steps: left.__setitem__(0, steps)


def assert_resumes_exactly(run):
    train_here(run)
    straight = tiny.train()
    assert tiny.weights_hash(run) == tiny.weights_hash(straight)
    assert tiny.all_series(run) == tiny.all_series(straight)


def test_commands_pause_and_say_how_to_go_on(terminate_in, monkeypatch, capsys, tmp_path):
    def paused_by(*arguments):
        terminate_in(4)
        monkeypatch.setattr(sys, "argv", ["flatlab", *map(str, arguments), "--json"])
        with pytest.raises(SystemExit, match="130"):
            main()
        output, errors = capsys.readouterr()
        run = json.loads(output)
        hint = f"Paused. Carry on with: flatlab resume {run['id']}"
        assert "Received SIGTERM." in errors and errors.splitlines()[-1] == hint
        return run["id"], run["steps"]

    (tmp_path / "e.toml").write_text(tomli_w.dumps(tiny.BASE))
    first, steps = paused_by("train", tmp_path / "e.toml")
    assert (steps, paused_by("resume", first)) == (4, (first, 8))
    fork, steps = paused_by("fork", first)
    assert steps == 12 and stored_run(fork).status is Status.PAUSED
    assert_resumes_exactly(stored_run(first))


def test_a_scripts_handler_gets_the_signal_once_the_runs_are_paused(terminate_in, received, capsys):
    terminate_in(8)
    runs = labcore.train(tiny.BASE | {"sweep": {"seed": [0, 1]}})
    assert received == [[Status.PAUSED] * 2] and [run.steps for run in runs] == [8, 0]
    assert f"labcore.open_run('{runs[0].id}').resume()" in capsys.readouterr().err
    assert_resumes_exactly(stored_run(runs[0].id))


def test_a_script_may_ignore_the_signal_or_train_in_a_thread(terminate_in):
    terminate_in(8)
    with handling(signal.SIGTERM, signal.SIG_IGN):
        assert labcore.train(tiny.BASE).status == "finished"
    with ThreadPoolExecutor() as threads:
        assert threads.submit(labcore.train, tiny.BASE).result().status == "finished"


def test_a_worker_of_the_lab_pauses_its_run_and_takes_no_other(terminate_in, received, monkeypatch):
    monkeypatch.setattr("labcore.jobs.worker.warm_up", lambda: None)
    first, _ = control.start([tiny.experiment(), tiny.experiment({"seed": 1})])
    worker = Worker(process_owner(), "worker")
    terminate_in(8)
    with deferring_sigterm(worker.terminate):
        worker.serve_lab()
    tiny.work()  # as the worker that replaces it
    assert received == [[Status.PAUSED, Status.QUEUED]]
    assert (first.status, first.state().results.steps) == (Status.PAUSED, 8)


def test_a_dask_node_leaves_its_run_at_a_checkpoint_for_another(terminate_in, tmp_path):
    with command_owner() as owner:
        ((job, run),) = control.submit([tiny.new_run()], owner, sweep=True)
        (tmp_path / "job").write_text(job.name)
        worker = Worker(owner, node=tmp_path)
        terminate_in(8)
        with deferring_sigterm(worker.terminate):
            worker.work()
        assert (run.status, run.state().results.steps) == (Status.QUEUED, 8)
        Worker(owner, node=tmp_path).work()
    assert job.removed and run.status is Status.FINISHED
    assert_resumes_exactly(run)


def test_a_worker_that_is_terminated_while_it_loads_fails_no_job():
    pool = Pool(process_owner())
    for name, code in (("terminated", -signal.SIGTERM), ("killed", -signal.SIGKILL)):
        pool.workers[name] = SimpleNamespace(poll=lambda: 1, returncode=code)
    assert list(pool.reap()) == ["killed"] and not pool.workers
