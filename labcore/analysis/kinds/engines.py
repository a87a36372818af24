"""The cross-check of Flatlab's eigenvalues and trace against PyHessian's."""

from collections.abc import Callable, Iterator
from importlib import import_module
from math import hypot, nan
from time import perf_counter

from labcore.analysis.point import LossPoint, PointRequest, curvature_of
from labcore.analysis.subject import AnalysisStage, Subject
from labcore.landscape.hessian import Hessian
from labcore.landscape.results import Eigenpairs, Trace
from labcore.landscape.solvers.pyhessian_engine import TOLERANCE, pyhessian_top, pyhessian_trace
from labcore.registry import register
from labcore.settings import setting
from labcore.store.schema.analyses import Curvature, EngineAgreement, EnginesResult, TimedCurvature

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
def engines(subject: Subject, request: EnginesRequest, batch_size: int) -> Iterator[AnalysisStage]:
    point = LossPoint(subject, request, batch_size)
    problem, k, seed = point.problem, request.top, subject.seed
    # Neither engine's time should hold an import, or the first use of torch's kernels.
    import_module("pyhessian")
    Hessian(*problem).top(1, max_products=1)
    ours = _timed(
        lambda: Hessian(*problem, seed=seed).top(k), lambda: Hessian(*problem, seed=seed).trace()
    )
    result = EnginesResult(lanczos=ours, pyhessian=None, comparison=None)
    yield AnalysisStage(result, point.measured_on, complete=False)
    theirs = _timed(
        lambda: pyhessian_top(*problem, k, seed), lambda: pyhessian_trace(*problem, seed)
    )
    result = EnginesResult(lanczos=ours, pyhessian=theirs, comparison=compare(ours, theirs))
    yield AnalysisStage(result, point.measured_on)


def _timed(find_top: Callable[[], Eigenpairs], find_trace: Callable[[], Trace]) -> TimedCurvature:
    started = perf_counter()
    top = find_top()
    between = perf_counter()
    trace = find_trace()
    ended = perf_counter()
    return TimedCurvature(
        **curvature_of(top, trace).to_table(),
        products=top.products,
        eigenvalue_seconds=between - started,
        trace_seconds=ended - between,
    )


def compare(ours: Curvature, theirs: Curvature) -> EngineAgreement:
    """Says how far two answers differ, relative to the larger, and whether that is by chance."""
    our_trace, our_error, *our_values = _numbers(ours)
    their_trace, their_error, *their_values = _numbers(theirs)
    floor = _NEAR_ZERO * abs(our_values[0])
    pairs = zip(our_values, their_values, strict=True)
    differences = [_difference(a, b, floor) for a, b in pairs]
    noise = STANDARD_ERRORS * hypot(our_error, their_error)
    return EngineAgreement(
        eigenvalue_differences=[*differences],
        eigenvalues_agree=max(differences) <= 2 * TOLERANCE,
        trace_difference=_difference(our_trace, their_trace, 0),
        traces_agree=abs(our_trace - their_trace) <= noise + _ROUNDING * abs(our_trace),
    )


def _numbers(found: Curvature) -> list[float]:
    numbers = (found.trace, found.trace_stderr, *found.eigenvalues)
    return [nan if number is None else number for number in numbers]


def _difference(a: float, b: float, floor: float) -> float:
    return 0.0 if a == b else abs(a - b) / max(abs(a), abs(b), floor)
