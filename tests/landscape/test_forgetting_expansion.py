import json
from copy import deepcopy

import pytest
import tiny
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn
from torch.func import functional_call
from torch.nn.utils import parameters_to_vector

import labcore
from labcore.analysis.measure import make_request, measure
from labcore.analysis.run_subject import RunSubject
from labcore.errors import UserError
from labcore.figures.build import build_figure
from labcore.figures.export.files import export
from labcore.figures.print_style import PrintStyle
from labcore.figures.render.paper import to_matplotlib
from labcore.landscape.expansion import Move
from labcore.store.schema.analyses import ForgettingResult


def moved(model, scale=0.2):
    after = deepcopy(model)
    for parameter in after.parameters():
        parameter.data += scale * torch.randn_like(parameter)
    return after


def explain(run, **options):
    return list(measure(run, "forgetting", make_request(run, "forgetting", options)))


def test_the_expansion_of_a_quadratic_is_exact_and_covers_frozen_weights_that_moved():
    torch.manual_seed(0)
    before = nn.Linear(3, 2).double()
    before.bias.requires_grad = False
    batches = [(torch.randn(n, 3), torch.randn(n, 2)) for n in (9, 2)]
    found = Move(before, moved(before, 2.0)).expand(F.mse_loss, batches, k=8)
    assert found.linear + found.quadratic == pytest.approx(found.weights_rise, rel=1e-10)
    assert found.path_rises[5] == pytest.approx(found.linear / 2 + found.quadratic / 4)
    assert (found.move_share, found.quadratic_share) == pytest.approx((1, 1))
    assert found.buffers_rise == 0 and not before.bias.requires_grad


def test_every_term_matches_a_dense_hessian_and_buffers_count_apart():
    torch.manual_seed(1)
    before = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 3)).double()
    x, y = torch.randn(30, 3).double(), torch.randint(3, (30,))
    after = moved(before)
    after(x + 2)
    found = Move(before, after).expand(F.cross_entropy, [(x[:25], y[:25]), (x[25:], y[25:])], k=2)

    shapes = {name: p.shape for name, p in before.eval().named_parameters()}

    def loss(flat):
        pieces = zip(shapes.items(), flat.split([s.numel() for s in shapes.values()]), strict=True)
        weights = {name: piece.view(shape) for (name, shape), piece in pieces}
        return F.cross_entropy(functional_call(before, weights, x), y)

    start, end = (parameters_to_vector(m.parameters()).detach() for m in (before, after))
    move, dense = end - start, torch.autograd.functional.hessian(loss, start)
    values, vectors = torch.linalg.eigh(dense)
    along = (move @ vectors[:, -2:]).square()
    at_end = F.cross_entropy(after.eval()(x), y).detach()
    exact = {
        "linear": torch.autograd.functional.jacobian(loss, start) @ move,
        "quadratic": move @ dense @ move / 2,
        "weights_rise": loss(end) - loss(start),
        "buffers_rise": at_end - loss(end),
        "loss_after": at_end,
    }
    assert {k: getattr(found, k) for k in exact} == pytest.approx(
        {k: v.item() for k, v in exact.items()}
    )
    assert abs(found.buffers_rise) > 1e-3
    # As accurate as the eigenvectors, whose residual is 1e-3.
    assert found.move_share == pytest.approx(float(along.sum() / (move @ move)), rel=1e-2)
    assert found.quadratic_share == pytest.approx(
        float(values[-2:] @ along / (move @ dense @ move)), rel=1e-2
    )


def test_no_move_has_no_shares():
    model, batches = nn.Linear(2, 1), [(torch.eye(2), torch.ones(2, 1))]
    found = Move(model, model).expand(F.mse_loss, batches, k=1)
    assert (found.weights_rise, found.move_share, found.quadratic_share) == (0, None, None)


def test_a_run_is_explained_with_the_later_classes_at_both_ends(tmp_path):
    run = tiny.train({"model.batchnorm": True})
    partial, record = explain(run, top=2)
    assert (partial.complete, record.complete) == (False, True)
    subject = RunSubject(run)
    for row in record.result_as(ForgettingResult).tasks:
        batch = subject.stream.train.batch(subject.stream.train.ids(row.task))
        before, after = (
            F.cross_entropy(subject.model_at(task).eval()(batch.x), batch.y).item()
            for task in (2, 3)
        )
        assert row.rise == pytest.approx(after - before, abs=1e-5)
        assert row.rise == pytest.approx(row.weights_rise + row.buffers_rise)
    figure = build_figure("forgetting", [run, run], [partial, record])
    assert any(record.measured_on.text in note for note in figure.notes)
    assert any("BatchNorm" in note for note in figure.cautions)
    export(figure, tmp_path / "figure.csv")
    table = (tmp_path / "figure.csv").read_text("utf-8")
    assert all(name in table for name in ("buffers_rise", "predicted", "move_share", "path_rise"))


@pytest.mark.parametrize("count", [1, 3])
def test_the_figure_has_a_short_legend_and_fits_one_column(count):
    run = tiny.train({"data.tasks": 6})
    *_, record = measure(run, "forgetting", make_request(run, "forgetting", {"top": 2}))
    figure = build_figure("forgetting", [run] * count, [record] * count)
    good = sum(
        abs(row.predicted - row.weights_rise) <= abs(row.weights_rise) / 4
        for row in record.result.tasks
    )
    assert f"within 25% on {good} of 5 old tasks" in figure.finding
    assert len(figure.legend()) == 7
    assert to_matplotlib(figure, PrintStyle(width="one-column")).get_figheight() < 7


def test_the_first_task_and_a_changed_network_are_refused(monkeypatch):
    run = tiny.train()
    with pytest.raises(UserError, match="no earlier task"):
        explain(run, task=1)
    smaller = tiny.learner({"model.hidden": [8]}).method.model
    models = {2: smaller, 3: tiny.final_model(run)}
    monkeypatch.setattr(RunSubject, "model_at", lambda self, task: models[task])
    with pytest.raises(UserError, match="parameter space"):
        explain(run)


@pytest.mark.parametrize(("move", "rise"), [([0.0, 1.0], 0.5), ([1.0, 0.0], 2.0)])
def test_the_bound_worked_by_hand(move, rise, tmp_path):
    model = nn.Linear(2, 1, bias=False)
    files = [tmp_path / f"{task}.safetensors" for task in (1, 2)]
    for file, weights in zip(files, ([0.0, 0.0], move), strict=True):
        save_file({"weight": torch.tensor([weights])}, file)
    task = [(torch.tensor([[2.0, 0.0], [0.0, 1.0]]), torch.zeros(2, 1))]  # H = diag(4, 1)
    run = labcore.from_checkpoints(model, F.mse_loss, files, tasks=[task, task])
    (row,) = run.measure("forgetting").tasks
    assert (row.rise, row.bound, row.bound_ratio) == pytest.approx((rise, 2, 2 / rise))


def test_a_record_from_before_the_bound_shows_it():
    run = tiny.train()
    fresh = labcore.open_run(run.id).measure("forgetting", top=1)
    (path,) = (run.path / "analysis").glob("*.json")
    stored = json.loads(path.read_text("utf-8"))
    for row in stored["result"]["tasks"]:
        del row["bound"], row["bound_ratio"]
    path.write_text(json.dumps(stored), "utf-8")
    assert run.analyses.latest("forgetting").result.to_table() == fresh
    assert all(0 < row.quadratic < row.bound for row in fresh.tasks)


def test_the_bounds_figure_parts_flatter_from_moved_less():
    runs = [tiny.train(), tiny.train({"seed": 1})]
    record = explain(runs[0], top=1)[-1]
    result = record.result
    flatter = [row.replace(eigenvalues=[row.eigenvalues[0] / 8]) for row in result.tasks]
    other = record.replace(result=result.replace(tasks=flatter, move_norm=2 * result.move_norm))
    figure = build_figure("forgetting-bound", runs, [record, other])
    assert "is 0.5 times" in figure.finding
    assert "0.125 from λmax, and 4 from ‖Δ‖²" in figure.finding
    assert "quadratic term alone" in figure.cautions[0]
    dots = figure.panels[0].marks[1]
    assert list(zip(dots.x, dots.y, strict=True)) == [(row.bound, row.rise) for row in result.tasks]
