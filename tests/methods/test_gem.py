import copy
import itertools

import numpy as np
import pytest
import tiny
import torch
from torch import nn
from torch.nn import functional as F

from labcore.errors import UserError
from labcore.methods.gem import RIDGE, solve_dual, without_conflict
from labcore.methods.parts.gradients import group_gradients
from labcore.models.weights import Weights
from labcore.store.schema.events import TaskEnd

GEM = {"method.name": "gem", "method.memory": 30}


def in_task_three(*settings):
    learner = tiny.learner(*settings)
    method = learner.method
    for task in (1, 2, 3):
        learner.begin_task(task)
        learner.enter_phase(method.phases(task)[0])
        if task < 3:
            for _ in range(5):
                learner.step(method.stream.train.ids(task), 1, 0.05)
            method.end_task()
    return learner, method


def plain_gradient(model, method, ids):
    batch = method.stream.train.batch(ids)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    pieces = torch.autograd.grad(F.cross_entropy(model(batch.x), batch.y), parameters)
    return torch.cat([piece.flatten() for piece in pieces])


def memory_gradients(method, groups):
    model = copy.deepcopy(method.model).eval()
    return torch.stack([plain_gradient(model, method, ids) for ids in groups])


def by_trying_every_active_set(matrix, linear, lowest):
    """The v ≥ lowest that minimises ½vᵀ·matrix·v + linearᵀv."""
    candidates = []
    for choice in itertools.product([False, True], repeat=len(linear)):
        free, v = np.array(choice), np.full(len(linear), lowest)
        pull = linear[free] + matrix[free][:, ~free] @ v[~free]
        v[free] = np.linalg.solve(matrix[free][:, free], -pull)
        if (v >= lowest).all():
            candidates.append(v)
    return min(candidates, key=lambda v: v @ matrix @ v / 2 + linear @ v)


@pytest.mark.parametrize("gamma", [0.0, 0.5])
@pytest.mark.parametrize("width", [3, 40])
def test_dual_equals_an_exhaustive_search_and_meets_the_constraints(gamma, width):
    random, moved = np.random.default_rng(0), 0
    for _ in range(10):
        rows, g = random.normal(size=(6, width)), 10 * random.normal(size=width)
        v = solve_dual(rows @ rows.T, rows @ g, gamma)
        expected = by_trying_every_active_set(rows @ rows.T + RIDGE * np.eye(6), rows @ g, gamma)
        assert v == pytest.approx(expected, abs=1e-7)
        assert (rows @ (g + v @ rows) >= -RIDGE * v - 1e-9).all()
        moved += (v > gamma).any()
    assert moved >= 5


def test_dual_survives_a_gram_matrix_that_rounding_made_indefinite():
    gram = 1e6 * np.array([[1, 1 + 1e-7], [1 + 1e-7, 1]])
    assert solve_dual(gram, np.full(2, -3e6), 0.0).sum() == pytest.approx(3)
    assert np.isnan(solve_dual(np.full((2, 2), np.inf), np.full(2, -1.0), 0.0)).all()


@pytest.mark.parametrize("model", [{}, tiny.CNN])
@pytest.mark.parametrize("gamma", [0.0, 0.5])
def test_gem_meets_its_constraints_and_leaves_a_harmless_gradient_alone(model, gamma):
    _, method = in_task_three(GEM, model, {"method.gamma": gamma})
    rows = memory_gradients(method, method.memories).double()
    harmful = memory_gradients(method, [method.stream.train.ids(3)])[0] - 3 * rows[0]
    assert (rows @ harmful).min() < 0
    matrix = (rows @ rows.T).numpy() + RIDGE * np.eye(2)
    v = torch.tensor(by_trying_every_active_set(matrix, (rows @ harmful).numpy(), gamma))

    projected = method.transform_gradient(harmful.float()).double()
    assert torch.allclose(projected, harmful + v @ rows, atol=1e-4)
    assert (rows @ projected >= -RIDGE * v - 1e-4).all()
    assert method.telemetry() == {"projected": 1}

    harmless = (torch.linalg.pinv(rows) @ rows.new_ones(2)).float()
    assert torch.equal(method.transform_gradient(harmless), harmless)
    assert method.telemetry() == {"projected": 0}
    assert method.end_task() == {"projected_share": 0.5}


def freeze_first_layer(model):
    model.freeze(["backbone.1"])


def work_in_place(model):
    model.backbone[2] = nn.ReLU(inplace=True)


def share_a_layer(model):
    model.backbone.append(model.backbone[3])


@pytest.mark.parametrize(
    ("settings", "change", "sizes", "one_pass"),
    [
        ({}, None, (7, 7), True),
        ({"model.dropout": 0.5}, None, (1, 1), True),
        ({}, freeze_first_layer, (7, 7), True),
        ({}, work_in_place, (7, 7), True),
        ({}, share_a_layer, (7, 7), False),
        ({}, None, (7, 3), False),
        ({"model.batchnorm": True}, None, (7, 7), False),
    ],
)
def test_group_gradients_equal_separate_passes(settings, change, sizes, one_pass, monkeypatch):
    monkeypatch.setattr("labcore.methods.parts.gradients.SAMPLES_AT_ONCE", 4)
    _, method = in_task_three(GEM, {"model.hidden": [8, 8]}, settings)
    if change:
        change(method.model)
    groups = [ids[:size] for ids, size in zip(method.memories, sizes, strict=True)]
    blocks = group_gradients(method.model, groups, method.batch, method.loss())
    assert (len(blocks) > 1) == one_pass
    assert torch.allclose(torch.cat(blocks, 1), memory_gradients(method, groups), atol=1e-5)


@pytest.mark.parametrize(
    ("gradient", "reference", "expected", "changed"),
    [
        ([1.0, -3.0], [1.0, 1.0], [2.0, -2.0], 1),  # gᵀr/rᵀr = −2/2
        ([1.0, -3.0], [1e-30, 1e-30], [2.0, -2.0], 1),
        ([3.0, -1.0], [1.0, 1.0], [3.0, -1.0], 0),
        ([1.0, -3.0], [0.0, 0.0], [1.0, -3.0], 0),
    ],
)
def test_a_gem_follows_hand_worked_cases(gradient, reference, expected, changed):
    result, flag = without_conflict(torch.tensor(gradient), torch.tensor(reference))
    assert (result.tolist(), flag.item()) == (pytest.approx(expected), changed)


@pytest.mark.parametrize("name", ["gem", "a-gem"])
def test_a_sharp_step_is_projected_against_the_gradients_at_the_unperturbed_weights(name):
    sharp = {"method.name": name, "step.name": "sam", "step.rho": 0.5}
    learner, method = in_task_three(GEM, sharp, {"method.gamma": 0.0} if name == "gem" else {})
    groups = method.memories if name == "gem" else [method.memory_ids()]
    rows, weights = memory_gradients(method, groups), Weights(method.model.parameters())
    before = weights.read()
    values, passes = learner.step(method.stream.train.ids(3), 1, 1.0)
    cosines = F.cosine_similarity(rows, (before - weights.read())[None])
    assert (values["projected"], passes) == (1, 2)
    assert cosines.min().item() == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("name", ["gem", "a-gem"])
def test_side_gradients_leave_batchnorm_and_the_random_stream_alone(name):
    layers = {"method.name": name, "model.batchnorm": True, "model.dropout": 0.5}
    _, method = in_task_three(GEM, layers)
    state, random = copy.deepcopy(method.model.state_dict()), torch.get_rng_state()
    method.transform_gradient(Weights(method.model.parameters()).read())
    assert all(torch.equal(state[key], value) for key, value in method.model.state_dict().items())
    assert torch.equal(random, torch.get_rng_state())
    assert all(module.training for module in method.model.modules())


@pytest.mark.parametrize("name", ["gem", "a-gem"])
def test_each_task_reports_the_share_of_its_steps_that_were_projected(name):
    history = tiny.train(GEM, {"method.name": name}).history()
    steps, flags = map(np.array, history.series("projected"))
    shares = [end.method.get("projected_share") for end in history.events(TaskEnd)]
    assert steps.tolist() == list(range(7, 19))
    assert flags.any()
    assert shares == [None, pytest.approx(flags[:6].mean()), pytest.approx(flags[6:].mean())]


def test_every_task_gets_an_equal_share_of_the_memory():
    _, method = in_task_three(GEM)
    assert method.stream.train.tasks_of(method.memory_ids()).tolist() == [1] * 10 + [2] * 10
    with pytest.raises(UserError, match="at least 3, one sample for each task"):
        tiny.new_run(GEM, {"method.memory": 2})
