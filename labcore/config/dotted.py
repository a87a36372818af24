"""Configs as flat tables of dotted keys."""

from collections.abc import Mapping
from typing import Any

Flat = dict[str, Any]


def flatten(table: Mapping[str, Any], prefix: str = "") -> Flat:
    """`{"step": {"rho": 1}}` becomes `{"step.rho": 1}`."""
    flat: Flat = {}
    for key, value in table.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def table_of(config: Flat, name: str) -> Flat:
    """The keys of one table, without its name: `step.rho` becomes `rho`."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): config[key] for key in config if key.startswith(prefix)}


def value_words(value: Any) -> str:
    """Much as one would type it."""
    if isinstance(value, bool):
        return str(value).lower()
    return "unset" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
