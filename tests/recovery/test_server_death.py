"""A real worker, under a process that keeps workers as the server does but serves no pages."""

import os
import signal
import subprocess
import sys
import time

import pytest
from app_pages import open_page

from labcore.config.sweep_files import expand
from labcore.jobs import control
from labcore.store import locks

SERVER = """
import sys
from labcore.jobs import pool

def announcing(*arguments, spawn=pool.spawn, **streams):
    child = spawn(*arguments, **streams)
    print(child.pid, flush=True)
    return child

pool.spawn, pool.MOST_AT_ONCE, pool.RESPAWN_SECONDS = announcing, 1, 0
pool.ensure_workers()
sys.stdin.read()
"""
ENDLESS = {
    "device": "cpu",
    "model": {"hidden": [8]},
    "train": {"epochs": 10_000},
    "probe": {"enabled": False},
}


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_worker_is_replaced_and_outlives_a_killed_server_only_while_busy(private_store):
    (run,) = control.start(expand(ENDLESS))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    try:
        with subprocess.Popen([sys.executable, "-c", SERVER], **pipes) as server:
            os.kill(int(server.stdout.readline()), signal.SIGKILL)
            wait_until(lambda: run.summary()["steps"])
            server.kill()
        steps = run.summary()["steps"]
        wait_until(lambda: run.summary()["steps"] > steps)
        page = open_page("live")  # as a new server would show it
        assert page.multiselect[0].value == [run.id]
        assert run.status == "running"
        assert "Pause" in [button.label for button in page.button]
    finally:
        control.pause(run)
    (slot,) = private_store.glob("workers/slot-*.lock")
    wait_until(lambda: not locks.is_held(slot))
    assert run.status == "paused"
