import math

import pytest
import tiny
import torch

from labcore.figures.build import build_figure, live_figure_names
from labcore.figures.export.files import render
from labcore.jobs.runs import train_here
from labcore.methods.parts.low_rank import (
    SubspaceAdam,
    as_matrix,
    left_svd,
    principal,
    shrunk,
    sketched,
)
from labcore.models.weights import Weights
from labcore.store.schema.events import Note, Probe, TaskEnd

COSO = {"method.name": "coso", "method.lr": 0.01, "method.interval": 2, "train.snapshots": 0}
VIT = {"model.name": "vit", "model.width": 8, "model.depth": 2, "model.heads": 2, "model.patch": 5}


def train_task(learner, task, batch=10):
    """Gives each parameter's move."""
    method = learner.method
    before = {name: value.clone() for name, value in method.model.state_dict().items()}
    learner.begin_task(task)
    (phase,) = method.phases(task)
    learner.enter_phase(phase)
    for offset in range(4):
        learner.step(phase.ids[offset::4][:batch], 1, learner.optimizer_settings.lr)
    learner.leave_phase()
    return {name: value - before[name] for name, value in method.model.state_dict().items()}


def moved(moves):
    return {name for name, move in moves.items() if move.any()}


def sketch_of(matrices, rank):
    sketch = None
    for matrix in matrices:
        sketch = sketched(sketch, *left_svd(matrix), rank)
    return sketch


def stream_of_matrices():
    generator = torch.Generator().manual_seed(0)
    scales = 0.7 ** torch.arange(12.0, dtype=torch.float64)[:, None]
    return list(scales * torch.randn(30, 12, 9, generator=generator, dtype=torch.float64))


def test_shrinking_by_hand():
    sketch = shrunk(*left_svd(torch.diag(torch.tensor([3.0, 13.0, 5.0]))), rank=1)
    assert torch.allclose(sketch.abs(), torch.tensor([[0.0], [12.0], [0.0]]))


@pytest.mark.parametrize("rank", [1, 4, 8])
def test_frequent_directions_keeps_its_error_bound(rank):
    matrices = stream_of_matrices()
    A, S = torch.cat(matrices, dim=1), sketch_of(matrices, rank)
    errors, energies = torch.linalg.eigvalsh(A @ A.T - S @ S.T), torch.linalg.svdvals(A).square()
    assert S.shape == (12, rank)
    assert errors[0] > -1e-9
    for k in range(rank + 1):
        assert errors[-1] <= energies[k:].sum() / (rank + 1 - k)


@pytest.mark.parametrize("rank", [12, 100])
def test_a_sketch_as_large_as_the_matrix_is_exact(rank):
    matrices = stream_of_matrices()
    A, S = torch.cat(matrices, dim=1), sketch_of(matrices, rank)
    assert torch.allclose(S @ S.T, A @ A.T)


@pytest.mark.parametrize(
    ("values", "threshold", "count"),
    [
        ([9, 4, 1.5, 0.75**0.5], 0.98, 2),  # 81, 97, 99.25 and 100%
        ([1, 1, 1, 1], 0.75, 2),  # strictly below
        ([10, 1, 0, 0], 0.98, 0),
        ([2, 1, 1e-7, 0], 1.0, 1),
        ([0, 0, 0, 0], 0.98, 0),
    ],
)
def test_the_threshold_counts_the_shares_below_it(values, threshold, count):
    vectors, shares = principal(torch.diag(torch.tensor(values).float()), threshold)
    assert vectors.shape == (4, count)
    assert shares.sum().item() == pytest.approx(1 if any(values) else 0)


@pytest.mark.parametrize("side", ["output", "input"])
def test_two_adam_steps_by_hand_keep_the_moments_when_the_subspace_turns(side):
    shape = (2, 1) if side == "output" else (1, 2)
    weight, head, twin = (torch.zeros(shape, dtype=torch.float64) for _ in range(3))
    subspaces = {}
    ours = SubspaceAdam([{"params": [weight, head], "lr": 0.1}], subspaces.get, side)
    usual = torch.optim.Adam([twin], 0.1)
    for P, G in (([0.6, 0.8], [3, 4]), ([0, 1], [7, -2])):  # R = 5, then −2
        subspaces[weight] = weight.new_tensor(P).view(2, 1)
        weight.grad = head.grad = twin.grad = weight.new_tensor(G).view(shape)
        ours.step()
        usual.step()
    first = 0.1 * math.sqrt(0.001) / 0.1 * 0.5 / (math.sqrt(0.025) + 1e-6)
    second = 0.1 * math.sqrt(0.001999) / 0.19 * 0.25 / (math.sqrt(0.028975) + 1e-6)
    expected = [-0.6 * first, -0.8 * first - second]
    assert weight.flatten().tolist() == pytest.approx(expected, rel=1e-10)
    assert torch.equal(head, twin)


@pytest.mark.parametrize(
    ("settings", "batch"),
    [
        ({}, 10),
        ({"method.interval": 1}, 1),  # the gradient's rank is 1, and r₁ is 15
        ({"method.side": "input"}, 2),
        ({"method.history": "last", "step.name": "cflat"}, 10),
        ({"optimizer.momentum": 0.9, "optimizer.weight_decay": 0.1}, 10),
        (tiny.CNN, 10),
        (tiny.CNN | {"method.side": "input"}, 10),
        (VIT, 10),
    ],
)
def test_weights_move_at_right_angles_to_the_history(settings, batch):
    learner = tiny.learner(COSO, settings)
    method = learner.method
    for task in (1, 2):
        train_task(learner, task)
        method.end_task()
    moves = train_task(learner, 3, batch)
    assert any(M.shape[1] for M in method.history.values())
    for name, M in method.history.items():
        move = as_matrix(moves[f"{name}.weight"], method.settings.side)
        assert torch.allclose(M.T @ M, torch.eye(M.shape[1]), atol=1e-5)
        assert move.abs().max() > 1e-3
        assert (M.T @ move).norm() < 1e-5 * move.norm()
    weights = {f"{name}.weight" for name in method.history}
    assert moved(moves) == {*weights, "head.weight", "head.bias"}
    assert not moves["head.weight"][:4].any()
    assert not moves["head.bias"][:4].any()


def test_a_gradient_within_the_history_moves_nothing():
    learner = tiny.learner(COSO)
    method = learner.method
    method.history["backbone.1"] = torch.linalg.qr(torch.randn(16, 16)).Q
    assert moved(train_task(learner, 1)) == {"head.weight", "head.bias"}
    assert method.telemetry()["subspace/removed"] == pytest.approx(1, abs=1e-5)
    assert method.end_task()["subspaces"]["backbone.1"]["added"] == 0


@pytest.mark.parametrize(("history", "kept"), [("sketch", [0, 2]), ("last", [2]), ("none", [])])
def test_the_subspace_and_the_history_follow_every_kth_gradient(history, kept):
    method = tiny.learner(COSO, {"method.history": history, "method.rank": 1}).method
    weights = Weights(method.model.parameters())
    for step, size in enumerate([5.0, 9.0, 4.0, 9.0]):
        gradient = torch.zeros_like(weights.read())
        G = weights.split(gradient)[0]
        G[step, 0], G[15, 1] = size, 1.0
        method.transform_gradient(gradient)
        assert method.subspaces["backbone.1"].abs().argmax() == step - step % 2
    method.end_task()
    assert torch.allclose(method.history["backbone.1"].abs(), torch.eye(16)[:, kept], atol=1e-6)


def test_the_loss_is_of_the_task_s_own_head_at_the_temperature():
    learner = tiny.learner(COSO)
    learner.begin_task(2)
    method = learner.method
    ids = method.stream.train.ids(2)
    batch = method.batch(ids)
    expected = torch.nn.functional.cross_entropy(method.model(batch.x)[:, 2:4] / 3, batch.y - 2)
    assert torch.allclose(method.prepare(ids)(), expected)


def test_a_rate_of_zero_trains_the_heads_alone():
    learner = tiny.learner(COSO, tiny.CNN, {"method.lr": 0})
    assert moved(train_task(learner, 1)) == {"head.weight", "head.bias"}


def test_only_the_schedule_of_the_experiment_s_optimizer_applies_even_in_one_epoch():
    def train(**optimizer):
        keys = {f"optimizer.{key}": value for key, value in optimizer.items()}
        return tiny.train(COSO, {"train.epochs": 1}, keys)

    usual, other = train(), train(name="adamw", lr=7.0, weight_decay=0.5)
    assert tiny.weights_hash(usual) == tiny.weights_hash(other)
    assert tiny.weights_hash(usual) != tiny.weights_hash(train(schedule="cosine"))
    assert usual.name == other.name == "CoSO + Adam"
    assert sum("only the schedule" in e.text for e in other.history().events(Note)) == 1


def test_the_first_step_has_the_size_of_each_rate():
    learner = tiny.learner(COSO, {"method.rank": 1, "method.head_lr": 0.2})
    model, (phase,) = learner.method.model, learner.method.phases(1)
    weight, bias = model.backbone[1].weight.clone(), model.head.bias.clone()
    learner.begin_task(1)
    learner.enter_phase(phase)
    learner.step(phase.ids, 1, learner.optimizer_settings.lr)
    assert (model.head.bias - bias).abs().max().item() == pytest.approx(0.2, rel=1e-3)
    lengths = (model.backbone[1].weight - weight).norm(dim=0)
    assert lengths.max().item() == pytest.approx(0.01, rel=1e-2)


def test_an_overflow_ends_as_a_diverged_run():
    run = tiny.new_run(COSO, {"method.lr": 1e30, "method.head_lr": 1e30, "method.interval": 1})
    train_here(run)
    assert run.status == "diverged"


def test_a_frozen_pretrained_vit_adapts_its_attention_outputs_and_resumes(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers", reason='needs pip install ".[pretrained]"')
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4}
    config = transformers.Dinov2Config(**sizes, image_size=8, hidden_dropout_prob=0.1)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "vit")
    model = {"model.name": "pretrained", "model.source": str(tmp_path / "vit")}
    settings = COSO, model, {"model.image_size": 8, "data.tasks": 2, "train.epochs": 1}

    changed = moved(train_task(tiny.learner(*settings), 1)) - {"head.weight", "head.bias"}
    assert len(changed) == 2
    assert all(name.endswith("o_proj.weight") for name in changed)

    straight, paused = tiny.train(*settings, {"probe.enabled": True}), tiny.new_run(*settings)
    for step in (1, 7):
        tiny.train_until(paused, step, monkeypatch)
    train_here(paused)
    assert tiny.weights_hash(paused) == tiny.weights_hash(straight)
    probe = straight.history().events(Probe)[-1]
    assert probe.eigenvalues[0] > 0
    assert probe.measured_on.parameters == 2 * 8 * 8 + 6 * 9


def test_the_figure_shows_ranks_removed_shares_and_spectra():
    run, ablated = tiny.train(COSO), tiny.train(COSO, {"method.history": "none"})
    assert "subspaces" in live_figure_names([run])
    figure = build_figure("subspaces", [run, ablated])
    removed, spectra, ranks, none_removed, no_spectra, _ = figure.panels
    reports = [e.method["subspaces"]["backbone.1"] for e in run.history().events(TaskEnd)]
    assert ranks.marks[0].values[:, 0].tolist() == [report["rank"] for report in reports]
    assert not removed.marks[-1].y[:6].any()
    assert all(0 < percent <= 100 for percent in removed.marks[-1].y[6:])
    assert spectra.marks[0].y.sum() == pytest.approx(100, abs=0.1)
    assert not none_removed.marks[-1].y.any()
    assert not no_spectra.marks
    assert b"history_rank" in render(figure, "csv")


def test_the_figure_is_drawn_before_the_first_task_ends(monkeypatch):
    run = tiny.new_run(COSO)
    tiny.train_until(run, 2, monkeypatch)
    assert render(build_figure("subspaces", [run]), "svg")
