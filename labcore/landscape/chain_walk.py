"""A chain's forward pass, kept so that derivatives can be sent through it in both directions."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from labcore.landscape.chain import Chain
from labcore.landscape.chain_steps import Layer, LinearMap


@dataclass(eq=False)
class Visit:
    """One chunk at one layer, and the maps from there to the next layer."""

    layer: Layer
    x: Tensor
    maps: list[tuple[LinearMap, LinearMap]] = field(default_factory=list)

    def pushed(self, change: Tensor) -> Tensor:
        for jacobian, _ in self.maps:
            change = jacobian(change)
        return change

    def pulled(self, delta: Tensor) -> Tensor:
        for _, transpose in reversed(self.maps):
            delta = transpose(delta)
        return delta


class Walk:
    """`visits` has a list for each chunk. `weights` are the folded ones, as they are now."""

    def __init__(self, chain: Chain) -> None:
        self.centre = {id(p): p.detach() for layer in chain.layers for p in layer.parameters()}
        self.weights = {layer: layer.folded(self.centre) for layer in chain.layers}
        self.visits: list[list[Visit]] = []
        outputs = []
        for x in chain.chunks:
            visits: list[Visit] = []
            for step in chain.steps:
                if isinstance(step, Layer):
                    visits.append(Visit(step, x))
                    x = step.apply(x, *self.weights[step])
                else:
                    x, jacobian, transpose = step.linearised(x)
                    visits[-1].maps.append((jacobian, transpose))
            self.visits.append(visits)
            outputs.append(x)
        self.outputs = torch.cat(outputs).contiguous()
        self.sizes = [len(x) for x in chain.chunks]

    def chunks(self, rows: Tensor) -> tuple[Tensor, ...]:
        """Of a copy, since the maps work in place."""
        return rows.detach().clone(memory_format=torch.contiguous_format).split(self.sizes)

    def backward(self, visits: list[Visit], delta: Tensor) -> Iterator[tuple[Visit, Tensor]]:
        """From a gradient at one chunk's outputs, which is overwritten, that at each layer's."""
        for visit in reversed(visits):
            delta = visit.pulled(delta)
            yield visit, delta
            if visit is not visits[0]:
                delta = visit.layer.pull(delta, visit.x, self.weights[visit.layer][0])
