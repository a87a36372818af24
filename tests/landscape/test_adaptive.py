"""Curvature and sharpness that rescaling cannot change."""

from copy import deepcopy
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from landscape_cases import (
    IMAGE,
    Wired,
    cnn,
    data,
    dense_hessian,
    in_float64,  # noqa: F401
    largest,
    mlp,
    seeded_on_one_thread,  # noqa: F401
    smooth_net,
    trained_mlp,
)
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from labcore import Hessian
from labcore.errors import UserError
from labcore.landscape.adaptive_sharpness import adaptive_sharpness


def product_of(a, b):
    """L = ½(ab − 1)²."""
    model = Wired(lambda m, _: m.theta.prod(), theta=nn.Parameter(torch.tensor([a, b])))
    return model, lambda output, _: (output - 1) ** 2 / 2, [(torch.zeros(1), torch.zeros(1))]


def dense_adaptive(model, loss_fn, batches):
    sizes = parameters_to_vector(model.parameters()).detach().abs()
    return sizes[:, None] * dense_hessian(model, loss_fn, batches) * sizes


def at(radius, *problem, **options):
    (found,) = adaptive_sharpness(*problem, [radius], **options)
    return found


@pytest.mark.parametrize(
    ("a", "b", "plain"), [(1.0, 1.0, 2), (2.0, 0.5, 4.25), (10.0, 0.1, 100.01)]
)
def test_the_product_worked_by_hand(a, b, plain):
    hessian = Hessian(*product_of(a, b))
    assert hessian.top(1).values.item() == pytest.approx(plain)
    assert hessian.top(1, adaptive=True).values.item() == pytest.approx(2)
    for seed in range(4):  # whichever corner the search starts from
        worst = at(0.1, *product_of(a, b), draws=2, seed=seed).worst
        assert worst == pytest.approx((1.1**2 - 1) ** 2 / 2)


def test_a_zero_weight_is_never_moved():
    found = at(0.5, *product_of(0.0, 3.0), draws=2)
    assert (found.average, found.worst) == (0, 0)


def over_positions():
    return Wired(
        lambda m, x: m.head(m.each(x).relu().mean(1)), each=nn.Linear(5, 3), head=nn.Linear(3, 4)
    )


@pytest.mark.parametrize(
    ("network", "shape", "exact"),
    [
        (mlp, (5,), True),
        (cnn, IMAGE, True),
        (over_positions, (2, 5), True),
        (smooth_net, (5,), False),
    ],
)
def test_against_a_dense_matrix(network, shape, exact):
    problem = network(), F.cross_entropy, data(shape, dtype=torch.float64)
    hessian, dense = Hessian(*problem), dense_adaptive(*problem)
    top, trace = hessian.top(2, adaptive=True, tolerance=1e-6), hessian.trace(adaptive=True)
    assert top.values.tolist() == pytest.approx(largest(dense, 2), rel=1e-6)
    assert (dense @ top.vectors[0] - top.values[0] * top.vectors[0]).norm() < 1e-5
    assert -hessian.lowest(adaptive=True).values.item() == pytest.approx(
        largest(-dense, 1)[0], rel=1e-3
    )
    assert (trace.exact, trace.adaptive, top.adaptive) == (exact, True, True)
    assert trace.value == pytest.approx(dense.trace().item(), rel=1e-8, abs=3 * trace.stderr)


def test_the_average_is_half_the_squared_radius_times_the_trace():
    problem = smooth_net(), F.cross_entropy, data(sizes=[12], dtype=torch.float64)
    dense, radius, draws = dense_adaptive(*problem), 1e-3, 400
    found = at(radius, *problem, draws=draws, steps=1)
    # The variance of ξᵀAξ is 2‖A‖², and the pairs leave none from the gradient.
    spread = radius**2 / 2 * dense.norm().item() * 2**0.5
    assert found.stderr == pytest.approx(spread / draws**0.5, rel=0.2)
    assert found.average == pytest.approx(
        radius**2 / 2 * dense.trace().item(), abs=3 * found.stderr
    )
    assert found.stderr < 0.1 * found.average


@pytest.mark.parametrize("radius", [0.01, 0.3])
def test_the_worst_is_the_highest_corner_of_a_tiny_box(radius):
    model, x, y = nn.Linear(2, 3), torch.randn(20, 2), torch.randint(3, (20,))
    found = at(radius, model, F.cross_entropy, [(x[:15], y[:15]), (x[15:], y[15:])], draws=2)
    theta, losses = parameters_to_vector(model.parameters()).detach(), []
    for corner in product((-radius, radius), repeat=len(theta)):
        vector_to_parameters(theta + theta.abs() * torch.tensor(corner), model.parameters())
        losses.append(F.cross_entropy(model(x), y).item())
    assert found.settled and found.worst == pytest.approx(max(losses) - found.centre_loss)


def test_rescaling_twentyfold_moves_the_top_eigenvalue_and_nothing_adaptive():
    model, x, y = trained_mlp()
    rescaled = deepcopy(model)
    rescaled[1].weight.data *= 20
    rescaled[1].bias.data *= 20
    rescaled[3].weight.data /= 20

    def readings(network):
        problem = network, F.cross_entropy, [(x, y)]
        hessian, found = Hessian(*problem), at(0.05, *problem, draws=4)
        top, trace = hessian.top(2, adaptive=True), hessian.trace(adaptive=True)
        return hessian.top(1).values, [
            *top.values.tolist(),
            trace.value,
            found.average,
            found.worst,
        ]

    (plain, adaptive), (moved, same) = readings(model), readings(rescaled)
    assert moved > 20 * plain
    assert same == pytest.approx(adaptive, rel=1e-6)


def test_normalised_logits_ignore_their_scale_and_the_masked_classes():
    model, x, y = trained_mlp()
    y, hidden = y % 3, torch.tensor([False, False, False, True])

    def by_hand(logits, y):
        centred = logits[:, :3] - logits[:, :3].mean(1, keepdim=True)
        return F.cross_entropy(centred / centred.norm(dim=1, keepdim=True), y)

    def masked(logits, y):
        return F.cross_entropy((7 * logits).masked_fill(hidden, -torch.inf), y)

    expected = at(0.05, model, by_hand, [(x, y)], draws=2)
    found = at(0.05, model, masked, [(x, y)], draws=2, normalised=True)
    assert vars(found) == pytest.approx(vars(expected))
    with pytest.raises(UserError, match="calls torch's cross_entropy"):
        at(0.1, *product_of(1.0, 1.0), normalised=True)


def test_a_loss_that_overflows_has_no_finite_sharpness():
    model, _, batches = product_of(1.0, 1.0)
    found = at(0.5, model, lambda output, _: -(1.1 - output).log(), batches)
    assert not torch.tensor([found.average, found.worst]).isfinite().any()
