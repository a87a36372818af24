"""An edited file or a rerun cell replaces what it declared, and runs say which code they had."""

import importlib
import os
import re
import sys
import time
from dataclasses import replace

import pytest
import tiny

import labcore
from labcore import registry
from labcore.comparison.cautions import cautions
from labcore.comparison.groups import group_runs
from labcore.config.sweep_files import sweep_options
from labcore.jobs import control, pool
from labcore.jobs.more_runs import more_seeds
from labcore.jobs.queue import command_owner, pending_jobs, process_owner
from labcore.jobs.runs import train_here
from labcore.jobs.sweeps import matching_runs, prepare_sweep
from labcore.registry.loading import reload_edited
from labcore.store.schema.events import Note
from labcore.training.estimate import plan

OWN = {"step.name": "own"}
STEP = """\
from labcore.plugin import Step, register
{}
@register("step", "own", label="Own", description="")
class Own(Step):
    def gradient(self, passes, position):
        return passes.gradient * FACTOR

    def telemetry(self):
        return {{"factor": FACTOR}}
"""
ONE, TWO = STEP.format("FACTOR = 1"), STEP.format("FACTOR = 2")


def write(file, text):
    """Always at the same instant, which is all that Python's bytecode looks at, with the size."""
    file.parent.mkdir(exist_ok=True)
    file.write_text(text)
    os.utime(file, (1e9, 1e9))
    return file


@pytest.fixture
def load(tmp_path):
    return lambda text: labcore.load_plugin(write(tmp_path / "own.py", text))


@pytest.fixture
def cell():
    namespace = {"__name__": "__main__"}
    return lambda text: exec(text, namespace)


def factor():
    return registry.get("step", "own").target(None).telemetry()["factor"]


def test_a_file_and_a_cell_replace_their_own_and_each_others(load, cell):
    for declare, text, expected in [(load, ONE, 1), (load, TWO, 2), (cell, ONE, 1), (cell, TWO, 2)]:
        declare(text)
        assert factor() == expected
        assert registry.loads_elsewhere(registry.get("step", "own")) == (declare is load)
    cell(ONE)
    load(TWO)  # which is as it was last loaded
    assert factor() == 2


def test_an_unchanged_file_is_not_run_again(load):
    load(ONE)
    first = registry.get("step", "own").target
    load(ONE)
    assert registry.get("step", "own").target is first


@pytest.mark.parametrize("module", ["beside", "folder/beside"])
def test_an_edit_beside_it_is_seen_despite_stale_bytecode(module, load, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    text = STEP.format(
        ("from folder " if "/" in module else "") + "import beside\nFACTOR = beside.N"
    )
    codes = set()
    for number in (1, 2):
        write(tmp_path / f"{module}.py", f"N = {number}")
        load(text)
        assert factor() == number and list(tmp_path.rglob("beside*.pyc"))
        codes.add(registry.get("step", "own").code)
    assert len(codes) == 2
    sys.modules.pop("folder", None)


def test_what_a_neighbour_declares_is_replaced_and_withdrawn_with_the_file(load, tmp_path):
    for text, expected in ((ONE, 1), (TWO, 2)):
        write(tmp_path / "beside.py", text)
        load("import beside")
        assert factor() == expected and registry.loads_elsewhere(registry.get("step", "own"))
    load("")
    assert "own" not in registry.names("step")


def test_an_imported_module_is_replaced_by_reloading_or_loading_it(load, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    write(tmp_path / "own.py", ONE)
    module = importlib.import_module("own")
    assert not registry.loads_elsewhere(registry.get("step", "own"))
    write(tmp_path / "own.py", STEP.format("FACTOR = 10"))
    importlib.reload(module)
    assert factor() == 10
    load(TWO)
    assert factor() == 2


def test_a_failed_edit_leaves_no_old_code(load, cell):
    load(ONE)
    with pytest.raises(labcore.UserError, match="line 10"):
        load(TWO + "1 / 0")
    with pytest.raises(labcore.UserError, match=r"Unknown step 'own'.*ZeroDivisionError"):
        tiny.experiment(OWN)
    load(ONE)
    assert factor() == 1
    cell(ONE)
    with pytest.raises(labcore.UserError, match="gives no gradient"):
        cell(TWO.replace("def gradient", "def gradients"))
    assert "own" not in registry.names("step")


def test_two_declarations_of_one_name_are_refused(load, tmp_path):
    with pytest.raises(labcore.UserError, match="earlier in this file"):
        load(ONE + TWO)
    load(ONE)
    with pytest.raises(labcore.UserError, match=r"already exists in .*own\.py"):
        labcore.load_plugin(write(tmp_path / "copy.py", TWO))
    assert factor() == 1


def test_a_plugin_does_not_get_another_plugins_neighbour(tmp_path):
    for folder in "ab":
        write(tmp_path / folder / "beside.py", "")
        write(tmp_path / folder / "own.py", "import beside")
    labcore.load_plugin(tmp_path / "a" / "own.py")
    with pytest.raises(labcore.UserError, match="Rename one of the two"):
        labcore.load_plugin(tmp_path / "b" / "own.py")


@pytest.mark.parametrize("way", ["load", "cell"])
def test_a_sweep_reuses_only_runs_of_the_present_code(way, request):
    declare = request.getfixturevalue(way)

    def swept(text):
        declare(text)
        sweep = prepare_sweep([tiny.experiment(OWN), tiny.experiment()], sweep_options())
        tiny.train_sweep_here(sweep)
        return sweep.runs()

    (first, plain), (second, plain_again) = swept(ONE), swept(TWO)
    assert first.id != second.id and plain.id == plain_again.id
    assert tiny.weights_hash(first) == tiny.weights_hash(plain) != tiny.weights_hash(second)
    groups = group_runs([plain, first, second])
    assert [re.sub(r"code \w+", "code X", g.label) for g in groups] == ["SGD", *["Own, code X"] * 2]
    assert any("plugin was edited" in text for text in cautions(groups))
    with pytest.raises(labcore.UserError, match="has been edited"):
        more_seeds(groups, 2)
    assert swept(f"# A comment\n{ONE}")[0].id == first.id


def test_a_run_of_the_first_release_records_no_code_and_still_counts(load):
    load(ONE)
    run = tiny.train(OWN)
    run.update_manifest(plugin_code={})
    assert [found.id for found in matching_runs([tiny.experiment(OWN)])] == [run.id]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("N = 1\ndef f(): return N", "N = 2"),
        ("def f(): return 1", "def f(): return 2"),
        ("N = {'n': 1}\ndef f(): return N['n']", "N = {'n': 2}\nDECLARATION"),
        ("class D(dict): pass\nN = D(n=1)\ndef f(): return N['n']", "N = D(n=2)\nDECLARATION"),
    ],
)
def test_a_cells_code_includes_what_it_calls(before, after, cell):
    declaration = STEP.format("").replace("FACTOR", "f()")
    cell(f"{before}\n{declaration}")
    run = tiny.train(OWN)
    cell("unrelated = 1")
    assert matching_runs([tiny.experiment(OWN)])[0].id == run.id
    cell(after.replace("DECLARATION", declaration))
    assert matching_runs([tiny.experiment(OWN)]) == [None]


def test_a_run_resumed_with_other_code_says_so_and_stands_for_neither(load, monkeypatch):
    load(ONE)
    tiny.train_until(run := tiny.new_run(OWN), 8, monkeypatch)
    load(TWO)
    train_here(run)
    assert run.history().series("factor")[1].tolist() == [1] * 8 + [2] * 10
    assert any("step 'own' was edited" in note.text for note in run.history().events(Note))
    for text in (ONE, TWO):
        load(text)
        assert matching_runs([tiny.experiment(OWN)]) == [None]


def test_training_warns_of_an_edit_that_was_not_loaded(load, tmp_path):
    load(ONE)
    write(tmp_path / "own.py", TWO)
    with pytest.warns(UserWarning, match="Load it again"):
        tiny.train(OWN)


SHAPES = """\
from torch import nn
from labcore.plugin import Backbone, Curriculum, TaskMaker, register

@register("model", "own", label="Own", description="")
def model(settings, shape):
    return Backbone(nn.Flatten(), nn.Linear(100, 7), nn.Tanh(), width=7)

@register("scenario", "own", label="Own", description="")
def scenario(dataset, config):
    maker = TaskMaker(dataset, config)
    return Curriculum(maker.order, [maker.task(range(2)), maker.task(range(2, 6))])
"""
SHAPED = {"model.name": "own", "data.scenario": "own"}


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [("Tanh", "ReLU", "model"), ("7", "9", "model"), ("(2", "(3", "scenario")],
)
def test_a_run_is_not_measured_with_another_model_or_other_tasks(old, new, kind, load, flatlab):
    load(SHAPES)
    run = tiny.train(SHAPED)
    load(SHAPES.replace(old, new))
    assert f"{kind} 'own' has been edited" in flatlab("hessian", run.id, "--samples=8", code=2)
    assert f"{kind} 'own' has been edited" in flatlab("fork", run.id, code=2)
    load(SHAPES + ONE)
    assert "Trace" in flatlab("hessian", run.id, "--samples=8")


def test_the_estimate_follows_an_edited_model(load):
    for width in (7, 9):
        load(SHAPES.replace("7", str(width)))
        assert plan(tiny.experiment(SHAPED)).parameters == 101 * width + 6 * (width + 1)


def test_the_lab_and_its_warm_worker_follow_edits_and_outlive_a_broken_one(
    load, tmp_path, monkeypatch
):
    load(ONE)
    file, before = tmp_path / "own.py", process_owner()
    monkeypatch.setattr(pool, "MOST_AT_ONCE", 1)
    small = {"data.name": "spirals", "data.tasks": 2, "train.epochs": 1}

    def trained():
        (run,) = control.start([tiny.experiment(OWN, small)])
        deadline = time.monotonic() + 180
        while pending_jobs() and time.monotonic() < deadline:
            time.sleep(0.1)
        return set(run.history().series("factor")[1]) or run.state().message

    with command_owner() as owner:  # whose lock, unlike this process's, can be freed
        workers = pool.LabPool(replace(owner, is_command=False))
        monkeypatch.setattr(control, "process_owner", lambda: workers.owner)
        monkeypatch.setattr(control, "ensure_workers", workers.fill)
        assert trained() == {1}
        warm = dict(workers.workers)
        write(file, ONE + "1 / 0")
        assert "ZeroDivisionError" in trained()
        assert "ZeroDivisionError" in reload_edited()[0] and "own" not in registry.names("step")
        write(file, TWO)
        assert reload_edited() == [] and trained() == {2}
    assert workers.workers == warm and process_owner() == before
    assert [worker.wait(60) for worker in warm.values()] == [0]
