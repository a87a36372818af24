"""What users' programs rest on. Additions pass; a removal or a change fails.

To pin additions: PIN_SURFACE=1 pytest -n0 tests/test_public_surface.py. It unpins nothing.
"""

import dataclasses
import inspect
import json
import os
from pathlib import Path

import numpy as np
import pytest
import tiny
import tomli_w
import torch
import typer

import labcore
from labcore import plugin, registry
from labcore.api import Run
from labcore.api.comparison import Comparison
from labcore.api.experiments import Sweep
from labcore.api.tracking import TrackedRun
from labcore.cli.analyses import PLANES
from labcore.cli.app import app
from labcore.cli.listing import LISTS
from labcore.config.experiment import DEFAULT_CHOICES, FIXED_TABLES, General
from labcore.config.presets import presets
from labcore.config.sweep_files import SweepOptions
from labcore.figures.plot import Plot

PINNED = Path(__file__).with_name("public_surface.json")
KINDS = ["dataset", "scenario", *DEFAULT_CHOICES, "analysis", "figure"]


def check(section, current):
    """`current` has a list of facts for each name."""
    pins = json.loads(PINNED.read_text("utf-8"))
    if os.environ.get("PIN_SURFACE"):
        known = pins.setdefault(section, {})
        known |= {name: sorted({*known.get(name, []), *facts}) for name, facts in current.items()}
        PINNED.write_text(one_name_a_line(pins), "utf-8")
    assert sorted(pins[section].keys() - current.keys()) == []
    lost = {name: set(facts) - implied(current[name]) for name, facts in pins[section].items()}
    assert {name: facts for name, facts in lost.items() if facts} == {}


def implied(facts):
    """A program that gives an argument still works once that argument has a default."""
    optional = [fact.partition("=")[0] for fact in facts if fact[0].isdigit() and "=" in fact]
    counts = [int(fact.split()[1]) for fact in facts if fact.startswith("requires ")]
    more = [f"requires {count + n + 1}" for count in counts for n in range(len(optional))]
    return {*facts, *optional, *more}


def one_name_a_line(pins):
    def lines(names):
        return ",\n".join(f"  {json.dumps(n)}: {json.dumps(names[n])}" for n in sorted(names))

    return "{\n" + ",\n".join(f'"{key}": {{\n{lines(pins[key])}\n}}' for key in pins) + "\n}\n"


def signature(function):
    """Each parameter with its place and default, and how many a caller must give."""
    parameters = inspect.signature(function).parameters.values()
    facts = [f"requires {sum(p.default is p.empty and '*' not in str(p)[0] for p in parameters)}"]
    for place, each in enumerate(parameters):
        written = str(each.replace(annotation=each.empty))
        facts.append(f"{place if each.kind == each.POSITIONAL_OR_KEYWORD else 'named'}: {written}")
    return facts


def members(name, target):
    """Of a class, those that Flatlab itself defines."""
    if not inspect.isclass(target):
        return {name: signature(target)}
    found = {name: []}
    for owner in (base for base in target.__mro__ if base.__module__.startswith("labcore.")):
        for key in vars(owner):
            if key == "__init__" or not key.startswith(("_", "model_")):
                member = getattr(target, key)
                found[f"{name}.{key}"] = signature(member) if inspect.isroutine(member) else []
    return found


def test_python_names_and_signatures():
    found = {}
    for given in (Run, TrackedRun, Sweep, Comparison, Plot):
        found |= members(given.__name__, given)
        found.pop(f"{given.__name__}.__init__", None)  # only Flatlab makes one
    for module in (labcore, plugin):
        for name in module.__all__:
            found |= members(f"{module.__name__}.{name}", getattr(module, name))
    model, loss = torch.nn.Linear(2, 2), torch.nn.functional.cross_entropy
    batches = [(torch.eye(2), torch.arange(2))]
    hessian = labcore.Hessian(model, loss, batches)
    results = {"top": hessian.top(k=2), "trace": hessian.trace(), "density": hessian.density()}
    results["loss_surface"] = labcore.loss_surface(
        model, loss, batches, results["top"].vectors, radius=1.0, points=3
    )
    for name, result in results.items():
        found[f"result of {name}"] = [field.name for field in dataclasses.fields(result)]
    check("python", found)


def commands(name, command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    flags = [f for p in command.params if p not in arguments for f in (*p.opts, *p.secondary_opts)]
    places = [f"argument {n}{'...' * (each.nargs < 0)}" for n, each in enumerate(arguments, 1)]
    found = {name: [*flags, *places, f"requires {sum(each.required for each in command.params)}"]}
    for word, below in getattr(command, "commands", {}).items():
        found |= commands(f"{name} {word}", below)
    return found


def test_commands_and_flags():
    found = commands("flatlab", typer.main.get_command(app))
    check("commands", found | {"flatlab list WHAT": LISTS, "flatlab surface --plane": [*PLANES]})


def keys(settings):
    """And as `key=word`, each word that one may take."""
    schemas = settings.model_json_schema()["properties"]
    options = [(key, each) for key, one in schemas.items() for each in one.get("anyOf", [one])]
    words = [(k, w) for k, each in options for w in each.get("enum", [each.get("const")]) if w]
    return [*schemas, *(f"{key}={word}" for key, word in words)]


def test_registered_names_and_config_keys():
    tables = {"top level": General, "study": SweepOptions, **FIXED_TABLES}
    for kind in KINDS:
        entries = (e for e in registry.declared(kind) if e.origin.startswith("labcore."))
        tables |= {f"{kind} {entry.name}": entry.settings for entry in entries}
    check("config", {name: keys(each) for name, each in tables.items()} | {"presets": [*presets()]})


def key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, f"{prefix}[].")}
    if not isinstance(value, dict) or prefix.endswith(("config.", "figures.", "values.")):
        return set()  # the keys of these are data, or are pinned above
    below = (key_paths(item, f"{prefix}{key}.") for key, item in value.items())
    return {prefix + key for key in value}.union(*below)


@pytest.mark.filterwarnings("ignore:Using backward")  # PyHessian's
def test_json_keys(tmp_path, monkeypatch, capsys):
    found = {}

    def flatlab(name, *arguments):
        app([*name.split(), *map(str, arguments), "--json"], standalone_mode=False)
        found[name] = key_paths(printed := json.loads(capsys.readouterr().out))
        return printed

    monkeypatch.chdir(tmp_path)
    small = tiny.BASE | {"model": {"hidden": [2]}}
    Path("one.toml").write_text(tomli_w.dumps(small))
    Path("sweep.toml").write_text(tomli_w.dumps(small | {"sweep": {"seed": [0]}}))
    run = flatlab("train", "one.toml")["id"]
    flatlab("sweep --dry-run", "sweep.toml")
    flatlab("sweep", "sweep.toml")  # it finds the run above, and so starts no process
    fork = flatlab("fork", run, "--set", "step.name=sam")["id"]
    (paused := tiny.new_run()).set_state("paused")
    flatlab("resume", paused.id)
    flatlab("show", run)
    more = ["--density", "--layers", "--sharpness", "--forgetting", "--cross-check"]
    quick = [f"--set={key}=2" for key in ("probes", "radii", "ascent_steps", "top", "lowest")]
    flatlab("hessian", run, *more, *quick, "--samples=16")
    for plane in PLANES:
        flatlab(f"surface --plane {plane}", run, "--points=3", "--samples=16")
    flatlab("why", run)
    flatlab("compare", run, fork)
    flatlab("export", "accuracy", run, "-o", "figure.csv")
    flatlab("report", fork, "-o", "report.html")
    flatlab("pack", run, "-o", "runs.zip")
    flatlab("import", "runs.zip")
    flatlab("claims", 1)
    np.savez("own.npz", x=np.arange(40.0).reshape(20, 2), y=np.arange(20) % 2)
    flatlab("data add --preview", "own.npz", "--name", "own")
    flatlab("data add", "own.npz", "--name", "own")
    flatlab("data remove", "own")
    for what in LISTS:
        flatlab(f"list {what}")
    check("json", found)
