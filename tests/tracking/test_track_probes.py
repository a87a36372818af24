"""A tracked run's stability gap, update norm, online accuracy and saved epochs."""

import copy

import pytest
import torch
import torch.nn.functional as F
from own_loop import joined, loaders, network, tracked, train
from torch import nn
from torch.nn.utils import parameters_to_vector

import labcore
from labcore.errors import UserError
from labcore.figures.build import build_figure
from labcore.store.runs import run_ids, stored_run
from labcore.store.schema.events import Stability

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ALL = {"stability": True, "update_norm": True, "save_epochs": [1, 2], "probe_samples": 0}


def flat(model):
    return parameters_to_vector(model.parameters()).detach()


@pytest.mark.parametrize("logs_first", [True, False])
def test_each_figure_belongs_to_the_weights_of_its_step(logs_first):
    model, tasks, test = network(), loaders(), loaders(seed=1)
    optimizer, models = torch.optim.Adam(model.parameters(), 0.1), [copy.deepcopy(model)]
    with labcore.track(model, F.cross_entropy, tasks, test, **ALL) as run:
        for task, loader in enumerate(tasks):
            for x, y in [*loader, *loader]:
                optimizer.zero_grad()
                (loss := F.cross_entropy(model(x), y)).backward()
                if logs_first:
                    run.step(loss, online_accuracy=40 + 30 * task)
                optimizer.step()
                model[0].weight.data.clamp_(-0.4, 0.4)
                if not logs_first:
                    run.step(loss, online_accuracy=40 + 30 * task)
                models.append(copy.deepcopy(model))
            run.end_task()

    def accuracy(step, task):
        x, y = joined([test[task]])
        return 100 * (models[step](x).argmax(1) == y).sum().item() / len(y)

    events = stored_run(run.id).history().events(Stability)
    assert [event.step for event in events] == [*range(7), 6, *range(6, 13), 12]
    for event in events:
        assert event.accuracy == [accuracy(event.step, task) for task in range(event.task)]
    assert run.summary()["min_accuracy"] == min(accuracy(step, 0) for step in range(7, 13))
    assert run.summary()["online_accuracy"] == 55
    moves = [(flat(models[n + 1]) - flat(models[n])).norm().item() for n in range(12)]
    assert run.history().update_norm.tolist() == pytest.approx(moves, rel=1e-5)
    for task, epoch, step in [(1, 1, 3), (1, 2, 6), (2, 1, 9), (2, 2, 12)]:
        assert torch.equal(flat(run.model(task, epoch=epoch)), flat(models[step]))
    assert "largest output" in build_figure("stability-gap", [stored_run(run.id)]).notes[0]


def test_they_leave_the_training_as_it_was():
    states = []
    for follow in (train, lambda model, tasks: tracked(model, tasks, **ALL)):
        model = network(nn.ReLU, nn.BatchNorm1d(5), nn.Dropout(0.3))
        follow(model, loaders(shuffle=True))
        states.append(model.state_dict().values())
    assert all(map(torch.equal, *states))


def test_a_model_without_classes_gets_a_warning_and_no_gap():
    tasks = [[(torch.randn(8, 4), torch.randn(8, 4))]] * 2
    with pytest.warns(UserWarning, match="a score for each class"):
        run = tracked(tasks=tasks, test=tasks, loss_fn=F.mse_loss, **ALL)
    assert (run.status, run.summary()["min_accuracy"]) == ("finished", None)


class Endless:
    def __iter__(self):
        return iter(loaders()[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stability": True}, "Give test"),
        ({"stability_samples": 0}, "stability_samples"),
        ({"save_epochs": 2}, "list of epochs"),
        ({"save_epochs": [0]}, "save_epochs"),
        ({"save_epochs": [1], "tasks": [Endless()]}, "task 1 has none"),
    ],
)
def test_what_cannot_be_recorded_is_refused_before_a_run_exists(options, message):
    with pytest.raises(UserError, match=message):
        labcore.track(network(), F.cross_entropy, **{"tasks": loaders()} | options)
    assert not run_ids()
