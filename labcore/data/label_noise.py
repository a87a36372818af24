"""Wrong training labels, on purpose."""

import numpy as np

# Fixed, like the class order: the noise belongs to the data, and every seed meets the same.
_NOISE_SEED = 2017


def mislabelled(labels: np.ndarray, classes: range, share: float, task: int) -> np.ndarray:
    """`share` of `labels`, each moved to one of the other `classes` with equal chance."""
    if len(classes) < 2:
        return labels
    random = np.random.default_rng([_NOISE_SEED, task])
    chosen = random.permutation(len(labels))[: round(share * len(labels))]
    shifts = np.zeros_like(labels)
    shifts[chosen] = random.integers(1, len(classes), size=len(chosen))
    return classes.start + (labels - classes.start + shifts) % len(classes)
