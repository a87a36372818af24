"""The analyses of the Hessian at one checkpoint.

They are its extreme eigenvalues and trace, the density of all its eigenvalues, each layer's share,
and the cross-check against PyHessian.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from math import fsum, hypot, nan
from time import perf_counter
from typing import Literal, Self

from pydantic import model_validator
from torch import nn

from labcore.analysis.point import LossPoint, PointRequest, curvature_of
from labcore.analysis.subject import AnalysisStage, Subject
from labcore.landscape.hessian import Hessian
from labcore.landscape.operators.fisher import NoFisherTrace
from labcore.landscape.problem.snapshot import Snapshot
from labcore.landscape.results import Eigenpairs, Trace
from labcore.landscape.solvers.density import mean_density, negative_mass, quadratures
from labcore.landscape.solvers.pyhessian_engine import TOLERANCE, pyhessian_top, pyhessian_trace
from labcore.registry import register
from labcore.settings import setting
from labcore.store.schema.analyses import (
    Curvature,
    EngineAgreement,
    EnginesResult,
    HessianResult,
    LayersResult,
    SpectrumResult,
    TimedCurvature,
)

_SHORT_KINDS = {"Conv2d": "Conv", "BatchNorm1d": "BN", "BatchNorm2d": "BN", "LayerNorm": "LN"}
# Two engines agree on a trace within this many standard errors, plus this share for rounding.
STANDARD_ERRORS = 3
_ROUNDING = 1e-5
# Of the largest eigenvalue. As for residuals, a relative error has no meaning below it.
_NEAR_ZERO = 0.005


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
    adaptive: bool = setting(
        False,
        "Measure DHD, for D = diag|θ|, in place of the Hessian H: the curvature when each weight "
        "moves in proportion to its size. Rescaling layers cannot change it.",
        advanced=True,
        label="Adaptive (DHD)",
    )

    @model_validator(mode="after")
    def _engine_can_adapt(self) -> Self:
        if self.adaptive and self.engine != "lanczos":
            raise ValueError("PyHessian cannot measure DHD. With adaptive, use the engine lanczos.")
        return self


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
    started, adaptive = perf_counter(), request.adaptive
    if adaptive:
        point.remark("The eigenvalues and the trace are of DHD, for D = diag|θ|.")
    if request.engine == "pyhessian":
        top = pyhessian_top(*point.problem, request.top, subject.seed)
        trace = pyhessian_trace(*point.problem, subject.seed)
    else:
        top = point.top_eigenpairs(request.top, adaptive)
        trace = point.hessian.trace(adaptive=adaptive)
    result = HessianResult(
        **curvature_of(top, trace).to_table(),
        fisher_trace=None if adaptive else _fisher_trace(point.hessian),
        lowest_eigenvalues=[],
        lowest_residuals=[],
        lowest_converged=None,
        engine=request.engine,
        seconds=perf_counter() - started,
    )
    result = result.replace(adaptive=True) if adaptive else result
    yield AnalysisStage(result, point.measured_on, complete=not request.lowest)
    if request.lowest:
        lowest = point.hessian.lowest(
            request.lowest, max_products=request.lowest_products, adaptive=adaptive
        )
        result = result.replace(
            lowest_eigenvalues=lowest.values.tolist(),
            lowest_residuals=lowest.residuals.tolist(),
            lowest_converged=lowest.converged,
            seconds=perf_counter() - started,
        )
        yield AnalysisStage(result, point.measured_on)


def _fisher_trace(hessian: Hessian) -> float | None:
    try:
        return hessian.fisher_trace()
    except NoFisherTrace:  # the eigenvalues of such a loss are still good
        return None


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


@register(
    "analysis",
    "layers",
    label="Curvature by layer",
    description="Where in the network the curvature lies: each layer's share of the trace, and its "
    "own largest eigenvalue.",
    settings=PointRequest,
    order=30,
)
def layers(subject: Subject, request: PointRequest, batch_size: int) -> Iterator[AnalysisStage]:
    point = LossPoint(subject, request, batch_size)
    traces = point.hessian.layer_traces()
    result = LayersResult(
        layers=list(traces),
        labels=_readable_names(point.model, traces),
        traces=[trace.value for trace in traces.values()],
        trace_stderrs=[trace.stderr for trace in traces.values()],
        trace=fsum(trace.value for trace in traces.values()),
        exact=all(trace.exact for trace in traces.values()),
        eigenvalues=[None] * len(traces),
        residuals=[None] * len(traces),
        converged=[None] * len(traces),
    )
    # From the head backwards, since a later layer's products are the cheaper.
    for place, name in reversed(list(enumerate(traces))):
        yield AnalysisStage(result, point.measured_on, complete=False)
        top = point.hessian.top(1, layer=name)
        result = result.model_copy(deep=True)  # the stage that was yielded keeps its lists
        result.eigenvalues[place] = top.values.item()
        result.residuals[place] = top.residuals.item()
        result.converged[place] = top.converged
    yield AnalysisStage(result, point.measured_on)


def _readable_names(model: nn.Module, names: Iterable[str]) -> list[str]:
    """Names layers as Conv 1, BN 1, Conv 2, Head. Frozen ones count, so a number is a place."""
    counts: Counter[str] = Counter()
    labels = {}
    for name, module in model.named_modules():
        if name == "head":
            labels[name] = "Head"
        elif list(module.parameters(recurse=False)):
            kind = type(module).__name__.lstrip("_")
            kind = _SHORT_KINDS.get(kind, kind)
            counts[kind] += 1
            labels[name] = f"{kind} {counts[kind]}"
    return [labels.get(name, name) for name in names]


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
