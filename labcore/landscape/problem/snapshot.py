"""The mean loss of a private copy of a model: in all its weights, in one layer, or on a plane."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn

from labcore.errors import UserError, unknown
from labcore.landscape.problem.batches import WeightedBatch, cut_to, read_batches, weigh_batches
from labcore.landscape.problem.checks import DETACHED
from labcore.landscape.problem.copying import copy_with_loss, shared_with
from labcore.landscape.problem.interruptions import check_cancelled, halved, halving
from labcore.landscape.problem.isolation import (
    ForbiddenTensors,
    Leftovers,
    forked_rng,
    graph_of,
    measuring,
    plainly,
)
from labcore.landscape.problem.nested import map_tensors, tensors_in
from labcore.landscape.problem.objective import (
    Objective,
    Prediction,
    Reductions,
    one_number,
    predict,
)
from labcore.landscape.problem.sample_axes import (
    Axes,
    count_samples,
    find_axes,
    independent,
    sample_count,
)
from labcore.models.second_derivatives import Equivalents, naming_missing_derivatives
from labcore.models.weights import Weights
from labcore.out_of_memory import is_out_of_memory, refusing_out_of_memory, suppress_out_of_memory

LossFunction = Callable[[Any, Any], Tensor] | Objective
Values = Mapping[int, Tensor]
"""By the id of a parameter, a tensor of its shape."""
PlaneOutputs = Callable[[Tensor], Iterator[Any]]
"""From a point (α, β) to the model's outputs there, one batch after another."""

_FEWER_SAMPLES = "Free some of it, or measure on fewer samples or a smaller model."


class Snapshot:
    """The mean loss over all samples, as a function of a copy's trainable parameters.

    The copy is in evaluation mode and in `dtype`, which is at least float32; `model_dtype` is
    the original's. Evaluate it inside `measuring()`. `verified` says that its second derivatives
    need no more checking, and `fast_conv_verified` says so of its passes in `fast_conv/`.
    """

    @refusing_out_of_memory("copying the model and its batches", _FEWER_SAMPLES)
    def __init__(self, model: nn.Module, loss_fn: LossFunction, batches: Iterable[Any]) -> None:
        if not isinstance(model, nn.Module):
            raise UserError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
        self._originals = [p for p in model.parameters() if p.requires_grad]
        if not self._originals:
            raise UserError("The model has no parameter that requires a gradient. Unfreeze one.")
        self.device = self._originals[0].device
        if any(p.device != self.device or p.is_complex() for p in self._originals):
            raise UserError("The trainable parameters must be real and all on one device.")
        self.model_dtype = reduce(torch.promote_types, (p.dtype for p in self._originals))
        self.dtype = torch.promote_types(self.model_dtype, torch.float32)
        # A DataLoader draws from the global generator even when it does not shuffle.
        with torch.inference_mode(False), forked_rng(self.device):
            self.model, self.loss_fn = _private_copy(model, loss_fn, self.dtype)
            self.batches = read_batches(batches, self.model, self.loss_fn, self.device, self.dtype)
        self._vary(self.model.parameters())
        self._recurrent = any(isinstance(layer, nn.RNNBase) for layer in self.model.modules())
        self._input_survives: dict[int, bool] = {}
        self._loss_checked = self.verified = self.fast_conv_verified = False
        self._counted: bool | None = None
        self._axes: Axes | None = None
        self._leftovers = Leftovers(self.model, shared_with(self.loss_fn, self.model))
        self._forbidden = ForbiddenTensors([*model.parameters(), *model.buffers()])
        self._equivalents = Equivalents()
        halving(self._weigh, self._cut)

    def halve(self) -> int:
        """Halves the batches, which leaves the loss as it is. Gives their new size."""
        while True:
            size = self._cut()
            with suppress_out_of_memory():
                self._weigh()
                return size

    def sample_axes(self) -> Axes | None:
        """Where the samples lie in each batch's data, or None if they cannot be taken apart."""
        if self._axes is None:
            with self.measuring():
                self._axes = find_axes([batch.data for batch in self.batches], self._trial_loss)
        return self._axes

    @contextmanager
    def measuring(self) -> Iterator[None]:
        with (
            measuring(self.device, self._recurrent),
            naming_missing_derivatives(),
            self._leftovers.taken_back(),
        ):
            yield

    def outputs(self, batch: WeightedBatch, call: Callable[[Any, Any], Any] | None = None) -> Any:
        """The model's outputs: the same every time, even if it draws noise or edits its input.

        For a batch that is no pair they are a `Prediction`, which holds the loss too.
        `call(forward, x)` takes the place of `forward(x)`, which for a pair is the model.
        """
        check_cancelled()
        survives = self._input_survives.get(batch.index)
        x = batch.x if survives else map_tensors(Tensor.clone, batch.x)
        # Watching every operation is slow, so a batch's first pass decides for the later ones.
        first = survives is None
        with (
            self._leftovers.fresh_pass(),
            forked_rng(self.device, batch.index),
            self._equivalents if first or self._equivalents.used else nullcontext(),
            self._forbidden if first else nullcontext(),
        ):
            forward = self.model if batch.paired else partial(predict, self.model, self.loss_fn)
            outputs = call(forward, x) if call else forward(x)
        if first:
            # An objective may also take entries out of its batch.
            same = map(torch.equal, tensors_in(x), tensors_in(batch.x))
            self._input_survives[batch.index] = isinstance(x, Tensor) and all(same)
        return outputs

    def loss(self, outputs: Any, batch: WeightedBatch) -> Tensor:
        """The batch's mean loss, not yet weighted."""
        return self._unshaped_loss(outputs, batch).reshape(())

    def batch_loss(self, batch: WeightedBatch) -> Tensor:
        return self.loss(self.outputs(batch), batch)

    def prediction(self, outputs: Any, batch: WeightedBatch) -> Prediction:
        """With the loss as `loss_or_nan` gives it."""
        loss = self.loss_or_nan(outputs, batch).detach()
        if isinstance(outputs, Prediction):
            return outputs._replace(loss=loss)
        return Prediction(loss, outputs, batch.y)

    def plain_prediction(self, batch: WeightedBatch) -> Prediction:
        """From the pass that every shortcut, and every pass without gradients, is held to."""
        return plainly(lambda: self.prediction(self.outputs(batch), batch))

    def loss_or_nan(self, outputs: Any, batch: WeightedBatch) -> Tensor:
        """Like `loss`, at weights so far out that the outputs may have overflowed."""
        try:
            return self.loss(outputs, batch).to(self.dtype)
        except (RuntimeError, ValueError) as error:
            # Some losses, such as binary cross-entropy, raise on NaN instead of passing it on.
            finite = all(tensor.isfinite().all() for tensor in tensors_in(outputs))
            if finite or isinstance(error, UserError) or is_out_of_memory(error):
                raise
            return self.parameters[0].new_full((), torch.nan)

    def mean_loss(self, batches: Iterable[WeightedBatch]) -> float:
        return sum(b.weight * plainly(partial(self.batch_loss, b)).item() for b in batches)

    def loss_and_gradient(self) -> tuple[float, Tensor]:
        """The mean loss over all batches, and its gradient as a flat vector."""
        total, gradient = 0.0, self.zeros()
        for batch in self.batches:
            loss = self.batch_loss(batch)
            shares = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
            for piece, share in zip(self.weights.split(gradient), shares, strict=True):
                piece.add_(share, alpha=batch.weight)
            total += batch.weight * float(loss.detach())
        return total, gradient

    def zeros(self) -> Tensor:
        """A vector in parameter space."""
        return torch.zeros(self.size, dtype=self.dtype, device=self.device)

    def as_rows(self, vectors: Tensor | Sequence[Tensor], name: str) -> Tensor:
        """A caller's vectors in parameter space, checked, as the rows of one matrix."""
        wanted = f"{name} must be vectors of {self.size} numbers, one for each trainable parameter"
        if isinstance(vectors, Tensor) and vectors.dim() < 2:
            vectors = [vectors]
        try:
            rows = [torch.as_tensor(row, dtype=self.dtype, device=self.device) for row in vectors]
        except (TypeError, ValueError) as error:
            raise UserError(f"{wanted}: {error}.") from error
        shapes = {tuple(row.shape) for row in rows}
        if shapes != {(self.size,)}:
            raise UserError(f"{wanted}; got {len(rows)} with shapes {sorted(shapes)}.")
        matrix = torch.stack(rows).detach()
        if not matrix.isfinite().all():
            raise UserError(f"{name} must be finite, but holds NaN or infinity.")
        return matrix

    def _vary(self, parameters: Iterable[Tensor]) -> None:
        self.weights = Weights(parameters)
        self.parameters = self.weights.parameters
        self.size = sum(parameter.numel() for parameter in self.parameters)

    def _weigh(self) -> None:
        with self.measuring():
            if self._counted is None:
                given = [batch.data for batch in self.batches]
                counts = count_samples(given, self._trial_loss)
                sizes = zip(self.batches, counts or map(sample_count, given), strict=True)
                self.batches = [replace(batch, size=size) for batch, size in sizes]
                self._counted = counts is not None
            self.batches = weigh_batches(self.batches, self._watched_loss, self._counted)
        if len(self.batches) < len(self._input_survives):  # their indices have changed
            self._input_survives.clear()

    def _cut(self) -> int:
        axes = None
        with suppress_out_of_memory():
            axes = self.sample_axes()
        largest = max(self.batches, key=lambda batch: batch.size)
        size = largest.size if self._counted else sample_count(largest.data)
        apart = axes is not None
        # If the trial does not fit either, the next halving tries fewer samples.
        with self.measuring(), suppress_out_of_memory():
            apart = axes is not None and independent(axes, largest.data, self._trial_loss)
        size = halved(size, apart)
        assert axes is not None
        self.batches, self._counted = cut_to(self.batches, axes, size), True
        self._input_survives.clear()
        return size

    def _trial_loss(self, parts: list[Any], sizes: list[int]) -> float:
        """The mean loss of other data, of the batches' kind."""
        batches = [
            replace(self.batches[0], index=index, data=data, size=size)
            for index, (data, size) in enumerate(zip(parts, sizes, strict=True))
        ]
        known, self._input_survives = self._input_survives, {}
        try:
            return self.mean_loss(weigh_batches(batches, self._watched_loss))
        finally:
            self._input_survives = known

    def _watched_loss(self, batch: WeightedBatch) -> tuple[Tensor, Reductions]:
        def watched() -> tuple[Tensor, Reductions]:
            # An objective computes its loss within its pass.
            outputs = self.outputs(batch) if batch.paired else None
            with Reductions() as watcher:
                loss = self._unshaped_loss(outputs if batch.paired else self.outputs(batch), batch)
            return loss, watcher

        return plainly(watched)

    def _unshaped_loss(self, outputs: Any, batch: WeightedBatch) -> Tensor:
        if isinstance(outputs, Prediction):
            return outputs.loss
        with forked_rng(self.device, len(self.batches) + batch.index):
            loss = one_number(self.loss_fn(outputs, batch.y))
        if not self._loss_checked and torch.is_grad_enabled():
            # A penalty on the original's weights would be a constant for the copy, and vanish.
            reached = {id(getattr(node, "variable", None)) for node in graph_of(loss)}
            if not reached.isdisjoint(map(id, self._originals)):
                raise UserError(
                    "loss_fn reads the model's parameters, but a copy of the model is measured. "
                    "Give objective=lambda model, batch: ..., which is handed the copy."
                )
            self._loss_checked = True
        return loss


def _private_copy(
    model: nn.Module, loss_fn: LossFunction, dtype: torch.dtype
) -> tuple[nn.Module, Any]:
    model = getattr(model, "_orig_mod", model)  # compiled graphs have no second derivative
    model, loss_fn = copy_with_loss(model, loss_fn)
    model.to(dtype).eval()
    for layer in model.modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            layer.sparse = False
    if isinstance(loss_fn, nn.Module):
        loss_fn = loss_fn.to(next(model.parameters()).device, dtype)
    return model, loss_fn


def layers_of(snapshot: Snapshot) -> dict[str, list[int]]:
    """Each module that holds trainable parameters, with their places in `snapshot.parameters`.

    A parameter of the model itself is a layer of its own. A shared one goes to its first holder.
    """
    names = {id(parameter): name for name, parameter in snapshot.model.named_parameters()}
    layers: dict[str, list[int]] = {}
    for place, parameter in enumerate(snapshot.parameters):
        name = names[id(parameter)]
        holder = name.rpartition(".")[0].partition(".parametrizations.")[0]
        layers.setdefault(holder or name, []).append(place)
    return layers


class LayerSnapshot(Snapshot):
    """`whole` with one layer free, whose Hessian is that layer's diagonal block.

    The others are frozen while measuring. A product then stops at the layer, and the layers
    before it keep no graph.
    """

    def __init__(self, whole: Snapshot, layer: str) -> None:
        layers = layers_of(whole)
        if layer not in layers:
            raise unknown("layer", layer, layers)
        with whole.measuring():
            if not any(whole.batch_loss(b).requires_grad for b in whole.batches):
                raise UserError(DETACHED)
        vars(self).update(vars(whole))
        self._vary(whole.parameters[place] for place in layers[layer])
        self._others = [p for place, p in enumerate(whole.parameters) if place not in layers[layer]]

    @contextmanager
    def measuring(self) -> Iterator[None]:
        with super().measuring():
            try:
                for parameter in self._others:
                    parameter.requires_grad_(False)
                yield
            finally:
                for parameter in self._others:
                    parameter.requires_grad_(True)

    def loss(self, outputs: Any, batch: WeightedBatch) -> Tensor:
        loss = super().loss(outputs, batch)
        # An unused layer has a block of zeros, and must not be taken for a detached loss.
        return loss if loss.requires_grad else loss + 0 * self.parameters[0].sum()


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
