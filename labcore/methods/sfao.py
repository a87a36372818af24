"""SFAO: a gate that accepts, projects or discards a move by its cosine with stored gradients.

The paper's summary gives only the gate, so the rest of the variant `summary` is our choice:

- A layer is the trainable parameters that one module holds itself. The head is one.
- Each layer's part of a gradient is stored at length 1, in a reservoir. A part is skipped if its
  norm is at most 1e-8, or its cosine with a stored one is 0.95 or more in size.
- The k gradients are drawn without replacement, for each layer and step. An empty buffer accepts.
- A discarded layer does not move, even by momentum or decay. The moments take a zero gradient.

`basis` and `recent` depart from the authors' code in these points:

- `basis` drops a residual below 1e-4 of its gradient, and `recent` a norm of at most 1e-8.
- Gram-Schmidt is done twice, to keep the basis orthogonal in single precision.
- A score equal to the upper threshold is projected, where their `basis` accepts it.
- A single sample left over in a pass joins the batch before it.
- `recent` subtracts the whole buffer by default. They subtract the k drawn, but k exceeds theirs.
- Under momentum or Adam, which they do not use, both the gradient and the move are gated.
"""

import math
from collections import Counter
from statistics import fmean
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from labcore.config.experiment import Experiment
from labcore.data.scenarios import Curriculum
from labcore.data.transforms import send
from labcore.methods.base import Context, Method, settings_of, steps_per_epoch
from labcore.methods.parts.gradients import gradient_rows
from labcore.methods.parts.memory import draw
from labcore.methods.parts.refusals import task_sizes
from labcore.methods.parts.stored_gradients import (
    StoringSettings,
    gram_schmidt,
    is_memoryless,
    subtraction_in_turn,
    too_large,
    whitening,
)
from labcore.models.network import Network
from labcore.registry import register
from labcore.settings import setting

DECISIONS = ("discard", "project", "accept")
DISCARD, PROJECT, ACCEPT = map(DECISIONS.index, ("discard", "project", "accept"))
BINS = 80
"""Parts of [−1, 1] for cosines. Each includes its upper edge, as each decision's range does."""
NEGLIGIBLE_NORM = 1e-8
DUPLICATE_COSINE = 0.95
NEARLY_ALL = 0.8
_REPORTS_A_TASK = 20
_FEWEST_STEPS_A_REPORT = 10


class SFAOSettings(StoringSettings):
    variant: Literal["summary", "basis", "recent"] = setting(
        "summary",
        "summary: our reading of the paper's summary, with a gate for each layer. The others "
        "follow the authors' code, which has one gate for the whole network and accepts from "
        "about 0.8. basis orthonormalises the gradients of all old batches, and recent keeps the "
        "latest as they are.",
    )
    project_above: float = setting(
        -0.1,
        "A layer's update is discarded if its cosine is at most this. Cosines lie near 0, so a "
        "value from 0 up can stop learning. Below −1, nothing is discarded.",
        ge=-2,
        le=2,
        label="Threshold λ_proj",
    )
    accept_above: float = setting(
        0.5,
        "Above this cosine a layer's update is taken whole; between the thresholds it is "
        "projected. Above 1, nothing is taken whole.",
        ge=-2,
        le=2,
        label="Threshold λ_accept",
    )
    sampled: int = setting(
        10,
        "Stored gradients that each layer compares with at each step.",
        ge=1,
        le=10_000,
        label="Sample k",
    )
    gradients: int = setting(
        25,
        "Gradients offered to the buffer by a task. The authors' variants offer one for each "
        "training batch instead.",
        ge=1,
        le=10_000,
        label="Gradients a task",
    )
    capacity: int = setting(
        200,
        "The most gradients that a buffer holds. The variant basis has no such limit.",
        advanced=True,
        ge=1,
        le=10_000,
    )
    gradient_batch: int = setting(
        16,
        "Samples behind each stored gradient. The authors' variants use train.batch_size instead.",
        advanced=True,
        ge=1,
        le=10_000,
    )
    project_on: Literal["buffer", "sample"] = setting(
        "buffer",
        "Whether a projected update is orthogonal to all stored gradients, or to the k sampled.",
        advanced=True,
    )


@register(
    "method",
    "sfao",
    label="SFAO",
    family="Projection",
    description="Each layer's update is accepted, projected or discarded, by its cosine with a "
    "sample of old tasks' gradients. Two variants follow the authors' code instead.",
    citation="arXiv:2603.26671",
    settings=SFAOSettings,
    order=30,
)
class SFAO(Method):
    """In each layer, s is the largest cosine of the gradient with k rows of the buffer G.

    The move u stays if s > λ_accept, becomes (I − P)u if λ_proj < s ≤ λ_accept, and else is 0.
    P = GᵀWᵀWG, where WG is orthonormal, so no second copy of the buffer is kept.

    In the authors' variants the whole network is one layer, and s is never negative:
    - `basis`: G is orthonormal, P = GᵀG, and s is the largest cosine or 0.
    - `recent`: P = GᵀWG subtracts G's rows in turn, and s is the largest cosine in size.
    """

    settings: SFAOSettings
    handles_blur = True
    loss_parts = ("stream",)
    built_from = ("variant",)
    fixed_in_run = ("capacity",)
    fixed_in_task = ("project_above", "accept_above")

    def __init__(self, settings: SFAOSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        self.sizes = layer_sizes(model)
        if settings.variant != "summary":
            self.sizes = {"network": sum(self.sizes.values())}
        like = next(model.parameters())
        self.buffers = [like.new_zeros(0, size) for size in self.sizes.values()]
        self.whitenings = [whitening(buffer) for buffer in self.buffers]
        self.offered = [0] * len(self.sizes)
        self.tally, self.warned = Tally(), False
        # Each layer's decision, G and W, from a step's gradient until its move.
        self.gates: list[tuple[Tensor, Tensor, Tensor]] = []

    @classmethod
    def refusal(cls, experiment: Experiment, curriculum: Curriculum) -> str | None:
        settings = settings_of(experiment, SFAOSettings)
        if settings.project_above > settings.accept_above:
            return (
                f"method.project_above ({settings.project_above:g}) must be at most "
                f"method.accept_above ({settings.accept_above:g}). Lower it, or raise the other."
            )
        rows = cls.stored_gradients(experiment, len(curriculum.tasks))
        hint = "Raise train.batch_size" if settings.variant == "basis" else "Lower method.capacity"
        return too_large(experiment, curriculum, rows, hint)

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        return 1 + 3 * cls.stored_gradients(experiment, task - 1) / experiment.train.batch_size

    @classmethod
    def stored_gradients(cls, experiment: Experiment, task: int) -> int:
        settings = settings_of(experiment, SFAOSettings)
        if settings.variant == "summary":
            return min(settings.capacity, settings.gradients * task)
        size = experiment.train.batch_size
        batches = sum(steps_per_epoch(samples, size) for samples in task_sizes(experiment)[:task])
        return batches if settings.variant == "basis" else min(settings.capacity, batches)

    def transform_gradient(self, gradient: Tensor) -> Tensor:
        if self.task == 1:
            return gradient
        settings, cosines = self.settings, []
        for g, G, W in zip(self._layers(gradient), self.buffers, self.whitenings, strict=True):
            decision = g.new_full((), ACCEPT, dtype=torch.long)
            if len(G):
                sample = self._sample(G)
                s = self._largest(sample @ g) / g.norm().clamp_min(torch.finfo(g.dtype).tiny)
                decision = (s > settings.project_above).long() + (s > settings.accept_above)
                cosines.append(s)
                if settings.project_on == "sample" and sample is not G:
                    G, W = sample, self._factor(sample)
            self.gates.append((decision, G, W))
        decisions = torch.stack([decision for decision, *_ in self.gates])
        self.tally.add(decisions, torch.stack(cosines) if cosines else gradient[:0])
        # Momentum must not carry what was refused into a later, accepted step.
        return gradient if is_memoryless(self.context.experiment) else self._gated(gradient)

    def constrain(self, displacement: Tensor) -> Tensor:
        allowed = self._gated(displacement) if self.gates else displacement
        self.gates = []
        return allowed

    def after_step(self, ids: np.ndarray, epoch: int) -> None:
        if self._report_is_due():
            self._warn_of_discards()

    def telemetry(self) -> dict[str, Tensor | float]:
        """The task's counts so far, now and then: every step's would swamp the log."""
        if not self._report_is_due():
            return {}
        values = {"layers": len(self.sizes), "bins": BINS, **self._thresholds()}
        return {f"decisions/{name}": n for name, n in (values | self.tally.series()).items()}

    def end_task(self) -> dict[str, Any]:
        report: dict[str, Any] = {}
        if self.tally.steps:
            self._warn_of_discards()
            report["decisions"] = self.tally.report() | self._thresholds()
        self.tally.clear()
        batches = map(self.stream.train.batch, self._batches_to_store())
        for layer, gradients in enumerate(
            self._layers(gradient_rows(self.model, batches, self.loss()))
        ):
            self.store(layer, gradients)
        return report | {"buffers": dict(zip(self.sizes, map(len, self.buffers), strict=True))}

    def store(self, layer: int, gradients: Tensor) -> None:
        settings, G = self.settings, self.buffers[layer]
        if settings.variant == "summary":
            G = self._reservoir(layer, gradients)
        elif settings.variant == "basis":
            G = gram_schmidt(G, gradients)
        else:
            norms = gradients.norm(dim=1, keepdim=True)
            usable = ((norms > NEGLIGIBLE_NORM) & (norms < math.inf))[:, 0]
            G = torch.cat([G, (gradients / norms)[usable]])[-settings.capacity :].clone()
        self.buffers[layer], self.whitenings[layer] = G, self._factor(G)

    def _batches_to_store(self) -> list[np.ndarray]:
        settings, random = self.settings, self.context.memory_random
        ids = self.stream.train.ids(self.task)
        if settings.variant == "summary":
            return [draw(ids, settings.gradient_batch, random) for _ in range(settings.gradients)]
        size = self.context.experiment.train.batch_size
        cuts = size * np.arange(1, steps_per_epoch(len(ids), size))
        one_pass = np.split(random.permutation(ids), cuts)
        return one_pass if settings.variant == "basis" else one_pass[-settings.capacity :]

    def _reservoir(self, layer: int, gradients: Tensor) -> Tensor:
        """Reservoir sampling of those that are neither negligible nor nearly a stored one."""
        held, capacity = len(self.buffers[layer]), self.settings.capacity
        G = torch.cat([self.buffers[layer], torch.zeros_like(gradients[: capacity - held])])
        for gradient in gradients:
            unit = gradient / (norm := gradient.norm())
            if (
                not NEGLIGIBLE_NORM < norm < math.inf
                or ((G @ unit).abs() >= DUPLICATE_COSINE).any()
            ):
                continue
            self.offered[layer] += 1
            if held < capacity:
                G[held], held = unit, held + 1
            elif (slot := int(self.context.memory_random.integers(self.offered[layer]))) < capacity:
                G[slot] = unit
        return G[:held].clone()

    def _sample(self, G: Tensor) -> Tensor:
        settings = self.settings
        if settings.variant != "summary" and settings.sampled >= len(G):
            return G  # in the order stored, which matters when they are subtracted in turn
        chosen = draw(np.arange(len(G)), settings.sampled, self.context.memory_random)
        return G.index_select(0, send(chosen, G.device))

    def _largest(self, products: Tensor) -> Tensor:
        if self.settings.variant == "summary":
            return products.max()
        return (products.clamp_min(0) if self.settings.variant == "basis" else products.abs()).max()

    def _factor(self, G: Tensor) -> Tensor:
        """W. An orthonormal G needs none."""
        if self.settings.variant == "summary":
            return whitening(G)
        return G.new_zeros(0, 0) if self.settings.variant == "basis" else subtraction_in_turn(G)

    def _removed(self, u: Tensor, G: Tensor, W: Tensor) -> Tensor:
        """How much of each row of G makes up Pu."""
        if self.settings.variant == "summary":
            return (W @ (G @ u)) @ W
        return G @ u if self.settings.variant == "basis" else W @ (G @ u)

    def _layers(self, vectors: Tensor) -> tuple[Tensor, ...]:
        return vectors.split(list(self.sizes.values()), dim=-1)

    def _gated(self, vector: Tensor) -> Tensor:
        """Applies each layer's decision by masks, since branches would wait for the device."""
        pieces = []
        for u, (decision, G, W) in zip(self._layers(vector), self.gates, strict=True):
            removed = ((decision == PROJECT) * self._removed(u, G, W)) @ G
            pieces.append((u - removed) * (decision != DISCARD))
        return torch.cat(pieces)

    def _thresholds(self) -> dict[str, float]:
        return self.settings.model_dump(include={"project_above", "accept_above"})

    def _report_is_due(self) -> bool:
        samples = len(self.stream.train.ids(self.task)) * self.epochs(self.task)
        steps = samples // self.context.experiment.train.batch_size
        every = max(steps // _REPORTS_A_TASK, _FEWEST_STEPS_A_REPORT)
        return self.tally.steps > 0 and self.tally.steps % every == 0

    def _warn_of_discards(self) -> None:
        if not self.warned and (share := fmean(self.tally.discarded())) >= NEARLY_ALL:
            self.warned = True
            self.context.note(
                f"SFAO discarded {share:.0%} of the layers' updates in the first "
                f"{self.tally.steps} steps of task {self.task}, so little is being learned. Lower "
                "method.project_above to below the cosines that the figure 'decisions' shows."
            )


def layer_sizes(model: Network) -> dict[str, int]:
    """The trainable numbers that each module holds itself, in the flat vector's order."""
    sizes: Counter[str] = Counter()
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            sizes[name.rpartition(".")[0]] += parameter.numel()
    return dict(sizes)


class Tally:
    """Counts of a task's decisions and cosines. They stay on the device between reports."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.steps = 0
        self.counts: dict[str, Tensor] = {}

    def add(self, decisions: Tensor, cosines: Tensor) -> None:
        """One step: each layer's index into DECISIONS, and the cosines that were measured."""
        kinds, bins = (torch.arange(n, device=decisions.device) for n in (len(DECISIONS), BINS))
        places = torch.bucketize(cosines, (bins[1:] - BINS // 2).to(cosines) / (BINS // 2))
        new = {"layers": decisions[:, None] == kinds, "cosines": places[:, None] == bins}
        for name, count in (("layers", new["layers"].long()), ("cosines", new["cosines"].sum(0))):
            self.counts[name] = self.counts[name] + count if self.steps else count
        self.steps += 1

    def report(self) -> dict[str, list[int]]:
        """Each decision's count by layer, and the cosines' by bin."""
        by_decision = zip(DECISIONS, self.counts["layers"].T.tolist(), strict=True)
        return {**dict(by_decision), "cosines": self.counts["cosines"].tolist()}

    def series(self) -> dict[str, int]:
        """The report, flat and without its zeros."""
        return {
            f"{name}/{index}": count
            for name, counts in self.report().items()
            for index, count in enumerate(counts)
            if count
        }

    def discarded(self) -> list[float]:
        """The share of steps in which each layer's update was discarded."""
        return [count / self.steps for count in self.report()["discard"]]

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "counts": self.counts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.counts = state["steps"], state["counts"]
