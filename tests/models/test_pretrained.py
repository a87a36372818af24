import json
import shutil

import pytest
import tiny
import torch

import labcore
from labcore.jobs.runs import train_here
from labcore.models.backbones import hub
from labcore.models.backbones.pretrained import PretrainedSettings
from labcore.models.network import build, make_spec, new_network
from labcore.training.parts.model_cost import model_cost


def settings(folder, **keys):
    return PretrainedSettings(name="pretrained", source=str(folder), **{"image_size": 12, **keys})


def overrides(folder):
    return {"model.name": "pretrained", "model.source": str(folder), "model.image_size": 12}


def change_config(folder, **keys):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


@pytest.mark.parametrize("family", ["Dinov2", "ViT", "ResNet"])
def test_gives_the_published_models_features(family, save_pretrained):
    folder, published = save_pretrained(family)
    grey = torch.rand(3, 1, 12, 12)
    pixels = torch.cat([(grey - 0.1) * 2, (grey - 0.2) * 4, (grey - 0.3) * 8], 1)
    if family == "ViT":
        expected = published(pixels, interpolate_pos_encoding=True).last_hidden_state[:, 0]
    else:
        expected = published(pixels).pooler_output.flatten(1)
    backbone = new_network(settings(folder), (1, 12, 12), 2).backbone
    torch.testing.assert_close(backbone(grey), expected)
    assert len(backbone.attention_outputs()) == (0 if family == "ResNet" else 2)


def test_freezing_holds_batchnorm_too_and_a_run_outlives_its_folder(save_pretrained, monkeypatch):
    folder, _ = save_pretrained("ResNet")
    start = new_network(settings(folder), (1, 10, 10), 6).backbone.state_dict()
    straight, paused = tiny.train(overrides(folder)), tiny.new_run(overrides(folder))
    tiny.train_until(paused, 8, monkeypatch)
    shutil.rmtree(folder)
    end = labcore.open_run(straight.id).model().backbone.state_dict()
    torch.testing.assert_close(end, start, rtol=0, atol=0)
    train_here(paused)
    assert tiny.weights_hash(paused) == tiny.weights_hash(straight), paused.state().message


def test_the_estimate_reads_no_weights_and_knows_what_is_frozen(save_pretrained):
    folder, _ = save_pretrained()
    (folder / "model.safetensors").unlink()
    frozen, free = (model_cost(settings(folder, freeze=f), (3, 9, 9), 2) for f in (True, False))
    assert frozen.gradient < 1.05 * frozen.forward
    assert free.gradient > 2 * frozen.gradient and free.probe > 10 * frozen.probe


def test_keys_that_name_code_never_reach_transformers(save_pretrained):
    folder, _ = save_pretrained()
    code = {"auto_map": {"AutoModel": "own.Model"}, "_attn_implementation": "flex_attention"}
    change_config(folder, **code)
    spec = make_spec(settings(folder), (3, 9, 9), 2)
    assert not code.keys() & spec["architecture"]["config"].keys()
    spec["architecture"]["config"] |= code
    config = build(spec).backbone[2].attention.config
    assert config._attn_implementation == "eager" and not getattr(config, "auto_map", None)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "no model.safet"),
        (lambda f: (f / "model.safetensors").write_bytes(b"cut"), "cannot be read"),
        (lambda f: (f / "config.json").write_text("[]"), "not a JSON object"),
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: change_config(f, model_type="bert"), "dinov2, vit, resnet"),
        (lambda f: change_config(f, num_hidden_layers=3), "do not fit"),
        (lambda f: change_config(f, hidden_size=16), "do not fit"),
        (lambda f: change_config(f, hidden_size="wide"), "cannot build"),
        (lambda f: change_config(f, patch_size=5), "such as 10"),
        (shutil.rmtree, "not a folder"),
    ],
)
def test_a_bad_folder_is_explained(spoil, message, save_pretrained):
    folder, _ = save_pretrained()
    spoil(folder)
    with pytest.raises(labcore.UserError, match=message):
        new_network(settings(folder), (3, 9, 9), 2)


def test_a_relative_folder_is_stored_whole(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    monkeypatch.chdir(tmp_path)
    assert settings("mine").source == str(tmp_path.resolve() / "mine")


def test_the_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "find_spec", lambda name: None)
    with pytest.raises(labcore.UserError, match=r'pip install "\.\[pretrained\]"'):
        tiny.new_run(overrides(tmp_path))
