"""Real workers, under a process that queues runs as the server does but serves no pages."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import tiny
from app_pages import open_page

from labcore.jobs import control
from labcore.store import locks
from labcore.store.run import ABANDONED
from labcore.store.runs import run_ids, stored_run
from labcore.store.schema.run import Status

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")

SERVER = """
import json, sys
from labcore.config.sweep_files import expand
from labcore.jobs import control, pool

workers = []
pool.spawn = lambda *given, spawn=pool.spawn: workers.append(spawn(*given)) or workers[-1]
pool.MOST_AT_ONCE, pool.RESPAWN_SECONDS = int(sys.argv[2]), 0
runs = control.start(expand(json.loads(sys.argv[1])))
print(json.dumps([[run.id for run in runs], [worker.pid for worker in workers]]), flush=True)
sys.stdin.read()
"""
STALLED_TRAIN = """
import time
from labcore.cli.app import main
from labcore.training import runner

runner.open_stream = lambda *_: time.sleep(600)
main()
"""
SMALL = {"device": "cpu", "model": {"hidden": [8]}, "probe": {"enabled": False}}


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


@contextmanager
def server(epochs, workers):
    """Gives the runs that it has queued, and its workers' process ids. It is killed at the end."""
    table = json.dumps(SMALL | {"sweep": {"train.epochs": epochs}})
    command = [sys.executable, "-c", SERVER, table, str(workers)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            ids, pids = json.loads(process.stdout.readline())
            yield list(map(stored_run, ids)), pids
        finally:
            process.kill()


def test_a_worker_is_replaced_and_outlives_a_killed_server_only_while_busy(private_store):
    try:
        with server(epochs=[10_000, 1], workers=1) as ((endless, short), (worker,)):
            os.kill(worker, signal.SIGKILL)
            wait_until(lambda: endless.state().results.steps)
        steps = endless.state().results.steps
        wait_until(lambda: endless.state().results.steps > steps)
        page = open_page("live", run=endless.id)  # as a new server would show it
        assert (endless.status, short.status) == (Status.RUNNING, Status.QUEUED)
        assert "Pause" in [button.label for button in page.button]
    finally:
        control.pause(endless)
    wait_until(
        lambda: not any(map(locks.is_held, private_store.glob("workers/owners/*/worker*.lock")))
    )
    assert (endless.status, short.status) == (Status.PAUSED, Status.FINISHED)


def test_the_queue_of_a_lab_that_died_whole_is_interrupted_and_can_be_resumed(flatlab):
    with server(epochs=[1, 2], workers=0) as (runs, _):
        assert [run.status for run in runs] == [Status.QUEUED] * 2
    wait_until(lambda: runs[0].status is Status.INTERRUPTED, seconds=5)
    listed = [(run["status"], run["message"]) for run in flatlab("list", "runs", "--json")]
    assert listed == [("interrupted", ABANDONED)] * 2
    page = open_page("live", run=runs[0].id)
    next(button for button in page.button if button.label == "Resume").click().run()
    assert runs[0].status is Status.QUEUED
    tiny.work()
    assert [run.status for run in runs] == [Status.FINISHED, Status.INTERRUPTED]


def test_the_run_of_a_train_that_is_killed_before_it_starts_is_interrupted(flatlab):
    keys = ["--set=model.hidden=[8]", "--set=train.epochs=1", "--set=probe.enabled=false"]
    with subprocess.Popen([sys.executable, "-c", STALLED_TRAIN, "train", *keys]) as command:
        try:
            wait_until(run_ids)
            run = stored_run(run_ids()[0])
            assert run.status is Status.QUEUED
        finally:
            command.kill()
    wait_until(lambda: run.status is Status.INTERRUPTED, seconds=5)
    assert flatlab("resume", run.id, "--json")["status"] == "finished"
