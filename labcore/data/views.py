"""From stored values to a network's inputs: standardised, and permuted or rotated by task."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from labcore.data.dataset import Dataset
from labcore.data.scenarios import Curriculum


class View:
    def __init__(
        self, dataset: Dataset, curriculum: Curriculum, normalize: bool, device: torch.device
    ) -> None:
        mean, std = (dataset.mean, dataset.std) if normalize else ([0.0], [1.0])
        shape, full_scale = ((-1, 1, 1), 255) if dataset.is_images else ((-1,), 1)
        deviation = torch.tensor(std, device=device).view(shape)
        self._scale = 1 / (full_scale * deviation)
        self._shift = torch.tensor(mean, device=device).view(shape) / deviation

        self._permutations = self._turns = None
        if curriculum.permutations is not None:
            self._permutations = torch.from_numpy(curriculum.permutations).to(device)
        if curriculum.degrees is not None:
            turns = [_turn(degrees, *dataset.shape[1:]) for degrees in curriculum.degrees]
            self._turns = torch.tensor(turns, device=device)
        self.by_task = self._permutations is not None or self._turns is not None

    def __call__(self, x: Tensor, tasks: Tensor | None) -> Tensor:
        """`x` is floats on the stored scale, and is overwritten.

        `tasks` count from 0, and are needed only if `by_task`.
        """
        if self._turns is not None:
            grid = F.affine_grid(self._turns[tasks], list(x.shape), align_corners=False)
            x = F.grid_sample(x, grid, align_corners=False)
        x = x.mul_(self._scale).sub_(self._shift)
        if self._permutations is not None:
            planes = x.view(len(x), -1, self._permutations.shape[1])
            x = planes.gather(2, self._permutations[tasks, None].expand_as(planes)).view(x.shape)
        return x


def _turn(degrees: float, height: int, width: int) -> list[list[float]]:
    """Anticlockwise. The grid spans −1 to 1 along both sides, hence the aspect ratio."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return [[cos, -sin * height / width, 0.0], [sin * width / height, cos, 0.0]]
