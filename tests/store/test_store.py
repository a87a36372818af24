import json
import os
import shutil
import tomllib

import numpy as np
import pytest
from made_up_runs import CONFIG

from labcore.errors import UserError
from labcore.store import locks
from labcore.store.events import EventWriter, History
from labcore.store.listing import parse_config
from labcore.store.run import ABANDONED, owners_folder
from labcore.store.runs import create_run, delete_run, find_run, run_summaries, stored_run
from labcore.store.schema.events import Event, Note, Steps, Unreadable
from labcore.store.schema.run import Status


class Unchecked(Event):
    type = "steps"


def steps_from(first, values):
    return Steps(task=1, step=first + len(values["loss"]) - 1, first=first, values=values)


def test_reader_waits_for_a_whole_line_and_follows_a_cut(tmp_path):
    path = tmp_path / "events.jsonl"
    writer, history = EventWriter(path, 0), History(path)
    writer.write(steps_from(1, {"loss": [3.0, float("nan")]}))
    kept = writer.sync()
    writer.write(steps_from(3, {"loss": [1.0]}))
    writer.close()
    with path.open("ab") as file:
        file.write(b'{"type":"steps","fir')
    history.refresh()
    np.testing.assert_equal(history.series("loss"), ([1, 2, 3], [3.0, np.nan, 1.0]))

    writer = EventWriter(path, kept)
    writer.write(steps_from(3, {"loss": [1.0, 0.5, 0.25]}))
    writer.close()
    history.refresh()
    assert history.series("loss")[0].tolist() == [1, 2, 3, 4, 5]
    assert json.loads(path.read_text().splitlines()[0])["values"]["loss"] == [3.0, None]


def test_a_running_run_is_interrupted_once_nobody_holds_it():
    run = create_run({}, "a")
    with run.claim():
        run.set_state("running")
        assert stored_run(run.id).status == "running"
        with pytest.raises(UserError, match="Pause it before you delete it"):
            delete_run(run.id)
        with pytest.raises(UserError, match="is training now"), stored_run(run.id).claim():
            pass
    assert run.status == "interrupted"


def test_a_queued_run_is_interrupted_once_all_its_owners_are_gone(private_store, monkeypatch):
    monkeypatch.setattr("labcore.store.run.OWNER_CHECK_SECONDS", 1e-6)
    run, held = create_run(CONFIG, "a"), []
    for owner in ("a" * 12, "b" * 12):
        held.append(locks.try_lock(owners_folder(private_store) / owner / "owner.lock"))
        run.set_queued(owner)
    for lock in reversed(held):
        assert run.status is Status.QUEUED
        lock.release()
    assert (run.status, run.state().message) == (Status.INTERRUPTED, ABANDONED)
    run.set_state(Status.PAUSED)
    assert "owners" not in (run.path / "state.json").read_text()


def test_a_run_that_the_first_release_left_queued_says_what_to_do(private_store):
    run = create_run(CONFIG, "a")
    assert not run.state().message
    run.update_manifest(format=1)
    assert run.status is Status.QUEUED and "resume it" in run.state().message


def test_a_listing_looks_at_an_owners_lock_once_for_many_runs(private_store, monkeypatch):
    monkeypatch.setattr("labcore.store.run.OWNER_CHECK_SECONDS", 1e12)
    with locks.try_lock(owners_folder(private_store) / ("a" * 12) / "owner.lock"):
        for _ in range(5):
            create_run(CONFIG, "a").set_queued("a" * 12)
        looks, is_held = [], locks.is_held
        monkeypatch.setattr(locks, "is_held", lambda path: looks.append(path) or is_held(path))
        assert [summary["status"] for summary in run_summaries()] == ["queued"] * 5
    assert len(looks) == 1


def test_a_damaged_run_is_listed_beside_the_others_and_can_be_deleted():
    sound, damaged = create_run(CONFIG, "sound"), create_run(CONFIG, "damaged")
    (damaged.path / "state.json").write_text("{")
    assert {s["id"]: s["status"] for s in run_summaries()} == {
        sound.id: "queued",
        damaged.id: "failed",
    }
    delete_run(damaged.id)
    assert [summary["id"] for summary in run_summaries()] == [sound.id]


def test_a_newer_format_is_refused_by_name():
    run = create_run({}, "a")
    run.update_manifest(format=99)
    with pytest.raises(UserError, match="format 99"):
        stored_run(run.id)


def test_a_moved_folder_opens_by_its_path_but_never_by_a_url_id(tmp_path):
    run = create_run({"seed": 1}, "a")
    run.rename("  **b**  ")
    shutil.move(run.path, tmp_path / "moved")
    assert find_run(str(tmp_path / "moved")).summary()["name"] == "**b**"
    for reference in ("../../moved", "..", "", str(tmp_path / "moved")):
        with pytest.raises(UserError, match="There is no run"):
            stored_run(reference)
        delete_run(reference)
    assert (tmp_path / "moved").is_dir()


def test_a_log_that_is_replaced_is_read_anew_though_it_ends_alike(tmp_path):
    def write(path, loss):
        writer = EventWriter(path, 0)
        writer.write(steps_from(1, {"loss": [loss]}))
        writer.write(Note(text="the same"))
        writer.close()

    path = tmp_path / "events.jsonl"
    history = History(path)
    write(path, 1.0)
    history.refresh()
    write(tmp_path / "other", 2.0)
    (tmp_path / "other").replace(path)
    history.refresh()
    assert history.series("loss")[1].tolist() == [2.0]


def test_series_keep_their_gaps_and_every_digit_past_damaged_lines(tmp_path):
    path = tmp_path / "events.jsonl"
    writer, history = EventWriter(path, 0), History(path)
    values = (np.random.default_rng(0).normal(size=50) * 10.0 ** np.arange(-25, 25)).tolist()
    writer.write(steps_from(1, {"loss": values, "fired": [0, 1] * 25}))
    history.refresh()
    earlier = history.series("loss")
    for first, column in ((51, [1.0, "two"]), ("51", [1.0])):
        writer.write(Unchecked(first=first, values={"loss": column}))
    writer.write(steps_from(60, {"loss": [None, 4.0]}))
    writer.write(steps_from(70, {"loss": [5.0], "fired": [1]}))
    writer.write(Note(text="a file named \udcff"))
    writer.close()
    history.refresh()
    np.testing.assert_equal(earlier, (np.arange(1, 51), values))
    steps = [*range(1, 51), 60, 61, 70]
    np.testing.assert_equal(history.series("loss"), (steps, [*values, np.nan, 4.0, 5.0]))
    assert history.series("fired")[0].tolist() == [*range(1, 51), 70]
    assert len(history.events(Unreadable)) == 2

    brief = History(path, with_series=False)
    brief.refresh()
    assert brief.series_names() == []
    assert [note.text for note in brief.events(Note)] == ["a file named \udcff"]


@pytest.mark.parametrize(
    "text",
    [
        "seed = 1\n\n[data]\nname = 'a'\n\n[step]\nrho = 1e-7\nmost = inf\nwhole = 2.0\n",
        'note = """a\n\n[step]\nb"""\n',
        "rows = [\n\n[1],\n\n[2]]\n",
        "[model]\nname = 'a'\n\n[model.inner]\nsize = 2\n",
        "[[layer]]\nsize = 1\n\n[[layer]]\nsize = 2\n",
        "day = 2020-01-01\n\n[data]\n",
    ],
)
def test_a_config_parsed_table_by_table_is_the_config(text):
    assert repr(parse_config(text)) == repr(tomllib.loads(text))


def test_a_table_given_twice_is_damage():
    with pytest.raises(tomllib.TOMLDecodeError):
        parse_config("[data]\na = 1\n\n[data]\na = 1\n")


def test_a_listing_shows_each_change_at_once():
    run = create_run(CONFIG, "Old")
    run_summaries()[0]["config"]["data"]["name"] = "changed by a reader"
    config = run.path / "config.toml"
    before = config.stat()
    config.write_text(config.read_text().replace("seed = 0", "seed = 2"))
    os.utime(config, ns=(before.st_atime_ns, before.st_mtime_ns))
    run.rename("New")
    run.set_state("paused")
    (listed,) = run_summaries()
    assert listed["config"] == CONFIG | {"seed": 2}
    assert (listed["name"], listed["status"]) == ("New", "paused")
