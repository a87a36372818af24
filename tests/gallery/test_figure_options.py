"""The options and figures that the gallery needs of the catalogue."""

from statistics import fmean

import pytest
import tiny

from labcore.errors import UserError
from labcore.figures.build import build_figure
from labcore.figures.export.table import to_frame
from labcore.store.schema.events import Evaluation


def test_forgetting_after_each_task_and_one_task_alone():
    runs = [tiny.train({"method.name": "finetune", "seed": seed}) for seed in (0, 1)]
    matrices = [run.state().results.accuracy_matrix for run in runs]
    options = {"metric": "forgetting", "passes": False}
    table = to_frame(build_figure("compare-curves", runs, options=options))
    assert list(table.tasks) == [2, 3]
    after_two = fmean(matrix[0][0] - matrix[1][0] for matrix in matrices)
    at_end = fmean(run.state().results.forgetting for run in runs)
    assert list(table.value) == pytest.approx([after_two, at_end])
    assert after_two > 0

    table = to_frame(build_figure("compare-curves", runs[:1], options={"task": 2, "passes": False}))
    scores = [fmean(e.accuracy) for e in runs[0].history().events(Evaluation) if e.task == 2]
    assert list(table.percent_of_task) == [50, 100]
    assert list(table.value) == pytest.approx(scores)
    with pytest.raises(UserError, match="no task 4"):
        build_figure("compare-curves", runs, options={"task": 4})
    with pytest.raises(UserError, match="before a second task"):
        build_figure("compare-curves", runs, options=options | {"task": 1})


def test_accuracy_against_cost_and_a_sweep_without_a_winner():
    runs = [tiny.train({"step.name": step, "data.validation": 0.2}) for step in ("plain", "cflat")]
    passes, seconds = build_figure("compare-efficiency", runs).panels
    assert [mark.x[0] for mark in passes.marks] == [12, 48]
    results = [run.state().results for run in runs]
    drawn = [(mark.x[0], mark.y[0]) for mark in seconds.marks]
    assert drawn == [(each.step_seconds, each.last_accuracy) for each in results]

    options = {"metric": "gradient_passes"}
    assert "Winner" in build_figure("sweep", runs, options=options).legend()
    figure = build_figure("sweep", runs, options=options | {"winner": False})
    assert "Winner" not in figure.legend()
    assert "from 12 (SGD) to 48 (C-Flat)" in figure.finding


def test_the_queues_tables_stand_side_by_side():
    runs = [tiny.train({"method.name": "cold", "method.V": V}) for V in (1.0, 100.0)]
    whole, tables = (build_figure("queues", runs, options={"lines": on}) for on in (True, False))
    assert [panel.cell.row for panel in tables.panels] == [0, 0]
    ends = to_frame(whole).query("quantity == 'queue_at_task_end'")
    assert list(to_frame(tables).value) == list(ends.value)
    assert tables.finding.startswith("The longest queue")
