"""Landscape shows the task that was asked for, says what it leaves out, and hands over to Print."""

import json
import shlex
from dataclasses import replace

import pytest
import tiny
from app_pages import open_page
from streamlit.testing.v1 import AppTest

import labcore
from labcore import registry
from labcore.analysis.measure import make_request, measure
from labcore.cli.analyses import why
from labcore.jobs.queue import pending_jobs
from labcore.jobs.runs import train_here
from labcore.paths import BUNDLE
from labcore.store.schema.run import Status
from labcore.ui.views.questions import kinds_of, views_by_question

SMALL = {"surface.points": "5", "surface.samples": "24"}


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    for module in ("pool", "control"):
        monkeypatch.setattr(f"labcore.jobs.{module}.ensure_workers", lambda: None)
    monkeypatch.setattr("labcore.ui.widgets.refresh.LONGEST_WAIT_SECONDS", 0)


def text_of(elements):
    return " ".join(each.value for each in elements).replace("\\", "")


def button(page, label):
    return next(each for each in page.button if each.label == label)


def short_run(monkeypatch):
    """Paused within the second of its three tasks."""
    run = tiny.new_run({"step.name": "sam"})
    tiny.train_until(run, 8, monkeypatch)
    return run


def test_a_links_task_is_kept_and_the_run_that_lacks_it_is_named(monkeypatch):
    long, short = tiny.train(), short_run(monkeypatch)
    page = open_page("landscape", run=[long.id, short.id], task="3", **SMALL)
    asked = {(job.read().run, job.read().request["task"]) for job in pending_jobs()}
    assert asked == {(long.id, 3)}
    assert "SAM is left out, since it has reached the end of task 1 and not of 3" in text_of(
        page.info
    )
    page.select_slider(key="task").set_value("1").run()
    assert {job.read().request["task"] for job in pending_jobs()} == {1}
    assert len(pending_jobs()) == 4 and not page.info


def test_the_task_is_by_default_the_last_that_all_have_and_never_changes_in_silence(monkeypatch):
    ids = [tiny.train().id, short_run(monkeypatch).id]
    assert open_page("landscape", run=ids).select_slider(key="task").value == "1"
    page = open_page("landscape", run=ids, task="5")
    assert text_of(page.warning) == "None of these runs has finished task 5. This is task 1."


def test_a_run_that_diverged_after_a_task_says_so(monkeypatch):
    run = short_run(monkeypatch)
    run.set_state(Status.DIVERGED)
    assert "diverged after task 1." in text_of(open_page("landscape", run=run.id).info)


def test_stop_outlasts_a_reload():
    run = tiny.train()
    button(open_page("landscape", run=run.id, **SMALL), "Stop").click().run()
    page = open_page("landscape", run=run.id, **SMALL)
    assert pending_jobs() == [] and "was stopped" in text_of(page.info)
    button(page, "Measure again").click().run()
    assert len(pending_jobs()) == 2


def test_measuring_again_keeps_the_finer_preview_until_it_has_caught_up():
    run = tiny.train()
    request = make_request(run, "surface", {"points": 41, "samples": 24})
    stages = measure(run, "surface", request)
    coarse, finer = next(stages), next(stages)
    stages.close()
    assert len(coarse.result.x) < len(finer.result.x) and not finer.complete
    stored = [
        len(run.analyses.read(each.key).result.x) for each in measure(run, "surface", request)
    ]
    assert stored[:2] == [len(finer.result.x)] * 2 and stored[-1] == 41


def test_the_page_leads_with_findings_and_print_takes_over_its_task():
    runs = [tiny.train(), tiny.train({"step.name": "sam"})]
    ids = [run.id for run in runs]
    shown = {}
    for task in ("3", "2"):  # task 2's results are the newer
        page = open_page("landscape", run=ids, task=task, **SMALL)
        tiny.work()
        shown[task] = [run.analyses.latest("surface").key for run in runs]
    page = open_page("landscape", run=ids, task="3", **SMALL)

    results = [run.analyses.records("hessian")[0].result for run in runs]
    table = page.dataframe[0].value
    tops = [result.eigenvalues[0] for result in results]
    assert [float(cell) for cell in table["λ1"]] == pytest.approx(tops, rel=1e-3)
    residuals = [max(result.residuals) for result in results]
    assert [float(cell.replace("−", "-")) for cell in table["Largest residual"]] == pytest.approx(
        residuals, rel=0.01
    )
    assert f"The top eigenvalue ranges from {min(tops):.3g} for" in text_of(page.markdown)

    printing = AppTest.from_file(str(BUNDLE / "pages" / "print.py"), default_timeout=60)
    for key in ("chosen_runs", "print_query"):
        printing.session_state[key] = page.session_state[key]
    words = shlex.split(printing.run().code[0].value)
    assert words[2] == "surface" and [w for w in words if w.startswith("surface-")] == shown["3"]


def asked_for():
    return {job.read().kind for job in pending_jobs()}


def test_every_analysis_has_a_link_that_measures_only_what_it_shows():
    run, reached = tiny.train(), set()
    page = open_page("landscape", run=run.id)
    for question, views in views_by_question().items():
        page.segmented_control(key="question").set_value(question).run()
        assert asked_for() == set(kinds_of(views[0]))
        reached |= {kind for view in views for kind in kinds_of(view)}
    assert reached == set(registry.names("analysis"))
    page = open_page("landscape", run=run.id, view="interpolation")
    assert page.segmented_control(key="question").value == "Where did training go?"
    assert page.pills[0].value == "interpolation"


def test_an_analysis_that_no_question_lists_can_be_reached(monkeypatch):
    own = replace(registry.get("analysis", "layers"), name="own", label="Own")
    monkeypatch.setitem(registry.declarations._declarations["analysis"], "own", own)
    page = open_page("landscape", run=tiny.train().id)
    page.segmented_control(key="question").set_value("More").run()
    assert asked_for() == {"own"}


def test_a_saved_epoch_and_the_adaptive_switch_reach_the_request_and_the_table():
    saved, other = tiny.train({"train.save_epochs": [1]}), tiny.train({"step.name": "sam"})
    page = open_page("landscape", run=[saved.id, other.id], **SMALL)
    page.selectbox(key="epoch/1/None").set_value("1").run()
    page.toggle(key="landscape/adaptive").set_value(True).run()
    (job,) = [job.read() for job in pending_jobs()]
    assert (job.run, job.request["epoch"], job.request["adaptive"]) == (saved.id, 1, True)
    assert "did not save epoch 1 of task 3" in text_of(page.info)
    tiny.work()
    assert list(page.run().dataframe[0].value["Matrix"]) == ["DHD (adaptive)"]
    assert "saved epoch 2 of" in text_of(open_page("landscape", run=saved.id, epoch="2").warning)


@pytest.mark.parametrize("method", ["er", "der"])
def test_the_page_the_command_and_python_say_why_alike(method, capsys):
    run = tiny.train({"method.name": method, "probe.stability": method == "er"})
    page = open_page("landscape", run=run.id, view="why", task="3", old="1")
    tiny.work()
    page.run()
    explanation = labcore.open_run(run.id).why(1)
    why(run.id, old=1, as_json=True)
    printed = json.loads(capsys.readouterr().out)["answers"]
    for answer, in_json in zip(explanation.answers, printed, strict=True):
        assert answer.text in text_of(page.markdown).replace("\u2060", "")
        assert list(answer.sentences) == in_json["sentences"]
        assert answer.verdict in explanation._repr_html_() and answer.verdict in repr(explanation)
    # DER's network grows, so its weights make no move.
    lacking = [answer.verdict == "Not measured" for answer in explanation.answers]
    assert lacking == [False, method == "der", False, method == "der"] and not page.error
    first = open_page("landscape", run=run.id, view="why", task="1")
    assert "no earlier task" in text_of(first.info)


@pytest.mark.browser
def test_the_surface_comes_to_the_first_screen_once_a_waiting_run_has_trained(lab, page):
    run = tiny.new_run({"data.name": "digits", "data.tasks": 2})
    run.set_state(Status.QUEUED, owners=[])
    page.set_viewport_size({"width": 1366, "height": 768})
    page.goto(f"{lab}/landscape?run={run.id}&task=2&surface.points=5")
    waiting = page.get_by_text("has not finished a task yet")
    waiting.wait_for()
    train_here(run)
    page.get_by_text("The top eigenvalue is").wait_for()
    page.get_by_role("button", name="Stop").wait_for(state="detached")
    assert waiting.count() == 0
    box = page.locator("[data-chart=surface] .gl-container canvas").first.bounding_box()
    assert box["y"] + box["height"] < 768
