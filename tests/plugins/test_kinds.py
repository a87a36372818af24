"""Steps, optimizers, scenarios, metrics and tracked runs, with the examples of the docs."""

import re
from dataclasses import replace

import numpy as np
import pytest
import tiny
import tomli_w
import torch
import torch.nn.functional as F
from doc_pages import blocks
from loaded_plugins import unload
from streamlit.testing.v1 import AppTest

import labcore
from labcore import plugin, registry
from labcore.jobs.runs import train_here
from labcore.paths import BUNDLE
from labcore.plugin import Curriculum, Step, TaskMaker, register
from labcore.registry.checks import check
from labcore.store.runs import stored_run

OWN = {"step.name": "noisy", "optimizer.name": "adagrad", "data.scenario": "few-shot"}


@pytest.fixture
def documented(tmp_path):
    (file := tmp_path / "own.py").write_text(
        "\n".join(blocks(BUNDLE / "docs/plugins.md", "python"))
    )
    labcore.load_plugin(file)
    return file


def test_they_train_resume_and_fork_exactly(documented, monkeypatch):
    straight, paused = tiny.train(OWN), tiny.new_run(OWN)
    assert [task.steps for task in straight.manifest.tasks] == [6, 2, 2]
    for step in (3, 7):
        tiny.train_until(paused, step, monkeypatch)
    train_here(paused)
    assert tiny.weights_hash(paused) == tiny.weights_hash(straight)
    assert tiny.all_series(paused) == tiny.all_series(straight)
    run = labcore.open_run(straight.id)
    assert run.fork(1).weights_sha256 == run.weights_sha256
    assert run.fork(1, {"step.radius": 0.5}).weights_sha256 != run.weights_sha256
    assert run.fork(1, {"step.name": "sam", "optimizer.name": "sgd"}).status == "finished"


def test_a_fork_is_not_overruled_by_what_the_step_derived_from_a_key():
    @register("step", "own", label="Own", description="")
    class Own(plugin.SharpStep):
        def __init__(self, settings):
            super().__init__(settings)
            self.diameter = 2 * settings.rho

        def sharp_gradient(self, passes):
            return passes.gradient

        def telemetry(self):
            return {"diameter": self.diameter}

    fork = labcore.open_run(tiny.train({"step.name": "own"}).id).fork(1, {"step.rho": 1.0})
    assert stored_run(fork.id).history().series("diameter")[1].tolist() == [0.1] * 6 + [2] * 12


def test_a_radius_that_the_step_moves_and_an_optimizers_counter_survive_a_pause(monkeypatch):
    @register("step", "own", label="Own", description="")
    class Shrinking(plugin.SharpStep):
        def sharp_gradient(self, passes):
            self.rho *= 0.9
            return passes.gradient_at(plugin.scaled_to(passes.gradient, self.rho))

    class Slowing(torch.optim.SGD):
        def step(self, closure=None):
            for group in self.param_groups:
                group["taken"] = group.get("taken", 0) + 1
                group["lr"] /= group["taken"]
            super().step()

    register("optimizer", "own", label="Own", description="")(lambda p, s: Slowing(p, s.lr))
    chosen = {"step.name": "own", "optimizer.name": "own"}
    tiny.train_until(paused := tiny.new_run(chosen), 8, monkeypatch)
    train_here(paused)
    assert tiny.weights_hash(paused) == tiny.weights_hash(tiny.train(chosen))


def test_a_sweeps_workers_train_them_and_the_results_outlive_the_plugin(
    documented, flatlab, tmp_path, monkeypatch
):
    table = {"data": {"tasks": 2, "class_order": [0, 1, 2, 3], "scenario": "few-shot"}}
    table |= {key: tiny.BASE[key] for key in ("device", "model", "probe")}
    table |= {"train": {"epochs": 1}, "optimizer": {"name": "adagrad"}, "step": {"name": "noisy"}}
    (tmp_path / "grid.toml").write_text(tomli_w.dumps(table | {"sweep": {"seed": [0]}}))
    flatlab("sweep", tmp_path / "grid.toml", "--plugin", documented)
    (swept,) = flatlab("list", "runs", "--json")
    assert swept["weights_sha256"] == labcore.train(table).weights_sha256
    for kinds, name in {"steps": "noisy", "optimizers": "adagrad", "scenarios": "few-shot"}.items():
        assert name in flatlab("list", kinds)

    flatlab("pack", swept["id"], "-o", tmp_path / "runs.zip")
    unload()
    monkeypatch.setenv("FLATLAB_HOME", str(tmp_path / "elsewhere"))
    flatlab("import", tmp_path / "runs.zip")
    assert "+ Noisy" in flatlab("show", swept["id"]) and "+ Noisy" in flatlab(
        "compare", swept["id"]
    )
    for command in ("fork", "hessian"):
        assert "--plugin FILE.py" in flatlab(command, swept["id"], code=2)
    assert "--plugin FILE.py" in flatlab("compare", swept["id"], "-m", "worst_task", code=2)
    assert "Trace" in flatlab("hessian", swept["id"], "--plugin", documented, "--samples=8")


def page(name, query, monkeypatch):
    monkeypatch.setattr("streamlit.page_link", lambda *_, **__: None)
    monkeypatch.setattr("streamlit.delta_generator.DeltaGenerator.page_link", lambda *_, **__: None)
    app = AppTest.from_file(str(BUNDLE / "pages" / name), default_timeout=60)
    app.query_params.update(query)
    app.run()
    assert not app.exception and not app.error
    return app


def test_the_form_has_their_keys(documented, monkeypatch):
    form = page("setup.py", OWN, monkeypatch)
    assert form.number_input(key="flatness/step.noisy.radius").value == 0.05
    assert form.number_input(key="flatness/optimizer.adagrad.eps").value == 1e-10
    assert form.selectbox(key="flatness/data.scenario").value == "few-shot"


def test_a_metric_is_a_column_on_either_split(documented, flatlab, monkeypatch):
    monkeypatch.setattr("labcore.jobs.pool.LabPool.fill", lambda self: None)
    register("metric", "tasks", label="Tasks", description="")(lambda run: len(run.accuracy_matrix))
    run = tiny.train({"data.validation": 0.3, "method.name": "joint"})
    results = run.state().results
    for split, scores, tasks in (("test", results, 3), ("validation", results.validation, None)):
        columns = "-m", "worst_task", "-m", "tasks", "--split", split, "--json"
        (group,) = flatlab("compare", run.id, *columns)["groups"]
        assert (group["worst_task"], group["tasks"]) == (min(scores.accuracy_matrix[-1]), tasks)
    assert min(results.accuracy_matrix[-1]) != min(results.validation.accuracy_matrix[-1])
    assert {"forgetting", "worst_task"} <= {e["name"] for e in flatlab("list", "metrics", "--json")}
    compare = page("compare.py", {"run": run.id, "columns": '["worst_task"]'}, monkeypatch)
    assert "Worst task (%)" in compare.dataframe[0].value.columns


@pytest.mark.parametrize(
    ("metric", "message"), [(lambda run: 1 / 0, "ZeroDivisionError"), (lambda run: [1, 2], "list")]
)
def test_a_metric_that_fails_names_itself_and_the_run(metric, message, flatlab):
    register("metric", "own", label="Own", description="")(metric)
    run = tiny.train()
    error = flatlab("compare", run.id, "-m", "own", code=2)
    assert "metric 'own'" in error and run.id in error and message in error


def test_the_lab_measures_a_tracked_run_whose_model_is_declared(documented, flatlab):
    torch.manual_seed(0)
    model = registry.get("tracked", "Net").target({"width": 5})["model"]
    batches, optimizer = (
        [(torch.randn(16, 8), torch.arange(16) % 4)],
        torch.optim.SGD(model.parameters(), 0.5),
    )
    with labcore.track(model, F.cross_entropy, tasks=[batches], config={"width": 5}) as run:
        (loss := F.cross_entropy(model(batches[0][0]), batches[0][1])).backward()
        run.step(loss)
        optimizer.step()
    unload()
    command = "hessian", run.id, "--top=2", "--samples=16"
    assert "open_run" in flatlab(*command, code=2)
    for wrong, message in (
        (lambda config: model, "gave Net. It must return a dict"),
        (lambda config: {"model": model, "loss": F.cross_entropy}, "['model', 'loss']"),
        (lambda config: config["depth"], "'depth', and this run's config has only: seed, width"),
    ):
        register("tracked", "Net", label="Wrong", description="")(wrong)
        assert message in flatlab(*command, code=2)
    found = flatlab(*command, "--plugin", documented, "--json")["eigenvalues"]
    expected = labcore.Hessian(model, F.cross_entropy, batches).top(k=2).values
    assert found == pytest.approx(expected.tolist(), rel=1e-3)


GIVES = "def gradient(self, passes, position): return passes.gradient"


@pytest.mark.parametrize(
    ("kind", "code", "message"),
    [
        ("step", f"class T:\n {GIVES}", "must be a subclass of Step"),
        ("step", "class T(Method): pass", "must be a subclass of Step"),
        ("step", "class T(Step):\n def gradients(s, p, q): pass", "rename gradients"),
        ("step", "class T(SharpStep): pass", "Add def sharp_gradient(self, passes)"),
        ("step", "class T(Step):\n def gradient(s, p): pass", "gradient(self, passes, position)"),
        ("step", f"class T(Step):\n {GIVES}\n def __init__(s): pass", "__init__(self, settings)"),
        ("step", f"class T(Step):\n {GIVES}\n needs_parts = ('replay')", '("replay",)'),
        ("step", f"class T(SharpStep):\n {GIVES}\nS = MethodSettings", "subclass of SharpSettings"),
        ("step", f"class T(Step):\n {GIVES}\nS = dict", "subclass of Choice"),
        ("method", "class T(Method):\n def refusal(s, e, c): pass", "@classmethod def refusal(cls"),
        ("method", "class T(Method):\n def end_task(s, task): pass", "def end_task(self)"),
        ("model", "T = lambda settings: 0", "function of (settings, input_shape)"),
        ("model", "T = print\nclass S(Choice):\n n: int = setting(0, 'N.', ge=1)", "key 'n'"),
        ("model", "T = print\nclass S(Choice):\n n: tuple = setting((1, 2), 'N.')", "or a list"),
        ("optimizer", "from torch.optim import Adam as T", "function of (parameters, settings)"),
        ("optimizer", "T = print\nS = MethodSettings", "subclass of OptimizerSettings"),
        ("scenario", "T = lambda dataset: 0", "function of (dataset, config)"),
        ("scenario", "T = print\nS = MethodSettings", "cannot have keys"),
        ("metric", "T = 3", "function of (run)"),
        ("metric", "T = print\nname = 'forgetting'", "among Flatlab's own"),
        ("step", f"class T(Step):\n {GIVES}\nname = 'sam'", "among Flatlab's own"),
        ("tracked", "T = lambda: 0", "function of (config)"),
    ],
)
def test_a_wrong_declaration_is_refused_with_its_cure(kind, code, message):
    names = {"S": plugin.Choice, "name": "own"} | {n: getattr(plugin, n) for n in plugin.__all__}
    exec(code, names)
    with pytest.raises(labcore.UserError, match=re.escape(message)):
        register(kind, names["name"], label="", description="", settings=names["S"])(names["T"])
    assert "own" not in registry.names(kind)


@pytest.mark.parametrize("kind", ["method", "model", "step", "optimizer", "scenario"])
def test_flatlabs_own_declarations_would_pass_as_a_plugins(kind):
    for entry in registry.declared(kind):
        if entry.target is not Step:
            assert check(kind, entry.name, entry.target, entry.settings) is entry.settings


@pytest.mark.parametrize(
    ("kind", "target", "message"),
    [
        ("optimizer", lambda p, s: None, "must return a torch.optim.Optimizer"),
        ("optimizer", lambda p, s: torch.optim.Adagrad(p), "Give it settings.lr"),
        ("optimizer", lambda p, s: torch.optim.LBFGS(p, s.lr), "needs a closure"),
        ("step", type("Own", (Step,), {"gradient": lambda *_: None}), "gave a NoneType"),
        ("step", type("Own", (Step,), {"gradient": lambda s, p, _: p.loss}), "one vector"),
    ],
)
def test_a_wrong_result_fails_the_run_with_its_cure(kind, target, message):
    register(kind, "own", label="Own", description="")(target)
    train_here(run := tiny.new_run({f"{kind}.name": "own"}))
    assert run.status == "failed" and message in run.state().message


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda a, b: [], "one or more tasks"),
        (lambda a, b: [b, a], "the next range"),
        (lambda a, b: [a, a], "shares_classes=True"),
        (lambda a, b: [a, replace(b, train=b.train > 0)], "array of positions"),
        (lambda a, b: [a, replace(b, test=a.test)], "not of its classes"),
        (lambda a, b: [a, replace(b, train=b.validation)], "trains on validation samples"),
        (lambda a, b: [a, replace(b, train=np.random.permutation(b.train))], "fixed seed"),
    ],
)
def test_a_scenario_that_would_mislead_the_loop_is_refused(spoil, message):
    @register("scenario", "own", label="Own", description="")
    def own(dataset, config):
        maker = TaskMaker(dataset, config)
        return Curriculum(maker.order, spoil(maker.task(range(3)), maker.task(range(3, 6))))

    with pytest.raises(labcore.UserError, match=message):
        tiny.new_run({"data.scenario": "own", "data.validation": 0.2})
