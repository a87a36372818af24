"""The diagonal of the empirical Fisher matrix: the mean of per-example squared gradients."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from labcore.data.stream import Batch
from labcore.models.network import evaluating, normalises_by_batch, same_draws_after
from labcore.models.weights import Weights

Losses = Callable[[Tensor, Tensor], Tensor]
"""−log p(y|x) of each example, from logits and labels."""
Calls = list[tuple[nn.Module, Tensor, Tensor]]
# Where examples affect each other, each one's gradient costs a pass back through its whole group.
NORMALISED_TOGETHER = 16


def fisher_diagonal(
    model: nn.Module, batches: Iterable[Batch], losses: Losses, by_likelihood: bool = False
) -> Tensor:
    """A flat vector, in evaluation mode. `by_likelihood` weighs each example by its p(y|x)."""
    weights = Weights(model.parameters())
    total, count, squares = torch.zeros_like(weights.read()), 0, None
    with _measuring(model):
        for batch in batches:
            squares = squares or (_by_layer if is_quick(model, batch.x) else _by_example)
            total += squares(model, weights, batch, losses, by_likelihood)
            count += len(batch.y)
    return total / count


def is_quick(model: nn.Module, x: Tensor) -> bool:
    """Whether each trainable parameter is in one Linear layer that sees one row of each example."""
    if normalises_by_batch(model):
        return False
    with _measuring(model), torch.no_grad(), _linear_calls(model) as calls:
        model(x)
    covered = [id(p) for layer, _, _ in calls for p in layer.parameters() if p.requires_grad]
    trainable = [id(p) for p in model.parameters() if p.requires_grad]
    one_row_each = all(inputs.shape[:-1] == (len(x),) for _, inputs, _ in calls)
    return one_row_each and sorted(covered) == sorted(trainable)


def _by_layer(
    model: nn.Module, weights: Weights, batch: Batch, losses: Losses, by_likelihood: bool
) -> Tensor:
    """An example's gradient is δxᵀ, so the squares of a batch sum to (δ²)ᵀ(x²)."""
    with _linear_calls(model) as calls:
        each = losses(model(batch.x), batch.y)
    deltas = torch.autograd.grad(each.sum(), [z for _, _, z in calls], materialize_grads=True)
    shares = _shares(each, by_likelihood)[:, None]
    sums = {}
    for (layer, x, _), delta in zip(calls, deltas, strict=True):
        squared = shares * delta.square()
        sums[layer.weight], sums[layer.bias] = squared.T @ x.detach().square(), squared.sum(0)
    return weights.join([sums[parameter] for parameter in weights.parameters])


def _by_example(
    model: nn.Module, weights: Weights, batch: Batch, losses: Losses, by_likelihood: bool
) -> Tensor:
    groups = max(1, len(batch.y) // (NORMALISED_TOGETHER if normalises_by_batch(model) else 1))
    total = torch.zeros_like(weights.read())
    for x, y in zip(batch.x.tensor_split(groups), batch.y.tensor_split(groups), strict=True):
        each = losses(model(x), y)
        for loss, share in zip(each, _shares(each, by_likelihood), strict=True):
            gradient = weights.join(
                torch.autograd.grad(loss, weights.parameters, retain_graph=True, allow_unused=True)
            )
            total.addcmul_(gradient.square_(), share)
    return total


def _shares(losses: Tensor, by_likelihood: bool) -> Tensor:
    return (-losses.detach()).exp() if by_likelihood else torch.ones_like(losses)


@contextmanager
def _measuring(model: nn.Module) -> Iterator[None]:
    """Leaves BatchNorm's statistics alone, and torch's generators too if a layer draws anyway."""
    device = next(model.parameters()).device
    with evaluating(model), torch.enable_grad(), same_draws_after(device):
        yield


@contextmanager
def _linear_calls(model: nn.Module) -> Iterator[Calls]:
    """The layer, input and output of each call of a trainable Linear layer."""
    calls: Calls = []

    def record(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
        calls.append((layer, arguments[0], output))
        return output.clone()  # the next layer may work in place

    with ExitStack() as hooks:
        for layer in model.modules():
            if type(layer) is nn.Linear and any(p.requires_grad for p in layer.parameters()):
                hooks.enter_context(layer.register_forward_hook(record))
        yield calls
