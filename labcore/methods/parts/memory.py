"""Replay memories. They hold ids of training samples, not copies of them."""

from typing import Any

import numpy as np

from labcore.data.stream import interleave

_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Memory:
    def __init__(self, capacity: int, random: np.random.Generator) -> None:
        self.capacity, self._random = capacity, random
        self.ids = np.empty(0, dtype=np.int64)
        self.offered = 0

    def __len__(self) -> int:
        return len(self.ids)

    def draw(self, count: int) -> np.ndarray:
        return draw(self.ids, count, self._random)

    def offer(self, ids: np.ndarray) -> dict[int, int]:
        """Reservoir sampling: every sample offered so far is equally likely to be held.

        Gives the slots of `self.ids` that changed, each with the position in `ids` that it holds.
        """
        held, room = len(self.ids), self.capacity - len(self.ids)
        changed = {held + position: position for position in range(min(room, len(ids)))}
        if room:
            self.ids = np.concatenate([self.ids, ids[:room]])
        slots = self._random.integers(self.offered + 1 + np.arange(len(ids))[room:])
        for position in np.flatnonzero(slots < self.capacity):
            self.ids[slots[position]] = ids[room + position]
            changed[int(slots[position])] = room + int(position)
        self.offered += len(ids)
        return changed

    def rebalance(self, ids: np.ndarray, labels: np.ndarray) -> None:
        """Add `ids`, and keep an equal random share of every class. `labels` is indexed by id."""
        self.ids = class_balanced(
            np.concatenate([self.ids, ids]), labels, self.capacity, self._random
        )

    def state_dict(self) -> dict[str, Any]:
        return {"ids": self.ids, "offered": self.offered}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ids, self.offered = state["ids"], state["offered"]


def draw(ids: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Up to `count` different ids."""
    return ids[random.choice(len(ids), min(count, len(ids)), replace=False)]


def class_balanced(
    ids: np.ndarray, labels: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Up to `count` random ids, spread evenly over their classes.

    Too many classes are chosen among by a fixed rank that scatters them evenly, so a memory that
    is rebalanced again and again favours neither the early classes nor the late.
    """
    shuffled = random.permutation(ids)
    of_shuffled = labels[shuffled]
    ranked = sorted(np.unique(of_shuffled), key=lambda label: label * _GOLDEN_RATIO % 1)
    classes = sorted(ranked[: max(count, 1)])
    return interleave([shuffled[of_shuffled == label] for label in classes])[:count]
