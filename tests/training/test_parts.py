import numpy as np
import pytest
import tiny
import torch

from labcore.config.experiment import DataConfig
from labcore.config.schedules import learning_rate
from labcore.data.dataset import load_dataset
from labcore.data.sampling import draw_sample
from labcore.data.scenarios import class_order, cut
from labcore.data.transforms import augment
from labcore.methods.base import Phase
from labcore.models.serialization import Checkpoint
from labcore.store.derived.scores import summarise
from labcore.training.optimizers import SGDSettings
from labcore.training.parts.batching import batches


def test_metrics_follow_a_hand_worked_matrix():
    figures = summarise([[80], [90, 70], [50, 40, 100]], sizes=[100, 300, 100])
    assert figures.last_accuracy == pytest.approx((50 + 3 * 40 + 100) / 5)
    assert figures.average_accuracy == pytest.approx((80 + 75 + 54) / 3)
    assert figures.forgetting == pytest.approx(((90 - 50) + (70 - 40)) / 2)
    assert figures.backward_transfer == pytest.approx(((50 - 80) + (40 - 70)) / 2)
    assert summarise([[80]], [10]).forgetting is None


@pytest.mark.parametrize(
    ("keys", "make"),
    [
        ({"schedule": "constant"}, lambda o: torch.optim.lr_scheduler.ConstantLR(o, 1.0)),
        ({"schedule": "cosine"}, lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 20)),
        ({"schedule": "milestones"}, lambda o: torch.optim.lr_scheduler.MultiStepLR(o, [10, 15])),
        (
            {"schedule": "milestones", "milestones": [1, 3]},
            lambda o: torch.optim.lr_scheduler.MultiStepLR(o, [5, 15]),
        ),
    ],
)
def test_schedules_match_torchs(keys, make):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.05)
    scheduler, settings = make(optimizer), SGDSettings(name="sgd", **keys)
    for step in range(20):
        assert learning_rate(settings, step, 20, 4) == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()


@pytest.mark.parametrize(("count", "sizes"), [(9, [4, 5]), (10, [4, 4, 2]), (8, [4, 4]), (3, [3])])
def test_an_epoch_covers_every_sample_and_leaves_no_batch_of_one(count, sizes):
    epoch = [ids for _, ids in batches(Phase(np.arange(count), epochs=1), 4, 0, (1, 0), done=0)]
    assert [len(ids) for ids in epoch] == sizes
    assert sorted(np.concatenate(epoch)) == list(range(count))


def test_fashion_mini_is_what_it_says():
    data = load_dataset("fashion-mini")
    assert np.bincount(data.train.y).tolist() == [1000] * 10
    assert np.bincount(data.test.y).tolist() == [200] * 10
    assert data.shape == (1, 28, 28)
    # Fashion-MNIST's usual normalisation constants.
    assert (data.mean[0], data.std[0]) == pytest.approx((0.286, 0.353), abs=0.003)


def test_shuffled_class_order_is_the_papers():
    assert class_order(100, DataConfig())[:10] == [68, 56, 78, 8, 23, 84, 90, 65, 74, 76]


def test_uneven_tasks_follow_their_real_boundaries():
    data = tiny.tiny()
    tasks = cut(data, DataConfig(tasks=2, class_order=[5, 0, 3])).tasks
    assert [task.classes for task in tasks] == [range(2), range(2, 3)]
    assert [set(data.test.y[task.test]) for task in tasks] == [{5, 0}, {3}]


def test_measurement_samples_are_fixed_and_balanced():
    stream = tiny.learner().method.stream
    first, again = (draw_sample(stream, seed=0, task=3, count=30).batches[0] for _ in range(2))
    assert torch.equal(first[0], again[0])
    assert torch.bincount(first[1] // 2).tolist() == [10, 10, 10]


def test_each_augmented_image_is_a_shifted_flipped_rescaled_original():
    image = torch.arange(1, 129, dtype=torch.uint8).view(1, 2, 8, 8)
    padded = torch.nn.functional.pad(image[0], (1, 1, 1, 1)).float()
    crops = [padded[:, r : r + 8, c : c + 8] for r in range(3) for c in range(3)]
    candidates, met = crops + [crop.flip(2) for crop in crops], set()
    for result in augment(image.expand(300, -1, -1, -1), np.random.default_rng(0)):
        (match,) = (
            index
            for index, crop in enumerate(candidates)
            if torch.allclose(result, crop * (result.sum() / crop.sum()), atol=1e-2)
        )
        assert abs(result.sum() / candidates[match].sum() - 1) <= 63 / 255 + 1e-6
        met.add(match)
    assert len(met) == 18


def test_old_and_new_accuracy_weigh_tasks_by_their_size():
    figures = summarise([[90], [60, 80], [30, 70, 100]], [10, 30, 10])
    assert figures.new_task_accuracy == 90
    assert figures.old_task_accuracy == (60 + (30 * 10 + 70 * 30) / 40) / 2


def test_forward_transfer_is_worked_from_the_checkpoints():
    run = tiny.train({"data.scenario": "rotated", "data.rotation": 30, "train.epochs": 4})
    stream = tiny.learner({"data.scenario": "rotated", "data.rotation": 30}).method.stream

    def accuracy(after, task):
        batch = stream.test.batch(stream.test.ids(task))
        model = Checkpoint(run, f"task-{after:04d}").model(torch.device("cpu"))
        return 100 * (model(batch.x).argmax(1) == batch.y).double().mean().item()

    expected = np.mean([accuracy(task - 1, task) - accuracy(0, task) for task in (2, 3)])
    assert expected > 10
    assert run.summary()["forward_transfer"] == pytest.approx(expected)
