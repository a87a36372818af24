from labcore.analysis.eigenpairs import top_eigenpairs
from labcore.analysis.subject import PointRequest, Results, Subject
from labcore.landscape.sharpness import Sharpness, sharpness
from labcore.registry import register
from labcore.settings import setting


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
def sharpness_over_radii(subject: Subject, request: SharpnessRequest) -> Results:
    top, sample = top_eigenpairs(subject, 1), subject.sample
    radii = [request.radius / 2**halvings for halvings in reversed(range(request.radii))]
    found: list[Sharpness] = []
    for latest in sharpness(
        subject.model, sample.loss, sample.batches, radii, top.vectors, steps=request.ascent_steps
    ):
        found.append(latest)
        result = {
            "rho": [each.radius for each in found],
            "r0": [each.zeroth for each in found],
            "r1": [each.first for each in found],
            "settled": [each.settled for each in found],
            "rho2_lambda": [each.radius**2 * float(top.values[0]) for each in found],
            "lambda_max": float(top.values[0]),
            "residual": float(top.residuals[0]),
            "converged": bool(top.converged),
            "loss": latest.centre_loss,
            "gradient_norm": latest.centre_gradient_norm,
        }
        yield result, len(found) == len(radii)
