"""The samples on which a method measures, at a task's end, how much each weight matters."""

import math
from collections.abc import Callable, Iterator
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from labcore.data.stream import Batch
from labcore.methods.base import Method
from labcore.methods.parts.gradients import SAMPLES_AT_ONCE, has_quick_fisher
from labcore.methods.parts.halving import in_batches_that_fit

SLOW_SAMPLES = 1024
SampleCount = Literal["auto", "all"] | Annotated[int, Field(ge=2, le=10_000_000)]
AUTO_HELP = (
    f"auto takes all where only linear layers train, and {SLOW_SAMPLES} where each sample needs a "
    "pass of its own."
)


def measure_importance(
    method: Method, count: SampleCount, measure: Callable[[Iterator[Batch]], Tensor]
) -> Tensor:
    """What `measure` makes of unaugmented samples of the present task."""
    train = method.stream.train
    everything = train.ids(method.task)
    if count == "auto":
        quick = has_quick_fisher(method.model, train.batch(everything[:2]).x)
        count = "all" if quick else SLOW_SAMPLES
    size = len(everything) if count == "all" else count
    ids = train.balanced([method.task], size, seed=[method.context.experiment.seed], strays=True)

    def in_batches(most: int) -> Tensor:
        # Even ones, since a last batch of a single sample could not be normalised.
        return measure(map(train.batch, np.array_split(ids, math.ceil(len(ids) / most))))

    return in_batches_that_fit(method, in_batches, SAMPLES_AT_ONCE)
