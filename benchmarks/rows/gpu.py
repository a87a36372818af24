"""ResNet-32 with C-Flat against an ordinary PyTorch loop on the same device, with each option."""

import os
from collections.abc import Iterator
from functools import partial

from rows import ordinary
from rows.real_runs import RESNET, noise, one_task, per_second, speed
from rows.timing import Bench, Row

OPTIONS = {
    "defaults": {},
    "bf16": {"train.precision": "bf16"},
    "compiled": {"train.compile": True},
    "bf16, compiled": {"train.precision": "bf16", "train.compile": True},
}


def rows(bench: Bench) -> Iterator[Row]:
    """The uncounted first round pays for compiling. On a CPU it takes only one step a round."""
    on_gpu, batch_size = bench.device.type != "cpu", RESNET["train.batch_size"]
    keys = {**RESNET, "step.name": "cflat", "data.name": noise(batch_size * (60 if on_gpu else 1))}
    experiment = one_task(bench, keys)
    workers = min(4, os.cpu_count() or 0) if on_gpu else 0
    loader = ordinary.loader(experiment, bench.device, workers)
    cflat = partial(ordinary.cflat_gradient, rho=experiment.step.rho, lam=experiment.step.lam)
    for name, option in OPTIONS.items():
        ours, usual = bench.medians_of(
            {
                "ours": partial(speed, bench, one_task(bench, keys | option)),
                "usual": partial(ordinary.speed, bench, experiment, lambda: loader, cflat),
            }
        ).values()
        work = f"ResNet-32 with C-Flat on {bench.device.type}, {name}"
        baseline = f"ordinary loop, {workers} loader processes, {per_second(usual)}"
        yield Row(work, per_second(ours), baseline, ours / usual, "×", "≥", 5)
