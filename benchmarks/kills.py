"""Kills a worker with SIGKILL at seeded moments, and checks that resuming loses nothing.

    python benchmarks/kills.py [--kills 50] [--seed 0]

Each victim is the lab's worker, forked from this process so that torch loads once. POSIX only.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from labcore.config.sweep_files import expand
from labcore.data.library.importing import add_dataset
from labcore.jobs.queue import Job, Owner, TrainingJob, process_owner
from labcore.jobs.runs import new_runs, train_here
from labcore.jobs.worker import Worker, warm_up
from labcore.paths import home
from labcore.store.path_files import PathFiles
from labcore.store.run import RunFolder
from labcore.store.schema.run import Status
from labcore.training import loop
from labcore.training.learner import Learner

BASE = {
    "device": "cpu",
    "data": {"name": "blobs", "tasks": 4},
    "model": {"name": "mlp", "hidden": [8]},
    "optimizer": {"lr": 0.02, "momentum": 0.9},
    # No budget, so that old checkpoints are thinned and a kill can land in that too.
    "train": {"epochs": 2, "batch_size": 8, "evaluations": 2, "snapshots": 2, "checkpoint_mib": 0},
    "probe": {"samples": 8, "top": 1},
}
CASES: list[dict[str, Any]] = [
    {"method.name": "er", "step.name": "cflat++"},
    {"method.name": "der"},
    {"method.name": "cold"},
]
CHECKPOINT_SECONDS = 0.01
LONGEST_DELAY = 0.03


@dataclass(frozen=True)
class Moment:
    """After `step` steps: `delay` seconds later, or within the `write`th checkpoint file after."""

    step: int
    delay: float = 0.0
    write: int = 0


@dataclass(frozen=True)
class Outcome:
    method: str
    moment: Moment
    inside_write: bool
    faults: list[str]


def add_blobs() -> None:
    generator, labels = np.random.default_rng(0), np.arange(8).repeat(16)
    points = generator.normal(size=(8, 6))[labels] + 0.5 * generator.normal(size=(len(labels), 6))
    home().mkdir(parents=True, exist_ok=True)
    np.savez(home() / "blobs.npz", x=points.astype(np.float32), y=labels)
    add_dataset(home() / "blobs.npz", "blobs")


def new_run(case: dict[str, Any]) -> RunFolder:
    return next(new_runs(expand(BASE, overrides=case)))


def record(run: RunFolder) -> dict[str, Any]:
    """All that must come out the same. Steps are logged in blocks that depend on the clock."""
    history, summary, checkpoints = run.history(), run.summary(), run.checkpoints
    lines = run.events_path.read_text("utf-8").splitlines()
    return {
        "status": summary["status"],
        "weights": summary["weights_sha256"],
        "results": [summary[key] for key in ("accuracy_matrix", "steps", "gradient_passes")],
        "series": {
            name: np.stack(history.series(name)).tolist() for name in history.series_names()
        },
        "events": [line for line in lines if not line.startswith('{"type":"steps",')],
        "checkpoints": [checkpoints.read(name)[1] for name in checkpoints.names("task")],
        "snapshots": PathFiles(run).checksums(range(1, 5)),
        "files": sorted(path.relative_to(run.path) for path in run.path.rglob("*")),
    }


def be_victim(owner: Owner, moment: Moment, pipe: int) -> None:
    """Works as usual, and writes to `pipe` when its moment has come."""
    steps, writes = 0, 0
    take_step, set_state = Learner.step, RunFolder.set_state

    def wait_for_death() -> None:
        os.write(pipe, b"!")
        time.sleep(60)

    def counting(learner: Learner, *arguments: Any) -> Any:
        nonlocal steps
        steps += 1
        if steps == moment.step and not moment.write:
            os.write(pipe, b"!")
        return take_step(learner, *arguments)

    def never_finishing(run: RunFolder, status: Status, *arguments: Any, **fields: Any) -> None:
        if status is Status.FINISHED:
            wait_for_death()
        set_state(run, status, *arguments, **fields)

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal writes
        if event == "os.rename" and Path(arguments[1]).parent.name == "checkpoints":
            writes += steps >= moment.step
            if writes == moment.write > 0:
                wait_for_death()  # the temporary file is written, and not yet renamed
            elif writes and not moment.write:
                os.write(pipe, b"!")

    setattr(Learner, "step", counting)  # noqa: B010
    setattr(RunFolder, "set_state", never_finishing)  # noqa: B010
    loop.CHECKPOINT_SECONDS = CHECKPOINT_SECONDS
    sys.addaudithook(watch)
    Worker(owner, "victim").serve_lab()


def kill_at(owner: Owner, moment: Moment) -> None:
    listening, pipe = os.pipe()
    victim = os.fork()
    if victim == 0:
        try:
            be_victim(owner, moment, pipe)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.close(pipe)
    os.read(listening, 1)
    time.sleep(moment.delay)
    os.kill(victim, signal.SIGKILL)
    os.waitpid(victim, 0)
    os.close(listening)


def is_inside_write(run: RunFolder) -> bool:
    """A temporary file is left, or tensors without their header."""
    files = list(run.path.glob("checkpoints/*"))
    return any(file.suffix == ".tmp" or file.with_suffix(".json") not in files for file in files)


def kills(count: int, seed: int) -> Iterator[Outcome]:
    """In the current store. Every other kill is aimed at a write, and the rest go by the clock."""
    add_blobs()
    warm_up()
    owner, expected, chance = process_owner(), [], random.Random(seed)
    for case in CASES[:count]:
        train_here(straight := new_run(case))
        expected.append(record(straight))
    for index in range(count):
        case, wanted = CASES[index % len(CASES)], expected[index % len(CASES)]
        step = chance.randint(0, wanted["results"][1])
        if index % 2:
            moment = Moment(step, delay=chance.uniform(0, LONGEST_DELAY))
        else:
            moment = Moment(step, write=chance.randint(1, 4))
        run = new_run(case)
        job = Job(f"train-{run.id}")
        job.submit(TrainingJob(kind="train", run=run.id, owner=owner.id))
        kill_at(owner, moment)
        inside_write = is_inside_write(run)
        job.attempt(Worker(owner).perform)  # as the worker that replaces it would
        faults = [] if run.status is Status.INTERRUPTED else [f"shown as {run.status}"]
        train_here(run)
        faults += [f"other {key}" for key, value in record(run).items() if value != wanted[key]]
        yield Outcome(case["method.name"], moment, inside_write, faults)


def main() -> None:
    parser = argparse.ArgumentParser(description="Kill a worker at random moments, and resume.")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options, started = parser.parse_args(), time.monotonic()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # autograd's GPU threads do not survive a fork
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as store:
        os.environ["FLATLAB_HOME"] = store
        outcomes = list(kills(options.kills, options.seed))
    failed = [outcome for outcome in outcomes if outcome.faults]
    for outcome in failed:
        print(outcome)
    print(
        f"{len(outcomes) - len(failed)} of {len(outcomes)} kills lost nothing; "
        f"{sum(outcome.inside_write for outcome in outcomes)} landed inside a checkpoint write; "
        f"{time.monotonic() - started:.0f} s"
    )
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
