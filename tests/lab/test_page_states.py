"""No page fails, whatever the store holds and the URL asks for."""

import shutil

import pytest
import troubled_store
from app_pages import open_page

from labcore.figures.build import build_figure
from labcore.figures.description import Points
from labcore.store.runs import stored_run

PAGES = ("setup", "live", "landscape", "compare", "sweeps", "print", "claims", "runs", "data")
OF_RUNS = ("live", "landscape", "compare", "print")
KEYS = (
    "run study preset view task figure record baseline split columns claim scale width labels "
    "font_size sweep data.name data.tasks data.scenario method.name optimizer.name surface.points "
    "surface.radius seeds"
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("troubles")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLATLAB_HOME", str(scratch / "home"))
        return scratch / "home", *troubled_store.fill(scratch)


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    for module in ("jobs.pool", "jobs.control", "ui.measurements", "ui.comparison_progress"):
        monkeypatch.setattr(f"labcore.{module}.ensure_workers", lambda: None)
    monkeypatch.setattr("labcore.ui.patience.LONGEST_SECONDS", 0)


@pytest.fixture
def ids(original, private_store):
    home, runs, study = original
    shutil.copytree(home, private_store)
    return {**runs, "study": study}


def messages(page):
    shown = " ".join(each.value for each in (*page.info, *page.warning, *page.error))
    return shown.replace("\\", "")


@pytest.mark.parametrize("name", PAGES)
def test_an_empty_store_is_no_error(name):
    assert not open_page(name).error


@pytest.mark.parametrize("name", PAGES)
def test_a_page_stands_with_runs_in_every_state_and_explains_its_terms(name, ids):
    study = ids.pop("study")
    page = open_page(name, run=list(ids.values()), study=study, figure="loss")
    assert any("Hessian" in text.value for text in page.markdown)
    assert "damaged" in messages(page) or name not in OF_RUNS


@pytest.mark.parametrize("name", OF_RUNS)
@pytest.mark.parametrize("state", ["diverged", "failed", "damaged"])
def test_a_run_without_results_is_explained_when_alone(name, state, ids):
    page = open_page(name, run=ids[state])
    assert messages(page) or (name, state) == ("print", "diverged")


@pytest.mark.parametrize("name", PAGES)
def test_nonsense_in_the_url_is_ignored_or_named(name, ids):
    nonsense = '[{"a": null}, -1e999]'
    query = dict.fromkeys(KEYS.split(), nonsense) | {"run": [nonsense, ids["finished"]]}
    assert "There is no run" in messages(open_page(name, **query)) or name not in OF_RUNS


@pytest.mark.parametrize(
    ("state", "cause"),
    [("imported", "without its checkpoints"), ("diverged", "first task (diverged)")],
)
def test_the_landscape_says_why_a_run_cannot_be_measured(state, cause, ids):
    assert cause in messages(open_page("landscape", run=ids[state]))


def test_a_diverged_runs_matrix_is_crossed_out(ids):
    runs = [stored_run(ids[name]) for name in ("finished", "interrupted")]
    runs[1].set_state("diverged")  # in the second of three tasks
    figure = build_figure("accuracy", runs)
    crosses = [[m for m in panel.marks if isinstance(m, Points)] for panel in figure.panels[-2:]]
    assert [[len(mark.x) for mark in marks] for marks in crosses] == [[], [5]]


def test_live_links_to_the_sweep_that_it_was_opened_from(ids, monkeypatch):
    links = {}
    monkeypatch.setattr(
        "streamlit.delta_generator.DeltaGenerator.page_link",
        lambda _, page, label, query_params: links.update({page: query_params}),
    )
    open_page("live", run=ids["failed"], study=ids["study"])
    assert links["pages/sweeps.py"] == {"study": ids["study"]}
