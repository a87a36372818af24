"""Sweeps on the bundled data, which other processes can load too."""

import subprocess
import sys
import time

import tomli_w

from labcore.config.sweep_files import expand
from labcore.jobs.runs import new_runs, train_here

BASE = {
    "device": "cpu",
    "data": {"tasks": 2, "class_order": [0, 1, 2, 3]},
    "model": {"name": "mlp", "hidden": [8]},
    "train": {"epochs": 1, "evaluations": 1, "snapshots": 0},
    "probe": {"enabled": False},
}

PLUGIN = """
import os, signal, time
from pathlib import Path

from labcore.methods.finetune import FineTune
from labcore.registry import register
from labcore.settings import setting
from labcore import registry


class Keys(registry.get("method", "finetune").settings):
    fate: str = setting("live", "live, die, or dawdle while the store has a file named slow")


@register("method", "fated", label="Fated", description="For tests.", settings=Keys)
class Fated(FineTune):
    def after_step(self, *arguments, **named):
        store = Path(os.environ["FLATLAB_HOME"])
        if self.settings.fate == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.settings.fate == "dawdle" and (store / "slow").exists():
            (store / f"parent-{os.getppid()}").touch()
            (store / f"worker-{os.getpid()}").touch()
            time.sleep(0.4)
        return super().after_step(*arguments, **named)
"""


def write(folder, **tables):
    path = folder / "grid.toml"
    path.write_text(tomli_w.dumps(BASE | tables))
    return path


def write_plugin(folder):
    (path := folder / "fated.py").write_text(PLUGIN)
    return path


def launch(*arguments, verb="sweep"):
    command = [sys.executable, "-m", "labcore.cli", verb, *map(str, arguments), "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def local_hashes(seeds):
    """Of what the plugin's method trains, with no sweep, plugin or interruption."""
    table = BASE | {"method": {"name": "finetune"}, "sweep": {"seed": seeds}}
    runs = list(new_runs(expand(table)))
    for run in runs:
        train_here(run)
    return [run.state().results.weights_sha256 for run in runs]


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result
