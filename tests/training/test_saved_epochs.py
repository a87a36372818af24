import pytest
import tiny
import torch

import labcore
from labcore.comparison.metrics import has_curvature
from labcore.errors import UserError
from labcore.jobs.overview import estimate_bytes
from labcore.jobs.runs import train_here
from labcore.training.estimate import plan

SAVING = {"train.epochs": 3, "train.save_epochs": [1, 2]}


@pytest.fixture
def run():
    return labcore.open_run(tiny.train(SAVING).id)


def same_weights(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


def test_an_epoch_is_measured_as_the_end_of_a_shorter_run(run):
    shorter = labcore.open_run(tiny.train({"train.epochs": 2}).id)
    assert same_weights(run.model(1, epoch=2), shorter.model(1))
    within = run.measure("hessian", task=1, epoch=2, top=1)
    assert within["eigenvalues"] == shorter.measure("hessian", task=1, top=1)["eigenvalues"]
    assert within["eigenvalues"] != run.measure("hessian", task=1, top=1)["eigenvalues"]
    assert within.measured_on.text.startswith("Weights after epoch 2 of task 1;")


def test_saving_epochs_changes_no_weight_even_across_a_pause(run, monkeypatch):
    paused = tiny.new_run(SAVING)
    tiny.train_until(paused, 13, monkeypatch)
    train_here(paused)
    plain = tiny.train({"train.epochs": 3})
    assert run.summary()["weights_sha256"] == plain.state().results.weights_sha256
    assert same_weights(labcore.open_run(paused.id).model(2, epoch=2), run.model(2, epoch=2))


def test_an_epochs_curvature_is_not_the_one_that_runs_are_compared_by(run):
    run.measure("hessian", epoch=1)
    assert not has_curvature(run._folder)


def test_an_epoch_that_was_not_saved_is_refused(run):
    with pytest.raises(UserError, match=r"epoch 3 of task 3\. Choose among 1, 2.*save_epochs"):
        run.measure("surface", epoch=3)


@pytest.mark.filterwarnings("ignore:The data set")
def test_a_fork_and_an_archive_keep_the_epochs(run, tmp_path):
    fork = run.fork(1, {"train.save_epochs": [3]})
    assert [fork._folder.checkpoints.epochs(task) for task in (1, 2)] == [[1, 2], [3]]
    weights = run.model(2, epoch=1)
    labcore.pack([run], tmp_path / "runs.zip")
    run.delete()
    (back,) = labcore.import_runs(tmp_path / "runs.zip")
    assert same_weights(back.model(2, epoch=1), weights)


@pytest.mark.parametrize(
    ("keys", "last", "copies"),
    [
        ({}, 2, 6),
        ({"train.first_epochs": 4}, 4, 4),
        ({"method.name": "foster", "method.compression": 0.5}, 3, 5),
    ],
)
def test_the_epochs_are_planned_through_a_tasks_phases(keys, last, copies):
    with pytest.raises(UserError, match=f"no task goes beyond epoch {last}"):
        tiny.new_run(keys, {"train.save_epochs": [1, last + 1]})
    saving = {"train.save_epochs": [1, last]}
    assert len(tiny.train(keys, saving).checkpoints.names("epoch")) == copies
    plain, chosen = tiny.experiment(keys), tiny.experiment(keys, saving)
    more = estimate_bytes(chosen, plan(chosen)) - estimate_bytes(plain, plan(plain))
    assert more == copies * 4 * plan(plain).parameters
