"""What is recorded at each step: the stability gap, online accuracy and the update's norm."""

import numpy as np
import pytest
import tiny
import torch

import labcore
from labcore.cli.output import print_run
from labcore.data.stream import Stream
from labcore.errors import UserError
from labcore.figures.build import build_figure
from labcore.jobs.runs import train_here
from labcore.methods.er import ExperienceReplay
from labcore.models.weights import Weights
from labcore.store.schema.events import Evaluation, Note, Stability
from labcore.store.schema.run import Status
from labcore.training.stability import count_readings, is_due, sample_notes, samples_per_task

ON = {"probe.stability": True}


def readings(run):
    return run.history().events(Stability)


def results(run):
    return run.summary()["min_accuracy"], run.summary()["online_accuracy"]


def test_readings_are_dense_at_first_and_ever_rarer():
    due = [step for step in range(1, 200) if is_due(step)]
    assert due == [*range(1, 51), 56, 64, 80, 96, 112, 128, 160, 192]
    assert abs(count_readings(10_000) - 2 - sum(map(is_due, range(1, 10_001)))) <= 4


def test_a_long_stream_shares_out_its_samples_and_says_so():
    assert [samples_per_task(256, tasks) for tasks in (5, 20, 100, 800)] == [256, 256, 51, 32]
    assert not sample_notes(256, 20)
    assert "51 samples" in sample_notes(256, 100)[0]


def test_readings_are_the_accuracies_of_the_weights_at_that_step(capsys):
    run = tiny.train(ON, {"train.evaluations": 6})
    events = readings(run)
    assert [(e.task, e.step) for e in events[8:16]] == [(2, s) for s in (*range(6, 13), 12)]
    evaluated = {(e.task, e.step): e.accuracy for e in run.history().events(Evaluation)}
    assert len(evaluated) == 18
    assert all(evaluated.get((e.task, e.step), e.accuracy) == e.accuracy for e in events)
    test = Stream(tiny.experiment().data, torch.device("cpu")).test
    batch = test.batch(test.ids(1))
    right = tiny.model_after(run, 1)(batch.x)[:, :4].argmax(1) == batch.y
    assert events[8].accuracy[0] == pytest.approx(100 * right.float().mean().item())
    lowest = [min(a[old] for (task, _), a in evaluated.items() if task > old + 1) for old in (0, 1)]
    assert results(run)[0] == pytest.approx(np.mean(lowest))
    print_run(run)
    assert f"(min-ACC) {np.mean(lowest):.1f}" in capsys.readouterr().out


def test_online_accuracy_scores_a_tasks_own_samples_once_before_they_are_trained_on():
    run = tiny.train(ON, {"method.name": "joint", "train.batch_size": 120})
    train, expected = Stream(tiny.experiment().data, torch.device("cpu")).train, []
    for task in (1, 2, 3):
        batch = train.batch(train.ids(task))
        scores = tiny.model_after(run, task - 1)(batch.x)[:, : 2 * task]
        expected.append(100 * (scores.argmax(1) == batch.y).float().mean().item())
    steps, values = run.history().series("online_accuracy")
    assert (steps.tolist(), values) == ([1, 3, 5], pytest.approx(expected))
    assert results(run)[1] == pytest.approx(np.mean(expected))


@pytest.mark.parametrize(
    "keys",
    [
        tiny.CNN | {"method.name": "icarl", "method.memory": 12},
        {"method.name": "foster", "method.memory": 12},
        {"model.dropout": 0.3, "train.graph": True},
        {"method.name": "simplecil"},
    ],
)
def test_the_probe_changes_nothing_and_outlasts_a_pause(keys, monkeypatch):
    on = ON | {"probe.stability_samples": 8}
    plain, probed, paused = tiny.train(keys), tiny.train(keys, on), tiny.new_run(keys, on)
    for step in (7, 12) if plain.summary()["steps"] else ():
        tiny.train_until(paused, step, monkeypatch)
    train_here(paused)
    assert tiny.weights_hash(probed) == tiny.weights_hash(paused) == tiny.weights_hash(plain)
    assert probed.history().events(Evaluation) == plain.history().events(Evaluation)
    assert readings(paused) == readings(probed)
    assert readings(probed)[-1].samples == [8, 8, 8]
    assert tiny.all_series(paused) == tiny.all_series(probed)
    assert results(paused) == results(probed) != results(plain) == (None, None)


def test_a_fork_has_its_parents_figures_or_none_if_it_switches_the_probe():
    parent = labcore.open_run(tiny.train(ON).id)
    same = parent.fork(2, {"train.snapshots": 0})._folder
    assert (readings(same), results(same)) == (readings(parent._folder), results(parent._folder))
    assert results(parent.fork(2, {"probe.stability": False})._folder) == (None, None)
    late = labcore.open_run(tiny.train().id).fork(1, ON)._folder
    assert results(late) == (None, None)
    assert readings(late) == readings(same)[8:]


def test_a_failing_probe_is_noted_once_and_ends_no_run(monkeypatch):
    def predict(self, x):
        if len(x) not in (20, 40, 60):  # the sizes of the evaluations
            raise RuntimeError("no memory")
        return self.model(x)

    monkeypatch.setattr(ExperienceReplay, "predict", predict)
    run = tiny.train(ON, {"probe.stability_samples": 8})
    assert sum("no memory" in note.text for note in run.history().events(Note)) == 2
    assert results(run) == (None, None)


def test_a_run_diverges_at_the_same_step_with_the_probe():
    runs = [tiny.new_run({"optimizer.lr": 1e30}, keys) for keys in ({}, ON)]
    for run in runs:
        train_here(run)
    assert runs[0].status is runs[1].status is Status.DIVERGED
    assert runs[0].state().message == runs[1].state().message


def test_the_figure_gives_the_numbers_and_warns_of_unequal_readings():
    run = tiny.train(ON)
    figure = build_figure("stability-gap", [run])
    assert f"are {results(run)[0]:.1f}%" in figure.finding
    assert not figure.cautions
    line, events = figure.panels[0].marks[0], readings(run)
    assert line.y.tolist() == [event.accuracy[0] for event in events[7:16]]
    other = tiny.train(ON, {"probe.stability_samples": 8, "train.epochs": 1})
    samples, steps = build_figure("stability-gap", [run, other]).cautions
    assert "samples are 20 for" in samples
    assert "differ in steps" in steps
    with pytest.raises(UserError, match=r"probe\.stability = true"):
        build_figure("stability-gap", [tiny.train()])


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"optimizer.name": "nesterov", "optimizer.weight_decay": 0.1},
        {"optimizer.name": "adamw", "optimizer.weight_decay": 0.1},
        {"step.name": "cflat"},
        {"step.name": "sam", "train.graph": True},
        {"optimizer.name": "adam", "train.graph": True},
        {"method.name": "a-gem"},
        {"method.name": "gpm"},
    ],
)
def test_the_update_norm_is_how_far_the_weights_moved(keys):
    learner = tiny.learner(keys)
    for task in (1, 2):
        learner.begin_task(task)
        (phase,) = learner.method.phases(task)
        learner.enter_phase(phase)
        weights = Weights(learner.method.model.parameters())
        for offset in range(3):
            before = weights.read().double()
            values, _ = learner.step(phase.ids[offset::4], 1, 0.03)
            moved = (weights.read().double() - before).norm().item()
            assert values["update_norm"].item() == pytest.approx(moved, rel=1e-4)
        learner.leave_phase()
        learner.method.end_task()
