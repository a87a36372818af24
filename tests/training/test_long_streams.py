"""What a run stores and holds must not grow faster than its job."""

import json
from statistics import fmean

import numpy as np
import pytest
import tiny
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import labcore
from labcore.jobs.runs import train_here
from labcore.models.serialization import Checkpoint
from labcore.store.derived.scores import summarise
from labcore.store.runs import stored_run
from labcore.store.schema.events import Evaluation, Probe
from labcore.training.evaluation import evaluate

STREAM = {"data.scenario": "permuted", "method.name": "finetune", "train.snapshots": 0}
ONE_STEP = STREAM | {"train.epochs": 1, "train.batch_size": 128, "train.evaluations": 1}
SCORED = {"data.validation": 0.2, "probe.stability": True, "method.name": "icarl"}


def count_values(path):
    def count(value):
        items = list(value.values()) if isinstance(value, dict) else value
        return sum(map(count, items)) if isinstance(items, list) else 1

    return count(json.loads(path.read_text()))


def scores(run):
    return run.state().results.model_dump(exclude={"step_seconds", "images_per_second"})


def test_state_and_headers_do_not_grow_with_the_stream():
    settings = ONE_STEP | {"data.validation": 0.2, "probe.stability": True}
    short, long = (tiny.train(settings, {"data.tasks": tasks}) for tasks in (3, 12))
    for run in (short, long):
        run.set_state(
            run.status, results=run.state(with_matrices=False).results.replace(warnings=[])
        )
    assert count_values(long.path / "state.json") == count_values(short.path / "state.json")
    headers = (short.path / "checkpoints/task-0002.json", long.path / "checkpoints/task-0011.json")
    assert count_values(headers[0]) == count_values(headers[1])
    results, logged = long.state().results, long.history().events(Evaluation)
    assert results.accuracy_matrix == [event.accuracy for event in logged]
    assert results.validation.accuracy_matrix == [event.validation.accuracy for event in logged]


def test_a_small_models_live_surface_takes_little_room_in_its_checkpoints():
    run = tiny.train(ONE_STEP, {"data.tasks": 2, "probe.enabled": True, "probe.surface": True})
    axes = Checkpoint(run, "task-0001").state("probe_axes")
    assert axes.shape == (2, run.state().results.parameters)


def test_scores_kept_up_row_by_row_are_those_of_the_whole_matrix():
    random, tasks = np.random.default_rng(0), 9
    matrix = [random.uniform(0, 100, seen).tolist() for seen in range(1, tasks + 1)]
    sizes = random.integers(1, 50, tasks).tolist()
    found = summarise(matrix, sizes)
    drops = (max(row[t] for row in matrix[t:-1]) - matrix[-1][t] for t in range(tasks - 1))
    assert found.forgetting == fmean(drops)
    assert found.average_accuracy == fmean(fmean(row, sizes[: len(row)]) for row in matrix)


def spoil_last_evaluation(path):
    content = path.read_bytes()
    start = content.rindex(b'{"type":"evaluation","task":1,')
    path.write_bytes(content[:start] + b"?" + content[start + 1 :])


def test_either_copy_of_the_accuracies_is_enough_and_losing_both_is_named(monkeypatch):
    straight, files = tiny.train(SCORED), ("accuracies.jsonl", "events.jsonl")
    assert straight.state().results.other_classifiers
    for spoilt in (files[:1], files[1:], files):
        run = tiny.new_run(SCORED)
        tiny.train_until(run, 7, monkeypatch)
        for name in spoilt:
            spoil_last_evaluation(run.path / name)
        train_here(run)
        if spoilt == files:
            assert "lost its accuracies after task 1" in run.state().message
        else:
            assert scores(run) == scores(straight)


class Logits(TorchFunctionMode):
    """Finds the most rows in any matrix that has a column for each class."""

    def __init__(self, classes):
        super().__init__()
        self.classes, self.most = classes, 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.shape[1:] == (self.classes,):
            self.most = max(self.most, len(result))
        return result


def test_evaluation_holds_one_batch_of_logits_at_a_time():
    learner = tiny.learner(STREAM, {"data.tasks": 30})
    learner.begin_task(30)
    method, predict = learner.method, learner.method.predict
    with Logits(classes=6) as logits:
        found = evaluate(method).accuracy
    assert logits.most == 256
    batches = (method.stream.test.batch(method.stream.test.ids(task)) for task in range(1, 31))
    hits = [(predict(batch.x).argmax(1) == batch.y).double().mean().item() for batch in batches]
    assert found == pytest.approx([100 * share for share in hits])


def track(model, test):
    loss, tasks = nn.CrossEntropyLoss(), [test[0]] * len(test)
    with labcore.track(model, loss, tasks, test, probe_samples=0, keep_samples=False) as run:
        for _ in test:
            run.end_task()
    return run


def test_a_tracked_run_is_told_all_of_a_tasks_classes_without_holding_their_logits():
    torch.manual_seed(0)
    model, x = nn.Linear(4, 20), torch.randn(16, 300, 4)
    y = torch.arange(16)[:, None].expand(16, 300)  # each batch has a class of its own
    with Logits(classes=20) as logits:
        run = track(model, [list(zip(x, y, strict=True))])
    assert logits.most == 300
    told = (model(x)[..., :16].argmax(2) == y).double().mean().item()
    assert run.task_incremental["last_accuracy"] == pytest.approx(100 * told)


def test_a_tracked_probe_takes_a_batch_of_only_so_many_tasks(monkeypatch):
    monkeypatch.setattr("labcore.training.observer._PROBED_TASKS", 2)
    tasks = [[(torch.randn(8, 2), torch.arange(8) % 2)] for _ in range(4)]
    options = {"probe_samples": 8, "probe_points": 0}
    with labcore.track(nn.Linear(2, 2), nn.CrossEntropyLoss(), tasks, **options) as run:
        for _ in tasks:
            run.end_task()
    measured_on = stored_run(run.id).history().events(Probe)[-1].measured_on
    assert (measured_on.tasks, measured_on.samples) == ([1, 4], 16)


def test_a_tracked_task_without_test_samples_is_named_and_not_scored():
    model, x, y = nn.Linear(4, 2), torch.zeros(4, 4), torch.tensor([0, 1, 0, 1])
    with pytest.warns(UserWarning, match="no test sample"):
        run = track(model, [[(x, y)], [(x, torch.full_like(y, -100))]])
    assert (len(run.accuracy_matrix), run.forgetting) == (1, None)
