"""Parameters seen as one vector."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor


class Weights:
    """The trainable ones among `parameters`, in their order."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._sizes = [parameter.numel() for parameter in self.parameters]
        self._shapes = [tuple(parameter.shape) for parameter in self.parameters]

    def split(self, vector: Tensor) -> list[Tensor]:
        """Views of `vector`, shaped like the parameters."""
        pieces = zip(vector.split_with_sizes(self._sizes), self._shapes, strict=True)
        return [piece if len(shape) == 1 else piece.view(shape) for piece, shape in pieces]

    def join(self, pieces: Sequence[Tensor | None]) -> Tensor:
        """The inverse of `split`. None, as for an unused parameter's gradient, counts as zeros."""
        return torch.cat(
            [
                parameter.new_zeros(parameter.numel()) if piece is None else piece.flatten()
                for piece, parameter in zip(pieces, self.parameters, strict=True)
            ]
        )

    def gradient(self, value: Tensor, **options: Any) -> Tensor:
        """A scalar's gradient as one vector. `options` are those of `torch.autograd.grad`."""
        return self.join(torch.autograd.grad(value, self.parameters, allow_unused=True, **options))

    @torch.no_grad()
    def read(self) -> Tensor:
        return self.join(self.parameters)

    @torch.no_grad()
    def write(self, vector: Tensor) -> None:
        torch._foreach_copy_(self.parameters, self.split(vector))
        torch.clear_autocast_cache()  # it would go on using its copies of the old weights

    @torch.no_grad()
    def write_sum(self, vector: Tensor, offset: Tensor) -> None:
        """On a CPU the sum's own memory costs more than a call for each parameter; not on a GPU."""
        if vector.device.type != "cpu":
            self.write(vector + offset)
            return
        pieces = zip(self.parameters, self.split(vector), self.split(offset), strict=True)
        for parameter, piece, shift in pieces:
            torch.add(piece, shift, out=parameter)
        torch.clear_autocast_cache()
