import subprocess
import sys
import time
from dataclasses import replace

import pytest
import tiny
from loaded_plugins import unload
from streamlit.testing.v1 import AppTest

import labcore
from labcore import registry
from labcore.jobs import control, pool
from labcore.jobs.queue import command_owner, jobs_of, pending_jobs, process_owner
from labcore.jobs.runs import train_here
from labcore.paths import BUNDLE
from labcore.store.schema.events import TaskEnd
from labcore.store.schema.run import Status

EXAMPLE = BUNDLE / "examples" / "plugin.py"
OWN = {"method.name": "mix", "model.name": "shallow", "model.units": 8}
DECLARES = """\
from labcore.plugin import register
register("model", "{}", label="Own", description="Own.")(print)
"""


@pytest.fixture(autouse=True)
def leave_no_plugin(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    unload()


@pytest.fixture
def flatlab(flatlab):
    """Each command starts without the plugins of the last, as a new process would."""

    def call(*arguments, code=0):
        answer = flatlab(*arguments, code=code)
        unload()
        return answer

    return call


def test_the_example_is_short_and_resumes_exactly(monkeypatch):
    assert len(EXAMPLE.read_text().splitlines()) < 40
    labcore.load_plugin(EXAMPLE)
    labcore.load_plugin(str(EXAMPLE.parent / ".." / "examples" / "plugin.py"))
    straight, paused = tiny.train(OWN), tiny.new_run(OWN)
    tiny.train_until(paused, 8, monkeypatch)
    train_here(paused)
    assert tiny.weights_hash(paused) == tiny.weights_hash(straight)


def test_on_the_command_line_only_show_and_export_do_without_it(flatlab, tmp_path):
    keys = [f"--set={key}={value}" for key, value in {**OWN, "data.name": "tiny"}.items()]
    keys += ["--set=data.tasks=2", "--set=probe.enabled=false", "--json"]
    assert "--plugin FILE.py" in flatlab("train", *keys, code=2)
    run = flatlab("train", "--plugin", EXAMPLE, *keys)["id"]
    assert "finished" in flatlab("show", run)
    assert "Wrote" in flatlab("export", "accuracy", run, "-o", tmp_path / "accuracy.csv")
    assert "--plugin FILE.py" in flatlab("hessian", run, code=2)
    assert "Trace" in flatlab("--plugin", EXAMPLE, "hessian", run, "--top=1", "--samples=8")
    assert "shallow" in flatlab("list", "models", "--plugin", EXAMPLE, "--plugin", EXAMPLE)


def test_it_appears_in_the_widgets(monkeypatch):
    monkeypatch.setattr("streamlit.page_link", lambda *_, **__: None)
    monkeypatch.setattr("streamlit.delta_generator.DeltaGenerator.page_link", lambda *_, **__: None)
    labcore.load_plugin(EXAMPLE)
    page = AppTest.from_file(str(BUNDLE / "pages" / "setup.py"), default_timeout=60)
    page.query_params.update({"method.name": "mix", "model.name": "shallow"})
    page.run()
    assert not page.exception and not page.error
    assert "Other" in [caption.value for caption in page.caption]
    assert ["mix"] in [row.value for row in page.button_group]
    assert page.number_input(key="flatness/method.mix.weight").value == 1
    assert page.number_input(key="flatness/model.shallow.units").value == 128


def test_the_labs_workers_load_the_same_files(monkeypatch):
    labcore.load_plugin(EXAMPLE)
    monkeypatch.setattr(pool, "MOST_AT_ONCE", 1)
    with command_owner() as owner:  # whose lock, unlike this process's, can be freed
        workers = pool.LabPool(replace(owner, is_command=False))
        monkeypatch.setattr(control, "process_owner", lambda: workers.owner)
        monkeypatch.setattr(control, "ensure_workers", workers.fill)
        changes = {"data.name": "fashion-mini", "train.epochs": 1}
        (run,) = control.start([tiny.experiment(OWN, changes)])
        deadline = time.monotonic() + 120
        while pending_jobs() and time.monotonic() < deadline:
            time.sleep(0.1)
    assert [worker.wait(60) for worker in workers.workers.values()] == [0]
    assert run.status is Status.FINISHED, run.state().message


def test_a_worker_leaves_the_jobs_of_other_owners_whose_plugins_may_differ(monkeypatch):
    monkeypatch.setattr(control, "ensure_workers", lambda: None)
    (of_the_lab,) = control.start([tiny.experiment()])
    labcore.load_plugin(EXAMPLE)
    with command_owner() as command:
        ((_, of_the_command),) = control.submit([tiny.new_run(OWN)], command, False)
        assert command.plugin_files == (str(EXAMPLE),)
        for owner, run in ((process_owner(), of_the_lab), (command, of_the_command)):
            assert [job.read().run for job in jobs_of(owner)] == [run.id]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        ('register("model", "mlp", label="", description="")(print)', "already exists"),
        ('register("method", "m", label="", description="")(print)', "subclass of Method"),
    ],
)
def test_a_failing_plugin_gives_its_line_and_leaves_nothing(line, message, flatlab, tmp_path):
    file = tmp_path / "own.py"
    file.write_text(DECLARES.format("own") + line)
    with pytest.raises(labcore.UserError):
        labcore.load_plugin(file)
    assert "own" not in registry.names("model")
    error = flatlab("list", "--plugin", file, code=2)
    assert f"{file} failed at line 3" in error and message in error and error.count("\n") == 1


def test_a_missing_file_is_named(flatlab, tmp_path):
    assert "absent.py" in flatlab("--plugin", tmp_path / "absent.py", "list", code=2)


def test_installed_plugins_load_and_a_broken_one_only_warns(tmp_path, monkeypatch):
    (tmp_path / "sound_plugin.py").write_text(DECLARES.format("sound"))
    (tmp_path / "broken_plugin.py").write_text(DECLARES.format("broken") + "1 / 0")
    (metadata := tmp_path / "own-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: own\nVersion: 1\n")
    entries = "[flatlab.plugins]\nbroken = broken_plugin\nsound = sound_plugin\n"
    (metadata / "entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("labcore.registry.loading._installed_modules", None)
    with pytest.warns(UserWarning, match="'broken'.*ZeroDivisionError"):
        names = registry.names("model")
    assert "sound" in names and "broken" not in names
    assert registry.loads_elsewhere(registry.get("model", "sound"))
    labcore.load_plugin(tmp_path / "sound_plugin.py")  # the same file, so no clash
    assert registry.get("model", "sound").file == tmp_path / "sound_plugin.py"


def test_the_loader_and_the_commands_import_no_torch():
    code = "import sys, labcore.cli.app, labcore.jobs.worker; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


LOOSE = """\
from dataclasses import replace
from labcore.plugin import Method, register

@register("method", "loose", label="Loose", description="Keeps to no annotation.")
class Loose(Method):
    classifier = property(lambda self: f"head {self.task}")

    def phases(self, task):
        return [replace(phase, name=2) for phase in super().phases(task)]

    def telemetry(self):
        return {"fired": True, 1: 0.5}

    def other_classifiers(self):
        return {5: self.model}

    def end_task(self):
        self.context.note(3)
        return [1, 2]
"""


def test_a_method_may_report_values_of_any_plain_type(tmp_path):
    (tmp_path / "loose.py").write_text(LOOSE)
    labcore.load_plugin(tmp_path / "loose.py")
    run = tiny.train({"method.name": "loose"})
    results, history = run.state().results, run.history()
    assert (results.classifier, list(results.other_classifiers)) == ("head 3", ["5"])
    assert history.series("fired")[1].tolist() == [1.0] * 18
    assert [end.method for end in history.events(TaskEnd)] == [{"value": [1, 2]}] * 3
