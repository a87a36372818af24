import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F

import labcore
from labcore import registry
from labcore.comparison.edge import EdgeKind, descent_edge, edge_of, edge_ratio, sam_edge
from labcore.figures.build import build_figure
from labcore.methods.base import Method
from labcore.store.run import RunFolder
from labcore.store.schema.events import Probe
from labcore.training.executor import Executor

PROBED = {"probe.enabled": True, "probe.per_task": 2}


def edge(run):
    return edge_of(run, run.history())


def values(run):
    return np.concatenate([stretch.values for stretch in edge(run).stretches])


def test_the_edges_worked_by_hand():
    assert descent_edge(0.05) == pytest.approx(40)
    assert descent_edge(0.05, 0.9) == pytest.approx(76)
    assert descent_edge(0.05, 0.9, nesterov=True) == pytest.approx(27.14, abs=0.005)
    assert sam_edge(40.0, 0.05, 1.0) == pytest.approx(20)
    assert sam_edge(40.0, 0.0, 0.0) == 40


@pytest.mark.parametrize("weight_decay", [0.0, 3.0])
@pytest.mark.parametrize(("momentum", "nesterov"), [(0.0, False), (0.9, False), (0.9, True)])
def test_a_quadratic_diverges_just_above_the_edge_and_not_below(momentum, nesterov, weight_decay):
    curvatures = torch.tensor([0.99, 1.01]) * float(
        descent_edge(0.05, momentum, nesterov, weight_decay)
    )
    x = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([x], 0.05, momentum, weight_decay=weight_decay, nesterov=nesterov)
    for _ in range(300):
        x.grad = curvatures * x.detach()
        optimizer.step()
    assert x[0].abs() < 0.1 and x[1].abs() > 10


@pytest.mark.parametrize("weight_decay", [0.0, 3.0])
def test_a_sam_step_climbs_a_quadratic_just_above_its_edge_and_not_below(weight_decay):
    limit = float(sam_edge(descent_edge(0.05, weight_decay=weight_decay), 0.05, 0.7))
    for share in (0.99, 1.01):
        curvature = share * limit
        x = 0.7 / curvature  # where the gradient's norm is 0.7
        moved = x - 0.05 * (curvature * (x + 0.05) + weight_decay * x)
        assert (abs(moved) > x) == (share > 1)


@pytest.fixture
def used(monkeypatch):
    """The edge of the optimizer as it stood in each step."""
    edges, update = [], Executor._update

    def recording(self, *arguments):
        result = update(self, *arguments)
        (group,) = self._optimizer.param_groups
        keys = ("lr", "momentum", "nesterov", "weight_decay")
        edges.append(float(descent_edge(*(group[key] for key in keys))))
        return result

    monkeypatch.setattr(Executor, "_update", recording)
    return edges


@pytest.mark.parametrize(
    "keys",
    [
        {"optimizer": {"name": "nesterov", "schedule": "cosine"}, "train.first_epochs": 3},
        {
            "optimizer": {"schedule": "milestones", "milestones": [0.3, 1], "weight_decay": 0.1},
            "optimizer.first_milestones": [0.8],
            "optimizer.first_weight_decay": 0.5,
        },
        {"method.name": "gdumb", "method.epoch_factor": 2, "optimizer.schedule": "cosine"},
    ],
)
def test_the_edge_is_that_of_the_optimizer_in_each_step(keys, used, monkeypatch):
    run = tiny.new_run(keys)
    tiny.train_until(run, 4, monkeypatch)
    np.testing.assert_allclose(values(run), used)
    tiny.train_here(run)
    np.testing.assert_allclose(values(run), used)


def test_a_fork_within_a_task_has_its_parents_edge_and_then_its_own(used, monkeypatch):
    parent = tiny.new_run({"optimizer.schedule": "cosine"})
    tiny.train_until(parent, 8, monkeypatch)
    changes = {"optimizer.name": "nesterov", "optimizer.lr": 0.01}
    fork = labcore.open_run(parent.id).fork(changes=changes)
    assert len(used) == 18
    np.testing.assert_allclose(values(RunFolder(fork.path)), used)


def test_sams_edge_follows_the_radius_and_the_gradient_from_its_first_task():
    sam = {"step.name": "sam", "step.from_task": 2, "step.rho_min": 0.01}
    run = tiny.train(sam, {"optimizer.schedule": "cosine"})
    first, second, _ = edge(run).stretches
    rates = 0.05 * (1 + np.cos(np.pi * np.arange(6) / 6)) / 2
    rho, squares = (run.history().series(name)[1][6:12] for name in ("rho", "grad_norm_sq"))
    norms, found = np.sqrt(squares).cumsum() / np.arange(1, 7), second.values
    np.testing.assert_allclose(first.values, 2 / rates)
    np.testing.assert_allclose(rates * found * (1 + rho * found / norms), 2)
    assert second.kind is EdgeKind.OWN


def test_a_step_without_a_known_edge_has_sams_as_a_guide():
    run = tiny.train(PROBED, {"step.name": "cflat"})
    figure = build_figure("curvature", [run])
    assert EdgeKind.OF_SAM in figure.legend() and EdgeKind.OF_SAM in figure.finding
    shut = tiny.train({"step.name": "cflat++", "step.A": 1e6})
    assert values(shut) == pytest.approx(40)


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"optimizer.name": "adam"}, "scaled Hessian"),
        ({"step.name": "sam", "optimizer.momentum": 0.9}, "with momentum"),
        ({"step.name": "sam", "step.adaptive": True}, "relative to each weight"),
        ({"method.name": "coso"}, "of its own"),
        ({"method.name": "duct", "data.scenario": "permuted"}, "of its own"),
    ],
)
def test_where_no_edge_applies_the_figure_says_why(keys, why):
    run = tiny.train(PROBED, keys)
    figure = build_figure("curvature", [run])
    assert edge_ratio(run) is None and not figure.finding and len(figure.legend()) == 1
    assert why in figure.notes[-1]


def test_a_phase_that_may_have_its_own_rate_has_no_edge():
    found = edge(tiny.train({"method.name": "podnet"}, tiny.CNN))
    assert [stretch.task for stretch in found.stretches] == [1, 2, 3]
    assert "'balanced fine-tune'" in found.remarks[0]


def test_every_method_that_makes_its_own_optimizer_is_known_by_a_key():
    for entry in registry.declared("method"):
        if entry.built_in:
            own = entry.target.make_optimizer is not Method.make_optimizer
            keyed = bool({"head_lr", "alpha_backbone"} & entry.settings.model_fields.keys())
            assert own == keyed, entry.name


def test_the_ratio_is_the_mean_over_probes_and_a_far_edge_leaves_the_axis_alone():
    run = tiny.train(PROBED, {"optimizer.lr": 0.01})
    probes = run.history().events(Probe)
    tops = [probe.eigenvalues[0] for probe in probes]
    assert edge_ratio(run) == pytest.approx(np.mean(tops) / 200)
    figure = build_figure("curvature", [run])
    assert f"λmax/edge is {np.mean(tops) / 200:.3g}." in figure.finding
    assert max(tops) < figure.panels[0].y.limits[1] < 1.1 * max(tops)
    assert "above the chart, at 200 or more" in figure.notes[-1]


def test_a_tracked_run_has_an_edge_once_it_logs_its_rate():
    def track(config, log):
        model, batches = torch.nn.Linear(2, 1), [(torch.eye(2), torch.ones(2, 1))]
        with labcore.track(model, F.mse_loss, [batches], config=config, probe_samples=0) as run:
            for step in range(4):
                (loss := model(torch.ones(2)).sum()).backward()
                run.step(loss, **log.get(step, {}))
        return RunFolder(run.path)

    rates = {0: {"lr": 0.05}, 2: {"lr": 0.1}}
    run = track({"momentum": 0.9}, rates)
    np.testing.assert_allclose(values(run), [76, 76, 38, 38])
    assert "momentum=0.9" in edge(run).remarks[0]
    assert "lr=rate" in edge(track({}, {})).remarks[0]
    assert not edge(track({"optimizer": "AdamW"}, rates)).stretches
