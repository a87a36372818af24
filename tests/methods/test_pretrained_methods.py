"""The defining property of each method on a frozen backbone."""

from contextlib import suppress

import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F

import labcore
from labcore import registry
from labcore.jobs.forks import steer
from labcore.jobs.runs import train_here
from labcore.methods.coda_prompt import orthonormal_to
from labcore.methods.ease import synthesised
from labcore.methods.inflora import first_basis, free_directions
from labcore.methods.objectives import evaluate
from labcore.methods.ranpac import best_ridge
from labcore.models import transformer
from labcore.models.network import evaluating
from labcore.models.serialization import Checkpoint, weights_sha256
from labcore.store.schema.events import Probe, TaskEnd
from labcore.training.estimate import plan
from labcore.training.evaluation import evaluate as score

METHODS = list(tiny.ON_FROZEN_BACKBONES)
TRAINED = [name for name in METHODS if name not in ("simplecil", "ranpac")]
DECAYING = {"optimizer.weight_decay": 0.1, "optimizer.momentum": 0.9, "step.name": "sam"}


def keys(method, **own):
    chosen = {f"method.{key}": value for key, value in own.items()}
    return tiny.ON_FROZEN_BACKBONES[method] | {"method.name": method} | chosen


def models(*overrides):
    run = tiny.train(*overrides)
    return [tiny.model_after(run, task) for task in range(4)]


def in_task(task, *overrides):
    learner = tiny.learner(*overrides)
    for number in range(1, task + 1):
        learner.begin_task(number)
        learner.enter_phase(learner.method.phases(number)[0])
    return learner.method


def everything(split="train", *overrides):
    samples = getattr(tiny.learner(*overrides).method.stream, split)
    return samples.batch(samples.ids(1, 2, 3))


@pytest.mark.parametrize("method", METHODS)
def test_an_images_logits_do_not_depend_on_its_batch(method):
    model, x = models(keys(method))[-1], everything("test").x[::4]
    torch.testing.assert_close(model(x), torch.cat([model(one[None]) for one in x]))


@pytest.mark.parametrize("method", METHODS)
def test_the_network_that_is_measured_gives_the_runs_accuracy(method):
    run, test = tiny.train(keys(method)), everything("test")
    right = tiny.final_model(run)(test.x).argmax(1) == test.y
    assert run.summary()["last_accuracy"] == pytest.approx(100 * right.double().mean().item())


@pytest.mark.parametrize("method", TRAINED)
def test_the_backbone_and_old_tasks_parts_stay_even_under_decay(method):
    start, first, _, last = models(keys(method), DECAYING)
    assert weights_sha256(start.backbone) == weights_sha256(last.backbone)
    for name, after in last.named_parameters():
        before = first.get_parameter(name)
        if name.startswith(("head.", *last.by_task)) and name != "prototypes":
            old = 2 if name.startswith("head.") else 1
            assert torch.equal(before[:old], after[:old]), name
            assert not torch.equal(before[old:], after[old:]), name


@pytest.mark.parametrize("method", METHODS)
def test_pretraining_moves_the_backbone_in_the_first_task_alone(method, monkeypatch):
    chosen = keys(method, pretrain_epochs=1)
    straight, paused = tiny.train(chosen), tiny.new_run(chosen)
    tiny.train_until(paused, 2, monkeypatch)
    train_here(paused)
    assert tiny.weights_hash(paused) == tiny.weights_hash(straight)
    start, first, last = (weights_sha256(tiny.model_after(paused, t).backbone) for t in (0, 1, 3))
    assert start != first == last


@pytest.mark.parametrize("method", TRAINED)
def test_a_model_without_blocks_is_refused(method):
    with pytest.raises(labcore.UserError, match="name to vit"):
        tiny.new_run({"method.name": method})


@pytest.mark.parametrize("method", ["simplecil", "ranpac"])
def test_without_steps_a_run_ends_is_drawn_and_refuses_a_sharp_step(method):
    run = labcore.open_run(tiny.train({"method.name": method, "probe.enabled": True}).id)
    assert run.summary()["steps"] == 0 and len(run.summary()["accuracy_matrix"]) == 3
    drawn = labcore.figure("curvature", [run, tiny.train({"probe.enabled": True}).id]).data()
    assert set(drawn["tasks_learnt"]) == {1, 2, 3}
    for figure in registry.names("figure"):
        with suppress(labcore.UserError):  # it has nothing to show
            labcore.figure(figure, run).plotly()
    with pytest.raises(labcore.UserError, match="takes no steps here, so cflat"):
        tiny.new_run({"method.name": method, "step.name": "cflat"})


def test_simplecil_is_the_cosine_to_unnormalised_means_in_any_order_of_tasks():
    model, train = models({"method.name": "simplecil"})[-1], everything()
    f = model.backbone(train.x)
    means = torch.stack([f[train.y == c].mean(0) for c in range(6)])
    torch.testing.assert_close(model(train.x), 16 * F.normalize(f) @ F.normalize(means).T)
    orders = {}, {"data.tasks": 1}, {"data.tasks": 2, "data.class_order": "natural"}
    runs = [tiny.train({"method.name": "simplecil"}, order) for order in orders]
    assert len({round(run.summary()["last_accuracy"], 6) for run in runs}) == 1


def test_simplecil_averages_a_class_over_its_domains():
    rotated = {"method.name": "simplecil", "data.scenario": "rotated"}
    model, train = models(rotated)[-1], everything("train", rotated)
    mean = model.backbone(train.x)[train.y == 2].mean(0)
    torch.testing.assert_close(model.head.proxies[2, 0], mean)


@pytest.mark.parametrize("size", [0, 40])
def test_ranpac_is_joint_ridge_regression(size):
    chosen = {"method.name": "ranpac", "method.projection": size, "method.ridge": 3.0}
    model, train = models(chosen)[-1], everything()
    H = model.backbone(train.x).detach().double().numpy()
    if size:
        H = np.maximum(H @ np.random.RandomState(0).standard_normal((16, size)), 0)
    # Least squares with √λ·I stacked under the rows.
    rows = np.vstack([H, 3**0.5 * np.eye(H.shape[1])])
    targets = np.vstack([np.eye(6)[train.y], np.zeros((H.shape[1], 6))])
    expected = H @ np.linalg.lstsq(rows, targets)[0]
    assert model(train.x).detach().numpy() == pytest.approx(expected, abs=1e-4)


def test_ranpac_takes_the_ridge_that_fits_the_held_out_fifth():
    # Four rows h = 1, y = 1 give w = 4/(4 + λ), and the fifth asks for w = 4/14.
    H, Y = torch.ones(5, 1).double(), torch.tensor([[1.0], [1], [1], [1], [4 / 14]]).double()
    assert (best_ridge(H, Y, 0), best_ridge(H, Y, 50), best_ridge(H, Y, 1e9)) == (10, 100, 1e9)


def test_ranpac_tunes_its_adapters_on_the_first_task_alone():
    start, first, _, last = (weights_sha256(model.adapters) for model in models(keys("ranpac")))
    assert start != first == last


def test_ease_mixes_new_prototypes_by_the_softmax_of_their_old_cosines():
    mixed = synthesised(torch.tensor([[2.0, 0]]), torch.tensor([[3.0, 0], [0, 5]]), torch.eye(2))
    assert mixed[0].tolist() == pytest.approx([0.731, 0.269], abs=1e-3)


def test_ease_scores_a_class_in_its_own_space_and_a_little_in_the_others():
    model, train = models(keys("ease"), {"optimizer.lr": 1.0})[-1], everything()
    f, P = [model.features(space, train.x) for space in (1, 2, 3)], model.prototypes
    assert not torch.allclose(f[0], f[1], atol=1e-4)
    torch.testing.assert_close(P[0, 5], f[0][train.y == 5].mean(0))
    torch.testing.assert_close(P[1, :2], synthesised(P[0, :2], P[0, 2:], P[1, 2:]))
    torch.testing.assert_close(P[2, 2:4], synthesised(P[1, 2:4], P[1, 4:], P[2, 4:]))
    one, two, three = (F.cosine_similarity(f[j], P[j, 3][None]) for j in range(3))
    expected = model.sigma.abs() * (two + 0.1 / 2 * (one + three))
    torch.testing.assert_close(model(train.x)[:, 3], expected)


def test_l2p_takes_the_nearest_keys_which_learn_only_from_their_own_term():
    method = in_task(1, keys("l2p", pool=3, chosen=2, pull=0.5))
    model, batch = method.model, method.batch(np.array([0]))
    query = model.backbone(batch.x)[0]
    across = orthonormal_to(query[None], 1, np.random.default_rng(0))[0]
    model.keys.data = torch.stack([-query, query / query.norm() + 3**0.5 * across, 7 * query])
    assert model.choose(query[None]).tolist() == [[2, 1]]
    parts = evaluate(method.objective(batch)).parts()
    assert parts["keys"].item() == pytest.approx(0.5 * (0 + 0.5), abs=1e-6)
    of_keys, of_prompts = torch.autograd.grad(
        parts["stream"], [model.keys, model.prompts], allow_unused=True
    )
    assert of_keys is None and of_prompts.flatten(1).any(1).tolist() == [False, True, True]


def test_a_step_keeps_its_choice_of_prompts_while_the_keys_move():
    method = in_task(1, keys("l2p"))
    objective = method.objective(method.batch(np.arange(8)))
    before = evaluate(objective).parts()["stream"]
    method.model.keys.data.neg_()
    assert evaluate(objective).parts()["stream"] == before


def test_voting_is_labelled_and_gives_batches_of_one_task_their_commonest_prompts():
    method = in_task(2, keys("l2p", pool=4, chosen=2, voting=True))
    votes = torch.tensor([[0, 3], [3, 2], [2, 3]])
    assert method.model.voted(votes).tolist() == [[3, 2]] * 3
    sizes, predict = [], method.predict
    method.predict = lambda x: sizes.append(len(x)) or predict(x)
    score(method)
    assert sizes == [20, 20] and "leaks the task" in method.classifier


def test_dualprompt_trains_its_tasks_prefixes_and_tests_by_the_nearest_key_seen():
    method = in_task(2, keys("dualprompt"))
    model, batch = method.model, method.batch(method.stream.train.ids(2)[:1])
    assert torch.equal(model.own[1], model.own[0]) and not torch.equal(*model.keys[:2])
    query = model.backbone(batch.x)[0]
    model.keys.data = torch.stack([query + query.roll(1) / 10, -query, query])
    assert model.choose(query[None]).tolist() == [[0]]
    loss = evaluate(method.objective(batch))
    assert loss.parts()["keys"].item() == pytest.approx(0.1 * 2)
    (gradient,) = torch.autograd.grad(loss.total, model.own)
    assert gradient.flatten(1).any(1).tolist() == [False, True, False]


def test_coda_weighs_components_by_a_signed_cosine_and_starts_them_orthonormal():
    model = in_task(2, keys("coda-prompt")).model
    assert model.K.shape == (3, 2, 3, 8)  # the pool is capped at the width
    for stack in (model.P, model.K, model.A):
        rows = stack[:2, :, 1].flatten(0, 1).flatten(1)
        torch.testing.assert_close(rows @ rows.T, torch.eye(4))
    model.A.data[0, 0, 0] = torch.tensor([1.0, 2, 0, 0, 0, 0, 0, 0])
    model.K.data[0, 0, 0] = torch.tensor([-2.0, 0, 0, 0, 0, 0, 0, 0])
    weights = model.weights(torch.tensor([[3.0, 2, 9, 9, 9, 9, 9, 9]]))
    assert weights.shape == (1, 2, 2, 3) and weights[0, 0, 0, 0].item() == pytest.approx(-0.6)
    (gradient,) = torch.autograd.grad(model(everything().x[:2]).sum(), model.P)
    assert gradient.flatten(1).any(1).tolist() == [False, True, False]


@pytest.mark.parametrize("method", ["l2p", "dualprompt", "coda-prompt"])
def test_prompt_selection_is_reported_by_task_and_drawn(method):
    run = tiny.train(keys(method))
    shares = run.history().events(TaskEnd)[-1].method["prompt_shares"]
    assert [sum(row) for row in shares] == pytest.approx([1, 1, 1], abs=1e-3)
    drawn = labcore.figure("prompts", run.id).data()
    assert drawn[drawn["quantity"] == "prompt_percent"]["value"].sum() == pytest.approx(
        300, abs=0.1
    )


def test_inflora_takes_the_leading_directions_that_the_old_tasks_leave():
    C, M = torch.tensor([4.0, 3, 1, 0]).double().diag(), torch.eye(4).double()[:, :1]
    assert free_directions(C, M, 3).abs().tolist() == [[0, 1, 0, 0], [0, 0, 1, 0]]
    # The cumulative shares of 16, 9 and 1 are 0.615, 0.962 and 1.
    assert [first_basis(C, epsilon).shape[1] for epsilon in (0.5, 0.95, 0.97)] == [1, 1, 2]


def test_infloras_update_is_zero_on_the_old_tasks_inputs():
    run = tiny.train(keys("inflora"))
    bases = Checkpoint(run, "task-0002").state("method")["bases"]
    model = tiny.final_model(run)
    for A, B, M in zip(model.A[2], model.B[2], bases, strict=True):
        assert B.any() and M.shape[1] > 0
        torch.testing.assert_close(A @ A.T, torch.eye(2) / 3)
        assert (A @ M).abs().max() < 1e-6


@pytest.mark.parametrize(("method", "rows"), [("inflora", (1, 2)), ("sd-lora", (0, 2))])
def test_low_rank_updates_equal_weights_merged_by_hand(method, rows):
    model, x = models(keys(method), {"optimizer.lr": 0.5})[-1], everything().x[::10]
    found = model(x)
    assert not torch.allclose(found, model.head(model.backbone(x)), atol=1e-4)
    for block, place in enumerate(model.backbone.blocks()):
        weights = model.backbone[place].attention.qkv.weight.data.chunk(3)
        for task, (which, row) in ((t, pair) for t in range(3) for pair in enumerate(rows)):
            B, A, scale = model.B[task, block, which], model.A[task, block], 1
            if method == "sd-lora":
                A = A[which]
                scale = model.magnitudes[task] / (B.norm() * A.norm() if task < 2 else 1)
            weights[row].add_((scale * B @ A).detach())
    with evaluating(model):
        torch.testing.assert_close(model.head(transformer.features(model.backbone, x)), found)


def test_sd_loras_magnitudes_all_train_and_restart_with_each_task():
    assert (models(keys("sd-lora"))[-1].magnitudes != 0.8).all()
    method = in_task(1, keys("sd-lora"))
    method.model.magnitudes.data.fill_(2)
    method.task = 2
    method.begin_phase()
    assert method.model.magnitudes.tolist() == pytest.approx([0.8] * 3)


@pytest.mark.parametrize("method", METHODS)
def test_both_ends_of_a_line_have_their_checkpoints_own_loss(method):
    run, train = tiny.train(keys(method), {"optimizer.lr": 0.5}), everything()
    own = [F.cross_entropy(tiny.model_after(run, task)(train.x), train.y).item() for task in (1, 3)]
    measure = labcore.open_run(run.id).measure
    forward = measure("interpolation", task=3, from_task=1, points=3)["losses"]
    backward = measure("interpolation", task=1, from_task=3, points=3)["losses"]
    assert forward[::2] == pytest.approx(own, rel=1e-5)
    assert backward[::-1] == pytest.approx(forward, rel=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_forgetting_has_the_true_rise_or_is_refused(method):
    run, train = tiny.train(keys(method), {"optimizer.lr": 0.5}), everything()
    measure = labcore.open_run(run.id).measure
    if method not in ("simplecil", "ranpac", "l2p"):
        with pytest.raises(labcore.UserError, match="switches on new parts"):
            measure("forgetting")
        return
    x, y = train.x[:40], train.y[:40]
    before, after = (F.cross_entropy(tiny.model_after(run, task)(x), y).item() for task in (2, 3))
    rise = measure("forgetting", top=1)["tasks"][0]["rise"]
    assert rise == pytest.approx(after - before, abs=1e-5)


def test_eases_unknown_prototypes_have_no_curvature():
    run = tiny.train(keys("ease"), {"probe.enabled": True, "probe.per_task": 2})
    assert max(probe.eigenvalues[0] for probe in run.history().events(Probe)) < 1e4


def test_no_line_joins_two_random_projections():
    first, second = (tiny.train({"method.name": "ranpac", "seed": seed}) for seed in (0, 1))
    with pytest.raises(labcore.UserError, match="the network's seed is 0 in one"):
        labcore.open_run(second.id).measure("interpolation", from_run=first.id)


def test_a_run_without_steps_pauses_between_tasks_and_is_steered_from_there(monkeypatch):
    monkeypatch.setattr("labcore.jobs.pool.LabPool.fill", lambda self: None)
    run = tiny.new_run({"method.name": "ranpac", "method.projection": 20})
    train_here(run, lambda progress: run.request_pause())
    assert run.summary()["status"] == "paused" and run.state().share_done == 1 / 3
    with pytest.raises(labcore.UserError, match="Fork from task 0"):
        steer(run, {"method.pretrain_epochs": 1})
    assert steer(run, {"method.ridge": 2.0}).fork.task == 1


@pytest.mark.parametrize("epochs", [0, 1])
def test_the_plan_says_when_the_backbone_stays_random(epochs):
    notes = plan(tiny.experiment(keys("simplecil", pretrain_epochs=epochs))).notes
    assert any("keeps its random weights" in note for note in notes) == (epochs == 0)
