"""Probes, CKA, ranks and the finding of layers, against hand-worked values and plain code."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from scipy.special import logsumexp
from torch import nn

from labcore.analysis.representations.activations import passes, stacked
from labcore.analysis.representations.geometry import dormant_percent, linear_cka, ranks
from labcore.analysis.representations.linear_probe import fit_probe

X = torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]])


@pytest.mark.parametrize("padding", [0, 5], ids=["features", "gram"])
def test_cka_has_its_hand_worked_values(padding):
    def cka(y):
        return linear_cka(F.pad(X, (0, padding)), y)

    turn = torch.tensor([[0.6, 0.8], [-0.8, 0.6]])
    assert cka(3 * X @ turn + 7) == pytest.approx(1)
    assert cka(X[:, :1]) == pytest.approx(1 / math.sqrt(2))
    assert cka(X * torch.tensor([2, 1])) == pytest.approx(5 / math.sqrt(34))
    assert cka(torch.full((4, 3), 0.1)) is None


def test_ranks_and_idle_units_have_their_hand_worked_values():
    assert ranks(torch.diag(torch.tensor([2.0, 1, 1, 0]))) == pytest.approx((2 * math.sqrt(2), 3))
    assert ranks(0.3 * torch.eye(7)) == pytest.approx((7, 7))
    assert ranks(torch.diag(torch.tensor([10.0, 1])))[1] == 1  # 100/101 of Σσ²
    assert ranks(torch.zeros(3, 2)) == (None, None)
    sizes = torch.tensor([[0, 0.04, 1, 4], [0, 0, 0.96, 2]])  # the layer's mean is 1
    assert [dormant_percent(sizes, below) for below in (0, 0.01, 0.025)] == [25, 25, 50]


@pytest.mark.parametrize(("count", "width"), [(90, 5), (9, 10)])
def test_the_probe_is_scipys_minimum(count, width):
    random = np.random.default_rng(0)
    y, shares = np.arange(count) % 3, random.uniform(1, 3, count)
    x = (random.normal(size=(count, width)) + np.eye(3, width)[y]) * random.uniform(1, 99, width)
    z = (x - x.mean(0)) / x.std(0)

    def loss(logits):
        return np.average(logsumexp(logits, 1) - logits[range(count), y], weights=shares)

    def objective(flat):
        weight = flat[3:].reshape(width, 3)
        return loss(z @ weight + flat[:3]) + 0.5e-3 * (weight**2).sum()

    best = minimize(objective, np.zeros(3 * width + 3), method="BFGS", tol=1e-7)
    with_constant = torch.tensor(np.c_[x, np.full(count, 0.1)])
    probe = fit_probe(with_constant, torch.tensor(2 * y + 1), torch.tensor(shares))
    weight, bias = probe.weight.numpy()[:-1], probe.bias.numpy()
    found = np.r_[bias + x.mean(0) @ weight, (weight * x.std(0)[:, None]).ravel()]
    assert probe.converged
    assert objective(found) == pytest.approx(best.fun, abs=2e-6)
    logits = z @ best.x[3:].reshape(width, 3) + best.x[:3]
    assert probe.predict(with_constant).tolist() == (2 * logits.argmax(1) + 1).tolist()


class Functional(nn.Module):
    """Its layers are declared out of order, and its nonlinearities are no modules."""

    def __init__(self):
        super().__init__()
        self.out, self.hidden = nn.Linear(5, 3), nn.Linear(8, 5)
        self.conv, self.shortcut = nn.Conv2d(1, 2, 3, padding=1), nn.Conv2d(1, 2, 1)

    def layers(self, x):
        first = F.relu(self.conv(x) + self.shortcut(x), inplace=True)
        return first, self.hidden(first.flatten(1)).tanh()

    def forward(self, x):
        return torch.sigmoid(self.out(self.layers(x)[1]))


def test_layers_are_found_in_the_order_that_they_run():
    torch.manual_seed(0)
    model, x, y = Functional(), torch.randn(6, 1, 2, 2), torch.arange(6) % 3
    batches = [(x[:4], y[:4]), (x[4:], y[4:])]
    each = [one.layers for one in passes(model, F.cross_entropy, batches, lambda h: h)]
    expected = dict(zip(("conv", "hidden"), model.layers(x), strict=True))
    assert list(stacked(each)) == list(expected)
    torch.testing.assert_close(stacked(each), expected)
    assert not model.out._forward_hooks
