"""A method's own passes over many samples, which take larger batches than its training does."""

from collections.abc import Callable
from typing import TypeVar

from labcore.data.sampling import BATCH_SIZE
from labcore.methods.base import Method
from labcore.models.network import normalises_by_batch
from labcore.out_of_memory import RAN_OUT, suppress_out_of_memory

T = TypeVar("T")


def in_batches_that_fit(method: Method, work: Callable[[int], T], size: int = BATCH_SIZE) -> T:
    """Repeats `work`, which takes a batch size and changes nothing, with half of it until it fits.

    It is not halved for a network whose outputs depend on the batch.
    """
    first = size
    while size > 1 and not normalises_by_batch(method.model):
        with suppress_out_of_memory():
            result = work(size)
            break
        size //= 2
    else:
        result = work(size)
    if size < first:
        method.context.note(
            f"{RAN_OUT}, so a pass over the samples took batches of {size}. Its result may differ "
            "in the last digits."
        )
    return result
