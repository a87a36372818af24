"""A plugin stays loaded for the life of a process, which tests share."""

from labcore import registry
from labcore.registry import loading
from labcore.registry.declarations import forget


def unload():
    for kind in ("method", "model"):
        for entry in registry.declared(kind):
            if not entry.origin.startswith("labcore."):
                forget(entry.origin)
    loading._digests.clear()
