"""The training loop: tasks, phases and steps, with measurements and checkpoints between them."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from labcore.config.experiment import Experiment
from labcore.data.stream import Stream
from labcore.errors import UserError
from labcore.methods.base import Phase
from labcore.models import serialization
from labcore.models.serialization import Checkpoint
from labcore.steps.plain import Place
from labcore.store.checkpoints import step_name, task_name
from labcore.store.events import EventWriter
from labcore.store.forks import describe_fork
from labcore.store.run import RunFolder
from labcore.training.evaluation import Evaluation, evaluate, score_untrained
from labcore.training.learner import Learner
from labcore.training.optimizers import learning_rate, rate_range
from labcore.training.parts.batching import batches, count_steps, evenly_within
from labcore.training.parts.metrics import accuracy_results, footprint, forward_transfer
from labcore.training.parts.path_recorder import PathRecorder
from labcore.training.parts.telemetry import Diverged, Progress, Telemetry, Totals
from labcore.training.parts.thinning import thin_last_task, thin_old_tasks
from labcore.training.probes import Prober

CHECKPOINT_SECONDS = 30.0


class Paused(Exception):
    pass


@dataclass
class Position:
    """The next step to take."""

    task: int = 1
    phase: int = 0
    phase_steps: int = 0
    task_steps: int = 0
    step: int = 0


class Loop:
    def __init__(
        self,
        run: RunFolder,
        experiment: Experiment,
        stream: Stream,
        events: EventWriter,
        checkpoint: Checkpoint | None,
        report: Callable[[], None],
    ) -> None:
        """`report` is called whenever `state` has news."""
        self._run, self._experiment, self._stream = run, experiment, stream
        self._events, self._report = events, report
        self._at = Position()
        self._state_budget = experiment.train.checkpoint_mib * 2**20
        fork = run.fork
        if not (fork and checkpoint and checkpoint.name == fork["checkpoint"]):
            fork = None  # later checkpoints were saved under the fork's own settings
        changed = fork["changes"] if fork else ()
        self._learner = Learner(
            experiment, stream, lambda text: self._log("note", text=text), checkpoint, changed
        )
        self._prober = Prober(experiment, self._learner.method)
        self._telemetry = Telemetry(events, Totals())
        self._final_evaluations: list[Evaluation] = []
        if checkpoint is None:
            tasks = range(1, stream.tasks + 1)
            self._initial = [score_untrained(self._learner.method, task) for task in tasks]
            self._before: list[float] = []
            for text in (*stream.curriculum.notes, *self._prober.budget.notes):
                self._log("note", text=text)
            self._save(task_name(0))
        else:
            self._at = Position(**checkpoint.state("position"))
            self._telemetry.totals = Totals(**checkpoint.state("totals"))
            self._final_evaluations = checkpoint.state("evaluations")
            self._initial, self._before = checkpoint.state("untrained")
            self._prober.restore(checkpoint, stream.device)
        if fork:
            events.write("note", task=fork["task"], step=fork["step"], text=describe_fork(fork))
        self._path = PathRecorder(run, experiment.train.snapshots, stream.tasks, self._at.step)
        self._saved_at = time.monotonic()
        self._progress = Progress(self._at.step)
        self._plan()

    def train(self) -> None:
        """To the last task's end, unless it raises Paused or Diverged."""
        self._thin()  # a crash may have come between a checkpoint and its thinning
        while self._at.task <= self._stream.tasks:
            at = self._at
            if at.task_steps == 0:
                self._log("task_start")
                self._before.append(score_untrained(self._learner.method, at.task))
                self._learner.begin_task(at.task)
                self._plan()
            # Asked anew each time, since a phase's samples may depend on the phase before.
            while at.phase < len(phases := self._learner.method.phases(at.task)):
                self._train_phase(phases[at.phase])
                at.phase, at.phase_steps = at.phase + 1, 0
            self._end_task()
        thin_last_task(self._run, self._stream.tasks, self._state_budget)

    def _train_phase(self, phase: Phase) -> None:
        experiment, at, telemetry = self._experiment, self._at, self._telemetry
        batch_size, probe = experiment.train.batch_size, experiment.probe
        steps, task_steps = count_steps([phase], batch_size), self._planned[at.task - 1]
        evaluate_at = evenly_within(task_steps, experiment.train.evaluations)
        probe_at = evenly_within(task_steps, probe.per_task) if probe.enabled else set()

        self._learner.enter_phase(phase, resuming=at.phase_steps > 0)
        if at.phase_steps == 0:
            self._log("phase_start", name=phase.name)
        optimizer = self._learner.optimizer_settings
        record_at = self._path.steps_within(task_steps, self._learner.method.model)
        lowest, highest = rate_range(optimizer, max(steps, 1), max(phase.epochs, 1))
        place = (at.task, at.phase)
        for epoch, ids in batches(phase, batch_size, experiment.seed, place, at.phase_steps):
            started = time.perf_counter()
            rate = learning_rate(optimizer, at.phase_steps, steps, phase.epochs)
            level = (rate - lowest) / (highest - lowest) if highest > lowest else 1.0
            here = Place(at.task, at.task_steps, task_steps, level)
            values, passes = self._learner.step(ids, epoch, rate, here)
            telemetry.record(at.task, values, passes, len(ids))
            at.phase_steps += 1
            at.task_steps += 1
            at.step += 1
            telemetry.totals.step_seconds += time.perf_counter() - started

            if at.task_steps in record_at:
                telemetry.flush()  # so that the wait for a GPU's queued steps counts as their time
                self._path.record(at.task, at.step, self._learner.method.model)
            if at.task_steps in evaluate_at:
                self._evaluate()
            if at.task_steps in probe_at:
                self._probe()
            pausing = self._run.pause_requested
            if pausing or time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS:
                self._save(step_name(at.step))
            if pausing:
                raise Paused
            if telemetry.due:
                telemetry.flush()
                self._report()
        self._settle()
        self._learner.leave_phase()

    def _end_task(self) -> None:
        reported = self._learner.method.end_task()
        evaluation = self._evaluate(final=True)
        if self._at.task in self._prober.budget.tasks:
            self._probe()
        size = footprint(self._learner.method)
        self._log("task_end", method=reported, **size)
        self._final_evaluations.append(evaluation | {"footprint": size})
        finished = self._at.task
        self._at = Position(task=finished + 1, step=self._at.step)
        self._save(task_name(finished))
        self._thin()
        self._report()

    def _thin(self) -> None:
        thin_old_tasks(self._run, self._at.task - 1, self._state_budget)

    def _settle(self) -> None:
        """Bring the log up to date, and stop before broken weights are measured or saved."""
        self._telemetry.flush()
        if not self._learner.is_finite():
            raise Diverged(self._at.step)

    def _evaluate(self, final: bool = False) -> Evaluation:
        self._settle()
        evaluation = evaluate(self._learner.method, final)
        passes = self._telemetry.totals.gradient_passes
        self._log("evaluation", **evaluation, gradient_passes=passes)
        return evaluation

    def _probe(self) -> None:
        self._settle()
        self._report()
        try:
            self._log("probe", **self._prober.measure(self._learner.method))
        except UserError as error:  # a measurement never ends a run
            self._log("note", text=f"No curvature at step {self._at.step}: {error}")

    def _log(self, type: str, **fields: Any) -> None:
        self._events.write(type, task=self._at.task, step=self._at.step, **fields)

    def _save(self, name: str) -> None:
        self._settle()
        state = {
            **self._learner.state_dict(),
            "position": asdict(self._at),
            "totals": asdict(self._telemetry.totals),
            "evaluations": self._final_evaluations,
            "untrained": [self._initial, self._before],
            "probe": self._prober.state(),
        }
        method = self._learner.method
        header = {"task": method.task, "step": self._at.step, "events_offset": self._events.sync()}
        serialization.save(self._run, name, method.model, state, **header)
        self._run.prune_checkpoints()
        self._saved_at = time.monotonic()

    def _plan(self) -> None:
        """Count the steps ahead. A later task's count can change as a method's memory fills."""
        at, stream, batch_size = self._at, self._stream, self._experiment.train.batch_size
        # A task that is under way keeps its count, or resuming would move what is placed by it.
        begun = self._run.manifest.get("tasks", [])[: at.task - (at.task_steps == 0)]
        self._planned = [task["steps"] for task in begun] + [
            count_steps(self._learner.method.phases(task), batch_size)
            for task in range(len(begun) + 1, stream.tasks + 1)
        ]
        tasks = [
            {**stream.describe(task), "steps": steps}
            for task, steps in enumerate(self._planned, start=1)
        ]
        if tasks != self._run.manifest.get("tasks"):
            self._run.update_manifest(tasks=tasks)

    def state(self) -> dict[str, Any]:
        """The `progress` and `results` of the run's state file."""
        totals, tasks = self._telemetry.totals, self._stream.tasks
        return {
            "progress": {
                "step": totals.steps,
                "total_steps": sum(self._planned),
                "task": min(self._at.task, tasks),
                "tasks": tasks,
                "seconds_left": self._progress.seconds_left(totals.steps, sum(self._planned)),
            },
            "results": {
                **accuracy_results(self._final_evaluations, self._stream.curriculum.tasks),
                "forward_transfer": forward_transfer(self._initial, self._before),
                "classifier": self._learner.method.classifier,
                **(self._final_evaluations or [{}])[-1].get("footprint", {}),
                "steps": totals.steps,
                "gradient_passes": totals.gradient_passes,
                "gate_rate": totals.sharp_steps / max(totals.steps, 1),
                "step_seconds": totals.step_seconds,
                "images_per_second": totals.images / totals.step_seconds if totals.steps else None,
            },
        }

    def weights_sha256(self) -> str:
        return serialization.weights_sha256(self._learner.method.model)
