"""A chain's outputs on a plane: in chunks that fit the cache, with BatchNorm folded away."""

import torch
from torch import Tensor

from labcore.landscape.chain import Chain
from labcore.landscape.chain_steps import Layer, Values
from labcore.landscape.pulse import pulse


class ChainPlane:
    """One batch. A first linear layer is computed for θ, u and v alone, as in `first_layer`."""

    def __init__(self, chain: Chain, centre: Values, u: Values, v: Values, room: int) -> None:
        self._chain, first = chain, chain.layers[0]
        self._known: list[Tensor] = []
        needed = 3 * sum(map(len, chain.chunks)) * first.weight[:, 0].nbytes
        if type(first) is Layer and first.norm is None and needed <= room:
            weights = [first.folded(values) for values in (centre, u, v)]
            self._known = [
                torch.stack([first.apply(x, *w) for w in weights]).contiguous()
                for x in chain.chunks
            ]
        self.nbytes = needed if self._known else 0
        self._steps = chain.steps[1:] if self._known else chain.steps
        self.parameters = [p for s in self._steps if isinstance(s, Layer) for p in s.parameters()]
        """Those that `outputs` reads."""

    def outputs(self, alpha: Tensor, beta: Tensor) -> Tensor:
        """The parameters must have been moved to this point."""
        pulse()
        values = {id(parameter): parameter for parameter in self.parameters}
        weights = {step: step.folded(values) for step in self._steps if isinstance(step, Layer)}
        parts, mixture = [], torch.stack([torch.ones_like(alpha), alpha, beta])
        for place, x in enumerate(self._chain.chunks):
            if self._known:
                x = (mixture @ self._known[place].flatten(1)).view(len(x), -1)
            for step in self._steps:
                x = step.apply(x, *weights[step]) if isinstance(step, Layer) else step(x)
            parts.append(x)
        return torch.cat(parts).contiguous()
