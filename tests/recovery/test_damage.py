import json
import shutil

import pytest
import tiny
from app_pages import open_page

from labcore.analysis.measure import make_request, measure
from labcore.errors import UserError
from labcore.jobs.queue import pending_jobs
from labcore.jobs.runs import train_here
from labcore.store.runs import delete_run, run_ids
from labcore.store.schema.events import Note, Unreadable
from labcore.store.studies import save_sweep

ESSENTIAL = ("config.toml", "manifest.json", "label.json", "state.json")


def spoil(path, how):
    toml = path.suffix == ".toml"
    if how == "missing":
        path.unlink()
    elif how == "values" and path.suffix == ".json":
        path.write_text(json.dumps({key: [7] for key in json.loads(path.read_text())}))
    else:
        wrong = {"empty": "", "table": "a = 1" if toml else "{}\n"}
        path.write_text(wrong.get(how, "data = 7" if toml else "[7]\n"))


WAYS = ("missing", "empty", "table", "list", "values")


def test_damaged_folders_break_no_page_and_no_listing(flatlab, private_store):
    sound = tiny.train()
    *_, record = measure(sound, "hessian", make_request(sound, "hessian", {"top": 1}))
    others = ("events.jsonl", "checkpoints/task-0003.json", "checkpoints/task-0003.safetensors")
    unreadable, readable = [], []
    for name in (*ESSENTIAL, *others, f"analysis/{record.key}.json"):
        for how in WAYS:
            copy = shutil.copytree(sound.path, sound.path.with_name(f"copy-{len(run_ids())}"))
            spoil(copy / name, how)
            (unreadable if name in ESSENTIAL else readable).append(copy.name)
    sweep = save_sweep("All", run_ids(), {})
    (private_store / "jobs").mkdir()
    (private_store / "jobs" / "damaged.json").write_text('{"kind": 7}')
    assert pending_jobs() == []

    listed = {summary["id"]: summary for summary in flatlab("list", "runs", "--json")}
    assert all(" is damaged: " in listed[run_id]["message"] for run_id in unreadable)
    assert {listed[run_id]["status"] for run_id in (sound.id, *readable)} == {"finished"}
    assert sound.id in flatlab("list", "runs")
    assert len(open_page("runs").dataframe[0].value) == len(listed)
    chosen = [sound.id, *unreadable, *readable[2::5]]
    for name in ("live", "landscape", "compare", "print"):
        open_page(name, run=chosen)
    open_page("sweeps", study=sweep.id)
    for name in ("setup", "claims"):
        open_page(name)
    for run_id in unreadable:
        delete_run(run_id)
    assert set(run_ids()) == {sound.id, *readable}


@pytest.mark.parametrize(
    "name, how, note",
    [
        ("checkpoints/step-0000000009.json", "empty", "step-0000000009 was damaged"),
        ("checkpoints/step-0000000009.json", "values", "step-0000000009 was damaged"),
        ("checkpoints/step-0000000009.safetensors", "missing", "step-0000000009 was damaged"),
        ("events.jsonl", "missing", "The end of events.jsonl was missing"),
    ],
)
def test_a_run_falls_back_to_an_earlier_checkpoint_and_says_so(name, how, note, monkeypatch):
    straight, run = tiny.train(), tiny.new_run()
    tiny.train_until(run, 9, monkeypatch)
    spoil(run.path / name, how)
    train_here(run)
    assert tiny.weights_hash(run) == tiny.weights_hash(straight)
    assert tiny.all_series(run) == tiny.all_series(straight)
    (only,) = run.history().events(Note)
    assert note in only.text


def test_a_torn_last_line_is_not_shown_and_is_cut_on_resuming(monkeypatch):
    straight, run = tiny.train(), tiny.new_run()
    tiny.train_until(run, 9, monkeypatch)
    with run.events_path.open("ab") as log:
        log.write(b'{"type":"steps","task":2,"step":11,"first":10,"values":{"loss":[0.')
    assert len(run.history().series("loss")[0]) == 9
    train_here(run)
    assert tiny.all_series(run) == tiny.all_series(straight)
    assert run.history().events(Unreadable) == []


def test_an_emptied_config_is_not_resumed_as_the_default_experiment():
    run = tiny.new_run()
    spoil(run.path / "config.toml", "empty")
    with pytest.raises(UserError, match=r"damaged: config\.toml"):
        train_here(type(run)(run.path))
