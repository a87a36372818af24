"""The choice of the frames that paper shows, for every figure that has frames."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, TypeVar

import numpy as np
from pydantic import Field

from labcore.errors import UserError
from labcore.figures.description import FEW_RUNS, Frame
from labcore.figures.plotted_run import PlottedRun
from labcore.settings import Choice, setting
from labcore.store.schema.events import TaskEnd

Item = TypeVar("Item")
_FEWEST_TASKS = 3
_MOST_PRINTED = 5  # as many as fit across two columns
_MOST_PRINTED_OF_MANY_RUNS = 3


class FrameOptions(Choice):
    steps: list[Annotated[int, Field(ge=0, le=10**12)]] = setting(
        [],
        "The steps whose frames a PDF, SVG or PNG shows, such as 100, 250, 400. Empty takes the "
        "tasks' ends, or frames evenly spread if fewer than three tasks have ended.",
        label="Steps on paper",
        max_length=20,
    )

    def with_printed(self, run: PlottedRun, frames: Sequence[Frame], runs: int = 1) -> list[Frame]:
        """The run's frames, of which those in force at the chosen steps are `printed`.

        `runs` is how many the figure has.
        """
        taken = [frame.step for frame in frames]
        if self.steps and min(self.steps) < taken[0]:
            raise UserError(
                f"{run.style.label} has no frame as early as step {min(self.steps)}. Choose "
                f"steps from {taken[0]} on."
            )
        ends = [end.step for end in run.history.events(TaskEnd) if end.step in taken]
        most = _MOST_PRINTED if runs <= FEW_RUNS else _MOST_PRINTED_OF_MANY_RUNS
        default = evenly_spread(ends if len(ends) >= _FEWEST_TASKS else taken, most)
        chosen = {bisect_right(taken, step) - 1 for step in self.steps or default}
        return [replace(frame, printed=index in chosen) for index, frame in enumerate(frames)]


def evenly_spread(items: Sequence[Item], most: int) -> list[Item]:
    """At most so many of them, with the first and the last."""
    places = np.linspace(0, len(items) - 1, min(most, len(items)))
    return [items[round(place)] for place in places]
