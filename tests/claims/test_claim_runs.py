"""A tiny claim from an empty store to its verdict, by command and on the page."""

import json
from itertools import pairwise
from statistics import fmean, linear_regression

import numpy as np
import pytest
import tomli_w
import torch
from app_pages import open_page
from tiny import BASE, experiment, train, train_sweep_here, work
from torch.nn.utils import parameters_to_vector
from typer.testing import CliRunner

import labcore
from labcore.claims import claim as catalogue
from labcore.claims import findings, outlook, wording
from labcore.claims.claim import claim_numbered, read_claim
from labcore.claims.figure import finding_figure
from labcore.claims.findings import assess, prepare_claim
from labcore.claims.verdicts import Verdict
from labcore.cli.app import app
from labcore.data.library.storing import store_dataset
from labcore.data.readers.raw import RawDataset, RawSplit
from labcore.errors import UserError
from labcore.figures.export.files import render
from labcore.jobs import sweeps
from labcore.jobs.overview import estimate_bytes
from labcore.jobs.runs import plan_all, train_here
from labcore.models.backbones import hub
from labcore.store.listing import disk_bytes
from labcore.store.runs import delete_run, run_ids

PASSES = {"kind": "ratio", "metric": "gradient_passes", "arm": "C-Flat", "against": "SAM"}


@pytest.fixture
def tiny_claim(tmp_path, monkeypatch):
    """Claim 3 on tiny data, saying that C-Flat takes twice SAM's passes, which is certain."""
    folder = tmp_path / "3-tiny"
    folder.mkdir()
    table = claim_numbered(3).model_dump(exclude={"folder", "number"}, exclude_defaults=True)
    table["controls"] = [{**PASSES, "name": "Gain", "kind": "difference", "metric": "forgetting"}]
    table["checks"] = [{**PASSES, "name": "Twice", "above": 1.9, "below": 2.1, "why": "4 to 2."}]
    sweep = BASE | {"sweep": {"step.name": ["sam", "cflat"], "seed": [0, 1]}}
    for name, content in {"claim": table, "quick": sweep, "paper": sweep}.items():
        (folder / f"{name}.toml").write_text(tomli_w.dumps(content), "utf-8")
    claim = read_claim(folder)
    monkeypatch.setattr(catalogue, "claims", lambda: {3: claim})
    monkeypatch.setattr("streamlit.page_link", lambda *_, **__: None)  # needs the app's navigation
    return claim


def command(*arguments):
    result = CliRunner().invoke(app, ["claims", *arguments])
    assert result.exit_code == 0, result.exception
    return result.stdout


def texts(page):
    return "\n".join(each.value for each in (*page.markdown, *page.caption, *page.error))


def test_a_claim_is_run_judged_and_not_run_twice(tiny_claim, monkeypatch):
    monkeypatch.setattr(sweeps, "run_sweep", train_sweep_here)
    assert "not measured (0 of 4 runs done)" in command()
    (answer,) = json.loads(command("3", "--run", "--json"))
    check, control = answer["measures"]
    assert (answer["verdict"], check["verdict"], control["verdict"]) == ("holds", "holds", None)
    assert check["estimate"] == pytest.approx({"mean": 2, "low": 2, "high": 2, "count": 2})

    (finding,) = assess([tiny_claim], "quick")
    forgetting = [run.summary()["forgetting"] for run in finding.runs]
    expected = fmean(forgetting[2:]) - fmean(forgetting[:2])
    assert control["estimate"]["mean"] == pytest.approx(expected)
    assert b"interval" in render(finding_figure(finding), "csv")
    assert "| 1.9 to 2.1 | 2.000 (2.000 to 2.000) | 2 | holds |" in command("--run", "--markdown")
    assert len(run_ids()) == 4
    assert "Holds" in texts(open_page("claims"))
    delete_run(finding.runs[0].id)
    assert "not measured (3 of 4 runs done)" in command()


def test_the_page_says_what_running_costs_and_can_stop_it(tiny_claim, monkeypatch):
    monkeypatch.setattr("labcore.jobs.pool.LabPool.fill", lambda self: None)
    page = open_page("claims")
    assert texts(page).count("4 runs to train\\: about") == 2
    assert "Stop" not in [button.label for button in page.button]
    page.button("run-claims").click().run().button("stop-run-claims").click().run()
    assert [run.status for run in prepare_claim(tiny_claim, "quick").runs()] == ["paused"] * 4
    page.button("run-claim").click().run()
    work()
    shown = texts(open_page("claims")).replace("\\", "")
    assert "The claim holds. Gradient passes: C-Flat ÷ SAM is 2.000 (2.000 to 2.000)" in shown
    assert "to train" not in shown


def test_a_verdict_comes_with_its_runs_warnings(tiny_claim):
    runs = prepare_claim(tiny_claim, "quick").runs()
    for run in runs:
        train_here(run)
        warnings = ["The loss exploded."] * (run is runs[1])
        run.set_state("finished", results=run.state().results.replace(warnings=warnings))
    told = f"1 run with warnings, such as {runs[1].name} ({runs[1].id}): The loss exploded."
    assert told in command() and told in texts(open_page("claims")).replace("\\", "")


def test_a_run_that_claims_share_is_counted_once():
    shared = assess([claim_numbered(6), claim_numbered(7)], "quick")
    assert outlook.work_left(shared).runs == sum(len(each.slots) for each in shared) - 10


OGD = {"method.name": "ogd", "method.gradients": 8}


@pytest.mark.parametrize("method", [{"method.name": "er"}, OGD, OGD | {"train.checkpoint_mib": 0}])
def test_the_disk_estimate_is_near_what_a_run_writes(method):
    keys = method | {"model.hidden": [512], "train.snapshots": 0}
    estimated = estimate_bytes(experiment(keys), plan_all([experiment(keys)])[0])
    assert estimated == pytest.approx(disk_bytes(train(keys).path), rel=0.15)


def test_an_unfinished_or_diverged_run_leaves_no_verdict(tiny_claim):
    *others, last = prepare_claim(tiny_claim, "quick").runs()
    for run in others:
        train_here(run)
    for status in ("paused", "diverged"):
        last.set_state(status, "The loss is NaN.")
        (finding,) = assess([tiny_claim], "quick")
        assert (finding.verdict, finding.done) == (Verdict.UNMEASURED, 3)
        assert not any(result.estimate for result in finding.results)
        assert f"3 of 4 runs done, 1 {status}" in command()
    assert f"({last.id}) diverged. The loss is NaN." in command("--markdown")
    assert "The loss is NaN" in texts(open_page("claims"))


@pytest.mark.parametrize("query", [{}, {"scale": "paper", "claim": "9"}, {"claim": "<b>"}])
def test_an_empty_store_shows_nothing_as_measured(query):
    page = open_page("claims", **query)
    shown = texts(page)
    assert shown.count("Not measured") >= 11
    assert not any(word in shown for word in ("Holds", "Does not hold", "Not resolved"))
    assert ("has not been run" in shown) == page.button("run-claim").disabled == ("scale" in query)
    assert run_ids() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["11"], "no claim 11"),
        (["--jobs", "2"], "Add --run"),
        (["--run", "--scale=paper"], "cifar"),
    ],
)
def test_the_command_refuses_before_it_creates_a_run(arguments, cause):
    assert cause in str(CliRunner().invoke(app, ["claims", *arguments]).exception)
    assert run_ids() == []


def test_a_ratio_of_zero_is_unresolved_once_its_runs_are_done(tiny_claim, monkeypatch):
    train_sweep_here(prepare_claim(tiny_claim, "quick"))
    monkeypatch.setattr(findings.Outcome, "value", lambda outcome, metric: 0.0)
    (finding,) = assess([tiny_claim], "quick")
    assert finding.verdict is Verdict.UNRESOLVED
    assert wording.measured(finding.results[0]) == "no ratio: a value is 0 or less"
    assert "no ratio" in texts(open_page("claims"))
    monkeypatch.setattr(findings.Outcome, "value", lambda outcome, metric: None)
    (finding,) = assess([tiny_claim], "quick")
    assert finding.verdict is Verdict.UNRESOLVED
    assert wording.measured(finding.results[0]) == "a seed gives no value"


def test_looking_at_a_claim_fetches_no_pretrained_model(monkeypatch):
    monkeypatch.setattr(hub, "require_extra", lambda: None)
    monkeypatch.setattr(hub, "find_file", lambda *_: pytest.fail("asked for a file of the model"))
    with pytest.raises(UserError, match="imagenet-r"):
        outlook.work_left(assess([claim_numbered(9)], "paper"))
    images = RawSplit(np.zeros((200, 3, 8, 8), np.uint8), np.arange(200) % 40)
    store_dataset("imagenet-r", RawDataset(list(map(str, range(40))), {"train": images}), "made up")
    assert outlook.work_left(assess([claim_numbered(9)], "paper")) is None


def test_a_slope_is_fitted_to_analyses_that_the_sweep_makes(tiny_claim, monkeypatch):
    monkeypatch.setattr("labcore.jobs.pool.LabPool.fill", lambda self: None)
    folder, rates = tiny_claim.folder, [0.02, 0.05, 0.2]
    table = tiny_claim.model_dump(exclude={"folder", "number", "controls"}, exclude_defaults=True)
    slope = {"kind": "slope", "metric": "last_accuracy", "arm": "All", "per": "move_length"}
    table |= {"arms": {"All": {}}, "checks": [{**slope, "name": "", "above": 0.0, "why": ""}]}
    sweep = BASE | {"sweep": {"optimizer.lr": rates}, "study": {"measure": ["move_length"]}}
    for name, content in {"claim": table, "quick": sweep}.items():
        (folder / f"{name}.toml").write_text(tomli_w.dumps(content), "utf-8")
    findings.read_sweep.cache_clear()
    claim = read_claim(folder)
    train_sweep_here(stored := prepare_claim(claim, "quick"))
    assert wording.progress(assess([claim], "quick")[0]) == "0 of 3 runs done, 3 not measured"
    sweeps.start_sweep(stored)
    work()

    def doublings(run):
        weights = [parameters_to_vector(run.model(task).parameters()) for task in (1, 2, 3)]
        return fmean(torch.dist(a, b).log2().item() for a, b in pairwise(weights))

    runs = [labcore.open_run(run.id) for run in stored.runs()]
    accuracies = [run.summary()["last_accuracy"] for run in runs]
    (result,) = assess([claim], "quick")[0].results
    expected = linear_regression(list(map(doublings, runs)), accuracies).slope
    assert result.seeds == {0: pytest.approx(expected, rel=1e-4)}
    assert wording.quantity(result.measure) == "Last accuracy per doubling of move length: All"
