"""Multinomial logistic regression on standardised features, fitted on the host."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from labcore.landscape.problem.interruptions import check_cancelled

PENALTY = 1e-3
# Of the gradient's norm. It leaves the objective within about 1e-6 of its minimum.
_TOLERANCE = 5e-4
_ROUNDING = 1e-6
_MOST_ITERATIONS = 1000
_REMEMBERED = 10
# Roughly the cross-entropy's curvature in the logits near a fit. It affects only the speed.
_CURVATURE = 0.005


@dataclass(frozen=True)
class LinearProbe:
    classes: Tensor
    weight: Tensor
    """Features × classes, for features that are not standardised."""
    bias: Tensor
    converged: bool

    def predict(self, features: Tensor) -> Tensor:
        return self.classes[(features.double() @ self.weight + self.bias).argmax(1)]


def fit_probe(features: Tensor, labels: Tensor, shares: Tensor | None = None) -> LinearProbe:
    """Minimises the mean cross-entropy, weighted by `shares`, plus ½·PENALTY·‖W‖².

    The bias has no penalty, and constant features are left out.
    """
    x, (classes, places) = features.double(), labels.unique(return_inverse=True)
    shares = x.new_ones(len(x)) if shares is None else shares.double()
    shares = (shares / shares.sum())[:, None]
    mean, deviation = x.mean(0), x.std(0, correction=0)
    scale = torch.where(x.amax(0) > x.amin(0), 1 / deviation, 0)
    z = (x - mean) * scale
    # The same problem along scaled principal axes, where it takes several times fewer iterations.
    variances, axes = _principal_axes(z)
    stretch = (_CURVATURE * variances + PENALTY).rsqrt()
    basis, bias_unit = axes * stretch, _CURVATURE**-0.5
    design = torch.cat([z @ basis, z.new_full((len(z), 1), bias_unit)], 1).T.contiguous()
    penalties = torch.cat([PENALTY * stretch**2, z.new_zeros(1)])
    targets = (torch.nn.functional.one_hot(places, len(classes)) * shares).T.contiguous()
    # Well scaled by now, so float32 will do, which is three times as quick.
    design, penalties, targets = design.float(), penalties.float(), targets.float()
    weights = targets.sum(0)

    def objective(flat: Tensor) -> tuple[float, Tensor]:
        a = flat.view(len(classes), -1)
        logs = (a @ design).log_softmax(0)
        value = 0.5 * (penalties * a**2).sum() - (targets * logs).sum()
        probabilities = logs.clamp(min=-30).exp()  # denormal numbers are slow
        gradient = (probabilities * weights - targets) @ design.T + penalties * a
        return float(value), gradient.flatten()

    found, converged = _lbfgs(objective, design.new_zeros(len(classes) * len(design)))
    a = found.double().view(len(classes), -1).T
    weight = scale[:, None] * (basis @ a[:-1])
    return LinearProbe(classes, weight, bias_unit * a[-1] - mean @ weight, converged)


def _principal_axes(z: Tensor) -> tuple[Tensor, Tensor]:
    """The variances and, as columns, the directions in which the centred rows vary at all."""
    wide = z.shape[1] > len(z)
    variances, vectors = torch.linalg.eigh((z @ z.T if wide else z.T @ z) / len(z))
    varies = variances > 1e-10
    variances, vectors = variances[varies], vectors[:, varies]
    return variances, z.T @ vectors / (len(z) * variances).sqrt() if wide else vectors


def _lbfgs(objective: Callable[[Tensor], tuple[float, Tensor]], x: Tensor) -> tuple[Tensor, bool]:
    """For a smooth convex objective. Torch's own takes seconds to import."""
    value, gradient = objective(x)
    pairs: deque[tuple[Tensor, Tensor, float]] = deque(maxlen=_REMEMBERED)
    for _ in range(_MOST_ITERATIONS):
        check_cancelled()
        if gradient.norm() <= _TOLERANCE:
            return x, True
        step, alphas = -gradient, []
        for s, y, sy in reversed(pairs):
            alphas.append(float(s @ step) / sy)
            step.sub_(y, alpha=alphas[-1])
        if pairs:
            step *= pairs[-1][2] / float(pairs[-1][1].square().sum())
        for (s, y, sy), alpha in zip(pairs, reversed(alphas), strict=True):
            step.add_(s, alpha=alpha - float(y @ step) / sy)
        while (tried := objective(x + step))[0] > value + _ROUNDING + 1e-4 * float(gradient @ step):
            step /= 2
        change = tried[1] - gradient
        if (curvature := float(step @ change)) > 0:
            pairs.append((step, change, curvature))
        x, (value, gradient) = x + step, tried
    return x, False
