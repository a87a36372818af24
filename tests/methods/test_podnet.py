import math

import numpy as np
import pytest
import tiny
import torch

from labcore.methods.podnet import flat_loss, margin_loss, pooled, softened_loss, spatial_loss
from labcore.models.cosine_heads import ProxyHead
from labcore.models.serialization import Checkpoint

PODNET = {"method.name": "podnet", "method.memory": 12}


def in_second_task(*overrides):
    learner = tiny.learner(PODNET, *overrides)
    learner.begin_task(1)
    learner.method.end_task()
    learner.begin_task(2)
    learner.enter_phase(learner.method.phases(2)[0])
    return learner


def test_a_class_scores_the_softmax_weighted_mean_of_its_cosines():
    head = ProxyHead(width=2, classes=1, proxies=2)
    proxies, log_sigma = torch.tensor([[[5.0, 0.0], [0.0, 2.0]]]), torch.tensor([math.log(3)])
    head.load_state_dict({"proxies": proxies, "log_sigma": log_sigma})
    assert head(torch.tensor([[7.0, 0.0]])).item() == pytest.approx(3 * math.e / (math.e + 1))


def test_the_margin_counts_against_the_own_class_alone_and_the_loss_stops_at_zero():
    logits = torch.tensor([[1.0, 0.0, math.log(3)], [0.0, 9.0, 0.0]])
    loss = margin_loss(logits, torch.tensor([0, 1]), torch.tensor(0.6))
    assert loss.item() == pytest.approx((math.log(4) - 1 + 0.6) / 2)


def test_without_the_hinge_the_loss_is_the_codes():
    logits = torch.tensor([[1.0, 0.0, -1.0, -math.inf]])
    right, wrong = (softened_loss(logits, torch.tensor([label])).item() for label in (0, 1))
    assert right == pytest.approx(math.log(1 + math.exp(-1) + math.exp(-2)))
    assert wrong == pytest.approx(1 + math.log(2 + math.exp(-2)))
    hashes = {tiny.weights_hash(tiny.train(PODNET, {"method.hinge": on})) for on in (True, False)}
    assert len(hashes) == 2


def test_pooling_sums_squares_along_each_side():
    image = torch.tensor([[[[1.0, -2.0], [0.0, 1.0]]]])
    assert torch.allclose(pooled(image), torch.tensor([[5.0, 1.0, 1.0, 5.0]]) / math.sqrt(52))
    assert torch.allclose(pooled(torch.tensor([[3**0.5, -2.0]])), torch.tensor([0.6, 0.8]))


def test_the_spatial_and_flat_losses():
    corner = torch.tensor([[[[2.0, 0.0], [0.0, 0.0]]]])
    # Mirrored, its rows' sums stay and its columns' swap: (1, 0, 1, 0)/√2 against (1, 0, 0, 1)/√2.
    loss = spatial_loss([corner.flip(3), corner], [pooled(corner)] * 2)
    assert loss.item() == pytest.approx((1 + 0) / 2, abs=1e-4)
    assert flat_loss(torch.tensor([[3.0, 4.0]]), torch.tensor([[2.0, 0.0]])) == pytest.approx(0.4)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_the_distillation_has_two_derivatives_at_distance_zero(value):
    stage = torch.full((2, 3), value, requires_grad=True)
    loss = spatial_loss([stage], [pooled(stage.detach())]) + flat_loss(stage, stage.detach())
    (gradient,) = torch.autograd.grad(loss, stage, create_graph=True)
    (product,) = torch.autograd.grad(gradient[0, 0], stage)
    assert gradient.abs().max() < 1e-6
    assert product.isfinite().all()


def test_the_distillation_is_weighted_by_the_root_of_seen_over_new():
    method = in_second_task({"method.spatial": 5.0, "method.flat": 2.0}).method
    with torch.no_grad():
        method.model.backbone[1].bias.add_(0.5)
    ids = method.stream.train.ids(2)
    batch = method.batch(ids)
    new, old = method.model.backbone(batch.x), method.teacher.backbone(batch.x)
    margin = torch.tensor(method.settings.sigma * method.settings.margin)
    learn = margin_loss(method.model(batch.x)[:, :4], batch.y, margin)
    keep = 5 * spatial_loss([new], [pooled(old)]) + 2 * flat_loss(new, old)
    assert method.prepare(ids)().item() == pytest.approx((learn + math.sqrt(2) * keep).item())


@pytest.mark.parametrize("learn_sigma", [False, True])
def test_only_the_tasks_own_proxies_move_under_momentum_and_weight_decay(learn_sigma):
    hard = {"optimizer.momentum": 0.9, "optimizer.weight_decay": 0.1, "step.name": "cflat"}
    run = tiny.train(PODNET, hard, {"method.learn_sigma": learn_sigma})
    before, after = (Checkpoint(run, f"task-000{task}").model("cpu").head for task in (1, 2))
    moved = (before.proxies != after.proxies).flatten(1).any(1)
    assert moved.tolist() == [False, False, True, True, False, False]
    assert (before.sigma != after.sigma).item() == learn_sigma


def test_the_fine_tune_is_balanced_herded_and_scaled():
    learner = in_second_task({"train.epochs": 160, "optimizer.lr": 0.1})
    learner.leave_phase()
    method = learner.method
    _, phase = method.phases(2)
    assert (phase.epochs, phase.optimizer["lr"]) == (20, pytest.approx(0.005))
    assert np.bincount(method.stream.train.labels[phase.ids]).tolist() == [6] * 4
    assert set(np.concatenate(method.herded(6))) < set(phase.ids)
    assert len(in_second_task({"method.finetune_length": 0}).method.phases(2)) == 1


@pytest.mark.parametrize(
    "chosen",
    [
        {"model.hidden": []},
        {"model.name": "vit", "model.width": 8, "model.depth": 1, "model.patch": 5},
        {"data.scenario": "task"},
        {"data.tasks": "all"},
    ],
)
def test_other_backbones_and_streams_train(chosen):
    assert math.isfinite(tiny.train(PODNET, chosen).summary()["last_accuracy"])
