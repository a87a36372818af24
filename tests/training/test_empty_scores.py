"""A score that any network would get is not shown as a result."""

import json

import pytest
import tiny

from labcore.figures.build import build_figure
from labcore.figures.export.files import render
from labcore.store.derived.health import Advice, Vitals, find_warnings
from labcore.store.derived.scores import summarise
from labcore.store.schema.run import Results

SHORT = {"train.epochs": 1, "train.evaluations": 1, "method.name": "finetune"}


@pytest.mark.parametrize("tasks", ["all", 4])  # the second has tasks of one class and of two
def test_a_task_of_one_class_leaves_no_score_that_tells_the_task(tasks, flatlab):
    run = tiny.train(SHORT, {"data.tasks": tasks, "data.validation": 0.2})
    summary, shown = run.summary(), flatlab("show", run.id)
    for split in (summary, summary["validation"]):
        assert not any(split["task_incremental"].values())
        assert split["class_incremental"]["last_accuracy"] == split["last_accuracy"]
    assert summary["forward_transfer"] is None
    assert "one class" in shown
    assert ("after task 1, which" in " ".join(shown.split())) == (tasks == "all")
    assert "Task-incremental" not in shown
    assert b"task_incremental" not in render(build_figure("accuracy", [run]), "csv")


def test_they_are_also_left_out_of_a_run_that_stored_them():
    run = tiny.train(SHORT, {"data.tasks": "all"})
    state = run.state().to_table()
    state["results"] |= {"task_incremental": state["results"]["class_incremental"]}
    state["results"] |= {"forward_transfer": 0.0, "matrix_rows": 0}
    (run.path / "state.json").write_text(json.dumps(state))
    results = run.state().results
    assert (results.task_incremental.last_accuracy, results.forward_transfer) == (None, None)


def test_one_task_has_no_forgetting_or_transfer(flatlab):
    run = tiny.train(SHORT, {"data.tasks": 1, "probe.stability": True})
    keys = ("forgetting", "backward_transfer", "forward_transfer", "min_accuracy")
    assert [run.summary()[key] for key in keys] == [None] * 4
    assert "incremental" not in flatlab("show", run.id)


def test_chance_among_blurred_tasks_counts_the_classes_to_come(monkeypatch):
    run = tiny.new_run(SHORT, {"data.scenario": "blurry", "optimizer.lr": 1e-30})
    tiny.train_until(run, 4, monkeypatch)
    results, tasks = run.state().results, run.manifest.tasks
    assert len(results.accuracy_matrix) == 1

    def warnings_at(accuracy):
        scores = summarise([[accuracy]], [20])
        at = Results(**dict(scores), class_incremental=scores, task_incremental=scores)
        return find_warnings(at, tasks, Vitals(), Advice())

    assert warnings_at(50.0) == []
    assert "guessing scores 16.7%" in warnings_at(15.0)[0]
