import copy
import itertools
from dataclasses import replace

import numpy as np
import pytest
import tiny
import tomli_w
import torch
from torch.func import functional_call
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from zips import packed

from labcore.comparison.labels import shown_names
from labcore.config.presets import preset, presets
from labcore.config.sweep_files import SweepOptions, expand
from labcore.data.sampling import draw_sample
from labcore.jobs.forks import fork_run
from labcore.jobs.runs import train_here
from labcore.jobs.sweeps import matching_runs, sweep_id
from labcore.landscape import quick_curvature as quick
from labcore.landscape.planes.following import follow, sketch
from labcore.sharing.importing import import_archive
from labcore.store.run import RunFolder
from labcore.store.schema.events import Note, Probe
from labcore.training import probes
from labcore.training.estimate import plan

OFF = {"probe.enabled": True, "probe.per_task": 3}
ON = OFF | {"probe.surface": True}


def readings(run):
    return run.history().events(Probe)


def curvature(run):
    return [{k: v for k, v in p.to_table().items() if k != "surface"} for p in readings(run)]


def notes(run):
    return [note.text for note in run.history().events(Note)]


@pytest.mark.parametrize("model", [{"model.hidden": [6]}, tiny.CNN])
def test_the_grid_is_the_loss_displaced_along_the_dense_hessians_eigenvectors(model, monkeypatch):
    monkeypatch.setattr(quick, "TOLERANCE", 1e-5)
    monkeypatch.setattr(quick, "most_products", lambda k: 200)
    learner = tiny.learner(ON, model)
    learner.begin_task(2)
    surface = (
        probes.Prober(tiny.experiment(ON, model), learner.method).measure(learner.method).surface
    )

    sample = draw_sample(learner.method.stream, 0, 2, 24)
    ((x, y),) = sample.batches
    network, x = copy.deepcopy(learner.method.model).double().eval(), x.double()
    named = dict(network.named_parameters())
    centre = parameters_to_vector(named.values()).detach()

    def loss(vector):
        pieces = vector.split([each.numel() for each in named.values()])
        weights = {k: piece.view(named[k].shape) for k, piece in zip(named, pieces, strict=True)}
        return sample.loss(functional_call(network, weights, x), y)

    values, vectors = torch.linalg.eigh(torch.autograd.functional.hessian(loss, centre))
    assert surface.curvatures == pytest.approx(values[[-1, -2]].tolist(), rel=1e-4)
    assert surface.coordinates == pytest.approx(np.linspace(-0.5, 0.5, 11))
    expected = np.empty((11, 11))
    for (i, a), (j, b) in itertools.product(enumerate(surface.coordinates), repeat=2):
        vector_to_parameters(centre + a * vectors[:, -1] + b * vectors[:, -2], named.values())
        expected[i, j] = sample.loss(network(x), y).item()
    mirrored = [expected[::down, ::across] for down in (1, -1) for across in (1, -1)]
    assert min(abs(each - surface.losses).max() for each in mirrored) < 1e-3 * np.ptp(expected)


@pytest.mark.parametrize("model", [{}, tiny.CNN, {"method.name": "der"}])
def test_it_changes_neither_the_run_nor_its_curvature(model):
    noisy = {"data.augment": True, "probe.samples": "auto", "step.name": "cflat++"}
    on, off = tiny.train(ON, model, noisy), tiny.train(OFF, model, noisy)
    assert [len(p.surface.losses) for p in readings(on)] == [11] * 9
    assert all(p.surface is None for p in readings(off))
    assert tiny.weights_hash(on) == tiny.weights_hash(off)
    assert curvature(on) == curvature(off)
    assert shown_names([on, off]) == [off.name, off.name]


def test_axes_follow_their_vectors_through_flips_and_crossings():
    torch.manual_seed(0)
    before = torch.linalg.qr(torch.randn(100_000, 2))[0].T
    after = torch.stack([0.6 * before[0] + 0.8 * before[1], -0.8 * before[0] + 0.6 * before[1]])
    overlaps = sketch(before) @ sketch(after).T
    torch.testing.assert_close(overlaps, before @ after.T, atol=0.03, rtol=0)
    order, signs = follow(sketch(before), sketch(after))
    assert (order, signs.tolist()) == ([1, 0], [-1, 1])


def test_axes_follow_when_the_head_grows():
    torch.manual_seed(0)
    before = torch.linalg.qr(torch.randn(100_000, 2))[0].T
    after = torch.cat([-0.9 * before.flip(0), 0.002 * torch.randn(2, 40_000)], dim=1)
    overlaps = sketch(before) @ sketch(after).T
    torch.testing.assert_close(overlaps, torch.tensor([[0, -0.9], [-0.9, 0]]), atol=0.03, rtol=0)


@pytest.mark.parametrize("method", [{}, {"method.name": "der"}])
def test_the_picture_stays_when_the_solver_flips_or_swaps_its_vectors(method, monkeypatch):
    usual, calls = tiny.train(ON, method), itertools.count()
    surface = probes.Prober._surface

    def shuffled(prober, problem, loss, top):
        if call := next(calls):
            order = [call % 2, 1 - call % 2]
            signs = torch.tensor([[-1.0], [(-1.0) ** (call // 2)]])
            top = replace(top, values=top.values[order], vectors=top.vectors[order] * signs)
        return surface(prober, problem, loss, top)

    monkeypatch.setattr(probes.Prober, "_surface", shuffled)
    assert readings(tiny.train(ON, method)) == readings(usual)


def test_frames_carry_on_across_a_pause_a_fork_and_an_archive(monkeypatch, tmp_path):
    straight, paused = tiny.train(ON), tiny.new_run(ON)
    fork = fork_run(straight, 1, None)
    train_here(fork)
    for step in (3, 7, 11, 15):
        tiny.train_until(paused, step, monkeypatch)
    file = packed([paused])
    monkeypatch.setenv("FLATLAB_HOME", str(tmp_path / "other"))
    (imported,) = import_archive(file).added
    train_here(imported)
    assert readings(imported) == readings(fork) == readings(straight)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, MemoryError, RuntimeError])
def test_a_surface_that_fails_costs_only_itself(error, monkeypatch):
    def failing(*_):
        raise error("no room")

    monkeypatch.setattr(probes, "loss_surface", failing)
    run = tiny.train(ON)
    assert readings(run) == readings(tiny.train(OFF))
    cause = "no room" if error is RuntimeError else "The device ran out of memory."
    assert notes(run) == [f"This probe has no surface: {cause}"]


def test_losses_that_overflow_are_stored_as_null(monkeypatch):
    monkeypatch.setattr(probes, "RADIUS", 1e30)
    losses = readings(tiny.train(ON))[-1].surface.losses
    assert losses[0][0] is None and losses[5][5] > 0


def test_one_eigenvector_gives_no_surface_and_a_note():
    run = tiny.train(ON, {"probe.top": 1})
    assert [p.surface for p in readings(run)] == [None] * 9
    assert "Set probe.top to 2" in notes(run)[0]


def test_a_larger_model_gets_a_coarser_grid_and_a_note():
    def planned(**overrides):
        return plan(expand(preset("flatness"), overrides={"device": "cpu", **overrides})[0])

    assert planned().notes == []
    assert planned().seconds > planned(probe={"surface": False}).seconds
    (note,) = planned(model={"name": "cnn"}).notes
    assert "only 5×5 points" in note


def test_the_quick_presets_have_it_and_the_papers_do_not():
    for name, table in presets().items():
        assert table.get("probe", {}).get("surface", False) != ("paper" in table["about"]), name


def test_sweeps_of_the_first_release_keep_their_id_and_their_runs():
    flatness = expand(preset("flatness"))
    assert sweep_id(flatness, SweepOptions(name="flatness")) == "study-782f27c5d3"

    def matches():
        return [run and run.id for run in matching_runs([*map(tiny.experiment, (ON, OFF))])]

    run = tiny.new_run(OFF)
    assert matches() == [None, run.id]
    config = RunFolder(run.path).config
    del config["probe"]["surface"]
    (run.path / "config.toml").write_text(tomli_w.dumps(config))
    assert matching_runs([tiny.experiment(ON)])[0].id == run.id
    assert matches() == [None, run.id]  # never for two runs of one sweep
