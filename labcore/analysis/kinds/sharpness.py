"""How high and how steep the loss gets near a checkpoint, over a range of radii."""

from collections.abc import Iterator

from labcore.analysis.point import LossPoint, PointRequest
from labcore.analysis.subject import AnalysisStage, Subject
from labcore.landscape.adaptive_sharpness import AdaptiveSharpness, adaptive_sharpness
from labcore.landscape.sharpness import Sharpness, sharpness
from labcore.registry import register
from labcore.settings import setting
from labcore.store.schema.analyses import AdaptiveResult, SharpnessResult


class SharpnessRequest(PointRequest):
    radius: float = setting(
        0.4,
        "The largest ρ: how far the weights may be pushed from the checkpoint.",
        ge=1e-4,
        le=100,
        label="Largest radius ρ",
    )
    radii: int = setting(
        6, "How many values of ρ. Each is half of the next.", ge=1, le=12, label="Number of radii"
    )
    ascent_steps: int = setting(
        20,
        "The most steps in each uphill search. Raise it if the figure has hollow points.",
        advanced=True,
        ge=1,
        le=1000,
    )

    @property
    def each_radius(self) -> list[float]:
        return [self.radius / 2**halvings for halvings in reversed(range(self.radii))]


@register(
    "analysis",
    "sharpness",
    label="Sharpness",
    description="How high (R⁰) and how steep (R¹) the loss gets within a distance ρ of the "
    "checkpoint: what C-Flat tries to keep small.",
    settings=SharpnessRequest,
    order=40,
)
def sharpness_over_radii(
    subject: Subject, request: SharpnessRequest, batch_size: int
) -> Iterator[AnalysisStage]:
    point = LossPoint(subject, request, batch_size)
    top = point.top_eigenpairs(1)
    radii = request.each_radius
    found: list[Sharpness] = []
    for latest in sharpness(*point.problem, radii, top.vectors, steps=request.ascent_steps):
        found.append(latest)
        result = SharpnessResult(
            rho=[each.radius for each in found],
            r0=[each.zeroth for each in found],
            r1=[each.first for each in found],
            settled=[each.settled for each in found],
            rho2_lambda=[each.radius**2 * float(top.values[0]) for each in found],
            lambda_max=float(top.values[0]),
            residual=float(top.residuals[0]),
            converged=bool(top.converged),
            loss=latest.centre_loss,
            gradient_norm=latest.centre_gradient_norm,
        )
        yield AnalysisStage(result, point.measured_on, complete=len(found) == len(radii))


class AdaptiveRequest(SharpnessRequest):
    radius: float = setting(
        0.16,
        "The largest ρ: the share of its own size by which each weight may be pushed.",
        ge=1e-5,
        le=1,
        label="Largest radius ρ",
    )
    draws: int = setting(
        16,
        "Random moves for the average, each taken both ways. More of them shorten its error bars.",
        advanced=True,
        ge=2,
        le=10_000,
    )
    normalised: bool = setting(
        False,
        "Centre each sample's logits and divide them by their norm, so that merely larger logits "
        "cannot look flatter. It needs a cross-entropy over at least three classes.",
        advanced=True,
        label="Normalised logits",
    )


@register(
    "analysis",
    "adaptive",
    label="Adaptive sharpness",
    description="How far the loss rises, on average and at worst, when each weight moves by a "
    "share ρ of its own size. Rescaling layers cannot change it.",
    settings=AdaptiveRequest,
    order=45,
)
def adaptive_sharpness_over_radii(
    subject: Subject, request: AdaptiveRequest, batch_size: int
) -> Iterator[AnalysisStage]:
    point = LossPoint(subject, request, batch_size)
    if request.normalised:
        point.remark("Each sample's logits are centred and divided by their norm.")
    found: list[AdaptiveSharpness] = []
    for latest in adaptive_sharpness(
        *point.problem,
        request.each_radius,
        draws=request.draws,
        steps=request.ascent_steps,
        normalised=request.normalised,
        seed=subject.seed,
    ):
        found.append(latest)
        result = AdaptiveResult(
            rho=[each.radius for each in found],
            average=[each.average for each in found],
            average_stderr=[each.stderr for each in found],
            worst=[each.worst for each in found],
            settled=[each.settled for each in found],
            draws=request.draws,
            normalised=request.normalised,
            loss=latest.centre_loss,
            resolution=latest.resolution,
        )
        yield AnalysisStage(result, point.measured_on, complete=len(found) == request.radii)
