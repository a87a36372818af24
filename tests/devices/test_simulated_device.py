"""The checks themselves: each planted fault is caught, and what a device allows is not.

On a GPU the same cases show that the simulation's rules are CUDA's.
"""

import numpy as np
import pytest
import torch
from accelerators import CUDA, Simulated, accelerators
from device_cases import of_method, train_on

from labcore.methods.base import Method

FAULTS = {
    "no device": lambda x: x + torch.ones(3),
    "from_numpy": lambda x: x * torch.from_numpy(np.ones(3, np.float32)),
    "numpy": lambda x: x.numpy(),
    "asarray": lambda x: np.asarray(x[:2]),
    "host generator": lambda x: torch.randn(3, device=x.device, generator=torch.Generator()),
    "host indexed": lambda x: torch.ones(3)[x.long()],
    "host index_select": lambda x: x.index_select(0, torch.tensor([0])),
    "host accumulator": lambda x: torch.zeros(()).add_(x.sum()),
    "host scalar stacked": lambda x: torch.stack([x.sum(), torch.tensor(1.0)]),
    "host layer": lambda x: torch.nn.Linear(3, 1)(x),
    "gradient": lambda x: torch.autograd.grad(x.requires_grad_().sum(), x)[0] + torch.ones(3),
}
WAITS = {
    "item": lambda x: x.sum().item(),
    "bool": lambda x: bool(x.sum() > 0),
    "tolist": lambda x: x.tolist(),
    "cpu": lambda x: x.cpu(),
    "nonzero": lambda x: x.nonzero(),
    "mask": lambda x: x[x > 0],
    "list index": lambda x: x[[0, 2]],
    "blocking copy": lambda x: torch.ones(3).to(x.device),
    "new_tensor": lambda x: x.new_tensor([1.0, 2.0]),
}


@accelerators(CUDA)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(accelerator, fault):
    raised = AssertionError if isinstance(accelerator, Simulated) else (RuntimeError, TypeError)
    with pytest.raises(raised), accelerator.present():
        FAULTS[fault](torch.ones(3, device=accelerator.device))


@accelerators(CUDA)
@pytest.mark.parametrize("wait", WAITS)
def test_a_planted_wait_is_counted(accelerator, wait):
    waits = []
    with accelerator.present():
        x = torch.ones(3, device=accelerator.device)
        with accelerator.noting_waits(waits):
            WAITS[wait](x)
    assert waits


@accelerators(CUDA)
def test_host_scalars_and_copies_that_do_not_block_are_allowed(accelerator):
    waits = []
    with accelerator.present():
        with accelerator.noting_waits(waits):
            x = torch.ones(3).to(accelerator.device, non_blocking=True) * torch.tensor(2.0)
        assert (x.device, x.tolist(), waits) == (accelerator.device, [2, 2, 2], [])


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda x: x.double(), "float64"),
        (lambda x: torch.linalg.qr(x.diag()), "lacks linalg_qr"),
        (lambda x: torch.ones(3).to(x.device, non_blocking=True), "does not block"),
    ],
)
def test_mps_is_stricter(fault, words):
    with pytest.raises(AssertionError, match=words), Simulated("mps").present():
        fault(torch.ones(3, device="mps"))


def test_a_fault_planted_in_a_method_fails_its_run(monkeypatch):
    monkeypatch.setattr(Method, "transform_gradient", lambda _, g: g + torch.zeros(len(g)))
    with pytest.raises(AssertionError, match=r"training/\w+\.py:\d+: add mixes"):
        train_on(Simulated("cuda"), *of_method("finetune"))
