"""A budget of samples that is smaller than the number of tasks still covers the whole stream."""

import numpy as np
import pytest
import tiny
import torch
from torch import nn

import labcore
from labcore.analysis.measure import key_of, make_request, measure
from labcore.analysis.run_subject import RunSubject
from labcore.data.sampling import draw_sample
from labcore.data.stream import Stream
from labcore.methods.parts.memory import Memory
from labcore.store.results import result_key
from labcore.store.runs import stored_run
from labcore.store.schema.events import Probe

LONG = {"data.scenario": "permuted", "data.tasks": 15, "model.hidden": [4]}
ONE_STEP = {"train.epochs": 1, "train.batch_size": 120, "train.evaluations": 1}
ODD = [1, 3, 5, 7, 9, 11, 13, 15]


@pytest.fixture
def stream():
    return Stream(tiny.experiment(LONG).data, torch.device("cpu"))


def test_tasks_are_taken_at_even_steps_and_the_record_says_so(stream):
    record = draw_sample(stream, 0, 15, 8).measured_on(nn.Linear(1, 1), None)
    assert (record.tasks, record.samples) == (ODD, 8)
    assert "8 training samples of 8 of the tasks from 1 to 15" in record.text


def test_enough_samples_come_from_each_task_in_turn(stream):
    orders = [np.random.default_rng([7, t]).permutation(stream.train.ids(t)) for t in range(1, 16)]
    assert stream.train.balanced(range(1, 16), 40, [7]).tolist() == [*np.stack(orders).T.flat[:40]]


def test_tasks_that_the_memory_lacks_take_no_share(stream):
    memory = stream.train.ids(*range(7, 16))
    assert draw_sample(stream, 0, 15, 3, split="memory", memory=memory).tasks == [7, 11, 15]


def test_probes_and_analyses_reach_the_last_task():
    run = tiny.train(LONG, ONE_STEP, {"probe.enabled": True, "probe.samples": 8})
    assert run.history().events(Probe)[-1].measured_on.tasks == ODD
    for kind, options in {"confusion": {}, "interpolation": {"points": 3}}.items():
        *_, record = measure(run, kind, make_request(run, kind, {"samples": 8, **options}))
        assert record.measured_on.tasks == ODD

    def has_its_released_key(samples):
        request = make_request(run, "confusion", {"samples": samples})
        identity = request.identity(RunSubject(run))
        released = {part: identity[part] for part in ("model", "data", "request")}
        return key_of(run, "confusion", request) == result_key("confusion", released)

    assert has_its_released_key(15) and not has_its_released_key(14)


@pytest.mark.filterwarnings("ignore:A step has no gradient")
def test_a_tracked_probe_keeps_to_its_budget():
    torch.manual_seed(0)
    tasks = [[(torch.randn(1, 3), torch.tensor([n % 2]))] for n in range(5)]
    with labcore.track(nn.Linear(3, 2), nn.CrossEntropyLoss(), tasks=tasks, probe_samples=3) as run:
        for _ in tasks:
            run.step(1.0)
            run.end_task()
    assert stored_run(run.id).history().events(Probe)[-1].measured_on.tasks == [1, 3, 5]


def test_a_memory_with_fewer_slots_than_classes_holds_some_of_every_age():
    memory, labels = Memory(10, np.random.default_rng(0)), np.arange(200) // 2
    for ids in np.split(np.arange(200), 20):
        memory.rebalance(ids, labels)
    assert np.bincount(labels[memory.ids] // 25).tolist() == pytest.approx([2.5] * 4, abs=0.5)
