"""Where evaluations and probes lie along training."""

from collections.abc import Sequence

from labcore.figures.description import Axis, Boundaries
from labcore.figures.parts.axes import step_axis, task_boundaries
from labcore.figures.plotted_run import PlottedRun, numbers
from labcore.figures.scales import Array, task_ticks
from labcore.store.schema.events import Evaluation, Probe


class Clock:
    """Counts steps; or tasks, if a run has one without steps, whose events would coincide."""

    def __init__(self, runs: Sequence[PlottedRun]) -> None:
        self._runs = runs
        self.by_task = any(
            task.steps == 0
            for run in runs
            if not run.folder.manifest.tracked
            for task in run.folder.manifest.tasks
        )

    def axis(self, *, labelled: bool = True) -> Axis:
        if not self.by_task:
            return step_axis(self._runs, labelled=labelled)
        last = max(run.task_count for run in self._runs)
        label, limits, ticks = "Tasks learnt" * labelled, (0, 1.03 * last), task_ticks(1, last)
        return Axis(label, "tasks_learnt", limits=limits, ticks=ticks, numbered=labelled)

    def boundaries(self, *, named: bool = False) -> tuple[Boundaries, ...]:
        return () if self.by_task else task_boundaries(self._runs, named=named)

    def of(self, run: PlottedRun, events: Sequence[Evaluation | Probe]) -> Array:
        if not self.by_task:
            return numbers([event.step for event in events])
        starts = dict(enumerate(run.task_starts(), start=1))
        planned = {n: task.steps for n, task in enumerate(run.folder.manifest.tasks, start=1)}

        def share_done(event: Evaluation | Probe) -> float:
            steps = planned.get(event.task)
            return min((event.step - starts.get(event.task, 0)) / steps, 1) if steps else 1

        return numbers([event.task - 1 + share_done(event) for event in events])
