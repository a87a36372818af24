"""The writer and the models, with no training loop."""

import json
import math
from contextlib import closing

import pytest
from made_up_runs import CONFIG, add_hessian

from labcore.errors import UserError
from labcore.store.checkpoints import Contents, task_name
from labcore.store.runs import create_run, stored_run
from labcore.store.schema.events import Accuracies, Evaluation, Footprint, Note, Unreadable
from labcore.store.schema.run import PlannedTask, Status
from labcore.store.writer import Diverged, RunWriter

MATRIX = [[80.0], [40.0, 100.0]]


def new_writer():
    writer = RunWriter(create_run(CONFIG, "Mine"))
    writer.plan([PlannedTask(classes=["a", "b"], test_size=size, steps=2) for size in (100, 300)])
    writer.run.update_manifest(initial_accuracies=[50.0, 50.0])
    return writer


def write_task(writer):
    task, row = writer.task, MATRIX[writer.task - 1]
    writer.start_task(accuracy_before=55.0)
    writer.log_steps({"loss": [2.0, 1.0], "mine": [7, 8]}, passes=[1, 4], images=[16, 8])
    accuracies = Accuracies(accuracy=row, class_incremental=row, task_incremental=row)
    writer.log_evaluation(accuracies)
    writer.end_task(accuracies, Footprint(parameters=9, stored_bytes=0), {})
    contents = Contents(spec={}, weights_sha256="w", state=writer.state_dict(), tensors=b"")
    writer.save_checkpoint(task_name(task), task, contents)


def finished_run():
    with closing(new_writer()) as writer:
        write_task(writer)
        write_task(writer)
        writer.finish(Status.FINISHED, "w")
    return writer.run


def test_any_loop_can_write_a_run():
    run = finished_run()
    results = run.state().results
    assert (results.last_accuracy, results.average_accuracy, results.forgetting) == (85, 82.5, 40)
    assert (results.forward_transfer, results.gradient_passes, results.gate_rate) == (5, 10, 0.5)
    assert [(e.task, e.step) for e in run.history().events(Evaluation)] == [(1, 2), (2, 4)]
    assert run.history().series("mine")[1].tolist() == [7, 8, 7, 8]
    assert run.checkpoints.tasks() == [1, 2]


def test_a_writer_goes_on_from_a_checkpoint():
    run = finished_run()
    expected, header = run.state().results, run.checkpoints.header(task_name(1))
    with closing(RunWriter(run, header.events_offset)) as writer:
        writer.restore(header.state, task=2)
        write_task(writer)
        writer.finish(Status.FINISHED, "w")
    assert run.state().results == expected
    assert run.history().series("loss")[0].tolist() == [1, 2, 3, 4]


def test_nothing_is_logged_after_the_first_loss_that_is_not_finite():
    with closing(new_writer()) as writer, pytest.raises(Diverged) as raised:
        writer.log_steps({"loss": [1.0, math.inf, 1.0]}, passes=[1, 1, 1], images=[4, 4, 4])
    assert (raised.value.step, writer.totals.images) == (2, 8)
    assert writer.run.history().series("loss")[0].tolist() == [1, 2]


def test_keys_of_a_later_release_survive_every_rewrite():
    run = finished_run()
    key = add_hessian(run).key
    places = {
        "manifest.json": lambda table: table["tasks"][0],
        "label.json": lambda table: table,
        "state.json": lambda table: table["results"]["class_incremental"],
        "checkpoints/task-0001.json": lambda table: table,
        f"analysis/{key}.json": lambda table: table["result"],
    }
    for name, within in places.items():
        table = json.loads((run.path / name).read_text())
        within(table)["later"] = [1, None]
        (run.path / name).write_text(json.dumps(table))
    with run.events_path.open("a") as log:
        log.write('{"type":"later"}\n{"type":"note","text":"a","later":1}\n')

    run = stored_run(run.id)
    run.update_manifest(device="cpu")
    run.rename("Other")
    run.set_state(Status.PAUSED)
    run.checkpoints.thin("task-0001", run.checkpoints.header("task-0001"), b"")
    run.analyses.write(run.analyses.read(key))
    for name, within in places.items():
        assert within(json.loads((run.path / name).read_text()))["later"] == [1, None], name
    assert [note.later for note in run.history().events(Note)] == [1]
    assert run.history().events(Unreadable) == []


def test_damage_is_named_by_its_key():
    run = finished_run()
    state = json.loads((run.path / "state.json").read_text())
    state["results"]["steps"] = "many"
    (run.path / "state.json").write_text(json.dumps(state))
    with pytest.raises(UserError, match=r"state\.json cannot be read \(results\.steps: "):
        run.state()
