"""Teachers, and the losses that keep a network close to one."""

import copy
from typing import Any, TypeVar

from torch import Tensor
from torch.nn import functional as F

from labcore.models.network import Network
from labcore.settings import setting

N = TypeVar("N", bound=Network)


def temperature_setting() -> Any:
    return setting(
        2.0,
        "T, which softens both networks' outputs in the distillation.",
        advanced=True,
        ge=0.01,
        le=100,
        label="Temperature T",
    )


def frozen_copy(network: N) -> N:
    """A copy that is fixed and in evaluation mode, also once restored from a checkpoint."""
    teacher = copy.deepcopy(network)
    teacher.zero_grad()
    parts = (*teacher.named_children(), *teacher.named_parameters(recurse=False))
    teacher.freeze(name for name, _ in parts)
    return teacher.eval()


def distillation(logits: Tensor, teacher_logits: Tensor, T: float = 2.0) -> Tensor:
    """The batch's mean of −Σ softmax(z°/T)·log softmax(z/T), with no factor T².

    The sum is over the teacher's columns, which are the first of `logits`.
    """
    own = logits[:, : teacher_logits.shape[1]]
    return F.cross_entropy(own / T, (teacher_logits / T).softmax(1))
