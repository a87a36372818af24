import math

import pytest
import tiny
import torch
from torch import nn
from torch.nn import functional as F

import labcore
from labcore import registry
from labcore.models.network import build
from labcore.settings import validate
from labcore.training.parts import model_cost as costing


def network(name, shape=(3, 32, 32), **keys):
    torch.manual_seed(0)
    return build({"model": {"name": name, **keys}, "input_shape": list(shape), "classes": 10})


def cost(name, shape, **keys):
    settings = validate(registry.get("model", name).settings, {"name": name, **keys})
    return costing.model_cost(settings, shape, 10)


@pytest.mark.parametrize(
    ("name", "shape", "keys", "count"),
    [
        ("resnet32", (3, 32, 32), {}, 463_504),
        ("resnet32", (3, 32, 32), {"shortcut": "conv"}, 463_504 + 16 * 32 + 32 * 64 + 2 * 96),
        ("resnet20", (3, 32, 32), {}, 269_722 - 650),
        ("resnet18", (3, 224, 224), {}, 11_689_512 - 513_000),
        ("resnet18", (3, 32, 32), {}, 11_689_512 - 513_000 - 3 * 64 * (49 - 9)),
        ("alexnet", (3, 32, 32), {}, 3072 + 73_728 + 131_072 + 3072 * 2048 + 2 * (448 + 4096)),
    ],
)
def test_backbone_sizes(name, shape, keys, count):
    with torch.device("meta"):
        assert sum(p.numel() for p in network(name, shape, **keys).backbone.parameters()) == count


def test_the_default_mlp_is_plain_torch_bit_for_bit():
    ours = network("mlp", (5,), hidden=[4, 3])
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(5, 4), nn.Linear(4, 3), nn.Linear(3, 10))
    torch.testing.assert_close([*ours.parameters()], [*plain.parameters()], rtol=0, atol=0)


def test_xavier_reaches_the_head():
    model = network("mlp", (784,), hidden=[100], init="xavier")
    for layer in (model.backbone[1], model.head):
        assert layer.weight.abs().max().item() == pytest.approx(
            math.sqrt(6 / sum(layer.weight.shape)), rel=0.01
        )
        assert not layer.bias.any()


@pytest.mark.parametrize("last_relu", [True, False])
def test_only_the_last_stage_can_lose_its_relu(last_relu):
    backbone, x = network("resnet20", last_relu=last_relu).backbone, torch.randn(2, 3, 9, 9)
    rectified = [bool(backbone[:end](x).min() >= 0) for end in backbone.stage_ends]
    assert rectified == [True, True, last_relu]


def test_the_attention_is_torchs():
    ours, theirs = (
        network("vit", width=8, heads=2).backbone[1].attention,
        nn.MultiheadAttention(8, 2),
    )
    theirs.in_proj_weight, theirs.in_proj_bias = ours.qkv.weight, ours.qkv.bias
    theirs.out_proj = ours.output
    x = torch.randn(5, 8)
    torch.testing.assert_close(ours(x[None])[0], theirs(x, x, x)[0])


@pytest.mark.parametrize("samples", [1, 4])
def test_alexnet_gets_no_exact_trace(samples):
    batches = [(torch.rand(samples, 1, 19, 19), torch.arange(samples))]
    hessian = labcore.Hessian(network("alexnet", (1, 19, 19), width=2), F.cross_entropy, batches)
    with pytest.raises(labcore.UserError, match="No exact trace"):
        hessian.trace(method="exact")
    assert hessian.trace(max_samples=3).stderr > 0


@pytest.mark.parametrize(
    ("name", "shape", "keys", "hint"),
    [
        ("alexnet", (1, 18, 40), {}, "at least 19×19"),
        ("cnn", (1, 1, 40), {}, "to mlp"),
        ("cnn", (1, 4, 4), {}, "at most 2 blocks"),
        ("vit", (1, 8, 8), {"patch": 9}, "to auto"),
        ("vit", (3, 224, 224), {"patch": 2}, "to auto"),
        ("vit", (1, 8, 8), {"heads": 5}, "multiple of model.heads"),
        ("mlp", (1, 8, 8), {"hidden": [16_384] * 4}, "narrower"),
    ],
)
def test_refusals_give_a_hint(name, shape, keys, hint):
    with pytest.raises(labcore.UserError, match=hint):
        cost(name, shape, **keys)


def test_the_estimate_counts_attention():
    tokens, width = 32 * 32 + 1, 64
    multiply_adds = 2 * tokens**2 * width + 12 * tokens * width**2
    seconds = cost("vit", (1, 32, 32), patch=1, depth=1, heads=1).forward
    assert 1 < seconds * costing.MULTIPLY_ADDS_PER_SECOND / multiply_adds < 2


def test_batchnorm_of_vectors_needs_two_samples():
    assert cost("cnn", (1, 16, 16)).smallest_batch == 1
    with pytest.raises(labcore.UserError, match="needs two samples"):
        tiny.new_run({"model.batchnorm": True, "train.batch_size": 1})
