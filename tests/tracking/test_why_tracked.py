"""Why runs forgot, where the cause is known by construction."""

import pytest
import torch
import torch.nn.functional as F
from app_pages import open_page
from own_loop import loaders, network, tracked
from torch import nn

import labcore
from labcore.jobs.queue import pending_jobs


def test_on_a_frozen_backbone_it_can_only_be_the_head():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 16), nn.Sigmoid(), nn.Linear(16, 4))
    model[0].requires_grad_(False)
    options = {"test": loaders(seed=1, size=96), "probe_samples": 0, "stability": True}
    run = tracked(model, loaders(size=96, shuffle=True), **options)
    lost, switch, place, _ = run.why(1).answers
    assert lost.verdict == "Forgotten" and switch.verdict == "A lasting fall"
    assert place.verdict in ("The head", "Mostly the head") and place.numbers["features"] == 0
    assert "no layer has drifted: the lowest CKA is 1.00" in place.text


def test_with_the_head_kept_and_the_features_wiped_it_is_the_features():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
    with torch.no_grad():
        for layer in (model[0], model[2]):
            layer.weight.copy_(torch.eye(4))
            layer.bias.zero_()
    data = {"tasks": loaders(size=200), "test": loaders(seed=1, size=400), "probe_samples": 0}
    with labcore.track(model, F.cross_entropy, **data) as run:
        run.end_task()
        with torch.no_grad():
            model[0].weight[:2] = 0  # the units of task 1's classes
        run.end_task()
    place = run.why().answers[2]
    assert "features" in place.verdict and place.numbers["features"] > 20


def test_without_its_model_it_says_how_to_measure_and_then_reads_what_is_stored():
    run = tracked(probe_samples=0)
    answers = labcore.open_run(run.id).why().answers
    assert [each.verdict for each in answers[1:]] == ["Not measured"] * 3
    assert "stability=True" in answers[1].text
    names = {"labcore": labcore, "model": network(), "loss_fn": F.cross_entropy}
    for answer in answers[2:]:
        exec(answer.text.partition("\n")[2], names)
    assert labcore.open_run(run.id).why() == run.why()


@pytest.mark.parametrize("old", [0, 2, 1.5, "1"])
def test_the_old_task_must_come_before_the_switch(old):
    with pytest.raises(labcore.UserError, match="old must be from 1 to 1"):
        tracked(probe_samples=0).why(old)


def test_the_page_reads_what_python_measured_and_queues_nothing():
    run = tracked(probe_samples=0)
    assert "run.measure('features', task=2)" in open_page("landscape", view="why").code[0].value
    answers = run.why().answers
    page = open_page("landscape", view="why")
    shown = " ".join(each.value for each in page.markdown).replace("\\", "").replace("\u2060", "")
    assert all(answer.text in shown for answer in answers) and not page.code and not pending_jobs()
