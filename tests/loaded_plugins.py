"""A plugin stays loaded for the life of a process, which tests share."""

from labcore import plugins, registry


def unload():
    for kind in ("method", "model"):
        for entry in registry.declarations(kind):
            if not entry.origin.startswith("labcore."):
                registry.forget(entry.origin)
    plugins._digests.clear()
