"""What every instrument promises about the caller's model, data and global state."""

import gc
import subprocess
import sys
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from landscape_cases import (
    IMAGE,
    Wired,
    cnn,
    data,
    mlp,
    seeded_on_one_thread,  # noqa: F401
    untidy_net,
)
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from labcore.errors import UserError
from labcore.landscape.hessian import Hessian
from labcore.landscape.problem.snapshot import Snapshot
from labcore.landscape.solvers import pyhessian_engine
from labcore.landscape.solvers.density import quadratures
from labcore.landscape.surface import loss_surface


def surface(model, loss_fn, batches):
    size = sum(p.numel() for p in model.parameters() if p.requires_grad)
    directions = torch.arange(2.0 * size, device="cpu").sin().reshape(2, size) / 10
    return loss_surface(model, loss_fn, batches, directions, points=2).losses.flatten().tolist()


def density(*arguments):
    return Hessian(*arguments).density(probes=1, iterations=3).nodes.tolist()


def layers(*arguments):
    hessian = Hessian(*arguments)
    traces = hessian.layer_traces(max_samples=4)
    top = hessian.top(1, layer=list(traces)[-1])
    return [top.values.item(), *(trace.value for trace in traces.values())]


OURS = {
    "top": lambda *arguments: Hessian(*arguments).top().values.tolist(),
    "trace": lambda *arguments: [Hessian(*arguments).trace(max_samples=4).value],
    "lowest": lambda *arguments: Hessian(*arguments).lowest(max_products=15).values.tolist(),
    "fisher": lambda *arguments: [Hessian(*arguments).fisher_trace()],
    "density": density,
    "layers": layers,
    "surface": surface,
}
INSTRUMENTS = OURS | {
    "pyhessian top": lambda *a: pyhessian_engine.pyhessian_top(*a, 1, 0).values.tolist(),
    "pyhessian trace": lambda *a: [pyhessian_engine.pyhessian_trace(*a, 0).value],
}


@pytest.fixture(autouse=True)
def few_pyhessian_samples(monkeypatch):
    monkeypatch.setattr(pyhessian_engine, "MAX_SAMPLES", 4)


@pytest.mark.parametrize("name", INSTRUMENTS)
def test_model_and_random_state_are_left_alone(name):
    model, [(x, y)] = untidy_net(), data(sizes=(20,))
    F.cross_entropy(model(x), y).backward()
    model.remembered = model(x)
    state = deepcopy(model.state_dict())
    gradients = [None if p.grad is None else p.grad.clone() for p in model.parameters()]
    random_state = torch.get_rng_state()

    INSTRUMENTS[name](model, F.cross_entropy, DataLoader(TensorDataset(x, y), 12, shuffle=True))

    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(layer.training for layer in model.modules())
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    torch.testing.assert_close([p.grad for p in model.parameters()], gradients, rtol=0, atol=0)


@pytest.mark.parametrize("name", INSTRUMENTS)
def test_unequal_batches_equal_one_batch(name):
    model, [(x, y)] = mlp(), data(sizes=(264,))
    x[-8:] *= 10
    pieces = zip(x.split(128), y.split(128), strict=True)
    whole = INSTRUMENTS[name](model, F.cross_entropy, [(x, y)])
    assert INSTRUMENTS[name](model, F.cross_entropy, pieces) == pytest.approx(whole, rel=1e-5)


@pytest.mark.parametrize("name", OURS)
@pytest.mark.parametrize(("build", "shape"), [(mlp, (5,)), (cnn, IMAGE), (untidy_net, (5,))])
def test_the_callers_modes_do_not_matter(name, build, shape):
    model, batches = build(), data(shape)
    expected = OURS[name](model, F.cross_entropy, batches)
    # A tensor made without naming its device lands on `meta`, and fails.
    for mode in (
        torch.no_grad(),
        torch.inference_mode(),
        torch.autocast("cpu"),
        torch.device("meta"),
    ):
        with mode:
            copies = [(x.clone(), y.clone()) for x, y in batches]
            assert OURS[name](model, F.cross_entropy, copies) == expected


def test_reduced_precision_is_off_while_measuring_and_back_afterwards():
    model, seen = mlp(), set()
    model.register_forward_hook(lambda *_: seen.add(torch.get_float32_matmul_precision()))
    torch.set_float32_matmul_precision("medium")
    try:
        Hessian(model, F.cross_entropy, data()).top()
        assert (seen, torch.get_float32_matmul_precision()) == ({"highest"}, "medium")
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_measured_in_float32(dtype):
    model, batches = mlp().to(dtype), data(dtype=dtype)
    half = Hessian(model, F.cross_entropy, batches).top()
    full = Hessian(deepcopy(model).float(), F.cross_entropy, batches).top()
    assert torch.equal(half.values, full.values)
    assert half.vectors.dtype == model[1].weight.dtype == dtype


@pytest.mark.parametrize("name", OURS)
def test_a_model_that_draws_noise_and_edits_its_input_is_still_one_function(name):
    model = Wired(lambda m, x: m.net(F.dropout(x.add_(1))), net=mlp())
    batches = data()
    originals, random_state = deepcopy(batches), torch.get_rng_state()
    first = OURS[name](model, F.cross_entropy, batches)
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.manual_seed(1)
    assert OURS[name](model, F.cross_entropy, batches) == first
    torch.testing.assert_close(batches, originals, rtol=0, atol=0)


def test_later_training_does_not_change_a_hessian():
    model, batches = mlp(), data()
    hessian = Hessian(model, F.cross_entropy, batches)
    before = hessian.trace()
    model[1].weight.data.zero_()
    batches[0][0].zero_()
    assert hessian.trace() == before


def test_probes_free_their_tensors_without_the_garbage_collector():
    model, batches = mlp(), data(sizes=(8,))

    def probe_and_count(times):
        for _ in range(times):
            for instrument in OURS.values():
                instrument(model, F.cross_entropy, batches)
        return sum(issubclass(type(thing), torch.Tensor) for thing in gc.get_objects())

    gc.disable()
    try:
        assert probe_and_count(1) == probe_and_count(3)
    finally:
        gc.enable()


def test_two_hundred_probes_keep_memory_flat():
    snapshot, counts = Snapshot(mlp(), F.cross_entropy, data(sizes=(8,))), []
    hessian, start = Hessian(mlp(), F.cross_entropy, data(sizes=(8,))), None
    gc.disable()
    try:
        for probe, _ in enumerate(quadratures(snapshot, probes=200, iterations=2, seed=0)):
            start = hessian.top(1, max_products=2, start=start).vectors
            if probe in (1, 199):
                counts.append(sum(issubclass(type(t), torch.Tensor) for t in gc.get_objects()))
    finally:
        gc.enable()
    assert counts[0] == counts[1]


def test_measuring_imports_nothing_slow():
    script = (
        "import sys, torch, labcore\n"
        "from torch import nn\n"
        "model = nn.Sequential(nn.Conv2d(1, 2, 2), nn.Flatten(), nn.Linear(2, 2))\n"
        "batches = [(torch.randn(2, 1, 2, 2), torch.arange(2))]\n"
        "hessian = labcore.Hessian(model, nn.CrossEntropyLoss(), batches)\n"
        "hessian.trace(), hessian.fisher_trace(), hessian.density(), hessian.top(layer='0')\n"
        "labcore.loss_surface(model, nn.CrossEntropyLoss(), batches, hessian.top().vectors, 1, 2)\n"
        "print({'torch._dynamo', 'sympy', 'pyhessian'} & set(sys.modules))"
    )
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root).strip() == b"set()"


@pytest.mark.parametrize("name", sorted(set(INSTRUMENTS) - {"surface"}))
def test_a_loss_that_is_not_finite_is_refused(name):
    batches = data()
    batches[1][0][0, 0] = torch.nan
    with pytest.raises(UserError, match="not finite"):
        INSTRUMENTS[name](mlp(), F.cross_entropy, batches)


@pytest.mark.parametrize("name", OURS)
def test_mistakes_are_named(name):
    model, batches = mlp(), data()
    held = SimpleNamespace(weight=model[1].weight)
    mistakes = {
        "no samples": (model, F.cross_entropy, []),
        "pair": (model, F.cross_entropy, batches[0]),
        "no parameter": (mlp().requires_grad_(False), F.cross_entropy, batches),
        "one number": (model, nn.CrossEntropyLoss(reduction="none"), batches),
        "reads the model's": (model, lambda z, y: z.mean() + held.weight.norm(), batches),
    }
    for message, arguments in mistakes.items():
        with pytest.raises(UserError, match=message):
            OURS[name](*arguments)


def test_a_detached_loss_is_not_taken_for_a_flat_one():
    hessian = Hessian(mlp(), lambda z, y: F.cross_entropy(z, y).detach(), data())
    for instrument in (hessian.top, hessian.trace):
        with pytest.raises(UserError, match="detached"):
            instrument()
