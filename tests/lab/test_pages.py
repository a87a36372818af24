import io

import pytest
import tiny
from app_pages import open_page
from made_up_runs import made_up_run

from labcore.config.experiment import parse_experiment
from labcore.config.presets import presets
from labcore.config.sweep_files import expand
from labcore.figures.build import build_figure, live_figure_names
from labcore.jobs import control, sweeps
from labcore.jobs.runs import train_here
from labcore.sharing.packing import write_archive
from labcore.store.runs import delete_run, run_ids, stored_run
from labcore.store.schema.run import Status
from labcore.store.studies import delete_sweep, save_sweep


@pytest.fixture
def started(monkeypatch):
    """Collects what Start hands over, in place of running it."""
    experiments = []
    monkeypatch.setattr(control, "start", lambda chosen: experiments.extend(chosen) or [])
    monkeypatch.setattr(
        sweeps,
        "start_sweep",
        lambda sweep: experiments.extend(parse_experiment(run.config) for run in sweep.runs()),
    )
    monkeypatch.setattr("streamlit.switch_page", lambda *_, **__: None)
    return experiments


@pytest.mark.parametrize(
    "name", [name for name, p in presets().items() if "paper" not in p["about"]]
)
def test_the_form_starts_exactly_what_the_preset_says(name, started):
    open_page("setup", preset=name).button[0].click().run()
    assert started == expand(presets()[name])


def test_the_first_preset_is_flatness_and_every_widget_has_help():
    page = open_page("setup")
    assert page.selectbox(key="preset").value == "flatness"
    widgets = [*page.selectbox, *page.number_input, *page.text_input, *page.toggle]
    assert len(widgets) > 25
    assert all(widget.help for widget in widgets)
    assert any("3 runs, about" in text.value for text in page.markdown)


def test_changes_go_into_the_url_and_come_back_from_it(started):
    page = open_page("setup")
    page.number_input(key="flatness/step.sam.rho").set_value(0.1)
    page.text_input(key="flatness/model.mlp.hidden").set_value("32, 16").run()
    query = {**page.query_params, "method.name": '["finetune","cold"]'}
    open_page("setup", **query).button[0].click().run()
    assert [(e.method.name, getattr(e.step, "rho", None)) for e in started] == [
        (method, rho) for method in ("finetune", "cold") for rho in (None, 0.1, 0.1)
    ]
    assert started[0].model.hidden == [32, 16]


def test_a_sweep_replaces_its_keys_widget_and_lives_in_the_url(started):
    page = open_page("setup", preset="cold-frontier")
    assert page.text_input(key="cold-frontier/swept/method.cold.V").disabled
    page.multiselect(key="cold-frontier/sweep").select("seed").run()
    assert "values for seed" in page.error[0].value
    page.text_input(key="cold-frontier/sweep.seed").set_value("3, 4")
    page.text_input(key="cold-frontier/sweep.method.V").set_value(".5, 2").run()
    open_page("setup", **page.query_params).button[0].click().run()
    assert [(e.method.V, e.seed) for e in started] == [(0.5, 3), (0.5, 4), (2, 3), (2, 4)]


def test_a_sweep_takes_words_and_lists(started):
    query = {
        "sweep": '["optimizer.name", "model.hidden"]',
        "sweep.optimizer.name": "sgd, adam",
        "sweep.model.hidden": '"[8], [4, 4]"',
    }
    open_page("setup", preset="cold", **query).button[0].click().run()
    assert [(e.optimizer.name, e.model.hidden) for e in started] == [
        (name, hidden) for name in ("sgd", "adam") for hidden in ([8], [4, 4])
    ]


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [("seed", "1, x", "whole number"), ("method.V", "1, 2", "has no key")],
)
def test_a_wrong_sweep_is_explained_and_blocks_start(key, text, message):
    page = open_page("setup", **{"sweep": key, f"sweep.{key}": text})
    assert message in page.error[0].value
    assert page.button[0].disabled


def test_a_wrong_value_is_explained_and_blocks_start():
    page = open_page("setup", **{"data.tasks": "50"})
    assert "at most 10" in page.error[0].value
    assert page.button[0].disabled


def test_live_page_resumes_a_paused_run_and_names_a_missing_one(monkeypatch):
    monkeypatch.setattr(control, "ensure_workers", lambda: None)
    monkeypatch.setattr("labcore.jobs.pool.ensure_workers", lambda: None)
    run = tiny.new_run()
    tiny.train_until(run, 8, monkeypatch)
    page = open_page("live", run=[run.id, "gone"])
    assert "gone" in page.warning[0].value
    page.button(key=f"resume-{run.id}").click().run()
    assert stored_run(run_ids()[0]).status is Status.QUEUED


def test_a_paper_preset_shows_the_papers_figure_as_the_papers():
    page = open_page("setup", preset="paper-wa-cifar100-inc10")
    shown = page.info[0].value.replace("\\", "")
    assert "not measured here: Plain 65.63 ± 0.91; C-Flat 67.00 ± 0.93" in shown
    assert "flatlab data get cifar100" in page.error[0].value


def test_a_run_opened_while_queued_draws_every_figure_once_it_has_trained():
    trained = tiny.new_run()
    opened_early = stored_run(trained.id)
    train_here(trained)
    names = live_figure_names([opened_early])
    assert "old-and-new" in names
    assert all(build_figure(name, [opened_early]).panels for name in names)


def click(page, label):
    return next(button for button in page.button if button.label == label).click().run()


def test_delete_on_a_sweep_that_has_just_gone_spares_the_next():
    run = tiny.new_run()
    _, shown = (save_sweep(name, [run.id], {}) for name in ("Next", "Shown"))
    assert click(open_page("sweeps"), "Delete").text[0].value == "Shown"
    page = open_page("sweeps")
    delete_sweep(shown.id)
    assert "Yes, delete" not in [button.label for button in click(page, "Delete").button]


def test_the_runs_page_lists_an_uploaded_archive_at_once():
    sent, archive = tiny.train(), io.BytesIO()
    write_archive([sent], archive)
    name = sent.name
    delete_run(sent.id)
    made_up_run("Mine")
    page = open_page("runs")
    page.file_uploader[0].set_value(("runs.zip", archive.getvalue(), "application/zip")).run()
    assert page.dataframe[0].value["Name"].tolist() == ["Mine", name]
    assert page.success
