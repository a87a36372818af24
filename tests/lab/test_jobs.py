"""The queue, worked in this process. The browser test runs real workers."""

import pytest
import tiny

from labcore.analysis.measure import make_request
from labcore.jobs import control
from labcore.jobs.perform import perform
from labcore.jobs.queue import Job, pending_jobs
from labcore.landscape.chain_plane import ChainPlane
from labcore.store.runs import delete_run


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    monkeypatch.setattr(control, "ensure_workers", lambda: None)


def work():
    for job in pending_jobs():
        assert job.attempt(perform)
    assert pending_jobs() == []


def test_a_queued_run_can_be_paused_resumed_twice_or_deleted():
    paused, deleted = control.start([tiny.experiment(), tiny.experiment({"seed": 1})])
    control.pause(paused)
    delete_run(deleted.id)
    work()
    assert (paused.status, paused.summary()["steps"]) == ("paused", 0)
    control.resume(paused)
    control.resume(paused)
    assert len(pending_jobs()) == 1
    work()
    assert tiny.weights_hash(paused) == tiny.weights_hash(tiny.train())


def test_measurements_go_first_and_are_made_once():
    run = tiny.train()
    control.start([tiny.experiment()])
    measurement = control.Measurement(run, "hessian", make_request(run, "hessian", {}))
    measurement.submit()
    measurement.submit()
    assert [job.fields()["kind"] for job in pending_jobs()] == ["hessian", "train"]
    work()
    measurement.submit()
    assert measurement.complete
    assert pending_jobs() == []


def test_a_measurement_that_killed_its_worker_is_not_tried_forever():
    run = tiny.train()
    measurement = control.Measurement(run, "surface", make_request(run, "surface", {}))
    measurement.submit()

    def die(job, fields):
        raise SystemExit

    with pytest.raises(SystemExit):
        measurement.job.attempt(die)
    work()
    assert "stopped unexpectedly" in measurement.job.failure
    assert measurement.record is None


def test_a_cancelled_measurement_stops_within_a_stage_and_is_no_failure(monkeypatch):
    run, passes, outputs = tiny.train(), [], ChainPlane.outputs
    job = Job("surface")
    job.submit(kind="surface", run=run.id, request={"plane": "random", "radius": 1.0})

    def cancelling(self, *point):
        passes.append(point)
        if len(passes) == 10:
            job.remove()
        return outputs(self, *point)

    monkeypatch.setattr(ChainPlane, "outputs", cancelling)
    job.attempt(perform)
    assert (len(passes), job.failure, run.results.latest("surface")) == (10, None, None)
