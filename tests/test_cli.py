import errno
import json
import shlex
import shutil
import signal
import subprocess
import sys
import time

import pytest
import tiny
from torch.nn import functional as F

import labcore
from labcore import registry
from labcore.cli.analyses import PLANES
from labcore.cli.listing import LISTS
from labcore.store.run import RunFolder
from labcore.store.runs import run_ids, stored_run
from labcore.store.studies import save_sweep

SMALL = ["--set", "data.name=tiny", "--set", "data.tasks=2", "--set", "model.hidden=[8]"]
SUMMARY_KEYS = {
    *("id", "status", "accuracy_matrix", "last_accuracy", "average_accuracy", "forgetting"),
    *("steps", "gradient_passes", "gate_rate", "images_per_second", "weights_sha256"),
}


def test_a_sweep_gives_an_array_even_of_one_run(flatlab, tmp_path):
    (tmp_path / "one.toml").write_text("[sweep]\nseed = [3]")
    (run,) = flatlab("train", tmp_path / "one.toml", *SMALL, "--set", "optimizer.lr=.01", "--json")
    assert (run["config"]["seed"], run["config"]["optimizer"]["lr"]) == (3, 0.01)


def test_a_pause_leaves_the_rest_of_a_preset_resumable(flatlab, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "pause_requested", True)
        runs = flatlab("train", "--preset", "flatness", *SMALL, "--json", code=130)
    assert [run["status"] for run in runs] == ["paused"] * 3
    assert flatlab("resume", runs[2]["id"], "--json")["status"] == "finished"


def test_ctrl_c_before_training_begins_still_pauses(flatlab, monkeypatch):
    run, reread = tiny.new_run(), RunFolder.reread_manifest

    def interrupted(self):
        monkeypatch.setattr(RunFolder, "reread_manifest", reread)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(RunFolder, "reread_manifest", interrupted)
    paused = flatlab("resume", run.id, "--json", code=130)
    assert paused["status"] == "paused" and 0 < paused["steps"] < 18


def test_a_paused_copy_is_resumed_by_its_path_and_not_as_its_original(
    flatlab, monkeypatch, tmp_path
):
    original, said = tiny.new_run(), []
    copy = shutil.copytree(original.path, tmp_path / "copies" / original.id)
    assert flatlab("show", copy, "--json")["status"] == "interrupted"
    monkeypatch.setattr(RunFolder, "pause_requested", True)
    monkeypatch.setattr("labcore.cli.training.say", said.append)
    flatlab("resume", copy, code=130)
    assert shlex.split(said[-1])[-2:] == ["resume", str(copy.resolve())]
    assert original.summary()["steps"] == 0


def test_a_run_that_cannot_be_written_is_refused_without_a_traceback(flatlab, monkeypatch):
    def read_only(path):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    run = tiny.new_run()
    monkeypatch.setattr("labcore.store.locks.try_lock", read_only)
    assert "trainer.lock (Read-only file system)" in flatlab("resume", run.id, code=2)


def test_a_preset_of_several_runs_gives_an_array_and_one_run_an_object(flatlab):
    runs = flatlab("train", "--preset", "flatness", *SMALL, "--json")
    assert [run["config"]["step"]["name"] for run in runs] == ["plain", "cflat", "cflat++"]
    assert all(run.keys() >= SUMMARY_KEYS and run["status"] == "finished" for run in runs)
    assert flatlab("show", runs[1]["id"], "--json") == runs[1]
    assert flatlab("resume", runs[1]["id"], "--json") == runs[1]
    assert {run["id"] for run in flatlab("list", "runs", "--json")} == {run["id"] for run in runs}
    assert flatlab("train", "--preset", "cold", *SMALL, "--json")["status"] == "finished"


def test_a_diverged_run_exits_1_and_shows_with_0(flatlab):
    run = flatlab("train", *SMALL, "--set", "optimizer.lr=1e20", "--json", code=1)
    assert run["status"] == "diverged"
    assert "lower learning rate" in flatlab("show", run["id"])


@pytest.mark.parametrize(
    "what", [name for name in LISTS if name not in ("runs", "sweeps", "studies")]
)
def test_lists_have_names_and_descriptions(flatlab, what):
    entries = flatlab("list", what, "--json")
    assert all(entry["description"] for entry in entries)
    assert entries[0]["name"] in flatlab("list", what)


def test_sweeps_are_listed_with_their_runs(flatlab):
    assert flatlab("list", "studies", "--json") == []
    sweep = save_sweep("[b]Two[/b] seeds", ["one", "two"], {})
    (entry,) = flatlab("list", "studies", "--json")
    assert (entry["id"], entry["name"], entry["run_ids"]) == (sweep.id, sweep.name, ["one", "two"])
    assert "[b]Two[/b] seeds" in flatlab("list", "studies")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "--preset", "flatnes"], "Did you mean 'flatness'"),
        (["train", "--set", "seed"], "KEY=VALUE"),
        (["train", "missing.toml"], "Cannot read missing.toml"),
        (["list", "method"], "Did you mean 'methods'"),
        (["show", "nothing"], "flatlab list runs"),
        (["hessian", "RUN", "--task", "4"], "task must be from 1 to 3"),
        (["hessian", "RUN", "--engine", "lanzcos"], "Did you mean 'lanczos'"),
        (["surface", "RUN", "--points", "10000"], "at most 201"),
        (["export", "surface", "RUN", "-o", "a.pdf"], "flatlab surface"),
        (["export", "loss", "RUN", "-o", "a.doc"], "pdf"),
    ],
)
def test_a_mistake_exits_2_with_one_message(flatlab, arguments, message):
    arguments = [tiny.train().id if argument == "RUN" else argument for argument in arguments]
    error = flatlab(*arguments, code=2)
    assert message in error
    assert error.count("\n") == 1


def test_measurements_describe_the_checkpoint(flatlab, tmp_path):
    run = tiny.train(tiny.CNN)
    stream = tiny.learner(tiny.CNN).method.stream
    batch, model = stream.train.batch(stream.train.ids(1, 2)), labcore.open_run(run.id).model(2)

    def loss(logits, labels):
        return F.cross_entropy(logits[:, :4], labels)

    surface = flatlab("surface", run.id, "--task", 2, "--points", 5, "--radius", 0.5, "--json")
    assert surface["x"] == surface["y"] == [-0.5, -0.25, 0, 0.25, 0.5]
    assert surface["losses"][2][2] == pytest.approx(loss(model(batch.x), batch.y).item(), rel=1e-5)

    ours = flatlab("hessian", run.id, "--task", 2, "--top", 2, "--json")
    theirs = flatlab("hessian", run.id, "--task", 2, "--top", 1, "--engine", "pyhessian", "--json")
    direct = labcore.Hessian(model, loss, [(batch.x, batch.y)])
    assert ours["eigenvalues"] == pytest.approx(direct.top(2).values.tolist(), rel=1e-3)
    assert (ours["trace"], ours["trace_stderr"]) == (
        pytest.approx(direct.trace().value, rel=1e-4),
        0,
    )
    assert theirs["eigenvalues"][0] == pytest.approx(ours["eigenvalues"][0], rel=0.02)
    assert (ours["measured_on"]["tasks"], ours["measured_on"]["samples"]) == ([1, 2], 80)

    flatlab("export", "surface", run.id, "-o", tmp_path / "surface.pdf")
    assert (tmp_path / "surface.pdf").read_bytes().startswith(b"%PDF")


def test_light_commands_import_no_torch(tmp_path):
    run = tiny.train()
    files = [tmp_path / f"a.{suffix}" for suffix in ("csv", "html", "pdf")]
    exports = [["export", "loss", run.id, "-o", str(file)] for file in files]
    program = f"""
import sys
from labcore.cli.app import app
for command in (["--help"], ["show", {run.id!r}]):
    app(command, standalone_mode=False)
slow = {{"torch", "streamlit", "scipy", "pandas", "matplotlib"}} & set(sys.modules)
assert not slow, slow
for command in {exports!r}:
    app(command, standalone_mode=False)
assert "torch" not in sys.modules and "streamlit" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert all(file.exists() for file in files)


def test_a_short_run_imports_no_heavy_module_but_torch():
    program = """
import sys
from labcore.cli.app import app
app("train --set train.epochs=1 --set probe.enabled=false".split(), standalone_mode=False)
heavy = {"torch._dynamo", "sympy", "triton", "scipy", "torchvision", "pandas", "matplotlib"}
heavy |= {"plotly", "streamlit", "jinja2", "pyhessian", "transformers", "timm", "distributed"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert done.returncode == 0 and b"finished" in done.stdout, done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_ctrl_c_pauses_and_another_process_resumes_to_the_same_weights(flatlab):
    settings = ["model.hidden=[8]", "probe.enabled=false", "train.batch_size=16", "data.tasks=2"]
    arguments = ["train", "--json", *(part for s in settings for part in ("--set", s))]
    command = [sys.executable, "-m", "labcore.cli", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while not (run_ids() and stored_run(run_ids()[0]).summary()["steps"]):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        paused = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, paused["status"]) == (130, "paused")
    resumed = flatlab("resume", paused["id"], "--json")
    assert resumed["weights_sha256"] == flatlab(*arguments)["weights_sha256"]


def test_data_is_added_trained_on_and_removed(flatlab, tmp_path):
    rows = "".join(f"{n % 4},5;{n};{'abcd'[n % 4]}\n" for n in range(40))
    (tmp_path / "own.csv").write_text(f"u;v;Class\n{rows}")
    name = "../Mine ü"
    added = flatlab("data", "add", tmp_path / "own.csv", "--name", name, "--json")
    expected = {"name": name, "classes": list("abcd"), "train_size": 32, "test_size": 8}
    assert added.items() >= expected.items()
    assert added["shape"] == [2]
    assert "already exists" in flatlab("data", "add", tmp_path / "own.csv", "--name", name, code=2)
    assert name in [entry["name"] for entry in flatlab("list", "datasets", "--json")]
    run = flatlab("train", *SMALL, "--set", f"data.name={name}", "--json")
    flatlab("data", "remove", name)
    assert flatlab("show", run["id"], "--json")["status"] == "finished"
    assert "Unknown dataset" in flatlab("hessian", run["id"], code=2)
    assert "flatlab data get cifar10" in flatlab("train", "--set", "data.name=cifar10", code=2)


def test_every_analysis_is_measured_by_a_command_and_exports(flatlab, tmp_path):
    run = tiny.train().id
    assert f"flatlab hessian {run} --density" in flatlab(
        "export", "spectrum", run, "-o", "x.csv", code=2
    )
    flags = ["--density", "--layers", "--sharpness", "--forgetting", "--cross-check"]
    result = flatlab("hessian", run, *flags, "--lowest", 1, "--set", "radii=2", "--json")
    assert sum(result["layers"]["traces"]) == pytest.approx(result["trace"], rel=1e-5)
    assert "Empirical Fisher trace" in flatlab("hessian", run, "--lowest", 1)
    newest = tmp_path / "newest.csv"
    drawn = set()
    for plane in PLANES:
        assert (
            len(flatlab("surface", run, "--plane", plane, "--points", 5, "--json")["losses"]) == 5
        )
        flatlab("export", "surface", run, "-o", newest)
        drawn.add(newest.read_text("utf-8"))
    assert len(drawn) == len(PLANES)
    for kind in ("adaptive", "overlap", "features", "confusion", "plasticity"):
        assert flatlab("measure", run, kind)
    for figure in registry.declared("figure"):
        if figure.target.analysis:
            flatlab("export", figure.name, run, "-o", newest)
            assert "evaluation mode" in newest.read_text("utf-8"), figure.name


def test_measurements_take_the_samples_asked_for(flatlab):
    run = tiny.train({"method.memory": 12, "method.sampling": "balanced"}).id

    def measured_on(*flags):
        record = flatlab("hessian", run, "--top", 1, *flags, "--json")["measured_on"]
        return record["split"], record["tasks"], record["samples"]

    assert measured_on("--on-task", 2) == ("train", [2], 40)
    assert measured_on("--split", "test", "--task", 2) == ("test", [1, 2], 40)
    assert measured_on("--split", "memory") == ("memory", [1, 2, 3], 12)
    forgetful = tiny.train({"method.name": "finetune"}).id
    assert "remembers no sample" in flatlab("hessian", forgetful, "--split", "memory", code=2)
    assert "--radius" in flatlab("surface", run, "--plane", "tasks", "--radius", 1, code=2)
