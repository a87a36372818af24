"""Every analysis of a tracked run gives the numbers of plain passes, whatever its batches are."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from own_loop import network
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import labcore
from labcore import registry
from labcore.errors import UserError
from labcore.figures.build import build_figure
from labcore.store.runs import stored_run
from labcore.store.schema.events import Probe

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
CLASS_WEIGHTS = torch.tensor([1, 5, 0.2, 2])
PARTS = [slice(0, 9), slice(9, 12)]


class Recurrent(nn.RNN):
    def forward(self, x):
        return super().forward(x)[0]


def squared_error(z, y):
    return (z - y).square().mean()


def weighted(z, y):
    return F.cross_entropy(z, y, CLASS_WEIGHTS)


def objective(model, batch):
    return F.cross_entropy(model(batch["pixels"]), batch["class"])


class Case:
    """Two tasks of twelve samples, in batches of nine and three."""

    def __init__(self, name):
        self.name, self.model = name, network()
        self.x, self.y = torch.randn(24, 4), torch.randint(4, (24,))
        self.loss_fn = {"regression": F.mse_loss, "weighted": weighted}.get(name, F.cross_entropy)
        if name == "regression":
            self.y = torch.randn(24, 4)
        if name == "summed":
            self.loss_fn = partial(F.cross_entropy, reduction="sum")
        if name == "time first":
            self.model, self.loss_fn = Recurrent(2, 2), squared_error
            self.x, self.y = torch.randn(2, 24, 5, 2)
        self.tasks = [[self.batch(rows[p]) for p in PARTS] for rows in torch.arange(24).split(12)]
        self.given = {"objective": objective} if name == "objective" else {"loss_fn": self.loss_fn}

    def pair(self, rows):
        x, y = self.x[rows], self.y[rows]
        return (x.transpose(0, 1), y.transpose(0, 1)) if self.name == "time first" else (x, y)

    def batch(self, rows):
        x, y = self.pair(rows)
        forms = {"dict": {"x": x, "labels": y}, "objective": {"pixels": x, "class": y}}
        return (forms | {"triple": (x, y, 0)}).get(self.name, (x, y))

    def loss(self, weights, rows=slice(None)):
        vector_to_parameters(weights.clone(), self.model.parameters())
        x, y = self.pair(rows)
        return self.loss_fn(self.model(x), y)

    def gradient(self, weights, rows=slice(None), **options):
        loss = self.loss(weights, rows)
        return parameters_to_vector(torch.autograd.grad(loss, self.model.parameters(), **options))

    def hessian(self, weights, rows=slice(None)):
        slopes, parameters = self.gradient(weights, rows, create_graph=True), self.model.parameters
        columns = (torch.autograd.grad(s, parameters(), retain_graph=True) for s in slopes)
        return torch.stack([torch.cat([p.flatten() for p in each]) for each in columns])

    def accuracy(self, weights, rows=slice(None)):
        if self.y.is_floating_point():
            return np.nan
        self.loss(weights)
        return 100 * (self.model(self.x[rows]).argmax(1) == self.y[rows]).float().mean().item()

    def track(self, **options):
        self.weights = [parameters_to_vector(self.model.parameters()).detach()]
        optimizer = torch.optim.SGD(self.model.parameters(), 0.02 if self.name == "summed" else 0.3)
        with labcore.track(self.model, tasks=self.tasks, **self.given, **options) as run:
            for x, y in map(self.pair, torch.arange(24).split(12)):
                for _ in range(3):
                    optimizer.zero_grad()
                    (loss := self.loss_fn(self.model(x), y)).backward()
                    run.step(loss)
                    optimizer.step()
                run.end_task()
                self.weights.append(parameters_to_vector(self.model.parameters()).detach())
        return run


def near(expected, rel=2e-3):
    return pytest.approx(torch.as_tensor(expected, dtype=torch.float64).numpy(), rel, nan_ok=True)


def numbers(found):
    return np.array(found, dtype=float)


FIRST, SECOND = slice(0, 12), slice(12, 24)
CASES = ["regression", "dict", "objective", "triple", "time first", "weighted", "summed"]
QUICK = {"top": 1, "points": 3, "probes": 1, "radii": 1, "ascent_steps": 2}
REFUSED = {
    (name, kind): "needs classes"
    for name in ("regression", "time first")
    for kind in ("features", "confusion")
} | {("time first", "plasticity"): "No hidden layer"}


@pytest.mark.parametrize("name", CASES)
def test_every_analysis_gives_the_numbers_of_plain_passes(name, monkeypatch):
    monkeypatch.setattr("labcore.landscape.solvers.pyhessian_engine.MAX_SAMPLES", 2)
    case = Case(name)
    run, results = case.track(test=case.tasks, probe_points=3), {}
    for kind in registry.names("analysis"):
        if refusal := REFUSED.get((name, kind)):
            with pytest.raises(UserError, match=refusal):
                run.measure(kind)
            continue
        keys = registry.get("analysis", kind).settings.model_fields
        record = run._measure(kind, {key: QUICK[key] for key in QUICK if key in keys})
        assert record.measured_on.samples == (12 if kind == "forgetting" else 24)
        results[kind] = record.result

    _, middle, end = case.weights
    dense, loss = case.hessian(end), case.loss(end).item()
    top = torch.linalg.eigvalsh(dense)[-1].item()
    tops = [
        stored_run(run.id).history().events(Probe)[-1].eigenvalues[0],
        results["hessian"].eigenvalues[0],
        results["engines"].pyhessian.eigenvalues[0],
        results["surface"].eigenvalues[0],
        results["sharpness"].lambda_max,
        max(results["spectrum"].nodes),
    ]
    assert tops == near([top] * len(tops))
    curvature = results["hessian"]
    assert abs(curvature.trace - dense.trace()) < 4 * curvature.trace_stderr
    assert results["layers"].trace == near(curvature.trace)
    squares = [case.gradient(end, [row]).square().sum() for row in range(24)]
    no_mean = name in ("weighted", "summed")
    assert curvature.fisher_trace == (None if no_mean else near(sum(squares) / 24))
    assert build_figure("eigenvalues", [stored_run(run.id)]).panels

    assert results["surface"].centre_loss == near(loss, 1e-5)
    assert numbers(results["surface"].centre_accuracy) == near(case.accuracy(end))
    line = results["interpolation"]
    points = [middle, (middle + end) / 2, end]
    for curves, rows in [(line, slice(None)), (line.tasks[0], FIRST), (line.tasks[1], SECOND)]:
        assert curves.losses == near([case.loss(at, rows).item() for at in points], 1e-5)
        assert numbers(curves.accuracies) == near([case.accuracy(at, rows) for at in points])
    along_path = near([case.loss(at).item() for at in case.weights], 1e-4)
    assert results["trajectory"].path.plane_losses == along_path
    assert results["tasks"].path.plane_losses == along_path
    (old,), move = results["forgetting"].tasks, end - middle
    assert old.rise == near((case.loss(end, FIRST) - case.loss(middle, FIRST)).item())
    assert old.quadratic == near(move @ case.hessian(middle, FIRST) @ move / 2)

    if case.y.is_floating_point():
        logged = stored_run(run.id).history().series("test_loss/1")[1][-1]
        assert logged == near(case.loss(end, FIRST).item(), 1e-5)
    else:
        assert [task.accuracy for task in results["features"].tasks] == near(run.accuracy_matrix[1])
        assert run.accuracy_matrix[1] == near(
            [case.accuracy(end, rows) for rows in (FIRST, SECOND)]
        )


@pytest.mark.parametrize("name", ["dict", "objective", "time first"])
def test_kept_samples_serve_a_run_that_is_opened_again(name):
    case = Case(name)
    again = labcore.open_run(case.track(probe_samples=0).id, model=Case(name).model, **case.given)
    top = torch.linalg.eigvalsh(case.hessian(case.weights[-1]))[-1]
    assert again.measure("hessian", top=1).eigenvalues[0] == near(top)


def test_a_test_loss_counts_tokens_as_its_cross_entropy_does():
    model, x, y = network(), torch.randn(12, 6, 4), torch.randint(4, (12, 6))
    y[:9, 2:] = -100

    def by_token(model, batch):
        return F.cross_entropy(model(batch[0]).mT, batch[1])

    batches = [(x[part], y[part]) for part in PARTS]
    with labcore.track(
        model, tasks=batches, test=batches, objective=by_token, probe_samples=0
    ) as run:
        run.end_task()
    (logged,) = stored_run(run.id).history().series("test_loss/1")[1]
    assert logged == near(by_token(model, (x, y)).item(), 1e-5)
