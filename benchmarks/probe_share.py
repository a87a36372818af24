"""The share of a plain run's time that its default probes add, in CPU time on one thread.

python benchmarks/probe_share.py [MODEL ...]
"""

import os
import sys
import tempfile
import time
from unittest.mock import patch

from labcore.config.experiment import parse_experiment
from labcore.jobs.runs import new_runs, train_here
from labcore.methods.base import Method
from labcore.store.schema.events import Probe, ProbeReading
from labcore.training.probes import Prober


def report(model: str) -> str:
    measure, spent = Prober.measure, []

    def timed(prober: Prober, method: Method) -> ProbeReading:
        started = time.process_time()
        reading = measure(prober, method)
        spent.append(time.process_time() - started)
        return reading

    run = next(new_runs([parse_experiment({"device": "cpu", "model": {"name": model}})]))
    with patch.object(Prober, "measure", timed):
        started = time.process_time()
        train_here(run)
        plain = time.process_time() - started - sum(spent)
    probes = run.history().events(Probe)
    return (
        f"{model}: {plain:.2f} s without probes; {len(probes)} probes of "
        f"{probes[-1].measured_on.samples} samples add {sum(spent):.2f} s, or "
        f"{sum(spent) / plain:.0%}. Products: {[probe.products for probe in probes]}; "
        f"{sum(probe.converged for probe in probes)} converged."
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ["FLATLAB_HOME"] = home
        # Imports and data loading would otherwise count as training, and flatter the share.
        warm_up = {"device": "cpu", "train": {"epochs": 1}, "probe": {"enabled": False}}
        train_here(next(new_runs([parse_experiment(warm_up)])))
        for model in sys.argv[1:] or ["mlp", "cnn"]:
            print(report(model), flush=True)


if __name__ == "__main__":
    main()
