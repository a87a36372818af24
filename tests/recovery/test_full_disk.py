"""A disk that fills at some write and stays full, with room only for empty files."""

import errno
import os
from contextlib import contextmanager
from pathlib import Path

import pytest
import tiny

from labcore.analysis.measure import make_request
from labcore.errors import UserError
from labcore.jobs import control
from labcore.jobs.queue import pending_jobs
from labcore.jobs.runs import train_here
from labcore.store.runs import run_ids
from labcore.store.schema.events import Unreadable
from labcore.store.schema.run import Status


class Filling:
    """A file whose failing write leaves half of its bytes, as a real one may."""

    def __init__(self, file, is_full):
        self._file, self._is_full = file, is_full

    def write(self, content):
        if self._is_full():
            self._file.write(content[: len(content) // 2 * ("events" in self._file.name)])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return self._file.write(content)

    def __getattr__(self, name):
        return getattr(self._file, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()


@pytest.fixture
def disk_full(monkeypatch):
    @contextmanager
    def from_write(name="", number=1):
        """Full from the `number`th write to a file with `name` in its name."""
        seen, real_open = [], Path.open

        def opening(path, mode="r", *arguments, **options):
            def is_full():
                seen.extend([path] * (name in path.name))
                return len(seen) >= number

            file = real_open(path, mode, *arguments, **options)
            return file if "r" in mode else Filling(file, is_full)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "open", opening)
            yield

    return from_write


def test_wherever_it_fills_the_run_says_so_and_resumes(disk_full):
    straight = tiny.train()
    places = [("", 1), ("events", 11), ("state", 2), ("task-0002.safe", 1), ("task-0002.json", 1)]
    for place in [*places, ("task-0002-step", 1), ("manifest", 1)]:
        (run,) = control.start([tiny.experiment()])
        with disk_full(*place):
            tiny.work()
            assert run.status is Status.FAILED, place
            assert "The disk is full. Free some space, then resume" in run.state().message
            with pytest.raises(UserError, match="The disk is full"):
                control.resume(run)
            assert run.status is Status.FAILED
        control.resume(run)
        tiny.work()
        assert tiny.weights_hash(run) == tiny.weights_hash(straight)
        assert tiny.all_series(run) == tiny.all_series(straight)
        assert run.history().events(Unreadable) == list(run.path.rglob("*.tmp")) == []


def test_starting_creates_all_runs_or_none(disk_full):
    with disk_full("config.toml", 2), pytest.raises(UserError, match="Free some space"):
        control.start([tiny.experiment(), tiny.experiment({"seed": 1})])
    assert run_ids() == pending_jobs() == []


def test_a_run_whose_job_found_no_room_does_not_wait_for_ever(disk_full):
    run = tiny.new_run()
    with disk_full(), pytest.raises(UserError, match="The disk is full"):
        control.queue_runs([run])
    assert run.status is Status.FAILED
    train_here(run)
    assert run.status is Status.FINISHED


def test_an_analysis_says_so_and_can_be_made_again(disk_full):
    run = tiny.train()
    analysis = control.RunAnalysis(run, "hessian", make_request(run, "hessian", {"top": 1}))
    with disk_full(), pytest.raises(UserError, match="The disk is full"):
        analysis.submit()
    analysis.submit()
    with disk_full():
        tiny.work()
    assert "The disk is full" in analysis.job.failure
    analysis.submit()
    tiny.work()
    assert (analysis.complete, analysis.job.failure) == (True, None)
