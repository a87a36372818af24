from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from landscape_cases import (
    IMAGE,
    Wired,
    attention_net,
    chosen_evaluator,
    cnn,
    data,
    mean_loss,
    mlp,
    seeded_on_one_thread,  # noqa: F401
    smooth_net,
    untidy_net,
    without_shortcuts,
)
from torch import nn

from labcore.errors import UserError
from labcore.landscape.fast_relu.evaluator import ChainEvaluator
from labcore.landscape.hessian import Hessian
from labcore.landscape.operators.autograd import AutogradEvaluator
from labcore.landscape.planes.first_layer import FirstLayerEvaluator
from labcore.landscape.planes.plane import Plane
from labcore.landscape.surface import loss_surface


def random_directions(model):
    return 0.2 * torch.randn(2, sum(p.numel() for p in model.parameters() if p.requires_grad))


@torch.no_grad()
def loss_after_moving(model, batches, step):
    model = deepcopy(model).eval()
    parameters = [p for p in model.parameters() if p.requires_grad]
    for p, piece in zip(parameters, step.split([p.numel() for p in parameters]), strict=True):
        p += piece.view(p.shape)
    return float(mean_loss(model, F.cross_entropy, deepcopy(batches)))


def square_layer(wiring):
    return lambda: Wired(wiring, a=nn.Linear(4, 4), gain=nn.Parameter(torch.ones(4)))


def frozen_bias():
    model = mlp()
    model[1].bias.requires_grad_(False)
    return model


MODELS = {
    "mlp": (mlp, (5,), ChainEvaluator),
    "in-place": (lambda: mlp(lambda: nn.ReLU(inplace=True)), (5,), ChainEvaluator),
    "frozen bias": (frozen_bias, (5,), FirstLayerEvaluator),
    "no bias": (lambda: nn.Linear(5, 4, bias=False), (5,), ChainEvaluator),
    "used twice": (square_layer(lambda m, x: m.a(m.a(x).relu())), (4,), FirstLayerEvaluator),
    "edits its input": (square_layer(lambda m, x: m.a(x.mul_(2))), (4,), FirstLayerEvaluator),
    "scaled input": (square_layer(lambda m, x: m.a(x * m.gain)), (4,), AutogradEvaluator),
    "secretly scaled": (square_layer(lambda m, x: m.a(x * m.gain.data)), (4,), AutogradEvaluator),
    "untidy": (untidy_net, (5,), AutogradEvaluator),
    "attention": (attention_net, (3, 4), AutogradEvaluator),
    "channels last": (lambda: cnn().to(memory_format=torch.channels_last), IMAGE, ChainEvaluator),
}


@pytest.mark.parametrize("name", MODELS)
def test_both_paths_equal_moving_the_weights(name):
    build, shape, evaluator = MODELS[name]
    model, batches = build(), data(shape)
    u, v = directions = random_directions(model)
    surface = loss_surface(model, F.cross_entropy, batches, directions, radius=0.7, points=3)
    grid = torch.cartesian_prod(surface.x, surface.y).tolist()
    expected = [loss_after_moving(model, batches, a * u + b * v) for a, b in grid]
    assert surface.losses.flatten().tolist() == pytest.approx(expected, rel=1e-5)
    assert chosen_evaluator(model, F.cross_entropy, batches, for_plane=True) is evaluator
    with without_shortcuts():
        general = Plane(model, F.cross_entropy, batches, [u, v]).scores(grid)[:, 0]
    assert general.tolist() == pytest.approx(expected, rel=1e-5)
    grouped = Plane(model, F.cross_entropy, batches, directions)
    grouped.at_once = 4
    assert grouped.scores(grid)[:, 0].tolist() == pytest.approx(expected, rel=1e-5)
    assert grouped.at_once == (1 if name == "secretly scaled" else 4)


def test_centre_is_the_loss_and_second_differences_are_the_eigenvalues():
    model, batches = smooth_net().double(), data(dtype=torch.float64)
    top = Hessian(model, F.cross_entropy, batches).top()
    losses = loss_surface(model, F.cross_entropy, batches, top.vectors, 1e-3, 3).losses
    assert losses[1, 1].item() == pytest.approx(
        mean_loss(model, F.cross_entropy, batches).item(), rel=1e-14
    )
    bends = [float(line.diff(n=2)) / 1e-6 for line in (losses[:, 1], losses[1])]
    assert bends == pytest.approx(top.values.tolist(), rel=1e-5)


@pytest.mark.parametrize("points", [2, 4, 7])
def test_axes(points):
    model = mlp()
    surface = loss_surface(model, F.cross_entropy, data(), random_directions(model), 0.3, points)
    expected = torch.linspace(-0.3, 0.3, points, dtype=torch.float64)
    assert torch.allclose(surface.x, expected, rtol=0, atol=1e-15)
    assert torch.equal(surface.x, -surface.y.flip(0))
    assert (surface.losses.shape, surface.losses.dtype) == ((points, points), torch.float64)


def test_a_plane_can_be_asked_again_in_any_order():
    model = mlp()
    plane = Plane(model, F.cross_entropy, iter(data()), random_directions(model))
    first = plane.scores([(0.5, -1), (0, 0)])[:, 0]
    plane.scores([(1e30, 1e30)])
    assert torch.equal(plane.scores([(0, 0), (0.5, -1)])[:, 0], first.flip(0))
    assert plane.scores([])[:, 0].shape == (0,)


@pytest.mark.parametrize(
    ("loss_fn", "radius"),
    [
        (lambda z, y: z.exp().mean(), 1000),
        (F.cross_entropy, 1e300),
        (lambda z, y: F.binary_cross_entropy(z.sigmoid(), torch.ones_like(z)), 1e300),
    ],
)
def test_cells_that_overflow_are_marked_and_the_rest_stand(loss_fn, radius):
    model, batches = mlp(), data()
    losses = loss_surface(model, loss_fn, batches, random_directions(model), radius, 3).losses
    assert not losses.isfinite().all()
    assert losses[1, 1].item() == pytest.approx(mean_loss(model, loss_fn, batches).item())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"points": 1}, "from 2 to 201"),
        ({"points": 202}, "from 2 to 201"),
        ({"points": 5.5}, "whole number"),
        ({"radius": 0}, "greater than 0"),
        ({"radius": float("inf")}, "finite"),
        ({"radius": float("nan")}, "finite"),
        ({"directions": torch.ones(2, 7)}, "24 numbers"),
        ({"directions": torch.ones(3, 24)}, "2 vectors"),
        ({"directions": torch.ones(24)}, "2 vectors"),
        ({"directions": None}, "24 numbers"),
        ({"directions": torch.full((2, 24), torch.nan)}, "finite"),
    ],
)
def test_bad_options_name_the_limit(options, message):
    options = {"directions": torch.ones(2, 24)} | options
    with pytest.raises(UserError, match=message):
        loss_surface(nn.Linear(5, 4), F.cross_entropy, data(), **options)
