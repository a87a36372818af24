import math

import numpy as np
import pytest
import tiny
import torch
from scipy.optimize import linear_sum_assignment
from torch import nn

from labcore.errors import UserError
from labcore.figures.build import build_figure, live_figure_names
from labcore.jobs.runs import train_here
from labcore.methods.parts.merging import state_of, transport_plan, with_task_vector
from labcore.models.network import build, evaluating
from labcore.store.schema.events import Note, Probe, TaskEnd

DUCT = {"method.name": "duct", "data.scenario": "rotated", "train.snapshots": 0}


@pytest.mark.parametrize("power", [1, 2])
def test_a_plan_at_a_small_regulariser_has_its_marginals_and_the_best_assignments_cost(power):
    new, old = 2 * torch.randn(2, 12, 64, generator=torch.Generator().manual_seed(0)).double()
    cost = torch.cdist(new, old) ** power
    assert not (-cost / 0.01).exp().any()
    plan = transport_plan(cost, 0.01)
    assert plan.min() >= 0
    for axis in (0, 1):
        np.testing.assert_allclose(plan.sum(axis), 1 / 12, atol=1e-12)
    best = cost[linear_sum_assignment(cost)].mean()
    assert best - 1e-9 <= (plan * cost).sum() <= best + 0.01 * math.log(12)


@pytest.mark.parametrize("regulariser", [0.01, 1.0])
def test_a_plan_of_two_classes_by_hand(regulariser):
    # Π₁₁Π₂₂/(Π₁₂Π₂₁) = exp((Q₁₂ + Q₂₁ − Q₁₁ − Q₂₂)/ε), with Π₁₁ = Π₂₂ = ½ − Π₁₂.
    cost = torch.tensor([[20.0, 23.02], [27.0, 30.0]], dtype=torch.float64)
    same = 0.5 / (1 + math.exp(-0.01 / regulariser))
    expected = [[same, 0.5 - same], [0.5 - same, same]]
    np.testing.assert_allclose(transport_plan(cost, regulariser), expected, atol=1e-8)


def test_the_merge_by_hand_never_extrapolates_a_variance():
    def layer(weight, variance):
        norm = nn.BatchNorm1d(1)
        nn.init.constant_(norm.weight, weight)
        norm.running_var.fill_(variance)
        return norm

    origin = state_of(layer(1, 10))
    first = with_task_vector(origin, origin, layer(3, 2), 0.5, earlier=0)
    second = with_task_vector(first, origin, layer(0, 1), 1.0, earlier=0.5)
    third = with_task_vector(second, origin, layer(5, 4), 0.5, earlier=1.5)
    merged = origin, first, second, third
    assert [state["weight"].item() for state in merged] == [1, 2, 1, 3]
    variances = [state["running_var"].item() for state in merged]
    assert variances == pytest.approx([10, 6, (1 + 1) / 1.5, (1 + 1 + 2) / 2])


def test_the_prediction_is_the_best_row_of_the_seen_blocks_modulo_the_classes():
    torch.manual_seed(0)
    model, x = tiny.learner(DUCT).method.model, torch.randn(200, 1, 10, 10)
    model.see(2)
    rows = torch.cat(list(model.head.blocks))
    cosines = torch.cosine_similarity(model.backbone(x)[:, None], rows, dim=2)
    assert torch.equal(model(x).argmax(1), cosines[:, :12].argmax(1) % 6)
    assert not torch.equal(model(x).argmax(1), cosines.argmax(1) % 6)
    restored = build(model.spec)
    restored.load_state_dict(model.state_dict())
    assert torch.equal(restored(x), model(x))


def flat(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


def train_phase(learner, phase):
    learner.enter_phase(phase)
    for _ in range(3):
        learner.step(phase.ids[::4], 1, 0.5)


@torch.no_grad()
def centres(method):
    batch = method.stream.train.batch(method.stream.train.ids(method.task))
    features = method.model.backbone(batch.x)
    return torch.stack([features[batch.y == c].mean(0) for c in range(6)])


@pytest.mark.parametrize("paper", [False, True])
def test_three_domains_follow_the_formulas(paper):
    options = {"method.similarity": True, "method.cost": "squared", "method.rescale": True}
    rates = {"method.alpha_head": 0.4, "method.regulariser": 0.5, "optimizer.weight_decay": 0.01}
    torch.manual_seed(0)
    learner = tiny.learner(DUCT, rates, options if paper else {})
    method, model = learner.method, learner.method.model
    learner.begin_task(1)
    (only,) = method.phases(1)
    train_phase(learner, only)
    learner.leave_phase()
    method.end_task()
    origin, stored = flat(model.backbone), [centres(method)]
    expected = origin.clone()
    for task in (2, 3):
        old = [block.detach().clone() for block in model.head.blocks[: task - 1]]
        learner.begin_task(task)
        assert torch.equal(flat(model.backbone), origin)
        assert model.head.sigma == 1
        stored.append(centres(method))
        main, retrain = method.phases(task)
        train_phase(learner, main)
        vector = flat(model.backbone) - origin
        similarity = torch.cosine_similarity(stored[-1], centres(method)).mean() if paper else 1
        expected += 0.25 * similarity * vector
        learner.leave_phase()
        before = model.head.blocks[task - 1].detach().clone()
        train_phase(learner, retrain)
        learner.leave_phase()
        torch.testing.assert_close(flat(model.backbone), expected)
        new = model.head.blocks[task - 1].detach().clone()
        assert not torch.equal(new, before)
        assert method.end_task()["task_vector"] == pytest.approx(vector.norm().item())
        for domain, block in enumerate(old):
            plan = transport_plan(torch.cdist(stored[-1], stored[domain]) ** (1 + paper), 0.5)
            carried = torch.einsum("no,nw->ow", plan.float(), new) * (6 if paper else 1)
            wanted = 0.6 * block + 0.4 * carried
            torch.testing.assert_close(model.head.blocks[domain], wanted, atol=1e-4, rtol=0)


def test_an_evaluation_while_tuning_scores_the_merge_and_changes_nothing():
    learner = tiny.learner(DUCT, tiny.CNN)
    method, x = learner.method, torch.randn(8, 1, 10, 10)
    for task in (1, 2):
        learner.begin_task(task)
        train_phase(learner, method.phases(task)[0])
        tuned = state_of(method.model)
        with evaluating(method.model), torch.no_grad():
            scored, unmerged = method.predict(x), method.model(x)
        torch.testing.assert_close(state_of(method.model), tuned, atol=0, rtol=0)
        learner.leave_phase()
    assert torch.equal(method.model.eval()(x), scored)
    assert not torch.allclose(scored, unmerged)


def test_a_class_that_a_domain_lacks_stands_at_its_mean():
    method = tiny.learner(DUCT).method
    train = method.stream.train
    train.labels[train.labels == 5] = 0
    mean = method.model.backbone(train.batch(train.ids(1)).x).mean(0)
    method.task = 1
    torch.testing.assert_close(method.class_centres()[5], mean)


@pytest.mark.parametrize("scenario", ["class", "task"])
def test_new_classes_are_refused_with_the_cure(scenario):
    with pytest.raises(UserError, match="domain, rotated or permuted"):
        tiny.new_run(DUCT, {"data.scenario": scenario})


def test_a_pretrained_vit_is_the_origin_and_resumes_in_both_phases(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers", reason='needs pip install ".[pretrained]"')
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, image_size=8, patch_size=4, intermediate_size=8)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path / "vit")
    table = {"name": "pretrained", "source": str(tmp_path / "vit"), "image_size": 8}
    monkeypatch.setitem(tiny.BASE, "model", table)
    with pytest.raises(UserError, match=r"model\.freeze = false"):
        tiny.new_run(DUCT)
    chosen = DUCT, {"model.freeze": False, "data.tasks": 2, "train.epochs": 1}

    learner = tiny.learner(*chosen)
    learner.begin_task(1)
    learner.enter_phase(learner.method.phases(1)[0])
    parts = learner.method.model.backbone, learner.method.model.head
    before = [flat(part) for part in parts]
    values, _ = learner.step(np.arange(0, 120, 5), 1, 10.0)
    backbone, head = ((flat(part) - old).norm() for part, old in zip(parts, before, strict=True))
    assert min(backbone, head) > 0
    norm_sq = (backbone / 0.1) ** 2 + (head / 10) ** 2
    assert norm_sq.item() == pytest.approx(float(values["grad_norm_sq"]), rel=1e-3)

    straight, paused = tiny.train(*chosen), tiny.new_run(*chosen)
    for step in (3, 8, 11, 19, 27):  # a phase has 8 steps
        tiny.train_until(paused, step, monkeypatch)
    train_here(paused)
    assert tiny.weights_hash(paused) == tiny.weights_hash(straight)
    assert paused.history().events(TaskEnd) == straight.history().events(TaskEnd)
    first = straight.history().events(TaskEnd)[0].method
    assert first["merged_vector"] == pytest.approx(first["task_vector"] / 4, rel=0.01)
    assert not any("φ₀" in note.text for note in straight.history().events(Note))


def test_the_figure_shows_what_the_run_reported():
    run = tiny.train(DUCT, {"train.epochs": 1, "method.similarity": True})
    assert any("φ₀ is the backbone after" in e.text for e in run.history().events(Note))
    assert "consolidation" in live_figure_names([run])
    panels = build_figure("consolidation", [run]).panels
    marks = {mark.quantity: mark for panel in panels for mark in panel.marks}
    reports = [end.method for end in run.history().events(TaskEnd)]
    assert marks["task_vector"].y.tolist() == [report["task_vector"] for report in reports]
    assert marks["similarity"].x.tolist() == marks["same_class"].x.tolist() == [2, 3]
    np.testing.assert_allclose(marks["plan"].values.T / 100, reports[-1]["plan"])
    assert marks["plan"].values.trace() / 600 == pytest.approx(
        min(reports[-1]["same_class"]), abs=1e-3
    )


def test_probes_measure_what_trains_in_each_phase_and_all_that_predicts_at_the_end():
    probes = {"probe.enabled": True, "probe.per_task": 4, "probe.top": 1}
    run = tiny.train(DUCT, probes, {"data.tasks": 2, "train.epochs": 1})
    second = [probe for probe in run.history().events(Probe) if probe.task == 2]
    backbone, block = 100 * 16 + 16, 6 * 16
    counts = [probe.measured_on.parameters - 1 for probe in second]
    assert counts == [backbone + block, backbone + block, block, backbone + 2 * block]
