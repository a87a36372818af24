"""A chain's Hessian-vector product in closed form (Pearlmutter's R-operator).

With ′ the derivative along v, a layer z = Wa + b whose output has the loss's gradient δ gives

    z′ = W′a + Wa′ + b′,    (Hv)_W = δ′aᵀ + δa′ᵀ,    and passes back Wᵀδ′ + W′ᵀδ.

The first layer has a′ = 0 and passes nothing back, and the maps between layers have no second
derivative. Only the loss is left to autograd.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from labcore.landscape.batches import Batch
from labcore.landscape.chain import Chain, chain_of
from labcore.landscape.chain_steps import Layer, Values, by_filter, channels_last
from labcore.landscape.chain_walk import Visit, Walk
from labcore.landscape.second_derivatives import require_differentiable
from labcore.landscape.snapshot import Snapshot, require_finite

Pair = tuple[Tensor, Tensor]
"""A layer's weight and bias, or something of their shapes."""
# What is kept, over the size of the activations: they, their gradients and their derivatives.
_KEPT_PER_ACTIVATION = 2


class ChainProduct:
    """One batch's share of Hv, at the weights that the snapshot has now."""

    def __init__(self, chain: Chain) -> None:
        self.nbytes = _KEPT_PER_ACTIVATION * chain.nbytes
        self._walk = walk = Walk(chain)
        self._centre, self._weights = walk.centre, walk.weights
        self._outputs = walk.outputs.requires_grad_()

    @classmethod
    def of(cls, snapshot: Snapshot, batch: Batch, room: int) -> "ChainProduct | None":
        """None unless the model is a chain that fits, and the loss reads only its outputs."""
        chain = chain_of(snapshot, batch, room / _KEPT_PER_ACTIVATION)
        if chain is None:
            return None
        product = cls(chain)
        loss = snapshot.loss(product._outputs.clone(), batch)
        require_finite(loss, "loss")
        if not loss.requires_grad:
            return None
        sources = [product._outputs, *snapshot.parameters]
        slope, *direct = torch.autograd.grad(
            batch.weight * loss, sources, create_graph=True, allow_unused=True
        )
        if slope is None or not slope.requires_grad or any(g is not None for g in direct):
            return None
        require_differentiable([slope])
        product._backward(slope)
        return product

    def add_to(self, totals: Values, vector: Values) -> None:
        moves = {layer: self._folded_move(layer, vector) for layer in self._weights}
        changes = [self._changes(visits, moves) for visits in self._walk.visits]
        along = (self._slope * torch.cat([each.pop() for each in changes])).sum()
        (bends,) = torch.autograd.grad(
            along, self._outputs, retain_graph=True, materialize_grads=True
        )
        sums = {layer: self._zeros(layer) for layer in self._weights}
        for visits, inputs, bend in zip(
            self._walk.visits, changes, self._walk.chunks(bends), strict=True
        ):
            for visit in reversed(visits):
                layer, bend = visit.layer, visit.pulled(bend)
                _add_gradients(layer, sums[layer], bend, visit.x)
                if inputs:
                    layer.add_gradient(sums[layer][0], self._deltas[visit], inputs.pop())
                    bend = layer.pull(bend, visit.x, self._weights[layer][0])
                    bend = layer.pull(self._deltas[visit], visit.x, moves[layer][0], plus=bend)
        for layer, pair in sums.items():
            self._add_unfolded(layer, pair, totals, vector)

    def _backward(self, slope: Tensor) -> None:
        self._slope, walk = slope, self._walk
        self._deltas: dict[Visit, Tensor] = {}
        self._gradients = {layer: self._zeros(layer) for layer in self._weights if layer.norm}
        for visits, end in zip(walk.visits, walk.chunks(slope), strict=True):
            for visit, delta in walk.backward(visits, end):
                if visit.layer.norm:
                    _add_gradients(visit.layer, self._gradients[visit.layer], delta, visit.x)
                if visit is not visits[0]:
                    self._deltas[visit] = delta

    def _changes(self, visits: list[Visit], moves: Mapping[Layer, Pair]) -> list[Tensor]:
        """a′ at each layer but the first, and then the outputs' derivative."""
        changes: list[Tensor] = []
        for visit in visits:
            change = visit.layer.apply(visit.x, *moves[visit.layer])
            if changes:
                visit.layer.add_applied(change, changes[-1], self._weights[visit.layer][0])
            changes.append(visit.pushed(change))
        return changes

    def _folded_move(self, layer: Layer, vector: Values) -> Pair:
        """The derivative of `layer.folded` along `vector`."""
        weight_move, bias_move = layer.unfolded(vector)
        if norm := layer.norm:
            weight, bias = layer.unfolded(self._centre)
            scale, growth = (of[id(norm.gain)] / norm.spread for of in (self._centre, vector))
            weight_move = weight_move * by_filter(scale, weight) + weight * by_filter(
                growth, weight
            )
            bias_move = bias_move * scale + (bias - norm.mean) * growth + vector[id(norm.shift)]
        return channels_last(weight_move), bias_move

    def _add_unfolded(self, layer: Layer, product: Pair, totals: Values, vector: Values) -> None:
        """From Hv in the folded weights. The fold is bilinear, so their gradient enters too."""
        of_weight, of_bias = product
        if norm := layer.norm:
            weight, bias = layer.unfolded(self._centre)
            weight_move, bias_move = layer.unfolded(vector)
            weight_slope, bias_slope = self._gradients[layer]
            scale, growth = (of[id(norm.gain)] / norm.spread for of in (self._centre, vector))
            of_scale = (of_weight * weight + weight_slope * weight_move).flatten(1).sum(1)
            of_scale += of_bias * (bias - norm.mean) + bias_slope * bias_move
            totals[id(norm.gain)].add_(of_scale / norm.spread)
            totals[id(norm.shift)].add_(of_bias)
            of_weight = of_weight * by_filter(scale, weight)
            of_weight += weight_slope * by_filter(growth, weight)
            of_bias = of_bias * scale + bias_slope * growth
        totals[id(layer.weight)].add_(of_weight)
        if layer.bias is not None:
            totals[id(layer.bias)].add_(of_bias)

    def _zeros(self, layer: Layer) -> Pair:
        weight, bias = self._weights[layer]
        return torch.zeros_like(weight), torch.zeros_like(bias)


def _add_gradients(layer: Layer, totals: Pair, delta: Tensor, x: Tensor) -> None:
    layer.add_gradient(totals[0], delta, x)
    totals[1].add_(delta.movedim(1, -1).flatten(0, -2).sum(0))
