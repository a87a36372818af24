"""A run's phases as its log has them: their steps, their epochs and the settings in force."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labcore.config.dotted import Flat, flatten
from labcore.store.events import History
from labcore.store.run import RunFolder
from labcore.store.schema.events import PhaseStart, TaskEnd, TaskStart

Array = NDArray[np.float64]
MAIN = "main"
# The methods of the release that logged no epochs. Asking the registry would import torch.
_OF_FIRST_RELEASE = (
    "a-gem", "cold", "cold-oracle", "coso", "dark-replay", "der", "dgpm", "duct", "er", "er-ace",
    "ewc", "finetune", "foster", "fs-dgpm", "fs-gpm", "gdumb", "gem", "gpm", "icarl", "joint",
    "la-dgpm", "la-gpm", "lwf", "memo", "mer", "ogd", "podnet", "replay", "sfao", "si", "wa",
)  # fmt: skip


@dataclass(frozen=True)
class LoggedPhase:
    task: int
    name: str
    start: int
    """The steps taken before it."""
    end: int | None
    """Its last step, once it has ended."""
    epoch_steps: int | None


def logged_phases(run: RunFolder, history: History) -> list[LoggedPhase]:
    starts, ends = history.events(PhaseStart), {e.task: e.step for e in history.events(TaskEnd)}
    phases = []
    for phase, following in zip(starts, [*starts[1:], None], strict=False):
        end = following.step if following else ends.get(phase.task)
        length = phase.epoch_steps or _earlier_length(run, phase, end)
        phases.append(LoggedPhase(phase.task, phase.name, phase.step, end, length))
    return phases


def config_after(run: RunFolder, step: int) -> Flat:
    """The settings under which the next step was taken. Before a fork, they are its parent's."""
    config, fork = flatten(run.config), run.fork
    while fork and step < fork.step:
        config |= {key: old for key, (old, _) in fork.changes.items()}
        fork = fork.earlier
    return config


def main_epochs(config: Flat, task: int) -> int | None:
    """The epochs of a task's main phase under Flatlab's own methods, if the config says."""
    epochs = (task == 1 and config.get("train.first_epochs")) or config.get("train.epochs")
    factor = config.get("method.epoch_factor", 1)
    return epochs * factor if isinstance(epochs, int) and isinstance(factor, int) else None


def _earlier_length(run: RunFolder, phase: PhaseStart, end: int | None) -> int | None:
    """The steps in an epoch of a phase that was logged without them, if they are certain.

    They are for the main phase of one of Flatlab's own methods, once it has ended.
    """
    if end is None or phase.name != MAIN:
        return None
    config = config_after(run, phase.step)
    epochs = main_epochs(config, phase.task)
    if not epochs or config.get("method.name") not in _OF_FIRST_RELEASE:
        return None
    length, rest = divmod(end - phase.step, epochs)
    return None if rest else length or None


class Epochs:
    """Counts epochs from each task's start, and on through its phases. NaN is not known."""

    def __init__(self, run: RunFolder, history: History) -> None:
        self._own = history.series("epoch")
        starts = {start.task: start.step for start in history.events(TaskStart)}
        self._starts = np.array(sorted(starts.values()) or [0])
        # Each phase's start and end, the length of its epochs, and its task's epochs before it.
        rows, before = [(-1.0, -1.0, np.nan, np.nan)], dict[int, float]()
        for phase in logged_phases(run, history):
            end = np.inf if phase.end is None else phase.end
            if end > phase.start:
                length, earlier = phase.epoch_steps or np.nan, before.get(phase.task, 0)
                rows.append((phase.start, end, length, earlier))
                before[phase.task] = earlier + np.ceil((end - phase.start) / length)
        self._phases = np.array(rows)

    def numbers(self, steps: Array) -> Array:
        """The epoch in which each step lies, from 1; or as a loop has logged its own `epoch`."""
        at, logged = self._own
        if not len(at):
            return np.ceil(self.done(steps))
        places = np.searchsorted(at, steps).clip(max=len(at) - 1)
        return np.where(at[places] == steps, logged[places], np.nan)

    def done(self, steps: Array) -> Array:
        """The epochs of its task that are done after each step, such as 2.5."""
        if len(self._own[0]):
            return self._done_as_logged(steps)
        places = np.searchsorted(self._phases[:, 0], steps) - 1
        start, end, length, earlier = self._phases[places].T
        return np.where(steps <= end, earlier + (steps - start) / length, np.nan)

    def _done_as_logged(self, steps: Array) -> Array:
        """An epoch ends at the last step with its number, whatever the loop counts from."""
        at, logged = self._own
        tasks, wanted = np.searchsorted(self._starts, at), np.searchsorted(self._starts, steps)
        last = np.append((np.diff(np.ceil(logged)) != 0) | (np.diff(tasks) != 0), True)
        done = np.full(len(steps), np.nan)
        for task in np.intersect1d(tasks[tasks > 0], wanted):
            ends = np.append(self._starts[task - 1], at[last & (tasks == task)])
            if task == tasks[-1] and len(ends) > 2:  # the last epoch may be under way
                ends[-1] = max(ends[-1], 2 * ends[-2] - ends[-3])
            own = steps[wanted == task]
            unnumbered = (own - ends[-1]).clip(min=0) / (ends[-1] - ends[-2])
            done[wanted == task] = np.interp(own, ends, np.arange(len(ends))) + unnumbered
        return done
