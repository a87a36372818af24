from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import tiny
import torch

from labcore.analysis.measure import make_request
from labcore.config.sweep_files import SweepOptions
from labcore.devices import resolve_device
from labcore.jobs import control, overview, queue, slots, sweeps
from labcore.jobs.slots import Need, Slots, most_at_once, need_of, usable_cores
from labcore.jobs.worker import Worker


@pytest.fixture(autouse=True)
def four_cores(monkeypatch, tmp_path):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1, 2, 3}, raising=False)
    monkeypatch.setattr(slots, "CGROUP_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(control, "ensure_workers", lambda: None)


@pytest.fixture
def two_gpus(monkeypatch):
    current = []
    monkeypatch.setattr(slots, "gpus", lambda: ["cuda:0", "cuda:1"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(torch.cuda, "set_device", lambda gpu: current.append(int(gpu[-1])))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current[-1])
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: bool(current))
    for name in ("init", "empty_cache"):
        monkeypatch.setattr(torch.cuda, name, lambda: None)


def need(device="cpu", threads=1):
    return need_of({"device": device, "train": {"threads": threads}})


def fits(own, wanted):
    with own.acquire(wanted) as acquired:
        return acquired


@pytest.mark.parametrize(("text", "count"), [("max 100000", 4), ("250000 100000", 2), ("5 10", 1)])
def test_a_containers_quota_counts(text, count):
    slots.CGROUP_QUOTA.write_text(text)
    assert len(usable_cores()) == count


def test_threads_stay_within_the_cores_and_a_wide_run_is_not_overtaken():
    wide, narrow = Slots(), Slots()
    with Slots().acquire(need(threads=3)) as acquired:
        assert acquired and fits(narrow, need())
        assert not fits(wide, need(threads=2))
        assert not fits(narrow, need())
    assert fits(wide, need(threads=64)) and fits(narrow, need())


def test_auto_runs_go_one_to_a_gpu(two_gpus):
    with ExitStack() as held:
        for expected in ("cuda:0", "cuda:1"):
            assert held.enter_context(Slots().acquire(need("auto")))
            assert str(resolve_device("auto")) == expected
        waiting = Slots()
        assert not fits(waiting, need("auto")) and not fits(waiting, need("cuda:1"))
        assert fits(Slots(), need("cpu"))
    assert most_at_once([need("auto")] * 5 + [need()]) == 3
    assert most_at_once([need("cuda")] * 5) == 1
    assert most_at_once([Need(2)] * 5) == 2


def test_the_estimate_follows_the_same_bound(two_gpus):
    def seconds(changes, jobs=None):
        plans = [SimpleNamespace(seconds=10.0)] * 4
        return overview.estimate_seconds([tiny.experiment(changes)] * 4, plans, jobs)

    assert [seconds({"train.threads": threads}) for threads in (1, 2, 3)] == [10, 20, 40]
    assert (seconds({"device": "auto"}), seconds({}, jobs=1)) == (20, 40)


def test_the_labs_workers_wait_for_room_and_take_sweeps_last(monkeypatch):
    measured = tiny.train()
    experiments = [tiny.experiment({"seed": seed}) for seed in (1, 2)]
    sweeps.start_sweep(sweep := sweeps.prepare_sweep(experiments, SweepOptions()))
    (single,) = control.start([tiny.experiment({"train.threads": 2})])
    control.RunAnalysis(measured, "hessian", make_request(measured, "hessian", {})).submit()
    done, worker = [], Worker(queue.process_owner())
    monkeypatch.setattr(worker, "perform", lambda _, record: not done.append(record.run))

    with Slots().acquire(need(threads=3)):
        assert worker.work() and worker.work() and worker.work()
        assert done == [measured.id]
    with monkeypatch.context() as patch:
        patch.setattr(queue, "read_json", None)  # a poll opens no file twice
        assert len(queue.pending_jobs()) == 3
    while worker.work():
        pass
    assert done == [measured.id, single.id, *sweep.run_ids]


def test_the_job_of_a_paused_run_leaves_the_queue_without_waiting_for_room():
    (run,) = control.start([tiny.experiment()])
    control.pause(run)
    with Slots().acquire(need(threads=4)):
        assert Worker(queue.process_owner()).work()
    assert queue.pending_jobs() == []
