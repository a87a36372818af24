"""An orthonormal basis with its images under H, and the best eigenpairs within it."""

from dataclasses import dataclass
from math import inf

import torch
from torch import Tensor

from labcore.landscape.hessian_operator import HessianOperator
from labcore.landscape.results import Eigenpairs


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
    """Rows V, their images W = VH, and T = VHVᵀ. With W, residuals are measured ones."""

    def __init__(self, operator: HessianOperator, capacity: int) -> None:
        self.operator = operator
        self.capacity = capacity
        self.size = 0
        self._basis = operator.zeros().new_empty(capacity, operator.size)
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
        """Right after `add`: the next Lanczos direction, and the top `k` relative residuals.

        Those hold if the basis grew from one vector, for each residual is then a multiple of it.
        """
        overlaps = self._projection[self.size - 1, : self.size].to(self.basis)
        direction = torch.addmv(self.images[-1], self.basis.T, overlaps, alpha=-1)
        values, mixtures = self.spectrum()
        return direction, (float(norm(direction)) * mixtures[:, -1].abs() / self._scales(values))[
            :k
        ]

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


def norm(vectors: Tensor) -> Tensor:
    """Lengths along the last axis. On millions of float32 numbers `sum` is the more accurate."""
    return vectors.square().sum(-1).sqrt()
