"""The spectral density, by stochastic Lanczos quadrature.

For a unit probe z, the measure Σ (zᵀv)² δ(λ) over H's eigenpairs has the density as its mean. The
eigenvalues of m Lanczos steps from z, weighted by their eigenvectors' squared first entries, are
the Gauss rule of that measure: they match its first 2m moments.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from labcore.landscape.operators.hessian_operator import HessianOperator
from labcore.landscape.problem.checks import norm
from labcore.landscape.problem.isolation import RandomVectors
from labcore.landscape.problem.snapshot import Snapshot
from labcore.landscape.results import Density

BASIS_BYTES = 2 * 2**30
_FEWEST_VECTORS = 4
# In units of ε·‖H‖: what is shorter than this is rounding, not a new direction.
_ROUNDING = 10


@dataclass(frozen=True, eq=False)
class Quadrature:
    """One probe's rule. Eigenvalues within `resolution` of zero may fall on either side of it."""

    nodes: Tensor
    weights: Tensor
    resolution: float


def quadratures(
    snapshot: Snapshot, probes: int, iterations: int, seed: int
) -> Iterator[Quadrature]:
    """A rule for each probe. Torch's global state is the caller's own between two of them."""
    with snapshot.measuring():
        random, operator = RandomVectors("density", seed), HessianOperator(snapshot)
    for _ in range(probes):
        with snapshot.measuring():
            rule = _quadrature(operator, random.signs(snapshot.zeros()), iterations)
        yield rule


def mean_density(rules: Sequence[Quadrature]) -> Density:
    nodes, order = torch.cat([rule.nodes for rule in rules]).sort()
    weights = torch.cat([rule.weights for rule in rules])[order]
    return Density(nodes, weights / weights.sum(), max(len(rule.nodes) for rule in rules))


def negative_mass(rules: Sequence[Quadrature]) -> tuple[float, float]:
    """The share of eigenvalues below −resolution, roughly, and that resolution.

    Not simply below zero: most of a network's eigenvalues are nearly zero, and the sign of the one
    node that stands for them all is an accident.
    """
    resolution = max(rule.resolution for rule in rules)
    shares = [float(rule.weights[rule.nodes < -resolution].sum()) for rule in rules]
    return fmean(shares), resolution


def _quadrature(operator: HessianOperator, probe: Tensor, iterations: int) -> Quadrature:
    steps = min(iterations, len(probe), max(BASIS_BYTES // probe.nbytes, _FEWEST_VECTORS))
    basis = probe.new_empty(steps, len(probe))
    tridiagonal = torch.zeros(steps + 1, steps + 1, dtype=torch.float64, device="cpu")
    vector, rounding = probe / norm(probe), 0.0
    for step in range(steps):
        basis[step], image = vector, operator(vector)
        rounding = max(rounding, _ROUNDING * torch.finfo(probe.dtype).eps * float(norm(image)))
        tridiagonal[step, step] = float((vector * image).sum())
        for _ in range(2):  # a second pass removes what cancellation left after the first
            image -= (basis[: step + 1] @ image) @ basis[: step + 1]
        length = float(norm(image))
        # After a breakdown the probe's measure has no further points, and the rule is exact.
        if exact := length <= rounding or step + 1 == len(probe):
            break
        tridiagonal[step, step + 1] = tridiagonal[step + 1, step] = length
        vector = image / length
    nodes, vectors = torch.linalg.eigh(tridiagonal[: step + 1, : step + 1])
    resolution = rounding if exact else max(rounding, _spacing_at_zero(nodes))
    return Quadrature(nodes, vectors[0].square(), resolution)


def _spacing_at_zero(nodes: Tensor) -> float:
    """Half the wider gap beside the node that is nearest to zero."""
    nearest = int(nodes.abs().argmin())
    return float(nodes[max(nearest - 1, 0) : nearest + 2].diff().max()) / 2
