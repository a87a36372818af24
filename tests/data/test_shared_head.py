from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch

from labcore import registry
from labcore.analysis.measure import make_request, measure
from labcore.config.experiment import DataConfig
from labcore.data.dataset import load_dataset
from labcore.data.preview import preview_tasks
from labcore.data.scenarios import cut, shared_head
from labcore.data.stream import Stream
from labcore.errors import UserError
from labcore.figures.build import build_figure
from labcore.jobs.runs import train_here
from labcore.store.derived.health import _chance_if_no_better
from labcore.ui.views.stream_picture import scatter

SHARED = {"data.scenario": "shared-head"}
METHODS = [e.name for e in registry.declared("method") if e.origin.startswith("labcore.")]


def config(name="digits", **keys):
    return DataConfig(name=name, **{"scenario": "shared-head", **keys})


def stream(**keys):
    return Stream(config(**keys), torch.device("cpu"))


def test_labels_count_from_zero_in_each_task_and_split():
    keys = {"class_order": [7, 2, 0, 9, 4, 1], "tasks": 3, "validation": 0.2}
    shared, by_class = stream(**keys), stream(**keys, scenario="class")
    assert (shared.classes, shared.seen(1), shared.seen(3)) == (2, 2, 2)
    for split in ("train", "test", "validation"):
        for task in (1, 2, 3):
            ours, theirs = (getattr(each, split) for each in (shared, by_class))
            ours, theirs = (each.batch(each.ids(task)) for each in (ours, theirs))
            assert torch.equal(ours.x, theirs.x)
            assert torch.equal(ours.y, theirs.y - 2 * (task - 1))
    assert shared.class_names(1) == shared.class_names(3) == ["7 / 0 / 4", "2 / 9 / 1"]
    previews, _ = preview_tasks(config(**keys), 3)
    assert [each.classes for each in previews] == [["7", "2"], ["0", "9"], ["4", "1"]]


def test_label_noise_stays_on_the_head():
    clean, noisy = stream().train.labels, stream(label_noise=0.25).train.labels
    assert set(noisy) == {0, 1}
    assert np.mean(clean != noisy) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tasks": 3}, "10 classes into tasks of 3 to 4. Set data.tasks to 2 or 5, or leave"),
        ({"tasks": "B4_Inc2"}, "tasks of 2 to 4"),
        ({"tasks": "all"}, "two or more.* tasks of 1. Set"),
        ({"tasks": 2, "class_order": [0, 1, 2, 3, 4]}, "2 to 3. Leave some classes out"),
    ],
)
def test_unequal_tasks_and_single_classes_are_refused(keys, message):
    with pytest.raises(UserError, match=message):
        stream(**keys)


def test_accuracy_and_curvature_are_of_the_small_head():
    run, shared = tiny.train(SHARED), stream(name="tiny", tasks=3)
    batch = shared.test.batch(shared.test.ids(1, 2, 3))
    logits, summary = tiny.final_model(run)(batch.x), run.summary()
    assert logits.shape == (60, 2)
    expected = 100 * (logits.argmax(1) == batch.y).view(3, 20).double().mean(1)
    assert summary["accuracy_matrix"][-1] == pytest.approx(expected.tolist())
    assert summary["class_incremental"] == summary["task_incremental"]
    *_, curvature = measure(run, "hessian", make_request(run, "hessian", {"top": 1}))
    assert curvature.result.eigenvalues[0] > 0


def test_guessing_between_two_rows_is_seen_as_chance():
    run = tiny.train(SHARED, {"optimizer.lr": 1e-9})
    guessing = run.state().results.replace(last_accuracy=50.0)
    assert _chance_if_no_better(guessing, run.manifest.tasks) == 50


def test_the_samples_and_the_decision_map_have_a_colour_for_each_row():
    keys = {"data.name": "spirals", "data.tasks": 2, "train.epochs": 1, "train.batch_size": 2500}
    run, spirals = tiny.train(SHARED, keys), config("spirals", tasks=2)
    mapped, drawn = build_figure("decision-map", [run]), scatter(load_dataset("spirals"), spirals)
    labels = [[mark.label for mark in each.panels[0].marks] for each in (mapped, drawn)]
    assert labels[0] == labels[1]
    assert len(labels[0]) == 5
    assert sum(len(mark.x) for mark in drawn.panels[0].marks) == 1500


@pytest.mark.parametrize("method", METHODS)
def test_a_method_trains_wherever_it_trains_on_other_shared_classes(method):
    keys = {"method.name": method, "train.epochs": 1, "train.snapshots": 0, "data.tasks": 2}
    keys |= tiny.ON_FROZEN_BACKBONES.get(method, {})
    try:
        tiny.new_run(keys, {"data.scenario": "rotated"})
    except UserError:
        with pytest.raises(UserError):
            tiny.new_run(keys, SHARED)
        return
    train_here(run := tiny.new_run(keys, SHARED))
    assert run.status == "finished", run.state().message


def test_other_scenarios_keep_the_fingerprints_that_runs_have_stored():
    assert cut(load_dataset("digits"), config(scenario="class")).fingerprint() == "8ef9c5637b29"


def test_a_plugin_may_not_renumber():
    @registry.register("scenario", "own", label="Own", description="")
    def own(dataset, config):
        made = shared_head(dataset, config)
        return replace(made, tasks=made.tasks[:1])

    with pytest.raises(UserError, match="only for the shared-head"):
        stream(scenario="own")
