"""The form that turns widgets into experiments."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import streamlit as st

from labcore import registry
from labcore.config.experiment import FIXED_TABLES, Experiment, General
from labcore.config.sweep_files import flatten, nest
from labcore.errors import UserError
from labcore.registry import Declaration
from labcore.settings import Parameter, Settings, parameters
from labcore.ui.fields import Fields
from labcore.ui.sweep_box import SweepBox

Flat = dict[str, Any]


class ExperimentForm:
    """Draws the widgets, filled in from a preset's experiments and its `[sweep]`."""

    def __init__(self, fields: Fields, preset: Sequence[Experiment], sweep: Flat) -> None:
        self._fields = fields
        self._preset = [flatten(experiment.to_table()) for experiment in preset]
        self._base: Flat = {}

        data, method, step = (
            column.container(border=True, height="stretch") for column in st.columns(3)
        )
        model, optimizer, training = (
            column.container(border=True, height="stretch") for column in st.columns(3)
        )
        # Read first, because it takes the place of other widgets.
        with st.container(border=True):
            self._sweep = SweepBox(fields, sweep)
        with data:
            self._base["data.name"] = self._one("dataset", "data.name", "Data set").name
            self._base["data.scenario"] = self._one("scenario", "data.scenario", "Scenario").name
            self._fixed({"data.": FIXED_TABLES["data"]})
        with method:
            self._methods = self._several("method", "Methods")
        with step:
            self._steps = self._several("step", "Steps")
        for kind, cell in (("model", model), ("optimizer", optimizer)):
            with cell:
                chosen = self._one(kind, f"{kind}.name", kind.capitalize())
                self._base |= self._own_keys(kind, [chosen])[0]
        with training:
            tables = {f"{name}.": FIXED_TABLES[name] for name in ("train", "probe")}
            self._fixed({**tables, "": General})

    @property
    def swept_keys(self) -> list[str]:
        return self._sweep.keys

    def table(self, seeds: int) -> dict[str, Any]:
        """Ticked methods × ticked steps × the sweep × the seeds, as a sweep file has them."""
        if not self._methods or not self._steps:
            raise UserError("Tick at least one method and one step.")
        grid, first = self._sweep.table(), self._base["seed"]
        if seeds > 1 and "seed" not in grid:
            grid["seed"] = list(range(first, first + seeds))
        arms = [_nested(method | step) for method in self._methods for step in self._steps]
        return {**_nested(self._base), **({"sweep": grid} if grid else {}), "runs": arms}

    def _one(self, kind: str, key: str, label: str) -> Declaration:
        entries, swept = registry.declared(kind), key in self._sweep.keys
        return self._fields.one(key, label, entries, self._preset[0][key], swept)

    def _several(self, kind: str, label: str) -> list[Flat]:
        key = f"{kind}.name"
        in_preset = list(dict.fromkeys(flat[key] for flat in self._preset))
        chosen = self._fields.several(key, label, registry.declared(kind), in_preset)
        places = {name: place for place, name in enumerate(in_preset)}
        return self._own_keys(kind, sorted(chosen, key=lambda e: places.get(e.name, len(places))))

    def _fixed(self, tables: dict[str, type[Settings]]) -> None:
        named = {
            prefix + parameter.key: parameter
            for prefix, settings in tables.items()
            for parameter in parameters(settings)
        }
        self._base |= self._fields.group(named, self._preset[0], swept=self._sweep.keys)

    def _own_keys(self, kind: str, chosen: list[Declaration]) -> list[Flat]:
        """Each entry's keys. Entries that inherit a parameter, as steps do ρ, share one widget."""
        named: dict[str, Parameter] = {}
        users: dict[str, list[str]] = {}
        for entry in chosen:
            for parameter in parameters(entry.settings):
                name = _widget_name(kind, parameter)
                named[name] = parameter
                users.setdefault(name, []).append(entry.label)
        for name, labels in users.items():
            if len(labels) < len(chosen) and _is_ambiguous(named[name], named):
                label = f"{named[name].label} ({', '.join(labels)})"
                named[name] = replace(named[name], schema={**named[name].schema, "label": label})
        defaults = {
            _widget_name(kind, parameter): flat.get(f"{kind}.{parameter.key}")
            for flat in self._preset
            for parameter in parameters(registry.get(kind, flat[f"{kind}.name"]).settings)
        }
        swept = [name for name, p in named.items() if f"{kind}.{p.key}" in self._sweep.keys]
        values = self._fields.group(named, defaults, swept=swept)
        return [
            {f"{kind}.name": entry.name}
            | {f"{kind}.{p.key}": values[_widget_name(kind, p)] for p in parameters(entry.settings)}
            for entry in chosen
        ]


def _widget_name(kind: str, parameter: Parameter) -> str:
    """Named after the first entry that declares this very parameter."""
    entries = registry.declared(kind)
    first = next(entry for entry in entries if parameter in parameters(entry.settings))
    return f"{kind}.{first.name}.{parameter.key}"


def _is_ambiguous(parameter: Parameter, shown: dict[str, Parameter]) -> bool:
    return sum(other.key == parameter.key for other in shown.values()) > 1


def _nested(flat: Flat) -> dict[str, Any]:
    """TOML has no null, so an unset key is left out."""
    return nest({key: value for key, value in flat.items() if value is not None})
