import pytest
import tiny
import torch
from torch import nn

from labcore.figures.build import build_figure, live_figure_names
from labcore.figures.export.files import render
from labcore.methods.gpm import extended
from labcore.methods.parts import layer_inputs
from labcore.methods.parts.layer_inputs import Matrices, collect_inputs, matrix_layers
from labcore.models.network import evaluating
from labcore.models.weights import Weights
from labcore.store.schema.events import Note, TaskEnd

GPM = {"method.name": "gpm", "data.scenario": "task"}
ADAM = {"optimizer.name": "adam", "optimizer.lr": 0.01, "optimizer.weight_decay": 0.1}
VIT = {"model.name": "vit", "model.width": 8, "model.depth": 1, "model.heads": 2, "model.patch": 5}


def train_task(learner, task):
    learner.begin_task(task)
    (phase,) = learner.method.phases(task)
    learner.enter_phase(phase)
    for offset in range(4):
        learner.step(phase.ids[offset::4], 1, learner.optimizer_settings.lr)
    learner.leave_phase()


def after_one_task(*overrides):
    learner = tiny.learner(GPM, *overrides)
    train_task(learner, 1)
    learner.method.end_task()
    return learner, learner.method


@pytest.mark.parametrize(
    ("held", "threshold", "axes"),
    [
        ([], 0.5, [0]),
        ([], 16 / 30, [0]),
        ([], 0.54, [0, 1]),
        ([], 0.9, [0, 1, 2]),
        ([], 1.2, [0, 1, 2, 3]),
        ([1], 0.3, [1]),
        ([1], 0.8, [1, 0]),
        ([4, 3], 0.86, [4, 3, 0, 1]),
        ([4, 3], 0.87, [4, 3, 0, 1, 2]),
    ],
)
def test_the_basis_takes_the_fewest_directions_that_reach_the_threshold(held, threshold, axes):
    # The five axes have energies 16, 9, 4, 1 and 0, out of 30.
    inputs, eye = torch.tensor([4, 3, 2, 1, 0.0]).diag().double(), torch.eye(5)
    assert torch.allclose(extended(eye[:, held], inputs, threshold).abs(), eye[:, axes])


@pytest.mark.parametrize(
    "convolution",
    [
        nn.Conv2d(2, 3, 3, stride=2, padding=1),
        nn.Conv2d(2, 3, (3, 2), dilation=2, padding="same", padding_mode="reflect", bias=False),
    ],
)
def test_collected_inputs_give_the_second_moments_of_the_outputs(convolution, monkeypatch):
    monkeypatch.setattr(layer_inputs, "NUMBERS_AT_ONCE", 2000)
    model = nn.Sequential(convolution)
    x = torch.randn(9, 2, 7, 6, generator=torch.Generator().manual_seed(0))
    R = collect_inputs(model, matrix_layers(model), x.split(5))["0"]
    assert R.shape[1] <= 2 * len(R)
    W = Matrices(model, Weights(model.parameters()).read())["0"]
    outputs = model(x).detach().transpose(0, 1).flatten(1)
    assert torch.allclose(W @ (R @ R.T).float() @ W.T, outputs @ outputs.T, atol=1e-3)


@pytest.mark.parametrize("model", [{}, tiny.CNN, VIT, {"data.scenario": "permuted"}])
def test_the_displacement_is_orthogonal_to_the_basis_under_adam_with_decay(model):
    learner, method = after_one_task(ADAM, model, {"method.threshold": 0.8})
    method.task = 2
    method.begin_task()
    weights = Weights(method.model.parameters())
    before = weights.read()
    train_task(learner, 2)
    moves = Matrices(method.model, weights.read() - before)
    assert ("head" in method.bases) == method.stream.curriculum.shares_classes
    for name, M in method.bases.items():
        assert torch.allclose(M.T @ M, torch.eye(M.shape[1]), atol=1e-5)
        assert moves[name].abs().max() > 1e-3
        assert (moves[name] @ M).abs().max() < 1e-6


@pytest.mark.parametrize("scenario", ["task", "class"])
@pytest.mark.parametrize("model", [{"model.hidden": [64, 64], "model.batchnorm": True}, VIT])
def test_a_complete_basis_preserves_the_old_logits(model, scenario):
    learner, method = after_one_task(
        ADAM, model, {"method.threshold": 1.0, "data.scenario": scenario}
    )

    def logits(task):
        with evaluating(method.model):
            return method.model(method.stream.train.batch(method.stream.train.ids(task)).x)

    old, new = logits(1), logits(2)
    train_task(learner, 2)
    assert torch.allclose(logits(1)[:, :2], old[:, :2], atol=1e-4)
    assert not torch.allclose(logits(2)[:, 2:4], new[:, 2:4], atol=1e-2)


def test_momentum_is_not_fed_the_removed_part():
    learner, method = after_one_task({"optimizer.momentum": 0.9})
    learner.begin_task(2)
    (phase,) = method.phases(2)
    learner.enter_phase(phase)
    learner.step(phase.ids, 1, 0.05)
    state = learner.state_dict()["optimizer"]
    momentum = torch.cat([own["momentum_buffer"].flatten() for own in state.values()])
    ((name, M),) = method.bases.items()
    matrix = Matrices(method.model, momentum)[name]
    assert (matrix @ M).norm() < 1e-5 * matrix.norm()


def test_a_full_layer_is_noted_once_and_drawn():
    run = tiny.train(GPM, tiny.CNN, {"method.threshold": 1.0})
    (note,) = (e for e in run.history().events(Note) if "No free direction" in e.text)
    assert note.task == 1
    assert "backbone.0" in note.text
    first = run.history().events(TaskEnd)[0].method["basis"]["backbone.0"]
    assert first == {"size": 9, "inputs": 9}
    assert "basis" in live_figure_names([run])
    figure = build_figure("basis", [run])
    assert figure.panels[0].marks[0].values[:, 0].tolist() == [100, 100, 100]
    assert "layer 1" in figure.notes[0]
    assert b"inputs" in render(figure, "csv")
