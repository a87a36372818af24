"""iCaRL, WA and LwF."""

import math

import pytest
import tiny
import torch
from torch.nn import functional as F

from labcore.errors import UserError
from labcore.methods.parts.distillation import distillation
from labcore.methods.wa import align
from labcore.models.serialization import Checkpoint


def test_distillation_softens_the_old_logits_and_has_no_factor():
    # At T = 2 the teacher says (3/4, 1/4), and the student (1/5, 4/5).
    teacher = torch.tensor([[2 * math.log(3), 0.0]])
    student = torch.tensor([[0.0, 2 * math.log(4), 50.0]])
    expected = 0.75 * math.log(5) + 0.25 * math.log(1.25)
    assert distillation(student, teacher, 2).item() == pytest.approx(expected)


def test_aligning_scales_the_new_rows_alone():
    weight = torch.tensor([[3.0, 4.0], [1.0, 0.0], [0.0, 4.0], [8.0, 0.0], [7.0, 7.0]])
    assert align(weight, 0, 2) == 1
    assert align(weight, 2, 4) == 0.5
    assert weight.tolist() == [[3, 4], [1, 0], [0, 2], [4, 0], [7, 7]]


def test_wa_ends_a_task_with_equal_mean_norms():
    norms = tiny.final_model(tiny.train({"method.name": "wa"})).head.weight.detach().norm(dim=1)
    assert norms[4:].mean().item() == pytest.approx(norms[:4].mean().item())


@pytest.mark.parametrize(
    ("chosen", "first_class", "ce", "kd"),
    [
        ({"method.name": "icarl"}, 0, 1, 1),
        ({"method.name": "wa"}, 0, 1, 1),
        ({"method.name": "wa", "method.weighting": "classes"}, 0, 1 / 3, 2 / 3),
        ({"method.name": "lwf"}, 4, 1, 3),
    ],
)
def test_the_third_tasks_loss(chosen, first_class, ce, kd):
    learner = tiny.learner(chosen)
    method = learner.method
    for task in (1, 2):
        learner.begin_task(task)
        method.end_task()
    learner.begin_task(3)
    ids = method.stream.train.ids(3)
    batch = method.batch(ids)
    before = method.model(batch.x)[:, :4]
    with torch.no_grad():
        method.model.head.weight.mul_(-5)
    z = method.model(batch.x)
    learn = F.cross_entropy(z[:, first_class:], batch.y - first_class)
    keep = -((before / 2).softmax(1) * (z[:, :4] / 2).log_softmax(1)).sum(1).mean()
    assert method.prepare(ids)().item() == pytest.approx((ce * learn + kd * keep).item())


def test_a_restored_teacher_is_frozen_and_is_the_last_tasks_network(monkeypatch):
    run = tiny.new_run(tiny.CNN, {"method.name": "lwf"})
    tiny.train_until(run, 10, monkeypatch)
    teacher = Checkpoint(run, run.checkpoints.newest_first()[0]).state("method")["teacher"]
    assert not any(parameter.requires_grad for parameter in teacher.parameters())
    assert not any(module.training for module in teacher.modules())
    for name, then in Checkpoint(run, "task-0001").model("cpu").state_dict().items():
        assert torch.equal(teacher.state_dict()[name], then)


@pytest.mark.parametrize(
    ("chosen", "reason"),
    [
        ({"method.name": "lwf", "data.tasks": 4}, "one class"),
        ({"method.name": "wa", "data.scenario": "permuted"}, "same classes"),
        ({"method.name": "podnet", "data.scenario": "rotated"}, "same classes"),
    ],
)
def test_a_stream_that_defeats_the_method_is_refused(chosen, reason):
    with pytest.raises(UserError, match=reason):
        tiny.new_run(chosen)


@pytest.mark.parametrize("scenario", ["task", "rotated"])
@pytest.mark.parametrize("method", ["icarl", "lwf"])
def test_other_scenarios_train(method, scenario):
    summary = tiny.train({"method.name": method, "data.scenario": scenario}).summary()
    assert len(summary["accuracy_matrix"]) == 3
