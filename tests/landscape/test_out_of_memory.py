"""A device that holds only so many samples at once."""

from contextlib import contextmanager

import pytest
import tiny
import torch
import torch.nn.functional as F
from landscape_cases import data, mlp, seeded_on_one_thread, smooth_net  # noqa: F401
from torch import nn

from labcore import registry
from labcore.analysis.measure import make_request, measure
from labcore.errors import UserError
from labcore.landscape.hessian import Hessian
from labcore.landscape.planes.plane import Plane
from labcore.landscape.problem.snapshot import Snapshot
from labcore.landscape.surface import loss_surface
from labcore.training.probes import Prober

# As each allocator words it.
ERRORS = {
    "cuda": (torch.OutOfMemoryError, "injected"),
    "mps": (RuntimeError, "MPS backend out of memory (MPS allocated: 9.01 GB, max allowed: 9 GB)"),
    "cpu": (RuntimeError, "DefaultCPUAllocator: can't allocate memory: you tried to allocate"),
    "python": (MemoryError, ""),
}


@contextmanager
def room_for(samples, allocator="mps"):
    kind, message = ERRORS[allocator]
    outputs = Snapshot.outputs

    def limited(self, batch, *call):
        if batch.size > samples:
            raise kind(message)
        return outputs(self, batch, *call)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Snapshot, "outputs", limited)
        yield


def surface(model, *rest):
    size = sum(p.numel() for p in model.parameters())
    return loss_surface(model, *rest, torch.arange(2 * size).sin().view(2, -1), 0.3, 3).losses


READINGS = {
    "top": lambda *problem: Hessian(*problem).top().values,
    "lowest": lambda *problem: Hessian(*problem).lowest().values,
    "trace": lambda *problem: Hessian(*problem).trace(max_samples=3).value,
    "fisher": lambda *problem: Hessian(*problem).fisher_trace(),
    "density": lambda *problem: Hessian(*problem).density(probes=1, iterations=4).nodes,
    "surface": surface,
}


@pytest.mark.parametrize("name", READINGS)
@pytest.mark.parametrize(("build", "sizes"), [(mlp, (19,)), (smooth_net, (19, 3))])
def test_python_warns_and_gives_the_same(name, build, sizes):
    problem = build(), F.cross_entropy, data(sizes=sizes)
    expected = READINGS[name](*problem)
    with room_for(6), pytest.warns(RuntimeWarning, match="out of memory") as caught:
        assert READINGS[name](*problem) == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert str(caught[-1].message).endswith("halved to 5.")


@pytest.mark.parametrize("allocator", ERRORS)
def test_every_allocators_error_halves_the_batch(allocator):
    problem = mlp(), F.cross_entropy, data(sizes=(19,))
    with room_for(10, allocator), pytest.warns(RuntimeWarning, match="halved to 10"):
        found = surface(*problem)
    assert found == pytest.approx(surface(*problem), rel=1e-5)


@pytest.mark.parametrize("options", [{"reduction": "sum"}, {"weight": torch.arange(1.0, 5)}])
def test_halves_are_weighted_as_the_loss_asks(options):
    problem = mlp(), nn.CrossEntropyLoss(**options), data(sizes=(19,))
    expected = surface(*problem)
    with room_for(10), pytest.warns(RuntimeWarning):
        assert surface(*problem) == pytest.approx(expected, rel=1e-5)


@pytest.mark.filterwarnings("ignore:The device ran out")
def test_halving_is_refused_where_it_cannot_help():
    mixing = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4, track_running_stats=False))
    with room_for(6), pytest.raises(UserError, match="would change the result"):
        Hessian(mixing, F.cross_entropy, data()).top()
    with room_for(0), pytest.raises(UserError, match="even with one sample"):
        Hessian(mlp(), F.cross_entropy, data()).top()


def test_groups_of_points_shrink_before_batches_do(monkeypatch):
    vmap = torch.vmap

    def limited(function, **options):
        def on_group(points):
            if len(points) > 2:
                raise torch.OutOfMemoryError("injected")
            return vmap(function, **options)(points)

        return on_group

    monkeypatch.setattr(torch, "vmap", limited)
    problem, points = (mlp(), F.cross_entropy, data(), torch.randn(2, 95)), torch.randn(9, 2)
    grouped = Plane(*problem)
    grouped.at_once = 8
    assert grouped.scores(points)[:, 0] == pytest.approx(
        Plane(*problem).scores(points)[:, 0], rel=1e-5
    )
    assert grouped.at_once == 2


def leaves(value, key=""):
    """The numbers, without those that tell of effort and of rounding."""
    if isinstance(value, dict):
        return [leaf for name, item in value.items() for leaf in leaves(item, name)]
    if isinstance(value, list):
        return [leaf for item in value for leaf in leaves(item, key)]
    incidental = any(word in key for word in ("seconds", "residual", "products"))
    return [value] if isinstance(value, int | float) and not incidental else []


QUICK = {"samples": 32, "points": 3, "top": 1, "probes": 1, "iterations": 4, "ascent_steps": 1}


@pytest.mark.parametrize("kind", registry.names("analysis"))
def test_an_analysis_notes_it_and_gives_the_same(kind, monkeypatch):
    monkeypatch.setattr("labcore.landscape.solvers.pyhessian_engine.MAX_SAMPLES", 2)
    monkeypatch.setattr("labcore.landscape.solvers.pyhessian_engine.MAX_ITERATIONS", 3)
    run, keys = tiny.train(), registry.get("analysis", kind).settings.model_fields
    request = make_request(run, kind, {key: QUICK[key] for key in QUICK if key in keys})
    monkeypatch.setattr(type(run.analyses), "read", lambda *_: None)
    monkeypatch.setattr("labcore.analysis.point.LARGEST_KEPT_BYTES", 0)
    *_, whole = measure(run, kind, request)
    with room_for(8):
        *_, halved = measure(run, kind, request)
    note = " The device ran out of memory, so the measurement batch was halved to 8."
    assert halved.measured_on.text == whole.measured_on.text + note
    assert leaves(halved.result.to_table()) == pytest.approx(
        leaves(whole.result.to_table()), rel=1e-3, abs=1e-5
    )


def test_a_probe_notes_it_and_gives_the_same():
    experiment = tiny.experiment({"probe.enabled": True, "probe.samples": 32})
    method = tiny.learner().method
    method.task = 1
    whole = Prober(experiment, method).measure(method)
    with room_for(8):
        halved = Prober(experiment, method).measure(method)
    assert halved.measured_on.text.endswith("halved to 8.")
    assert "halved" not in whole.measured_on.text
    found, expected = (leaves(each.model_dump(exclude={"measured_on"})) for each in (halved, whole))
    assert found == pytest.approx(expected, rel=1e-4)
