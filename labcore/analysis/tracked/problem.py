"""The user's model, loss and data, which a run folder cannot hold."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

from labcore.analysis.tracked.batches import as_tasks
from labcore.comparison.labels import some_of
from labcore.errors import UserError
from labcore.landscape.problem.copying import copy_with_loss, refers_to
from labcore.landscape.problem.interruptions import halving
from labcore.landscape.problem.isolation import forked_generators, plainly
from labcore.landscape.problem.objective import (
    Objective,
    Prediction,
    Reductions,
    as_loss,
    as_pair,
    predict,
)
from labcore.landscape.problem.sample_axes import counts_by_shape, length_along, sample_count
from labcore.landscape.problem.snapshot import Snapshot

T = TypeVar("T")
_HELD_LOSS = "_flatlab_loss"


@dataclass(frozen=True)
class Problem:
    model: nn.Module
    """The user's own, which is only ever read."""
    loss: Any
    tasks: Sequence[Iterable[Any]]
    test: Sequence[Iterable[Any]]

    @classmethod
    def of(
        cls,
        model: Any,
        loss_fn: Any = None,
        tasks: Any = None,
        test: Any = None,
        objective: Any = None,
    ) -> Self:
        if not isinstance(model, nn.Module):
            raise UserError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
        parallel = nn.DataParallel | nn.parallel.DistributedDataParallel
        while isinstance(model, parallel) or hasattr(model, "_orig_mod"):
            model = model.get_submodule("module" if isinstance(model, parallel) else "_orig_mod")
        trained, tested = as_tasks(tasks, "tasks"), as_tasks(test, "test")
        if trained and tested and len(trained) != len(tested):
            raise UserError(
                f"tasks has {len(trained)} tasks and test has {len(tested)}. Give test one "
                "iterable of batches for each task, or leave it out."
            )
        return cls(model, as_loss(loss_fn, objective), trained, tested)

    @property
    def loss_name(self) -> str:
        function = self.loss.function if isinstance(self.loss, Objective) else self.loss
        name = getattr(function, "__name__", type(function).__name__)
        return f"the loss {name}" if name.isidentifier() else "the run's own loss"

    def model_with(self, weights: Mapping[str, Tensor], source: str) -> nn.Module:
        """A copy of the model with these weights, which came from `source`."""
        require_fit(self.model, weights, source)
        copy, loss = copy_with_loss(self.model, self.loss)
        copy.load_state_dict({**copy.state_dict(), **weights})
        vars(copy)[_HELD_LOSS] = loss
        return copy

    def sample_counter(self, batches: list[Any]) -> Callable[[Any], int]:
        """Gives a count of the samples in any batch like these."""
        axes = None
        if not counts_by_shape(batches):
            with forked_generators(seed=0):
                axes = Snapshot(self.model, self.loss, batches).sample_axes()

        def count(batch: Any) -> int:
            if axes is None:
                return sample_count(batch)
            return length_along(axes, as_pair(self.model, self.loss, batch) or batch)

        return count

    def loss_of_copies(self, batches: list[Any]) -> Any:
        """The loss for any model from `model_with`, on batches like these.

        It is an objective if a penalty on the weights must follow the copy's, or if the accuracy
        must be read from within the loss.
        """
        if refers_to(self.loss, self.model) or self._changes_scores(batches):
            return Objective(_held_loss)
        return self.loss

    def _changes_scores(self, batches: list[Any]) -> bool:
        """Whether the loss selects, renumbers or maps classes before its cross-entropy."""

        def predictions(snapshot: Snapshot) -> tuple[Prediction, Prediction]:
            batch = snapshot.batches[0]
            given = snapshot.prediction(outputs := snapshot.outputs(batch), batch)
            with Reductions() as watcher:
                snapshot.loss(outputs, batch)
            return given, _as_scored(given, watcher)

        given, scored = _on_a_copy(predictions, self.model, self.loss, batches[:1])
        before, after = (class_scores(each.outputs, each.targets) for each in (given, scored))
        if before is None or after is None:
            return before is not after
        return not (torch.equal(before, after) and torch.equal(given.targets, scored.targets))


def _held_loss(model: nn.Module, batch: Any) -> Prediction:
    with Reductions() as watcher:
        return _as_scored(predict(model, vars(model)[_HELD_LOSS], batch), watcher)


def _as_scored(found: Prediction, watcher: Reductions) -> Prediction:
    """With the scores and classes that the loss's one cross-entropy was given, if it has one."""
    shape = getattr(found.targets, "shape", None)
    pairs = [pair for pair in watcher.classified if pair[1].shape == shape]
    return Prediction(found.loss, *pairs[0]) if len(pairs) == 1 else found


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """Its `state_dict`, without any extra state that is no tensor."""
    return {name: value for name, value in model.state_dict().items() if isinstance(value, Tensor)}


def require_fit(model: nn.Module, weights: Mapping[str, Tensor], source: str) -> None:
    own = weights_of(model)
    # A tied weight may be saved under only one of its names.
    given = {own[name].data_ptr() for name in own.keys() & weights.keys()}
    faults = {
        "It lacks": [n for n in own if n not in weights and own[n].data_ptr() not in given],
        "The model has no": sorted(weights.keys() - own.keys()),
        "Shapes differ in": [
            f"{name} ({list(weights[name].shape)} there, {list(own[name].shape)} in the model)"
            for name in own
            if name in weights and weights[name].shape != own[name].shape
        ],
    }
    said = [f"{fault} {some_of(names, 8, ', ')}." for fault, names in faults.items() if names]
    if said:
        raise UserError(
            f"{source} does not fit the model. {' '.join(said)} Give the model as it was when "
            "these weights were saved."
        )


def loss_on(model: nn.Module, loss: Any, batches: list[Any]) -> float:
    return _on_a_copy(lambda snapshot: snapshot.mean_loss(snapshot.batches), model, loss, batches)


def _on_a_copy(work: Callable[[Snapshot], T], model: nn.Module, loss: Any, batches: list[Any]) -> T:
    """With the batches halved until it fits into memory."""
    with forked_generators(seed=0):
        snapshot = Snapshot(model, loss, batches)
        with snapshot.measuring():
            return halving(lambda: work(snapshot), snapshot.halve)


def predict_and_weigh(model: nn.Module, loss: Any, batch: Any) -> tuple[Prediction, float | None]:
    """A plain pass, and what its loss was divided by, if that is one cross-entropy's mean."""
    with Reductions() as watcher:
        found = plainly(lambda: predict(model, loss, batch))
    return _as_scored(found, watcher), watcher.divisor(found.loss)


def class_scores(outputs: Any, targets: Any) -> Tensor | None:
    """The outputs' scores with the classes last, if the targets are class numbers."""
    if isinstance(outputs, Mapping):
        outputs = outputs.get("logits")
    outputs = getattr(outputs, "logits", outputs)
    if not isinstance(outputs, Tensor) or not isinstance(targets, Tensor):
        return None
    if targets.is_floating_point() or targets.dtype is torch.bool or outputs.dim() < 2:
        return None
    # With a target for each token, the model may shift them, which cannot be seen from here.
    by_sample = outputs.dim() == 2 and targets.shape == outputs.shape[:1]
    return outputs if by_sample and outputs.shape[1] > 1 else None


def hits(outputs: Any, targets: Any) -> Tensor:
    """For each sample, 1 if its class scores highest, else 0. One NaN unless all have a class."""
    scores = class_scores(outputs, targets)
    if scores is None or (targets < 0).any():
        return torch.full((1,), torch.nan)
    return (scores.argmax(1) == targets).float()
