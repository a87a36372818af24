"""The largest eigenpairs, by thick-restart Lanczos with full reorthogonalisation.

The basis grows by a Ritz residual. From one starting vector all residuals are parallel to the next
Lanczos vector, so this is Lanczos; but it stays valid after a restart, a breakdown, or the
addition of a direction that the sequence missed.
"""

from dataclasses import dataclass
from math import inf

import torch
from torch import Tensor

from labcore.landscape.operators.hessian_operator import HessianOperator
from labcore.landscape.problem.checks import norm
from labcore.landscape.problem.isolation import RandomVectors
from labcore.landscape.results import Eigenpairs

BASIS_BYTES = 512 * 2**20
CHANCE_OF_A_MISS = 1e-4


def largest_eigenpairs(
    operator: HessianOperator,
    k: int,
    *,
    tolerance: float,
    max_products: int,
    random: RandomVectors,
    start: Tensor | None = None,
    search: bool = True,
) -> tuple["RitzPairs", bool]:
    """The top `k` pairs and whether they converged.

    `start` is a guess, such as the sum of earlier eigenvectors. Without `search`, which about
    doubles the cost, convergence speaks of the residuals alone, and a repeated eigenvalue may be
    counted once.
    """
    blank, direction = operator.snapshot.zeros(), start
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
        elif not search:
            return pairs, True
        else:
            found = search_above(subspace, pairs, tolerance, random, max_products)
            if found.nothing_missed:
                return pairs, True
            direction = found.direction
        if operator.products >= max_products:
            return pairs, False


def _capacity(k: int, vector: Tensor) -> int:
    affordable = BASIS_BYTES // (2 * vector.nbytes)
    return min(len(vector), 2 * k + min(max(affordable, 8), 40))


@dataclass(frozen=True, eq=False)
class RitzPairs:
    """Approximate eigenpairs, largest first. Numbers are float64 on the CPU."""

    values: Tensor
    scales: Tensor  # what an error in each value is measured against
    residuals: Tensor  # ‖Hv − λv‖ / scale
    vectors: Tensor
    remainders: Tensor  # Hv − λv

    def result(self, converged: bool, products: int, dtype: torch.dtype) -> Eigenpairs:
        # Not simply the largest entry: a two-class head has pairs that differ only in sign.
        sizes = self.vectors.abs()
        large = sizes >= 0.9 * sizes.amax(1, keepdim=True)
        signs = self.vectors.gather(1, large.byte().argmax(1, keepdim=True)).sign()
        return Eigenpairs(
            values=self.values.to(self.vectors),
            vectors=(signs * self.vectors).to(dtype),
            residuals=self.residuals.to(self.vectors),
            converged=converged,
            products=products,
        )


class Subspace:
    """An orthonormal basis, and the best eigenpairs within it.

    It holds the rows V, their images W = VH, and T = VHVᵀ. With W, residuals are measured ones.
    """

    def __init__(self, operator: HessianOperator, capacity: int) -> None:
        self.operator = operator
        self.capacity = capacity
        self.size = 0
        self._basis = operator.snapshot.zeros().new_empty(capacity, operator.size)
        self._images = torch.empty_like(self._basis)
        self._projection = torch.zeros(capacity, capacity, dtype=torch.float64, device="cpu")
        self._largest_magnitude = 0.0

    @property
    def basis(self) -> Tensor:
        return self._basis[: self.size]

    @property
    def images(self) -> Tensor:
        return self._images[: self.size]

    def outside(self, vector: Tensor) -> Tensor:
        """The part of `vector` that is orthogonal to the subspace."""
        return vector - (self.basis @ vector) @ self.basis if self.size else vector

    def add(self, direction: Tensor) -> bool:
        """Extends the basis, for one product; False if the direction holds nothing new."""
        direction = direction / norm(direction)  # a zero gives NaN, and so fails below
        for _ in range(2):  # a second pass removes what cancellation left after the first
            direction = self.outside(direction)
            length = float(norm(direction))
            if not 0 < length < inf:
                return False
            direction = direction / length
            if length > 0.7:
                break
        else:
            return False
        row = self.size
        self._basis[row], self._images[row] = direction, self.operator(direction)
        self.size += 1
        overlaps = (self.basis @ self._images[row]).cpu()
        self._projection[row, : self.size] = self._projection[: self.size, row] = overlaps
        return True

    def spectrum(self) -> tuple[Tensor, Tensor]:
        """T's eigenvalues, largest first, and its eigenvectors as rows."""
        values, columns = torch.linalg.eigh(self._projection[: self.size, : self.size])
        return values.flip(0), columns.T.flip(0)

    def top(self, k: int) -> RitzPairs:
        values, mixtures = self.spectrum()
        scales = self._scales(values)[:k]
        values, mixtures = values[:k], mixtures[:k].to(self.basis)
        vectors = mixtures @ self.basis
        remainders = (mixtures @ self.images).addcmul_(values.to(vectors)[:, None], -vectors)
        return RitzPairs(values, scales, norm(remainders).cpu() / scales, vectors, remainders)

    def continuation(self, k: int) -> tuple[Tensor, Tensor]:
        """The next Lanczos direction, and the top `k` relative residuals. Call it after `add`.

        Those hold if the basis grew from one vector, for each residual is then a multiple of it.
        """
        overlaps = self._projection[self.size - 1, : self.size].to(self.basis)
        direction = torch.addmv(self.images[-1], self.basis.T, overlaps, alpha=-1)
        values, mixtures = self.spectrum()
        residuals = float(norm(direction)) * mixtures[:, -1].abs() / self._scales(values)
        return direction, residuals[:k]

    def _scales(self, values: Tensor) -> Tensor:
        self._largest_magnitude = max(self._largest_magnitude, float(values.abs().max()))
        precision = torch.finfo(self._basis.dtype)
        floor = max(precision.eps ** (1 / 3) * self._largest_magnitude, precision.tiny**0.5)
        return values.abs().clamp(min=floor)

    def shrink(self, size: int) -> None:
        """A thick restart: keeps only the span of the `size` largest Ritz vectors."""
        values, mixtures = self.spectrum()
        mixtures = mixtures[:size].to(self.basis)
        self._basis[:size] = mixtures @ self.basis
        self._images[:size] = mixtures @ self.images
        self._projection[:size, :size] = values[:size].diag()
        self.size = size


@dataclass(frozen=True, eq=False)
class Search:
    """The outcome of a search: nothing was missed, or `direction` was, or the products ran out."""

    nothing_missed: bool
    direction: Tensor | None = None


def search_above(
    subspace: Subspace,
    pairs: RitzPairs,
    tolerance: float,
    random: RandomVectors,
    max_products: int,
) -> Search:
    """Looks for an eigenvalue above the least of `pairs` that the subspace has missed.

    Small residuals show that values are eigenvalues, not that they are the largest: one Lanczos
    sequence sees a single copy of a repeated eigenvalue, and a warm start may see none of a new
    one. The search ends when the operator has made `max_products` in all.

    Take a level σ just above the k-th Ritz value. By Sylvester's law of inertia, H has no more
    eigenvalues above σ than T has exactly when the Schur complement

        S = σ − H + Wᵀ(T − σ)⁻¹W,   on the space orthogonal to the basis,

    is positive definite. Conjugate gradients on S, from a standard normal right-hand side, either
    meet a direction of negative curvature, which is the missed one, or shrink the residual. Until
    they meet one, the residual's part along a negative eigenvector cannot shrink. So a residual
    below δ leaves a chance below δ that there is such an eigenvector. The basis holds most of H's
    large eigenvectors, which makes S well conditioned and the search a few products long.
    """
    operator, images = subspace.operator, subspace.images
    if subspace.size == operator.size:
        return Search(nothing_missed=True)
    margin = tolerance * float(pairs.scales[-1])
    level = float(pairs.values[-1]) + margin
    values, mixtures = subspace.spectrum()
    gaps = values - level
    gaps[gaps == 0] = -margin
    gaps, mixtures = gaps.to(images), mixtures.to(images)

    residual = direction = subspace.outside(subspace.outside(random.normal(images[0])))
    energy = float(residual @ residual)
    while energy > CHANCE_OF_A_MISS**2:
        if operator.products >= max_products:
            return Search(nothing_missed=False)
        coupling = (mixtures @ (images @ direction) / gaps) @ mixtures @ images
        image = subspace.outside(coupling.add_(direction, alpha=level).sub_(operator(direction)))
        curvature = float(direction @ image)
        if not curvature > 0:
            return Search(nothing_missed=False, direction=direction)
        residual = subspace.outside(residual - (energy / curvature) * image)
        previous, energy = energy, float(residual @ residual)
        direction = residual + (energy / previous) * direction
    return Search(nothing_missed=True)
