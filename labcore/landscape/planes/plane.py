"""The loss at any points of a plane through a model's weights."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from labcore.errors import UserError
from labcore.landscape.planes.passes import PlanePasses
from labcore.landscape.problem.interruptions import halving
from labcore.landscape.problem.nested import map_tensors
from labcore.landscape.problem.objective import Prediction
from labcore.landscape.problem.snapshot import LossFunction, Snapshot, Span, Values
from labcore.out_of_memory import is_out_of_memory

Coordinates = Sequence[Sequence[float]] | Tensor
CountRight = Callable[[Any, Any], Tensor]
"""From a batch's outputs and targets to the number of its samples that are right."""

# The limits of a group of points that share a pass.
_MOST_POINTS = 32
_WEIGHT_BYTES = 256 * 2**20


class Plane:
    """The plane θ + αu + βv, where `directions` is (u, v), used as given and not normalised.

    The model is copied and the batches are read once, so `scores` can be asked again and again.
    Without `count_right`, accuracies are 0. `at_once` is the number of points that share a pass.
    """

    def __init__(
        self,
        model: nn.Module,
        loss_fn: LossFunction,
        batches: Iterable[Any],
        directions: Tensor | Sequence[Tensor],
        count_right: CountRight | None = None,
    ) -> None:
        self._snapshot = snapshot = Snapshot(model, loss_fn, batches)
        with snapshot.measuring(), torch.no_grad():
            self._directions = rows = snapshot.as_rows(directions, "directions")
            if len(rows) != 2:
                raise UserError(
                    f"directions must be 2 vectors of {snapshot.size} numbers, not {len(rows)}."
                )
            centre = [parameter.clone() for parameter in snapshot.parameters]
            u, v = map(snapshot.weights.split, rows)
            self._span = Span(snapshot.parameters, centre, u, v)
        self._count_right = count_right
        self.at_once = points_at_once(snapshot.device, rows[0].nbytes)
        self._passes: PlanePasses | None = None
        self._groups_agree = False

    def scores(self, coordinates: Coordinates) -> Tensor:
        """A row of loss and accuracy for each (α, β), as float64 on the CPU.

        Overflow gives a loss of NaN or infinity. The accuracy is in percent, and NaN there.
        """
        points = torch.as_tensor(coordinates, dtype=torch.float64, device="cpu")
        if points.numel() == 0:
            return points.new_zeros(0, 2)
        if points.dim() != 2 or points.shape[1] != 2:
            raise UserError(f"coordinates must be (α, β) pairs, not shape {tuple(points.shape)}.")
        by_batch, counts = halving(lambda: self._table(points), self._halve)
        batches = self._snapshot.batches
        losses = by_batch @ by_batch.new_tensor([batch.weight for batch in batches])
        accuracies = 100 * counts.sum(dim=1) / sum(batch.size for batch in batches)
        return torch.stack([losses, accuracies.where(losses.isfinite(), torch.nan)], dim=1)

    def slopes(self) -> Tensor:
        """The loss's derivatives by α and by β at θ, as float64 on the CPU."""
        with self._snapshot.measuring():
            self._span.move_to_centre()
            _, gradient = self._snapshot.loss_and_gradient()
            return (self._directions * gradient).sum(1).cpu().double()

    def _table(self, points: Tensor) -> Tensor:
        """Losses and then counts, each by point and batch."""
        snapshot = self._snapshot
        with snapshot.measuring(), torch.no_grad():
            points = points.to(snapshot.dtype).to(snapshot.device)
            passes = self._passes = self._passes or PlanePasses(snapshot, self._span)
            passes.check(points)
            # One table, filled in place: small survivors between large tensors fragment the heap.
            table = points.new_zeros(2, len(points), len(snapshot.batches))
            done = 0 if passes.plain else self._fill_in_groups(passes, table, points)
            for place in range(done, len(points)):
                table[:, place] = self._by_batch(passes.at(points[place]))
        return table.cpu().double()

    def _fill_in_groups(self, passes: PlanePasses, table: Tensor, points: Tensor) -> int:
        """Fills the table by groups of points, and tells how many points it filled.

        Groups shrink to fit the memory, and are given up if the model objects or differs.
        """
        done = 0
        while self.at_once > 1 and len(points) - done > 1:
            group = points[done : done + self.at_once]
            # The first group is checked against its farthest point, evaluated alone.
            far = None if self._groups_agree else int(group.abs().sum(1).argmax())
            alone = None if far is None else self._by_batch(passes.at(group[far]))
            try:
                scores = self._at_each(group)
            except (RuntimeError, ValueError, MemoryError) as error:
                self.at_once = len(group) // 2 if is_out_of_memory(error) else 1
                continue
            if alone is not None and not torch.allclose(scores[far][0], alone[0], 1e-5, 1e-7):
                self.at_once = 1
                continue
            self._groups_agree = self._groups_agree or bool(group.any())
            table[:, done : done + len(group)] = scores.transpose(0, 1)
            done += len(group)
        return done

    def _at_each(self, points: Tensor) -> Tensor:
        """Evaluates many points in one plain pass, which keeps a GPU busy."""
        snapshot = self._snapshot

        def one(point: Tensor) -> Tensor:
            with _Replacing(self._span.values_at(point)):
                outputs = map(snapshot.outputs, snapshot.batches)
                return self._by_batch(map(snapshot.prediction, outputs, snapshot.batches))

        self._span.move_to_centre()
        with warnings.catch_warnings():
            # Where an operation has no batched kernel vmap loops over it, which is good enough.
            warnings.filterwarnings("ignore", message="There is a performance drop")
            return torch.vmap(one, randomness="same")(points)

    def _by_batch(self, predictions: Iterator[Prediction]) -> Tensor:
        """A row of the batches' losses, and one of their counts."""
        columns = []
        for loss, outputs, targets in predictions:
            count = self._count_right(outputs, targets) if self._count_right else None
            count = torch.zeros_like(loss) if count is None else count.to(loss)
            columns.append(torch.stack([loss, count]))
        return torch.stack(columns, dim=1)

    def _halve(self) -> int:
        self._passes = None
        self._span.move_to_centre()
        return self._snapshot.halve()


def points_at_once(device: torch.device, weight_bytes: int) -> int:
    """How many points share a pass. A CPU is faster with one, whose activations stay in cache."""
    return 1 if device.type == "cpu" else max(1, min(_MOST_POINTS, _WEIGHT_BYTES // weight_bytes))


class _Replacing(TorchFunctionMode):
    """While entered, replaces tensors by their `values` in every call.

    Unlike `functional_call`, it leaves the model as it is, and reaches weights held anywhere.
    """

    def __init__(self, values: Values) -> None:
        super().__init__()
        self._values = values

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def replaced(value: Any) -> Any:
            return map_tensors(lambda tensor: self._values.get(id(tensor), tensor), value)

        return func(*replaced(args), **replaced(kwargs or {}))
