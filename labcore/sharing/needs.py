"""What a run needs of a lab to be measured or resumed, and this lab lacks."""

import sys
from collections.abc import Sequence
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

import labcore
from labcore import registry
from labcore.data import library
from labcore.plugins import ENTRY_POINT_GROUP
from labcore.store.run import RunFolder

BUNDLED_DATA = "fashion-mini"
_NEED = "Figures work; measuring and resuming need"


def missing_here(runs: Sequence[RunFolder]) -> list[str]:
    """A sentence or two for each thing, once."""
    stored = {name: each.get("fingerprint") for name, each in library.manifests().items()}
    notes = []
    for run in runs:
        name = run.config["data"]["name"]
        if name not in stored and name != BUNDLED_DATA:
            notes.append(f"The data set '{name}' is not in this lab. {_NEED} it, by that name.")
        elif name in stored and run.manifest.get("data_fingerprint") not in (None, stored[name]):
            notes.append(f"This lab's data set '{name}' is another one. {_NEED} the original.")
        for kind in ("method", "model"):
            if not is_declared(kind, chosen := run.config[kind]["name"]):
                notes.append(
                    f"The {kind} '{chosen}' is not in this lab. {_NEED} its plugin: start flatlab "
                    "with --plugin FILE.py, if you trust the file."
                )
        if run.summary()["accuracy_matrix"] and not run.checkpoints.tasks():
            notes.append(f"The runs came without checkpoints. {_NEED} them.")
    return list(dict.fromkeys(notes))


def is_declared(kind: str, name: str) -> bool:
    """The registry imports torch, which takes seconds, so it is spared where there is no plugin."""
    if "torch" in sys.modules or entry_points(group=ENTRY_POINT_GROUP):
        return name in registry.names(kind)
    return is_built_in(kind, name)


def is_built_in(kind: str, name: str) -> bool:
    return f'"{name}"' in _declaring_source(kind)


@cache
def _declaring_source(kind: str) -> str:
    files = (Path(labcore.__file__).parent / f"{kind}s").glob("*.py")
    texts = (path.read_text("utf-8").lower() for path in files)
    return "".join(text for text in texts if "register(" in text)
