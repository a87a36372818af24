import math

import pytest
import tiny
import torch
import torch.nn.functional as F
from torch import nn

from labcore.analysis.measure import make_request, measure
from labcore.figures.build import build_figure
from labcore.figures.export.files import export
from labcore.landscape.hessian import Hessian
from labcore.landscape.sharpness import sharpness
from labcore.store.schema.analyses import SharpnessResult

ONE_BATCH = [(torch.zeros(1), torch.zeros(1))]
RADII = [0.1, 0.5, 2.0]


class Function(nn.Module):
    def __init__(self, function, at):
        super().__init__()
        self.function, self.at = function, nn.Parameter(torch.tensor(at, dtype=torch.float64))

    def forward(self, x):
        return self.function(self.at)


def found(function, at, radii=RADII, **options):
    problem = (Function(function, at), lambda output, y: output, ONE_BATCH)
    return list(sharpness(*problem, radii, Hessian(*problem).top(1).vectors, **options))


def quadratic(*rows):
    matrix = torch.tensor(rows, dtype=torch.float64)
    return lambda w: ((w @ matrix) * w).sum(-1) / 2


def test_at_a_quadratic_minimum_the_top_eigenvalue_decides():
    for each, rho in zip(found(quadratic([5, 2], [2, 2]), [0, 0]), RADII, strict=True):
        assert each.zeroth == pytest.approx(rho**2 * 6 / 2)
        assert each.first == pytest.approx(rho**2 * 6)
        assert each.settled


@pytest.mark.parametrize(
    "function",
    [
        quadratic([5, 2], [2, 2]),
        quadratic([1, 0], [0, -4]),
        quadratic([-1, 0], [0, -3]),  # the highest point is inside the larger balls
        lambda w: (w[..., 0] - 2 * w[..., 1]).exp() + w[..., 0] ** 4,
    ],
)
def test_off_a_minimum_it_matches_a_search_of_the_whole_disc(function):
    at = torch.tensor([0.3, -0.2], dtype=torch.float64)
    angles = torch.linspace(0, 2 * math.pi, 1500, dtype=torch.float64)
    disc = torch.linspace(0, 1, 100)[:, None, None] * torch.stack([angles.cos(), angles.sin()], 1)
    for each in found(function, at.tolist(), steps=200, tolerance=1e-7):
        points = (at + each.radius * disc).requires_grad_()
        losses = function(points)
        slopes = torch.autograd.grad(losses.sum(), points)[0].norm(dim=-1)
        assert each.zeroth == pytest.approx((losses.max() - function(at)).item(), rel=2e-3)
        assert each.first == pytest.approx(each.radius * slopes.max().item(), rel=2e-3)


def test_a_cliff_between_two_plateaus_is_found():
    (each,) = found(lambda w: torch.sigmoid(40 * (w[0] - 0.3)), [0], [1.0], steps=1)
    assert each.zeroth == pytest.approx(1, abs=1e-4)
    assert each.zeroth <= each.first <= 10


def test_an_ascent_cut_short_or_lost_to_overflow_is_not_settled():
    assert not found(quadratic([5, 0], [0, 4]), [0.1, 0.5], [1], steps=1, tolerance=1e-9)[0].settled
    near, far = found(lambda w: w.square().sum().exp(), [0.5], [1, 1000])
    assert not far.settled and far.zeroth == near.zeroth


def test_a_network_is_ordered_monotone_and_untouched():
    torch.manual_seed(0)
    layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3)
    model, batches = nn.Sequential(*layers), [(torch.randn(20, 4), torch.randint(3, (20,)))]
    before, random = {k: v.clone() for k, v in model.state_dict().items()}, torch.get_rng_state()
    top = Hessian(model, F.cross_entropy, batches).top(1)
    every = list(sharpness(model, F.cross_entropy, batches, [3, 0.01, 0.1, 1], top.vectors))
    assert all(0 < each.zeroth <= each.first for each in every)
    for values in ([each.zeroth for each in every], [each.first / each.radius for each in every]):
        assert values == sorted(values)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training and all(p.grad is None for p in model.parameters())
    assert torch.equal(torch.get_rng_state(), random)


def test_a_run_is_measured_radius_by_radius_and_drawn(tmp_path):
    run = tiny.train()
    records = list(measure(run, "sharpness", make_request(run, "sharpness", {"radii": 3})))
    assert [record.complete for record in records] == [False, False, True]
    assert records[-1].result_as(SharpnessResult).rho == [0.1, 0.2, 0.4]
    for record in (records[0], records[-1]):
        figure = build_figure("sharpness", [run], [record])
        assert record.measured_on.text in figure.notes
        export(figure, tmp_path / "figure.csv")
        table = (tmp_path / "figure.csv").read_text("utf-8")
        assert all(name in table for name in ("R⁰", "R¹", "ρ²λmax"))
