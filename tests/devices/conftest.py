import pytest
from accelerators import Host, Real, Simulated

from labcore.training.learner import Learner


@pytest.fixture
def accelerator(request):
    simulated, _, name = request.param.rpartition(" ")
    return Simulated(name) if simulated else {"cpu": Host, "cuda": Real}[name]()


@pytest.fixture
def waits_of_steps(accelerator, monkeypatch):
    """For each step taken on the device, the places where it waited."""
    steps, take_step = [], Learner.step

    def watched(learner, ids, *more):
        if learner.method.stream.device.type == "cpu":
            return take_step(learner, ids, *more)
        learner.method.stream.train.batch(ids)  # the first batch copies the data to the device
        steps.append([])
        with accelerator.noting_waits(steps[-1]):
            return take_step(learner, ids, *more)

    monkeypatch.setattr(Learner, "step", watched)
    return steps
