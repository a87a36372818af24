"""Herding, the exemplar memory and the nearest-mean classifier."""

import numpy as np
import pytest
import tiny
import torch

from labcore.errors import UserError
from labcore.methods.parts.exemplars import class_means, herd, nearness
from labcore.store.schema.events import Note, TaskEnd


def at_angles(*degrees):
    radians = torch.tensor(degrees).deg2rad()
    return torch.stack([radians.cos(), radians.sin()], dim=1)


def after_tasks(count, *overrides):
    learner = tiny.learner({"method.name": "replay"}, *overrides)
    for task in range(1, count + 1):
        learner.begin_task(task)
        learner.method.end_task()
    return learner.method


def test_herding_balances_its_picks_around_the_mean_whatever_their_lengths():
    # The mean lies at 45.3°, with length 0.85. 50° is nearest. The pair (50°, 40°) then has the
    # right direction but length 1.00, 0.15 away; with 0° or 90° it is over 0.30 away.
    features = at_angles(0.0, 91.0, 40.0, 50.0) * torch.tensor([[9.0], [1.0], [0.1], [3.0]])
    assert herd(features, 9).tolist() == [3, 2, 1, 0]
    assert herd(features, 2).tolist() == [3, 2]


def test_herding_follows_its_definition():
    features = torch.randn(40, 5, generator=torch.Generator().manual_seed(0))
    unit, picks = (features / features.norm(dim=1, keepdim=True)).numpy(), []
    for _ in range(15):
        unused = [i for i in range(40) if i not in picks]
        gaps = [np.linalg.norm(unit.mean(0) - unit[[*picks, i]].mean(0)) for i in unused]
        picks.append(unused[np.argmin(gaps)])
    assert herd(features, 15).tolist() == picks


def test_herding_picks_dead_features_once_each():
    assert herd(torch.zeros(3, 2), 3).tolist() == [0, 1, 2]


def test_means_are_of_unit_features_and_renormalised():
    features = torch.tensor([[10.0, 0.0], [0.0, 1.0], [-2.0, 0.0]])
    means = class_means(features, np.array([0, 0, 1]), 2)
    assert torch.allclose(means, at_angles(45.0, 180.0), atol=1e-6)
    assert nearness(5 * at_angles(110.0, 115.0), means).argmax(1).tolist() == [0, 1]


def test_a_shrinking_share_keeps_its_first_picks():
    first, third = (after_tasks(count, {"method.memory": 20}) for count in (1, 3))
    assert [len(ids) for ids in first.exemplars] == [10, 10]
    assert [len(ids) for ids in third.exemplars] == [3] * 6
    assert third.exemplars[0].tolist() == first.exemplars[0][:3].tolist()
    labels = third.stream.train.labels[third.memory_ids()]
    assert labels.tolist() == np.repeat(range(6), 3).tolist()


def test_a_task_trains_on_its_samples_and_the_exemplars():
    method = after_tasks(2, {"method.per_class": 4, "method.memory": 1})
    method.task = 3
    (phase,) = method.phases(3)
    assert sorted(phase.ids) == sorted([*method.memory_ids(), *range(80, 120)])
    assert method.class_counts().tolist() == [4, 4, 4, 4, 20, 20]


def test_tasks_that_share_classes_each_keep_a_share():
    method = after_tasks(2, {"data.scenario": "rotated", "method.memory": 24})
    assert np.bincount(method.stream.train.tasks_of(method.memory_ids())).tolist() == [0, 12, 12]


def test_a_quota_larger_than_a_class_is_capped_with_a_note():
    history = tiny.train({"method.name": "replay", "method.memory": 60}).history()
    (note,) = history.events(Note)
    assert "room for 30" in note.text
    assert [event.method["exemplars"] for event in history.events(TaskEnd)] == [40, 60, 60]


@pytest.mark.parametrize("method", ["replay", "icarl", "wa", "podnet"])
def test_a_memory_smaller_than_the_class_count_is_refused(method):
    with pytest.raises(UserError, match=r"method\.memory must be at least 6"):
        tiny.new_run({"method.name": method, "method.memory": 5})


@pytest.mark.parametrize(
    ("method", "headline", "other"),
    [
        ("replay", "linear head", "nearest mean"),
        ("icarl", "nearest mean", "linear head"),
        ("podnet", "proxy head", "nearest mean"),
    ],
)
def test_both_classifiers_are_reported_by_name(method, headline, other):
    summary = tiny.train({"method.name": method}).summary()
    assert (summary["classifier"], list(summary["other_classifiers"])) == (headline, [other])


def test_evaluating_by_nearest_mean_within_a_task_changes_nothing():
    chosen = {"method.name": "icarl", "method.memory": 12, "data.augment": True}
    rare, often = (tiny.train(tiny.CNN, chosen, {"train.evaluations": n}) for n in (1, 6))
    assert tiny.weights_hash(rare) == tiny.weights_hash(often)
    for key in ("accuracy_matrix", "stored_bytes"):
        assert rare.summary()[key] == often.summary()[key]
