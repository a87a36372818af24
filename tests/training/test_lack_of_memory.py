"""A measurement that fails costs only itself, and a lack of memory is named wherever it occurs."""

import errno

import pytest
import tiny
import torch
from torch import nn

import labcore
from labcore.jobs.runs import train_here
from labcore.landscape.problem.snapshot import Snapshot
from labcore.methods.base import Method
from labcore.models.network import Network
from labcore.out_of_memory import is_out_of_memory
from labcore.store.derived.health import failed_to_learn
from labcore.store.runs import stored_run
from labcore.store.schema.events import Probe
from labcore.training.parts import safeguards
from labcore.training.probes import Prober

PROBED = {"probe.enabled": True, "probe.stability": True}
CPU = "[enforce fail at alloc_cpu.cpp:127] err == 0. DefaultCPUAllocator: can't allocate memory"


def raising(kind=RuntimeError, text=CPU):
    def fail(*_, **__):
        raise kind(text)

    return fail


def test_the_real_allocators_errors_are_recognised():
    for allocate in (lambda: torch.empty(2**60, dtype=torch.uint8), lambda: bytearray(2**60)):
        with pytest.raises((RuntimeError, MemoryError)) as caught:
            allocate()
        assert is_out_of_memory(caught.value)
    assert is_out_of_memory(OSError(errno.ENOMEM, "mmap"))
    assert is_out_of_memory(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"))
    assert not is_out_of_memory(RuntimeError("CUDA error: an illegal memory access"))


@pytest.mark.parametrize(
    ("target", "failure", "words"),
    [
        ("probes.quick_curvature", raising(), "no curvature: The device ran out of memory even"),
        ("probes.quick_curvature", raising(IndexError, "odd"), "no curvature: odd"),
        ("loop.score_stability", raising(MemoryError, ""), "deeper: The device ran out of memory"),
        ("loop.PathRecorder.record", raising(), "snapshots: The device ran out of memory"),
    ],
)
def test_a_failed_measurement_leaves_a_warning_and_the_same_weights(
    target, failure, words, monkeypatch
):
    plain, run = tiny.train(), tiny.new_run(PROBED)
    with monkeypatch.context() as patch:
        patch.setattr(f"labcore.training.{target}", failure)
        tiny.train_until(run, 8, monkeypatch)
    train_here(run)  # the warning outlasts a pause
    assert run.status == "finished" and tiny.weights_hash(run) == tiny.weights_hash(plain)
    (warning,) = set(run.warnings()) - set(plain.warnings())
    assert words in warning and "batch_size" not in warning and not failed_to_learn([warning])


def test_a_probe_that_kills_its_process_costs_no_step_and_is_given_up(monkeypatch):
    def killed(*_):
        raise SystemExit

    plain, run = tiny.train(), tiny.new_run(PROBED)
    monkeypatch.setattr(Prober, "measure", killed)
    monkeypatch.setattr(safeguards, "HEAVY_BYTES", 0)
    monkeypatch.setattr(safeguards, "remove", lambda _: None)  # a killed process tidies nothing
    for _ in range(2):
        with pytest.raises(SystemExit):
            train_here(run)
        assert run.checkpoints.header(run.checkpoints.newest_first()[0]).step == 6
    train_here(run)
    assert run.status == "finished" and tiny.weights_hash(run) == tiny.weights_hash(plain)
    assert "died 2 times during a probe" in run.warnings()[-1]


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("runner.open_stream", "while loading the data"),
        ("learner.new_network", "while building the model"),
        ("loop.serialize", "while saving a checkpoint"),
        ("loop.footprint", "smaller model"),
    ],
)
def test_a_run_says_what_did_not_fit_and_resumes(target, words, monkeypatch):
    run = tiny.new_run()
    with monkeypatch.context() as patch:
        patch.setattr(f"labcore.training.{target}", raising(MemoryError, ""))
        train_here(run)
    message = run.state().message
    assert run.status == "failed" and "out of memory" in message
    assert words in message and "batch_size" not in message
    train_here(run)
    assert run.status == "finished"


def test_evaluation_halves_its_batches_unless_predictions_depend_on_them(monkeypatch):
    plain, forward = tiny.train(), Network.forward

    def limited(self, x):
        return (forward if self.training or len(x) <= 5 else raising())(self, x)

    monkeypatch.setattr(Network, "forward", limited)
    results = tiny.train().state().results
    assert results.accuracy_matrix == plain.state().results.accuracy_matrix
    assert results.weights_sha256 == tiny.weights_hash(plain)

    monkeypatch.setattr(Method, "tested_by_task", True)
    train_here(run := tiny.new_run())
    assert "out of memory while evaluating" in run.state().message


def test_python_refuses_clearly(monkeypatch):
    run = labcore.open_run(tiny.train().id)
    monkeypatch.setattr("labcore.models.serialization.build", raising())
    monkeypatch.setattr("labcore.landscape.problem.snapshot._private_copy", raising())
    monkeypatch.setattr("labcore.training.estimate.cut", raising(MemoryError, ""))
    for call in (
        run.model,
        lambda: run.measure("hessian"),
        lambda: labcore.Hessian(nn.Linear(2, 2), nn.MSELoss(), [(torch.ones(1, 2),) * 2]),
        lambda: labcore.train(tiny.BASE),
    ):
        with pytest.raises(labcore.UserError, match="ran out of memory while"):
            call()


@pytest.mark.filterwarnings("ignore:A step has no gradient")
def test_a_tracked_runs_own_batches_are_halved(monkeypatch):
    torch.manual_seed(0)
    problem = nn.Linear(3, 2), nn.CrossEntropyLoss()
    batches, outputs = [(torch.randn(16, 3), torch.arange(16) % 2)], Snapshot.outputs
    expected = labcore.Hessian(*problem, batches).top(k=1).values.item()

    def limited(self, batch, *call):
        return (outputs if batch.size <= 8 else raising())(self, batch, *call)

    monkeypatch.setattr(Snapshot, "outputs", limited)
    with pytest.warns(RuntimeWarning, match="halved to 8"):
        with labcore.track(*problem, tasks=[batches]) as tracker:
            tracker.step(1.0)
            tracker.end_task()
        result = labcore.open_run(tracker.id, model=problem[0], loss_fn=problem[1]).measure(
            "hessian"
        )
    (probe,) = stored_run(tracker.id).history().events(Probe)
    assert [probe.eigenvalues[0], result["eigenvalues"][0]] == pytest.approx([expected] * 2, 1e-3)
