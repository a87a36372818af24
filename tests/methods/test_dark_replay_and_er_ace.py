import math

import numpy as np
import pytest
import tiny
import torch
from torch import nn
from torch.nn import functional as F

from labcore.methods.parts.memory import Memory

DARK = {"method.name": "dark-replay"}
ACE = {"method.name": "er-ace"}


def started(*settings):
    learner = tiny.learner(*settings)
    learner.begin_task(1)
    learner.enter_phase(learner.method.phases(1)[0])
    return learner, learner.method


class Always(nn.Module):
    """Gives every input the logits whose exponentials are `odds`."""

    def __init__(self, *odds):
        super().__init__()
        self.logits = torch.tensor(odds, dtype=torch.float32).log()

    def forward(self, x):
        return self.logits.expand(len(x), -1)


def of_classes(method, *labels):
    return np.array([np.flatnonzero(method.stream.train.labels == label)[0] for label in labels])


def test_a_reservoir_says_which_slots_changed():
    memory, mirror = Memory(5, np.random.default_rng(0)), {}
    for ids in np.split(np.arange(100, 200), [3, 40, 41, 70]):
        mirror |= {slot: ids[position] for slot, position in memory.offer(ids).items()}
        assert mirror == dict(enumerate(memory.ids))


@pytest.mark.parametrize(("alpha", "beta"), [(0.3, 0.0), (0.3, 0.7), (0.0, 0.7)])
def test_dark_replay_follows_a_hand_worked_case(alpha, beta):
    _, method = started(DARK, {"method.alpha": alpha, "method.beta": beta})
    method.task, method.model = 2, Always(1, 2, 4, 1, 1, 1)
    method.memory.offer(of_classes(method, 0, 1))
    errors = torch.tensor([[3.0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 1, -2]])
    method.stored = method.model.logits + errors
    expected = math.log(10 / 4) + alpha * 14 / 12 + beta * (math.log(10) + math.log(5)) / 2
    assert method.prepare(of_classes(method, 2))().item() == pytest.approx(expected)


def test_dark_replay_matches_each_drawn_sample_with_its_own_logits():
    learner, method = started(DARK, {"method.memory": 9, "method.replay_batch": 4})
    method.settings = method.settings.model_copy(update={"beta": 0.0, "alpha": 1000.0})
    for ids in method.stream.train.ids(1).reshape(4, 10):
        batch = method.batch(ids)
        values, _ = learner.step(ids, 1, 0.0)  # the weights stay, so every stored logit is right
        expected = F.cross_entropy(method.model(batch.x), batch.y)
        assert values["loss"].item() == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize("step", ["plain", "cflat"])
def test_stored_logits_are_those_before_the_step_at_the_unperturbed_weights(step):
    learner, method = started(DARK, {"method.memory": 7, "step.name": step})
    met = {}
    for ids in method.stream.train.ids(1).reshape(8, 5):
        met |= dict(zip(ids, method.model(method.batch(ids).x).detach(), strict=True))
        learner.step(ids, 1, 0.1)
        expected = torch.stack([met[held] for held in method.memory.ids])
        assert torch.allclose(method.stored, expected, atol=1e-5)
    assert method.memory.ids.max() >= 10
    assert not method.stored.requires_grad


def test_stored_logits_count_as_stored_bytes():
    assert tiny.train(DARK, {"method.memory": 7}).summary()["stored_bytes"] == 7 * (100 + 6 * 4)


@pytest.mark.parametrize(
    ("met", "new", "logits", "stream", "replayed"),
    [
        # The odds are 1, 2, 4, 8, 16 and 32, and the memory holds one sample, of class 0.
        ([0, 1, 2, 3], [2, 3], "all", (math.log(60 / 4) + math.log(60 / 8)) / 2, math.log(63)),
        ([0, 1, 2, 3], [2], "all", math.log(52 / 4), math.log(63)),
        ([0, 1], [2], "all", math.log(60 / 4), math.log(63)),
        ([0, 1], [2], "seen", math.log(12 / 4), math.log(15)),
    ],
)
def test_er_ace_masks_the_classes_met_but_absent_for_new_samples_alone(
    met, new, logits, stream, replayed
):
    _, method = started(ACE, {"method.logits": logits})
    method.after_step(of_classes(method, *met), 1)
    method.memory.ids = of_classes(method, 0)
    method.task, method.model = 2, Always(1, 2, 4, 8, 16, 32)
    assert method.prepare(of_classes(method, *new))().item() == pytest.approx(stream + replayed)


def test_er_ace_neither_masks_nor_replays_in_the_first_task():
    _, method = started(ACE)
    method.after_step(of_classes(method, 0, 1), 1)
    method.model = Always(1, 2, 4, 8, 16, 32)
    assert method.prepare(of_classes(method, 1))().item() == pytest.approx(math.log(63 / 2))


def test_er_ace_has_ten_times_the_cosines_as_logits_after_training():
    model = tiny.final_model(tiny.train(ACE, {"optimizer.weight_decay": 0.1}))
    x = torch.linspace(-1, 1, 400).view(4, 1, 10, 10)
    cosines = F.cosine_similarity(model.backbone(x)[:, None], model.head.proxies[:, 0], dim=-1)
    assert torch.allclose(model(x), 10 * cosines, atol=1e-5)
