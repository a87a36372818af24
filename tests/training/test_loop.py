import numpy as np
import pytest
import tiny
import torch
from torch.nn import functional as F

import labcore
from labcore.errors import UserError
from labcore.jobs.runs import train_here
from labcore.methods.base import Method
from labcore.methods.finetune import FineTune
from labcore.store.schema.events import Note, Probe
from labcore.training import loop
from labcore.training.learner import Learner


def test_probes_and_evaluations_never_change_a_run():
    settings = {**tiny.CNN, "step.name": "cflat++", "data.augment": True}
    quiet = tiny.train(settings, {"train.evaluations": 1})
    probed = tiny.train(settings, {"probe.enabled": True, "probe.per_task": 2})
    assert [event.step for event in probed.history().events(Probe)] == [3, 6, 9, 12, 15, 18]
    assert quiet.history().events(Probe) == []
    assert tiny.weights_hash(probed) == tiny.weights_hash(quiet)


def test_the_seed_alone_decides_and_the_callers_state_is_untouched():
    first = tiny.train()
    torch.manual_seed(123)
    state = torch.get_rng_state()
    with torch.no_grad():
        second = tiny.train({"train.threads": 1})
    assert torch.equal(torch.get_rng_state(), state)
    assert tiny.weights_hash(first) == tiny.weights_hash(second)
    assert tiny.weights_hash(first) != tiny.weights_hash(tiny.train({"seed": 1}))


def test_gate_extremes_in_the_loop_are_plain_and_cflat_bit_for_bit():
    gate = {**tiny.CNN, "step.name": "cflat++", "step.eta0": 0.0, "data.augment": True}
    shut, opened = tiny.train(gate, {"step.A": 1e30}), tiny.train(gate, {"step.A": 0.0})
    plain, cflat = (
        tiny.train(tiny.CNN, {"step.name": name, "data.augment": True})
        for name in ("plain", "cflat")
    )
    assert tiny.weights_hash(shut) == tiny.weights_hash(plain)
    assert tiny.weights_hash(opened) == tiny.weights_hash(cflat) != tiny.weights_hash(plain)


def test_gate_restarts_with_each_task_and_passes_add_up():
    run = tiny.train({"step.name": "cflat++", "step.A": 4.0})
    history, summary = run.history(), run.summary()
    threshold, fired, norm = (history.series(n)[1] for n in ("threshold", "fired", "grad_norm_sq"))
    np.testing.assert_allclose(threshold[::6], 4 / (1 + np.exp(0.79)), rtol=1e-6)
    assert fired.tolist() == (norm >= threshold).tolist()
    assert 0 < fired.sum() < 18
    assert summary["gate_rate"] == fired.mean()
    assert summary["gradient_passes"] == 18 + 3 * fired.sum()


@pytest.mark.parametrize("scenario", ["class", "task"])
def test_accuracies_match_a_count_made_from_the_raw_data(scenario):
    run = labcore.open_run(
        tiny.train({"data.scenario": scenario, "data.class_order": "natural"}).id
    )
    data = tiny.tiny()
    pixels = data.train.x / 255
    x = torch.tensor((data.test.x / 255 - pixels.mean()) / pixels.std(), dtype=torch.float32)
    for after in (1, 2, 3):
        logits = run.model(after)(x).detach().numpy()
        for task in range(after):
            mine = data.test.y // 2 == task
            among_seen = logits[mine, : 2 * after].argmax(1)
            among_own = 2 * task + logits[mine, 2 * task : 2 * task + 2].argmax(1)
            for kind, guesses in (("class", among_seen), ("task", among_own)):
                reported = getattr(run, f"{kind}_incremental")["accuracy_matrix"][after - 1][task]
                assert reported == pytest.approx(100 * (guesses == data.test.y[mine]).mean())
    assert run.accuracy_matrix == getattr(run, f"{scenario}_incremental")["accuracy_matrix"]


@pytest.mark.parametrize(
    ("settings", "columns"),
    [({}, (0, 4)), ({"data.scenario": "task"}, (2, 4)), ({"method.logits": "all"}, (0, 6))],
)
def test_loss_covers_the_logits_that_the_protocol_says(settings, columns):
    learner = tiny.learner({"method.name": "finetune"}, settings)
    learner.begin_task(2)
    method = learner.method
    ids = method.stream.train.ids(2)
    batch = method.batch(ids)
    expected = F.cross_entropy(method.model(batch.x)[:, slice(*columns)], batch.y - columns[0])
    assert method.prepare(ids)().item() == pytest.approx(expected.item())


def test_a_constraint_binds_the_actual_move_even_under_adam_and_decay(monkeypatch):
    moves = []
    monkeypatch.setattr(
        FineTune, "constrain", lambda self, move: move * (torch.arange(len(move)) >= 100)
    )
    monkeypatch.setattr(FineTune, "after_update", lambda self, gradient, move: moves.append(move))
    settings = {"method.name": "finetune", "optimizer.name": "adamw", "optimizer.weight_decay": 0.1}
    run = tiny.train(settings)
    start, end = (
        torch.nn.utils.parameters_to_vector(model.parameters())
        for model in (tiny.learner(settings).method.model, labcore.open_run(run.id).model())
    )
    assert torch.equal(start[:100], end[:100])
    torch.testing.assert_close(end - start, sum(moves))
    assert sum(moves).abs().max() > 1e-3


def test_a_transformed_gradient_is_what_the_optimizer_gets(monkeypatch):
    halved_rate = tiny.train({"optimizer.lr": 0.125})
    monkeypatch.setattr(Method, "transform_gradient", lambda self, gradient: gradient / 2)
    assert tiny.weights_hash(tiny.train({"optimizer.lr": 0.25})) == tiny.weights_hash(halved_rate)


@pytest.mark.parametrize("step", ["plain", "cflat++"])
def test_a_nan_loss_ends_the_run_as_diverged_with_its_history(step):
    run = tiny.new_run({"optimizer.lr": 1e12, "step.name": step, "probe.enabled": True})
    train_here(run)
    summary, (steps, losses) = run.summary(), run.history().series("loss")
    assert summary["status"] == "diverged"
    assert "lower learning rate" in summary["message"]
    assert steps.tolist() == list(range(1, summary["steps"] + 1))
    assert len(losses) > 1
    assert np.isfinite(losses[:-1]).all()
    with pytest.raises(UserError, match="diverged"):
        train_here(run)


def crash_at(run, step, monkeypatch, error):
    calls, take_step = [], Learner.step

    def crashing(self, *arguments):
        calls.append(None)
        if len(calls) == step:
            raise error
        return take_step(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", crashing)
        train_here(run)


def test_an_interrupted_run_resumes_with_no_step_missing_or_doubled(monkeypatch):
    straight, run = tiny.train(), tiny.new_run()
    with pytest.raises(KeyboardInterrupt):
        crash_at(run, 11, monkeypatch, KeyboardInterrupt)
    assert run.status == "interrupted"
    assert len(run.history().series("loss")[0]) > 6  # beyond the checkpoint
    train_here(run)
    assert tiny.weights_hash(run) == tiny.weights_hash(straight)
    assert tiny.all_series(run) == tiny.all_series(straight)


def test_a_failed_run_says_why_and_resumes_past_a_damaged_checkpoint(monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    straight, run = (make({"optimizer.momentum": 0.9}) for make in (tiny.train, tiny.new_run))
    crash_at(run, 11, monkeypatch, RuntimeError("out of luck"))
    assert run.status == "failed"
    assert "out of luck" in run.summary()["message"]
    assert run.checkpoints.names("step") == ["step-0000000009", "step-0000000010"]
    (run.path / "checkpoints" / "step-0000000010.safetensors").write_bytes(b"torn")
    train_here(run)
    assert tiny.weights_hash(run) == tiny.weights_hash(straight)
    assert "damaged" in run.history().events(Note)[0].text
    assert run.checkpoints.names("step") == []


def test_changed_data_is_refused_and_the_run_stays_paused(monkeypatch):
    run = tiny.new_run()
    tiny.train_until(run, 4, monkeypatch)
    run.update_manifest(data_fingerprint="another")
    with pytest.raises(UserError, match="has changed"):
        train_here(run)
    assert run.status == "paused"
