"""The directions that span a plane: random ones, or ones fitted to points of weight space.

A point is a row: `size` parameters, then buffers. Lengths and angles count only the parameters.
Origin and axes are combinations of whole rows, so the buffers follow along.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from labcore.errors import UserError

# The other normalisation layers' parameters always have one dimension.
_NORMALISATION = (nn.LayerNorm, nn.RMSNorm)
# A plane whose width is a smaller share of its length than this is rounding error.
_THINNEST = 1e-4
_CHUNK_NUMBERS = 2**22


def filter_normalised(model: nn.Module, seed: int) -> Tensor:
    """Two Gaussian directions as rows, each filter rescaled to the norm of its weights.

    This follows Li et al. (2018). A filter is a slice along a weight's first dimension, so a row
    of a linear layer. Biases and normalisation parameters get zero. The numbers are drawn on the
    CPU, so devices agree.
    """
    generator = torch.Generator().manual_seed(seed)
    still = {
        id(parameter)
        for layer in model.modules()
        for name, parameter in layer.named_parameters(recurse=False)
        if parameter.dim() < 2 or "bias" in name.split("_") or isinstance(layer, _NORMALISATION)
    }

    def piece(parameter: Tensor) -> Tensor:
        filters = parameter.detach().to(torch.promote_types(parameter.dtype, torch.float32))
        if id(parameter) in still:
            return filters.new_zeros(filters.numel())
        filters = filters.flatten(1)
        noise = torch.randn(filters.shape, generator=generator, device="cpu").to(filters)
        return (nn.functional.normalize(noise) * filters.norm(dim=1, keepdim=True)).flatten()

    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return torch.stack([torch.cat([piece(p) for p in trainable]) for _ in range(2)])


@dataclass(frozen=True, eq=False)
class Frame:
    """The plane origin + x·u + y·v, with orthonormal u and v, and where the points lie in it."""

    origin: Tensor
    u: Tensor
    v: Tensor
    coordinates: Tensor
    """Each point's projection (x, y), in float64."""
    distances: Tensor
    """Each point's distance from the plane."""

    @property
    def explained(self) -> list[float]:
        """Each axis's share of the points' squared distances from the origin."""
        along = self.coordinates.square().sum(0)
        return (along / (along.sum() + self.distances.square().sum())).tolist()


def principal_plane(points: Tensor, size: int) -> Frame:
    """The plane through the points' mean that shows most of their spread.

    Each axis points from the first point's side to the last's.
    """
    mean = points.new_full((len(points),), 1 / len(points), dtype=torch.float64)
    gram = _gram(points, size, mean)
    variances, vectors = (part.flip(-1) for part in torch.linalg.eigh(gram))
    if len(points) < 3 or not variances[1] > _THINNEST**2 * variances[0]:
        raise UserError(
            f"The {len(points)} recorded points of the training path lie on one line, so they "
            "span no plane. Choose a later task, or train with more steps and train.snapshots."
        )
    axes = vectors[:, :2].T / variances[:2, None].sqrt()
    signs = torch.where(axes[:, -1] >= axes[:, 0], 1.0, -1.0)
    return _frame(points, gram, mean, signs[:, None] * axes)


def plane_through(points: Tensor, size: int, corners: Sequence[int]) -> Frame:
    """The plane through the rows `corners`: the origin, a point at y = 0, and one above."""
    first, second, third = torch.eye(len(points), dtype=torch.float64, device=points.device)[
        list(corners)
    ]
    gram = _gram(points, size, first)
    sides = torch.stack([second - first, third - first, third - second])
    lengths = ((sides @ gram) * sides).sum(1).clamp_min(0).sqrt()
    least = _THINNEST * lengths.max()
    if not lengths.min() > least:
        raise UserError(
            "Two of the three checkpoints have the same weights, so they span no plane. Choose "
            "checkpoints between which the network trained."
        )
    u = sides[0] / lengths[0]
    v = sides[1] - (u @ gram @ sides[1]) * u
    height = (v @ gram @ v).clamp_min(0).sqrt()
    if not height > least:
        raise UserError(
            "The three checkpoints lie on one line, so they span no plane. Choose others, or look "
            "along the line with the interpolation."
        )
    return _frame(points, gram, first, torch.stack([u, v / height]))


def _chunks(points: Tensor) -> Iterator[Tensor]:
    """Columns in float64, a few at a time, so that a large model is never held twice."""
    return (part.double() for part in points.split(max(1, _CHUNK_NUMBERS // len(points)), dim=1))


def _gram(points: Tensor, size: int, origin: Tensor) -> Tensor:
    gram = origin.new_zeros(len(points), len(points))
    for chunk in _chunks(points[:, :size]):
        offsets = chunk - origin @ chunk
        gram.addmm_(offsets, offsets.T)
    return gram


def _frame(points: Tensor, gram: Tensor, origin: Tensor, axes: Tensor) -> Frame:
    """`origin` and the rows of `axes` are weights of the points; those of an axis sum to 0."""
    weights = torch.cat([origin[None], axes - axes.sum(1, keepdim=True) * origin])
    rows = torch.cat([(weights @ chunk).to(points.dtype) for chunk in _chunks(points)], dim=1)
    coordinates = gram @ axes.T
    distances = (gram.diagonal() - coordinates.square().sum(1)).clamp_min(0).sqrt()
    return Frame(rows[0], rows[1], rows[2], coordinates, distances)
