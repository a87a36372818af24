import numpy as np
import pytest
import tiny
import torch.nn.functional as F
from made_up_runs import made_up_run
from torch import nn, ones

import labcore
from labcore.errors import UserError
from labcore.figures.build import build_figure
from labcore.figures.description import Boundaries, Strip
from labcore.figures.export.table import to_frame
from labcore.figures.render.geometry import strip_shares
from labcore.figures.render.screen import _drawing

GATED = {"step.name": "cflat++", "probe.enabled": True}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Three tasks of two epochs, of three steps in one run and of two in the other."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLATLAB_HOME", str(tmp_path_factory.mktemp("home")))
        yield [tiny.train(GATED), tiny.train(GATED, {"train.batch_size": 20})]


def marks(figure, quantity):
    return [mark for panel in figure.panels for mark in panel.marks if mark.quantity == quantity]


def test_runs_of_unlike_batches_line_up_along_epochs(runs):
    figure = build_figure("loss", runs, options={"x": "epoch"})
    thirds, halves = marks(figure, "loss")
    np.testing.assert_allclose(thirds.x, np.arange(1, 19) / 3)
    np.testing.assert_allclose(halves.x, np.arange(1, 13) / 2)
    (boundaries,) = figure.panels[0].marks_of(Boundaries)
    assert (boundaries.x, boundaries.names[1]) == ((2, 4), (3, "Task 2"))


def test_chosen_tasks_keep_their_place_and_are_not_joined(runs):
    figure = build_figure("loss", runs[:1], options={"tasks": [3, 1]})
    assert [line.x.tolist() for line in marks(figure, "loss")] == [
        [1, 2, 3, 4, 5, 6],
        [13, 14, 15, 16, 17, 18],
    ]
    one = build_figure("loss", runs[:1], options={"tasks": 2}).panels[0]
    assert one.x.limits == pytest.approx((6, 12), abs=0.1)
    assert one.marks_of(Boundaries)[0].names == ((9, "Task 2"),)


def test_overlaid_tasks_have_a_colour_each_and_runs_a_panel(runs):
    options = {"x": "epoch", "tasks": [1, 3], "overlay": True, "squared": True}
    figure = build_figure("gradient-norm", runs, options=options)
    assert list(figure.legend()) == ["Task 1", "Task 3"]
    for run, panel, length in zip(runs, figure.panels, (6, 4), strict=True):
        first, third = (mark for mark in panel.marks if mark.quantity == "grad_norm_sq")
        assert {mark.run.id for mark in panel.marks} == {run.id} and first.colour != third.colour
        np.testing.assert_allclose(third.x, 2 * np.arange(1, length + 1) / length)
        np.testing.assert_array_equal(third.y, run.history().series("grad_norm_sq")[1][-length:])


@pytest.mark.parametrize(
    "name", ["loss", "gradient-norm", "update-norm", "gate", "curvature", "series"]
)
def test_the_options_move_values_and_change_none(name, runs):
    def values(**options):
        table = to_frame(build_figure(name, runs, options=options)).query("task == 2")
        table = table[~table.quantity.str.contains("mean_of|fired")]
        return table.sort_values(["run_id", "quantity", "step", "value"])[
            ["step", "epoch", "value"]
        ].to_numpy(float)

    usual = values()
    assert len(usual) and set(usual[np.isfinite(usual[:, 0]), 1]) <= {1, 2}
    for options in ({"x": "epoch"}, {"tasks": [2]}, {"x": "epoch", "overlay": True}):
        np.testing.assert_array_equal(values(**options), usual)


def test_the_updates_norm_has_its_own_figure(runs):
    (line,) = marks(build_figure("update-norm", runs[:1]), "update_norm")
    np.testing.assert_array_equal(line.y, runs[0].history().series("update_norm")[1])


def test_the_cursor_veils_only_an_axis_of_steps(runs):
    def veiled(**options):
        return len(_drawing(build_figure("curvature", runs, options=options))["stepPanels"])

    assert [veiled(), veiled(tasks=[2]), veiled(x="epoch"), veiled(overlay=True)] == [2, 2, 0, 0]


def test_a_strip_along_epochs_is_as_wide_as_its_steps(runs):
    (strip,) = build_figure("gate", runs[1:], options={"x": "epoch"}).panels[1].marks_of(Strip)
    np.testing.assert_allclose(strip_shares(strip)[0], np.arange(13) / 2 + 0.25)


def test_accuracy_is_drawn_along_epochs(runs):
    line = marks(build_figure("accuracy", runs[:1], options={"x": "epoch"}), "accuracy")[1]
    assert (line.x.tolist(), line.details["task"]) == ([3, 4, 5, 6], 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "epoch"}, "epochs of Plain are not known in task 1.*set x to step"),
        ({"tasks": [4]}, "no task 4 to draw. Choose tasks from 1 to 3"),
        ({"tasks": [3]}, "no values in task 3"),
        ({"tasks": [0]}, "at least 1"),
    ],
)
def test_what_cannot_be_drawn_says_why(options, message):
    with pytest.raises(UserError, match=message):
        build_figure("loss", [made_up_run(stop_after=20)], options=options)


def test_a_loops_own_epochs_win_over_its_loaders_length():
    model, batches = nn.Linear(2, 1), [(ones(3, 2), ones(3, 1))] * 2
    with labcore.track(model, F.mse_loss, [batches], probe_samples=0) as run:
        for step in range(10):
            (loss := model(ones(2)).sum()).backward()
            run.step(loss, epoch=step // 4)
    table = labcore.figure("loss", run.id, x="epoch").data().query("quantity == 'loss'")
    np.testing.assert_allclose(table.epochs, np.arange(1, 11) / 4)
    assert table.epoch.tolist() == [0] * 4 + [1] * 4 + [2] * 2
