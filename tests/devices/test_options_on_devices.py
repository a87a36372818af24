"""`train.precision` and `train.compile` change a run by no more than their rounding."""

import numpy as np
import pytest
import tiny
from accelerators import REAL, STRICTEST, accelerators
from device_cases import SHORT, TRAINING, declared, of_method, train_on
from step_waits import assert_no_needless_wait

from labcore.training.parts import acceleration

# bfloat16 keeps 8 bits, so each of a few layers and steps may add an error of 0.4 %.
BF16 = {"rtol": 5e-2, "atol": 2e-2}


def losses(run):
    return run.history().series("loss")[1]


@pytest.mark.parametrize(
    ("accelerator", "method"),
    [("cpu", "er"), *(pytest.param("cuda", name, marks=REAL.marks) for name in declared("method"))],
    indirect=["accelerator"],
)
def test_bf16(accelerator, method):
    settings = of_method(method, {"optimizer.lr": 0.005})
    run = train_on(accelerator, *settings, {"train.precision": "bf16"})
    np.testing.assert_allclose(losses(run), losses(tiny.train(*settings)), **BF16)


@accelerators(["cpu", REAL])
@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_compile_under_several_passes_a_step(accelerator, precision, monkeypatch):
    if accelerator.name == "cpu":
        monkeypatch.setattr(acceleration, "BACKEND", "eager")  # building kernels takes a minute
    # A CUDA graph is replayed from its third call on.
    settings = SHORT, {"step.name": "cflat", "data.tasks": 1, "model.batchnorm": True}
    run = train_on(accelerator, *settings, {"train.compile": True, "train.precision": precision})
    tolerance = BF16 if precision == "bf16" else TRAINING
    np.testing.assert_allclose(losses(run), losses(tiny.train(*settings)), **tolerance)


@accelerators(STRICTEST)
def test_the_stability_probe_and_the_update_norm(accelerator, waits_of_steps):
    settings = SHORT, {"probe.stability": True, "optimizer.momentum": 0.9}
    run, reference = train_on(accelerator, *settings), tiny.train(*settings)
    for name in ("update_norm", "online_accuracy"):
        np.testing.assert_allclose(
            *(r.history().series(name) for r in (run, reference)), **TRAINING
        )
    assert run.summary()["min_accuracy"] == reference.summary()["min_accuracy"] is not None
    assert_no_needless_wait(waits_of_steps)
