"""The part of the setup form that gives keys lists of values."""

import json
from collections.abc import Mapping
from typing import Any

import streamlit as st

from labcore import registry
from labcore.config.experiment import DEFAULT_CHOICES, FIXED_TABLES, General
from labcore.config.sweep_files import flatten
from labcore.config.toml import parse_value
from labcore.errors import UserError
from labcore.settings import parameters
from labcore.ui.fields import Fields

_TICKED_ELSEWHERE = ("method.name", "step.name")


class SweepBox:
    """Draws the widgets, filled in from a preset's `[sweep]`."""

    def __init__(self, fields: Fields, preset: Mapping[str, Any]) -> None:
        given = {k: v for k, v in flatten(preset).items() if k not in _TICKED_ELSEWHERE}
        left, right = st.columns([1, 2])
        with left:
            self.keys = fields.words(
                "sweep",
                "Sweep",
                _config_keys(),
                list(given),
                placeholder="Choose keys, such as seed",
                help="Every method and step runs with every combination of these keys' values.",
            )
        with right.container(horizontal=True):
            self._texts = {
                key: fields.text(
                    f"sweep.{key}",
                    f"Values of {key}",
                    ", ".join(json.dumps(v, ensure_ascii=False) for v in given.get(key, [])),
                    help="Such as 0.1, 1, 10. Only lists take brackets: [64], [32, 32].",
                )
                for key in self.keys
            }

    def table(self) -> dict[str, list[Any]]:
        """Whether the values suit their keys is for validation to say."""
        table = {key: _values(text) for key, text in self._texts.items()}
        for key, values in table.items():
            if not values:
                raise UserError(f"Type values for {key} in the Sweep box, separated by commas.")
        return table


def _config_keys() -> list[str]:
    tables = [("", General), *((f"{name}.", table) for name, table in FIXED_TABLES.items())]
    for kind in DEFAULT_CHOICES:
        tables += [(f"{kind}.", entry.settings) for entry in registry.declared(kind)]
    keys = {prefix + parameter.key for prefix, table in tables for parameter in parameters(table)}
    keys |= {"data.name", "data.scenario", "model.name", "optimizer.name"}
    return sorted(keys, key=lambda key: (key != "seed", key.lower()))


def _values(text: str) -> list[Any]:
    if isinstance(values := parse_value(f"[{text}]"), list):
        return values
    return [parse_value(item) for item in text.split(",") if item.strip()]
