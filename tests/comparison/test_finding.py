import pytest
from made_up_runs import CONFIG, FOOTPRINT, MEASURED_ON, accuracies, planned_task

from labcore.comparison.finding import finding
from labcore.store.runs import create_run
from labcore.store.schema.events import Accuracies, Footprint, ProbeReading
from labcore.store.schema.run import PlannedTask, Status
from labcore.store.writer import RunWriter


def run_of(name, matrix, tops, converged=True, samples=256, config=CONFIG):
    """Two tasks, of which the second has three times the test samples."""
    run = create_run(config, name)
    writer = RunWriter(run)
    writer.plan([PlannedTask(**planned_task(1, test_size=size)) for size in (100, 300)])
    writer.run.update_manifest(initial_accuracies=[50.0, 50.0])
    for row, top in zip(matrix, tops, strict=True):
        writer.start_task(50.0)
        writer.log_steps({"loss": [0.5]}, [1], [1])
        curvature = {"eigenvalues": [top], "residuals": [0.0], "trace": top, "trace_stderr": 0}
        effort = {"products": 1, "warm_start": False, "converged": converged}
        measured_on = MEASURED_ON | {"samples": samples}
        writer.log_probe(ProbeReading(**curvature, **effort, measured_on=measured_on))
        writer.end_task(Accuracies(**accuracies(row)), Footprint(**FOOTPRINT), {})
    writer.finish(Status.FINISHED if len(matrix) == 2 else Status.PAUSED, None)
    writer.close()
    return run


SHARP = [[90.0], [60.0, 80.0]], [30.0, 45.0]
FLAT = [[94.0], [70.0, 90.0]], [10.0, 18.0]


def test_one_run_has_its_accuracy_forgetting_and_curvature():
    assert finding([run_of("A", *SHARP)]) == (
        "After task 2, A is 75.0% accurate and has lost 30.0 points on an old task, with λmax 45."
    )


def test_runs_are_compared_after_the_last_task_that_all_have_learnt():
    sharp = run_of("A", *SHARP)
    assert finding([sharp, run_of("B", *FLAT)]) == (
        "After task 2, B is flattest (λmax 18, against 45 for A), "
        "and accuracy runs from 75.0% (A) to 85.0% (B)."
    )
    assert finding([sharp, run_of("C", [[94.0]], [10.0])]) == (
        "After task 1, C is flattest (λmax 10, against 30 for A), "
        "and accuracy runs from 90.0% (A) to 94.0% (C)."
    )


@pytest.mark.parametrize("unlike", [{"converged": False}, {"samples": 32}])
def test_eigenvalues_that_do_not_compare_are_left_out(unlike):
    said = finding([run_of("A", *SHARP), run_of("B", *FLAT, **unlike)])
    assert said == "After task 2, accuracy runs from 75.0% (A) to 85.0% (B)."


def test_a_wrecked_run_is_not_praised_for_being_flat():
    wrecked = run_of("Wrecked", [[50.0], [25.0, 25.0]], [0.1, 0.1])
    assert wrecked.warnings()
    said = finding([run_of("A", *SHARP), wrecked])
    assert said.startswith("After task 2 (1 of 2 runs count), A is 75.0% accurate")
    assert finding([wrecked]).startswith("Training went wrong.")


def test_runs_on_other_data_are_not_compared():
    other = CONFIG | {"data": CONFIG["data"] | {"name": "other"}}
    assert "do not compare" in finding([run_of("A", *SHARP), run_of("B", *FLAT, config=other)])
