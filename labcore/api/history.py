"""A run's series as a table, with each step's task and epoch."""

import numpy as np
import pandas as pd

from labcore.store.derived.phases import Epochs
from labcore.store.run import RunFolder
from labcore.store.schema.events import TaskStart


def history_table(run: RunFolder) -> pd.DataFrame:
    history = run.history()
    logged = {name: history.series(name) for name in history.series_names()}
    steps = np.unique(np.concatenate([np.empty(0, int), *(at for at, _ in logged.values())]))
    columns = {}
    for name, (at, values) in logged.items():
        column = np.full(len(steps), np.nan)
        column[np.searchsorted(steps, at)] = values
        columns[f"logged_{name}" if name in ("task", "step") else name] = column
    starts = {start.task: start.step for start in history.events(TaskStart)}
    tasks = np.searchsorted([starts[task] for task in sorted(starts)], steps).clip(min=1)
    columns.pop("epoch", None)
    epochs = Epochs(run, history).numbers(steps)
    if (epochs % 1 == 0).all():
        epochs = epochs.astype(int)
    return pd.DataFrame({"task": tasks, "epoch": epochs, "step": steps, **columns})
