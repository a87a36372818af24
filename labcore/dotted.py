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
