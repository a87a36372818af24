"""What a run needs of a lab to be measured or resumed, and this lab lacks."""

from collections.abc import Sequence

from labcore import registry
from labcore.data import library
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
            if (chosen := run.config[kind]["name"]) not in registry.names(kind):
                notes.append(
                    f"The {kind} '{chosen}' is not in this lab. {_NEED} its plugin: start flatlab "
                    "with --plugin FILE.py, if you trust the file."
                )
        if run.summary()["accuracy_matrix"] and not run.checkpoints.tasks():
            notes.append(f"The runs came without checkpoints. {_NEED} them.")
    return list(dict.fromkeys(notes))
