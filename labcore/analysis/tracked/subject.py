"""A tracked run's checkpoints, loaded into the user's model, and its samples."""

import inspect
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from labcore import registry
from labcore.analysis.stored_subject import StoredSubject
from labcore.analysis.tracked.batches import KEPT_SAMPLES, KeptBatches, draw, signature
from labcore.analysis.tracked.problem import Problem, hits, loss_on
from labcore.data.sampling import Sample, SplitName
from labcore.data.stream import spread
from labcore.errors import UserError
from labcore.landscape.problem.sample_axes import sample_count
from labcore.models.serialization import Checkpoint
from labcore.store.checkpoints import task_name
from labcore.store.run import FROM_PYTHON, RunFolder
from labcore.store.schema.base import Table
from labcore.store.schema.run import Tracking

# Between the loss that a checkpoint recorded and the one it gives now, perhaps on another device.
_SAME_LOSS = {"rel_tol": 5e-3, "abs_tol": 1e-5}


class NeedsModel(UserError):
    pass


def can_measure(run: RunFolder) -> bool:
    """Whether new analyses need no model from the caller."""
    return not run.manifest.tracked or run.config["model"]["name"] in registry.names("tracked")


class TrackedSubject(StoredSubject):
    """Without a `problem`, it asks a plugin for one when a model or samples are first needed."""

    seed = 0  # as `labcore.Hessian` has by default
    makes_batches = False

    def __init__(self, run: RunFolder, problem: Problem | None = None, own: bool = False) -> None:
        """With `own`, the problem is the very one that is tracked."""
        super().__init__(run)
        self._given = problem
        self._own, self._checked = own, set[int]()
        self._first_batches: dict[str, list[Any]] = {}

    @cached_property
    def _problem(self) -> Problem:
        if self._given:
            return self._given
        if not can_measure(self._run):
            raise NeedsModel(f"{FROM_PYTHON}\n{self._run.lines_to_measure('hessian')}")
        declared = registry.get("tracked", self._run.config["model"]["name"])
        config = {"seed": self._run.config["seed"], **self._run.config.get("user", {})}
        return _declared_problem(declared, config)

    @property
    def threads(self) -> int:
        return torch.get_num_threads()

    @property
    def first_checkpoint(self) -> int:
        return 0 if self._run.checkpoints.tensor_path(task_name(0)).exists() else 1

    def model_at(self, task: int) -> nn.Module:
        problem, when = self._problem, f"after task {task}" if task else "before training"
        if not self._run.checkpoints.tensor_path(self._name(task)).exists():
            raise UserError(f"Run {self.id} has no weights from {when}. Choose a later task.")
        checkpoint = Checkpoint(self._run, self._name(task))
        model = problem.model_with(checkpoint.weights, f"The checkpoint from {when}")
        frozen = set(checkpoint.header.spec["frozen"])
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(name not in frozen)
        # Weights of the right shapes also fit another activation, loss or data set.
        batches, then = self.first_batch(max(task, 1), "train"), checkpoint.state("loss")
        loss_on(problem.model, problem.loss, batches)  # refuses a loss that cannot follow a copy
        now = loss_on(model, self._loss_of_copies, batches)
        if then is not None and math.isfinite(then) and not math.isclose(now, then, **_SAME_LOSS):
            raise UserError(
                f"With the weights from {when}, this model, loss and data give a loss of {now:.4g} "
                f"where run {self.id} recorded {then:.4g}. Give those that were tracked, with any "
                "switch in them, such as the active head, as it stood then."
            )
        if not self._own and not self._checked:
            self._refuse_other_data()
        self._checked.add(task)
        return model

    def _refuse_other_data(self) -> None:
        for split, tasks in {"train": self._problem.tasks, "test": self._problem.test}.items():
            for task in range(1, min(len(tasks), len(self._sources)) + 1):
                then = self._tracking.signatures.get(self.name_of(task, split))
                if then is not None and not math.isclose(
                    signature(self.first_batch(task, split)), then, rel_tol=1e-6
                ):
                    raise UserError(
                        f"The {split} data of task {task} is not what run {self.id} was tracked "
                        "with. Give the same loaders, or none. For other data, use "
                        "labcore.Hessian on run.model()."
                    )

    def first_batch(self, task: int, split: str) -> list[Any]:
        """Drawn once, since a loader of the user's own may start elsewhere each time."""
        if (name := self.name_of(task, split)) not in self._first_batches:
            self._first_batches[name] = self._batches(task, split, 1)
        return self._first_batches[name]

    @cached_property
    def _loss_of_copies(self) -> Any:
        return self._problem.loss_of_copies(self.first_batch(1, "train"))

    def sample(
        self, checkpoint: int, tasks: Sequence[int], split: SplitName, count: int, batch_size: int
    ) -> Sample:
        """Whole batches as the user made them, so the count may be exceeded by part of one."""
        problem = self._problem
        if split == "memory":
            raise UserError("A tracked run has no memory. Measure on the train or test split.")
        if max(tasks) > len(self._sources):
            raise UserError(
                f"on_task must be at most {len(self._sources)}, the run's tasks, not {max(tasks)}."
            )
        distinct = spread(sorted({self._sources[task - 1]: task for task in tasks}.values()), count)
        drawn = self._in_equal_shares(distinct, split, count)
        batches = [batch for each in drawn for batch in each]
        owners = np.repeat(distinct, list(map(len, drawn))).tolist()
        task_of = np.repeat(owners, list(map(problem.sample_counter(batches), batches)))
        loss, name = self._loss_of_copies, problem.loss_name
        return Sample(loss, name, hits, batches, distinct, task_of, split, batch_tasks=owners)

    def _in_equal_shares(self, tasks: list[int], split: SplitName, count: int) -> list[list[Any]]:
        """Each task's batches. What a small task cannot give, the others do."""
        share = math.ceil(count / len(tasks))
        drawn = {task: self._batches(task, split, share) for task in tasks}
        sizes = {task: sum(map(sample_count, batches)) for task, batches in drawn.items()}
        larger = [task for task in tasks if sizes[task] >= share]
        if 0 < len(larger) < len(tasks):
            left = count - sum(sizes[task] for task in tasks if task not in larger)
            drawn |= zip(larger, self._in_equal_shares(larger, split, left), strict=True)
        return list(drawn.values())

    @property
    def _tracking(self) -> Tracking:
        assert self._run.manifest.tracked
        return self._run.manifest.tracked

    @property
    def _sources(self) -> list[int]:
        return self._tracking.sources

    def name_of(self, task: int, split: str) -> str:
        return f"{split}-{self._sources[task - 1]:04d}"

    def kept(self, task: int, split: str) -> KeptBatches:
        return KeptBatches(self._run.path / "samples" / f"{self.name_of(task, split)}.safetensors")

    def _batches(self, task: int, split: str, count: int) -> list[Any]:
        given = self._problem.test if split == "test" else self._problem.tasks
        if task <= len(given):
            return draw(given[task - 1], count)
        if (batches := self.kept(task, split).read(count)) is None:
            keyword = "test" if split == "test" else "tasks"
            raise UserError(
                f"Run {self.id} does not hold enough {split} samples of task {task}. Give its "
                f"data too: labcore.open_run(..., {keyword}=loaders). Or ask for fewer samples: "
                f"it keeps up to {KEPT_SAMPLES:,} of each task."
            )
        return batches

    def checkpoint_identity(self, task: int) -> list[Any]:
        if self._given and not self._own and task not in self._checked:
            self.model_at(task)  # or another loss would be handed the stored result
        header = self._run.checkpoints.header(self._name(task))
        return [header.weights_sha256, header.spec]

    def data_identity(self) -> str:
        """A run has one loss and one set of tasks, to which `model_at` holds the caller."""
        return "tracked"


def _declared_problem(declared: registry.Declaration, config: Table) -> Problem:
    what, keys = f"The tracked '{declared.name}'", inspect.signature(Problem.of).parameters
    try:
        given = declared.target(config)
    except KeyError as error:
        raise UserError(
            f"{what} looked up {error}, and this run's config has only: {', '.join(config)}. "
            "Give the key to labcore.track, or a default to the plugin."
        ) from error
    if not (isinstance(given, Mapping) and "model" in given and given.keys() <= keys.keys()):
        gave = f"the keys {list(given)}" if isinstance(given, Mapping) else type(given).__name__
        raise UserError(
            f"{what} gave {gave}. It must return a dict with the model, its loss_fn or objective, "
            "and optionally tasks and test."
        )
    return Problem.of(**given)
