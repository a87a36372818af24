from typing import Any

import numpy as np
import torch
from torch import Tensor

from labcore.config.experiment import Experiment
from labcore.data.scenarios import Curriculum
from labcore.data.transforms import send
from labcore.methods.base import Context, Method, MethodSettings, settings_of
from labcore.methods.parts.gradients import group_gradients, mean_gradient
from labcore.methods.parts.memory import draw
from labcore.methods.parts.refusals import too_small
from labcore.models.network import Network
from labcore.registry import register
from labcore.settings import setting

RIDGE = 1e-3


class EpisodicSettings(MethodSettings):
    memory: int = setting(
        500, "Old samples kept, in equal shares for all tasks.", ge=1, le=10_000_000
    )


class GEMSettings(EpisodicSettings):
    gamma: float = setting(
        0.5,
        "γ, the least weight of each old task's gradient in a projected step. 0 gives the nearest "
        "gradient that harms no old task, and more makes the step help them.",
        ge=0,
        le=1000,
        label="Margin γ",
    )


class AGEMSettings(EpisodicSettings):
    replay_batch: int = setting(
        128, "Old samples drawn for each step's reference gradient.", ge=1, le=65_536
    )


class EpisodicMethod(Method):
    """Keeps random samples of each task, and bends the gradient where it would raise their loss."""

    handles_blur = True
    loss_parts = ("stream",)

    def __init__(self, settings: EpisodicSettings, context: Context, model: Network) -> None:
        super().__init__(settings, context, model)
        self.memories: list[np.ndarray] = []
        self.begin_task()

    @classmethod
    def refusal(cls, experiment: Experiment, curriculum: Curriculum) -> str | None:
        memory = settings_of(experiment, EpisodicSettings).memory
        return too_small(memory, len(curriculum.tasks), "task")

    def project(self, gradient: Tensor) -> tuple[Tensor, Tensor | float]:
        """The gradient to use, and 1 if it is not the one given or else 0."""
        raise NotImplementedError

    def begin_task(self) -> None:
        self.steps = 0
        self.projections: Tensor | float = 0.0
        self.projected: Tensor | float = 0.0

    def transform_gradient(self, gradient: Tensor) -> Tensor:
        if self.memories:
            gradient, self.projected = self.project(gradient)
            self.steps, self.projections = self.steps + 1, self.projections + self.projected
        return gradient

    def telemetry(self) -> dict[str, Tensor | float]:
        return {"projected": self.projected} if self.memories else {}

    def end_task(self) -> dict[str, Any]:
        ids, share = self.stream.train.ids(self.task), self.settings.memory // self.stream.tasks
        self.memories.append(draw(ids, share, self.context.memory_random))
        report = {"projected_share": float(self.projections) / self.steps} if self.steps else {}
        self.projections = self.projected = 0.0
        return report

    def memory_ids(self) -> np.ndarray:
        return np.concatenate([super().memory_ids(), *self.memories])


@register(
    "method",
    "gem",
    label="GEM",
    family="Projection",
    description="Bends each gradient so that it raises no old task's loss on remembered samples.",
    citation="Lopez-Paz and Ranzato 2017, arXiv:1706.08840",
    settings=GEMSettings,
    order=42,
)
class GEM(EpisodicMethod):
    """With the old tasks' gradients as A's rows, descends g + Aᵀv if an entry of Ag is negative."""

    settings: GEMSettings

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        tasks, memory = experiment.data.tasks, settings_of(experiment, GEMSettings).memory
        filled = (task - 1) / (tasks if isinstance(tasks, int) else task)
        return 1 + filled * memory / experiment.train.batch_size

    def project(self, gradient: Tensor) -> tuple[Tensor, float]:
        blocks = group_gradients(self.model, self.memories, self.batch, self.loss())
        pieces = gradient.split([block.shape[1] for block in blocks])
        pairs = list(zip(blocks, pieces, strict=True))
        products = _on_host([block @ piece for block, piece in pairs])
        if not (products < 0).any():
            return gradient, 0.0
        gram = _on_host([block @ block.T for block in blocks])
        dual = torch.from_numpy(solve_dual(gram, products, self.settings.gamma))
        v = send(dual.to(gradient.dtype).numpy(), gradient.device)
        return torch.cat([piece.addmv(block.T, v) for block, piece in pairs]), 1.0


@register(
    "method",
    "a-gem",
    label="A-GEM",
    family="Projection",
    description="GEM with a single constraint, from one batch of all the remembered samples.",
    citation="Chaudhry et al. 2019, arXiv:1812.00420",
    settings=AGEMSettings,
    order=43,
)
class AGEM(EpisodicMethod):
    """With r the gradient of a batch from the memory, descends g − (gᵀr/rᵀr)·r if gᵀr < 0."""

    settings: AGEMSettings

    @classmethod
    def work(cls, experiment: Experiment, task: int) -> float:
        settings = settings_of(experiment, AGEMSettings)
        drawn = min(settings.replay_batch, settings.memory)
        return 1 + (task > 1) * drawn / experiment.train.batch_size

    def project(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        ids = draw(self.memory_ids(), self.settings.replay_batch, self.context.memory_random)
        return without_conflict(gradient, mean_gradient(self.model, ids, self.batch, self.loss()))


def solve_dual(gram: np.ndarray, products: np.ndarray, gamma: float) -> np.ndarray:
    """The v ≥ γ that minimises ½vᵀ(AAᵀ + RIDGE·I)v + (Ag)ᵀv, given AAᵀ and Ag."""
    from scipy.optimize import nnls  # slow to import, and every run imports every method

    if not (np.isfinite(gram).all() and np.isfinite(products).all()):
        return np.full_like(products, np.nan)  # the loop then reports that the run diverged
    # With RᵀR for the matrix and v = γ + u, this is ‖Ru + Rγ + R⁻ᵀAg‖² over u ≥ 0. Cholesky would
    # fail where rounding leaves the AAᵀ of large, dependent gradients with a negative eigenvalue.
    values, vectors = np.linalg.eigh(gram)
    roots = np.sqrt(values.clip(min=0) + RIDGE)
    root = roots[:, None] * vectors.T
    target = -gamma * root.sum(axis=1) - vectors.T @ products / roots
    return gamma + nnls(root, target, maxiter=100 * len(products))[0]


def without_conflict(gradient: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest vector at no obtuse angle to `reference`, and 1 if it had to change or else 0."""
    # A well-fitted memory's gradient can be so small that its squares vanish.
    scaled = reference / reference.abs().max().clamp_min(torch.finfo(reference.dtype).tiny)
    conflict = gradient.dot(scaled).clamp_max(0)
    norm_sq = scaled.dot(scaled)
    along = torch.where(conflict < 0, conflict / norm_sq, 0)
    return gradient - along * scaled, (conflict < 0).to(gradient.dtype)


def _on_host(terms: list[Tensor]) -> np.ndarray:
    return torch.stack(terms).cpu().double().sum(0).numpy()
