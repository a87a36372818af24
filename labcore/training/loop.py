"""The training loop: tasks, phases and steps, with measurements and checkpoints between them."""

import time
from dataclasses import asdict, dataclass
from functools import partial

from labcore.config.experiment import Experiment
from labcore.config.schedules import learning_rate, rate_range
from labcore.data.stream import Stream
from labcore.errors import UserError
from labcore.methods.base import Phase
from labcore.methods.parts.encoding import serve_features
from labcore.models.serialization import Checkpoint, serialize, weights_sha256
from labcore.out_of_memory import OutOfMemory, refusing_out_of_memory
from labcore.steps.base import StepPosition
from labcore.store.checkpoints import epoch_name, step_name, task_name
from labcore.store.forks import describe_fork
from labcore.store.schema.events import Accuracies
from labcore.store.schema.run import PlannedTask
from labcore.store.writer import Diverged, RunWriter
from labcore.training.advice import SMALLER_BATCH, SMALLER_MODEL
from labcore.training.evaluation import evaluate, footprint, score_stability, score_untrained
from labcore.training.learner import Learner
from labcore.training.parts.batching import batches, count_steps, epoch_steps, evenly_within
from labcore.training.parts.decision_map import map_steps, predict_grid
from labcore.training.parts.online_accuracy import OnlineAccuracy
from labcore.training.parts.retention import PathRecorder, StateBudget
from labcore.training.parts.safeguards import counting_deaths, skipping_failure
from labcore.training.parts.telemetry import Telemetry
from labcore.training.probes import Prober
from labcore.training.stability import StabilityProbe, is_due, sample_notes, samples_per_task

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
        writer: RunWriter,
        experiment: Experiment,
        stream: Stream,
        checkpoint: Checkpoint | None,
    ) -> None:
        self._run, self._writer = writer.run, writer
        self._experiment, self._stream = experiment, stream
        self._at, self._before_probe = Position(), ""
        self._state_budget = StateBudget(self._run, experiment.train.checkpoint_mib * 2**20)
        fork = self._run.fork
        if not (fork and checkpoint and checkpoint.name == fork.checkpoint):
            fork = None  # later checkpoints were saved under the fork's own settings
        if checkpoint:
            self._at = Position(**checkpoint.state("position"))
            writer.restore(checkpoint.header.state, self._at.task)
        changed = fork.changes if fork else ()
        self._learner = Learner(experiment, stream, writer.note, checkpoint, changed)
        method = self._learner.method
        self._prober = Prober(experiment, method, writer.warn)
        asked = experiment.probe.stability_samples if experiment.probe.stability else 0
        score, samples = partial(score_stability, method), samples_per_task(asked, stream.tasks)
        self._stability = StabilityProbe(writer, score, samples, writer.warn) if asked else None
        self._online = OnlineAccuracy(method, writer.warn) if asked else None
        self._telemetry = Telemetry(writer)
        self._encode()
        if checkpoint:
            self._prober.restore(checkpoint, stream.device)
        else:
            initial = [score_untrained(method, task) for task in range(1, stream.tasks + 1)]
            self._run.update_manifest(initial_accuracies=initial)
            probe_notes = *self._prober.budget.notes, *sample_notes(asked, stream.tasks)
            for text in (*stream.curriculum.notes, *probe_notes):
                writer.note(text)
            self._save(task_name(0))
        if fork:
            writer.note(describe_fork(fork), task=fork.task, step=fork.step)
        writer.classifier = method.classifier  # for a run that ends before an evaluation
        train = experiment.train
        self._path = PathRecorder(
            self._run, train.snapshots, stream.tasks, self._at.step, train.exact_snapshots
        )
        self._saved_at = time.monotonic()
        self._plan()

    def train(self) -> None:
        """To the last task's end, unless it raises Paused or Diverged."""
        self._thin()  # a crash may have come between a checkpoint and its thinning
        while self._at.task <= self._stream.tasks:
            at = self._at
            if at.task_steps == 0:
                self._writer.start_task(score_untrained(self._learner.method, at.task))
                self._learner.begin_task(at.task)
                if self._steps_of(at.task) != self._run.manifest.tasks[at.task - 1].steps:
                    self._plan()
                if not self._learner.method.phases(at.task):
                    self._read_stability()
            # Asked anew each time, since a phase's samples may depend on the phase before.
            while at.phase < len(phases := self._learner.method.phases(at.task)):
                self._train_phase(phases[at.phase])
                at.phase, at.phase_steps = at.phase + 1, 0
            self._end_task()
            # A task without steps has had no other place to pause.
            if not at.task_steps and at.task < self._stream.tasks and self._run.pause_requested:
                raise Paused
        self._state_budget.thin_last_task(self._stream.tasks)

    @refusing_out_of_memory("encoding the samples", SMALLER_MODEL)
    def _encode(self) -> None:
        """Compute what the frozen layers give, where no earlier run has."""
        splits = serve_features(self._experiment, self._stream, self._learner.method.model)
        total, before = sum(map(len, splits)), 0
        if splits:
            self._plan()  # a report of progress counts the steps ahead
        for features in splits:
            for known in features.fill():
                self._writer.report_encoding(before + known, total)
                if self._run.pause_requested:
                    raise Paused
            before += len(features)
        self._writer.restart_clock()

    @refusing_out_of_memory("training", SMALLER_BATCH)
    def _train_phase(self, phase: Phase) -> None:
        experiment, at, telemetry = self._experiment, self._at, self._telemetry
        batch_size, probe = experiment.train.batch_size, experiment.probe
        steps = count_steps([phase], batch_size)
        task_steps = self._run.manifest.tasks[at.task - 1].steps
        evaluate_at = evenly_within(task_steps, experiment.train.evaluations)
        probe_at = evenly_within(task_steps, probe.per_task) if probe.enabled else set()
        map_at = map_steps(self._stream, task_steps)[:-1]

        self._learner.enter_phase(phase, resuming=at.phase_steps > 0)
        if at.phase_steps == 0:
            self._writer.start_phase(phase.name, epoch_steps(phase, batch_size))
            if at.phase == 0:  # only now, since a phase may begin by growing the network
                self._read_stability()
        online = self._online if at.phase == 0 else None
        optimizer = self._learner.optimizer_settings
        record_at = self._path.steps_within(task_steps, self._learner.method.model)
        lowest, highest = rate_range(optimizer, max(steps, 1), max(phase.epochs, 1))
        place = (at.task, at.phase)
        per_epoch = epoch_steps(phase, batch_size)
        for epoch, ids in batches(phase, batch_size, experiment.seed, place, at.phase_steps):
            scored = online.before_step(ids, phase, epoch, at.phase_steps) if online else {}
            started = time.perf_counter()
            rate = learning_rate(optimizer, at.phase_steps, steps, phase.epochs)
            level = (rate - lowest) / (highest - lowest) if highest > lowest else 1.0
            here = StepPosition(at.task, at.task_steps, task_steps, level)
            values, passes = self._learner.step(ids, epoch, rate, here)
            telemetry.record(values | scored, passes, len(ids))
            at.phase_steps += 1
            at.task_steps += 1
            at.step += 1
            self._writer.totals.step_seconds += time.perf_counter() - started

            if at.task_steps in record_at:
                telemetry.flush()  # so that the wait for a GPU's queued steps counts as their time
                with skipping_failure(self._writer, "The training path lacks snapshots"):
                    self._path.record(at.task, at.step, self._learner.method.model)
            if at.phase_steps % per_epoch == 0:
                self._end_epoch(epoch)
            if is_due(at.task_steps):
                self._read_stability()
            if at.task_steps in map_at:
                self._map_decisions(first=at.task_steps == map_at[0])
            if at.task_steps in evaluate_at:
                with skipping_failure(self._writer, "Some evaluations within tasks are missing"):
                    self._evaluate()
            if at.task_steps in probe_at:
                self._probe()
            pausing = self._run.pause_requested
            if pausing or time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS:
                self._save(step_name(at.step))
            elif at.task_steps == task_steps and at.task in self._prober.budget.tasks:
                # The system may kill a process that probes, which must not cost the task.
                self._before_probe = step_name(at.step)
                self._save(self._before_probe)
            if pausing:
                raise Paused
            if telemetry.due:
                telemetry.flush()
                self._writer.report()
        self._settle()
        self._learner.leave_phase()

    def _end_epoch(self, epoch: int) -> None:
        """`epoch` is the phase's. Saved epochs are counted on through a task's phases."""
        at, method = self._at, self._learner.method
        if wanted := self._experiment.train.save_epochs:
            epoch += sum(phase.epochs for phase in method.phases(at.task)[: at.phase])
            if epoch in wanted:
                self._settle()
                contents = serialize(method.model, {"memory_ids": method.memory_ids()})
                self._writer.save_checkpoint(epoch_name(at.task, epoch), at.task, contents)

    def _end_task(self) -> None:
        reported = self._learner.method.end_task()
        accuracies = self._evaluate(final=True)
        self._read_stability()
        if map_at := map_steps(self._stream, self._at.task_steps):
            self._map_decisions(first=len(map_at) == 1)
        if self._at.task in self._prober.budget.tasks:
            self._probe()
        self._writer.end_task(accuracies, footprint(self._learner.method), reported)
        finished = self._at.task
        self._at = Position(task=finished + 1, step=self._at.step)
        self._save(task_name(finished))
        if self._before_probe:
            self._run.checkpoints.remove(self._before_probe)
            self._before_probe = ""
        self._thin()
        self._writer.report()

    def _thin(self) -> None:
        self._state_budget.thin_old_tasks(self._at.task - 1)

    def _settle(self) -> None:
        """Bring the log up to date, and stop before broken weights are measured or saved."""
        self._telemetry.flush()
        if not self._learner.is_finite():
            raise Diverged(self._at.step)

    def _evaluate(self, final: bool = False) -> Accuracies:
        self._settle()
        accuracies = evaluate(self._learner.method, final)
        self._writer.classifier = self._learner.method.classifier  # it may change with the task
        self._writer.log_evaluation(accuracies)
        return accuracies

    def _read_stability(self) -> None:
        if self._stability:
            self._telemetry.flush()  # no `_settle`, or a run would diverge a step sooner
            self._stability.log()
            self._writer.report()

    def _map_decisions(self, first: bool) -> None:
        self._settle()
        with skipping_failure(self._writer, "Some decision maps are missing"):
            self._writer.log_decision_map(predict_grid(self._learner.method, with_samples=first))

    def _probe(self) -> None:
        self._settle()
        self._writer.report()
        with skipping_failure(self._writer, "Some probes have no curvature"):
            try:
                with counting_deaths(self._run, self._prober.peak_bytes):
                    self._writer.log_probe(self._prober.measure(self._learner.method))
            except OutOfMemory:
                raise
            except UserError as error:  # there is none to measure, as in a frozen network
                self._writer.note(f"No curvature at step {self._at.step}: {error}")

    @refusing_out_of_memory("saving a checkpoint", SMALLER_MODEL)
    def _save(self, name: str) -> None:
        self._settle()
        state = {
            **self._learner.state_dict(),
            "position": asdict(self._at),
            **self._writer.state_dict(),
            # As large as the weights, and of use only to a later probe.
            **(self._prober.state_dict() if self._at.task <= self._stream.tasks else {}),
        }
        method = self._learner.method
        self._writer.save_checkpoint(name, method.task, serialize(method.model, state))
        self._saved_at = time.monotonic()

    def _plan(self) -> None:
        """Count the steps ahead. A later task's count can change as a method's memory fills."""
        at, stream = self._at, self._stream
        # A task that is under way keeps its count, or resuming would move what is placed by it.
        tasks = self._run.manifest.tasks[: at.task - (at.task_steps == 0)]
        for task in range(len(tasks) + 1, stream.tasks + 1):
            planned = PlannedTask(**stream.describe(task), steps=self._steps_of(task))
            blurred = stream.curriculum.blurred
            tasks.append(planned.replace(outputs=stream.classes) if blurred else planned)
        self._writer.plan(tasks)

    def _steps_of(self, task: int) -> int:
        return count_steps(self._learner.method.phases(task), self._experiment.train.batch_size)

    def weights_sha256(self) -> str:
        return weights_sha256(self._learner.method.model)
