"""Whatever the schema accepts is drawn, or refused with a UserError.

Importing an archive relies on this. Real runs are altered in every place, one at a time.
"""

import copy
import json
import math
import random
import shutil
from contextlib import suppress

import pytest
import tiny
from made_up_runs import FOOTPRINT, made_up_run
from pydantic import ValidationError

from labcore import registry
from labcore.analysis.measure import make_request, measure
from labcore.errors import UserError
from labcore.figures.build import build_figure, figures_of, live_figure_names
from labcore.figures.export.files import render
from labcore.figures.render.screen import themed_json
from labcore.store.events import EventWriter
from labcore.store.run import RunFolder
from labcore.store.schema.analyses import RESULT_TYPES, AnalysisRecord
from labcore.store.schema.base import FORMAT
from labcore.store.schema.events import EVENT_TYPES, Steps, TaskEnd
from labcore.store.schema.run import Manifest, State

ANALYSES = {
    "hessian": {"top": 2, "lowest": 1},
    "spectrum": {"probes": 1, "iterations": 8},
    "layers": {},
    "engines": {"top": 1},
    "sharpness": {"radii": 2, "ascent_steps": 2},
    "adaptive": {},
    "forgetting": {"top": 1},
    "overlap": {},
    "features": {},
    "confusion": {},
    "plasticity": {},
    "surface": {"points": 3},
    "trajectory": {"points": 3},
    "tasks": {"points": 3},
    "interpolation": {"points": 3},
}
OTHER_OPTIONS = {
    "surface": {"layout": "overlay", "log": True},
    "slices": {"height": "accuracy"},
    "trajectory": {"measure": "accuracy"},
    "forgetting-map": {"measure": "accuracy"},
}
# By the figures that each gives.
TRAININGS = {
    "series": {"step.name": "sam", "step.rho_min": 0.01, "optimizer.schedule": "cosine"},
    "loss gradient-norm update-norm accuracy old-and-new curvature cost": {"probe.enabled": True},
    "gate projected-steps": {"step.name": "cflat++", "method.name": "a-gem"},
    "stability-gap": {"probe.stability": True},
    "conflict": {"step.name": "gradvac"},
    "queues frontier": {"method.name": "cold"},
    "basis": {"method.name": "dgpm"},
    "subspaces": {"method.name": "coso"},
    "prompts": tiny.ON_FROZEN_BACKBONES["dualprompt"] | {"method.name": "dualprompt"},
    "decisions": {"method.name": "sfao"},
    "consolidation": {"method.name": "duct", "data.scenario": "rotated"},
    "live-surface decision-map": {
        "data.name": "spirals",
        "data.tasks": 2,
        "train.epochs": 1,
        "train.batch_size": 512,
        "probe": {"enabled": True, "surface": True, "per_task": 1},
    },
    "growth": {"method.name": "foster"},
}
EXTREMES = (1e38, 1e300, -1e300, 1e-320, math.inf)
LEFT_OUT = object()

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the extremes overflow


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLATLAB_HOME", str(tmp_path_factory.mktemp("home")))
        yield tiny.train({"model.hidden": [4]})


def filled(value, number):
    """With `number` in place of each of its floats."""
    if isinstance(value, dict):
        return {key: filled(item, number) for key, item in value.items()}
    if isinstance(value, list):
        return [filled(item, number) for item in value]
    return number if isinstance(value, float) else value


def emptied(table):
    """Lists that belong together pass the schema only if they are emptied together."""
    return {key: [] if isinstance(item, list) else item for key, item in table.items()}


def altered(value, choose):
    """Copies of `value`, each nulled, emptied or otherwise changed in one place."""
    yield from (None, LEFT_OUT, type(value)())
    if isinstance(value, bool | int):
        yield not value if isinstance(value, bool) else value + 7
    if isinstance(value, dict | list | float):
        yield from (filled(value, number) for number in (None, 0.0, -1.0, choose.choice(EXTREMES)))
    if isinstance(value, dict):
        yield emptied(value)
    if value and isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else [choose.randrange(len(value))]:
            for item in altered(value[key], choose):
                changed = copy.copy(value)
                changed[key] = item
                if item is LEFT_OUT:
                    del changed[key]
                yield changed


def accepted(model, table, choose):
    """The distinct alterations of `table` that `model` accepts."""
    found = {}
    for changed in altered(table, choose):
        with suppress(ValidationError):
            model.model_validate(changed)
            found[json.dumps(changed)] = changed
    return list(found.values())


def draw(name, runs, records=None, options=None):
    """Whether it was drawn, and not refused."""
    try:
        figure = build_figure(name, runs, records, options)
    except UserError:
        return False
    return bool(themed_json(figure) and render(figure, "csv"))


def test_every_figure_and_every_kind_of_result_is_tried():
    assert ANALYSES.keys() == RESULT_TYPES.keys()
    recipes = {entry.name: entry.target for entry in registry.declared("figure")}
    live = {name for name, recipe in recipes.items() if not (recipe.analysis or recipe.grouped)}
    assert live == set(" ".join(TRAININGS).split())


@pytest.mark.parametrize("kind", ANALYSES)
def test_any_result_is_drawn(kind, analysed):
    *_, record = measure(analysed, kind, make_request(analysed, kind, ANALYSES[kind]))
    stored = analysed.analyses.read(record.key).to_table()
    results = accepted(RESULT_TYPES[kind], stored["result"], random.Random(0))
    drawn = []
    for result in results:
        records = [AnalysisRecord.model_validate(stored | {"result": result, "request": {}})]
        for entry in figures_of(kind):
            drawn.append(draw(entry.name, [analysed], records))
            if entry.name in OTHER_OPTIONS:
                drawn.append(draw(entry.name, [analysed], records, OTHER_OPTIONS[entry.name]))
    assert sum(drawn) > max(0.8 * len(drawn), 10)


def altered_logs(events, choose):
    """The log with a line altered, cut short, or without the lines of a type or of a task."""
    for type_name, model in EVENT_TYPES.items():
        if places := [place for place, event in enumerate(events) if event["type"] == type_name]:
            last = places[-1]
            yield events[: places[0] + 1]
            yield [event for event in events if event["type"] != type_name]
            for event in accepted(model, events[last], choose):
                yield [*events[:last], event | {"type": type_name}, *events[last + 1 :]]
    for task in (1, 2, 3):
        yield [event for event in events if event["task"] != task]
        yield [event for event in events if event["task"] == task]
    yield []


def altered_files(run, choose, with_state):
    """Each is the text of the files that differ from the run's own."""
    events = [json.loads(line) for line in run.events_path.read_text().splitlines()]
    unplanned = json.dumps(run.manifest.replace(tasks=[]).to_table())
    for log in altered_logs(events, choose):
        files = {"events.jsonl": "".join(json.dumps(event) + "\n" for event in log)}
        yield files | ({"manifest.json": unplanned} if choose.random() < 0.3 else {})
    for manifest in accepted(Manifest, run.manifest.to_table(), choose):
        yield {"manifest.json": json.dumps(manifest | {"format": FORMAT})}
    for state in (
        accepted(State, json.loads((run.path / "state.json").read_text()), choose)
        if with_state
        else ()
    ):
        yield {"state.json": json.dumps(state)}
    yield {"state.json": json.dumps({"status": "diverged", "message": ""})}


@pytest.mark.parametrize("figures", TRAININGS)
def test_any_history_is_drawn(figures, tmp_path, monkeypatch):
    monkeypatch.setattr("labcore.training.parts.decision_map.SIDE", 8)  # a CSV has a row a cell
    run, choose = tiny.train(TRAININGS[figures]), random.Random(0)
    other = tiny.train(TRAININGS[figures], {"optimizer.lr": 0.003})
    assert set(figures.split()) <= set(live_figure_names([run, other]))
    grouped = [entry.name for entry in registry.declared("figure") if entry.target.grouped]
    names = figures.split() + (grouped if "cost" in figures else [])
    several = [name for name in names if name in ("cost", "frontier", *grouped)]
    drawn = []
    for index, files in enumerate(altered_files(run, choose, with_state=bool(several))):
        folder = tmp_path / f"altered-{index}"
        shutil.copytree(run.path, folder, ignore=shutil.ignore_patterns("checkpoints", "path"))
        for name, text in files.items():
            (folder / name).write_text(text)
        runs = [RunFolder(folder), other]
        live_figure_names(runs)
        for name in names:
            drawn.append(draw(name, runs if index % 2 or name in several else runs[:1]))
    assert sum(drawn) > len(drawn) / 2


def test_a_report_or_a_series_that_only_shares_a_name_gives_no_instrument():
    run = made_up_run(probes=False)
    usual = live_figure_names([run])
    names = ("queues", "basis", "subspaces", "decisions", "task_vector", "teacher_parameters")
    log = EventWriter(run.events_path, run.events_path.stat().st_size)
    log.write(Steps(task=3, step=60, first=60, values={"queue/size": [4], "decisions/layers": [0]}))
    log.write(TaskEnd(task=3, step=60, method=dict.fromkeys(names, "my own"), **FOOTPRINT))
    log.close()
    assert set(live_figure_names([run])) == {*usual, "series"}
    with pytest.raises(UserError, match="The method 'gpm'"):
        build_figure("basis", [run])
