"""A store that refuses every change, imitated so that it holds for root and needs no mount."""

import errno
import io
import os
from pathlib import Path

import numpy as np
import pytest
import tiny
from app_pages import open_page

import labcore
from labcore.errors import UserError
from labcore.jobs import control
from labcore.jobs.pool import ensure_workers
from labcore.jobs.queue import process_owner
from labcore.store import locks
from labcore.store.schema.run import Status


@pytest.fixture
def freeze(monkeypatch, private_store):
    def with_error(code):
        def inside(path):
            return not isinstance(path, int) and Path(path).is_relative_to(private_store)

        def guard(module, name, writes=lambda *_, **__: True):
            real = getattr(module, name)

            def guarded(path, *arguments, **options):
                if inside(path) and writes(path, *arguments, **options):
                    raise OSError(code, os.strerror(code), str(path))
                return real(path, *arguments, **options)

            monkeypatch.setattr(module, name, guarded)

        for name in ("rename", "replace", "unlink", "rmdir", "utime"):
            guard(os, name)
        guard(os, "mkdir", lambda path, *_, **__: not Path(path).exists())
        guard(os, "open", lambda _, flags, *__, **___: flags & (os.O_WRONLY | os.O_RDWR))
        guard(io, "open", lambda _, mode="r", *__, **___: set(mode) & set("wax+"))
        access = os.access
        monkeypatch.setattr(
            os,
            "access",
            lambda path, how: access(path, how) and not (how & os.W_OK and inside(path)),
        )

    return with_error


@pytest.fixture
def runs():
    """A finished run with one analysis, and a run whose trainer was killed."""
    good, dead = tiny.train(), tiny.train({"seed": 1})
    dead.set_state(Status.RUNNING)
    labcore.open_run(good.id).measure("surface", plane="random", points=3)
    return good, dead


def test_a_script_keeps_no_lock_that_would_stop_a_remount(private_store):
    labcore.train(tiny.BASE).fork(task=2)
    taken = list(private_store.rglob("owner.lock"))
    assert len(taken) == 2 and not any(map(locks.is_held, taken))
    waiting = tiny.new_run()
    labcore.train(tiny.BASE)
    assert locks.is_held(process_owner().lock) and waiting.state().owners == [process_owner().id]


def test_it_can_be_read_in_every_way(runs, freeze, flatlab, tmp_path):
    good, dead = runs
    with (live := tiny.new_run()).claim():
        live.set_state(Status.RUNNING)
        freeze(errno.EROFS)
        listed = {run["id"]: run["status"] for run in flatlab("list", "runs", "--json")}
    assert listed == {good.id: "finished", dead.id: "interrupted", live.id: "running"}
    assert "interrupted" in flatlab("show", dead.id)
    assert "1 interrupted of 2" in flatlab("compare", good.id, dead.id)
    flatlab("export", "loss", good.id, "-o", tmp_path / "loss.csv")
    flatlab("pack", good.id, dead.id, "-o", tmp_path / "runs.zip")
    assert all((tmp_path / name).stat().st_size for name in ("loss.csv", "runs.zip"))
    stored = labcore.open_run(good.id).measure("surface", plane="random", points=3)
    assert np.shape(stored["losses"]) == (3, 3)


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES])
def test_every_write_is_refused_with_cause_and_cure(code, runs, freeze, flatlab, tmp_path):
    good, dead = runs
    np.savez(data := tmp_path / "own.npz", x=np.eye(20), y=np.arange(20) % 2)
    labcore.add_data(data, name="own")
    flatlab("pack", good.id, "-o", tmp_path / "runs.zip")
    (tmp_path / "e.toml").write_text('[data]\nname = "tiny"\ntasks = 3')
    freeze(code)
    messages = [
        flatlab(*command, code=2)
        for command in (
            *[(verb, tmp_path / "e.toml") for verb in ("train", "sweep")],
            *[(verb, dead.id) for verb in ("resume", "fork", "hessian")],
            ("import", tmp_path / "runs.zip"),
            ("data", "add", data, "--name", "other"),
            ("data", "remove", "own"),
        )
    ]
    run = labcore.open_run(good.id)
    for change in (run.delete, lambda: run.rename("New"), lambda: control.resume(dead)):
        with pytest.raises(UserError) as refusal:
            change()
        messages.append(str(refusal.value))
    for message in messages:
        assert os.strerror(code) in message and "FLATLAB_HOME" in message


def test_the_lab_shows_what_is_stored_and_asks_for_no_more(runs, freeze):
    good, dead = runs
    freeze(errno.EROFS)
    ensure_workers()
    compare = open_page("compare", run=[good.id, dead.id])
    assert any("Only stored analyses" in info.value for info in compare.info) and not compare.error
    landscape = open_page("landscape", run=good.id)
    assert any("newest stored result" in info.value for info in landscape.info)
    assert not landscape.error
    (resume,) = [one for one in open_page("live", run=dead.id).button if one.label == "Resume"]
    assert resume.disabled and "file system" in resume.help
