import os
import runpy
from pathlib import Path

import pytest
import torch

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "kills.py"


@pytest.mark.skipif(not hasattr(os, "fork") or torch.cuda.is_available(), reason="needs os.fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_killed_worker_leaves_an_interrupted_run_that_resumes_exactly():
    outcomes = list(runpy.run_path(str(SCRIPT))["kills"](4, seed=0))
    assert [outcome.faults for outcome in outcomes] == [[]] * 4
    assert any(outcome.inside_write for outcome in outcomes)
