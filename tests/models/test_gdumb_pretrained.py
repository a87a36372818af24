import copy
import shutil

import pytest
import tiny
import torch

from labcore.jobs.runs import train_here

GDUMB = {"method.name": "gdumb", "method.epoch_factor": 1}


@pytest.mark.parametrize("freeze", [False, True])
def test_gdumb_restarts_a_pretrained_backbone_without_its_source(
    freeze, save_pretrained, monkeypatch
):
    folder, _ = save_pretrained("ResNet")
    model = {"name": "pretrained", "source": str(folder), "image_size": 12, "freeze": freeze}
    keys = GDUMB | {f"model.{key}": value for key, value in model.items()} | {"data.tasks": 2}
    learner, straight, paused = tiny.learner(keys), tiny.train(keys), tiny.new_run(keys)
    tiny.train_until(paused, 2, monkeypatch)
    shutil.rmtree(folder)
    train_here(paused)
    assert tiny.weights_hash(paused) == tiny.weights_hash(straight)

    backbone = learner.method.model.backbone
    original = copy.deepcopy(backbone.state_dict())
    for task in (1, 2):
        learner.begin_task(task)
        (phase,) = learner.method.phases(task)
        learner.enter_phase(phase)
        assert all(torch.equal(now, original[name]) for name, now in backbone.state_dict().items())
        learner.step(phase.ids, 1, 0.1)
