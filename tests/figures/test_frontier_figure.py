import numpy as np
import pytest
from made_up_runs import CONFIG, FOOTPRINT

from labcore.errors import UserError
from labcore.figures.build import build_figure, live_figure_names
from labcore.figures.export.files import render
from labcore.store.events import EventWriter
from labcore.store.runs import create_run
from labcore.store.schema.events import TaskEnd
from labcore.store.schema.run import Status


def scores(last_accuracy, forgetting):
    return {
        "last_accuracy": last_accuracy,
        "forgetting": forgetting,
        "backward_transfer": -forgetting,
        "forward_transfer": 0.0,
    }


def run_with(V=1.0, seed=0, name="cold", score=50.0, status=Status.FINISHED, **results):
    """Its mean queue is score / 10, and its forgetting 100 − score."""
    run = create_run(CONFIG | {"seed": seed, "method": {"name": name, "V": V}}, "Run")
    log = EventWriter(run.events_path, 0)
    for task, queues in enumerate([[], [0.3 * score], [0.0, 0.0]], 1):
        log.write(TaskEnd(task=task, step=task, method={"queues": queues}, **FOOTPRINT))
    log.close()
    run.set_state(status, results=scores(score, 100 - score) | results)
    return run


def marks(figure, quantity):
    return [mark for panel in figure.panels for mark in panel.marks if mark.quantity == quantity]


def test_the_frontier_needs_two_finished_runs():
    runs = [run_with(), run_with(10.0, status=Status.PAUSED)]
    assert "frontier" not in live_figure_names(runs)
    with pytest.raises(UserError, match=r"at least 2 finished runs.*cold-frontier"):
        build_figure("frontier", runs)
    assert "frontier" in live_figure_names([*runs, run_with(10.0)])


def test_seeds_are_averaged_and_points_are_in_the_order_of_v():
    runs = [run_with(10.0, score=40.0), run_with(score=70.0), run_with(seed=1, score=80.0)]
    figure = build_figure("frontier", runs)
    (curve,), (queue,) = marks(figure, "last_accuracy"), marks(figure, "mean_queue")
    assert (curve.x.tolist(), curve.y.tolist()) == ([25, 60], [75, 40])
    np.testing.assert_allclose(curve.error, [50**0.5, np.nan])
    np.testing.assert_allclose([queue.x, queue.y], [[1, 10], [7.5, 4]])
    assert figure.panels[0].marks[-1].names == ("V = 1", "V = 10")
    assert render(figure, "png").startswith(b"\x89PNG")


def test_a_repeat_of_a_seed_does_not_count_as_another_seed():
    figure = build_figure("frontier", [run_with(), run_with(score=90.0), run_with(10.0)])
    (curve,) = marks(figure, "last_accuracy")
    assert (curve.y.tolist(), curve.error) == ([50, 50], None)
    assert figure.notes[1] == "Runs left out as repeats of another's settings and seed: 1."


@pytest.mark.parametrize("Vs", [(1.0,), (1.0, 10.0)])
def test_another_difference_makes_another_curve(Vs):
    runs = [run_with(V, name=name) for name in ("cold", "cold-oracle") for V in Vs]
    figure = build_figure("frontier", runs)
    found = {mark.label: len(mark.x) for mark in marks(figure, "mean_queue")}
    assert found == {"COLD": len(Vs), "COLD-ORACLE": len(Vs)}
    assert b"COLD-ORACLE" in render(figure, "csv")


def test_runs_made_for_tuning_show_their_validation_scores():
    held_out = scores(11.0, 22.0)
    figure = build_figure("frontier", [run_with(seed=s, validation=held_out) for s in (0, 1)])
    (curve,) = marks(figure, "last_accuracy")
    assert (curve.x.tolist(), curve.y.tolist()) == ([22], [11])
    assert "validation" in figure.notes[0]
