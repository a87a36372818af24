"""Every analysis gives the CPU's readings on a device."""

import copy
from contextlib import ExitStack, nullcontext

import pytest
import tiny
import torch
from accelerators import CUDA, EVERY, STRICTEST, accelerators
from device_cases import MEASURING, SHORT, TRAINING, declared, train_on
from torch import nn
from torch.nn import functional as F

import labcore
from labcore import registry
from labcore.analysis.measure import make_request
from labcore.analysis.run_subject import RunSubject
from labcore.store.schema.events import Probe

SMALLEST = {"samples": 16, "top": 2, "points": 5, "probes": 1, "iterations": 4, "radii": 2}
SMALLEST |= {"ascent_steps": 2}
VARIANTS = [("surface", {"plane": "random"}), ("hessian", {"lowest": 1, "split": "memory"})]
# Effort and remaining error depend on rounding. PyHessian draws from the device's generator, so its
# estimates, and their comparison with ours, are of other random vectors on each device.
UNCOMPARED = ("products", "residual", "seconds", "pyhessian", "comparison")
NETWORKS = {
    "mlp": lambda: [nn.Flatten(), nn.Linear(16, 5), nn.ReLU(), nn.Linear(5, 3)],
    "cnn": lambda: [
        *(nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(8, 3)),
    ],
    "smooth": lambda: [nn.Flatten(), nn.Linear(16, 4), nn.LayerNorm(4), nn.Tanh(), nn.Linear(4, 3)],
}


def numbers(value, path=""):
    """Every float within `value`, by its place."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {p: n for key, item in items for p, n in numbers(item, f"{path}/{key}").items()}
    compared = isinstance(value, float) and not any(word in path for word in UNCOMPARED)
    return {path: value} if compared else {}


def assert_same_readings(found, expected):
    assert numbers(expected)
    torch.testing.assert_close(numbers(found), numbers(expected), equal_nan=True, **MEASURING)


def problem(network, device):
    torch.manual_seed(0)
    model = nn.Sequential(*NETWORKS[network]()).to(device)
    x, y = torch.randn(12, 1, 4, 4).to(device), (torch.arange(12) % 3).to(device)
    return model, F.cross_entropy, [(x[:8], y[:8]), (x[8:], y[8:])]


@accelerators(STRICTEST)
@pytest.mark.parametrize(("kind", "options"), [(k, {}) for k in declared("analysis")] + VARIANTS)
def test_analysis(accelerator, kind, options):
    if kind == "engines":
        pytest.importorskip("pyhessian")
    entry = registry.get("analysis", kind)
    options = {k: v for k, v in SMALLEST.items() if k in entry.settings.model_fields} | options

    # Two runs with the same weights, since a run keeps what has been measured of it.
    settings = SHORT, {"train.snapshots": 1, "model.hidden": [4]}
    run, twin = tiny.train(*settings), tiny.train(*settings)
    request = make_request(run, kind, options)
    *_, expected = entry.target(RunSubject(run), request, request.samples)
    with accelerator.present(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("labcore.analysis.run_subject.resolve_device", lambda _: accelerator.device)
        subject = RunSubject(twin)
        assert next(subject.model_at(1).parameters()).device == accelerator.device
        *_, found = entry.target(subject, request, request.samples)
    assert_same_readings(found.result.to_table(), expected.result.to_table())


@accelerators(EVERY)
@pytest.mark.parametrize("model", [{}, tiny.CNN], ids=["mlp", "cnn"])
def test_live_probes(accelerator, model):
    settings = SHORT, model, {"probe.enabled": True, "probe.samples": 8}
    found, expected = (
        [probe.model_dump(include={"eigenvalues", "trace"}) for probe in probes]
        for run in (train_on(accelerator, *settings), tiny.train(*settings))
        for probes in [run.history().events(Probe)]
    )
    assert len(found) == 2
    assert_same_readings(found, expected)


@accelerators(EVERY)
@pytest.mark.parametrize("network", NETWORKS)
def test_hessian_and_loss_surface_of_a_users_model(accelerator, network):
    def readings(device):
        model, loss, batches = problem(network, device)
        on_host = [(x.cpu(), y.cpu()) for x, y in batches]  # as a DataLoader gives them
        hessian = labcore.Hessian(model, loss, on_host)
        top = hessian.top(2)
        assert top.vectors.device == device
        surface = labcore.loss_surface(model, loss, batches, top.vectors, radius=0.2, points=3)
        return {
            "top": top.values.tolist(),
            "lowest": hessian.lowest(max_products=6).values.tolist(),
            "trace": hessian.trace(max_samples=3).value,
            "layers": [trace.value for trace in hessian.layer_traces(max_samples=3).values()],
            "fisher": hessian.fisher_trace(),
            "density": hessian.density(probes=1, iterations=4).nodes.tolist(),
            "surface": surface.losses.tolist(),
        }

    with accelerator.present():
        found = readings(accelerator.device)
    assert_same_readings(found, readings(torch.device("cpu")))


@accelerators(CUDA)
def test_curvature_switches_tf32_off_and_on_again(accelerator):
    kernels, seen = (torch.backends.cuda.matmul, torch.backends.cudnn.conv), set()

    def loss(outputs, targets):
        seen.update(kernel.fp32_precision for kernel in kernels)
        return F.cross_entropy(outputs, targets)

    with accelerator.present(), ExitStack() as undo:
        undo.callback(setattr, kernels[0], "fp32_precision", kernels[0].fp32_precision)
        for switch in (torch.backends.cuda.matmul, torch.backends.cudnn):
            undo.callback(setattr, switch, "allow_tf32", switch.allow_tf32)
            switch.allow_tf32 = True
        model, _, batches = problem("cnn", accelerator.device)
        hessian = labcore.Hessian(model, loss, batches)
        hessian.trace()
        labcore.loss_surface(model, loss, batches, hessian.top(max_products=2).vectors, points=2)
        assert [kernel.fp32_precision for kernel in kernels] == ["tf32", "tf32"]
    assert seen == {"ieee"}


@accelerators(EVERY)
@pytest.mark.parametrize("name", ["SAM", "CFlat", "CFlatPlusPlus"])
def test_public_optimizer(accelerator, name):
    def trained(device, noting_waits):
        model, loss, batches = problem("smooth", device)
        inner = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        optimizer = getattr(labcore, name)(inner, model)
        for x, y in batches:

            def closure(x=x, y=y):
                optimizer.zero_grad()
                value = loss(model(x), y)
                value.backward()
                return value

            with noting_waits(waits):
                optimizer.step(closure)
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        return [parameter.detach().cpu() for parameter in model.parameters()]

    waits = []
    with accelerator.present():
        found = trained(accelerator.device, accelerator.noting_waits)
    assert len(waits) == (2 if name == "CFlatPlusPlus" else 0)
    torch.testing.assert_close(found, trained("cpu", nullcontext), **TRAINING)
