import copy

import numpy as np
import pytest
import tiny
import torch

from labcore.errors import UserError
from labcore.methods.gdumb import greedy_balanced
from labcore.models.weights import Weights
from labcore.training.estimate import plan

MER, GDUMB = {"method.name": "mer"}, {"method.name": "gdumb", "method.epoch_factor": 1}


def test_mer_is_reptile_within_and_across_batches(monkeypatch):
    keys = {"batches": 2, "inner_steps": 3, "replay_batch": 2, "beta": 0.3, "gamma": 0.6}
    learner = tiny.learner(MER, {"train.batch_size": 1}, {f"method.{k}": keys[k] for k in keys})
    method, drawn = learner.method, []
    method.memory.offer(np.arange(10, 20))
    learner.begin_task(1)
    (phase,) = method.phases(1)
    learner.enter_phase(phase)
    model, batch = copy.deepcopy(method.model), method.batch
    monkeypatch.setattr(method, "batch", lambda ids: drawn.append(ids) or batch(ids))
    weights = Weights(model.parameters())

    for example in (0, 1):
        drawn.clear()
        for _ in range(phase.repeats):
            assert example not in method.memory.ids
            learner.step(np.array([example]), 1, 0.1)
        start = weights.read()
        for steps in np.array(drawn).reshape(2, 3, 1):
            assert example in steps
            assert len(np.unique(steps)) == 3
            batch_start = weights.read()
            for one in map(batch, steps):
                loss = method.loss()(model(one.x), one.y)
                gradient = weights.join(torch.autograd.grad(loss, weights.parameters))
                weights.write(weights.read() - 0.1 * gradient)
            weights.write(batch_start + 0.3 * (weights.read() - batch_start))
        weights.write(start + 0.6 * (weights.read() - start))
        assert torch.allclose(Weights(method.model.parameters()).read(), weights.read(), atol=1e-6)
    assert method.memory.offered == 12


def test_mer_gives_every_step_samples_enough_for_batchnorm():
    keys = {"model.batchnorm": True, "method.replay_batch": 4, "train.batch_size": 19}
    assert tiny.train(MER, keys, {"method.inner_steps": 3}).summary()["steps"] == 3 * 2 * 3 * 6
    with pytest.raises(UserError, match="inner_steps must be at most 3"):
        tiny.new_run(MER, keys, {"method.inner_steps": 4})


def test_the_greedy_sampler_fills_up_then_takes_from_the_largest_class():
    random = np.random.default_rng(0)
    first = greedy_balanced([], np.arange(9), np.array([0] * 8 + [1]), 7, random)
    assert [len(group) for group in first] == [6, 1]
    second = greedy_balanced(first, np.arange(9, 19), np.full(10, 2), 7, random)
    assert [len(group) for group in second] == [3, 1, 3]
    assert set(second[0]) < set(first[0])
    assert second[2].tolist() == [9, 10, 11]


@pytest.mark.parametrize("scenario", ["class", "permuted"])
def test_gdumb_trains_on_an_even_share_of_every_class_of_every_task(scenario):
    learner = tiny.learner(GDUMB, {"method.memory": 50, "data.scenario": scenario})
    method, train = learner.method, learner.method.stream.train
    for task in (1, 2, 3):
        planned = len(method.phases(task)[0].ids)
        learner.begin_task(task)
        ids = method.phases(task)[0].ids
        _, counts = np.unique(10 * train.tasks_of(ids) + train.labels[ids], return_counts=True)
        assert len(set(ids)) == planned == min(50, task * len(train.ids(1)))
        assert len(counts) == task * len(method.stream.classes_of(1))
        assert np.ptp(counts) <= 1


def test_gdumb_does_not_depend_on_earlier_weights():
    once, often = (tiny.train(GDUMB, tiny.CNN, {"train.first_epochs": n}) for n in (1, 5))
    after_one = [run.checkpoints.header("task-0001").weights_sha256 for run in (once, often)]
    assert after_one[0] != after_one[1]
    assert tiny.weights_hash(once) == tiny.weights_hash(often)


def test_gdumbs_estimate_follows_its_memory_and_a_small_one_is_refused():
    experiment = tiny.experiment(GDUMB, {"method.memory": 60, "method.epoch_factor": 4})
    work = experiment.declaration("method").target.work
    assert [work(experiment, task) for task in (1, 2, 3)] == [4, 6, 6]
    with pytest.raises(UserError, match="at least 18"):
        plan(tiny.experiment(GDUMB, {"method.memory": 17, "data.scenario": "permuted"}))
