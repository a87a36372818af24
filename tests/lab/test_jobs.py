"""The queue, worked in this process. The browser test runs real workers."""

import json

import pytest
import tiny

import labcore
from labcore.analysis.measure import make_request
from labcore.comparison.metrics import has_curvature
from labcore.jobs import control
from labcore.jobs.queue import AnalysisJob, Job, command_owner, pending_jobs, process_owner
from labcore.jobs.worker import Worker
from labcore.landscape.fast_relu.evaluator import ChainPlane
from labcore.store import locks
from labcore.store.runs import delete_run, run_summaries
from labcore.store.schema.run import Status


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    monkeypatch.setattr(control, "ensure_workers", lambda: None)


def test_a_queued_run_can_be_paused_resumed_twice_or_deleted():
    paused, deleted = control.start([tiny.experiment(), tiny.experiment({"seed": 1})])
    control.pause(paused)
    delete_run(deleted.id)
    tiny.work()
    assert (paused.status, paused.summary()["steps"]) == (Status.PAUSED, 0)
    control.resume(paused)
    control.resume(paused)
    assert len(pending_jobs()) == 1
    tiny.work()
    assert tiny.weights_hash(paused) == tiny.weights_hash(tiny.train())


def test_analyses_go_first_and_are_made_once():
    run = tiny.train()
    control.start([tiny.experiment()])
    analysis = control.RunAnalysis(run, "hessian", make_request(run, "hessian", {}))
    analysis.submit()
    analysis.submit()
    assert [job.read().kind for job in pending_jobs()] == ["hessian", "train"]
    tiny.work()
    analysis.submit()
    assert analysis.complete
    assert pending_jobs() == []


def test_an_analysis_that_killed_its_worker_is_not_tried_forever():
    run = tiny.train()
    analysis = control.RunAnalysis(run, "surface", make_request(run, "surface", {}))
    analysis.submit()

    def die(job, record):
        raise SystemExit

    with pytest.raises(SystemExit):
        analysis.job.attempt(die)
    tiny.work()
    assert "stopped unexpectedly" in analysis.job.failure
    assert analysis.record is None


def test_a_cancelled_analysis_stops_within_a_stage_and_is_no_failure(monkeypatch):
    run, passes, outputs = tiny.train(), [], ChainPlane.outputs
    job = Job("surface")
    job.submit(AnalysisJob(kind="surface", run=run.id, request={"plane": "random", "radius": 1.0}))

    def cancelling(self, *point):
        passes.append(point)
        if len(passes) == 10:
            job.remove()
        return outputs(self, *point)

    monkeypatch.setattr(ChainPlane, "outputs", cancelling)
    job.attempt(Worker(process_owner()).perform)
    assert (len(passes), job.failure, run.analyses.latest("surface")) == (10, None, None)


def test_the_job_files_of_the_first_release_are_performed(private_store):
    trained, run = tiny.train(), tiny.new_run()
    run.set_state(Status.QUEUED)  # with no owner
    (private_store / "jobs").mkdir()
    for name, fields in {
        f"train-{run.id}-0a1b2c": {
            "kind": "train",
            "run": run.id,
            "sweep": True,
            "curvature": True,
        },
        f"{trained.id}-hessian-0": {"kind": "hessian", "run": trained.id, "request": {"top": 1}},
    }.items():
        (private_store / "jobs" / f"{name}.json").write_text(
            json.dumps(fields | {"submitted": 1.5})
        )
    assert (run.status, len(pending_jobs())) == (Status.QUEUED, 2)
    tiny.work()
    assert tiny.weights_hash(run) == tiny.weights_hash(trained) and has_curvature(run)
    assert len(trained.analyses.latest("hessian").result.eigenvalues) == 1


def test_a_dead_owners_analysis_can_be_asked_for_again_and_its_files_go(monkeypatch):
    monkeypatch.setattr("labcore.store.run.OWNER_CHECK_SECONDS", 1e-6)
    run = tiny.train()
    analysis = control.RunAnalysis(run, "hessian", make_request(run, "hessian", {"top": 1}))
    with command_owner() as owner:
        record = AnalysisJob(kind="hessian", run=run.id, request={}, owner=owner.id)
        for job in (analysis.job, forgotten := Job("forgotten")):
            job.submit(record)
        assert len(pending_jobs()) == 2
    assert pending_jobs() == [] and not analysis.job.pending
    analysis.submit()
    monkeypatch.setattr("labcore.jobs.queue.FORGET_AFTER_SECONDS", -1)
    with command_owner():
        assert forgotten.removed and not owner.folder.exists()
    tiny.work()
    assert analysis.complete


def test_the_lab_carries_on_after_its_store_was_moved_away(private_store, tmp_path):
    control.start([tiny.experiment()])
    private_store.rename(tmp_path / "archive")
    (run,) = control.start([tiny.experiment()])
    assert locks.is_held(process_owner().lock) and run.status is Status.QUEUED
    tiny.work()
    assert run.status is Status.FINISHED


def test_a_run_that_python_gave_up_before_its_first_step_does_not_stay_queued(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("labcore.training.runner.open_stream", interrupt)
    with pytest.raises(KeyboardInterrupt):
        labcore.train(tiny.BASE)
    assert [run["status"] for run in run_summaries()] == ["interrupted"]
