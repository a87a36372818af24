"""Keeps the axes of a plane steady while the eigenvectors that span it change."""

import torch
import torch.nn.functional as F
from torch import Tensor

# Inner products of sketches are those of their unit vectors, to within about 0.01.
_SKETCH_SIZE = 2**14


def sketch(vectors: Tensor) -> Tensor:
    """A count sketch of each row, on the CPU. It is small, since every checkpoint keeps it."""
    rows = F.pad(vectors.cpu().float(), (0, -vectors.shape[1] % _SKETCH_SIZE))
    generator = torch.Generator().manual_seed(0)
    bits = torch.randint(2, rows.shape[1:], generator=generator, dtype=torch.int8, device="cpu")
    return (rows * (2 * bits - 1)).view(len(rows), -1, _SKETCH_SIZE).sum(1)[:, : vectors.shape[1]]


def follow(previous: Tensor, found: Tensor) -> tuple[list[int], Tensor]:
    """The order and then the signs that bring two `found` vectors nearest to two `previous`.

    An eigenvector's sign is arbitrary, and two eigenvalues may cross. Either would make the
    picture jump although the loss has not changed.
    """
    shared = min(previous.shape[1], found.shape[1])  # a small model may have grown
    overlaps = previous[:, :shared] @ found[:, :shared].T
    order = [0, 1] if overlaps.abs().trace() >= overlaps.flip(1).abs().trace() else [1, 0]
    return order, torch.where(overlaps[:, order].diagonal() < 0, -1.0, 1.0)
