"""Probes, confusion and plasticity of lab runs and tracked runs, and their figures."""

import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn

import labcore
from labcore.analysis.measure import make_request, measure
from labcore.analysis.run_subject import RunSubject
from labcore.errors import UserError
from labcore.figures.build import build_figure
from labcore.store.runs import stored_run

RUNS = {
    "class": ({}, 1),
    "task": ({"data.scenario": "task"}, 1),
    "permuted": ({"data.scenario": "permuted", "train.epochs": 1}, 1),
    "shared head": ({"data.scenario": "shared-head"}, 1),
    "blurry": ({"data.scenario": "blurry"}, 1),
    "grown": (tiny.CNN | {"method.name": "der"}, 2),
    "shared stem": ({"model.name": "cnn", "model.channels": [2, 130], "method.name": "memo"}, 3),
    "prompts": (tiny.VIT | {"method.name": "dualprompt"}, 4),
    "no head": (tiny.ON_FROZEN_BACKBONES["ease"] | {"method.name": "ease"}, 4),
}


def analysed(run, kind, **options):
    *_, record = measure(run, kind, make_request(run, kind, options))
    return record.result


def accuracies(confusion):
    return [100 * (1 - task.errors / task.samples) for task in confusion.tasks]


@pytest.mark.parametrize("name", RUNS)
def test_the_network_scores_what_the_run_recorded(name):
    overrides, layers = RUNS[name]
    run = tiny.train(overrides)
    matrix, found = labcore.open_run(run.id).accuracy_matrix, analysed(run, "features")
    assert [row.accuracy for row in found.tasks] == pytest.approx(matrix[2])
    assert [row.accuracy_before for row in found.tasks] == pytest.approx([*matrix[1], None])
    assert [row.accuracy_learnt for row in found.tasks] == pytest.approx([r[-1] for r in matrix])
    assert (len(found.layers), found.task_aware, found.converged) == (layers, name == "task", True)
    assert None not in found.tasks[0].cka
    assert found.tasks[2].cka == pytest.approx([1] * layers)
    if name in ("task", "blurry"):  # no class joins those that a task's samples are told from
        assert all(row.probe_learnt == row.probe_learnt_all for row in found.tasks)
    assert accuracies(analysed(run, "confusion")) == pytest.approx(matrix[2])
    assert not build_figure("confusion", [run]).cautions
    assert [row.task for row in analysed(run, "plasticity").tasks] == [1, 2, 3]


def test_a_task_of_one_class_has_no_probe_of_its_own():
    found = analysed(tiny.train({"data.tasks": "all", "train.epochs": 1}), "features")
    assert {(*row.within_untrained, *row.within) for row in found.tasks} == {(None, None)}


def test_frozen_features_are_never_blamed_for_crowding():
    run = tiny.train({"method.name": "simplecil", "method.pretrain_epochs": 2})
    old = analysed(run, "features").tasks[:2]
    assert any(row.probe_learnt > row.probe for row in old)
    for row in old:
        assert row.probe_learnt_all == row.probe_before_all == row.probe
        assert row.features_stderr == row.switch_features_stderr == 0


def test_class_means_are_said_to_differ_from_the_head():
    run = tiny.train({"method.name": "icarl"})
    assert "nearest class mean" in analysed(run, "features").caveat
    assert accuracies(analysed(run, "confusion")) != labcore.open_run(run.id).accuracy_matrix[2]
    (caution,) = build_figure("confusion", [run]).cautions
    assert "own accuracy" in caution
    assert "nearest class mean" in caution


def test_confusion_counts_plain_predictions():
    run = tiny.train({"method.name": "finetune"})
    test = RunSubject(run).stream.test
    batch, counts = test.batch(test.ids(1, 2)), np.zeros((4, 4), dtype=int)
    np.add.at(counts, (batch.y, tiny.model_after(run, 2)(batch.x)[:, :4].argmax(1)), 1)
    found = analysed(run, "confusion", task=2)
    assert found.counts == counts.tolist()
    assert found.class_accuracy == pytest.approx(10 * counts.diagonal())
    assert found.classes == [name for task in run.manifest.tasks[:2] for name in task.classes]
    share = counts[:2, 2:].sum() / (20 - counts[:2, :2].trace())
    assert f"take {share:.0%}, where an even spread would give them 67%" in (
        build_figure("confusion", [run]).finding
    )


def test_plasticity_reads_the_weights_before_a_task_on_its_samples():
    run = tiny.train({"optimizer.lr": 0.5, "probe.stability": True})
    train, model = RunSubject(run).stream.train, tiny.model_after(run, 2)
    h = model.backbone(train.batch(train.ids(3)).x).detach().double().numpy()
    sigma, row = np.linalg.svd(h, compute_uv=False), analysed(run, "plasticity").tasks[2]
    p = sigma[sigma > 0] / sigma.sum()
    assert row.effective_rank == pytest.approx([np.exp(-(p * np.log(p)).sum())], rel=1e-4)
    assert 0 < row.dead[0] == pytest.approx(100 * (h == 0).all(0).mean())
    assert row.dormant == pytest.approx([100 * (h.mean(0) <= 0.025 * h.mean()).mean()])
    assert row.weight_size == pytest.approx([model.backbone[1].weight.abs().mean().item()])
    (line,) = build_figure("plasticity", [run]).panels[0].marks
    assert line.y == pytest.approx(
        run.history().series("online_accuracy")[1].reshape(3, -1).mean(1)
    )


@pytest.mark.parametrize(("keys", "layers"), [({}, 1), ({"model.freeze": False}, 3)])
def test_a_pretrained_backbone_is_read_from_where_its_cached_features_end(
    keys, layers, save_pretrained
):
    source = {"model.source": str(save_pretrained()[0]), "model.image_size": 12}
    run = tiny.train({"model.name": "pretrained", "train.epochs": 1} | source | keys)
    found = analysed(run, "features")
    assert (len(found.layers), found.layers[-1]) == (layers, "head input")
    assert [row.accuracy for row in found.tasks] == pytest.approx(
        labcore.open_run(run.id).accuracy_matrix[2]
    )
    assert analysed(run, "plasticity").layers == found.layers


def blobs(seed):
    """Two tasks of two classes, as one batch each."""
    random, y = torch.Generator().manual_seed(seed), torch.arange(80) // 20
    x = 3 * F.one_hot(y, 4) + torch.randn(80, 4, generator=random)
    return [[(x[part], y[part])] for part in (slice(40), slice(40, 80))]


def from_weights(folder, model, weights, tasks, test):
    files = [folder / f"{task}.safetensors" for task in range(len(weights))]
    for each, file in zip(weights, files, strict=True):
        save_file(each, file)
    return labcore.from_checkpoints(model, F.cross_entropy, files, tasks=tasks, test=test)


def test_permuting_the_last_hidden_layer_is_the_heads_fault_alone(tmp_path):
    torch.manual_seed(0)
    model, tasks = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4)), blobs(0)
    optimizer = torch.optim.SGD(model.parameters(), 0.3)
    for x, y in 30 * (tasks[0] + tasks[1]):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    trained = model.state_dict()
    permuted = {k: v.roll(1, 0) if k.startswith("0.") else v for k, v in trained.items()}
    run = from_weights(tmp_path, model, [trained, permuted], tasks, blobs(1))
    old = run.measure("features").tasks[0]
    assert old.accuracy_learnt > 85 > 50 > old.accuracy
    assert old.cka == pytest.approx([1])
    assert (old.probe, old.within) == (old.probe_learnt_all, old.within_learnt)
    assert old.within_untrained == [None]  # there are no weights from before training
    assert "features 0.0;" in build_figure("features", [stored_run(run.id)]).finding
    assert [row.task for row in run.measure("plasticity").tasks] == [2]
    with pytest.raises(UserError, match="no weights from before task 1"):
        run.measure("plasticity", task=1)


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.heads = nn.Linear(4, 8), nn.ModuleList(nn.Linear(8, 2) for _ in range(2))

    def forward(self, x, task):
        return self.heads[task](self.body(x).relu())


def test_a_tracked_model_with_a_head_for_each_task_gets_a_probe_for_each(tmp_path):
    torch.manual_seed(0)
    model = TwoHeads()
    tasks, test = (
        [[(x, y % 2, task)] for task, ((x, y),) in enumerate(blobs(seed))] for seed in (0, 1)
    )
    found = from_weights(tmp_path, model, [model.state_dict()] * 2, tasks, test).measure("features")
    assert (found.task_aware, found.layers) == (True, ["layer 1 (body)"])
    assert [row.probe for row in found.tasks] == [row.within[-1] for row in found.tasks]
