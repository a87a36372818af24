"""How high and how steep the loss gets near a checkpoint, over a range of radii."""

from collections.abc import Iterator

from labcore.analysis.point import LossPoint, PointRequest
from labcore.analysis.subject import AnalysisStage, Subject
from labcore.landscape.sharpness import Sharpness, sharpness
from labcore.registry import register
from labcore.settings import setting
from labcore.store.schema.analyses import SharpnessResult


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
    radii = [request.radius / 2**halvings for halvings in reversed(range(request.radii))]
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
