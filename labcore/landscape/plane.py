"""The loss at any points of a plane through a model's weights."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from labcore.errors import UserError
from labcore.landscape.batches import Batch, tensors_in
from labcore.landscape.chain import chain_of
from labcore.landscape.chain_plane import ChainPlane
from labcore.landscape.first_layer import CACHE_BYTES, FirstLayer, FirstUse, first_layers
from labcore.landscape.many_points import at_each, points_at_once
from labcore.landscape.memory import halving
from labcore.landscape.snapshot import LossFunction, Snapshot

Coordinates = Sequence[Sequence[float]] | Tensor
Counter = Callable[[Any, Any], Tensor]
"""From a batch's outputs and targets to the number of its samples that are right."""


class Plane:
    """The plane θ + αu + βv, where `directions` is (u, v), used as given and not normalised.

    The model is copied and the batches are read once, so `losses` can be asked again and again.
    `shortcut=False` does without the chain and the first layer's linearity. `at_once` is the
    number of points in a pass, by default what suits the device.
    """

    def __init__(
        self,
        model: nn.Module,
        loss_fn: LossFunction,
        batches: Iterable[Any],
        directions: Tensor | Sequence[Tensor],
        *,
        shortcut: bool = True,
        at_once: int | None = None,
    ) -> None:
        self._snapshot = snapshot = Snapshot(model, loss_fn, batches)
        with snapshot.measuring(), torch.no_grad():
            rows = snapshot.as_rows(directions, "directions")
            if len(rows) != 2:
                raise UserError(
                    f"directions must be 2 vectors of {snapshot.size} numbers, not {len(rows)}."
                )
            self._centre = [parameter.clone() for parameter in snapshot.parameters]
            self._u, self._v = (snapshot.split(row) for row in rows)
        self._at_once = at_once or points_at_once(snapshot.device, rows[0].nbytes)
        self._shortcut, self._prepared, self._groups_agree = shortcut, False, False

    def losses(self, coordinates: Coordinates) -> Tensor:
        """The loss at each (α, β), as float64 on the CPU. Overflow gives NaN or infinity."""
        return self._losses(self._table(coordinates, None))

    def losses_and_accuracies(
        self, coordinates: Coordinates, count_right: Counter
    ) -> tuple[Tensor, Tensor]:
        """From one pass. Accuracies are in percent, and NaN where the loss is not finite."""
        table = self._table(coordinates, count_right)
        losses, samples = self._losses(table), sum(b.size for b in self._snapshot.batches)
        return losses, (100 * table[1].sum(dim=1) / samples).where(losses.isfinite(), torch.nan)

    def slopes(self) -> Tensor:
        """The loss's derivatives by α and by β at θ, as float64 on the CPU."""
        snapshot = self._snapshot
        with snapshot.measuring(), torch.enable_grad():
            slopes = self._centre[0].new_zeros(2)
            self._move_home()
            for batch in snapshot.batches:
                loss = batch.weight * snapshot.loss(snapshot.outputs(batch), batch)
                gradients = torch.autograd.grad(loss, snapshot.parameters, materialize_grads=True)
                for gradient, u, v in zip(gradients, self._u, self._v, strict=True):
                    slopes += torch.stack([(gradient * u).sum(), (gradient * v).sum()])
        return slopes.cpu().double()

    def _losses(self, table: Tensor) -> Tensor:
        return table[0] @ table.new_tensor([batch.weight for batch in self._snapshot.batches])

    def _prepare(self) -> None:
        """Finds each batch's shortcut."""
        snapshot = self._snapshot
        self._chains: dict[int, ChainPlane] = {}
        self._first_layers: dict[int, FirstLayer] = {}
        self._moving = set(map(id, snapshot.parameters))
        if not self._shortcut:
            return
        self._move_home()
        ids, room = [id(parameter) for parameter in snapshot.parameters], CACHE_BYTES
        plane = [dict(zip(ids, part, strict=True)) for part in (self._centre, self._u, self._v)]
        for batch in snapshot.batches:
            if not (chain := chain_of(snapshot, batch)):
                self._chains = {}
                self._first_layers = first_layers(snapshot, self._u, self._v)
                return
            self._chains[batch.index] = ChainPlane(chain, plane[0], plane[1], plane[2], room)
            room -= self._chains[batch.index].nbytes
        if not any(map(self._loss_reads_weights, snapshot.batches)):
            self._moving = {id(p) for chain in self._chains.values() for p in chain.parameters}

    def _loss_reads_weights(self, batch: Batch) -> bool:
        outputs = self._chains[batch.index].outputs(*self._centre[0].new_zeros(2))
        with FirstUse(self._moving) as watcher:
            self._batch_loss(outputs, batch)
        return watcher.touched

    def _halve(self) -> int:
        self._chains, self._first_layers, self._prepared = {}, {}, False
        self._move_home()
        return self._snapshot.halve()

    def _table(self, coordinates: Coordinates, count_right: Counter | None) -> Tensor:
        """Losses and then counts, each by point and batch."""
        points = torch.as_tensor(coordinates, dtype=torch.float64, device="cpu")
        if points.numel() == 0:
            return points.new_zeros(2, 0, len(self._snapshot.batches))
        if points.dim() != 2 or points.shape[1] != 2:
            raise UserError(f"coordinates must be (α, β) pairs, not shape {tuple(points.shape)}.")
        return halving(lambda: self._filled_table(points, count_right), self._halve)

    def _filled_table(self, points: Tensor, count_right: Counter | None) -> Tensor:
        snapshot = self._snapshot
        with snapshot.measuring(), torch.no_grad():
            if not self._prepared:
                self._prepare()
                self._prepared = True
            points = points.to(snapshot.dtype).to(snapshot.device)
            # One table, filled in place: small survivors between large tensors fragment the heap.
            table = points.new_zeros(2, len(points), len(snapshot.batches))
            done = self._fill_in_groups(table, points, count_right)
            for place in range(done, len(points)):
                table[:, place] = self._at(points[place], count_right)
        return table.cpu().double()

    def _fill_in_groups(self, table: Tensor, points: Tensor, count_right: Counter | None) -> int:
        """Gives the points filled. Groups shrink to fit, and are given up if the model objects."""
        done = 0
        while self._at_once > 1 and len(points) - done > 1:
            group = points[done : done + self._at_once]
            # The first group proves itself on its farthest point, which also is the first pass.
            far = None if self._groups_agree else int(group.abs().sum(1).argmax())
            alone = None if far is None else self._at(group[far], count_right)
            try:
                self._move_home()
                scores = at_each(group, self._weights_at, lambda: self._scores(count_right))
            except torch.OutOfMemoryError:
                self._at_once = len(group) // 2
                continue
            except (RuntimeError, ValueError):
                self._at_once = 1
                continue
            if alone is not None and not torch.allclose(scores[far][0], alone[0], 1e-5, 1e-7):
                self._at_once = 1
                continue
            self._groups_agree = self._groups_agree or bool(group.any())
            table[:, done : done + len(group)] = scores.transpose(0, 1)
            done += len(group)
        return done

    def _at(self, point: Tensor, count_right: Counter | None) -> Tensor:
        alpha, beta = point
        self._move_to(alpha, beta, self._moving)
        return self._scores(count_right, lambda batch: self._outputs(batch, alpha, beta))

    def _scores(
        self, count_right: Counter | None, outputs_of: Callable[[Batch], Any] | None = None
    ) -> Tensor:
        """A row of the batches' losses, and one of their counts."""
        columns = []
        for batch in self._snapshot.batches:
            outputs = (outputs_of or self._snapshot.outputs)(batch)
            count = count_right(outputs, batch.y) if count_right else None
            loss = self._batch_loss(outputs, batch)
            count = torch.zeros_like(loss) if count is None else count.to(loss.dtype)
            columns.append(torch.stack([loss, count]))
        return torch.stack(columns, dim=1)

    def _weights_at(self, point: Tensor) -> dict[int, Tensor]:
        parts = zip(self._snapshot.parameters, self._centre, self._u, self._v, strict=True)
        return {id(p): centre + point[0] * u + point[1] * v for p, centre, u, v in parts}

    def _move_home(self) -> None:
        for parameter, centre in zip(self._snapshot.parameters, self._centre, strict=True):
            parameter.detach().copy_(centre)

    def _move_to(self, alpha: Tensor, beta: Tensor, only: set[int] | None = None) -> None:
        parts = zip(self._snapshot.parameters, self._centre, self._u, self._v, strict=True)
        for parameter, centre, u, v in parts:
            if only is None or id(parameter) in only:
                torch.addcmul(centre, u, alpha, out=parameter).addcmul_(v, beta)

    def _outputs(self, batch: Batch, alpha: Tensor, beta: Tensor) -> Any:
        if chain := self._chains.get(batch.index):
            return chain.outputs(alpha, beta)
        first = self._first_layers.get(batch.index)
        with first.at(alpha, beta) if first else nullcontext():
            return self._snapshot.outputs(batch)

    def _batch_loss(self, outputs: Any, batch: Batch) -> Tensor:
        try:
            return self._snapshot.loss(outputs, batch).to(self._snapshot.dtype)
        except (RuntimeError, ValueError) as error:
            # Some losses, such as binary cross-entropy, raise on NaN instead of passing it on.
            finite = all(tensor.isfinite().all() for tensor in tensors_in(outputs))
            if finite or isinstance(error, UserError):
                raise
            return self._centre[0].new_full((), torch.nan)
