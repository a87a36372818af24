"""The largest eigenpairs, by thick-restart Lanczos with full reorthogonalisation.

The basis grows by a Ritz residual. From one starting vector all residuals are parallel to the next
Lanczos vector, so this is Lanczos; but it stays valid after a restart, a breakdown, or the
addition of an overlooked direction.
"""

from torch import Tensor

from labcore.landscape.hessian_operator import HessianOperator
from labcore.landscape.overlooked import search_above
from labcore.landscape.randomness import RandomVectors
from labcore.landscape.subspace import RitzPairs, Subspace

BASIS_BYTES = 512 * 2**20


class NegatedHessian(HessianOperator):
    """v ↦ −Hv, whose largest eigenvalues are the Hessian's lowest."""

    def __call__(self, vector: Tensor) -> Tensor:
        return super().__call__(vector).neg_()


def largest_eigenpairs(
    operator: HessianOperator,
    k: int,
    *,
    tolerance: float,
    max_products: int,
    seed: int,
    start: Tensor | None = None,
) -> tuple[RitzPairs, bool]:
    """The top `k` pairs and whether they converged. `start` has guesses as its rows."""
    blank = operator.zeros()
    direction = None if start is None else start.sum(0)
    # The search must not reuse the random vectors from which the guesses once grew.
    fingerprint = None if direction is None else float(direction.abs().sum())
    random = RandomVectors("lanczos", seed, fingerprint)
    subspace = Subspace(operator, _capacity(k, blank))
    unbroken = True
    while True:
        if subspace.size == subspace.capacity:
            subspace.shrink((subspace.capacity + k) // 2)
        while direction is None or not subspace.add(direction):
            direction = random.normal(blank)
        # In one unbroken sequence the residuals are known without forming the Ritz vectors.
        if unbroken := unbroken and operator.products < max_products:
            direction, estimates = subspace.continuation(k)
            if unbroken := subspace.size < operator.size and bool(estimates.max() > tolerance):
                continue
        pairs = subspace.top(k)
        accurate = bool((pairs.residuals <= tolerance).all())
        if subspace.size == operator.size:
            return pairs, accurate
        if not accurate:
            direction = pairs.remainders[int(pairs.residuals.argmax())]
        elif subspace.size < k:
            direction = None  # breakdown: the subspace is invariant
        else:
            search = search_above(subspace, pairs, tolerance, random, max_products)
            if search.nothing_overlooked:
                return pairs, True
            direction = search.direction
        if operator.products >= max_products:
            return pairs, False


def _capacity(k: int, vector: Tensor) -> int:
    affordable = BASIS_BYTES // (2 * vector.nbytes)
    return min(len(vector), 2 * k + min(max(affordable, 8), 40))
