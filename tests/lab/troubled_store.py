"""A store with a run in every state that a page can meet."""

import io

import numpy as np
import pytest
import tiny

from labcore.data import library
from labcore.data.library.importing import add_dataset
from labcore.jobs.runs import train_here
from labcore.sharing.importing import import_archive
from labcore.sharing.packing import write_archive
from labcore.store.runs import delete_run
from labcore.store.schema.run import Status
from labcore.store.studies import save_sweep


def fill(scratch):
    """Gives each state's run id, and the id of a sweep of them all."""
    data = tiny.tiny().train
    np.savez(scratch / "own.npz", x=data.x, y=data.y)
    for name in ("kept", "removed"):
        add_dataset(scratch / "own.npz", name)
    own = {"data.name": "kept"}
    runs = {
        "finished": tiny.train(own, {"step.name": "cflat++"}),
        "without-data": tiny.train({"data.name": "removed"}),
        "imported": tiny.train(own, {"seed": 1}),
        "diverged": tiny.new_run(own, {"optimizer.lr": 1e30}),
    }
    train_here(runs["diverged"])
    library.remove("removed")
    archive = io.BytesIO()
    write_archive([runs["imported"]], archive, checkpoints=False)
    delete_run(runs["imported"].id)
    (runs["imported"],) = import_archive(archive).added
    for seed, state in enumerate(("interrupted", "failed", "queued", "damaged", "deleted"), 2):
        runs[state] = tiny.new_run(own, {"seed": seed})
    with pytest.MonkeyPatch.context() as patch:
        tiny.train_until(runs["interrupted"], 8, patch)
    runs["interrupted"].set_state(Status.RUNNING)
    runs["queued"].set_state(Status.QUEUED, owners=[])  # so that it waits in a copied store too
    runs["failed"].set_state(Status.FAILED, "The device ran out of memory.")
    (runs["damaged"].path / "state.json").write_text("{")
    delete_run(runs["deleted"].id)
    ids = {state: run.id for state, run in runs.items()}
    return ids, save_sweep("Troubles", list(ids.values()), {}).id
