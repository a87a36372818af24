"""What every declared model must do."""

import math
from functools import cache

import numpy as np
import pytest
import tiny
import torch
from torch.nn import functional as F

import labcore
from labcore import registry
from labcore.data.dataset import Split, load_dataset, make_dataset
from labcore.jobs.runs import train_here
from labcore.models.network import new_network
from labcore.settings import validate

SMALL = {
    "mlp": {"hidden": [8, 8], "batchnorm": True, "dropout": 0.2},
    "cnn": {"channels": [4, 4]},
    "alexnet": {"width": 2},
    "resnet18": {"stem": "imagenet"},
    "vit": {"width": 8, "depth": 2, "heads": 2, "patch": 8},
    "pretrained": {"image_size": 8, "freeze": False},
}


@registry.register("dataset", "few", label="Few", description="Four classes of 19×20 images.")
@cache
def few():
    full = load_dataset("fashion-mini")

    def part(split):
        chosen = np.concatenate([np.flatnonzero(split.y == c)[:4] for c in range(4)])
        return Split(np.ascontiguousarray(split.x[chosen, :, 4:23, 4:24]), split.y[chosen])

    return make_dataset(full.class_names[:4], part(full.train), part(full.test))


@pytest.fixture(params=registry.names("model"))
def table(request):
    name = request.param
    own = {"name": name, **SMALL.get(name, {})}
    if name == "pretrained":
        own["source"] = str(request.getfixturevalue("save_pretrained")()[0])
    return own


def network(table, shape):
    torch.manual_seed(0)
    return new_network(validate(registry.get("model", table["name"]).settings, table), shape, 2)


def test_trains_and_resumes_exactly(table, monkeypatch):
    settings = {f"model.{key}": value for key, value in table.items()} | {
        "data.name": "few",
        "data.tasks": 1,
        "train.epochs": 1,
        "train.batch_size": 8,
        "train.evaluations": 1,
        "method.name": "finetune",
        "optimizer.lr": 0.01,
    }
    straight, paused = tiny.train(settings), tiny.new_run(settings)
    tiny.train_until(paused, 1, monkeypatch)
    train_here(paused)
    assert tiny.weights_hash(paused) == tiny.weights_hash(straight)
    assert tiny.weights_hash(straight) != straight.checkpoints.header("task-0000").weights_sha256


def test_has_finite_curvature_and_surface(table):
    model, batches = network(table, (1, 19, 20)), [(torch.rand(4, 1, 19, 20), torch.arange(4) % 2)]
    top = labcore.Hessian(model, F.cross_entropy, batches).top(2, max_products=2)
    surface = labcore.loss_surface(model, F.cross_entropy, batches, top.vectors, points=3)
    assert all(math.isfinite(value) and value != 0 for value in top.values)
    assert torch.as_tensor(surface.losses).isfinite().all()


def test_runs_stage_by_stage_on_a_lone_oblong_colour_image(table):
    backbone, x = network(table, (3, 21, 34)).backbone.eval(), torch.rand(1, 3, 21, 34)
    ends = backbone.stage_ends
    assert list(ends) == sorted(set(ends)) and 0 < ends[0] < ends[-1] <= len(backbone)
    staged = x
    for start, end in zip((0, *ends), (*ends, None), strict=True):
        staged = backbone[start:end](staged)
    assert staged.shape == (1, backbone.width)
    assert torch.equal(staged, backbone(x))
    outputs = [layer.weight.shape for layer in backbone.attention_outputs()]
    assert outputs == ([(8, 8)] * 2 if table["name"] in ("vit", "pretrained") else [])


def test_only_the_mlp_takes_feature_vectors(table):
    if table["name"] == "mlp":
        assert network(table, (7,))(torch.rand(3, 7)).shape == (3, 2)
    else:
        with pytest.raises(labcore.UserError, match=r"Set model\.name to mlp"):
            network(table, (7,))
