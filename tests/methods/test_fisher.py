import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from labcore.data.stream import Batch
from labcore.methods.parts.gradients import fisher_diagonal, has_quick_fisher

LOSSES = partial(F.cross_entropy, reduction="none")


def after_flattening(*layers):
    return nn.Sequential(nn.Flatten(), *layers)


def used_twice():
    layer = nn.Linear(16, 16)
    return after_flattening(layer, nn.Tanh(), layer, nn.Linear(16, 3))


def convolutional():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 3))


def frozen_below():
    model = convolutional()
    model[:2].requires_grad_(False)
    return model


QUICK = {
    "mlp": lambda: after_flattening(nn.Linear(16, 5), nn.ReLU(), nn.Dropout(), nn.Linear(5, 3)),
    "in place": lambda: after_flattening(nn.Linear(16, 5, False), nn.ReLU(True), nn.Linear(5, 3)),
    "frozen below": frozen_below,
}
SLOW = {
    "convolutional": convolutional,
    "used twice": used_twice,
    "tokens": lambda: nn.Sequential(nn.Linear(4, 2), nn.Flatten(), nn.Linear(8, 3)),
}


@pytest.fixture
def examples():
    torch.manual_seed(0)
    return torch.randn(7, 1, 4, 4), torch.randint(3, (7,))


@pytest.mark.parametrize("by_likelihood", [False, True])
@pytest.mark.parametrize("name", QUICK | SLOW)
def test_is_the_mean_of_each_examples_squared_gradient(name, by_likelihood, examples):
    (x, y), model = examples, (QUICK | SLOW)[name]()
    reference, squares = copy.deepcopy(model).eval(), []
    for image, label in zip(x, y, strict=True):
        reference.zero_grad()
        p = reference(image[None]).softmax(1)[0, label]
        p.log().backward()
        gradient = torch.cat([w.grad.flatten() for w in reference.parameters() if w.requires_grad])
        squares.append(gradient**2 * (p.item() if by_likelihood else 1))

    fisher = fisher_diagonal(
        model, [Batch(x[:5], y[:5]), Batch(x[5:], y[5:])], LOSSES, by_likelihood
    )
    assert torch.allclose(fisher, torch.stack(squares).mean(0), atol=1e-7)
    assert has_quick_fisher(model, x) == (name in QUICK)


def test_examples_that_are_normalised_together_still_count_one_by_one(examples):
    x, y = examples
    by_batch = nn.BatchNorm1d(5, affine=False, track_running_stats=False)
    model = after_flattening(nn.Linear(16, 5), by_batch, nn.Linear(5, 3))
    jacobians = torch.func.jacrev(
        lambda weights: LOSSES(torch.func.functional_call(model, weights, x), y)
    )(dict(model.named_parameters()))
    expected = torch.cat([rows.square().mean(0).flatten() for rows in jacobians.values()])
    assert torch.allclose(fisher_diagonal(model, [Batch(x, y)], LOSSES), expected, atol=1e-7)
