import numpy as np
import pytest
import tiny
import torch

from labcore.errors import UserError
from labcore.figures.build import build_figure
from labcore.jobs.runs import train_here
from labcore.methods.base import Method, Phase

QUICK = {"train.snapshots": 0, "train.evaluations": 1}
COSINE = {"optimizer.schedule": "cosine"}


def step(name, **keys):
    return QUICK | {"step.name": name} | {f"step.{key}": value for key, value in keys.items()}


def series(run, name):
    return run.history().series(name)[1]


@pytest.mark.parametrize("placement", ["first", "last", "spread"])
@pytest.mark.parametrize(("share", "same"), [(0.0, "plain"), (1.0, "cflat")])
def test_hybrid_at_its_ends(share, same, placement):
    hybrid = tiny.train(step("hybrid", share=share, placement=placement))
    assert tiny.weights_hash(hybrid) == tiny.weights_hash(tiny.train(step(same)))


@pytest.mark.parametrize(("curvature", "extra"), [("finite-difference", 3), ("exact", 5)])
def test_hybrid_counts(curvature, extra):
    run = tiny.train(step("hybrid", share=0.34, curvature=curvature))
    assert series(run, "fired").tolist() == [0, 0, 0, 0, 1, 1] * 3
    assert run.summary()["gate_rate"] == 6 / 18
    assert run.summary()["gradient_passes"] == 18 + 6 * extra


@pytest.mark.parametrize(
    "chosen",
    [step("sam"), step("gam"), step("cflat++", A=0.0, eta0=0.0), step("hybrid", share=1.0)],
)
def test_tasks_before_from_task_are_plain(chosen):
    late, plain = tiny.train(chosen, {"step.from_task": 2}), tiny.train(step("plain"))
    for name, same in (("task-0001", True), ("task-0002", False)):
        ours, theirs = (run.checkpoints.header(name).weights_sha256 for run in (late, plain))
        assert (ours == theirs) == same
    assert late.summary()["gate_rate"] == 12 / 18


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("cosine", 1 + np.cos(np.pi * np.arange(6) / 6)), ("milestones", [100, 100, 100, 10, 1, 1])],
)
def test_the_radius_follows_the_rate_from_end_to_end_of_each_task(schedule, rates):
    run = tiny.train(step("sam", rho=0.2, rho_min=0.05), {"optimizer.schedule": schedule})
    expected = np.interp(rates, [min(rates), max(rates)], [0.05, 0.2])
    np.testing.assert_allclose(series(run, "rho"), np.tile(expected, 3), rtol=1e-6)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"step.rho_min": 0.01}, "never changes"),
        (
            {"step.rho_min": 0.0, "optimizer.schedule": "milestones", "optimizer.milestones": [80]},
            "never changes",
        ),
        ({"step.rho_min": 0.5, **COSINE}, "at most step.rho"),
        ({"step.from_task": 4}, "the last task is 3"),
    ],
)
def test_settings_without_a_meaning_are_refused_before_the_run(keys, message):
    with pytest.raises(UserError, match=message):
        tiny.new_run(step("cflat"), keys)


def assert_resumes(monkeypatch, stops, *chosen):
    straight, paused = tiny.train(*chosen), tiny.new_run(*chosen)
    for stop in stops:
        tiny.train_until(paused, stop, monkeypatch)
    train_here(paused)
    assert tiny.weights_hash(paused) == tiny.weights_hash(straight)
    assert tiny.all_series(paused) == tiny.all_series(straight)
    assert paused.summary()["gradient_passes"] == straight.summary()["gradient_passes"]


@pytest.mark.parametrize(
    "chosen",
    [
        step("gam", rho_min=0.01),
        step("sam", adaptive=True, from_task=2),
        step("hybrid", share=0.5, placement="spread", curvature="exact"),
        step("cflat++", squared=False, eta0=0.8, from_task=2),
        step("looksam", interval=3),
        step("gradvac", beta=0.3) | {"method.name": "dark-replay"},
    ],
)
def test_resuming_is_exact(chosen, monkeypatch):
    assert_resumes(monkeypatch, (2, 6, 10), tiny.CNN, COSINE, chosen)


def test_hybrid_resumes_exactly_in_a_task_that_outlasts_its_plan(monkeypatch):
    def phases(self, task):
        ids = self.stream.train.ids(task)
        return [Phase(ids, 1, f"first {task}"), Phase(ids, 3 if str(task) in self.phase else 1)]

    monkeypatch.setattr(Method, "phases", phases)
    assert_resumes(monkeypatch, (2,), step("hybrid", share=0.5, placement="first"))


@pytest.mark.parametrize(
    "model", [tiny.CNN, {"model.name": "vit", "model.width": 8, "model.depth": 1}]
)
def test_the_exact_form_moves_buffers_and_generators_as_one_plain_step(model):
    def after_a_step(chosen):
        learner = tiny.learner(model, chosen)
        learner.begin_task(1)
        (phase,) = learner.method.phases(1)
        learner.enter_phase(phase)
        torch.manual_seed(0)
        learner.step(phase.ids, 1, 0.1)
        assert learner.is_finite()
        network = learner.method.model
        return [*network.buffers(), torch.get_rng_state()], next(network.parameters())

    exact, plain = after_a_step(step("cflat", curvature="exact")), after_a_step(step("plain"))
    assert all(map(torch.equal, exact[0], plain[0]))
    assert not torch.equal(exact[1], plain[1])


def drawn(run):
    panels = build_figure("gate", [run]).panels
    return {getattr(mark, "quantity", ""): mark for panel in panels for mark in panel.marks}


def test_the_unsquared_gate_is_drawn_against_the_norm():
    marks = drawn(tiny.train(step("cflat++", squared=False, eta0=0.8, k=0.0, A=1.0)))
    fired = marks["fired"].happened == 1
    assert 0 < fired.sum() < 18
    assert (marks["grad_norm"].y >= marks["norm_threshold"].y).tolist() == fired.tolist()


def test_hybrid_is_drawn_as_a_strip_without_a_threshold():
    marks = drawn(tiny.train(step("hybrid", share=0.5)))
    assert marks["firing_rate_percent"].y.tolist() == [50, 50, 50]
    assert "threshold" not in marks
