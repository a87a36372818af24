"""What OGD and SFAO share: the span of their stored gradients, and the room that they take."""

import torch
from torch import Tensor

from labcore.config.experiment import Experiment
from labcore.data.scenarios import Curriculum
from labcore.data.transforms import send
from labcore.methods.base import MethodSettings, settings_of, sgd_momentum
from labcore.methods.parts.refusals import empty_network
from labcore.models.weights import Weights
from labcore.settings import setting

# Among rows of length 1, a singular value below this is too near single precision's rounding.
SMALLEST_SINGULAR_VALUE = 1e-4
_COLUMNS_AT_ONCE = 8192


class StoringSettings(MethodSettings):
    limit_mb: int = setting(
        2000,
        "A run whose stored gradients could exceed so many megabytes is refused. Saving a "
        "checkpoint briefly takes several times their size.",
        advanced=True,
        ge=1,
        le=10_000_000,
        label="Memory limit (MB)",
    )


def too_large(experiment: Experiment, curriculum: Curriculum, rows: int, key: str) -> str | None:
    """The refusal for `rows` gradients that exceed the limit. The setting `key` lowers them."""
    limit = settings_of(experiment, StoringSettings).limit_mb
    parameters = Weights(empty_network(experiment, curriculum).parameters()).parameters
    megabytes = rows * sum(parameter.nbytes for parameter in parameters) / 1e6
    if megabytes <= limit:
        return None
    return (
        f"{rows:,} stored gradients of {sum(p.numel() for p in parameters):,} parameters would "
        f"take {megabytes:,.1f} MB, and method.limit_mb is {limit:,}. Lower "
        f"method.{key}, choose a smaller model, or raise the limit if the memory is there."
    )


def whitening(rows: Tensor) -> Tensor:
    """W such that the rows of W·rows are an orthonormal basis of their span, however dependent."""
    gram = torch.zeros(len(rows), len(rows), dtype=torch.float64, device="cpu")
    for part in rows.cpu().split(_COLUMNS_AT_ONCE, dim=1):
        precise = part.double()  # squaring would lose the small singular values otherwise
        gram += precise @ precise.T
    squares, vectors = torch.linalg.eigh(gram.nan_to_num(0, 0, 0))
    kept = squares > SMALLEST_SINGULAR_VALUE**2
    whitened = (vectors[:, kept] / squares[kept].sqrt()).T.to(rows.dtype).contiguous()
    return send(whitened.numpy(), rows.device)


def is_memoryless(experiment: Experiment) -> bool:
    """Whether the optimizer keeps nothing of a gradient, so that projecting its move is enough."""
    return sgd_momentum(experiment) == 0
