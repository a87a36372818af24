import pytest
import torch
import torch.nn.functional as F
from landscape_cases import (
    data,
    dense_hessian,
    largest,
    quadratic,
    seeded_on_one_thread,  # noqa: F401
    trained_mlp,
    untidy_net,
)

from labcore.errors import UserError
from labcore.landscape.hessian import Hessian
from labcore.landscape.solvers import pyhessian_engine
from labcore.landscape.solvers.pyhessian_engine import pyhessian_top, pyhessian_trace


@pytest.mark.parametrize("sizes", [[96], [90, 6]])
def test_the_engines_agree_on_a_trained_model(sizes):
    model, x, y = trained_mlp()
    arguments = model, F.cross_entropy, list(zip(x.split(sizes), y.split(sizes), strict=True))
    ours, theirs = Hessian(*arguments).top(2), pyhessian_top(*arguments, 2, 0)
    assert theirs.converged is True
    assert theirs.values.tolist() == pytest.approx(ours.values.tolist(), rel=1e-4)
    assert torch.allclose(theirs.vectors, ours.vectors, atol=0.01)
    exact, estimate = Hessian(*arguments).trace(), pyhessian_trace(*arguments, 0)
    assert (exact.exact, estimate.exact) == (True, False)
    assert abs(estimate.value - exact.value) < 4 * estimate.stderr < 0.3 * exact.value


@pytest.mark.parametrize("spectrum", [[-5, 1, 3], [-3, 3, 1], [3, 3, 1], [-1, -2, -4], [0, 0, 0]])
def test_it_returns_the_largest_values_not_magnitudes(spectrum):
    top = pyhessian_top(*quadratic(spectrum, dtype=torch.float64), 2, 0)
    assert top.converged
    assert top.values.tolist() == pytest.approx(sorted(spectrum)[::-1][:2], rel=1e-3)


def test_unused_frozen_and_shared_layers():
    arguments = untidy_net(), F.cross_entropy, data(sizes=(20,))
    expected = largest(dense_hessian(*arguments), 1)
    assert pyhessian_top(*arguments, 1, 0).values.tolist() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("batch_count", [1, 2])
def test_stopping_short_is_reported(monkeypatch, batch_count):
    monkeypatch.setattr(pyhessian_engine, "MAX_ITERATIONS", 3)
    model, loss_fn, batches = quadratic(torch.linspace(1, 2, 30))
    top = pyhessian_top(model, loss_fn, batches * batch_count, 1, 0)
    assert top.converged is False
    assert top.residuals.item() > 1e-3
    assert top.products == 3 + 1


def test_too_many_eigenvalues():
    with pytest.raises(UserError, match="from 1 to 2"):
        pyhessian_top(*quadratic([1, 2]), 3, 0)
