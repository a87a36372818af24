"""Sweeps, with their runs trained in this process."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny
import tomli_w
from app_pages import open_page
from typer.testing import CliRunner

from labcore.cli.app import app
from labcore.comparison.groups import group_runs
from labcore.comparison.metrics import has_curvature
from labcore.comparison.sweeps import choose_winner
from labcore.config.sweep_files import SweepOptions, expand, sweep_options
from labcore.errors import UserError
from labcore.jobs import pool, sweeps, wait
from labcore.jobs.queue import pending_jobs
from labcore.jobs.runs import train_here
from labcore.jobs.worker import Worker
from labcore.store.runs import run_ids
from labcore.store.schema.run import Fork, Status
from labcore.store.studies import stored_sweeps
from labcore.training.runner import train_run

RATES = {"data": {"validation": 0.2}, "sweep": {"optimizer.lr": [1e-6, 0.1], "seed": [0, 1]}}


class ThreadWorker(threading.Thread):
    """Stands in for a command's worker process, which would not know the tiny data set."""

    def __init__(self, owner, name, _node):
        super().__init__(target=Worker(owner, name).serve_command, daemon=True)
        self.returncode, self.wait = 0, self.join
        self.start()

    def poll(self):
        return None if self.is_alive() else self.returncode

    def kill(self):
        pass


@pytest.fixture(autouse=True)
def no_processes(monkeypatch):
    monkeypatch.setattr(pool, "spawn", ThreadWorker)
    monkeypatch.setattr("labcore.registry.loads_elsewhere", lambda _: True)
    monkeypatch.setattr(wait, "most_at_once", lambda _: 1)
    monkeypatch.setattr(pool.LabPool, "fill", lambda self: None)
    monkeypatch.setattr("streamlit.delta_generator.DeltaGenerator.page_link", lambda *_, **__: None)
    monkeypatch.setattr("streamlit.page_link", lambda *_, **__: None)


@pytest.fixture
def sweep(tmp_path):
    def invoke(table, *options, code=0):
        table = {**tiny.BASE, **table, "data": tiny.BASE["data"] | table.get("data", {})}
        (file := tmp_path / "grid.toml").write_text(tomli_w.dumps(table))
        result = CliRunner().invoke(app, ["sweep", str(file), *options], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return invoke


def seeds(*numbers):
    return [tiny.experiment({"seed": seed}) for seed in numbers]


def test_a_restart_is_the_same_sweep_and_fresh_is_not(sweep):
    assert json.loads(sweep({}, "--dry-run", "--json").stdout)[0]["status"] == "new"
    assert run_ids() == []
    (first,) = json.loads(sweep({}, "--json").stdout)
    again = sweep({}, "--json")
    assert json.loads(again.stdout) == [first]
    assert again.stderr.startswith("1 run, 1 already finished. Nothing to train.")
    (fresh,) = json.loads(sweep({}, "--json", "--fresh").stdout)
    assert fresh["id"] != first["id"]
    assert [(stored.name, stored.run_ids) for stored in stored_sweeps()] == [
        ("grid", [fresh["id"]])
    ]


def test_it_carries_on_past_a_divergence_and_picks_no_winner_on_test_data(sweep):
    result = sweep({"sweep": {"optimizer.lr": [1e30, 0.1]}}, code=1)
    assert [run.status for run in stored_sweeps()[0].runs()] == [Status.DIVERGED, Status.FINISHED]
    assert "No winner is picked: data.validation is 0" in result.stdout


def test_the_winner_follows_validation_whatever_the_test_says(sweep):
    assert "Winner: lr 0.1 (validation average accuracy" in sweep(RATES).stdout
    runs = stored_sweeps()[0].runs()
    for run in runs[:2]:
        run.set_state(Status.FINISHED, results=run.state().results.replace(average_accuracy=100.0))
    assert choose_winner(group_runs(runs), "average_accuracy").winner.settings == {
        "optimizer.lr": 0.1
    }
    runs[0].set_state(Status.PAUSED)
    assert choose_winner(group_runs(runs), "average_accuracy").test_scores is None


def test_a_refused_cell_is_named_before_anything_starts(sweep):
    with pytest.raises(UserError, match=r"tasks 50: "):
        sweep({"sweep": {"data.tasks": [3, 50]}})
    assert run_ids() == []


@pytest.mark.parametrize("table", [{"select": "trace"}, {"nmae": "x"}, {"curvature": 1}, 3])
def test_a_wrong_study_table_is_refused(table):
    with pytest.raises(UserError, match="study"):
        sweep_options({"study": table})


def test_forks_imports_and_other_data_do_not_match_but_older_configs_do():
    fork, other, older = (tiny.new_run({"seed": seed}) for seed in range(3))
    fork.update_manifest(
        fork=Fork(
            parent=older.id, checkpoint="task-0000", task=0, step=0, events_offset=0, changes={}
        )
    )
    other.update_manifest(data_fingerprint="other")
    train_here(older)
    tiny.new_run({"seed": 2})
    del older.config["data"]["label_noise"]
    (older.path / "config.toml").write_text(tomli_w.dumps(older.config))
    tiny.new_run({"seed": 3}).update_manifest(imported="elsewhere")
    found = sweeps.matching_runs(seeds(0, 1, 2, 3))
    assert [run and run.id for run in found] == [None, None, older.id, None]


def test_simultaneous_starts_make_no_doubles():
    experiments = seeds(0, 1, 2)
    with ThreadPoolExecutor(2) as threads:
        a, b = threads.map(lambda _: sweeps.prepare_sweep(experiments, SweepOptions()), range(2))
    assert (a.id, a.run_ids) == (b.id, b.run_ids) and len(run_ids()) == 3


def test_a_run_that_another_trains_is_waited_for_and_a_failed_one_retried():
    stored = sweeps.prepare_sweep(seeds(0, 1), SweepOptions(curvature=True))
    busy, failed = stored.runs()
    failed.set_state(Status.FAILED, "Disk full")
    ended, other_ended = [], threading.Event()

    def watch(run, problem):
        ended.append(run.id)
        other_ended.set()

    with ThreadPoolExecutor(1) as threads:
        with busy.claim():
            sweeping = threads.submit(sweeps.run_sweep, stored, on_end=watch)
            assert other_ended.wait(60) and not sweeping.done()
            train_run(busy)
        sweeping.result(60)
    assert ended == [failed.id, busy.id] and all(map(has_curvature, stored.runs()))


def test_seeds_on_the_setup_page_make_one_sweep_however_often_start_is_clicked(monkeypatch):
    went = []
    monkeypatch.setattr("labcore.ui.views.experiment_form.go_to", lambda *to: went.append(to))
    monkeypatch.setattr("labcore.ui.views.experiment_form.DOUBLE_CLICK_SECONDS", 60)
    page = open_page("setup", seeds="3", seed="5")
    page.button[0].click().run().button[0].click().run()
    (stored,) = stored_sweeps()
    assert [run.config["seed"] for run in stored.runs()] == [5, 6, 7] * 3
    assert went == [("sweeps", {"study": stored.id})] * 2
    page = open_page("setup")
    page.button[0].click().run().button[0].click().run()
    assert (len(run_ids()), len(pending_jobs()), went[-1][0]) == (12, 12, "live")


def test_the_form_downloads_as_a_file_that_uploads_as_the_same_sweep(monkeypatch):
    offered = []
    monkeypatch.setattr(
        "labcore.ui.widgets.downloads.file_link", lambda _, make, *__: offered.append(make)
    )
    query = {"preset": "cold-frontier", "hold_out": "true"}
    open_page("setup", **query).button[0].click().run()
    (stored,) = stored_sweeps()
    assert {run.config["data"]["validation"] for run in stored.runs()} == {0.1}
    page = open_page("setup")
    page.file_uploader[0].set_value(("own.toml", offered[0](), "text/plain")).run()
    page.button[0].click().run()
    assert [each.run_ids for each in stored_sweeps()] == [stored.run_ids]
    page.file_uploader[0].set_value(("own.toml", b"seed = ", "text/plain")).run()
    assert "not valid TOML" in page.error[0].value and page.button[0].disabled


def test_the_sweeps_page_takes_a_sweep_from_abandoned_to_its_winner():
    options = SweepOptions(name="Rates", select="last_accuracy")
    stored = sweeps.prepare_sweep(expand(tiny.BASE, RATES), options)

    def press(label):
        page = open_page("sweeps", study=stored.id)
        next(button for button in page.button if button.label == label).click().run()
        return {run.status for run in stored.runs()}

    assert "Nobody is going to train" in open_page("sweeps").warning[0].value
    assert press("Resume all") == {Status.QUEUED}
    assert press("Pause all") == {Status.PAUSED}
    assert press("Resume all") == {Status.QUEUED}
    tiny.work()
    page = open_page("sweeps", study="gone")
    assert "gone" in page.warning[0].value and not page.error
    assert any("Winner" in text.value and "last accuracy" in text.value for text in page.markdown)
    assert page.selectbox(key="figure/sweep-figure.metric").value == "last_accuracy"

    shared = sweeps.prepare_sweep(expand(tiny.BASE, RATES)[:1], SweepOptions())
    sweeps.discard_sweep(stored, with_runs=True)
    assert (stored_sweeps(), run_ids()) == ([shared], list(shared.run_ids))


def test_a_paused_command_pauses_its_own_runs_and_leaves_the_labs_queued(monkeypatch):
    def press_ctrl_c(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(pool, "spawn", press_ctrl_c)
    sweeps.start_sweep(sweeps.prepare_sweep(seeds(1), SweepOptions()))
    stored = sweeps.prepare_sweep(seeds(0, 1), SweepOptions())
    with pytest.raises(KeyboardInterrupt):
        sweeps.run_sweep(stored)
    assert [run.status for run in stored.runs()] == [Status.PAUSED, Status.QUEUED]
    assert [job.read().run for job in pending_jobs()] == stored.run_ids[1:]
