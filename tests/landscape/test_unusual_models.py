"""Models and losses that a plain copy, a mean by size or torch's own kernels get wrong."""

from copy import deepcopy
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from landscape_cases import Wired, data, dense_hessian, largest, mlp, used_batch_norm
from landscape_cases import seeded_on_one_thread as seeded_on_one_thread
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from labcore import Hessian, UserError, loss_surface
from labcore.landscape.solvers.pyhessian_engine import pyhessian_top

WEIGHTS = torch.tensor([1, 5, 0.2, 2], dtype=torch.float64)


def assert_matches(model, loss_fn, batches, dense):
    hessian = Hessian(model, loss_fn, batches)
    assert hessian.top(2, tolerance=1e-6).values.tolist() == pytest.approx(largest(dense, 2), 1e-5)
    trace = hessian.trace(max_samples=30)
    assert trace.value == pytest.approx(dense.trace().item(), rel=1e-5, abs=4 * trace.stderr)


def layered(wiring):
    parts = {"a": nn.Linear(5, 4), "bn": used_batch_norm(nn.BatchNorm1d, 4), "b": nn.Linear(4, 4)}
    return Wired(wiring, **parts).double()


@pytest.mark.parametrize("way", ["closure", "default", "global", "list", "patched", "hook"])
def test_functions_over_a_models_layers_use_the_copy(way):
    model = layered(lambda m, x: m.head(m.a(x)))
    plain = deepcopy(model)
    plain.wiring = lambda m, x: m.b(m.bn(m.a(x)))
    steps, forward = [model.bn, partial(model.b)], model.b.forward
    model.head = {
        "closure": lambda h: model.b(model.bn(h)),
        "default": lambda h, b=model.b, *, bn=model.bn: b(bn(h)),
        "global": eval("lambda h: net.b(net.bn(h))", {"net": model}),
        "list": lambda h: steps[1](steps[0](h)),
    }.get(way)
    if way == "patched":
        model.b.forward = lambda h: forward(model.bn(h))
        model.wiring = lambda m, x: m.b(m.a(x))
    if way == "hook":
        model.features = {}
        model.a.register_forward_hook(lambda _, __, out: model.features.update(a=out))
        model.wiring = lambda m, x: (m.a(x), m.b(m.bn(m.features["a"])))[1]
    batches, before = data(dtype=torch.float64), deepcopy(model.state_dict())
    assert_matches(model, F.cross_entropy, batches, dense_hessian(plain, F.cross_entropy, batches))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not getattr(model, "features", None)


def test_a_way_to_the_original_that_cannot_be_rebound_is_refused_before_it_acts():
    outside = SimpleNamespace()
    outside.model = model = layered(lambda m, x: outside.model.bn(m.a(x)))
    with pytest.raises(UserError, match="through self"):
        Hessian(model, F.cross_entropy, data(sizes=[6])).top()
    assert model.bn.num_batches_tracked == 0


def test_a_penalty_in_the_loss_counts():
    model, batches = mlp().double(), data(dtype=torch.float64)
    dense = dense_hessian(model, F.cross_entropy, batches)

    def penalised(z, y):
        return F.cross_entropy(z, y) + sum(p.square().sum() for p in model.parameters())

    assert_matches(model, penalised, batches, dense + 2 * torch.eye(len(dense)))


@pytest.mark.parametrize(
    "loss_fn",
    [
        F.cross_entropy,
        nn.CrossEntropyLoss(WEIGHTS, label_smoothing=0.1),
        nn.CrossEntropyLoss(reduction="sum"),
        lambda z, y: nn.NLLLoss(WEIGHTS)(z.log_softmax(1), y),
        lambda z, y: F.cross_entropy(z, y.clamp(min=0), ignore_index=0),
        lambda z, y: F.cross_entropy(z, y, reduction="sum").div_(len(y)),
    ],
)
def test_batches_equal_one_batch_whatever_the_loss_divides_by(loss_fn):
    model, x = nn.Linear(5, 4).double(), torch.randn(264, 5, dtype=torch.float64)
    y = torch.randint(4, (264,)).sort().values
    y[:150] = -100
    batches = list(zip(x.split(128), y.split(128), strict=True))
    dense = dense_hessian(model, loss_fn, [(x, y)])
    assert_matches(model, loss_fn, batches, dense)
    theirs = pyhessian_top(model, loss_fn, batches, 1).values.tolist()
    assert theirs == pytest.approx(largest(dense, 1), rel=1e-3)
    surface = loss_surface(model, loss_fn, batches, torch.randn(2, 24), points=3)
    assert float(surface.losses[1][1]) == pytest.approx(loss_fn(model(x), y).item())


def test_a_weighted_mean_among_other_terms_needs_a_single_batch():
    with pytest.raises(UserError, match="single batch"):
        Hessian(mlp().double(), lambda z, y: F.cross_entropy(z, y, WEIGHTS) + z.mean(), data())


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "layers",
    [
        lambda: [nn.utils.weight_norm(nn.Linear(5, 4))],
        lambda: [nn.utils.parametrizations.weight_norm(nn.Linear(5, 4))],
        lambda: [nn.Linear(5, 4), nn.Hardsigmoid()],
        lambda: [nn.Linear(5, 4), nn.Hardsigmoid(inplace=True)],
    ],
)
def test_fused_operations_match_differences_of_the_gradient(layers):
    model = nn.Sequential(*layers(), nn.Linear(4, 4)).double()
    ((x, y),) = data(sizes=[9], dtype=torch.float64)
    x, parameters = 4 * x, list(model.parameters())
    centre = parameters_to_vector(parameters).detach()

    def gradient(offset):
        vector_to_parameters(centre + offset, parameters)
        return parameters_to_vector(torch.autograd.grad(F.cross_entropy(model(x), y), parameters))

    steps = 1e-6 * torch.eye(len(centre), dtype=torch.float64)
    dense = torch.stack([(gradient(step) - gradient(-step)) / 2e-6 for step in steps])
    vector_to_parameters(centre, parameters)
    assert_matches(model, F.cross_entropy, [(x, y)], dense)


class Once(torch.autograd.Function):
    forward = staticmethod(lambda _, x: 2 * x)
    backward = staticmethod(torch.autograd.function.once_differentiable(lambda _, g: 2 * g))


@pytest.mark.parametrize("operation", [Once.apply, lambda h: torch.ops.aten.hardsigmoid(h)])
def test_an_operation_without_a_second_derivative_is_refused(operation):
    model = Wired(lambda m, x: operation(m.net(x)), net=mlp())
    with pytest.raises(UserError, match="cannot differentiate twice"):
        Hessian(model, F.cross_entropy, data()).top()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_layer_of_a_torchscript_model():
    model, batches = mlp(), data()
    block = dense_hessian(model, F.cross_entropy, batches)[:36, :36]
    top = Hessian(torch.jit.script(model), F.cross_entropy, batches).top(1, layer="1")
    assert top.values.tolist() == pytest.approx(largest(block, 1), rel=1e-3)
