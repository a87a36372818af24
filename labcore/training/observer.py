"""Measures a model that someone else trains, and writes it down as a run.

Only copies of the model are run, under generators of their own. No measurement, and no failure
to store one, reaches the user's loop as an error.
"""

import math
import time
import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from labcore.analysis.tracked.batches import KEPT_BYTES, draw, length, signature
from labcore.analysis.tracked.problem import (
    Problem,
    loss_on,
    weights_of,
)
from labcore.analysis.tracked.scoring import Score, Scorer
from labcore.analysis.tracked.subject import TrackedSubject
from labcore.config.naming import OWN_DATA
from labcore.data.stream import spread
from labcore.devices import describe_device
from labcore.errors import UserError
from labcore.landscape.problem.checks import whole_number
from labcore.landscape.problem.isolation import forked_generators
from labcore.landscape.problem.sample_axes import sample_count
from labcore.landscape.problem.snapshot import Snapshot
from labcore.landscape.surface import MAX_POINTS
from labcore.models.serialization import serialize_weights
from labcore.out_of_memory import cause_of
from labcore.store.checkpoints import epoch_name, task_name
from labcore.store.derived.health import Advice
from labcore.store.runs import create_run
from labcore.store.schema.base import Table
from labcore.store.schema.events import Accuracies, Footprint, StabilityReading
from labcore.store.schema.run import PlannedTask, Status, Tracking
from labcore.store.writer import RunWriter
from labcore.training.probes import ProbeSeries
from labcore.training.runner import versions
from labcore.training.stability import StabilityProbe, is_due, sample_notes, samples_per_task

_CHECKPOINT_SAMPLES = 256
_PROBED_TASKS = 20


@dataclass(frozen=True)
class Probing:
    every: int
    samples: int
    points: int
    stability: bool = False
    stability_samples: int = 256

    def __post_init__(self) -> None:
        whole_number("stability_samples", self.stability_samples, 1)
        whole_number("probe_samples", self.samples, 0)
        if self.points != 0:
            whole_number("probe_points", self.points, 3, MAX_POINTS)


class Observer:
    def __init__(
        self,
        problem: Problem,
        name: str | None,
        config: Mapping[str, Any] | None,
        probing: Probing,
        keep_samples: bool,
        untrained: bool = True,
        save_epochs: Sequence[int] = (),
    ) -> None:
        """With `untrained`, the model's weights as they stand are saved as task 0."""
        if not problem.tasks:
            raise UserError("tasks is missing. Give one iterable of batches for each task.")
        self.model, self._problem, self._probing = problem.model, problem, probing
        self._save_epochs = _checked_epochs(save_epochs, problem)
        self._check()
        self._keep_samples, self._warned = keep_samples, set[str]()
        name = " ".join(str(name or "").split()) or type(self.model).__name__
        table = _config_table(problem, name, config or {}, probing, self._save_epochs)
        # Never queued, as which it would wait for ever if the script were killed now.
        self.run = create_run(
            table, name, lambda run: run.set_state(Status.RUNNING), labels={"method.name": name}
        )
        self._held = ExitStack()
        self._held.enter_context(self.run.claim())
        self.writer = self._held.enter_context(closing(RunWriter(self.run)))
        self.writer.advice = Advice(rate="the learning rate", gate="the gate's height A")
        first_with = {id(task): n for n, task in reversed(list(enumerate(problem.tasks, start=1)))}
        self.run.update_manifest(
            tracked=Tracking(sources=[first_with[id(task)] for task in problem.tasks]),
            versions=versions(),
            device=describe_device(self._device),
            tasks=[
                PlannedTask(classes=[], test_size=0, steps=(untrained and length(task)) or 1)
                for task in problem.tasks
            ],
        )
        self.subject = TrackedSubject(self.run, problem, own=True)
        self._prober = ProbeSeries(self.subject.seed, 2, probing.points, self.warn)
        self._stability = self._stability_probe() if probing.stability else None
        self._stability_batches: list[list[Any]] = []
        self._opening: list[StabilityReading | None] = []
        self.open, self.in_task, self._scored = True, False, True
        self._task_start, self._clock = 0, time.perf_counter()
        self._weights_sha256: str | None = None
        if untrained:
            self._save(0)

    def _check(self) -> None:
        """Refuses a mistake before the run exists. A model may be completed later, though."""
        problem = self._problem
        if self._probing.stability and not problem.test:
            raise UserError(
                "stability=True scores the test data, and there is none. Give test one iterable "
                "of batches for each task."
            )
        try:
            loss_on(problem.model, problem.loss, draw(problem.tasks[0], 1))
        except UserError:
            raise
        except Exception as error:
            warnings.warn(
                f"The model and loss fail on the first task: {cause_of(error)}", stacklevel=4
            )

    def _stability_probe(self) -> StabilityProbe:
        asked, tasks = self._probing.stability_samples, len(self._problem.tasks)
        for text in sample_notes(asked, tasks):
            self.writer.note(text)
        samples = samples_per_task(asked, tasks)
        return StabilityProbe(self.writer, self._score_stability, samples, self.warn)

    @property
    def _device(self) -> torch.device:
        return next(self.model.parameters()).device

    @contextmanager
    def never_failing(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.warn(f"{what}: {cause_of(error)}")

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            warnings.warn(text, stacklevel=2)
            with suppress(OSError):
                self.writer.note(text)

    def before_update(self) -> None:
        """For a loop that logs a step only once it is taken, which is too late for step 0."""
        waiting = self.open and not self.in_task and self.writer.task <= len(self._problem.tasks)
        if self._stability and waiting and not self._opening:
            self._opening = [self._stability.read()]

    def start_task(self, in_epochs: bool = True) -> None:
        task, tasks = self.writer.task, self._problem.tasks
        if not self.open:
            raise UserError(f"Run {self.run.id} has ended. Call labcore.track for a new one.")
        if task > len(tasks):
            raise UserError(
                f"The run's {len(tasks)} tasks have all ended. Call end_task once for each, and "
                "repeat a loader in tasks to end a task after each of its epochs."
            )
        self.in_task, self._task_start = True, self.writer.totals.steps
        self._clock = time.perf_counter()
        with self.never_failing("The log could not be written"):
            self.writer.start_task(None)
            epoch_steps = length(tasks[task - 1]) if in_epochs else None
            self.writer.start_phase("train", epoch_steps=epoch_steps)
            opening, self._opening = self._opening, []
            if self._stability:
                self._stability.log(*opening)
                self._clock = time.perf_counter()

    def watches(self, task_steps: int) -> bool:
        """Whether `after_update` has anything to do after so many of the task's steps."""
        return bool((self._stability and is_due(task_steps)) or self._saved_epoch(task_steps))

    def after_update(self, task_steps: int) -> None:
        if self._stability and is_due(task_steps):
            with self.never_failing("The log could not be written"):
                self._stability.log()
        if epoch := self._saved_epoch(task_steps):
            self._save(self.writer.task, epoch)
        self._clock = time.perf_counter()

    def _saved_epoch(self, task_steps: int) -> int | None:
        if not self._save_epochs:
            return None
        epoch, rest = divmod(task_steps, length(self._problem.tasks[self.writer.task - 1]) or 1)
        return epoch if epoch in self._save_epochs and not rest else None

    def report(self) -> None:
        """The loop's length is not known, so the plan grows by an epoch whenever it is passed."""
        if not self.in_task:
            return
        now = time.perf_counter()
        self.writer.totals.step_seconds += now - self._clock
        self._clock = now
        task, taken = self.writer.task, self.writer.totals.steps - self._task_start
        if taken > self.run.manifest.tasks[task - 1].steps:
            epoch = length(self._problem.tasks[task - 1]) or 1
            self._plan(range(task, len(self._problem.tasks) + 1), steps=taken + -taken % epoch)
        self.writer.report()

    def _plan(self, tasks: Iterable[int], **fields: Any) -> None:
        planned = list(self.run.manifest.tasks)
        for task in tasks:
            planned[task - 1] = planned[task - 1].replace(**fields)
        self.writer.plan(planned)

    def log_checkpoint_as_step(self) -> None:
        self.start_task(in_epochs=False)
        batches = draw(self._problem.tasks[self.writer.task - 1], _CHECKPOINT_SAMPLES)
        with forked_generators(seed=0):
            snapshot = Snapshot(self.model, self._problem.loss, batches)
            with snapshot.measuring():
                loss, gradient = snapshot.loss_and_gradient()
        values = {"loss": [loss], "grad_norm_sq": [float(gradient.dot(gradient))]}
        self.writer.log_steps(values, passes=[0], images=[0])

    def measure(self, accuracy: Sequence[float] | None = None) -> Accuracies | None:
        """Evaluates and probes the model as it stands."""
        accuracies = None
        with self.never_failing("The test data could not be scored"):
            accuracies = self._evaluate(accuracy)
        if self._probing.samples:
            with self.never_failing("A probe has no curvature"), forked_generators(seed=0):
                self._probe()
        self._clock = time.perf_counter()
        return accuracies

    def end_task(self, accuracy: Sequence[float] | None = None) -> None:
        task = self.writer.task
        if accuracy is not None:
            accuracy = _percentages(accuracy, task)
        if not self.in_task:
            self.start_task()
        self._save(task)  # first, since the system may kill a process that measures
        accuracies = self.measure(accuracy)
        if self._stability:
            with self.never_failing("The log could not be written"):
                self._stability.log()
        self.in_task = False
        self._scored &= accuracies is not None  # a matrix has no gaps
        size = sum(parameter.numel() for parameter in self.model.parameters())
        with self.never_failing("The log could not be written"):
            self._plan([task], steps=self.writer.totals.steps - self._task_start)
            footprint = Footprint(parameters=size, stored_bytes=0)
            self.writer.end_task(accuracies if self._scored else None, footprint, {})
        with self.never_failing("The log could not be written"):
            self.writer.report(at_once=True)

    def close(self, error: BaseException | None) -> None:
        self.open = self.in_task = False
        with self._held, self.never_failing("The run's status could not be written"):
            status, message = Status.FINISHED, ""
            if isinstance(error, KeyboardInterrupt):
                status, message = Status.INTERRUPTED, "Its script was stopped with Ctrl-C."
            elif error is not None:
                status, message = Status.FAILED, f"Its script raised {error!r}."[:1000]
            elif not all(p.isfinite().all() for p in self.model.parameters()):
                status = Status.DIVERGED
                message = "The weights stopped being finite. Lower the learning rate."
            else:
                self.writer.plan(self.run.manifest.tasks[: max(self.writer.task - 1, 1)])
            self.writer.finish(status, self._weights_sha256, message)
            if error is not None:
                text = "".join(traceback.format_exception(error))
                (self.run.path / "error.txt").write_text(text, "utf-8")

    def _probe(self) -> None:
        task, count = self.writer.task, self._probing.samples
        # Each task gives a whole batch, so with all of a long stream's the probes would grow.
        size = sum(map(sample_count, self.subject.first_batch(task, "train")))
        last_with = {id(each): n for n, each in enumerate(self._problem.tasks[:task], start=1)}
        tasks = spread(sorted(last_with.values()), max(count // max(size, 1), _PROBED_TASKS))
        sample = self.subject.sample(task, tasks, "train", count, 0)
        # This is the user's own model, and no copy that holds its loss.
        sample = replace(sample, loss=self._problem.loss)
        measured_on = sample.measured_on(self.model, checkpoint=None)
        self.writer.log_probe(self._prober.read(self.model, sample, measured_on))

    def _evaluate(self, given: Sequence[float] | None) -> Accuracies | None:
        task, accuracy, told = self.writer.task, given, given
        if given is not None:  # on samples that are not known, so the tasks weigh the same
            sizes = {n: self.run.manifest.tasks[n - 1].test_size for n in range(1, task + 1)}
            self._plan([n for n, size in sizes.items() if not size], test_size=1)
        if self._problem.test:
            scores = self._score_tasks(task)
            found = [score.accuracy for score in scores if score.accuracy is not None]
            if len(found) < task:
                losses = {f"test_loss/{n}": score.loss for n, score in enumerate(scores, start=1)}
                self.writer.log_values(losses)
            elif given is None:
                accuracy, told = found, [score.told_accuracy or 0.0 for score in scores]
        if accuracy is None or told is None:
            return None
        row = list(accuracy)
        accuracies = Accuracies(accuracy=row, class_incremental=row, task_incremental=list(told))
        self.writer.log_evaluation(accuracies)
        return accuracies

    def _score_tasks(self, count: int) -> list[Score]:
        """Also plans each task's classes and size, which only scoring it shows."""
        scorer, planned, scores = Scorer(self._problem), list(self.run.manifest.tasks), []
        for index, batches in enumerate(self._problem.test[:count]):
            task = planned[index]
            scores.append(score := scorer.score_task(batches, list(map(int, task.classes))))
            classes = list(map(str, score.classes))
            if (task.test_size, task.classes) != (score.samples, classes):
                planned[index] = task.replace(test_size=score.samples, classes=classes)
        self.writer.plan(planned)
        return scores

    def _score_stability(self, count: int) -> StabilityReading | None:
        """On whole batches as the user made them, so the count may be exceeded by part of one."""
        drawn, tests = self._stability_batches, self._problem.test
        drawn.extend(draw(test, count) for test in tests[len(drawn) : self.writer.task])
        scores = list(map(Scorer(self._problem).score, drawn))
        accuracy = [score.accuracy for score in scores if score.accuracy is not None]
        if len(accuracy) < len(scores):
            raise UserError("It needs a score for each class, and class numbers as the targets.")
        if any(math.isnan(score.loss) for score in scores):
            return None
        return StabilityReading(accuracy=accuracy, samples=[score.samples for score in scores])

    def _save(self, task: int, epoch: int = 0) -> None:
        problem, loss, drawn = self._problem, None, max(task, 1)
        with suppress(Exception):  # `_check` or the probe has said why
            loss = loss_on(self.model, problem.loss, self.subject.first_batch(drawn, "train"))
        with self.never_failing("The weights could not be saved"):
            frozen = [name for name, p in self.model.named_parameters() if not p.requires_grad]
            spec = {"model": {"name": type(self.model).__name__}, "frozen": frozen}
            contents = serialize_weights(weights_of(self.model), spec, {"loss": loss})
            name = epoch_name(task, epoch) if epoch else task_name(task)
            self.writer.save_checkpoint(name, task, contents)
            if not epoch:
                self._weights_sha256 = contents.weights_sha256
        with self.never_failing("The samples could not be saved"):
            self._save_samples(drawn)

    def _save_samples(self, task: int) -> None:
        problem, subject = self._problem, self.subject
        most_bytes = KEPT_BYTES // (len({*map(id, problem.tasks)}) + len({*map(id, problem.test)}))
        for split, tasks in {"train": problem.tasks, "test": problem.test}.items():
            tracked, name = self.run.manifest.tracked, subject.name_of(task, split)
            if tasks and tracked and name not in tracked.signatures:
                first = subject.first_batch(task, split)
                signatures = tracked.signatures | {name: signature(first)}
                self.run.update_manifest(tracked=tracked.replace(signatures=signatures))
                if self._keep_samples:
                    subject.kept(task, split).write(tasks[task - 1], most_bytes)


def _percentages(given: Any, count: int) -> list[float]:
    with suppress(TypeError, ValueError):
        values = [float(value) for value in given]
        if len(values) == count and all(0 <= value <= 100 for value in values):
            return values
    raise UserError(f"accuracy must be a list of {count} percentages, one for each task seen.")


def _checked_epochs(given: Any, problem: Problem) -> list[int]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise UserError(f"save_epochs must be a list of epochs, such as [1, 5], not {given!r}.")
    epochs = sorted({whole_number("Each of save_epochs", each, 1, 100_000) for each in given})
    for number, task in enumerate(problem.tasks if epochs else (), start=1):
        if length(task) is None:
            raise UserError(
                f"save_epochs counts epochs by a loader's length, and task {number} has none. "
                "Give it a __len__, or leave save_epochs out."
            )
    return epochs


def _config_table(
    problem: Problem, name: str, config: Mapping[str, Any], probing: Probing, epochs: list[int]
) -> Table:
    """The user's settings go under `user`. Without any, the name is what sets the run apart."""
    if not isinstance(config, Mapping):
        raise UserError(f"config must be a dict, such as vars(args), not {type(config).__name__}.")
    user = _as_toml(config)
    if (seed := user.pop("seed", -1)) == -1:  # which many scripts take for "any"
        seed = torch.initial_seed() % 2**32
    return {
        "seed": whole_number("The seed in config", seed, 0, 2**53),
        "device": next(problem.model.parameters()).device.type,
        "data": {"name": OWN_DATA, "scenario": "own tasks", "tasks": len(problem.tasks)},
        "model": {"name": type(problem.model).__name__},
        "method": {"name": "tracked" if user else name},
        "step": {"name": "plain"},
        "optimizer": {"name": "own"},
        "train": {"save_epochs": epochs} if epochs else {},
        "probe": asdict(probing),
        "user": user,
    }


def _as_toml(value: Any) -> Any:
    """Anything that TOML cannot hold becomes its text. None is left out, as TOML has none."""
    if isinstance(value, Mapping):
        return {str(key): _as_toml(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return list(map(_as_toml, value))
    if hasattr(value, "tolist"):
        return _as_toml(value.tolist())
    return value if type(value) in (bool, int, float, str) else str(value)
