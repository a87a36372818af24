"""DER, MEMO and FOSTER: what grows, what stays frozen, and their losses."""

import math

import numpy as np
import pytest
import tiny
import torch
from torch import nn

from labcore.analysis.measure import make_request, measure
from labcore.errors import UserError
from labcore.figures.build import build_figure, live_figure_names
from labcore.jobs.runs import train_here
from labcore.methods.foster import class_weights
from labcore.models.branched import grow
from labcore.models.network import build
from labcore.models.serialization import Checkpoint
from labcore.store.schema.events import Evaluation, PhaseStart, Probe

METHODS = ("der", "memo", "foster")
MLP = {"model.hidden": [8, 4]}
HARD = {"step.name": "cflat", "optimizer.name": "adam", "optimizer.weight_decay": 0.1}


def model_after(run, task):
    return Checkpoint(run, f"task-{task:04}").model(torch.device("cpu"))


def same(one, other):
    ours, theirs = (list(module.state_dict().values()) for module in (one, other))
    return len(ours) == len(theirs) > 0 and all(map(torch.equal, ours, theirs))


def enter(learner, task, phase=0):
    if phase == 0:
        learner.begin_task(task)
    learner.enter_phase(learner.method.phases(task)[phase])
    return learner.method


def in_task_two(name, *overrides):
    """Untrained, with 3 exemplars of each old class and 20 samples of each new one."""
    learner = tiny.learner({"method.name": name, "method.per_class": 3}, *overrides)
    enter(learner, 1).end_task()
    return learner, enter(learner, 2)


@torch.no_grad()
def fix_logits(head, logits):
    head.weight.zero_()
    head.bias.fill_(50.0)  # classes outside the loss would swamp it
    head.bias[: len(logits)] = torch.tensor(logits)


def one_of_each(method, *labels):
    return np.array([np.flatnonzero(method.stream.train.labels == c)[0] for c in labels])


def result_of(run, kind, **request):
    *_, record = measure(run, kind, make_request(run, kind, {"samples": 16, **request}))
    return record.result


def test_a_grown_network_copies_the_last_branch_and_keeps_the_old_block_of_the_head():
    old = build({"model": {"name": "mlp", "hidden": [8, 4]}, "input_shape": [5], "classes": 6})
    x = torch.randn(3, 5)
    for shared, parameters in ((0, 2 * 84 + 54), (3, 48 + 2 * 36 + 54)):
        grown = grow(old, old_classes=2, auxiliary=3, shared=shared)
        assert torch.equal(grown.backbone(x), old.backbone(x).repeat(1, 2))
        assert torch.equal(grown.head.weight[:2, :4], old.head.weight[:2])
        assert torch.equal(grown.head.bias[:2], old.head.bias[:2])
        assert not torch.equal(grown.head.weight[2:, :4], old.head.weight[2:])
        assert torch.equal(grown.heads(grown.features_of(x)())[0], grown(x))
        grown.drop_auxiliary()
        assert sum(p.numel() for p in build(grown.spec).parameters()) == parameters


@pytest.mark.parametrize(
    "model",
    [
        {"name": "resnet20"},
        {"name": "alexnet", "width": 2},
        {"name": "vit", "depth": 2},
    ],
    ids=lambda model: model["name"],
)
def test_any_backbone_splits_at_its_last_stage(model):
    old = build({"model": model, "input_shape": [3, 32, 32], "classes": 4}).eval()
    grown = grow(old, 2, auxiliary=3, shared=old.backbone.stage_ends[-2]).eval()
    x = torch.randn(3, 3, 32, 32)
    torch.testing.assert_close(grown.backbone(x), old.backbone(x).repeat(1, 2))


@pytest.mark.parametrize(
    ("name", "stem"), [("der", None), ("memo", "trained"), ("memo", "frozen"), ("foster", None)]
)
def test_frozen_branches_stay_the_same_bit_for_bit_across_a_resume(name, stem, monkeypatch):
    run = tiny.new_run({"method.name": name}, tiny.CNN, HARD, {"method.stem": stem} if stem else {})
    tiny.train_until(run, 8, monkeypatch)
    train_here(run)
    first, second, third = (model_after(run, task) for task in (1, 2, 3))
    shared = len(second.stem)
    assert same(second.branches[0], first.backbone[shared:])
    assert not same(second.branches[1], second.branches[0])
    assert (second.auxiliary, third.auxiliary) == (None, None)
    if name == "foster":
        student = Checkpoint(run, "task-0002").state("method")["aside"]
        assert [same(branch, student.backbone) for branch in third.branches] == [True, False]
    else:
        assert list(map(same, third.branches, second.branches)) == [True, True]
    if stem:
        assert same(third.stem, first.backbone[:shared]) == (stem == "frozen")


@pytest.mark.parametrize(("name", "calls"), [("der", 1), ("foster", 1), ("memo", 4)])
def test_a_frozen_branch_is_never_perturbed_and_runs_once_unless_its_stem_trains(name, calls):
    learner, method = in_task_two(name, tiny.CNN, HARD)
    old = method.model.branches[0]
    before, seen = nn.utils.parameters_to_vector(old.parameters()), []
    old.register_forward_hook(
        lambda *_: seen.append(nn.utils.parameters_to_vector(old.parameters()))
    )
    _, passes = learner.step(method.training_ids(2)[:16], 1, 0.01)
    assert (passes, len(seen)) == (4, calls)
    assert all(torch.equal(weights, before) for weights in seen)


@pytest.mark.parametrize("name", ["der", "memo"])
def test_the_auxiliary_head_has_one_output_for_all_old_classes_and_the_head_is_aligned(name):
    _, method = in_task_two(name, MLP, {"method.auxiliary": 0.5})
    model = method.model
    assert model.auxiliary.out_features == 3
    fix_logits(model.head, [0.0] * 4)
    fix_logits(model.auxiliary, np.log([1 / 2, 1 / 8, 3 / 8]))
    loss = method.prepare(one_of_each(method, 0, 1, 2, 3))()
    assert loss.item() == pytest.approx(math.log(4) + 0.5 * math.log(2 * 2 * 8 * 8 / 3) / 4)

    with torch.no_grad():
        model.head.weight[:4, 0] = torch.tensor([1.0, 3, 2, 6])
    assert method.end_task()["gamma"] == 0.5
    assert model.head.weight[:4, 0].tolist() == [1, 3, 1, 3]


def test_class_weights_are_inverse_effective_numbers():
    # With β = ½, one sample counts as 1 and two as 1½.
    np.testing.assert_allclose(class_weights(np.array([1, 2]), 0.5), [1.2, 0.8])
    np.testing.assert_allclose(class_weights(np.array([1, 500]), 0.0), [1, 1])


def test_fosters_losses_by_hand():
    learner, method = in_task_two("foster", {"method.beta1": 0.5, "method.beta2": 0.5})
    # Effective numbers of 7/4 and (to six places) 2 give w = 16/15 for old classes, 14/15 for new.
    ids, teacher, student = one_of_each(method, 0), method.model, method.aside
    fix_logits(teacher.head, [2 * math.log(3), 0, 0, 0])
    fix_logits(teacher.auxiliary, [0.0] * 4)
    fix_logits(student.head, [0, 2 * math.log(4)])
    adjusted = 3 ** (2 * 15 / 16)
    distilled = -(math.log(3 / 4) / 5 + math.log(1 / 4) * 4 / 5)
    expected = -math.log(adjusted / (adjusted + 3)) + math.log(4) + distilled
    assert method.prepare(ids)().item() == pytest.approx(expected, rel=1e-5)

    enter(learner, 2, phase=1)
    assert method.model is student
    assert student.head.bias[:2].tolist() == pytest.approx([0, 2 * math.log(4)])
    assert student.head.bias[2:].abs().max() < 1
    fix_logits(student.head, 2 * np.log([1 / 2, 1 / 4, 1 / 8, 1 / 8]))
    q = np.array([3 * 16, 16, 14, 14]) / 92
    assert method.prepare(ids)().item() == pytest.approx(q @ np.log([2, 4, 8, 8]), rel=1e-5)


def test_fosters_phases_have_the_papers_epochs_and_compress_without_weight_decay():
    method = tiny.learner({"method.name": "foster", "train.epochs": 170}).method
    assert len(method.phases(1)) == 1
    phases = [(phase.name, phase.epochs, phase.optimizer) for phase in method.phases(2)]
    assert phases == [("boosting", 170, {}), ("compression", 130, {"weight_decay": 0})]


def test_foster_checkpoints_the_scored_network_and_trains_alike_whichever_it_is(monkeypatch):
    chosen = {"method.name": "foster", "method.per_class": 3}, tiny.CNN
    by_teacher = tiny.train(*chosen)
    by_student = tiny.new_run(*chosen, {"method.scored": "student"})
    compression = by_teacher.history().events(PhaseStart)[2]
    assert compression.name == "compression"
    tiny.train_until(by_student, compression.step + 2, monkeypatch)
    train_here(by_student)
    assert tiny.all_series(by_student) == tiny.all_series(by_teacher)

    runs = {"teacher": by_teacher, "student": by_student}
    last = {role: run.history().events(Evaluation)[-1] for role, run in runs.items()}
    for role, other in (("teacher", "student"), ("student", "teacher")):
        label = f"{role}'s linear head"
        assert runs[role].summary()["classifier"] == label
        assert last[other].other_classifiers[label] == last[role].accuracy
        aside = Checkpoint(runs[other], "task-0003").state("method")["aside"]
        assert same(model_after(runs[role], 3), aside)
    assert len(model_after(by_teacher, 3).branches) == 2
    assert result_of(by_student, "interpolation", points=3)


@pytest.mark.parametrize("name", METHODS)
def test_probes_and_evaluations_within_a_task_work_and_change_nothing(name):
    watched = {"probe.enabled": True, "probe.per_task": 3, "train.evaluations": 3}
    run = tiny.train({"method.name": name}, MLP, watched)
    probes = run.history().events(Probe)
    assert len(probes) == len(run.history().events(Evaluation)) == 9
    assert all(0 < probe.eigenvalues[0] < math.inf for probe in probes)
    assert tiny.weights_hash(run) == tiny.weights_hash(tiny.train({"method.name": name}, MLP))


def test_views_across_a_growth_are_refused():
    run = tiny.train({"method.name": "der"})
    for kind in ("interpolation", "trajectory", "tasks", "forgetting"):
        with pytest.raises(UserError, match="the network grew between them"):
            result_of(run, kind)
    assert result_of(run, "trajectory", task=1, points=3).skipped_snapshots == 0


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"method.name": "memo"}, "single stage"),
        ({"method.name": "der", "model.hidden": []}, "nothing to train"),
        ({"method.name": "foster", "data.scenario": "permuted"}, "same classes"),
        ({"method.name": "der", "method.memory": 5}, "at least 6"),
    ],
)
def test_what_makes_no_sense_is_refused(overrides, reason):
    with pytest.raises(UserError, match=reason):
        tiny.new_run(overrides)


def test_the_growth_figure_counts_parameters_and_bytes():
    plain, der = tiny.train(), tiny.train({"method.name": "der", "method.per_class": 3})
    foster = tiny.train({"method.name": "foster", "method.scored": "student"})
    assert ["growth" in live_figure_names([run]) for run in (plain, der, foster)] == [0, 1, 1]

    def drawn(run):
        panels = build_figure("growth", [run]).panels
        return {mark.quantity: mark.y.tolist() for panel in panels for mark in panel.marks}

    branch, heads = 100 * 16 + 16, [6 * 16 * task + 6 for task in (1, 2, 3)]
    assert drawn(der) == {
        "parameters": [task * branch + head for task, head in enumerate(heads, 1)],
        "trainable_parameters": [branch + head for head in heads],
        "stored_bytes": [600, 1200, 1800],
    }
    assert drawn(foster)["parameters"] == [branch + heads[0]] * 3
    assert drawn(foster)["teacher_parameters"] == [2 * branch + heads[1]] * 2
