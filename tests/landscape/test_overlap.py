"""The overlap of tasks' sharpest directions."""

import io

import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F
from landscape_cases import Wired, dense_hessian, quadratic, seeded_on_one_thread  # noqa: F401
from safetensors.torch import save_file
from torch import nn

import labcore
from labcore.analysis.run_subject import RunSubject
from labcore.errors import UserError
from labcore.figures.build import build_figure
from labcore.landscape.overlap import Overlaps, disjoint_halves, sharp_directions


def test_the_planes_worked_by_hand():
    """span(e₁, e₂) and span(e₁, (e₂ + e₃)/√2), with gradients (3, 2, 1) and (3, 2, 2)."""
    first, second = quadratic([3, 2, 1]), quadratic([3, 2, 1])
    second[0].matrix[1:, 1:] = torch.tensor([[1.5, 0.5], [0.5, 1.5]])
    tables = Overlaps(io.BytesIO())
    for problem in (first, second):
        found = sharp_directions(*problem, k=2)
        tables.add(found, found)
    assert tables.overlaps == pytest.approx(np.array([[1, 0.75], [0.75, 1]]), abs=1e-5)
    shares = np.array([[13 / 14, 13 / 17], [13.5 / 14, 1]])
    assert tables.gradient_shares == pytest.approx(shares, abs=1e-5)
    assert tables.cosines[0, 1] == pytest.approx(15 / (14 * 17) ** 0.5)


@pytest.mark.parametrize(
    ("values", "separated"), [([3, 2, 1], True), ([3, 2, 1.9], False), ([3, 0, 0], False)]
)
def test_a_close_next_eigenvalue_is_noticed(values, separated):
    assert sharp_directions(*quadratic(values), k=2).separated is separated


@pytest.mark.parametrize("sizes", [[9], [1] * 9, [3, 5, 1]])
def test_the_halves_are_disjoint_and_even(sizes):
    batches = [(x[:, None], x[:, None]) for x in torch.arange(9.0).split(sizes)]
    halves = disjoint_halves(nn.Linear(1, 1), F.mse_loss, batches)
    first, second = ([n for _, y in half for n in y.flatten().tolist()] for half in halves)
    assert sorted(first + second) == list(range(9)) and (len(first), len(second)) == (5, 4)


@pytest.mark.parametrize("backbone", [False, True])
def test_a_run_against_dense_hessians(backbone, monkeypatch):
    monkeypatch.setattr("labcore.analysis.kinds.overlap.IN_MEMORY_BYTES", 1)
    folder = tiny.train({"model.hidden": [2]})
    found = labcore.open_run(folder.id).measure("overlap", top=2, backbone=backbone)
    subject = RunSubject(folder)
    model = subject.model_at(3).eval()
    model.head.requires_grad_(not backbone)
    free = [parameter for parameter in model.parameters() if parameter.requires_grad]

    def plain(loss, batches):
        ((x, y),) = batches
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss(model(x), y), free)])
        vectors = torch.linalg.eigh(dense_hessian(model, loss, batches)).eigenvectors
        return vectors[:, -2:], F.normalize(gradient.double(), dim=0)

    samples = [subject.sample(3, [task], "train", 1024, 256) for task in (1, 2, 3)]
    both = [
        [plain(s.loss, half) for half in disjoint_halves(model, s.loss, s.batches)] for s in samples
    ]
    for i, j in np.ndindex(3, 3):
        (u, g), (v, h) = both[i][0], both[j][i == j]
        expected = [(u.T @ v).square().sum() / 2, (u.T @ h).square().sum(), g @ h]
        cells = [found[key][i][j] for key in ("overlaps", "gradient_shares", "cosines")]
        # As accurate as the eigenvectors, whose residual is 1e-3.
        assert cells == pytest.approx([each.item() for each in expected], abs=2e-3)
    assert (
        found.random_overlap == 2 / sum(map(torch.numel, free)) == 2 / found.measured_on.parameters
    )
    assert ("backbone alone" in found.measured_on.text) == backbone


def test_the_figure_finds_the_mean_and_names_the_doubtful_tasks():
    folder = tiny.train({"model.hidden": [2]})
    run = labcore.open_run(folder.id)
    run.measure("overlap", task=2, top=1)
    record = folder.analyses.latest("overlap")
    result = record.result.replace(overlaps=[[0.9, 0.25], [0.25, 0.3]], separated=[False, True])
    figure = build_figure("overlap", [folder], [record.replace(result=result)])
    assert "is 0.25 (within a task, 0.6)" in figure.finding
    assert "λ₁ ≈ λ₂ for task 1," in figure.cautions[0] and "for task 2." in figure.cautions[1]
    assert figure.panels[1].marks[0].values[1, 0] == result.gradient_shares[0][1]
    with pytest.raises(UserError, match="no pair of tasks"):
        run.measure("overlap", task=1)


def tracked(model, tmp_path):
    save_file(model.state_dict(), file := tmp_path / "weights.safetensors")
    tasks = [[(torch.randn(12, 3), torch.randint(2, (12,)) + 2 * task)] for task in range(2)]
    return labcore.from_checkpoints(model, F.cross_entropy, [file, file], tasks=tasks)


def test_every_head_of_a_users_model_is_left_out(tmp_path):
    model = Wired(
        lambda m, x: torch.cat([head(m.body(x).tanh()) for head in m.heads], 1),
        heads=nn.ModuleList(nn.Linear(4, 2) for _ in range(2)),
        body=nn.Linear(3, 4),
    )
    measured_on = tracked(model, tmp_path).measure("overlap", top=1, backbone=True).measured_on
    assert measured_on.parameters == 16 and "without heads.0, heads.1" in measured_on.text
    with pytest.raises(UserError, match="nothing but its head"):
        tracked(nn.Linear(3, 4), tmp_path).measure("overlap", backbone=True)


def test_a_hidden_layer_is_not_taken_for_a_head_that_is_no_module(tmp_path):
    model = Wired(
        lambda m, x: m.body(x).tanh() @ m.rows,
        body=nn.Linear(3, 4),
        rows=nn.Parameter(torch.randn(4, 4)),
    )
    with pytest.raises(UserError, match="no module that is its head"):
        tracked(model, tmp_path).measure("overlap", backbone=True)
