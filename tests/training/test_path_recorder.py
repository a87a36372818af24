import pytest
import tiny
import torch

from labcore.jobs.runs import train_here
from labcore.models.serialization import Checkpoint, read_snapshot
from labcore.store.checkpoints import step_name
from labcore.store.path_files import PathFiles
from labcore.training.learner import Learner
from labcore.training.parts import retention
from labcore.training.parts.retention import PathRecorder


def contents(run):
    return {path.name: path.read_bytes() for path in (run.path / "path").glob("*")}


def test_snapshots_are_denser_early_and_never_at_a_tasks_end():
    recorder, model = PathRecorder(tiny.new_run(), 4, 3, 0), torch.nn.Linear(2, 2)
    assert recorder.steps_within(100, model) == {4, 16, 36, 64}
    assert recorder.steps_within(2, model) == {1}
    assert recorder.steps_within(1, model) == set()


def test_recording_never_changes_a_run():
    recorded, bare = tiny.train(tiny.CNN), tiny.train(tiny.CNN, {"train.snapshots": 0})
    assert tiny.weights_hash(recorded) == tiny.weights_hash(bare)
    assert len(contents(recorded)) == 12
    assert not (bare.path / "path").exists()


@pytest.mark.parametrize(("models", "kept"), [(7, 6), (2, 0)])
def test_a_big_model_gets_fewer_snapshots_or_none(models, kept, monkeypatch):
    size = 4 * (100 * 16 + 16 + 16 * 6 + 6)
    monkeypatch.setattr(retention, "SNAPSHOT_BYTES", models * size)
    assert len(contents(tiny.train())) == kept


def test_the_path_is_the_same_after_a_pause_and_a_kill(monkeypatch):
    whole, run = tiny.train(tiny.CNN), tiny.new_run(tiny.CNN)
    tiny.train_until(run, 8, monkeypatch)
    paused = Checkpoint(run, step_name(8)).model(torch.device("cpu")).state_dict()
    newest = PathFiles(run).files()[-1]
    assert (newest.task, newest.step) == (2, 8)
    torch.testing.assert_close(read_snapshot(newest), dict(paused), rtol=0, atol=0)

    class Killed(BaseException):
        pass

    take_step, steps = Learner.step, iter(range(3))

    def dying(self, *arguments):
        if next(steps, None) is None:
            raise Killed
        return take_step(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Learner, "step", dying)
        train_here(run)
    PathFiles(run).files()[-1].path.write_bytes(b"cut short")
    (run.path / "path" / ".half-written.tmp").touch()
    train_here(run)
    assert contents(run) == contents(whole)
