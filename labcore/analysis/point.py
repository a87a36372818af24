"""One loss at one checkpoint, which is all that most analyses look at."""

from contextlib import suppress
from functools import cached_property
from typing import Annotated, Literal

import safetensors.torch
import torch
from pydantic import Field
from safetensors import SafetensorError

from labcore.analysis.subject import Request, Subject
from labcore.landscape.hessian import Hessian
from labcore.landscape.results import Eigenpairs, Trace
from labcore.settings import setting
from labcore.store.files import write_bytes
from labcore.store.results import result_key
from labcore.store.schema.analyses import Curvature

LARGEST_KEPT_BYTES = 128 * 2**20
_TENSORS = ("values", "vectors", "residuals")


class PointRequest(Request):
    """The keys of an analysis of one loss, which may be that of a single task."""

    on_task: Literal["seen"] | Annotated[int, Field(ge=1, le=10_000)] = setting(
        "seen",
        "Whose samples to measure on: all the tasks seen by the checkpoint, or one task's number.",
        advanced=True,
    )
    epoch: Annotated[int, Field(ge=1, le=100_000)] | None = setting(
        None,
        "Measure the weights after this epoch of the task, and not at its end. The run must have "
        "kept them with train.save_epochs.",
        advanced=True,
    )

    def narrowed(self, subject: Subject) -> Subject:
        return subject.at_epoch(self.task, self.epoch) if self.epoch else subject

    def sharing_tasks(self, subject: Subject) -> int:
        return self.task if self.on_task == "seen" else 1


class LossPoint:
    """The model and the samples that a request asks for, with their Hessian."""

    def __init__(self, subject: Subject, request: PointRequest, batch_size: int) -> None:
        self._subject, self._request = subject, request
        task = request.task
        tasks = range(1, task + 1) if request.on_task == "seen" else [request.on_task]
        self.sample = subject.sample(task, tasks, request.split, request.samples, batch_size)
        self.model = subject.model_at(task)
        self.measured_on = self.sample.measured_on(self.model, task, request.epoch)
        # The first three arguments of most functions in `landscape`.
        self.problem = (self.model, self.sample.loss, self.sample.batches)

    def remark(self, sentence: str) -> None:
        """Adds to the description of what is measured."""
        self.measured_on = self.measured_on.replace(text=f"{self.measured_on.text} {sentence}")

    @cached_property
    def hessian(self) -> Hessian:
        return Hessian(*self.problem, seed=self._subject.seed)

    def top_eigenpairs(self, k: int, adaptive: bool = False) -> Eigenpairs:
        """Finds them once and keeps them, so that a new radius or grid need not search again.

        They are kept for each `k` apart, so that no answer depends on what was asked before.
        """
        path = self._subject.analyses.tensor_path(self._eigenpairs_key(k, adaptive))
        with suppress(OSError, SafetensorError, KeyError):
            kept = safetensors.torch.load(path.read_bytes())
            device = next(self.model.parameters()).device
            values, vectors, residuals = (kept[name].to(device) for name in _TENSORS)
            return Eigenpairs(values, vectors, residuals, bool(kept["converged"]), 0, adaptive)
        top = self.hessian.top(k, adaptive=adaptive)
        if top.vectors.nbytes <= LARGEST_KEPT_BYTES:
            tensors = {name: getattr(top, name).cpu().contiguous() for name in _TENSORS}
            tensors["converged"] = torch.tensor(top.converged, device="cpu")
            write_bytes(path, safetensors.torch.save(tensors), durable=False)
        return top

    def _eigenpairs_key(self, k: int, adaptive: bool) -> str:
        """Leaves out the analysis's own keys, so that all analyses of this point share it."""
        shared = {
            k: v for k, v in self._request.to_table().items() if k in PointRequest.model_fields
        }
        shared |= {"adaptive": True} if adaptive else {}
        identity = Request.identity(self._request, self._subject) | {"request": shared | {"k": k}}
        return result_key("eigenpairs", identity)


def curvature_of(top: Eigenpairs, trace: Trace) -> Curvature:
    return Curvature(
        eigenvalues=top.values.tolist(),
        residuals=top.residuals.tolist(),
        converged=bool(top.converged),
        trace=trace.value,
        trace_stderr=trace.stderr,
    )
