"""The Hessian's extreme eigenvalues and its trace, and the density of all its eigenvalues."""

from collections.abc import Iterator
from time import perf_counter
from typing import Literal

from labcore.analysis.point import LossPoint, PointRequest, curvature_of
from labcore.analysis.subject import AnalysisStage, Subject
from labcore.landscape.problem.snapshot import Snapshot
from labcore.landscape.solvers.density import mean_density, negative_mass, quadratures
from labcore.landscape.solvers.pyhessian_engine import pyhessian_top, pyhessian_trace
from labcore.registry import register
from labcore.settings import setting
from labcore.store.schema.analyses import HessianResult, SpectrumResult


class HessianRequest(PointRequest):
    top: int = setting(5, "How many of the largest eigenvalues.", ge=1, le=50, label="Eigenvalues")
    lowest: int = setting(
        0,
        "How many of the lowest eigenvalues. A negative one shows that the checkpoint is not a "
        "minimum of this loss. They can take several times as long as the largest.",
        ge=0,
        le=10,
        advanced=True,
        label="Lowest eigenvalues",
    )
    lowest_products: int = setting(
        500,
        "The most Hessian-vector products to spend on the lowest eigenvalues. Raise it if they do "
        "not converge.",
        ge=10,
        le=100_000,
        label="Budget for the lowest",
        advanced=True,
    )
    engine: Literal["lanczos", "pyhessian"] = setting(
        "lanczos",
        "For the largest eigenvalues and the trace. lanczos is Flatlab's own. pyhessian is the "
        "library that many papers use: power iteration and a stochastic trace.",
        advanced=True,
    )


@register(
    "analysis",
    "hessian",
    label="Curvature",
    description="How sharply the loss bends: the Hessian's largest and lowest eigenvalues, its "
    "trace, and the empirical Fisher trace.",
    settings=HessianRequest,
    order=0,
)
def curvature(
    subject: Subject, request: HessianRequest, batch_size: int
) -> Iterator[AnalysisStage]:
    point = LossPoint(subject, request, batch_size)
    started = perf_counter()
    if request.engine == "pyhessian":
        top = pyhessian_top(*point.problem, request.top, subject.seed)
        trace = pyhessian_trace(*point.problem, subject.seed)
    else:
        top, trace = point.top_eigenpairs(request.top), point.hessian.trace()
    result = HessianResult(
        **curvature_of(top, trace).to_table(),
        fisher_trace=point.hessian.fisher_trace(),
        lowest_eigenvalues=[],
        lowest_residuals=[],
        lowest_converged=None,
        engine=request.engine,
        seconds=perf_counter() - started,
    )
    yield AnalysisStage(result, point.measured_on, complete=not request.lowest)
    if request.lowest:
        lowest = point.hessian.lowest(request.lowest, max_products=request.lowest_products)
        result = result.replace(
            lowest_eigenvalues=lowest.values.tolist(),
            lowest_residuals=lowest.residuals.tolist(),
            lowest_converged=lowest.converged,
            seconds=perf_counter() - started,
        )
        yield AnalysisStage(result, point.measured_on)


class SpectrumRequest(PointRequest):
    probes: int = setting(
        4, "Random starting vectors. More of them make the heights less noisy.", ge=1, le=100
    )
    iterations: int = setting(
        64,
        "Lanczos steps from each starting vector. More of them tell closer eigenvalues apart.",
        ge=4,
        le=500,
    )


@register(
    "analysis",
    "spectrum",
    label="Spectral density",
    description="How all the Hessian's eigenvalues are spread: the flat bulk, the sharp outliers "
    "and the negative tail.",
    settings=SpectrumRequest,
    order=20,
)
def spectrum(
    subject: Subject, request: SpectrumRequest, batch_size: int
) -> Iterator[AnalysisStage]:
    point = LossPoint(subject, request, batch_size)
    snapshot = Snapshot(*point.problem)
    rules = []
    for rule in quadratures(snapshot, request.probes, request.iterations, subject.seed):
        rules.append(rule)
        density = mean_density(rules)
        mass, resolution = negative_mass(rules)
        result = SpectrumResult(
            nodes=density.nodes.tolist(),
            weights=density.weights.tolist(),
            probes=len(rules),
            iterations=density.iterations,
            parameters=snapshot.size,
            resolution=resolution,
            negative_mass=mass,
        )
        yield AnalysisStage(result, point.measured_on, complete=len(rules) == request.probes)
