import numpy as np
import pytest
import tiny
import torch
from torch.nn import functional as F

import labcore
from labcore.methods.cold import Queues, drift_plus_penalty
from labcore.store.schema.events import TaskEnd


def losses(*values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize(
    ("oracle", "after_three", "after_four"),
    [
        # r₁ follows the last loss: Q₁ = 0.4, 0.4 + 0.5 − 0.7 − 0.1, then 0.1 + 0.9 − 0.5 − 0.1.
        (False, [0.1, 0.0, 0.0], [0.4, 0.2, 0.0, 0.0]),
        # r₁ stays at 0.2: Q₁ = 0.4, 0.4 + 0.5 − 0.2 − 0.1, then 0.6 + 0.9 − 0.2 − 0.1.
        (True, [0.6, 0.0, 0.0], [1.2, 0.2, 0.0, 0.0]),
    ],
)
def test_queues_follow_a_hand_worked_case(oracle, after_three, after_four):
    queues = Queues(delta=0.1, initial=0.0, oracle=oracle, like=losses())
    queues.end_task(losses(0.2))
    queues.end_task(losses(0.7, 0.3))
    assert queues.lengths.tolist() == pytest.approx([0.4, 0.0])
    queues.end_task(losses(0.5, 0.1, 0.4))  # task 2 improved: its queue is clipped at 0
    assert queues.lengths.tolist() == pytest.approx(after_three)
    queues.end_task(losses(0.9, 0.4, 0.45, 0.1))
    assert queues.lengths.tolist() == pytest.approx(after_four)


def test_queues_telescope_while_none_is_clipped():
    table = torch.rand(6, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    queues = Queues(delta=0.05, initial=2.0, oracle=False, like=table)
    for t in range(6):
        queues.end_task(table[t, : t + 1])
        expected = [
            2.0 + table[t, k].item() - table[k, k].item() - (t - k) * 0.05 for k in range(t + 1)
        ]
        assert queues.lengths.tolist() == pytest.approx(expected, abs=1e-12)


def test_the_oracles_reference_is_the_lowest_loss_so_far_and_never_rises():
    table = torch.rand(8, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    queues = Queues(delta=0.05, initial=0.0, oracle=True, like=table)
    for t in range(8):
        before = queues.references
        queues.end_task(table[t, : t + 1])
        assert (queues.references[:-1] <= before).all()
        assert queues.references.tolist() == [table[k : t + 1, k].min() for k in range(t + 1)]


@pytest.mark.parametrize(("name", "rises"), [("cold", True), ("cold-oracle", False)])
def test_only_colds_reference_rises_in_a_run(name, rises):
    ends = tiny.train({"method.name": name, "method.V": 50.0}).history().events(TaskEnd)
    after_two, after_three = (end.method["references"][0] for end in ends[1:])
    assert (after_three > after_two) == rises


def test_objective_follows_a_hand_worked_case():
    value = drift_plus_penalty(2.0, losses(3.0)[0], losses(1.0, 5.0), losses(4.0, 0.4))
    assert value.item() == pytest.approx((2 * 3 + 1 * 4 + 5 * 0.4) / (2 + 6))


def test_logged_queues_are_those_of_the_checkpoints_on_the_memory():
    # The memory holds each task whole, so its loss can be worked out from the checkpoints alone.
    settings = {"method.name": "cold", "method.memory": 120, "method.q0": 0.5, "method.V": 50.0}
    run = tiny.train(settings)
    samples = tiny.learner(settings).method.stream.train

    def loss(task, after):
        batch = samples.batch(samples.ids(task))
        logits = labcore.open_run(run.id).model(after)(batch.x)
        return F.cross_entropy(logits[:, : 2 * after], batch.y).item()

    first = max(0.5 + loss(1, 2) - loss(1, 1) - 0.05, 0)
    expected = [
        max(first + loss(1, 3) - loss(1, 2) - 0.05, 0),
        max(0.5 + loss(2, 3) - loss(2, 2) - 0.05, 0),
    ]
    logged = [event.method["queues"] for event in run.history().events(TaskEnd)]
    assert first > 0.5
    assert logged == [[], pytest.approx([first], abs=1e-5), pytest.approx(expected, abs=1e-5)]


def test_linear_drift_weighs_the_queues_of_the_last_task_end():
    run = tiny.train({"method.name": "cold", "method.drift": "linear", "method.q0": 0.25})
    steps, weights = run.history().series("queue/1")
    after_two = run.history().events(TaskEnd)[1].method["queues"][0]
    assert steps.tolist() == list(range(7, 19))
    np.testing.assert_allclose(weights, [0.25] * 6 + [after_two] * 6, rtol=1e-6)
