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


def value_words(value: Any) -> str:
    """Much as one would type it."""
    if isinstance(value, bool):
        return str(value).lower()
    return "unset" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def setting_words(key: str, value: Any) -> str:
    """For a run's name: `rho 0.1`, or a choice's name alone."""
    short = key.rpartition(".")[2]
    return value_words(value) if short == "name" else f"{short} {value_words(value)}"
