from collections.abc import Callable
from importlib import import_module
from math import hypot
from time import perf_counter
from typing import Any

from labcore.analysis.eigenpairs import curvature_fields
from labcore.analysis.subject import PointRequest, Results, Subject
from labcore.landscape.hessian import Hessian
from labcore.landscape.pyhessian_engine import TOLERANCE, pyhessian_top, pyhessian_trace
from labcore.landscape.results import Eigenpairs, Trace
from labcore.registry import register
from labcore.settings import setting

STANDARD_ERRORS = 3
_ROUNDING = 1e-5
# Of the largest eigenvalue. As for residuals, a relative error has no meaning below it.
_NEAR_ZERO = 0.005


class EnginesRequest(PointRequest):
    top: int = setting(
        2, "How many of the largest eigenvalues to compare.", ge=1, le=10, label="Eigenvalues"
    )


@register(
    "analysis",
    "engines",
    label="Cross-check",
    description="The same eigenvalues and trace from Flatlab's Lanczos and from PyHessian, with "
    "the time that each takes.",
    settings=EnginesRequest,
    order=80,
)
def engines(subject: Subject, request: EnginesRequest) -> Results:
    problem = (subject.model, subject.sample.loss, subject.sample.batches)
    k, seed = request.top, subject.experiment.seed
    # Neither engine's time should hold an import, or the first use of torch's kernels.
    import_module("pyhessian")
    Hessian(*problem).top(1, max_products=1)
    ours = _timed(
        lambda: Hessian(*problem, seed=seed).top(k), lambda: Hessian(*problem, seed=seed).trace()
    )
    yield {"lanczos": ours, "pyhessian": None, "comparison": None}, False
    theirs = _timed(
        lambda: pyhessian_top(*problem, k, seed), lambda: pyhessian_trace(*problem, seed)
    )
    yield {"lanczos": ours, "pyhessian": theirs, "comparison": compare(ours, theirs)}, True


def compare(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """Differences are relative to the larger of the two answers."""
    floor = _NEAR_ZERO * abs(ours["eigenvalues"][0])
    pairs = zip(ours["eigenvalues"], theirs["eigenvalues"], strict=True)
    differences = [_difference(a, b, floor) for a, b in pairs]
    noise = STANDARD_ERRORS * hypot(ours["trace_stderr"], theirs["trace_stderr"])
    gap = abs(ours["trace"] - theirs["trace"])
    return {
        "eigenvalue_differences": differences,
        "eigenvalues_agree": max(differences) <= 2 * TOLERANCE,
        "trace_difference": _difference(ours["trace"], theirs["trace"], 0),
        "traces_agree": gap <= noise + _ROUNDING * abs(ours["trace"]),
    }


def _difference(a: float, b: float, floor: float) -> float:
    return 0.0 if a == b else abs(a - b) / max(abs(a), abs(b), floor)


def _timed(find_top: Callable[[], Eigenpairs], find_trace: Callable[[], Trace]) -> dict[str, Any]:
    started = perf_counter()
    top = find_top()
    between = perf_counter()
    trace = find_trace()
    times = {"eigenvalue_seconds": between - started, "trace_seconds": perf_counter() - between}
    return curvature_fields(top, trace) | {"products": top.products} | times
