"""An experiment table, crossed with its `[sweep]` lists and `[[runs]]` arms."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from labcore import registry
from labcore.config.dotted import Flat, flatten
from labcore.config.experiment import (
    DEFAULT_CHOICES,
    TABLES,
    Experiment,
    not_a_table,
    parse_experiment,
    unknown_top_key,
)
from labcore.errors import UserError
from labcore.settings import Settings, setting, validate

MOST_RUNS = 1000
_NOT_SETTINGS = ("about", "study", "sweep", "runs")


def nest(flat: Flat) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for dotted, value in flat.items():
        section, dot, key = dotted.partition(".")
        if section not in Experiment.model_fields or (dot and section not in TABLES):
            raise unknown_top_key(dotted if section in Experiment.model_fields else section)
        if section not in TABLES:
            table[section] = value
        elif dot:
            table.setdefault(section, {})[key] = value
        else:
            raise not_a_table(section, value)
    return table


def expand(*layers: Mapping[str, Any], overrides: Flat | None = None) -> list[Experiment]:
    """The distinct experiments of a sweep. Later `layers` win, and `overrides` win over all.

    A key of one method or step is left out of the runs that use another, so that `step.rho`
    can be set beside a `plain` arm. A key that belongs to none of them is an error.
    """
    overrides = flatten(overrides or {})
    base: Flat = {}
    grid: dict[str, list[Any]] = {}
    arms: list[Flat] = [{}]
    replaced: list[Flat] = []
    for layer in layers:
        values = flatten({k: v for k, v in layer.items() if k not in _NOT_SETTINGS})
        replaced += [base, *arms, *(_point([k], [v]) for k in grid for v in grid[k])]
        base = base | values
        grid = {k: grid[k] for k in grid if values.keys().isdisjoint(_tied(k))} | _grid(layer)
        arms = _arms(layer) or [{k: arm[k] for k in arm if k not in values} for arm in arms]

    count = len(arms) * math.prod(len(values) for values in grid.values())
    if count > MOST_RUNS:
        many = f"{count:,}" if count <= 10**12 else "over a trillion"
        raise UserError(f"This sweep has {many} runs; the limit is {MOST_RUNS:,}. Split it up.")
    points = [_point(grid, values) for values in itertools.product(*grid.values())]
    written = [base | arm | point for arm in arms for point in points]
    final = [flat | overrides for flat in written]

    in_use = set().union(*map(_own_keys, final))
    named = in_use.union(*(_own_keys(flat, strict=False) for flat in [*replaced, base, *written]))
    droppable = named - (overrides.keys() - in_use)
    experiments: dict[str, Experiment] = {}
    for flat in final:
        foreign = droppable - _own_keys(flat)
        experiment = parse_experiment(nest({k: v for k, v in flat.items() if k not in foreign}))
        experiments.setdefault(experiment.model_dump_json(), experiment)
    return list(experiments.values())


def is_sweep(*layers: Mapping[str, Any]) -> bool:
    """Whether results come as a list, however many runs there turn out to be."""
    return any("sweep" in layer or "runs" in layer for layer in layers)


def _own_keys(flat: Flat, strict: bool = True) -> set[str]:
    """The keys of the model, method, step and optimizer that `flat` names."""
    keys: set[str] = set()
    for kind, default in DEFAULT_CHOICES.items():
        name = flat.get(f"{kind}.name", default if strict else None)
        if strict or name in registry.names(kind):
            keys |= {f"{kind}.{key}" for key in registry.get(kind, name).settings.model_fields}
    return keys


def _tied(keys: str) -> list[str]:
    """In `[sweep]`, keys that are joined by commas take each value together."""
    return [key.strip() for key in keys.split(",")]


def _point(keys: Iterable[str], values: Iterable[Any]) -> Flat:
    return {key: value for tied, value in zip(keys, values, strict=True) for key in _tied(tied)}


def _grid(layer: Mapping[str, Any]) -> dict[str, list[Any]]:
    sweep = layer.get("sweep", {})
    if not isinstance(sweep, Mapping):
        raise UserError("'sweep' must be a table of lists, such as [sweep] seed = [0, 1, 2].")
    grid = flatten(sweep)
    for key, values in grid.items():
        if not isinstance(values, list | tuple) or not values:
            raise UserError(f"'{key}' in [sweep] must be a list of one value or more.")
    return grid


def _arms(layer: Mapping[str, Any]) -> list[Flat]:
    arms = layer.get("runs", [])
    if not isinstance(arms, list) or not all(isinstance(arm, Mapping) for arm in arms):
        raise UserError("'runs' must be tables, each written under its own [[runs]] line.")
    return [flatten(arm) for arm in arms]


Selectable = Literal[
    "average_accuracy",
    "last_accuracy",
    "forgetting",
    "backward_transfer",
    "old_task_accuracy",
    "new_task_accuracy",
]
"""The figures that a run also scores on validation data."""


class SweepOptions(Settings):
    name: str = setting("", "What the sweep is listed as. Empty: its file's or preset's name.")
    select: Selectable = setting(
        "average_accuracy", "The figure that picks the winner, on validation data."
    )
    curvature: bool = setting(False, "Also measure λmax and the trace of every finished run.")
    measure: list[str] = setting(
        [],
        "Further metrics to show, such as adaptive_sharpness. The analyses that they are read from "
        "are made as each run finishes.",
    )

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys([*("lambda_max", "trace") * self.curvature, *self.measure]))


def sweep_options(*layers: Mapping[str, Any]) -> SweepOptions:
    """Later layers win."""
    merged: dict[str, Any] = {}
    for layer in layers:
        table = layer.get("study", {})
        if not isinstance(table, Mapping):
            raise UserError("'study' must be a table, such as [study] name = \"Radius\".")
        merged |= table
    return validate(SweepOptions, merged, prefix="study.")


def expand_sweep(
    layers: Sequence[Mapping[str, Any]], overrides: Mapping[str, Any], name: str
) -> tuple[list[Experiment], SweepOptions]:
    """`overrides` may also hold `study.` keys. `name` is the sweep's if they give it none."""
    flat = flatten(overrides)
    own = {k.removeprefix("study."): flat.pop(k) for k in list(flat) if k.startswith("study.")}
    options = sweep_options({"study": {"name": name}}, *layers, {"study": own})
    return expand(*layers, overrides=flat), options


def has_study(layers: Sequence[Mapping[str, Any]], overrides: Mapping[str, Any]) -> bool:
    """Whether the runs are to be stored as a sweep, whichever command trains them."""
    keys = [*flatten(overrides), *(key for layer in layers for key in layer)]
    return any(key.partition(".")[0] == "study" for key in keys)
