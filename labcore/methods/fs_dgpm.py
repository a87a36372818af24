"""FS-DGPM, and the four variants that leave out or reverse one of its parts."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from labcore.config.experiment import Experiment
from labcore.data.scenarios import Curriculum
from labcore.data.stream import Batch
from labcore.methods.base import Context, Objective, Phase, settings_of
from labcore.methods.gpm import BasisMethod, GPMSettings, along
from labcore.methods.parts.layer_inputs import Matrices
from labcore.methods.parts.memory import Memory
from labcore.models.network import Network, same_draws_after
from labcore.models.second_derivatives import Equivalents
from labcore.models.weights import Weights
from labcore.registry import register
from labcore.settings import setting


class LookAheadSettings(GPMSettings):
    memory: int = setting(500, "Old samples kept, over all tasks.", ge=1, le=10_000_000)
    eta1: float = setting(
        0.01,
        "η₁, the rate of the look-ahead. A sharpness-aware step uses its own radius instead.",
        gt=0,
        le=100,
        label="Look-ahead rate η₁",
    )
    look_ahead: Literal["first-order", "second-order"] = setting(
        "first-order",
        "second-order also differentiates the look-ahead's own gradients, which is slower.",
        advanced=True,
        label="Look-ahead",
    )
    clip: float = setting(
        2.0,
        "The limit on the norms of the weights' and the importances' gradients, and on each entry "
        "of the look-ahead's.",
        advanced=True,
        gt=0,
        le=1e30,
    )
    repeats: int = setting(1, "Steps taken on each batch.", advanced=True, ge=1, le=100)


class ImportanceSettings(LookAheadSettings):
    eta2: float = setting(
        1.0,
        "η₂, the rate at which the importances Λ are learned.",
        ge=0,
        le=1e6,
        label="Importance rate η₂",
    )


class LookAheadGPM(BasisMethod):
    """Replay, with ΔW ← ΔW(I − P) for P = M·diag(Λ)·Mᵀ, and the gradient taken at θ + v.

    Under the plain step v is s·η₁·∇L·P, summed over the two halves of the new samples. Under a
    sharpness-aware step it is s·ε·P for each of the step's own perturbations ε.
    """

    settings: ImportanceSettings
    loss_parts = ("stream", "replay")
    published_steps = ("plain", "cflat", "cflat++")
    differentiates_twice = True
    sign = 1
    learns_importances = False
    descends_ahead = True
    fixed_in_task = ("repeats",)

    def __init__(self, settings: ImportanceSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        self.memory = Memory(settings.memory, context.memory_random)
        self.importances: dict[str, Tensor] = {}
        self.steps = 0
        self._within_step: dict[str, Any] = {}

    @classmethod
    def refusal(cls, experiment: Experiment, curriculum: Curriculum) -> str | None:
        if not experiment.declaration("step").target.weighs_parts:
            return super().refusal(experiment, curriculum)
        return (
            f"The step '{experiment.step.name}' needs the parts of the loss, and the look-ahead of "
            f"{experiment.method.name} gives one number. Choose another step, or the method er."
        )

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        settings = settings_of(experiment, LookAheadSettings)
        passes = 1
        if cls._looks_ahead(experiment, task):
            passes = (3 + cls.learns_importances) * (1 + (settings.look_ahead == "second-order"))
        return 2.0 * passes * settings.repeats

    @classmethod
    def _looks_ahead(cls, experiment: Experiment, task: int) -> bool:
        """A sharpness-aware step takes the look-ahead's place, in the tasks where it is in use."""
        step = experiment.declaration("step").target(experiment.step)
        return step.expected_passes(task) <= 1 and (cls.descends_ahead or task > 1)

    def phases(self, task: int) -> list[Phase]:
        return [
            Phase(self.stream.train.ids(task), self.epochs(task), repeats=self.settings.repeats)
        ]

    def prepare(self, ids: np.ndarray) -> Objective:
        drawn = self.memory.draw(len(ids))
        if not self._looks_ahead(self.context.experiment, self.task):
            return self.batch_objective(*self._with_replay(ids, drawn))
        batch = self.batch(np.concatenate([ids, drawn]))

        def objective() -> Tensor:
            importances = {n: i.detach().requires_grad_() for n, i in self.importances.items()}
            here, ahead = self.look_ahead(batch, len(ids), importances)
            if importances:
                slopes = torch.autograd.grad(ahead, list(importances.values()), retain_graph=True)
                self._within_step["slopes"] = slopes
            return ahead if self.descends_ahead else here

        return objective

    def look_ahead(
        self, batch: Batch, new: int, importances: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """L(θ) and J, the mean of L(θ + v) after each half of the batch's first `new` samples."""
        model, settings, loss = self.model, self.settings, self.loss()
        weights, second_order = Weights(model.parameters()), settings.look_ahead == "second-order"
        point: dict[str, Tensor] = {n: p for n, p in model.named_parameters() if p.requires_grad}
        device, halves = batch.x.device, min(2, new)

        def losses(replaced: dict[str, Tensor], last: bool = False) -> Tensor:
            """Until the last pass the generators are put back, so that all draw the same masks."""
            masks = same_draws_after(device, enabled=not last)
            # Fused attention has no second derivative, nor has max-pooling on Apple's GPUs.
            with masks, sdpa_kernel(SDPBackend.MATH), Equivalents():
                logits = torch.func.functional_call(model, replaced, (batch.x,))
            return loss(logits, batch.y, reduction="none")

        # Only the pass at θ moves the real buffers.
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        each = [losses({})]
        for half in range(halves):
            gradients = torch.autograd.grad(
                each[-1][:new].chunk(2)[half].mean(),
                list(point.values()),
                retain_graph=True,
                create_graph=second_order,
                allow_unused=True,
            )
            direction = self._inside(weights.join(gradients), importances)
            v = self.sign * settings.eta1 * direction.clamp(-settings.clip, settings.clip)
            point = {n: p + d for (n, p), d in zip(point.items(), weights.split(v), strict=True)}
            copies = {name: buffer.clone() for name, buffer in buffers.items()}
            each.append(losses(point | copies, last=half == halves - 1))
        return each[0].mean(), torch.stack(each[1:]).mean()

    def perturb(self, offset: Tensor) -> Tensor:
        return self.sign * self._inside(offset, self.importances)

    def after_pass(self, offset: Tensor | None, gradient: Tensor) -> None:
        if offset is None and not self.descends_ahead:
            self._within_step["gradient"] = gradient.clone()
        if offset is not None and self.importances and "offset" not in self._within_step:
            self._within_step["offset"] = offset.clone()

    def transform_gradient(self, gradient: Tensor) -> Tensor:
        kept, self._within_step = self._within_step, {}
        if "offset" in kept:
            kept["slopes"] = self.slopes(kept["offset"], gradient)
        if "slopes" in kept:
            rate = self.sign * self.settings.eta2 * self._clipping(torch.cat(kept["slopes"]))
            pairs = zip(self.importances.items(), kept["slopes"], strict=True)
            self.importances = {n: (i - rate * slope).clamp(0, 1) for (n, i), slope in pairs}
        gradient = kept.get("gradient", gradient)
        # `constrain` scales by 1 − Λ. Doing so here too would square it, so only Λ = 1 is removed.
        closed = {name: (i == 1).to(i.dtype) for name, i in self.importances.items()}
        return self.outside(gradient * self._clipping(gradient), closed)

    def slopes(self, offset: Tensor, gradient: Tensor) -> list[Tensor]:
        """∇_Λ L(θ + s·offset·P) by the chain rule, where `gradient` is ∇L at that point."""
        offsets, gradients = Matrices(self.model, offset), Matrices(self.model, gradient)
        return [
            self.sign * ((offsets[name] @ M) * (gradients[name] @ M)).sum(0)
            for name, M in self.bases.items()
        ]

    def constrain(self, displacement: Tensor) -> Tensor:
        return self.outside(displacement, self.importances)

    def after_step(self, ids: np.ndarray, epoch: int) -> None:
        self.steps += 1
        if epoch == 1 and self.steps % self.settings.repeats == 0:
            self.memory.offer(ids)

    def telemetry(self) -> dict[str, Tensor | float]:
        if not any(map(len, self.importances.values())):
            return {}
        every = torch.cat(list(self.importances.values()))
        return {"importance/mean": every.mean(), "importance/least": every.min()}

    def end_task(self) -> dict[str, Any]:
        report = self.update_bases(self.memory.ids, start={})
        if not self.learns_importances:
            return report
        learned = {name: [round(x, 6) for x in i.tolist()] for name, i in self.importances.items()}
        self.importances = {name: M.new_ones(M.shape[1]) for name, M in self.bases.items()}
        return report | {"importances": learned}

    def _inside(self, vector: Tensor, importances: dict[str, Tensor]) -> Tensor:
        """vector·P. Parameters without a basis keep theirs."""
        return Matrices(self.model, vector).changed(
            self.bases, lambda name, G: along(G, self.bases[name], importances.get(name))
        )

    def _clipping(self, gradient: Tensor) -> Tensor:
        return (self.settings.clip / torch.linalg.vector_norm(gradient)).clamp(max=1)


def _variant(
    label: str, description: str, settings: type[LookAheadSettings], order: int
) -> Callable[[type[LookAheadGPM]], Any]:
    return register(
        "method",
        label.lower(),
        label=label,
        family="Projection",
        description=description,
        citation="Deng et al. 2021, arXiv:2110.04593",
        settings=settings,
        order=order,
    )


@_variant("FS-GPM", "GPM with replay, descending from a step uphill.", LookAheadSettings, 21)
class FSGPM(LookAheadGPM):
    when_full = "cannot learn in the next task"


@_variant("La-GPM", "GPM with replay, descending from a step downhill.", LookAheadSettings, 22)
class LaGPM(FSGPM):
    sign = -1


@_variant(
    "DGPM", "GPM with replay, learning how firmly to hold each direction.", ImportanceSettings, 23
)
class DGPM(LookAheadGPM):
    learns_importances = True
    descends_ahead = False
    when_full = "can then learn only as far as the importances fall"


@_variant("FS-DGPM", "DGPM, descending from a step uphill.", ImportanceSettings, 24)
class FSDGPM(DGPM):
    descends_ahead = True


@_variant("La-DGPM", "DGPM, descending from a step downhill.", ImportanceSettings, 25)
class LaDGPM(FSDGPM):
    sign = -1
