"""Moves a snapshot's weights: by any offset, or to any point of a plane through them."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from labcore.landscape.problem.snapshot import Snapshot

Values = Mapping[int, Tensor]
"""By the id of a parameter, a tensor of its shape."""
PlaneOutputs = Callable[[Tensor], Iterator[Any]]
"""From a point (α, β) to the model's outputs there, one batch after another."""


class Displaced:
    """The loss and its gradient at θ + ε. Buffers never move. Use it inside `measuring()`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._centre = torch.cat([p.detach().flatten() for p in snapshot.parameters])

    @torch.no_grad()
    def move_to(self, offset: Tensor) -> None:
        pieces = self.snapshot.split(self._centre + offset)
        for parameter, piece in zip(self.snapshot.parameters, pieces, strict=True):
            parameter.copy_(piece)

    @torch.no_grad()
    def loss(self, offset: Tensor) -> float:
        self.move_to(offset)
        snapshot = self.snapshot
        return sum(
            batch.weight * float(snapshot.loss(snapshot.outputs(batch), batch))
            for batch in snapshot.batches
        )

    def loss_and_gradient(self, offset: Tensor) -> tuple[float, Tensor]:
        self.move_to(offset)
        return self.snapshot.loss_and_gradient()


class Span:
    """The plane centre + αu + βv, to whose points `tensors` are moved in place, without gradients.

    `centre`, `u` and `v` have a piece for each of the tensors. `floors` has, by id, the least
    values that some of them may take.
    """

    def __init__(
        self,
        tensors: Sequence[Tensor],
        centre: Sequence[Tensor],
        u: Sequence[Tensor],
        v: Sequence[Tensor],
        floors: Values | None = None,
    ) -> None:
        self.tensors = {id(tensor): tensor.detach() for tensor in tensors}
        self.centre = dict(zip(self.tensors, centre, strict=True))
        self.u = dict(zip(self.tensors, u, strict=True))
        self.v = dict(zip(self.tensors, v, strict=True))
        self._floors = floors or {}

    def move_to(self, point: Tensor, skip: Container[int] = ()) -> None:
        """Moves to (α, β), except for the tensors whose ids are in `skip`."""
        alpha, beta = point
        for key, tensor in self.tensors.items():
            if key not in skip:
                torch.addcmul(self.centre[key], self.u[key], alpha, out=tensor)
                tensor.addcmul_(self.v[key], beta)
        for key, least in self._floors.items():
            self.tensors[key].clamp_(min=least)

    def move_to_centre(self) -> None:
        for key, tensor in self.tensors.items():
            tensor.copy_(self.centre[key])

    def values_at(self, point: Tensor) -> Values:
        """New tensors for the point (α, β), which leaves the model where it is."""
        alpha, beta = point
        return {
            key: at + alpha * self.u[key] + beta * self.v[key] for key, at in self.centre.items()
        }
