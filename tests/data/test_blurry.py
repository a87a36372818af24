"""The blurry scenario, and what the class order's seed changes in each scenario."""

import numpy as np
import pytest
import tiny
import torch

from labcore import registry
from labcore.config.experiment import DataConfig
from labcore.data.dataset import load_dataset
from labcore.data.sampling import draw_sample
from labcore.data.scenarios import cut
from labcore.data.stream import Stream
from labcore.errors import UserError
from labcore.jobs.runs import plan_all
from labcore.methods.base import Method

BLURRY = {"data.scenario": "blurry", "data.blur": 0.3, "train.snapshots": 0}
METHODS = [entry.name for entry in registry.declared("method") if entry.built_in]
ABLE = {"finetune", "joint", "er", "er-ace", "dark-replay", "refresh", "cba", "nccl", "mer"}
ABLE |= {"gem", "a-gem", "ogd", "sfao", "gdumb", "ewc", "si", "mas"}


def digits(scenario, **keys):
    return cut(load_dataset("digits"), DataConfig(name="digits", scenario=scenario, **keys))


def stream(scenario="blurry", **keys):
    return Stream(DataConfig(name="digits", scenario=scenario, **keys), torch.device("cpu"))


def test_the_share_leaves_each_task_evenly_and_every_sample_arrives_once():
    blurry, plain = (digits(name, blur=0.2, validation=0.1).tasks for name in ("blurry", "class"))
    arrived, wanted = (np.concatenate([task.train for task in each]) for each in (blurry, plain))
    assert sorted(arrived) == sorted(wanted)
    for number, own in enumerate(plain):
        counts = [np.isin(own.train, task.train).sum() for task in blurry]
        assert len(own.train) - counts.pop(number) == round(0.2 * len(own.train))
        assert max(counts) - min(counts) <= 1
        assert np.array_equal(own.test, blurry[number].test)
        assert np.array_equal(own.validation, blurry[number].validation)


def test_without_blur_it_is_the_class_scenario():
    trained = tiny.train(BLURRY, {"data.blur": 0.0, "method.name": "icarl"})
    assert tiny.weights_hash(trained) == tiny.weights_hash(tiny.train({"method.name": "icarl"}))
    assert digits("blurry", blur=0.0).fingerprint() == digits("class").fingerprint()
    assert "moves no sample" in digits("blurry", tasks=1).notes[0]


def test_the_loss_covers_all_classes_and_a_task_is_measured_on_its_own():
    blurry = stream(blur=0.3)
    assert [blurry.seen(task) for task in range(3)] == [0, 10, 10]
    assert set(blurry.train.labels[blurry.train.ids(1)]) == set(range(10))
    sample = draw_sample(blurry, 0, 2, 10_000)
    labels = torch.cat([y for _, y in sample.batches]).numpy()
    assert np.array_equal(labels // 2 + 1, sample.task_of)
    assert sample.loss_name == "cross-entropy over 10 classes"


def test_label_noise_mislabels_the_same_samples_as_without_blur():
    def by_position(train):
        return train.labels[np.argsort(train.rows())]

    noisy, plain = (stream(name, label_noise=0.3).train for name in ("blurry", "class"))
    assert np.array_equal(by_position(noisy), by_position(plain))
    assert not np.array_equal(by_position(noisy), by_position(stream().train))


def test_accuracy_is_on_each_tasks_classes_against_the_whole_head():
    run = tiny.train(BLURRY, {"method.name": "finetune"})
    test = Stream(tiny.experiment().data, torch.device("cpu")).test
    batch = test.batch(test.ids(1))
    right = tiny.model_after(run, 1)(batch.x).argmax(1) == batch.y
    assert run.summary()["accuracy_matrix"][0] == pytest.approx([100 * right.float().mean().item()])


@pytest.mark.parametrize("method", METHODS)
def test_a_method_trains_or_is_refused_before_it_starts(method):
    keys = BLURRY | {"method.name": method, "train.epochs": 1, "train.evaluations": 1}
    if method in ABLE:
        assert len(tiny.train(keys).summary()["accuracy_matrix"]) == 3
    else:
        with pytest.raises(UserError, match="blurry scenario"):
            plan_all([tiny.experiment(keys, tiny.ON_FROZEN_BACKBONES.get(method, tiny.CNN))])


def test_a_method_whose_refusal_forgets_the_blur_still_does_not_train(monkeypatch):
    monkeypatch.setattr(Method, "refusal", classmethod(lambda *_: None))
    with pytest.raises(UserError, match="each class to arrive in one task"):
        tiny.learner(BLURRY, {"method.name": "gpm"})


def test_gdumb_balances_classes_whichever_task_brought_them():
    learner = tiny.learner(BLURRY, {"method.name": "gdumb", "method.memory": 36})
    for task in (1, 2, 3):
        learner.begin_task(task)
    labels = learner.method.stream.train.labels[learner.method.memory_ids()]
    assert np.bincount(labels).tolist() == [6] * 6


def test_the_default_order_keeps_its_tasks():
    stored = {
        "class": "8ef9c5637b29",
        "task": "e925d87c9894",
        "permuted": "cfa095c27a12",
        "rotated": "ff61de6da4d7",
        "shared-head": "16bd2ea8a15e",
    }
    assert {name: digits(name).fingerprint() for name in stored} == stored


@pytest.mark.parametrize(
    ("scenario", "keys", "matters"),
    [
        ("class", {}, True),
        ("shared-head", {}, True),
        ("permuted", {"class_order": "natural"}, True),
        ("class", {"class_order": "natural"}, False),
        ("task", {"class_order": [3, 1, 0, 2], "tasks": 2}, False),
        ("class", {"tasks": 1}, False),
        ("rotated", {}, False),
    ],
)
def test_an_order_seed_that_changes_no_task_is_noted(scenario, keys, matters):
    other = digits(scenario, order_seed=1, **keys)
    assert any("order_seed does not change" in note for note in other.notes) != matters
    if matters:
        assert other.fingerprint() != digits(scenario, **keys).fingerprint()
