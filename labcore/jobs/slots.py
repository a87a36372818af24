"""This machine's cores and GPUs, shared out through one file lock each.

All workers on a store take the same locks, so together they stay within the machine, and a
process that is killed gives its share back.
"""

import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock

from labcore.errors import UserError
from labcore.jobs.queue import JobRecord, TrainingJob
from labcore.paths import home
from labcore.store import locks
from labcore.store.runs import stored_run
from labcore.store.schema.base import Table

# Each process needs about 700 MB, so more than this must be asked for.
MOST_AT_ONCE = 8
CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> list[int]:
    """The cores that this process may use, or as many of them as a container's quota allows."""
    if hasattr(os, "sched_getaffinity"):
        cores = sorted(os.sched_getaffinity(0))
    else:
        cores = list(range(os.cpu_count() or 1))
    with suppress(OSError, ValueError):  # no such file, or "max"
        quota, period = map(int, CGROUP_QUOTA.read_text().split())
        return cores[: max(1, quota // period)]
    return cores


@cache
def gpus() -> list[str]:
    """The GPUs' device names, found without starting CUDA."""
    import torch

    found = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return found or (["mps"] if torch.backends.mps.is_available() else [])


@dataclass(frozen=True)
class Need:
    cores: int = 1
    gpus: tuple[str, ...] = ()
    """Any one of these."""


def need_of(config: Table) -> Need:
    """A run with more threads than there are cores has the machine to itself."""
    device = "cuda:0" if config["device"] == "cuda" else config["device"]
    suitable = () if device == "cpu" else tuple(gpu for gpu in gpus() if device in ("auto", gpu))
    return Need(min(config["train"]["threads"], len(usable_cores())), suitable)


def need_of_job(record: JobRecord) -> Need:
    """A page's analysis shares a GPU, since the run that has it may train for hours."""
    try:
        config = stored_run(record.run).config
        return need_of(config if isinstance(record, TrainingJob) else {**config, "device": "cpu"})
    except (UserError, KeyError, TypeError):
        return Need()  # performing the job reports what is wrong with it


def most_at_once(needs: Iterable[Need]) -> int:
    """How many of these jobs fit on this machine together."""
    cores, busy, count = len(usable_cores()), set[str](), 0
    for need in sorted(needs, key=lambda need: (need.cores, len(need.gpus))):
        free = [gpu for gpu in need.gpus if gpu not in busy]
        if need.cores <= cores and (free or not need.gpus):
            cores, busy, count = cores - need.cores, busy.union(free[:1]), count + 1
    return count


class Slots:
    """Acquires cores and a GPU for one worker's jobs.

    Whoever waits for cores holds the head of the line and gets the next that come free. So a
    sweep cannot keep them from the lab, nor small jobs from a large one.
    """

    def __init__(self) -> None:
        # Slurm numbers each allocation's GPUs from 0, also where several share a node.
        machine = f"{socket.gethostname()}{os.environ.get('SLURM_JOB_ID', '')}"
        self._folder = home() / "workers" / f"machine-{machine}"
        self._folder.mkdir(parents=True, exist_ok=True)
        self._head_of_line: FileLock | None = None
        self._last_gpu = ""

    @contextmanager
    def acquire(self, need: Need) -> Iterator[bool]:
        """Hold what a job needs, if it is free. After False, ask again soon or `leave_line`."""
        with ExitStack() as held:
            # The GPU it had before, if free: a process keeps some memory on each that it has used.
            in_order = sorted(need.gpus, key=lambda gpu: gpu != self._last_gpu)
            gpu = next((gpu for gpu in in_order if self._take(_lock_name(gpu), held)), "")
            if need.gpus and not gpu:
                self.leave_line()
                yield False
            elif self._take_cores(need.cores, held):
                self._last_gpu = gpu or self._last_gpu
                with _as_auto_device(gpu):
                    yield True
            else:
                yield False

    def leave_line(self) -> None:
        if self._head_of_line:
            self._head_of_line.release()
            self._head_of_line = None

    def _take_cores(self, count: int, held: ExitStack) -> bool:
        if count == 0:
            self.leave_line()
            return True
        self._head_of_line = self._head_of_line or locks.try_lock(self._folder / "line.lock", 0)
        if self._head_of_line:
            for core in usable_cores():
                count -= self._take(f"core-{core}", held)
                if count == 0:
                    self.leave_line()
                    return True
        return False

    def _take(self, name: str, held: ExitStack) -> bool:
        if lock := locks.try_lock(self._folder / f"{name}.lock", wait=0):
            held.callback(lock.release)
        return lock is not None


def _lock_name(gpu: str) -> str:
    """Numbers GPUs as the machine does, so that processes that see different ones agree."""
    kind, _, index = gpu.partition(":")
    if index and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")):
        index = "".join(filter(str.isalnum, visible.split(",")[int(index)]))
    return f"{kind}-{index}"


@contextmanager
def _as_auto_device(gpu: str) -> Iterator[None]:
    if not gpu.startswith("cuda"):
        yield
        return
    import torch

    with suppress(RuntimeError):  # a GPU that cannot start fails the run, with its reason
        torch.cuda.set_device(gpu)
        torch.cuda.init()
    try:
        yield
    finally:
        with suppress(RuntimeError):
            torch.cuda.empty_cache()  # the next run on this GPU may be another process's
