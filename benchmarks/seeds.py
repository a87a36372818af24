"""Training many runs, and summing up their seeds."""

import statistics
from collections.abc import Sequence
from typing import Any

from labcore.config.experiment import Experiment
from labcore.config.sweep_files import SweepOptions
from labcore.jobs.sweeps import prepare_study, run_study


def train_all(
    experiments: Sequence[Experiment], options: SweepOptions, jobs: int
) -> list[dict[str, Any]]:
    """Their summaries, in order. Always new runs, since a benchmark is of today's code."""
    study = prepare_study(experiments, options, fresh=True)
    run_study(study, jobs)
    return [run.summary() for run in study.runs()]


def spread(values: list[float], decimals: int = 1) -> str:
    mean = f"{statistics.fmean(values):.{decimals}f}"
    return f"{mean} ± {statistics.stdev(values):.{decimals}f}" if len(set(values)) > 1 else mean
