"""Data as a reader hands it over, before it is stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, get_args

import numpy as np

from labcore.errors import UserError

SplitName = Literal["train", "test", "validation"]
SPLITS: tuple[SplitName, ...] = get_args(SplitName)
Progress = Callable[[str, int, int], None]
"""Gets what is being done, how much of it is done, and how much there is."""


def no_progress(doing: str, done: int, total: int) -> None:
    pass


class Rows(Protocol):
    """Samples that may be decoded only when asked for. A NumPy array is one."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Samples × channels × height × width of uint8, or samples × features of float32."""

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class RawSplit:
    x: Rows
    y: np.ndarray
    """Positions in `class_names`."""
    domain: np.ndarray | None = None
    """Positions in `domain_names`."""


@dataclass(frozen=True)
class RawDataset:
    class_names: list[str]
    parts: dict[SplitName, RawSplit]
    """Has `train` at least."""
    domain_names: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Sentences on whatever the reader decided or left out, for the user to see."""
    feature_names: list[str] = field(default_factory=list)
    """Of a table's features, for a preview."""

    def __post_init__(self) -> None:
        if "train" not in self.parts:
            raise UserError(
                "No sample of this data is for training. Put 'train' in a file's name, or in the "
                "'split' column or array."
            )


def divided(
    x: np.ndarray, y: np.ndarray, domain: np.ndarray | None, split_of_row: Sequence[SplitName]
) -> dict[SplitName, RawSplit]:
    """Sorts samples into the splits that a column or an array names."""
    named, splits = np.array(split_of_row), {}
    for split in SPLITS:
        if (chosen := named == split).any():
            rows = slice(None) if chosen.all() else chosen  # a slice copies nothing
            splits[split] = RawSplit(x[rows], y[rows], None if domain is None else domain[rows])
    return splits
