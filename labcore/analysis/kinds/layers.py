"""Each layer's share of the Hessian's trace, and its own largest eigenvalue."""

from collections import Counter
from collections.abc import Iterable, Iterator
from math import fsum

from torch import nn

from labcore.analysis.point import LossPoint, PointRequest
from labcore.analysis.subject import AnalysisStage, Subject
from labcore.registry import register
from labcore.store.schema.analyses import LayersResult

_SHORT_KINDS = {"Conv2d": "Conv", "BatchNorm1d": "BN", "BatchNorm2d": "BN", "LayerNorm": "LN"}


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
