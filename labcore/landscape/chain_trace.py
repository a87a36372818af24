"""The closed form of `exact_trace` for a chain, whose structure already proves its conditions."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from labcore.landscape.chain import Chain
from labcore.landscape.chain_steps import Convolution, Values
from labcore.landscape.chain_walk import Visit, Walk
from labcore.landscape.pulse import pulse


def suits(chain: Chain) -> bool:
    return all(layer.groups == 1 for layer in chain.layers if isinstance(layer, Convolution))


def chain_traces(walk: Walk, values: Tensor, directions: Tensor) -> dict[int, Tensor]:
    """By each parameter's id, Σ λ‖Jᵀq‖² over the samples' `values` λ and `directions` q."""
    totals = {key: values.new_zeros(()) for key in walk.centre}
    by_chunk = values.split(walk.sizes, dim=1), directions.split(walk.sizes, dim=1)
    for visits, own_values, own_directions in zip(walk.visits, *by_chunk, strict=True):
        pulse()
        gradients = {visit: _SampleGradients(visit, walk.centre) for visit in visits}
        for value, direction in zip(own_values, own_directions, strict=True):
            for visit, delta in walk.backward(visits, direction.clone()):
                for parameter, squares in gradients[visit].squared_norms(delta):
                    totals[id(parameter)] += value @ squares
    return totals


class _SampleGradients:
    def __init__(self, visit: Visit, centre: Values) -> None:
        self._layer, self._x, self._centre = visit.layer, visit.x, centre
        weight, self._bias = visit.layer.unfolded(centre)
        self._weight = weight.flatten(1)

    def squared_norms(self, delta: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each parameter with each sample's ‖gradient‖², given `delta` after the BatchNorm."""
        layer, norm = self._layer, self._layer.norm
        scales = (self._centre[id(norm.gain)] / norm.spread).square() if norm else None

        def total(by_filter: Tensor) -> Tensor:
            return by_filter.sum(1) if scales is None else by_filter @ scales

        if isinstance(layer, Convolution):
            rows = delta.flatten(2)
            sums, gradients = rows.sum(2), rows @ self._patches
            of_bias = total(sums.square())
            yield layer.weight, total(gradients.square().sum(2))
            along_weight = (gradients * self._weight).sum(2) if norm else sums
        else:
            sums, of_bias = delta, total(delta.square())
            yield layer.weight, of_bias * self._input_squares
            along_weight = delta * self._unbiased if norm else sums
        if layer.bias is not None:
            yield layer.bias, of_bias
        if norm:
            of_gain = torch.addcmul(along_weight, sums, self._bias - norm.mean) / norm.spread
            yield norm.gain, of_gain.square().sum(1)
            yield norm.shift, sums.square().sum(1)

    @cached_property
    def _patches(self) -> Tensor:
        layer = self._layer
        assert isinstance(layer, Convolution)
        window: Any = layer.weight.shape[2:], layer.dilation, layer.padding, layer.stride
        return F.unfold(self._x, *window).mT

    @cached_property
    def _input_squares(self) -> Tensor:
        return self._x.square().sum(1)

    @cached_property
    def _unbiased(self) -> Tensor:
        return self._x @ self._weight.T
