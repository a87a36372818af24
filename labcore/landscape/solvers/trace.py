"""The Hessian's trace: in closed form where that is proven, and else Hutchinson's estimate."""

from collections.abc import Callable
from math import fsum, sqrt
from statistics import fmean, stdev

import torch

from labcore.landscape.operators.hessian_operator import HessianOperator
from labcore.landscape.problem.checks import require_finite
from labcore.landscape.problem.isolation import RandomVectors
from labcore.landscape.problem.snapshot import layers_of
from labcore.landscape.results import Trace

MAX_SAMPLES = 200
RELATIVE_ERROR = 0.01
# Fewer samples can agree by chance, which would stop the estimate with too small an error bar.
MIN_SAMPLES = 20

Traces = tuple[Trace, dict[str, Trace]]
"""The total, and each layer's share of it."""


def exact_traces(operator: HessianOperator, max_outputs: float) -> Traces:
    """Sums the operator's closed form over the batches, or raises `NoClosedForm`."""
    snapshot, random = operator.snapshot, RandomVectors("exact trace")
    totals = torch.zeros(len(snapshot.parameters), dtype=torch.float64, device="cpu")
    for batch in snapshot.batches:
        traces = operator.exact_traces(batch, random, max_outputs)
        require_finite(traces, "loss's second derivative")
        totals += batch.weight * traces.cpu().double()
    parts = totals.tolist()
    return Trace(fsum(parts), 0.0, exact=True), {
        name: Trace(fsum(parts[place] for place in places), 0.0, exact=True)
        for name, places in layers_of(snapshot).items()
    }


def hutchinson_traces(
    operator: HessianOperator, *, max_samples: int, relative_error: float, seed: int
) -> Traces:
    """The mean of zᵀHz over vectors z of random signs. A layer has its own entries' part of it."""
    snapshot, random = operator.snapshot, RandomVectors("hutchinson", seed)
    layers, blank = layers_of(snapshot), snapshot.zeros()
    shares: dict[str, list[float]] = {name: [] for name in layers}

    def sample() -> float:
        signs = random.signs(blank)
        pieces = snapshot.weights.split(signs * operator(signs))
        sums = torch.stack([piece.sum() for piece in pieces]).tolist()
        for name, places in layers.items():
            shares[name].append(fsum(sums[place] for place in places))
        return fsum(sums)

    total = sample_mean(sample, max_samples, relative_error)
    return total, {name: _estimate(samples) for name, samples in shares.items()}


def sample_mean(sample: Callable[[], float], max_samples: int, relative_error: float) -> Trace:
    """Draws until the standard error is `relative_error` of the mean, or the samples run out."""
    samples = [sample() for _ in range(min(MIN_SAMPLES, max_samples))]
    while True:
        trace = _estimate(samples)
        if trace.stderr <= relative_error * abs(trace.value) or len(samples) >= max_samples:
            return trace
        samples.append(sample())


def _estimate(samples: list[float]) -> Trace:
    return Trace(fmean(samples), stdev(samples) / sqrt(len(samples)), exact=False)
