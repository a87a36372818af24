import json

import pytest
import tiny
from zips import packed

from labcore.jobs.forks import fork_run
from labcore.jobs.runs import train_here
from labcore.sharing.importing import import_archive
from labcore.store.derived import health
from labcore.store.derived.health import Advice, Vitals, find_warnings
from labcore.store.derived.scores import SplitTally
from labcore.store.schema.events import SplitAccuracies
from labcore.store.schema.run import PlannedTask, Results

WILD = {"optimizer.name": "adam", "optimizer.lr": 1000.0}
NEVER = {"step.name": "cflat++", "step.A": 1e6}
ALWAYS = {"step.name": "cflat++", "step.A": 0.0, "step.eta0": 0.0}
COSO = {"method.name": "coso", "data.scenario": "task"}
RATE, GATE = "“Learning rate” (optimizer.lr)", "“Gate height A” (step.A)"
WRECKS = [
    (WILD, "The loss exploded", f"Lower {RATE}."),
    (NEVER, "The gate never fired in 18 steps", f"Lower {GATE}."),
    (NEVER | {"step.squared": False}, "The gate never fired", f"Lower {GATE}."),
    (ALWAYS | {"step.from_task": 2}, "The gate always fired, in all 12 steps", f"Raise {GATE}."),
    (COSO | {"method.lr": 1000.0}, "The loss exploded", "“Head's learning rate” (method.head_lr)."),
]


def as_first_release(run):
    state = json.loads((run.path / "state.json").read_text())
    del state["results"]["warnings"]
    (run.path / "state.json").write_text(json.dumps(state))


@pytest.mark.parametrize(("settings", "sign", "advice"), WRECKS)
def test_a_wreck_is_named_with_its_setting_also_in_an_old_run(settings, sign, advice):
    run = tiny.train(settings)
    found = run.warnings()
    assert [text for text in found if text.startswith(sign) and text.endswith(advice)]
    as_first_release(run)
    assert run.summary()["warnings"] == found


def test_a_long_old_log_is_read_only_at_its_ends(monkeypatch):
    run = tiny.train(NEVER)
    found = run.warnings()
    as_first_release(run)
    monkeypatch.setattr(health, "_OLD_LOG_BYTES", run.events_path.stat().st_size // 4)
    assert run.warnings() == found != []


@pytest.mark.parametrize("step", ["plain", "cflat", "hybrid"])
def test_a_healthy_run_has_none_though_its_steps_are_never_or_always_sharp(step):
    run = tiny.new_run({"step.name": step, "train.epochs": 6})
    assert run.summary()["warnings"] == []
    train_here(run)
    assert run.warnings() == run.summary()["warnings"] == []


def test_they_show_before_the_end_and_outlast_a_pause(monkeypatch):
    run = tiny.new_run(WILD, NEVER)
    tiny.train_until(run, 4, monkeypatch)
    (early,) = run.warnings()
    assert early.startswith("The loss exploded")
    train_here(run)
    assert run.warnings() == tiny.train(WILD, NEVER).warnings()


def test_a_fork_is_judged_by_its_inherited_steps_too():
    fork = fork_run(tiny.train(NEVER), 2, {"step.A": 0.0, "step.eta0": 0.0})
    train_here(fork)
    assert fork.state().results.gate_rate == pytest.approx(1 / 3)
    assert not [text for text in fork.warnings() if "gate" in text]


def test_imported_ones_lose_what_a_terminal_would_obey(monkeypatch, tmp_path):
    run = tiny.train()
    run.set_state(run.status, results=run.state().results.replace(warnings=["a\x1b[2Jb"]))
    file = packed([run])
    monkeypatch.setenv("FLATLAB_HOME", str(tmp_path / "other"))
    (imported,) = import_archive(file).added
    assert imported.warnings() == ["a [2Jb"]


@pytest.mark.parametrize(
    ("classes", "last_row", "task_given", "chance"),
    [
        (2, [0, 0, 0, 0, 50], False, "10.0%"),  # one answer to everything
        (2, [0, 0, 0, 0, 98], False, None),  # fine-tuning forgets, but learns
        (2, [0, 0, 0, 0, 75], False, None),
        (1, [0, 0, 0, 0, 100], False, None),
        (2, [50, 51, 49, 50, 52], True, "50.0%"),
        (2, [50, 50, 50, 50, 85], True, None),
    ],
)
def test_chance_is_that_of_the_scenario(classes, last_row, task_given, chance):
    rows = [[float(value) for value in last_row[-seen:]] for seen in range(1, 6)]
    evaluations = [
        SplitAccuracies(
            accuracy=row,
            class_incremental=[0.0] * len(row) if task_given else row,
            task_incremental=row if task_given else [100.0] * len(row),
        )
        for row in rows
    ]
    tally = SplitTally()
    for evaluation in evaluations:
        tally.add(evaluation, [400] * 5)
    results = Results(**tally.scores().to_table(), forward_transfer=0.0)
    tasks = [
        PlannedTask(classes=[f"{task}/{n}" for n in range(classes)], test_size=400, steps=1)
        for task in range(5)
    ]
    found = find_warnings(results, tasks, Vitals(), Advice())
    assert [f"guessing scores {chance}" in text for text in found] == [True] * bool(chance)


def test_a_divergence_names_the_rate_that_the_method_uses():
    run = tiny.new_run(COSO, {"method.lr": 1e25, "method.head_lr": 1e25})
    train_here(run)
    message = run.state().message
    assert "method.lr = 0.0003 (“Subspace learning rate”)" in message
    assert "optimizer.lr" not in message


def test_commands_show_them(flatlab, tmp_path):
    (file := tmp_path / "wild.toml").write_text(
        'data.name = "tiny"\ndata.tasks = 3\nmodel.hidden = [16]\nprobe.enabled = false\n'
        'optimizer = {name = "adam", lr = 1000.0}'
    )
    trained = flatlab("train", file)
    (summary,) = flatlab("list", "--json")
    for output in (trained, flatlab("show", summary["id"]), flatlab("list")):
        assert summary["warnings"][0] in output
