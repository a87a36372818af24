import time
from typing import Any, Literal

from labcore.analysis.eigenpairs import curvature_fields, top_eigenpairs
from labcore.analysis.subject import PointRequest, Results, Subject
from labcore.landscape.pyhessian_engine import pyhessian_top, pyhessian_trace
from labcore.registry import register
from labcore.settings import setting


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
def curvature(subject: Subject, request: HessianRequest) -> Results:
    started, seed = time.perf_counter(), subject.experiment.seed
    if request.engine == "pyhessian":
        problem = (subject.model, subject.sample.loss, subject.sample.batches)
        top, trace = pyhessian_top(*problem, request.top, seed), pyhessian_trace(*problem, seed)
    else:
        top, trace = top_eigenpairs(subject, request.top), subject.hessian.trace()
    result: dict[str, Any] = curvature_fields(top, trace) | {
        "fisher_trace": subject.hessian.fisher_trace(),
        "lowest_eigenvalues": [],
        "lowest_residuals": [],
        "lowest_converged": None,
        "engine": request.engine,
    }
    yield result | {"seconds": time.perf_counter() - started}, not request.lowest
    if request.lowest:
        lowest = subject.hessian.lowest(request.lowest, max_products=request.lowest_products)
        result |= {
            "lowest_eigenvalues": lowest.values.tolist(),
            "lowest_residuals": lowest.residuals.tolist(),
            "lowest_converged": lowest.converged,
        }
        yield result | {"seconds": time.perf_counter() - started}, True
