"""The lowest eigenpairs and the spectral density, against known spectra and dense Hessians."""

import pytest
import torch
import torch.nn.functional as F
from landscape_cases import (
    IMAGE,
    cnn,
    data,
    dense_hessian,
    quadratic,
    seeded_on_one_thread,  # noqa: F401
    smooth_net,
    untidy_net,
)

from labcore.errors import UserError
from labcore.landscape.hessian import Hessian
from labcore.landscape.problem.snapshot import Snapshot
from labcore.landscape.solvers import density


def mass_near(found, value):
    return float(found.weights[(found.nodes - value).abs() < 1e-3].sum())


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize(
    ("spectrum", "k"),
    [([-5, 1, 3], 1), ([-5, 1, 3], 3), ([-2, -2, -2, -1, *range(30)], 4), ([1, 2, 9], 2)],
)
def test_the_lowest_of_known_spectra(spectrum, k, rotated):
    lowest = Hessian(*quadratic(spectrum, rotated=rotated)).lowest(k)
    assert lowest.converged
    assert lowest.values.tolist() == pytest.approx(spectrum[:k], rel=1e-3)


@pytest.mark.parametrize(("build", "shape"), [(cnn, IMAGE), (smooth_net, (5,)), (untidy_net, (5,))])
def test_the_lowest_pairs_and_residuals_match_the_dense_hessian(build, shape):
    problem = (build(), F.cross_entropy, data(shape))
    dense, lowest = dense_hessian(*problem), Hessian(*problem).lowest(2)
    values, vectors = lowest.values.double(), lowest.vectors.double()
    assert lowest.converged
    assert values.tolist() == pytest.approx(torch.linalg.eigvalsh(dense)[:2].tolist(), rel=1e-3)
    residuals = (vectors @ dense - values[:, None] * vectors).norm(dim=1) / values.abs()
    assert lowest.residuals.tolist() == pytest.approx(residuals.tolist(), abs=2e-5)


def test_a_low_end_that_outlasts_its_budget_is_reported_and_is_an_upper_bound():
    lowest = Hessian(*quadratic(torch.linspace(0, 10, 200) ** 2 - 0.01)).lowest(max_products=20)
    assert (lowest.converged, lowest.products) == (False, 20)
    assert lowest.residuals.item() > 1e-3 and lowest.values.item() > -0.01


@pytest.mark.parametrize("spectrum", [[-5, 1, 3], [2] * 30 + [-1] * 10, [0] * 5, [7]])
def test_the_density_is_exact_after_a_breakdown_and_beyond_the_dimension(spectrum):
    found = Hessian(*quadratic(spectrum)).density(probes=2, iterations=100)
    assert found.iterations == len(set(spectrum))
    assert float(found.weights.sum()) == pytest.approx(1, abs=1e-12)
    for value in set(spectrum):
        assert mass_near(found, value) == pytest.approx(spectrum.count(value) / len(spectrum), 1e-5)


def test_sixty_iterations_make_no_ghost_copies():
    problem = quadratic([100, 50, -20, *torch.linspace(0, 1, 197).tolist()])
    found = Hessian(*problem).density(probes=1, iterations=60)
    outliers = (found.nodes - 0.5).abs() > 0.501
    assert found.iterations == 60
    assert found.nodes[outliers].tolist() == pytest.approx([-20, 50, 100], rel=1e-5)
    assert found.weights[outliers].tolist() == pytest.approx([1 / 200] * 3, rel=1e-3)


def test_the_density_has_the_dense_hessians_ends_and_moments():
    problem = (smooth_net(), F.cross_entropy, data())
    spectrum = torch.linalg.eigvalsh(dense_hessian(*problem))
    found = Hessian(*problem).density(probes=40, iterations=20)
    assert found.nodes[[0, -1]].tolist() == pytest.approx(spectrum[[0, -1]].tolist(), rel=1e-3)
    for power in (1, 2, 3):
        # The variance of zᵀAz over random signs is at most 2‖A‖².
        stderr = float((2 * (spectrum ** (2 * power)).sum() / 40).sqrt()) / len(spectrum)
        expected = float((spectrum**power).mean())
        assert float(found.weights @ found.nodes**power) == pytest.approx(expected, abs=3 * stderr)


def test_the_basis_stays_within_its_memory(monkeypatch):
    monkeypatch.setattr(density, "BASIS_BYTES", 10 * 50 * 4)
    assert Hessian(*quadratic(range(50))).density(probes=1).iterations == 10


@pytest.mark.parametrize("bulk", [-1e-3, 0, 1e-3])
def test_a_bulk_near_zero_is_not_counted_as_negative(bulk):
    spectrum = [*torch.linspace(-9, -5, 20), *[bulk] * 160, *torch.linspace(5, 30, 20)]
    rules = list(density.quadratures(Snapshot(*quadratic(spectrum)), 2, 20, seed=0))
    mass, resolution = density.negative_mass(rules)
    assert mass == pytest.approx(0.1, abs=0.005)
    assert 1e-3 < resolution < 5


@pytest.mark.parametrize("options", [{"probes": 0}, {"iterations": 1}, {"probes": 2.5}])
def test_bad_options_name_the_limit(options):
    with pytest.raises(UserError, match="whole number of at least"):
        Hessian(*quadratic([1, 2])).density(**options)
