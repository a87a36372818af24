"""Each step against its formula, worked in NumPy for softmax regression."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import labcore
from labcore import registry
from labcore.models.weights import Weights
from labcore.steps.base import StepPosition
from labcore.steps.passes import Passes

RANDOM = np.random.default_rng(0)
X, Y, THETA = RANDOM.normal(size=(20, 4)), RANDOM.integers(3, size=20), RANDOM.normal(size=12)


def probabilities(point):
    exponentials = np.exp(X @ point.reshape(3, 4).T)
    return exponentials / exponentials.sum(1, keepdims=True)


def gradient(point):
    return ((probabilities(point) - np.eye(3)[Y]).T @ X).ravel() / 20


def hessian(point):
    rows = zip(probabilities(point), X, strict=True)
    return sum(np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for p, x in rows) / 20


def u(vector):
    return vector / np.linalg.norm(vector)


def rule_of(name, **keys):
    declaration = registry.get("step", name)
    return declaration.target(declaration.settings(name=name, **keys))


def taken(name, hooks=None, rate_level=1.0, **keys):
    weight = torch.tensor(THETA.reshape(3, 4), requires_grad=True)

    def evaluate(graph=False):
        loss = F.cross_entropy(torch.tensor(X) @ weight.T, torch.tensor(Y))
        return loss, torch.autograd.grad(loss, [weight], create_graph=graph)

    with Passes(Weights([weight]), [], evaluate, hooks, lambda: evaluate(True)) as passes:
        result = rule_of(name, **keys).gradient(passes, StepPosition(rate_level=rate_level))
    assert weight.flatten().tolist() == THETA.tolist()
    return result.numpy()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)


def test_gam():
    a = gradient(THETA)
    b = gradient(THETA + 0.1 * u(a))
    theta_1 = THETA + 0.3 * u(b - a)
    c = gradient(theta_1)
    d = gradient(theta_1 + 0.1 * u(c))
    p, q = 0.6 * b + 0.4 * d, a + 0.8 * c
    expected = p - 0.5 * (q - q @ p / (p @ p) * p)
    assert_close(taken("gam", rho=0.3, rho_prime=0.1, beta0=0.2, beta1=0.6, gamma=0.5), expected)


def test_adaptive_sam():
    a = gradient(THETA)
    offset = 0.5 * THETA**2 * a / np.linalg.norm(abs(THETA) * a)
    assert_close(taken("sam", rho=0.5, adaptive=True), gradient(THETA + offset))


def test_a_scheduled_radius_is_the_one_used():
    expected = gradient(THETA + 0.2 * u(gradient(THETA)))
    assert_close(taken("sam", rho=0.5, rho_min=0.1, rate_level=0.25), expected)


def exact(rho, lam):
    a = gradient(THETA)
    theta_1 = THETA + rho * u(hessian(THETA) @ u(a))
    return gradient(THETA + rho * u(a)) + lam * rho * hessian(theta_1) @ u(gradient(theta_1))


@pytest.mark.parametrize(
    ("name", "keys"), [("cflat", {}), ("cflat++", {"A": 0.0}), ("hybrid", {"share": 1.0})]
)
def test_the_exact_form_against_a_dense_hessian(name, keys):
    assert_close(taken(name, rho=0.3, lam=2.0, curvature="exact", **keys), exact(0.3, 2.0))


class Projecting:
    def __init__(self):
        self.seen = []

    def perturb(self, offset):
        return -offset * (torch.arange(12) % 3 > 0)

    def after_pass(self, offset, gradient):
        self.seen.append((offset, gradient.clone()))


@pytest.mark.parametrize("hooks", [lambda: None, Projecting])
def test_the_two_forms_penalties_meet_as_the_radius_shrinks(hooks):
    def relative_gap(rho):
        sam = taken("sam", hooks(), rho=rho)
        by_product = taken("cflat", hooks(), rho=rho, curvature="exact") - sam
        by_difference = taken("cflat", hooks(), rho=rho) - sam
        return np.linalg.norm(by_product - by_difference) / np.linalg.norm(by_product)

    assert relative_gap(1e-3) == pytest.approx(relative_gap(1e-2) / 10, rel=0.05)
    assert relative_gap(1e-3) < 1e-3


def test_the_hooks_see_each_point_of_the_exact_form_once():
    hooks = Projecting()
    taken("cflat", hooks, rho=0.3, curvature="exact")
    assert [offset is None for offset, _ in hooks.seen] == [True, False, False]
    for offset, seen in hooks.seen[1:]:
        assert_close(seen, gradient(THETA + hooks.perturb(offset).numpy()))


def covered(**keys):
    model = nn.Linear(4, 3, bias=False).double()
    nn.utils.vector_to_parameters(torch.tensor(THETA), model.parameters())
    return model, labcore.CFlat(torch.optim.SGD(model.parameters(), lr=1.0), model, **keys)


@pytest.mark.parametrize("parts", [1, 2])
def test_the_exact_cover_takes_the_usual_closure_even_in_parts(parts):
    model, cover = covered(rho=0.3, lam=2.0, curvature="exact")

    def closure():
        cover.zero_grad()
        for x, y in zip(torch.tensor(X).chunk(parts), torch.tensor(Y).chunk(parts), strict=True):
            (F.cross_entropy(model(x), y) / parts).backward()

    cover.step(closure)
    assert_close(THETA - model.weight.detach().numpy().ravel(), exact(0.3, 2.0))
    assert not model.weight.grad.requires_grad


@pytest.mark.parametrize("misuse", ["clips", "assigns"])
def test_the_exact_cover_explains_a_closure_that_it_cannot_differentiate(misuse):
    model, cover = covered(curvature="exact")

    def closure():
        loss = model(torch.tensor(X)).square().mean()
        if misuse == "clips":
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        else:
            (model.weight.grad,) = torch.autograd.grad(loss, model.weight)

    with pytest.raises(labcore.UserError, match="leave them as they are"):
        cover.step(closure)
    assert model.weight.flatten().tolist() == THETA.tolist()


def test_a_linear_loss_has_no_curvature():
    model, cover = covered(curvature="exact")
    cover.step(lambda: model.weight.sum().backward())
    assert_close(model.weight.detach().numpy().ravel(), THETA - 1)


def test_the_unsquared_gate_by_hand():
    # ‖∇L‖ is 2. With A = 4, k = ln 3, i₀ = 1, η₀ = ½ the sigmoid is ½, ¾, 9/10:
    # E = 2 − 2 fires; E = 3 − 2, A = 3.5; E = 3.15 − 2, A = 2.925. Squared, all three would fire.
    model = nn.Linear(1, 1, bias=False)
    inner = torch.optim.SGD(model.parameters(), lr=0.1)
    cover = labcore.CFlatPlusPlus(inner, model, A=4.0, k=math.log(3), i0=1, eta0=0.5, squared=False)
    fired = []
    for _ in range(3):
        cover.step(lambda: (2 * model.weight.sum()).backward())
        fired.append(cover.fired)
    assert fired == [True, False, False]
    assert cover.state_dict()["step_rule"]["A"] == pytest.approx(2.925)


def test_a_cover_refuses_keys_that_need_an_experiment():
    model = nn.Linear(1, 1)
    with pytest.raises(labcore.UserError, match="from_task needs the tasks"):
        labcore.CFlatPlusPlus(torch.optim.SGD(model.parameters()), model, from_task=2)


@pytest.mark.parametrize(
    ("placement", "share", "expected"),
    [
        ("first", 0.25, "11000000"),
        ("last", 0.25, "00000011"),
        ("spread", 0.25, "00010001"),
        ("spread", 0.4, "00100101"),
        ("first", 0.5, "11100"),
    ],
)
def test_where_hybrid_puts_its_steps(placement, share, expected):
    rule, steps = rule_of("hybrid", placement=placement, share=share), len(expected)
    assert (
        "".join(str(int(rule.may_fire(StepPosition(1, i, steps)))) for i in range(steps))
        == expected
    )
