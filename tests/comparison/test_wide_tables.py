"""Tables of long streams, many groups and many metrics, in a terminal and in a report."""

import pytest
from rich.console import Console
from scored_runs import scored_run, seeds

from labcore.comparison.groups import group_runs
from labcore.comparison.tables import comparison_table
from labcore.sharing.report import report_html
from labcore.store.derived.scores import summarise

METRICS = ["last_accuracy", "average_accuracy", "forgetting", "backward_transfer", "step_seconds"]


@pytest.fixture(autouse=True)
def narrow_terminal(monkeypatch):
    monkeypatch.setattr("labcore.cli.output.console", lambda: Console(width=80, markup=False))


def score(after, task):
    return (7 * after + 13 * task) % 1001 / 10


def long_run(tasks):
    run = scored_run()
    matrix = [[score(n, task) for task in range(1, n + 1)] for n in range(1, tasks + 1)]
    own = summarise(matrix, [1] * tasks).to_table()
    run.set_state("finished", results=own | {"class_incremental": own, "task_incremental": own})
    return run


@pytest.mark.parametrize(("tasks", "shown"), [(5, 5), (20, 20), (50, 6), (100, 6)])
def test_the_matrix_has_whole_numbers_under_their_tasks(flatlab, tasks, shown):
    run, cells = long_run(tasks), {}
    printed = flatlab("show", run.id)
    for line in printed.splitlines():
        if line.startswith("Accuracy on task"):
            columns = list(map(int, line.split()[3:]))
        elif line.startswith("after task"):
            after, *row = line.split()[2:]
            cells |= {(int(after), t): float(cell) for t, cell in zip(columns, row, strict=False)}
    assert cells == {place: score(*place) for place in cells}
    assert len(cells) == shown * (shown + 1) // 2
    assert (tasks, tasks) in cells
    assert (f"flatlab export accuracy {run.id}" in printed) == (shown < tasks)


def test_many_groups_and_metrics_keep_every_cell_on_one_line(flatlab):
    runs = [r for n in range(12) for r in seeds(60 + n, 62, keys={"method.memory": 100 * n})]
    printed = flatlab("compare", *(run.id for run in runs), *(f"-m{key}" for key in METRICS))
    groups = group_runs(runs)
    for _, *cells in comparison_table(groups, METRICS, groups[0]).rows:
        assert all(f"  {cell}" in printed for cell in cells)
    assert printed.count("\n12  memory 1100 ") == printed.count("Group") > 1


def test_a_long_name_wraps_and_leaves_ids_and_numbers_whole(flatlab):
    run = scored_run(71.25)
    run.rename("A very long name, " * 4 + "x" * 20)
    lines = flatlab("list", "runs").splitlines()
    assert max(map(len, lines)) <= 80
    assert any(line.startswith(run.id) for line in lines)
    assert {"finished", "71.2", "28.8"} <= {word for line in lines for word in line.split()}


def test_a_report_shows_a_sample_of_a_long_matrix(monkeypatch):
    monkeypatch.setattr("labcore.sharing.report.live_figure_names", lambda runs: [])
    page = report_html([long_run(100)], "Long")
    assert page.count("<th>after task") == 11
    assert "These are 11 of the 100 tasks." in page
    row = page.partition("<th>after task 20<")[2].partition("\n")[0].partition("<tr>")[0]
    assert [float(cell.rpartition(">")[2]) for cell in row.split("<td")] == [
        score(20, task) for task in (1, 10, 20)
    ]
