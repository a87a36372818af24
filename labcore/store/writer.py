"""Writes a run as it trains: its log, progress, results and checkpoints.

It knows nothing of methods or of torch, so any training loop can feed it.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field

from labcore.errors import UserError
from labcore.store.checkpoints import Contents
from labcore.store.derived.health import GAP, Advice, Vitals, find_warnings
from labcore.store.derived.scores import ONLINE_ACCURACY, SplitTally, without_empty_scores
from labcore.store.derived.stability import Minima
from labcore.store.events import EventWriter, History
from labcore.store.run import RunFolder
from labcore.store.schema.base import Table
from labcore.store.schema.events import (
    Accuracies,
    ClassGrid,
    DecisionMap,
    Evaluation,
    Footprint,
    Note,
    PhaseStart,
    Probe,
    ProbeReading,
    Stability,
    StabilityReading,
    Steps,
    TaskEnd,
    TaskStart,
)
from labcore.store.schema.run import Encoding, PlannedTask, Progress, Results, Status

REPORT_SECONDS = 0.5
Watcher = Callable[[Progress], None]


class Diverged(Exception):
    def __init__(self, step: int) -> None:
        super().__init__(step)
        self.step = step


@dataclass
class Totals:
    steps: int = 0
    gradient_passes: int = 0
    sharp_steps: int = 0
    images: int = 0
    step_seconds: float = 0.0
    online: dict[str, list[float]] = field(default_factory=dict)
    """For the task under way, by its number: the sum of the online accuracies and their count."""
    online_sum: float = 0.0
    online_tasks: int = 0
    transfer_sum: float = 0.0
    transfer_tasks: int = 0
    gaps: dict[str, str] = field(default_factory=dict)
    """For each measurement that has failed, its first cause."""

    def close_online(self, before: int) -> None:
        """Adds up the mean online accuracies of the tasks `before` this one."""
        for task in [task for task in self.online if int(task) < before]:
            total, count = self.online.pop(task)
            self.online_sum += total / count
            self.online_tasks += 1


class RunWriter:
    """For a run that the caller has claimed. Events are stamped with the steps logged so far."""

    def __init__(
        self, run: RunFolder, events_offset: int = 0, watcher: Watcher | None = None
    ) -> None:
        """The log is cut to `events_offset`. `watcher` is shown every report's progress."""
        self.run, self._watcher = run, watcher
        self._events = EventWriter(run.events_path, events_offset)
        self.totals, self._vitals, self._minima = Totals(), Vitals(), Minima()
        self.advice = Advice()
        """What the warnings tell the user to change."""
        self.classifier = ""
        """What the accuracies were scored with."""
        self.task = 1
        """The task that is under way, or next."""
        self._footprint: Footprint | None = None
        self._rows, self._test, self._validation = run.matrix_rows, SplitTally(), SplitTally()
        self._first_step, self._started, self._reported = 0, time.monotonic(), 0.0
        self._encoding_start: tuple[float, int] | None = None

    def close(self) -> None:
        self._events.close()

    def plan(self, tasks: list[PlannedTask]) -> None:
        """Every task, those to come included. Call it again when their steps change."""
        if tasks != self.run.manifest.tasks:
            self.run.update_manifest(tasks=tasks)

    def start_task(self, accuracy_before: float | None) -> None:
        self._events.write(TaskStart(**self._now))
        if accuracy_before is not None:
            self._add_transfer(self.task, accuracy_before)

    def _add_transfer(self, task: int, accuracy_before: float) -> None:
        """A later task's accuracy just before its training, less that at the initialisation."""
        if 1 < task <= len(initial := self.run.manifest.initial_accuracies):
            self.totals.transfer_sum += accuracy_before - initial[task - 1]
            self.totals.transfer_tasks += 1

    def start_phase(self, name: str, epoch_steps: int | None = None) -> None:
        self._events.write(PhaseStart(**self._now, name=name, epoch_steps=epoch_steps))

    def log_steps(
        self, values: Mapping[str, Sequence[float]], passes: Sequence[int], images: Sequence[int]
    ) -> None:
        """Each sequence has an item a step, and `values` has a `loss`.

        Raises Diverged at the first step whose loss is not finite, and logs none after it. A
        tracked run is not ours to stop, and may recover.
        """
        losses = () if self.run.manifest.tracked else values["loss"]
        broken = [index for index, loss in enumerate(losses) if not math.isfinite(loss)]
        kept = broken[0] + 1 if broken else len(passes)
        totals = self.totals
        first = totals.steps + 1
        totals.steps += kept
        totals.gradient_passes += sum(passes[:kept])
        totals.sharp_steps += sum(count > 1 for count in passes[:kept])
        totals.images += sum(images[:kept])
        columns: Table = {name: list(column[:kept]) for name, column in values.items()}
        self._vitals.add(columns)
        for accuracy in filter(math.isfinite, columns.get(ONLINE_ACCURACY, ())):
            total, count = totals.online.get(str(self.task), (0.0, 0))
            totals.online[str(self.task)] = [total + accuracy, count + 1]
        self._events.write(Steps(**self._now, first=first, values=columns))
        if broken:
            raise Diverged(totals.steps)

    def log_values(self, values: Mapping[str, float]) -> None:
        """Further series, at the last step logged."""
        columns: Table = {name: [value] for name, value in values.items()}
        self._events.write(Steps(**self._now, first=self.totals.steps, values=columns))

    def log_evaluation(self, accuracies: Accuracies) -> None:
        self._events.write(self._evaluation(accuracies))

    def _evaluation(self, accuracies: Accuracies) -> Evaluation:
        passes = self.totals.gradient_passes
        return Evaluation(**self._now, **accuracies.to_table(), gradient_passes=passes)

    def log_stability(self, reading: StabilityReading) -> None:
        self._events.write(event := Stability(**self._now, **reading.to_table()))
        self._minima.add(event)

    def log_probe(self, reading: ProbeReading) -> None:
        self._events.write(Probe(**self._now, **reading.to_table()))

    def log_decision_map(self, grid: ClassGrid) -> None:
        self._events.write(DecisionMap(**self._now, **grid.to_table()))

    def note(self, text: str, **place: int | None) -> None:
        """`place` may give another `task` and `step`."""
        self._events.write(Note(**(self._now | place), text=text))

    def warn(self, text: str) -> None:
        """Notes "what is missing: why" once, and keeps it among the run's warnings."""
        what, _, why = Note(text=text).text.partition(": ")
        if what not in self.totals.gaps:
            self.totals.gaps[what] = why
            self.note(text)

    def end_task(self, accuracies: Accuracies | None, footprint: Footprint, report: Table) -> None:
        """`accuracies` are of the task's last evaluation, and `report` is the method's own."""
        self._events.write(TaskEnd(**self._now, **footprint.to_table(), method=report))
        row = self._evaluation(accuracies) if accuracies else None
        self.task, self._footprint = self.task + 1, footprint
        self.totals.close_online(before=self.task)
        if row:
            self._add_row(row)

    def _add_row(self, row: Evaluation) -> None:
        tasks = self.run.manifest.tasks
        self._test.add(row, [task.test_size for task in tasks])
        if row.validation:
            self._validation.add(row.validation, [task.validation_size for task in tasks])
        self._rows.append(row)

    def save_checkpoint(self, name: str, task: int, contents: Contents) -> None:
        self.run.checkpoints.write(name, task, self.totals.steps, self._events.sync(), contents)
        self.run.prune_checkpoints()

    def report(self, at_once: bool = False) -> None:
        """Show how far the run has come."""
        self._report(self._progress(), at_once)

    def report_encoding(self, done: int, total: int) -> None:
        """Show how many samples have been through the frozen layers."""
        now = time.monotonic()
        since, done_then = self._encoding_start = self._encoding_start or (now, done)
        left = (now - since) / (done - done_then) * (total - done) if done > done_then else None
        encoding = Encoding(done=done, total=total)
        self._report(self._progress().replace(encoding=encoding, seconds_left=left))

    def restart_clock(self) -> None:
        """So that what came before the steps does not count for their pace."""
        self._started = time.monotonic()

    def _report(self, progress: Progress, at_once: bool = False) -> None:
        if at_once or time.monotonic() - self._reported >= REPORT_SECONDS:
            self.run.set_state(Status.RUNNING, progress=progress, results=self._results())
            self._reported = time.monotonic()
        if self._watcher:
            self._watcher(progress)

    def finish(self, status: Status, weights_sha256: str | None, message: str = "") -> None:
        if status is Status.FINISHED:
            self.run.prune_checkpoints(keep=0)
        results = self._results().replace(weights_sha256=weights_sha256)
        self.run.set_state(status, message, progress=self._progress(), results=results)

    def state_dict(self) -> Table:
        """What a checkpoint must keep for the run's results to carry on from it."""
        return {"totals": asdict(self.totals)}

    def restore(self, saved: Table, task: int) -> None:
        """`saved` is a checkpoint's state, and `task` was under way or next when it was saved."""
        rows = self._rows.read(task - 1)
        if len(rows) < task - 1:
            raise UserError(
                f"Run {self.run.id} has lost its accuracies after task {len(rows) + 1}. Restore "
                f"its events.jsonl from a copy, or fork it from task {len(rows)}."
            )
        self.task, self.totals = task, Totals(**saved["totals"])
        self.totals.close_online(before=task)
        if "untrained" in saved:  # format 1 kept these in every checkpoint
            initial, before = saved["untrained"]
            self.run.update_manifest(initial_accuracies=initial)
            for earlier, accuracy in enumerate(before, start=1):
                self._add_transfer(earlier, accuracy)
        for row in rows:
            self._add_row(row)
        with self.run.events_path.open("rb") as log:
            self._vitals = Vitals.of_log(log)
        (history := History(self.run.events_path, with_series=False)).refresh()
        self._minima = Minima(history.events(Stability))
        self._footprint = next(reversed(history.events(TaskEnd)), None)
        self._first_step = self.totals.steps

    @property
    def _now(self) -> Table:
        return {"task": self.task, "step": self.totals.steps}

    def _progress(self) -> Progress:
        """The time left is from the pace since training last started."""
        tasks, step = self.run.manifest.tasks, self.totals.steps
        total, taken = sum(task.steps for task in tasks), step - self._first_step
        seconds, planned = time.monotonic() - self._started, not self.run.manifest.tracked
        return Progress(
            step=step,
            total_steps=total,
            task=min(self.task, len(tasks)),
            tasks=len(tasks),
            seconds_left=seconds / taken * (total - step) if taken and planned else None,
        )

    def _min_accuracy(self) -> float | None:
        """None if the probe has left out a finished task, as it does when a fork turns it off."""
        last = self._minima.last
        return self._minima.mean if last and last.task >= self.task - 1 else None

    def _online_accuracy(self) -> float | None:
        """None if the probe has left out a finished task. A user's own loop logs what it likes."""
        manifest, totals = self.run.manifest, self.totals
        finished = [] if manifest.tracked else manifest.tasks[: self.task - 1]
        under_way = [total / count for total, count in totals.online.values()]
        tasks = totals.online_tasks + len(under_way)
        if not tasks or totals.online_tasks < sum(task.steps > 0 for task in finished):
            return None
        return (totals.online_sum + sum(under_way)) / tasks

    def _results(self) -> Results:
        tasks, totals = self.run.manifest.tasks, self.totals
        scores = self._test.scores()
        fields = {key: value for key, value in scores if key in scores.model_fields_set}
        if tasks[0].validation_size:
            fields["validation"] = self._validation.scores()
        if self._footprint:
            fields |= self._footprint.model_dump(include=set(Footprint.model_fields))
        timed, transfers = totals.images and totals.step_seconds, totals.transfer_tasks
        # Checked once its matrices are left out.
        results = Results.model_construct(
            **fields,
            forward_transfer=totals.transfer_sum / transfers if transfers else None,
            min_accuracy=self._min_accuracy(),
            online_accuracy=self._online_accuracy(),
            classifier=self.classifier,
            steps=totals.steps,
            gradient_passes=totals.gradient_passes,
            gate_rate=totals.sharp_steps / max(totals.steps, 1),
            step_seconds=totals.step_seconds,
            images_per_second=totals.images / totals.step_seconds if timed else None,
        )
        warnings = find_warnings(results, tasks, self._vitals, self.advice)
        warnings += [f"{GAP} {what}: {why}" for what, why in totals.gaps.items()]
        results = without_empty_scores(results.model_copy(update={"warnings": warnings}), tasks)
        return results.without_matrices()
