"""What an analysis looks at: a run's checkpoint, with the samples and loss to measure on."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from labcore.config.experiment import parse_experiment
from labcore.data.sampling import BATCH_SIZE, Sample, SplitName, draw_sample, open_stream
from labcore.devices import resolve_device
from labcore.errors import UserError
from labcore.landscape.hessian import Hessian
from labcore.models.network import Network
from labcore.models.serialization import Checkpoint
from labcore.settings import Settings, setting
from labcore.store.checkpoints import task_name
from labcore.store.results import result_key
from labcore.store.run import RunFolder

Results = Iterator[tuple[dict[str, Any], bool]]
"""What an analysis yields: ever finer results, each with whether it is the last."""


class Request(Settings):
    task: int = setting(1, "Measure the weights as they were after this task.", ge=1, le=10_000)
    split: SplitName = setting(
        "train",
        "Which samples to measure on: training samples, test samples, or those in the method's "
        "memory at this checkpoint.",
        advanced=True,
    )
    samples: int = setting(
        1024, "How many fixed samples, balanced over the tasks.", advanced=True, ge=8, le=65_536
    )

    def identity(self, run: RunFolder) -> dict[str, Any]:
        """All that the answer depends on. Extend it where that includes other checkpoints."""
        header = run.checkpoints.header(task_name(self.task))
        return {
            "model": [header["weights_sha256"], header["spec"]],
            "data": [run.manifest["data_fingerprint"], run.config["data"], run.config["seed"]],
            "request": self.model_dump(),
        }


class PointRequest(Request):
    """For an analysis of one loss, which may be that of a single task."""

    on_task: Literal["seen"] | Annotated[int, Field(ge=1, le=10_000)] = setting(
        "seen",
        "Whose samples to measure on: all the tasks seen by the checkpoint, or one task's number.",
        advanced=True,
    )


class Subject:
    def __init__(self, run: RunFolder, request: Request, batch_size: int = BATCH_SIZE) -> None:
        self.run, self.request, self._batch_size = run, request, batch_size
        self.experiment = parse_experiment(run.config)
        # A run trained on a GPU can still be looked at on a machine without one.
        self.device = resolve_device("cpu" if self.experiment.device == "cpu" else "auto")
        self.stream = open_stream(run, self.experiment, self.device)
        self._checkpoint = Checkpoint(run, task_name(request.task))
        self.model = self._checkpoint.model(self.device)

    def model_at(self, task: int) -> Network:
        """After `task`; 0 is the initialisation."""
        return Checkpoint(self.run, task_name(task)).model(self.device)

    def sample_of(
        self,
        tasks: Sequence[int],
        count: int | None = None,
        classes_by: int | None = None,
        memory_of: Checkpoint | None = None,
    ) -> Sample:
        """From the request's split. The loss covers the classes seen by the task `classes_by`.

        The memory is that of `memory_of`, by default the request's checkpoint.
        """
        if max(tasks) > self.stream.tasks:
            raise UserError(
                f"on_task must be at most {self.stream.tasks}, the run's tasks, not {max(tasks)}."
            )
        request = self.request
        memory: np.ndarray = (memory_of or self._checkpoint).state("memory_ids")
        return draw_sample(
            self.stream,
            self.experiment.seed,
            classes_by or max(request.task, *tasks),
            count or request.samples,
            tasks=tasks,
            split=request.split,
            memory=memory,
            batch_size=self._batch_size,
        )

    @cached_property
    def sample(self) -> Sample:
        chosen: Any = getattr(self.request, "on_task", "seen")
        return self.sample_of(range(1, self.request.task + 1) if chosen == "seen" else [chosen])

    @cached_property
    def measured_on(self) -> dict[str, Any]:
        """An analysis of several checkpoints or losses assigns its own before its first result."""
        return self.sample.measured_on(self.model, self.request.task)

    @cached_property
    def hessian(self) -> Hessian:
        return Hessian(self.model, self.sample.loss, self.sample.batches, seed=self.experiment.seed)

    def key(self, kind: str, **settings: Any) -> str:
        """For something computed from `model` and `sample`, which several analyses can share."""
        of_sample = self.request.model_dump(include=set(PointRequest.model_fields))
        identity = Request.identity(self.request, self.run) | {"request": of_sample | settings}
        return result_key(kind, identity)
