"""Training many runs, and summing up their seeds."""

import statistics
from collections.abc import Sequence
from typing import Any

from labcore.config.experiment import Experiment
from labcore.config.sweep_files import SweepOptions
from labcore.jobs.sweeps import prepare_sweep, run_sweep


def train_all(
    experiments: Sequence[Experiment], options: SweepOptions, jobs: int
) -> list[dict[str, Any]]:
    """Their summaries, in order. Always new runs, since a benchmark is of today's code."""
    sweep = prepare_sweep(experiments, options, fresh=True)
    run_sweep(sweep, jobs)
    return [run.summary() for run in sweep.runs()]


def spread(values: list[float], decimals: int = 1) -> str:
    mean = f"{statistics.fmean(values):.{decimals}f}"
    return f"{mean} ± {statistics.stdev(values):.{decimals}f}" if len(set(values)) > 1 else mean
