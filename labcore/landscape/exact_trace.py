"""The Hessian's trace in closed form.

H = JᵀΛJ + Σ (∂loss/∂z)·∇²z, for outputs z with Jacobian J and the loss's Hessian Λ in them. Where z
is piecewise linear in each single parameter, the second term has a zero diagonal. Where samples
are independent, Λ has a block Σ_c λ_c q_c q_cᵀ for each, and

    tr H = Σ_samples Σ_c λ_c ‖Jᵀq_c‖²,

which takes one backward pass for each c. Every condition is checked, on every batch.
"""

from dataclasses import replace
from math import fsum

import torch
from torch import Tensor

from labcore.landscape.batches import Batch
from labcore.landscape.chain import chain_of
from labcore.landscape.chain_trace import chain_traces, suits
from labcore.landscape.chain_walk import Walk
from labcore.landscape.layer_calls import LayerCall, LayerRecorder
from labcore.landscape.output_curvature import agree, output_curvature
from labcore.landscape.piecewise_linear import NoClosedForm, layers_behind
from labcore.landscape.randomness import RandomVectors
from labcore.landscape.results import Trace
from labcore.landscape.snapshot import Snapshot, require_finite


def exact_trace(snapshot: Snapshot, max_outputs: float) -> Trace:
    return Trace(fsum(exact_traces(snapshot, max_outputs)), stderr=0.0, exact=True)


def exact_traces(snapshot: Snapshot, max_outputs: float) -> list[float]:
    """Each parameter's share of the trace. Raises `NoClosedForm` where the formula is unproven."""
    random = RandomVectors("exact trace")
    totals = torch.zeros(len(snapshot.parameters), dtype=torch.float64, device="cpu")
    for batch in snapshot.batches:
        traces = _batch_traces(snapshot, batch, random, max_outputs)
        require_finite(traces, "loss's second derivative")
        totals += batch.weight * traces.cpu().double()
    return totals.tolist()


def _batch_traces(
    snapshot: Snapshot, batch: Batch, random: RandomVectors, max_outputs: float
) -> Tensor:
    if (chain := chain_of(snapshot, batch)) and suits(chain):
        walk = Walk(chain)
        shares = chain_traces(
            walk, *output_curvature(snapshot, walk.outputs, batch, random, max_outputs)
        )
        return torch.stack([shares[id(parameter)] for parameter in snapshot.parameters])
    with LayerRecorder() as recorder:
        outputs = snapshot.outputs(batch)
    if not isinstance(outputs, Tensor) or outputs.dim() == 0:
        raise NoClosedForm("the model does not return one tensor with a row for each sample")
    layers = layers_behind(outputs, recorder.calls, list(snapshot.parameters))
    values, directions = output_curvature(snapshot, outputs, batch, random, max_outputs)
    require_independent_samples(outputs, layers, random)
    parts = [_by_parameter(layer) for layer in layers]
    totals = {id(parameter): outputs.new_zeros(()) for parameter in snapshot.parameters}
    for value, direction in zip(values, directions, strict=True):
        for calls, delta in zip(parts, pull_back(outputs, direction, layers), strict=True):
            for parameter, call in calls.items():
                totals[parameter] += value @ call.squared_gradient_norms(delta)
    return torch.stack(list(totals.values()))


def _by_parameter(call: LayerCall) -> dict[int, LayerCall]:
    """For the id of each of its parameters, the call with the other one left out."""
    trained = {id(parameter) for parameter in call.trained()}
    return {
        id(call.arguments[name]): replace(call, arguments=call.arguments | {other: None})
        for name, other in (("weight", "bias"), ("bias", "weight"))
        if id(call.arguments.get(name)) in trained
    }


def pull_back(outputs: Tensor, direction: Tensor, layers: list[LayerCall]) -> tuple[Tensor, ...]:
    """The gradient of direction·outputs at each layer's output."""
    ends = [layer.output for layer in layers]
    return torch.autograd.grad((outputs * direction).sum(), ends, retain_graph=True)


def require_independent_samples(
    outputs: Tensor, layers: list[LayerCall], random: RandomVectors
) -> None:
    """Scaling one sample's direction must scale that sample's row in each layer, and no other."""
    if any(len(layer.output) != len(outputs) for layer in layers):
        raise NoClosedForm("a layer does not have one row for each sample")
    direction, scales = random.normal(outputs), random.normal(outputs.new_empty(len(outputs)))

    def scaled(rows: Tensor) -> Tensor:
        return rows * scales.reshape(-1, *[1] * (rows.dim() - 1))

    plain = pull_back(outputs, direction, layers)
    for found, delta in zip(pull_back(outputs, scaled(direction), layers), plain, strict=True):
        if not agree(found, scaled(delta), outputs.dtype):
            raise NoClosedForm("the model mixes the samples of a batch")
