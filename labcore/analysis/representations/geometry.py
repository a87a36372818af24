"""How alike two sets of activations are, and how many directions and units one of them uses.

Activations have a row for each sample. A figure that is 0/0 is None.
"""

import torch
from torch import Tensor

APPROXIMATE_SHARE = 0.99


def linear_cka(x: Tensor, y: Tensor) -> float | None:
    """‖YᵀX‖²/(‖XᵀX‖·‖YᵀY‖), with the columns centred. The widths may differ."""
    if any(torch.equal(each.amax(0), each.amin(0)) for each in (x, y)):
        return None
    x, y = (each.double() - each.double().mean(0) for each in (x, y))
    if max(x.shape[1], y.shape[1]) > len(x):
        gram_x, gram_y = x @ x.T, y @ y.T
        return float((gram_x * gram_y).sum() / (gram_x.norm() * gram_y.norm()))
    return float((y.T @ x).square().sum() / ((x.T @ x).norm() * (y.T @ y).norm()))


def ranks(h: Tensor) -> tuple[float | None, float | None]:
    """The effective rank, exp of the entropy of σ/Σσ, and the fewest σ² that make 99% of Σσ²."""
    sigma = torch.linalg.svdvals(h.double())
    if not sigma.any():
        return None, None
    covered = sigma.square().cumsum(0) / sigma.square().sum()
    effective = torch.special.entr(sigma / sigma.sum()).sum().exp()
    return float(effective), float((covered < APPROXIMATE_SHARE - 1e-12).sum() + 1)


def dormant_percent(sizes: Tensor, below: float) -> float:
    """The units whose mean |h| is at most `below` times the layer's. With 0, the dead ones."""
    means = sizes.double().mean(0)
    return 100 * float((means <= below * means.mean()).double().mean())
