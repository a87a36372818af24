"""Finding declarations by kind and name, loading first whatever declares them."""

from labcore.errors import UserError, unknown
from labcore.registry.declarations import Declaration, import_built_in, registered
from labcore.registry.loading import load_installed

_PLUGIN_HINT = " If it comes from a plugin, start flatlab with --plugin FILE.py."


def declared(kind: str) -> list[Declaration]:
    import_built_in(kind)
    if kind != "figure":  # plugins import torch, which drawing does without
        load_installed()
    return registered(kind)


def names(kind: str) -> list[str]:
    return [entry.name for entry in declared(kind)]


def get(kind: str, name: object) -> Declaration:
    for entry in declared(kind):
        if entry.name == name:
            return entry
    error = unknown(kind, name, names(kind))
    raise UserError(f"{error}{_PLUGIN_HINT}") if kind in ("method", "model") else error
