import json

import numpy as np
import pytest
import tiny
import torch.nn.functional as F
from torch import nn, ones

import labcore

SIX_STEPS = [1, 1, 1, 2, 2, 2]


def opened(*overrides):
    return labcore.open_run(tiny.train(*overrides).id)


def as_first_release(run):
    """Its phases do not say how long their epochs are."""
    path = run.path / "events.jsonl"
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    kept = ({key: line[key] for key in line if key != "epoch_steps"} for line in lines)
    path.unlink()
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in kept))
    return run


def test_a_row_a_step_with_its_task_and_epoch():
    run = opened({"step.name": "cflat++"})
    table = run.history()
    series = ["loss", "grad_norm_sq", "update_norm", "threshold", "fired"]
    assert list(table) == ["task", "epoch", "step", *series]
    assert table.step.tolist() == list(range(1, 19))
    assert table.task.tolist() == [1] * 6 + [2] * 6 + [3] * 6
    assert table.epoch.tolist() == SIX_STEPS * 3
    assert table.fired.mean() == pytest.approx(run.gate_rate)
    assert [table[name].dtype.kind for name in ("task", "epoch", "step")] == ["i"] * 3


@pytest.mark.parametrize("method", ["foster", "podnet", "mer", "gdumb", "joint"])
def test_epochs_are_those_that_the_loop_counted(method, monkeypatch):
    counted, step = [], tiny.Learner.step

    def counting(self, ids, epoch, *rest):
        counted.append((self.method.task, self.method.phase, epoch))
        return step(self, ids, epoch, *rest)

    monkeypatch.setattr(tiny.Learner, "step", counting)
    run = opened({"method.name": method, "train.first_epochs": 3}, tiny.CNN)
    expected = [
        len({each for each in counted[: place + 1] if each[0] == task})
        for place, (task, *_) in enumerate(counted)
    ]
    assert run.history().epoch.tolist() == expected

    derived = as_first_release(run).history().epoch
    certain = np.array([phase == "main" for _, phase, _ in counted])
    np.testing.assert_array_equal(derived, np.where(certain, expected, np.nan))


def test_a_fork_has_its_parents_epochs_and_then_its_own():
    fork = opened().fork(task=1, changes={"train.epochs": 3, "train.batch_size": 20})
    expected = SIX_STEPS + [1, 1, 2, 2, 3, 3] * 2
    assert fork.history().epoch.tolist() == expected
    assert as_first_release(fork).history().epoch.tolist() == expected


def test_a_resumed_run_has_the_history_of_an_unbroken_one(monkeypatch):
    folder = tiny.new_run()
    run = labcore.open_run(folder.id)
    assert list(run.history()) == ["task", "epoch", "step"] and run.history().empty
    tiny.train_until(folder, 10, monkeypatch)
    assert run.history().epoch.tolist() == SIX_STEPS + SIX_STEPS[:4]
    assert run.resume().status == "finished"
    assert run.history().equals(opened().history())


def track(batches, log):
    model = nn.Linear(2, 1)
    with labcore.track(model, F.mse_loss, [batches], probe_samples=0) as run:
        for step in range(1, 5):
            (loss := model(ones(2)).sum()).backward()
            run.step(loss, **log(step))
    return run.history()


BATCHES = [(ones(3, 2), ones(3, 1))] * 2


def test_a_series_logged_on_some_steps_is_missing_on_the_others():
    table = track(BATCHES, lambda step: {"rare": step / 2} if step % 2 == 0 else {})
    assert table.epoch.tolist() == [1, 1, 2, 2]
    np.testing.assert_array_equal(table.rare, [np.nan, 1, np.nan, 2])


def test_a_loops_own_epoch_wins():
    assert track(BATCHES, lambda step: {"epoch": step // 4}).epoch.tolist() == [0, 0, 0, 1]


def test_batches_without_a_length_have_no_epochs():
    class Endless:
        def __iter__(self):
            return iter(BATCHES)

    assert track(Endless(), lambda step: {}).epoch.isna().all()
