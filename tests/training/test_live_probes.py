import pytest
import tiny
import torch
import torch.nn.functional as F
from torch import nn

from labcore.config.experiment import parse_experiment
from labcore.data.dataset import load_dataset
from labcore.data.sampling import draw_sample
from labcore.data.scenarios import cut
from labcore.landscape import quick_curvature as quick
from labcore.landscape.hessian import Hessian
from labcore.landscape.operators.hessian_operator import HessianOperator
from labcore.landscape.problem.snapshot import Snapshot
from labcore.landscape.quick_curvature import Narrowed
from labcore.store.schema.events import Note, Probe
from labcore.training.estimate import plan
from labcore.training.parts.model_cost import model_cost
from labcore.training.probes import Prober, probe_budget


def wide_problem(activation=nn.ReLU):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(30, 5), activation(), nn.Linear(5, 3)).double()
    return model, [(torch.randn(n, 5, 6).double(), torch.randint(3, (n,))) for n in (8, 3)]


def dense(model, batches):
    snapshot = Snapshot(model, F.cross_entropy, batches)
    with snapshot.measuring():
        operator = HessianOperator(snapshot)
        return torch.stack([operator(row) for row in torch.eye(snapshot.size).double()])


def budget(**tables):
    experiment = parse_experiment(tables)
    dataset = load_dataset(experiment.data.name)
    cost = model_cost(experiment.model, dataset.shape, len(dataset.class_names))
    return probe_budget(experiment, cut(dataset, experiment.data), cost)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
def test_a_narrowed_probe_measures_the_whole_hessian(activation):
    model, batches = wide_problem(activation)
    batches.append(batches[1])  # inputs that are not independent
    problem = Narrowed(model, model, batches)
    snapshot = Snapshot(problem.model, F.cross_entropy, problem.batches)
    top, trace = quick.quick_curvature(snapshot, 2, seed=0)
    whole = dense(model, batches)
    assert snapshot.size == len(whole) - 5 * (30 - 14) and top.converged
    torch.testing.assert_close(
        top.values, torch.linalg.eigvalsh(whole)[[-1, -2]], rtol=1e-3, atol=0
    )
    vector = problem.widen(top.vectors[0])
    assert (whole @ vector - top.values[0] * vector).norm() <= quick.TOLERANCE * top.values[0]
    torch.testing.assert_close(problem.narrow(vector), top.vectors[0])
    assert trace.exact == (activation is nn.ReLU)
    assert abs(trace.value - whole.trace()) <= 4 * trace.stderr + 1e-9


def test_a_hooked_frozen_or_shared_first_layer_is_not_narrowed():
    (hooked, batches), (frozen, _), (shared, _) = (wide_problem() for _ in range(3))
    hooked[1].register_forward_pre_hook(lambda layer, x: x[0].square())
    frozen[1].weight.requires_grad = False
    shared.extend([nn.Linear(3, 30), shared[1]])
    for model in (hooked, frozen, shared):
        assert Narrowed(model, model, batches).model is model


def test_a_small_basis_restarts_and_a_spent_budget_is_shown(monkeypatch):
    model, batches = wide_problem(nn.Tanh)
    snapshot = Snapshot(model, F.cross_entropy, batches)
    monkeypatch.setattr("labcore.landscape.solvers.lanczos.BASIS_BYTES", 0)
    monkeypatch.setattr(quick, "TOLERANCE", 1e-6)
    top, _ = quick.quick_curvature(snapshot, 1, seed=0)
    assert top.converged and top.products > 8
    assert float(top.values) == pytest.approx(
        float(torch.linalg.eigvalsh(dense(model, batches))[-1])
    )
    monkeypatch.setattr(quick, "most_products", lambda k: 3)
    top, _ = quick.quick_curvature(snapshot, 1, seed=0)
    assert top.products == 3 and not top.converged


@pytest.mark.parametrize("model", [{}, tiny.CNN])
def test_warm_starts_outlast_new_classes_but_not_a_change_of_parameters(model):
    settings = (model, {"probe.enabled": True})
    learner = tiny.learner(*settings)
    method = learner.method
    prober = Prober(tiny.experiment(*settings), method)
    learner.begin_task(1)
    cold, warm = prober.measure(method), prober.measure(method)
    assert not cold.warm_start and warm.products < cold.products
    learner.begin_task(2)
    grown, sample = prober.measure(method), draw_sample(method.stream, 0, 2, 24)
    full = Hessian(method.model, sample.loss, sample.batches).top(2)
    assert grown.warm_start
    assert grown.eigenvalues == pytest.approx(full.values.tolist(), rel=quick.TOLERANCE)
    method.model.head.bias.requires_grad = False
    assert not prober.measure(method).warm_start


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_the_automatic_budget_is_under_a_quarter_and_ignores_the_step(model):
    chosen = budget(model={"name": model})
    assert chosen == budget(model={"name": model}, step={"name": "cflat"}, train={"threads": 4})
    quiet = {"device": "cpu", "model": {"name": model}, "probe": {"enabled": False}}
    assert chosen.seconds < plan(parse_experiment(quiet)).seconds / 4
    assert chosen.tasks == (1, 2, 3, 4, 5)


def test_explicit_values_are_obeyed_whatever_they_cost():
    short = {"model": {"name": "cnn"}, "method": {"name": "finetune"}, "train": {"epochs": 1}}
    assert len(budget(**short).tasks) < 5
    stated = budget(**short, probe={"samples": 500})
    assert (stated.samples, len(stated.tasks), stated.notes) == (500, 5, ())
    assert len(budget(**short, probe={"per_task": 2}).tasks) == 5


def test_over_budget_only_the_last_task_is_probed_and_a_note_says_so(monkeypatch):
    monkeypatch.setattr("labcore.training.probes.FREE_SECONDS", 0)
    settings = {"probe.enabled": True, "probe.samples": "auto"}
    run = tiny.train(settings)
    assert [probe.task for probe in run.history().events(Probe)] == [3]
    (note,) = plan(tiny.experiment(settings)).notes
    assert "only after task 3" in note
    assert note in [event.text for event in run.history().events(Note)]
    assert tiny.weights_hash(run) == tiny.weights_hash(tiny.train())
