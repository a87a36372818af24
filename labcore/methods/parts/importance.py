"""The samples on which a method measures, at a task's end, how much each weight matters."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from labcore.data.stream import Batch
from labcore.methods.base import Method
from labcore.methods.parts.gradients import SAMPLES_AT_ONCE, has_quick_fisher

SLOW_SAMPLES = 1024
SampleCount = Literal["auto", "all"] | Annotated[int, Field(ge=2, le=10_000_000)]
AUTO_HELP = (
    f"auto takes all where only linear layers train, and {SLOW_SAMPLES} where each sample needs a "
    "pass of its own."
)


def importance_batches(method: Method, count: SampleCount) -> Iterator[Batch]:
    """Unaugmented samples of the present task."""
    train = method.stream.train
    everything = train.ids(method.task)
    if count == "auto":
        quick = has_quick_fisher(method.model, train.batch(everything[:2]).x)
        count = "all" if quick else SLOW_SAMPLES
    size = len(everything) if count == "all" else count
    ids = train.balanced([method.task], size, seed=[method.context.experiment.seed], strays=True)
    # Even batches, since a last one of a single sample could not be normalised.
    return map(train.batch, np.array_split(ids, math.ceil(len(ids) / SAMPLES_AT_ONCE)))
