from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
from torch.nn import functional as F

from labcore.errors import UserError
from labcore.figures.build import build_figure, live_figure_names
from labcore.figures.export.files import render
from labcore.jobs.runs import train_here
from labcore.methods.ogd import extended
from labcore.methods.parts.stored_gradients import whitening
from labcore.methods.sfao import Tally
from labcore.models.weights import Weights
from labcore.store.schema.events import Note

SFAO, OGD = {"method.name": "sfao"}, {"method.name": "ogd", "method.gradients": 10}
PLAIN = {"method.name": "finetune"}
MOMENTUM = {"optimizer.momentum": 0.9, "optimizer.weight_decay": 0.1}
ADAM = {"optimizer.name": "adamw", "optimizer.lr": 0.01, "optimizer.weight_decay": 0.1}
LONG = {"train.epochs": 8, "train.snapshots": 0, "train.evaluations": 1}  # 24 steps a task
PARAMETERS = 101 * 16 + 17 * 6


def thresholds(project, accept):
    return {"method.project_above": project, "method.accept_above": accept}


def in_second_task(*overrides):
    learner = tiny.learner(*overrides)
    for task in (1, 2):
        learner.begin_task(task)
        learner.enter_phase(learner.method.phases(task)[0])
        if task == 1:
            move(learner)
            learner.leave_phase()
            learner.method.end_task()
    return learner


def move(learner):
    method = learner.method
    weights = Weights(method.model.parameters())
    before = weights.read()
    learner.step(method.stream.train.ids(method.task)[::3], 1, learner.optimizer_settings.lr)
    return weights.read() - before


def by_layer(method, vector):
    return vector.split(list(method.sizes.values()))


@pytest.mark.parametrize("optimizer", [{}, MOMENTUM, ADAM])
def test_always_accepting_is_fine_tuning_bit_for_bit(optimizer):
    gated, plain = tiny.train(SFAO, thresholds(-2, -2), optimizer), tiny.train(PLAIN, optimizer)
    assert tiny.weights_hash(gated) == tiny.weights_hash(plain)


@pytest.mark.parametrize("optimizer", [{}, MOMENTUM, ADAM])
def test_always_projecting_moves_each_layer_at_right_angles_to_its_buffer(optimizer):
    learner = in_second_task(SFAO, thresholds(-2, 2), optimizer, {"method.sampled": 2})
    method = learner.method
    for _ in range(3):
        for u, G in zip(by_layer(method, move(learner)), method.buffers, strict=True):
            assert len(G) > 2
            assert u.norm() > 1e-3
            assert (G @ u).abs().max() < 1e-4 * u.norm()


def test_projecting_on_the_sample_protects_only_the_sampled():
    only_two = {"method.project_on": "sample", "method.sampled": 2}
    learner = in_second_task(SFAO, thresholds(-2, 2), only_two)
    u = by_layer(learner.method, move(learner))[0]
    assert ((learner.method.buffers[0] @ u).abs() < 1e-5 * u.norm()).sum() == 2


@pytest.mark.parametrize("optimizer", [MOMENTUM, ADAM])
def test_a_discarded_layer_stands_still_while_its_neighbour_moves(optimizer):
    learner = in_second_task(SFAO, thresholds(-0.9, -0.9), optimizer)
    method = learner.method
    assert all(u.any() for u in by_layer(method, move(learner)))  # so there is momentum now
    objective = method.prepare(method.stream.train.ids(2)[::3])
    weights = Weights(method.model.parameters())
    gradient = weights.join(torch.autograd.grad(objective(), weights.parameters))
    method.buffers[0] = -F.normalize(by_layer(method, gradient)[0], dim=0)[None]
    method.whitenings[0] = torch.ones(1, 1)
    first, head = by_layer(method, move(learner))
    assert not first.any()
    assert head.any()


@pytest.mark.parametrize(
    ("project", "accept", "expected"),
    [(0.0, 0.3, [2, -4, 1, 2]), (0.3, 0.4, [0, 0, 1, 2]), (0.4, 0.5, [0, 0, 0, 0])],
)
def test_the_largest_signed_cosine_decides(project, accept, expected):
    method = in_second_task(SFAO, thresholds(project, accept)).method
    method.buffers[0], method.whitenings[0] = torch.eye(2, 101 * 16), torch.eye(2)
    gradient = F.pad(torch.tensor([2.0, -4, 1, 2]), (0, PARAMETERS - 4))  # cosines 0.4 and −0.8
    assert method.constrain(method.transform_gradient(gradient))[:4].tolist() == expected


def test_the_buffer_skips_duplicates_and_zeros_and_is_a_fair_reservoir():
    method = tiny.learner(SFAO, {"method.capacity": 3}).method
    axes = torch.eye(5, 17 * 6)
    method.store(1, torch.stack([2 * axes[0], 0 * axes[1], 0.1 * axes[1] - axes[0], axes[2]]))
    assert torch.equal(method.buffers[1], axes[[0, 2]])
    kept = torch.zeros(5)
    for fourth, fifth in product(range(4), range(5)):  # every way in which the draws can fall
        draws = SimpleNamespace(integers={4: fourth, 5: fifth}.get)
        method.context = replace(method.context, memory_random=draws)
        method.buffers[1], method.offered[1] = axes[:0], 0
        method.store(1, axes[:2])
        method.store(1, axes[2:])
        kept += method.buffers[1].sum(0)[:5]
    assert kept.tolist() == [20 * 3 / 5] * 5


def test_dependent_rows_give_the_projector_of_a_pseudo_inverse():
    random = torch.Generator().manual_seed(0)
    rows = F.normalize(torch.randn(9, 4, generator=random) @ torch.randn(4, 30, generator=random))
    expected = np.linalg.pinv(rows.numpy(), 1e-5) @ rows.numpy()
    for basis in (whitening(rows) @ rows, extended(extended(rows[:0], rows[:2]), rows)):
        assert len(basis) == 4
        assert np.allclose(basis.T @ basis, expected, atol=1e-5)
        assert len(extended(basis, rows)) == 4


@pytest.mark.parametrize("optimizer", [{}, MOMENTUM, ADAM])
def test_ogd_keeps_a_linear_models_old_true_logits(optimizer):
    linear = {"model.hidden": [], "method.gradients": 40}
    learner = in_second_task(OGD, linear, optimizer)
    method = learner.method
    old = method.stream.train.batch(method.stream.train.ids(1))
    before = method.model(old.x).detach()
    for _ in range(3):
        moved = move(learner)
        assert (method.basis @ moved).norm() < 1e-4 * moved.norm()
    change = method.model(old.x).detach() - before
    assert change.gather(1, old.y[:, None]).abs().max() < 1e-4 < 0.1 < change.abs().max()


def test_ogd_moves_a_deep_model_at_right_angles_to_its_basis_under_adam():
    learner = in_second_task(OGD, tiny.CNN, ADAM)
    basis, moved = learner.method.basis, move(learner)
    assert torch.allclose(basis @ basis.T, torch.eye(10), atol=1e-5)
    assert (basis @ moved).norm() < 1e-4 * moved.norm()


@pytest.mark.parametrize("chosen", [SFAO, OGD])
def test_collecting_gradients_leaves_batch_norm_alone(chosen):
    method = in_second_task(chosen, tiny.CNN).method
    before = {name: tensor.clone() for name, tensor in method.model.state_dict().items()}
    assert any("running_mean" in name for name in before)
    method.end_task()
    assert all(torch.equal(t, before[name]) for name, t in method.model.state_dict().items())
    assert all(module.training for module in method.model.modules())


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        (OGD, r"30 stored gradients of 107,006 parameters .* 12\.8 MB.*method\.gradients"),
        (SFAO, r"75 stored .* 32\.1 MB.*method\.capacity"),
        (SFAO | thresholds(0.6, 0.5), "must be at most method.accept_above"),
    ],
)
def test_refusals_give_the_size_and_the_cure(chosen, message):
    with pytest.raises(UserError, match=message):
        tiny.new_run(chosen, {"model.hidden": [1000], "method.limit_mb": 12})


def test_a_cosine_on_a_bins_edge_counts_below_it():
    tally = Tally()
    tally.add(torch.tensor([0, 1, 1, 2]), torch.tensor([-1.0, 0.0, 0.01, 1.0]))
    assert np.flatnonzero(tally.report()["cosines"]).tolist() == [0, 39, 40, 79]


def test_decisions_are_live_within_a_task_and_the_same_after_resuming(monkeypatch):
    straight, paused = tiny.train(SFAO, LONG), tiny.new_run(SFAO, LONG)

    def counts():
        maps = [panel.marks[0] for panel in build_figure("decisions", [paused]).panels[:3]]
        assert np.allclose(np.nan_to_num(sum(each.values for each in maps), nan=100), 100)
        return sum(each.details["count"] for each in maps).tolist()

    tiny.train_until(paused, 24 + 13, monkeypatch)
    assert counts() == [10, 10]
    tiny.train_until(paused, 48 + 21, monkeypatch)
    assert counts() == [24, 24, 20, 20]
    train_here(paused)
    assert counts() == [24] * 4
    assert tiny.all_series(paused) == tiny.all_series(straight)
    ours, theirs = (render(build_figure("decisions", [run]), "csv") for run in (paused, straight))
    assert ours.replace(paused.id.encode(), straight.id.encode()) == theirs
    assert len(straight.history().series("decisions/layers")[0]) == 4
    assert not straight.history().events(Note)


def test_discarding_everything_is_noted_once_and_early():
    run = tiny.train(SFAO, thresholds(2, 2), LONG)
    (note,) = run.history().events(Note)
    assert "100% of the layers' updates in the first 10 steps of task 2" in note.text
    assert "layer 1, 2" in build_figure("decisions", [run]).notes[0]


def test_the_cost_figure_compares_finished_runs():
    plain, ogd, sfao = runs = [tiny.train(PLAIN), tiny.train(OGD), tiny.train(SFAO)]
    assert "cost" not in live_figure_names([ogd, tiny.new_run()])
    assert "cost" in live_figure_names([plain, ogd])
    stored, times = build_figure("cost", runs).panels
    sizes = [0, 30 * 4 * PARAMETERS, sfao.summary()["stored_bytes"]]
    assert [1e6 * bar.y[0] for bar in stored.marks] == pytest.approx(sizes)
    assert [bar.details["ratio"] * max(sizes) for bar in stored.marks] == pytest.approx(sizes)
    assert [bar.y[0] for bar in times.marks] == [run.summary()["step_seconds"] for run in runs]
    assert min(bar.details["ratio"] for bar in times.marks) == 1
