"""Runs for the lab's rows to show: long ones, and many."""

import secrets
import shutil
from datetime import UTC, datetime
from typing import Any

import numpy as np
import tomli_w

from labcore.store.events import EventWriter
from labcore.store.files import write_json
from labcore.store.run import RunFolder
from labcore.store.runs import create_run
from labcore.store.schema.events import Evaluation, PhaseStart, Probe, Steps, TaskEnd, TaskStart
from labcore.store.schema.run import Status
from labcore.training.parts.telemetry import FLUSH_SECONDS


class Replay:
    """A longer run like `model`: its events, stretched, and its per-step values, drawn at random.

    A block has as many steps as `model` took between two flushes.
    """

    def __init__(self, model: RunFolder, steps: int) -> None:
        history, self._state = model.history(), model.state()
        self.run = create_run(model.config, model.name)
        self.step = 0
        self._events = EventWriter(self.run.events_path, 0)
        self._random = np.random.default_rng(0)
        self._values = {name: history.series(name)[1] for name in history.series_names()}
        results = self._state.results
        self.block = max(1, round(FLUSH_SECONDS * results.steps / results.step_seconds))

        stretch = steps / results.steps
        tasks = [t.replace(steps=round(t.steps * stretch)) for t in model.manifest.tasks]
        created = self.run.manifest.created
        self.run.update_manifest(
            **{**model.manifest.to_table(), "created": created, "tasks": tasks}
        )
        self._task, self._total = 1, steps
        self._due = [
            event.replace(step=round(event.step * stretch))
            for kind in (TaskStart, PhaseStart, Evaluation, Probe, TaskEnd)
            for event in history.events(kind)
        ]
        self._due.sort(key=lambda event: (event.step, event.task))

    def advance(self, steps: int) -> None:
        end = self.step + steps
        while self.step < end:
            self._write_due()
            count = min(self.block, end - self.step)
            values = {name: self._drawn(pool, count) for name, pool in self._values.items()}
            first, self.step = self.step + 1, self.step + count
            self._events.write(Steps(task=self._task, step=self.step, first=first, values=values))
        self._write_due()

    def _write_due(self) -> None:
        while self._due and self._due[0].step <= self.step:
            self._task = self._due[0].task
            self._events.write(self._due.pop(0))

    def _drawn(self, pool: Any, count: int) -> list[float]:
        return pool[self._random.integers(len(pool), size=count)].tolist()

    def report(self, status: Status) -> None:
        progress = self._state.progress.replace(
            step=self.step, total_steps=self._total, task=self._task
        )
        self.run.set_state(status, progress=progress, results=self._state.results)

    def close(self) -> None:
        self._events.close()
        self.report(Status.FINISHED)


def copy_run(run: RunFolder, seed: int) -> RunFolder:
    """With an id, seed and learning rate of its own, and without its checkpoints."""
    folder = run.path.with_name(f"{run.id[:-6]}{secrets.token_hex(5)}")
    shutil.copytree(run.path, folder, ignore=shutil.ignore_patterns("checkpoints", "path"))
    optimizer = {**run.config["optimizer"], "lr": 1 / (seed + 10)}
    config = {**run.config, "seed": seed, "optimizer": optimizer}
    (folder / "config.toml").write_text(tomli_w.dumps(config), "utf-8")
    manifest = {**run.manifest.to_table(), "created": datetime.now(UTC).isoformat()}
    write_json(folder / "manifest.json", manifest, durable=False)
    return RunFolder(folder)
