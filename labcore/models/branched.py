"""A network that gains a branch with each task, and one head over all their features."""

from collections.abc import Callable
from copy import copy, deepcopy

import torch
from torch import Tensor, nn

from labcore.models.network import Backbone, Network, Spec, build
from labcore.registry import register


class Branches(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], dim=1)


@register(
    "network",
    "branched",
    label="Branched",
    description="Copies of a backbone, or of its last layers, side by side under one head.",
)
class Branched(Network):
    """`spec["network"]` counts the `branches`, the leading layers that are `shared` (the stem), and
    the outputs of the `auxiliary` head, which reads the newest branch and takes no part in
    `forward`. With 0 outputs there is none.
    """

    def __init__(self, spec: Spec, backbone: Backbone) -> None:
        count, shared, outputs = (spec["network"][k] for k in ("branches", "shared", "auxiliary"))
        branch = backbone[shared:] if shared else backbone
        joined = Backbone(*backbone[:shared], width=count * backbone.width)
        joined.add_module("branches", Branches(deepcopy(branch) for _ in range(count)))
        joined.stage_ends = (len(joined),)
        super().__init__(spec, joined)
        wide = copy(backbone)  # so that the head is initialised in the backbone's own way
        wide.width = joined.width
        self.head = wide.make_head(spec["classes"])
        self.auxiliary = backbone.make_head(outputs) if outputs else None

    @property
    def stem(self) -> nn.Sequential:
        return self.backbone[:-1]

    @property
    def branches(self) -> list[nn.Module]:
        """The branches, oldest first."""
        return list(self.backbone[-1].children())

    def features_of(self, x: Tensor) -> Callable[[], list[Tensor]]:
        """Gives each branch's features, as often as asked. What cannot change is computed once."""
        stem, (*old, newest) = self.stem, self.branches
        if any(parameter.requires_grad for parameter in stem.parameters()):

            def through_the_stem() -> list[Tensor]:
                shared = stem(x)
                return [branch(shared) for branch in (*old, newest)]

            return through_the_stem
        with torch.no_grad():
            shared = stem(x)
            fixed = [branch(shared) for branch in old]
        return lambda: [*fixed, newest(shared)]

    def heads(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The logits, and the auxiliary head's."""
        assert self.auxiliary is not None
        return self.head(torch.cat(features, dim=1)), self.auxiliary(features[-1])

    def drop_auxiliary(self) -> None:
        self.auxiliary = None
        self.spec = {**self.spec, "network": {**self.spec["network"], "auxiliary": 0}}


@torch.no_grad()
def grow(
    model: Network, old_classes: int, auxiliary: int, shared: int = 0, freeze_stem: bool = False
) -> Branched:
    """A new network: `model`'s branches, frozen, and a trainable copy of the latest.

    The head keeps the old classes' weights on the old features, and their biases. The rest of it is
    drawn anew.
    """
    if isinstance(model, Branched):
        old = model.branches
    else:
        old = [model.backbone[shared:] if shared else model.backbone]
    frozen = [f"backbone.{layer}" for layer in range(shared) if freeze_stem]
    frozen += [f"backbone.branches.{branch}" for branch in range(len(old))]
    shape = {"name": "branched", "branches": len(old) + 1, "shared": shared, "auxiliary": auxiliary}
    grown = build({**model.spec, "network": shape, "frozen": frozen})
    assert isinstance(grown, Branched)
    grown.to(model.head.weight.device)
    grown.stem.load_state_dict(model.backbone[:shared].state_dict())
    for branch, source in zip(grown.branches, [*old, old[-1]], strict=True):
        branch.load_state_dict(source.state_dict())
    grown.head.weight[:old_classes, : model.backbone.width] = model.head.weight[:old_classes]
    if model.head.bias is not None:
        grown.head.bias[:old_classes] = model.head.bias[:old_classes]
    return grown
