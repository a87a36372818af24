import shutil

import numpy as np
import pytest
import tiny
import torch
from torch import nn

from labcore.analysis.measure import make_request, measure
from labcore.analysis.point import LossPoint
from labcore.analysis.run_subject import RunSubject
from labcore.errors import UserError
from labcore.landscape.planes.directions import filter_normalised
from labcore.landscape.planes.plane import Plane
from labcore.landscape.surface import bowl_radius, grid_axis, loss_surface, nested_axes


def stages(run, **options):
    return [r.result for r in measure(run, "surface", make_request(run, "surface", options))]


def point_of(run, **options):
    return LossPoint(RunSubject(run), make_request(run, "surface", options), batch_size=256)


def test_each_filter_gets_its_own_norm_and_the_rest_nothing():
    model = nn.Sequential(
        nn.Conv2d(1, 3, (1, 2)), nn.BatchNorm2d(3), nn.LayerNorm((2, 2)), nn.Linear(2, 2)
    )
    with torch.no_grad():
        model[0].weight.copy_(torch.tensor([[3.0, 4], [0, 0], [5, -12]]).reshape(3, 1, 1, 2))
        model[3].weight.copy_(torch.tensor([[8.0, 15], [0, -2]]))
    model[3].bias.requires_grad_(False)
    before = torch.get_rng_state()
    directions = filter_normalised(model, seed=0)
    assert torch.equal(before, torch.get_rng_state())
    for direction in directions:
        filters, still, rows = direction.split([6, 3 + 6 + 8, 4])
        assert filters.reshape(3, 2).norm(dim=1).tolist() == pytest.approx([5, 0, 13])
        assert rows.reshape(2, 2).norm(dim=1).tolist() == pytest.approx([17, 2])
        assert not still.any()
    assert not torch.equal(*directions)
    assert not torch.equal(directions, filter_normalised(model, seed=1))


@pytest.mark.parametrize(
    ("curvature", "radius"),
    [(0, 50), (0.5, 2), (2, 2), (3, 0.5), (50, 0.5), (100, 0.1), (1550, 0.02), (1e12, 0.0005)],
)
def test_the_radius_follows_the_curvature_and_not_the_slope(curvature, radius):
    def losses(points):
        points = torch.tensor(points, dtype=torch.float64)
        return 1 + 7 * points[:, 0] + curvature * points.square().sum(dim=1) / 2

    assert bowl_radius(losses) == radius


def test_the_radius_stops_short_of_an_overflow():
    def losses(points):
        distance = torch.tensor(points).norm(dim=1)
        return distance.square().where(distance < 1.5, torch.nan)

    assert bowl_radius(losses) == 1


@pytest.mark.parametrize(
    ("points", "sizes"), [(2, [2]), (8, [8]), (21, [7, 11, 21]), (20, [8, 12, 20])]
)
def test_stages_are_symmetric_and_reach_the_edge(points, sizes):
    axes = nested_axes(grid_axis(1, points))
    assert [len(axis) for axis in axes] == sizes
    assert all(axis[0] == -1 and torch.equal(axis, -axis.flip(0)) for axis in axes)


@pytest.mark.parametrize("points", [17, 10])
def test_refinement_equals_a_direct_grid_and_measures_nothing_twice(points, monkeypatch):
    run, asked, evaluate = tiny.train(), [], Plane.scores
    monkeypatch.setattr(Plane, "scores", lambda self, new: asked.extend(new) or evaluate(self, new))
    *previews, last = stages(run, points=points, radius=0.3, axes=[3, 1])
    assert len(asked) == len(set(asked)) > 0
    point = point_of(run)
    problem, top = point.problem, point.top_eigenpairs(3)
    direct = loss_surface(*problem, top.vectors[[2, 0]], 0.3, points)
    assert last.x == last.y == direct.x.tolist()
    np.testing.assert_allclose(last.losses, direct.losses, rtol=1e-12)
    assert last.eigenvalues == top.values[[2, 0]].tolist()
    assert (last.x_label, last.y_label) == ("along v₃", "along v₁")
    kept = np.searchsorted(last.x, previews[0].x)
    assert previews[0].losses == np.array(last.losses)[np.ix_(kept, kept)].tolist()
    steps = last.slices.steps
    lines = [[(step, 0) for step in steps], [(0, step) for step in steps]]
    plane = Plane(*problem, top.vectors[[2, 0]])
    np.testing.assert_allclose(last.slices.losses, [plane.scores(line)[:, 0] for line in lines])


@pytest.mark.parametrize("scenario", ["class", "task"])
def test_the_centre_equals_a_direct_count_and_gradient(scenario):
    run = tiny.train({"data.scenario": scenario})
    last = stages(run, task=2, points=3, plane="random", radius=1)[-1]
    point = point_of(run, task=2)
    x, y = map(torch.cat, zip(*point.sample.batches, strict=True))
    model = point.model.eval()
    logits = model(x)
    choices = [range(4) if scenario == "class" else (c - c % 2, c - c % 2 + 1) for c in y.tolist()]
    guesses = [max(among, key=row.__getitem__) for row, among in zip(logits, choices, strict=True)]
    accuracy = 100 * np.mean(np.array(guesses) == y.numpy())
    assert last.accuracies[1][1] == last.centre_accuracy == pytest.approx(accuracy)
    gradients = torch.autograd.grad(point.sample.loss(logits, y), list(model.parameters()))
    slopes = filter_normalised(model, 0) @ nn.utils.parameters_to_vector(gradients)
    assert last.slopes == pytest.approx(slopes.tolist(), abs=1e-6)


@pytest.mark.parametrize("plane", ["eigen", "random"])
def test_pictures_repeat_and_auto_shows_a_bowl(plane):
    first, second = (stages(tiny.train(tiny.CNN), plane=plane, points=3)[-1] for _ in range(2))
    assert first == second
    ends = np.array(first.slices.losses)[:, [0, -1]]
    assert 0.3 <= ends.mean() - first.centre_loss <= 8


def test_a_huge_radius_leaves_the_centre_and_no_accuracy_where_the_loss_overflows():
    run = tiny.train({"model.hidden": [16] * 7})
    last = stages(run, plane="random", radius=1e6, points=3)[-1]
    finite = np.isfinite(last.losses)
    assert finite[1, 1]
    assert not finite.all()
    np.testing.assert_array_equal(np.isfinite(last.accuracies), finite)


def test_equal_weights_under_another_activation_share_no_result():
    still = {"optimizer.lr": 1e-30}
    relu, gelu = (tiny.train(still, {"model.activation": name}) for name in ("relu", "gelu"))
    weights = (nn.utils.parameters_to_vector(point_of(r).model.parameters()) for r in (relu, gelu))
    assert torch.equal(*weights)
    first = stages(relu, points=3, radius=1)[-1]
    shutil.copytree(relu.path / "analysis", gelu.path / "analysis", dirs_exist_ok=True)
    second = stages(gelu, points=3, radius=1)[-1]
    assert first.centre_loss != second.centre_loss
    assert first.eigenvalues != second.eigenvalues


def test_bad_requests_name_the_key():
    run = tiny.train()
    for options in ({"axes": [2, 2]}, {"axes": [1]}, {"radius": 0}, {"radius": "atuo"}):
        with pytest.raises(UserError, match=f"{next(iter(options))} must be"):
            make_request(run, "surface", options)
