from itertools import combinations

import numpy as np
import pytest
import tiny
import torch
from test_gpm import ADAM, after_one_task, train_task

from labcore.data.stream import Batch
from labcore.figures.build import build_figure
from labcore.methods.parts.layer_inputs import Matrices
from labcore.models.serialization import Checkpoint
from labcore.models.weights import Weights
from labcore.store.schema.events import TaskEnd

VARIANTS = ["fs-gpm", "la-gpm", "dgpm", "fs-dgpm", "la-dgpm"]
SMOOTH = {"model.activation": "tanh", "method.threshold": 0.8, "method.eta1": 0.5}


def in_double_precision(*overrides):
    """A method at the start of task 2, with Λ off its bounds, and a batch of 8 new and 8 old."""
    _, method = after_one_task(SMOOTH, *overrides)
    method.task = 2
    method.model.double()
    ((name, M),) = method.bases.items()
    method.bases = {name: M.double()}
    method.importances = {name: torch.linspace(0.3, 0.9, M.shape[1]).double()}
    train = method.stream.train
    batch = train.batch(np.concatenate([train.ids(2)[::5], train.ids(1)[::5]]))
    return method, name, Batch(batch.x.double(), batch.y)


def finite_differences(function, at):
    steps = 1e-5 * torch.eye(len(at)).double()
    return torch.stack([(function(at + h) - function(at - h)).detach() / 2e-5 for h in steps])


@pytest.mark.parametrize(("variant", "sign"), [("fs-dgpm", 1), ("la-dgpm", -1)])
def test_the_look_ahead_is_two_projected_steps(variant, sign):
    method, name, batch = in_double_precision({"method.name": variant})
    _, ahead = method.look_ahead(batch, 8, method.importances)
    model, loss, M = method.model, method.loss(), method.bases[name]
    layer, P = model.get_submodule(name), M @ method.importances[name].diag() @ M.T
    joint = []
    for half in (slice(0, 4), slice(4, 8)):
        model.zero_grad()
        loss(model(batch.x[half]), batch.y[half]).backward()
        projected = torch.column_stack([layer.weight.grad, layer.bias.grad]) @ P
        layer.weight.grad, layer.bias.grad = projected[:, :-1].clone(), projected[:, -1].clone()
        for parameter in model.parameters():
            parameter.data += sign * 0.5 * parameter.grad.clamp(-2, 2)
        joint.append(loss(model(batch.x), batch.y).item())
    assert ahead.item() == pytest.approx(np.mean(joint), rel=1e-10)


def test_the_second_order_gradients_match_finite_differences():
    method, name, batch = in_double_precision(
        {"method.name": "fs-dgpm", "method.look_ahead": "second-order"}
    )
    importances, bias = method.importances[name].requires_grad_(), method.model.head.bias

    def objective(values):
        return method.look_ahead(batch, 8, {name: values})[1]

    def at_bias(values):
        bias.data = values
        return objective(importances)

    slopes, gradient = torch.autograd.grad(objective(importances), [importances, bias])
    assert slopes.abs().max() > 1e-3
    assert torch.allclose(slopes, finite_differences(objective, importances), atol=1e-7)
    assert torch.allclose(gradient, finite_differences(at_bias, bias.data.clone()), atol=1e-7)


@pytest.mark.parametrize("variant", ["fs-dgpm", "la-dgpm"])
def test_the_slopes_under_a_perturbation_match_finite_differences(variant):
    method, name, batch = in_double_precision({"method.name": variant})
    weights, importances = Weights(method.model.parameters()), method.importances[name]
    theta = weights.read()
    offset = 0.1 * torch.sin(torch.arange(len(theta))).double()

    def perturbed(values):
        method.importances = {name: values}
        weights.write(theta + method.perturb(offset))
        return method.loss()(method.model(batch.x), batch.y)

    gradient = weights.join(torch.autograd.grad(perturbed(importances), weights.parameters))
    (slopes,) = method.slopes(offset, gradient)
    assert slopes.abs().max() > 1e-4
    assert torch.allclose(slopes, finite_differences(perturbed, importances), atol=1e-8)


def test_the_look_ahead_has_one_dropout_mask_and_moves_buffers_as_a_plain_pass_does():
    noisy = {"model.batchnorm": True, "model.dropout": 0.5, "method.eta1": 1e-12}
    method, _, batch = in_double_precision({"method.name": "fs-dgpm"}, noisy)
    twin, *_ = in_double_precision({"method.name": "fs-dgpm"}, noisy)
    twin.model.load_state_dict(method.model.state_dict())
    torch.manual_seed(0)
    plain, state = twin.loss()(twin.model(batch.x), batch.y), torch.get_rng_state()
    torch.manual_seed(0)
    here, ahead = method.look_ahead(batch, 8, method.importances)
    assert [here.item(), ahead.item()] == pytest.approx([plain.item()] * 2, rel=1e-8)
    assert torch.equal(torch.get_rng_state(), state)
    assert all(map(torch.equal, method.model.buffers(), twin.model.buffers()))


def test_an_sgd_step_is_the_gradient_times_one_less_the_importances():
    learner, method = after_one_task({"method.name": "dgpm", "method.clip": 1e9})
    ((name, M),) = method.bases.items()
    method.importances = {name: torch.linspace(0, 1, M.shape[1])}
    method.memory.draw = lambda count: method.memory.ids[:count]
    learner.begin_task(2)
    (phase,) = method.phases(2)
    learner.enter_phase(phase)
    weights, ids = Weights(method.model.parameters()), phase.ids[::4]
    batch = method.batch(np.concatenate([ids, method.memory.ids[:10]]))
    loss = method.loss()(method.model(batch.x), batch.y)
    G = Matrices(method.model, weights.join(torch.autograd.grad(loss, weights.parameters)))[name]
    before = weights.read()
    learner.step(ids, 2, 0.1)
    expected = -0.1 * (G - G @ M @ method.importances[name].diag() @ M.T)
    assert torch.allclose(
        Matrices(method.model, weights.read() - before)[name], expected, atol=1e-6
    )


def test_fixed_importances_keep_the_displacement_orthogonal_under_adam_with_decay():
    learner, method = after_one_task({"method.name": "fs-gpm", "step.name": "cflat"}, ADAM)
    weights = Weights(method.model.parameters())
    before = weights.read()
    train_task(learner, 2)
    ((name, M),) = method.bases.items()
    move = Matrices(method.model, weights.read() - before)[name]
    assert (move @ M).abs().max() < 1e-6 < 1e-3 < move.abs().max()


@pytest.mark.parametrize(
    "step", [{}, {"step.name": "cflat"}, {"step.name": "cflat++", "step.A": 1.0}]
)
def test_the_variants_differ_and_the_learned_importances_move(step):
    common = {"data.scenario": "task", "data.tasks": 2, "train.snapshots": 0, **step}
    runs = {name: tiny.train(common, {"method.name": name}) for name in VARIANTS}
    weights = [Weights(tiny.final_model(run).parameters()).read() for run in runs.values()]
    assert min((a - b).norm() for a, b in combinations(weights, 2)) > 1e-5
    for name, run in runs.items():
        learned = run.history().events(TaskEnd)[-1].method.get("importances")
        assert bool(learned) == ("dgpm" in name)
        if learned:
            assert 0 <= min(learned["backbone.1"]) < 0.999
            assert max(learned["backbone.1"]) <= 1
    assert len(build_figure("basis", list(runs.values())).panels) == 5 + 3


def test_a_step_that_does_not_fire_has_no_look_ahead_and_leaves_the_importances():
    shut = {"step.name": "cflat++", "step.A": 1e9, "data.tasks": 2, "train.snapshots": 0}
    up, down = (tiny.train(shut, {"method.name": name}) for name in ("fs-dgpm", "la-gpm"))
    assert tiny.weights_hash(up) == tiny.weights_hash(down)
    assert set(up.history().series("importance/least")[1]) == {1}


def test_repeated_batches_enter_the_memory_once():
    run = tiny.train({"method.name": "fs-gpm", "method.repeats": 2, "data.tasks": 2})
    assert sorted(Checkpoint(run, "task-0002").state("memory_ids")) == list(range(120))


def test_tasks_before_a_sharpness_aware_step_begins_keep_the_look_ahead():
    common = {"method.name": "fs-dgpm", "train.snapshots": 0, "train.epochs": 1}
    runs = tiny.train(common), tiny.train(common, {"step.name": "cflat", "step.from_task": 3})
    for task, same in (("task-0002", True), ("task-0003", False)):
        plain, late = (run.checkpoints.header(task).weights_sha256 for run in runs)
        assert (plain == late) == same


def test_exact_curvature_follows_the_same_projected_perturbations():
    moves = []
    for curvature in ("finite-difference", "exact"):
        step = {"step.name": "cflat", "step.curvature": curvature, "step.rho": 0.01}
        learner, method = after_one_task(
            {"method.name": "la-dgpm", "model.activation": "tanh", "step.lam": 20.0}, step
        )
        train_task(learner, 2)
        moves.append(Weights(method.model.parameters()).read())
    learner, method = after_one_task(
        {"method.name": "la-dgpm", "model.activation": "tanh", "step.lam": 0.0}, step
    )
    train_task(learner, 2)
    unpenalised = Weights(method.model.parameters()).read()
    assert (moves[0] - moves[1]).norm() < 0.05 * (moves[1] - unpenalised).norm()
