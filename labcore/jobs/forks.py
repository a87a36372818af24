"""Continuing a run's checkpoint as a new run, with other settings."""

import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any

from labcore.config.experiment import Experiment, parse_experiment
from labcore.config.naming import Naming
from labcore.data.dataset import load_dataset
from labcore.data.sampling import check_data
from labcore.errors import UserError
from labcore.jobs import control
from labcore.jobs.runs import new_run
from labcore.store.checkpoints import step_name, task_name
from labcore.store.forks import ForkPoint, copy_past, fork_points, notable, point_at
from labcore.store.run import LONGEST_NAME, RunFolder
from labcore.store.schema.run import Changes, Fork, Status
from labcore.training.estimate import plan
from labcore.training.forks import changed, checked_changes, undone
from labcore.training.plugin_code import refuse_edits

_INHERITED = {
    *("tasks", "initial_accuracies", "data_fingerprint"),
    *("plugin_code", "tasks_fingerprint", "model_outputs"),
}


@dataclass(frozen=True)
class ForkPlan:
    parent: RunFolder
    point: ForkPoint
    experiment: Experiment
    changes: Changes
    """Against the settings that the checkpoint was trained with."""
    earlier: Fork | None
    """The last fork in the checkpoint's own past."""

    @property
    def name(self) -> str:
        place = f", forked {self.point.words.partition(', ')[0]}"
        start = Naming.of(self.experiment).name(list(notable(self.changes)))
        return start[: LONGEST_NAME - len(place)] + place

    def create(self, name: str | None = None) -> RunFolder:
        """Create the fork's folder, queued but not yet handed to a trainer."""
        record = Fork(
            parent=self.parent.id, **asdict(self.point), changes=self.changes, earlier=self.earlier
        )

        def fill(fork: RunFolder) -> None:
            if name is not None:
                fork.rename(name)
            copy_past(self.parent, self.point, fork)
            shared = self.parent.manifest.model_dump(include=_INHERITED, exclude_unset=True)
            fork.update_manifest(**shared, fork=record)

        return new_run(self.experiment, self.name, fill)


def outline_fork(parent: RunFolder, point: ForkPoint, changes: Mapping[str, Any]) -> ForkPlan:
    """Plan a fork from the configs alone, which reads no data and fetches no model."""
    before = parse_experiment(parent.config)
    after = changed(before, changes, point)
    earlier = parent.fork
    while earlier and point.events_offset <= earlier.events_offset:  # an inherited checkpoint
        before, earlier = undone(before, earlier.changes), earlier.earlier
    return ForkPlan(parent, point, after, checked_changes(before, after, point), earlier)


def plan_fork(parent: RunFolder, point: ForkPoint, changes: Mapping[str, Any]) -> ForkPlan:
    """Check everything and write nothing. `changes` apply to the parent's config."""
    outline = outline_fork(parent, point, changes)
    after = outline.experiment
    plan(after)
    check_data(parent, after, load_dataset(after.data.name))
    refuse_edits(parent, after)
    return outline


def choose_point(run: RunFolder, task: int | None = None) -> ForkPoint:
    """The end of `task`, 0 being the initialisation; by default the newest with training left."""
    points = fork_points(run)
    if not points:
        raise UserError(f"Run {run.id} has no checkpoint to fork yet. Let it start training first.")
    if task is None:
        return points[-1]
    last = len(run.manifest.tasks)
    latest = min(max(run.checkpoints.tasks(), default=0), max(last - 1, 0))
    if isinstance(task, Integral) and not isinstance(task, bool) and 0 <= task <= latest:
        return point_at(run, task_name(task))
    cause = "no training is left after it" if task == last else "it has no such checkpoint"
    raise UserError(
        f"Run {run.id} cannot be forked at task {task!r}: {cause}. Choose a task from 0, the "
        f"initialisation, to {latest}."
    )


def fork_run(
    parent: RunFolder,
    task: int | None = None,
    changes: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> RunFolder:
    """Create a run that continues `parent` from a checkpoint. It is not yet trained."""
    parent.refuse_tracked("fork")
    if not isinstance(changes, Mapping | None):
        raise UserError(f'changes must be a dict such as {{"step.name": "sam"}}, not {changes!r}.')
    return plan_fork(parent, choose_point(parent, task), changes or {}).create(name)


def present_point(run: RunFolder) -> ForkPoint:
    """Where a run stands. One that is training has no checkpoint there until it is paused."""
    state = run.state()
    if state.status is not Status.RUNNING:
        return choose_point(run)
    task, step = (state.progress.task, state.progress.step) if state.progress else (1, 0)
    return ForkPoint(step_name(step + 1), max(task, 1), step + 1, events_offset=sys.maxsize)


def steer(
    run: RunFolder,
    changes: Mapping[str, Any],
    point: ForkPoint | None = None,
    keep_parent: bool = False,
) -> RunFolder:
    """Pause `run` and queue a fork of it, by default from the step at which it has paused.

    With `keep_parent` it carries on beside the fork. If no fork is made, it goes on as before.
    """
    plan_fork(run, point or present_point(run), changes)  # most refusals then cost no pause
    carry_on = (point is None or not keep_parent) and control.pause_and_wait(run)
    try:
        if point is None:
            point, state = choose_point(run), run.state()
            last = state.progress and (state.progress.tasks, state.progress.total_steps)
            if state.status.ended or (last and (point.task, point.step) >= last):
                raise UserError("The run has reached its end. Choose a checkpoint to go on from.")
        fork = plan_fork(run, point, changes).create()
        control.queue_runs([fork])
        carry_on = keep_parent and run.status is not Status.FAILED
    finally:
        if carry_on:
            control.resume(run)
    return fork
