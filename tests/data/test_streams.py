import numpy as np
import pytest
import tiny
import torch
from scipy import ndimage

from labcore.config.experiment import DataConfig
from labcore.data import stream as streams
from labcore.data.library.storing import store_dataset
from labcore.data.readers.raw import RawDataset, RawSplit
from labcore.data.stream import Stream
from labcore.errors import UserError
from labcore.settings import validate

CPU = torch.device("cpu")


def made_up(classes, shape=(1, 6, 6), each=10, domains=(), splits=("train",)):
    random, count = np.random.default_rng(0), classes * each * max(1, len(domains))
    y = np.arange(count) % classes
    domain = np.arange(count) // (classes * each) if domains else None

    def part():
        if len(shape) == 1:
            return RawSplit(
                (1000 + 50 * (random.normal(size=(count, *shape)).T + 3 * y).T).astype("f"), y
            )
        return RawSplit(random.integers(256, size=(count, *shape), dtype=np.uint8), y, domain)

    source = RawDataset(
        [str(c) for c in range(classes)], {s: part() for s in splits}, list(domains)
    )
    store_dataset("own", source, "made up")


def stream(**keys):
    return Stream(validate(DataConfig, {"name": "own", **keys}), CPU)


def sizes(of):
    return [len(task.classes) for task in of.curriculum.tasks]


def test_the_papers_splits_and_class_order():
    made_up(100, each=5)
    assert stream().curriculum.class_order[:10] == [68, 56, 78, 8, 23, 84, 90, 65, 74, 76]
    assert sizes(stream(tasks="B0_Inc20")) == [20] * 5
    assert sizes(stream(tasks="B50_Inc10")) == [50, 10, 10, 10, 10, 10]
    assert sizes(stream(tasks="b0-inc30")) == [30, 30, 30, 10]
    assert stream(tasks="B50_Inc25").class_names(1)[:2] == ["68", "56"]
    with pytest.raises(UserError, match="starts with 200 classes"):
        stream(tasks="B200_Inc10")
    with pytest.raises(UserError, match="such as B50_Inc10"):
        stream(tasks="B50_Inc0")


def test_accuracy_follows_uneven_task_boundaries():
    made_up(7, shape=(5,), each=25)
    run = tiny.train({"data.name": "own", "method.name": "joint", "train.epochs": 10})
    of_run, model = stream(tasks=3), tiny.final_model(run)
    assert sizes(of_run) == [3, 2, 2]
    batch = of_run.test.batch(of_run.test.ids(1, 2, 3))
    right, labels = (model(batch.x).argmax(1) == batch.y).numpy(), batch.y.numpy()
    expected = [100 * right[np.isin(labels, rows)].mean() for rows in ([0, 1, 2], [3, 4], [5, 6])]
    assert run.summary()["accuracy_matrix"][-1] == pytest.approx(expected)
    assert run.summary()["last_accuracy"] == pytest.approx(100 * right.mean())


def test_features_are_standardised_one_by_one():
    made_up(3, shape=(4,))
    of_features = stream(tasks=1)
    x = of_features.train.batch(of_features.train.ids(1)).x
    assert torch.allclose(x.mean(0), torch.zeros(4), atol=1e-4)
    assert torch.allclose(x.std(0, correction=0), torch.ones(4), atol=1e-4)
    for keys in ({"augment": True}, {"scenario": "rotated"}):
        with pytest.raises(UserError, match="features, not images"):
            stream(tasks=1, **keys)


def test_a_task_permutes_every_channel_and_split_alike():
    made_up(2, shape=(3, 4, 5))
    permuted = stream(scenario="permuted", tasks=3)
    orders = permuted.curriculum.permutations
    assert len({tuple(order) for order in orders}) == 3
    for samples in (permuted.train, permuted.test):
        plain, second, third = samples.batch(np.array([samples.ids(t)[1] for t in (1, 2, 3)])).x
        assert torch.equal(second.flatten(1), plain.flatten(1)[:, orders[1]])
        assert torch.equal(third.flatten(1), plain.flatten(1)[:, orders[2]])


def test_rotation_agrees_with_scipy_on_oblong_images():
    made_up(2, shape=(1, 8, 12))
    rotated = stream(scenario="rotated", tasks=6, normalize=False)
    plain, turned = rotated.test.batch(np.array([rotated.test.ids(t)[0] for t in (1, 2)])).x[:, 0]
    expected = ndimage.rotate(plain.numpy(), 30, reshape=False, order=1, mode="grid-constant")
    assert np.allclose(turned, expected, atol=1e-5)


def test_domains_become_tasks():
    made_up(3, domains=["a", "b", "c", "d", "e", "f"])
    assert stream(scenario="domain").tasks == 6
    assert "left out: f" in stream(scenario="domain", tasks=5).curriculum.notes[0]
    chosen = stream(scenario="domain", domain_order=["c", "a"])
    for task, domain in zip(chosen.curriculum.tasks, (2, 0), strict=True):
        assert chosen.dataset.train.domain[task.train].tolist() == [domain] * 24
        assert chosen.dataset.test.domain[task.test].tolist() == [domain] * 6
    with pytest.raises(UserError, match="Unknown domain 'z'"):
        stream(scenario="domain", domain_order=["z"])
    with pytest.raises(UserError, match="has no domains"):
        stream(name="tiny", scenario="domain")


@pytest.mark.parametrize("scenario", ["permuted", "rotated", "domain"])
def test_scenarios_with_shared_classes_train(scenario):
    made_up(3, domains=["a", "b", "c"])
    summary = tiny.train({"data.name": "own", "data.scenario": scenario}).summary()
    assert len(summary["accuracy_matrix"][-1]) == 3
    assert summary["class_incremental"] == summary["task_incremental"]


def test_validation_samples_are_stratified_and_never_trained_on():
    held = stream(name="tiny", tasks=3, validation=0.25)
    for task in held.curriculum.tasks:
        assert not set(task.train) & set(task.validation)
        assert np.unique_counts(held.dataset.train.y[task.validation]).counts.tolist() == [5, 5]
    run = tiny.train({"data.validation": 0.25})
    batch = held.validation.batch(held.validation.ids(1, 2, 3))
    right = tiny.final_model(run)(batch.x).argmax(1) == batch.y
    assert run.summary()["validation"]["last_accuracy"] == pytest.approx(100 * right.sum() / 30)


def test_a_validation_split_that_came_with_the_data_is_used():
    made_up(2, splits=("train", "test", "validation"))
    own = stream(tasks=1, validation=0.1, normalize=False)
    assert len(own.train.ids(1)) == 20
    x = own.validation.batch(own.validation.ids(1)).x
    assert np.array_equal((255 * x).round(), own.dataset.validation.x)


def test_data_read_from_disk_trains_to_the_same_weights(monkeypatch):
    made_up(6)
    settings = {"data.name": "own", "data.augment": True}
    resident = tiny.weights_hash(tiny.train(settings))
    monkeypatch.setattr(streams, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(Stream, "resident", None)
    assert tiny.weights_hash(tiny.train(settings)) == resident


def test_a_last_batch_of_one_does_not_break_batchnorm():
    run = tiny.train({"model.batchnorm": True, "method.name": "finetune", "train.batch_size": 13})
    assert run.summary()["steps"] == 3 * 2 * 3


def test_label_noise_moves_that_share_of_training_labels_within_their_task():
    clean = Stream(DataConfig(tasks=2, validation=0.2), torch.device("cpu"))
    noisy = Stream(DataConfig(tasks=2, validation=0.2, label_noise=0.3), torch.device("cpu"))
    for task in (1, 2):
        ids = clean.train.ids(task)
        assert (noisy.train.labels[ids] != clean.train.labels[ids]).mean() == pytest.approx(0.3)
        assert set(noisy.train.labels[ids]) == set(clean.classes_of(task))
    assert (noisy.test.labels == clean.test.labels).all()
    assert (noisy.validation.labels == clean.validation.labels).all()
